// Prepares queries for a scan. In the first two kernels, a block is one warp and takes one query.

// What a scan needs of a query, besides its rest. `cuda_queries.py` reads this too.
struct alignas(16) QueryTerms {
    float first_coordinate;
    float rest_length;
    float kept_length;  // the length of all its coordinates
    float whole_length;  // the length of the query, with whatever the components leave out
};

// Gives the sum of the threads' values to every thread of the warp.
__device__ inline double sum_in_warp(double value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// A matrix of either float type, in any layout.
struct Matrix {
    const void* cells;
    long long is_double;
    long long row_step, column_step;  // in cells
    long long n_columns;

    __device__ double operator()(long long row, long long column) const {
        const long long at = row * row_step + column * column_step;
        return is_double ? ((const double*)cells)[at] : ((const float*)cells)[at];
    }
};

// Gives the length of `query / unit - mean` to every thread of the warp.
__device__ inline double centred_length(
    const Matrix& queries, long long query, double unit, const double* mean
) {
    double squares = 0;
    for (long long column = threadIdx.x; column < queries.n_columns; column += 32) {
        const double value = queries(query, column) / unit - mean[column];
        squares += value * value;
    }
    return sqrt(sum_in_warp(squares));
}

// Gives a query's largest magnitude, leaving out any NaN, to every thread of the warp.
__device__ inline double largest_magnitude(const Matrix& queries, long long query) {
    double largest = 0;
    for (long long column = threadIdx.x; column < queries.n_columns; column += 32)
        largest = fmax(largest, fabs(queries(query, column)));
    for (int step = 16; step; step /= 2)
        largest = fmax(largest, __shfl_xor_sync(~0u, largest, step));
    return largest;
}

// Writes `query / unit - mean` to `centred`, divided by its length if `normalises`, and the length
// of the result to `terms`. `centred` is float64 if `writes_double`, and else float32.
extern "C" __global__ void arraypca_centre_queries(
    Matrix queries, double unit, const double* mean, long long normalises,
    long long writes_double, void* centred, QueryTerms* terms
) {
    const long long query = blockIdx.x;
    double length = centred_length(queries, query, unit, mean);
    // Within these lengths the sum of squares is from 1e-260 to 1e260, so none has overflowed, and
    // any that fell below float64's 1e-308 is too small to matter. Outside them, divide by the
    // largest value first. That keeps the direction: only cosine normalises, and its mean is 0.
    if (normalises && !(1e-130 < length && length < 1e130)) {
        const double largest = largest_magnitude(queries, query);
        if (largest > 0) unit = largest;
        length = centred_length(queries, query, unit, mean);
    }
    const double divisor = normalises && length > 0 ? length : 1;
    for (long long column = threadIdx.x; column < queries.n_columns; column += 32) {
        const double value = queries(query, column) / unit - mean[column];
        const long long at = query * queries.n_columns + column;
        if (writes_double) ((double*)centred)[at] = value / divisor;
        else ((float*)centred)[at] = value / divisor;
    }
    if (threadIdx.x == 0) terms[query].whole_length = length / divisor;
}

// Writes each query's rest in the order of the fields, and its direction in float16. Both have
// `padded_width` columns. It also fills in all of `terms` but the whole length.
extern "C" __global__ void arraypca_arrange_queries(
    const float* coordinates, long long n_coordinates, const int* order, long long padded_width,
    float* rests, float16* directions, QueryTerms* terms
) {
    const long long query = blockIdx.x;
    coordinates += query * n_coordinates;
    double squares = 0;
    for (long long at = 1 + threadIdx.x; at < n_coordinates; at += 32)
        squares += (double)coordinates[at] * coordinates[at];
    squares = sum_in_warp(squares);
    const double inverse_length = squares > 0 ? 1 / sqrt(squares) : 0;
    const double first_coordinate = coordinates[0];
    for (long long at = threadIdx.x; at < padded_width; at += 32) {
        const float value = order[at] ? coordinates[order[at]] : 0.f;  // 0 marks the padding
        rests[query * padded_width + at] = value;
        directions[query * padded_width + at] = float16((float)(value * inverse_length));
    }
    if (threadIdx.x == 0) {
        terms[query].first_coordinate = first_coordinate;
        terms[query].rest_length = sqrt(squares);
        terms[query].kept_length = sqrt(squares + first_coordinate * first_coordinate);
    }
}

// Marks the `n_probed` lists whose centroids have the highest products with a query, and any ties.
extern "C" __global__ void arraypca_probe_lists(
    const float* products, long long n_queries, long long n_lists, long long n_probed, bool* probed
) {
    const long long at = thread_number();
    if (at >= n_queries * n_lists) return;
    const float* others = products + at / n_lists * n_lists;
    int n_higher = 0;
    for (int list = 0; list < n_lists; list++) n_higher += others[list] > products[at];
    probed[at] = n_higher < n_probed;
}
