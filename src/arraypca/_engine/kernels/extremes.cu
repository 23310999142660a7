// Finds each column's least and greatest value in each of `lanes` interleaved sets of rows.
//
// `fused.py` defines these macros:
//   Stored  the type of the values
//   Work    the type of the results
//
// For a block, `lows` and `highs` are both its values. To join the lanes of an earlier launch, they
// are that launch's two results. Each thread writes only its own two cells.

extern "C" __global__ void arraypca_extremes(
    const Stored* lows, const Stored* highs, long long height, long long width,
    long long row_step, long long column_step,
    const double* __restrict__ weights,  // may be null
    long long lanes, long long column_major,
    Work* __restrict__ found  // 2 x lanes x width
) {
    // Neighbouring threads read neighbouring cells.
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= lanes * width) return;
    const long long lane = column_major ? thread % lanes : thread / width;
    const long long column = column_major ? thread / lanes : thread % width;

    const Work infinity = __uint_as_float(0x7F800000u);
    Work least = infinity, greatest = -infinity;
    #pragma unroll 8
    for (long long row = lane; row < height; row += lanes) {
        const long long cell = row * row_step + column * column_step;
        const Work low = (Work)lows[cell], high = (Work)highs[cell];
        // A row of no weight counts only where it is not finite.
        const bool counts = !weights || weights[row] > 0 || !(-infinity < low && low < infinity);
        // A NaN is taken, and then stays, as no value compares with it.
        if (counts && (low < least || low != low)) least = low;
        if (counts && (high > greatest || high != high)) greatest = high;
    }
    found[lane * width + column] = least;
    found[(lanes + lane) * width + column] = greatest;
}
