// Picks the best entries of each query, with no sort.

// A row or a tile that a query may choose. `cuda_select.py` reads the keys.
struct alignas(16) Entry {
    unsigned long long key;  // higher is better, and 0 is a vacancy
    // A tile's number, a matrix's row or a scan slot. With layers, `serial << 32 | scan slot`.
    long long number;
};

// Makes a key that is higher for a higher score, and in a tie for the row that was added first.
// A float's bits sort as an unsigned integer once a negative one is inverted, and any other has its
// sign bit set.
__device__ inline unsigned long long key_of(float score, unsigned serial) {
    const unsigned sign = 0x80000000u, bits = __float_as_uint(score);
    const unsigned ordered = bits > sign ? ~bits : bits | sign;  // -0 ties with 0
    return (unsigned long long)ordered << 32 | ~serial;
}

// Makes a key from a float64 score alone. The entry's number must then settle a tie.
__device__ inline unsigned long long key_of_double(double score) {
    const unsigned long long sign = 1ull << 63, bits = __double_as_longlong(score);
    return bits > sign ? ~bits : bits | sign;  // -0 ties with 0
}

// A radix select. A query's `count` entries are cut into `n_chunks` chunks of `chunk_length`. Each
// block copies the best k entries of one chunk to `best`, in any order, and pads them with
// vacancies. A query's first chunk is joined by its k `earlier` entries, unless that is null.
//
// A block has a thread for each value of a byte. It finds the lowest key to keep a byte at a time,
// from the highest byte, in rounds 0 to 7. Among equal keys the lower number wins, so if those are
// too many it goes on to the numbers' bytes, in rounds 8 to 15.
extern "C" __global__ void arraypca_select(
    const Entry* entries, long long count, long long chunk_length, long long n_chunks,
    const Entry* earlier, long long k, Entry* best
) {
    __shared__ unsigned tally[256], chosen_byte, left_to_choose, n_kept;
    const unsigned byte = threadIdx.x;
    const long long query = blockIdx.x / n_chunks;
    const long long start = blockIdx.x % n_chunks * chunk_length;
    const long long n_earlier = earlier && start == 0 ? k : 0;
    const long long length = n_earlier + min(chunk_length, count - start);
    const auto entry_at = [=](long long at) {
        return at < n_earlier ? earlier + query * k + at
                              : entries + query * count + start + (at - n_earlier);
    };
    best += blockIdx.x * k;

    unsigned long long lowest = 0;  // the lowest key to keep, with the bytes chosen so far
    unsigned long long lowest_in_tie = 0;  // of the inverted numbers, where the key is `lowest`
    unsigned wanted = k;  // how many to keep, of the entries that match the bytes chosen so far
    for (int round = 0; round < 16 && wanted; round++) {
        const bool is_tie = round >= 8;
        const int shift = 56 - 8 * (round % 8);
        const unsigned long long known = is_tie ? lowest_in_tie : lowest;
        __syncthreads();
        tally[byte] = 0;
        if (byte == 0) chosen_byte = left_to_choose = n_kept = 0;  // too few entries: keep all
        __syncthreads();
        #pragma unroll 4
        for (long long at = byte; at < length; at += 256) {
            const unsigned long long key = entry_at(at)->key;
            if (!key || (is_tie && key != lowest)) continue;
            const unsigned long long word = is_tie ? ~entry_at(at)->number : key;
            // Count this round's byte of each word whose higher bytes are those already chosen.
            if (((word ^ known) >> shift) < 256) atomicAdd(&tally[(word >> shift) & 255], 1u);
        }
        __syncthreads();
        if (const unsigned own = tally[byte]) {
            unsigned above = 0;
            for (unsigned higher = byte + 1; higher < 256; higher++) above += tally[higher];
            if (above < wanted && wanted <= above + own) {  // true in at most one thread
                chosen_byte = byte;
                left_to_choose = wanted == above + own ? 0 : wanted - above;
            }
        }
        __syncthreads();
        const unsigned long long chosen = (unsigned long long)chosen_byte << shift;
        if (is_tie) lowest_in_tie |= chosen;
        else lowest |= chosen;
        wanted = left_to_choose;
    }

    for (long long at = byte; at < length; at += 256) {
        const Entry entry = *entry_at(at);
        const bool wins_tie = (unsigned long long)(~entry.number) >= lowest_in_tie;
        if (entry.key && (entry.key > lowest || (entry.key == lowest && wins_tie))) {
            const unsigned position = atomicAdd(&n_kept, 1u);
            if (position < k) best[position] = entry;
        }
    }
    __syncthreads();
    for (long long at = (long long)n_kept + byte; at < k; at += 256) best[at] = Entry{0, 0};
}
