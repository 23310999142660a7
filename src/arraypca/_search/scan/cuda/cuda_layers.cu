// Decodes and scores rows whose codes have several layers, in float64. `cuda_layers.py` launches it.
//
// A decoded row is a column of `decoded`, and only the thread of that row touches it.

// Adds up the squares of a layer's values. That takes float64, since the next layer is as fine as
// float32's rounding.
struct Squares {
    double total;

    __device__ void operator()(int, const Eight& values) {
        #pragma unroll
        for (int j = 0; j < 8; j++) total += (double)values.at[j] * values.at[j];
    }
};

// Adds a layer's values to a decoded row, and measures the sum.
struct LayerSum {
    const Code& code;
    double* top;
    long long step;
    float factor;
    double squares;

    __device__ void add(long long coordinate, float value) {
        double* cell = top + coordinate * step;
        const double sum = code.first_byte ? *cell + value : value;
        *cell = sum;
        squares += sum * sum;
    }

    __device__ void operator()(int first, const Eight& values) {
        #pragma unroll
        for (int j = 0; j < 8; j++)
            if (const int coordinate = code.order[first + j]) add(coordinate, factor * values.at[j]);
    }
};

// Adds one layer of `count` rows from `first_row` on to `decoded`, a thread for each, and writes the
// squared lengths of the sums. The first layer overwrites every cell instead.
extern "C" __global__ void arraypca_add_layer(
    Code code, Rows rows, long long first_row, long long count, double* decoded, double* squares
) {
    const long long at = thread_number();
    if (at >= count) return;
    const Row row = stored_row(code, rows, first_row + at).row;
    const Header header = header_of(code, row);
    Squares direction{0};
    decode(code, row, header, direction);
    const float size = sqrtf(fmaxf((float)direction.total, LEAST_SQUARES));

    LayerSum sum{code, decoded + at, count, header.length * header.sine / size, 0};
    sum.add(0, header.length * header.cosine);
    decode(code, row, header, sum);
    squares[at] = sum.squares;
}

// Writes `count` entries for each query, a thread for each, from its products with those rows.
// `code` is the first layer. An entry's number starts with the row's serial, which settles a tie.
extern "C" __global__ void arraypca_score_sums(
    Code code, Rows rows, Queries queries, long long first_row, long long count,
    const double* products, const double* squares, Entry* scored
) {
    const long long at = thread_number(), query = at / count;
    if (query >= queries.count) return;
    scored[at] = Entry{0, 0};
    const long long number = first_row + at % count;
    const Stored stored = stored_row(code, rows, number);
    const int list = header_of(code, stored.row).list;
    if (!stored.exists || !may_choose(code, rows, queries, query, number, list)) return;

    const double own_squares = squares[at % count];
    const bool is_cosine = !code.lengths;
    double score = products[at] - code.halved * own_squares;
    if (is_cosine && own_squares > 0) score /= sqrt(own_squares);
    scored[at] = Entry{key_of_double(score), (long long)stored.serial << 32 | number};
}
