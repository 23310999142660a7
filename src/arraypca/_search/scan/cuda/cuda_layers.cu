// Decodes and scores rows whose codes have several layers, in float64, for `cuda_layers.py`.
//
// A decoded row is a column of `decoded`, and only the thread of that row touches it.

// A visitor for `decode`, which adds up the squares of a layer's values. That takes float64, since
// the next layer is as fine as float32's rounding.
struct Squares {
    double total;

    __device__ void operator()(int, const Eight& values) {
        #pragma unroll
        for (int j = 0; j < 8; j++) total += (double)values.at[j] * values.at[j];
    }
};

// A visitor for `decode`, which adds a layer's values to a decoded row, and measures the sum.
struct LayerSum {
    const Layer& layer;
    double* top;  // the first cell of the row's column
    long long step;  // from one of its cells to the next
    float factor;  // turns the centroid plus the residual into this layer's share of the rest
    double squares;  // the sum's squared length so far

    __device__ void add(long long coordinate, float value) {
        double* cell = top + coordinate * step;
        const bool is_later_layer = layer.first_byte != 0;
        const double sum = is_later_layer ? *cell + value : value;
        *cell = sum;
        squares += sum * sum;
    }

    __device__ void operator()(int start, const Eight& values) {
        #pragma unroll
        for (int j = 0; j < 8; j++)
            if (const int coordinate = layer.order[start + j])  // 0 marks the padding
                add(coordinate, factor * values.at[j]);
    }
};

// Adds one layer of `count` rows from `first_scan_slot` on to `decoded`, a thread for each, and
// writes the squared lengths of the sums. The first layer overwrites every cell instead.
extern "C" __global__ void arraypca_add_layer(
    Layer layer, Rows rows, long long first_scan_slot, long long count, double* decoded,
    double* squares
) {
    const long long at = thread_number();
    if (at >= count) return;
    const Row row = stored_row(layer, rows, first_scan_slot + at).row;
    const Header header = header_of(layer, row);
    Squares of_layer{0};
    decode(layer, row, header, of_layer);
    const float size = sqrtf(fmaxf((float)of_layer.total, LEAST_SQUARES));

    LayerSum sum{layer, decoded + at, count, header.length * header.sine / size, 0};
    sum.add(0, header.length * header.cosine);
    decode(layer, row, header, sum);
    squares[at] = sum.squares;
}

// Writes `count` entries for each query, a thread for each, from its products with those rows.
// `layer` is the first layer. An entry's number is the row's serial, which settles a tie, and then
// its scan slot.
extern "C" __global__ void arraypca_score_sums(
    Layer layer, Rows rows, Queries queries, long long first_scan_slot, long long count,
    const double* products, const double* squares, Entry* scored
) {
    const long long at = thread_number(), query = at / count;
    if (query >= queries.count) return;
    scored[at] = Entry{0, 0};
    const long long scan_slot = first_scan_slot + at % count;
    const Stored stored = stored_row(layer, rows, scan_slot);
    const int list = header_of(layer, stored.row).list;
    if (!stored.exists || !may_choose(layer, rows, queries, query, scan_slot, list)) return;

    const double own_squares = squares[at % count];
    const bool is_cosine = !layer.lengths;
    double score = products[at] - layer.share_of_squares * own_squares;
    if (is_cosine && own_squares > 0) score /= sqrt(own_squares);
    scored[at] = Entry{key_of_double(score), (long long)stored.serial << 32 | scan_slot};
}
