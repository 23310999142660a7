// Rearranges codes into tiles, as `tiles.Arrangement` and `tiles.fill` do, and finds their scales.

// Each thread fills one of the `n_slots` with row `order[slot]` of `codes`, or with zeros if the
// slot is past the last row. Bit i of a tile's row is bit `sources[i]` of the code. A thread reads
// only its own slot. `layer` is the first layer, but `sources` must cover the bits of all layers. A
// null `order` keeps the rows' order. If `scales` is null, no scales are written.
extern "C" __global__ void arraypca_fill_tiles(
    Layer layer, const Byte* codes, const int* order, long long n_rows, long long n_slots,
    const int* sources, Byte* tiles, unsigned short* scales
) {
    const long long slot = thread_number();
    if (slot >= n_slots) return;
    const Row row = row_in(layer, tiles, slot);
    Byte* bytes = const_cast<Byte*>(row.bytes);
    if (slot >= n_rows) {
        for (long long byte = 0; byte < layer.row_bytes; byte++) bytes[byte * LANES] = 0;
        if (scales) scales[slot] = 0;
        return;
    }

    const Byte* given = codes + (order ? order[slot] : slot) * layer.row_bytes;
    for (long long byte = 0; byte < layer.row_bytes; byte++) {
        unsigned value = 0;
        #pragma unroll
        for (int bit = 0; bit < 8; bit++) {
            const int source = sources[8 * byte + bit];
            value |= (given[source / 8] >> source % 8 & 1) << bit;
        }
        bytes[byte * LANES] = value;
    }
    if (!scales) return;

    auto ignore = [](int, const Eight&) {};
    const float squares = decode(layer, row, header_of(layer, row), ignore);
    scales[slot] = fminf(SCALE_UNIT / sqrtf(squares) + 0.5f, MOST_SCALE);
}
