// Gathers the diagonal of one matrix, and the sum of squares of each row of another.
//
// `cuda_kernels.py` defines the macro THREADS, the number of threads in a CUDA thread block, which
// must be a power of two. Each thread block takes one row. The steps are distances in cells.

extern "C" __global__ void arraypca_row_summary(
    const double* __restrict__ square, long long diagonal_step,
    const double* __restrict__ rows, long long row_step, long long column_step, long long width,
    long long is_lower,           // whether only the lower triangle of `rows` counts
    double* __restrict__ summary  // the diagonal, and then the squares
) {
    __shared__ double sums[THREADS];
    const long long row = blockIdx.x, stop = is_lower ? row + 1 : width;
    double sum = 0;
    #pragma unroll 4
    for (long long column = threadIdx.x; column < stop; column += THREADS) {
        const double value = rows[row * row_step + column * column_step];
        sum += value * value;
    }
    // Add up the threads' sums in pairs, halving their number each time.
    sums[threadIdx.x] = sum;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
    }
    if (threadIdx.x == 0) {
        summary[row] = square[row * diagonal_step];
        summary[gridDim.x + row] = sums[0];
    }
}
