// Gives each component the sign that makes its leading loading positive, and rounds it.
//
// `signs.py` defines the macros Result, the type of the results, and THREADS, the size of a thread
// block. Each thread block takes one component.

// Gives every thread of the thread block the largest of their values.
__device__ inline double largest_in_block(double value) {
    __shared__ double values[THREADS];
    __syncthreads();
    values[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            values[threadIdx.x] = fmax(values[threadIdx.x], values[threadIdx.x + half]);
    }
    __syncthreads();
    return values[0];
}

extern "C" __global__ void arraypca_signs(
    const double* __restrict__ components, long long width, long long row_step,
    long long column_step, double tie, Result* __restrict__ rounded,
    Result* __restrict__ rounded_off  // may be null
) {
    const long long row = blockIdx.x;
    const double* loadings = components + row * row_step;

    double peak = 0;
    #pragma unroll 8
    for (long long column = threadIdx.x; column < width; column += THREADS)
        peak = fmax(peak, fabs(loadings[column * column_step]));
    peak = largest_in_block(peak);

    // The leader is the first loading that ties with the peak.
    long long leader = width - 1;
    #pragma unroll 8
    for (long long column = threadIdx.x; column < width; column += THREADS)
        if (fabs(loadings[column * column_step]) >= (1 - tie) * peak) leader = min(leader, column);
    leader = -largest_in_block(-leader);

    const double sign = loadings[leader * column_step] < 0 ? -1 : 1;
    #pragma unroll 8
    for (long long column = threadIdx.x; column < width; column += THREADS) {
        const double exact = sign * loadings[column * column_step];
        rounded[row * width + column] = (Result)exact;
        if (rounded_off) rounded_off[row * width + column] = exact - (Result)exact;
    }
}
