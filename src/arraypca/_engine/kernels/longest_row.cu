// Finds, for each warp, the greatest squared length among the rows that it takes. A row with a NaN
// is passed over.
//
// `halves.py` defines the macros Half, the type of the values, and WARP. A block of threads must be
// made of whole warps.

extern "C" __global__ void arraypca_longest_row(
    const Half* __restrict__ values, long long row_step, long long column_step,
    long long height, long long width,
    double scale,                 // multiplies each value, lest a square that matters underflow
    long long threads_a_row,      // 1 or WARP, so that neighbouring threads read neighbouring cells
    float* __restrict__ greatest  // one cell for each warp of the grid
) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long rows_a_round = (long long)gridDim.x * blockDim.x / threads_a_row;
    const long long first_row = thread / threads_a_row, first_column = thread % threads_a_row;
    const float factor = (float)scale;
    float found = 0;
    // The threads that share a row go round together, so all of them reach each shuffle.
    for (long long row = first_row; row < height; row += rows_a_round) {
        float squares = 0;
        #pragma unroll 8
        for (long long column = first_column; column < width; column += threads_a_row) {
            const float value = (float)values[row * row_step + column * column_step] * factor;
            squares += value * value;
        }
        for (int distance = (int)threads_a_row / 2; distance > 0; distance /= 2)
            squares += __shfl_xor_sync(0xFFFFFFFFu, squares, distance);
        found = fmaxf(found, squares);
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        found = fmaxf(found, __shfl_xor_sync(0xFFFFFFFFu, found, distance));
    if (thread % WARP == 0) greatest[thread / WARP] = found;
}
