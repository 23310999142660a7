// Reads one row of a tile, as `unpack.py` does on the CPU. `tiles.py` describes the layout.
//
// `cuda_code.py` defines the macros, from `code_header.py`, `tiles.py` and `scan_tables.py`.

typedef unsigned char Byte;

// The tables that decode one layer of a code. `CudaLayer` fills this in, in this order.
struct Layer {
    long long first_byte, row_bytes;  // where this layer starts in a row, and all layers' bytes
    long long n_bytes;  // of this layer
    long long n_fields;  // the coordinates that have bits, which come first
    long long n_planes;  // that are stored, which leaves out planes 0 and 1
    long long n_lists;
    long long padded_width;  // the coordinates of the rest, padded to a multiple of WIDTH_STEP
    // A row v scores `q @ v - share_of_squares * (v @ v)`. The share is 0.5 for L2, and else 0.
    double share_of_squares;
    const float* cosines_and_sines;  // a pair for each value of a header's angle
    const float* gains;  // for each value of a header's gain
    const float* lengths;  // for each value of a header's length, or null for cosine
    const float* centroids;  // n_lists by padded_width
    const float* spread;  // the factor on each field's level
    const float* levels;  // those for a field of b bits start at `2 << b`
    const int* planes;  // how many fields have each stored plane, from the highest plane down
    const int* order;  // the component of each coordinate of the rest, or 0 for the padding
};

// Eight neighbouring coordinates, which take two loads.
struct alignas(16) Eight { float at[8]; };
static_assert(WIDTH_STEP % 8 == 0, "a padded row must be made of whole eights");

// Gives this thread's number among all those of the launch.
__device__ inline long long thread_number() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// One row's bytes, which are LANES apart.
struct Row {
    const Byte* bytes;

    __device__ unsigned operator[](long long byte) const { return bytes[byte * LANES]; }

    // Gives at least eight bits, from this one up. Both bytes exist, as the header comes last.
    __device__ unsigned bits_from(int bit) const {
        return ((*this)[bit / 8] | (*this)[bit / 8 + 1] << 8) >> bit % 8;
    }
};

// Finds this layer's bytes of the row in a slot.
__device__ inline Row row_in(const Layer& layer, const Byte* tiles, long long slot) {
    return Row{tiles + (slot / LANES * layer.row_bytes + layer.first_byte) * LANES + slot % LANES};
}

// A row's header, decoded. The cosine and the sine are of its angle to the first component.
struct Header {
    int list;  // the number of the row's centroid
    float gain, length, cosine, sine;
};

// Reads the header's bits from `start` to `stop`. A row ends with the header's bytes, backwards.
__device__ inline unsigned header_bits(const Layer& layer, Row row, int start, int stop) {
    const long long last = layer.n_bytes - 1;
    const unsigned both = row[last - start / 8] << 8 | row[last - (stop - 1) / 8];
    return both >> (7 - (stop - 1) % 8) & ((1u << (stop - start)) - 1);
}

// Decodes a row's header. A centroid's number that is out of range counts as the last one.
__device__ inline Header header_of(const Layer& layer, Row row) {
    const unsigned angle = header_bits(layer, row, ANGLE_START, ANGLE_STOP);
    Header header;
    const int list = header_bits(layer, row, CENTROID_START, CENTROID_STOP);
    header.list = min(list, (int)layer.n_lists - 1);
    header.gain = layer.gains[header_bits(layer, row, GAIN_START, GAIN_STOP)];
    header.cosine = layer.cosines_and_sines[2 * angle];
    header.sine = layer.cosines_and_sines[2 * angle + 1];
    header.length = 1;
    if (layer.lengths)
        header.length = layer.lengths[header_bits(layer, row, LENGTH_START, LENGTH_STOP)];
    if (header.cosine == 0 && header.sine == 0) header.length = 0;  // a zero row
    return header;
}

// Finds the coordinates of a list's centroid.
__device__ inline const Eight* centroid_of(const Layer& layer, long long list) {
    return (const Eight*)(layer.centroids + list * layer.padded_width);
}

// Decodes the centroid plus the residual, and calls `visit(start, values)` for each eight of its
// coordinates, which are those from `start` on. Returns its squared length.
//
// Field t adds `gain * spread[t] * level` to the centroid's coordinate. Write u[t] for its branch
// bit. A field of b bits has its level at the position in `levels` whose bits are, in order:
//
//     1 | its b - 1 stored planes | the parity u[t] ^ u[t-1] ^ u[t-3] | u[t-2]
//
// The last two are the subset. A row starts with every field's branch bit, and then has each plane
// in turn, from the highest. A plane of size n has a bit for each of the first n fields.
// docs/architecture-search.md decodes an example, under "From a field to its level".
template <class Visit>
__device__ inline float decode(const Layer& layer, Row row, const Header& header, Visit& visit) {
    const Eight* centroid = centroid_of(layer, header.list);
    const int padded_width = layer.padded_width;
    const int n_fields = layer.n_fields, n_planes = layer.n_planes;
    unsigned branches = 0;  // bit j + 3 is u[start + j], for j from -3 to 7
    float squares = 0;
    for (int start = 0; start < padded_width; start += 8) {
        Eight values = centroid[start / 8];
        if (start < n_fields) {
            // Each plane that a field has shifts its leading 1 up. So that ends as `2 << b`, which
            // is where the levels for the field's width start.
            unsigned indices[8] = {1, 1, 1, 1, 1, 1, 1, 1};
            int bit = n_fields + start;  // where the current plane has field `start`
            for (int plane = 0; plane < n_planes; plane++) {
                const int plane_size = layer.planes[plane];
                if (start < plane_size) {
                    const unsigned bits = row.bits_from(bit);
                    #pragma unroll
                    for (int j = 0; j < 8; j++)
                        if (start + j < plane_size)
                            indices[j] = indices[j] << 1 | (bits >> j & 1);
                }
                bit += plane_size;
            }
            // Keep the last three branch bits of the eight before, and put these eight above them.
            branches = branches >> 8 | row[start / 8] << 3;
            // With t = start + j, bit j of the three operands is u[t], u[t-1] and u[t-3].
            const unsigned parities = branches >> 3 ^ branches >> 2 ^ branches;
            const Eight spread = ((const Eight*)layer.spread)[start / 8];  // 0 past the fields
            #pragma unroll
            for (int j = 0; j < 8; j++) {
                // Bit j + 1 of `branches` is u[t-2].
                const unsigned subset = (parities >> j & 1) << 1 | (branches >> (j + 1) & 1);
                values.at[j] +=
                    header.gain * spread.at[j] * layer.levels[indices[j] << 2 | subset];
            }
        }
        float part = 0;
        #pragma unroll
        for (int j = 0; j < 8; j++) part += values.at[j] * values.at[j];
        squares += part;
        visit(start, values);
    }
    return fmaxf(squares, LEAST_SQUARES);
}
