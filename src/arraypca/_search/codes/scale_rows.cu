// Standardizes rows, measures their lengths, and scales each to a length between 1 and 2.
//
// The scale is a power of two, so it rounds nothing, and any row is then in float16's range.
//
// `cuda_launchers.py` defines these macros:
//   Stored      the type of the block's values
//   Work        the type in which they are standardized
//   Multiplied  the type in which they are written out
//
// Each warp takes one row, so a block of threads must be made of whole warps.

constexpr int WARP = 32;

// In these functions, `row(column)` gives a cell. A whole warp calls them, for the same row.

// Gives a row's Euclidean length, in every thread of the warp.
template <class Row>
__device__ inline Work length_of(Row row, long long width) {
    Work squares = 0;
    #pragma unroll 8
    for (long long column = threadIdx.x % WARP; column < width; column += WARP) {
        const Work z = row(column);
        squares += z * z;
    }
    // Every lane adds the same pairs, and so ends with the same total.
    #pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        squares += __shfl_xor_sync(0xFFFFFFFFu, squares, distance);
    return sqrt(squares);
}

// Finds the largest magnitude, leaving out any NaN.
template <class Row>
__device__ inline double peak_of(Row row, long long width) {
    double peak = 0;
    for (long long column = threadIdx.x % WARP; column < width; column += WARP)
        peak = fmax(peak, fabs((double)row(column)));
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        peak = fmax(peak, __shfl_xor_sync(0xFFFFFFFFu, peak, distance));
    return peak;
}

// Says whether a row is neither zero nor bad. A NaN fails both comparisons.
__device__ inline bool has_direction(Work length, double longest) {
    return length > 0 && length < longest;
}

// Writes a row at a length between 1 and 2. Zeros stand in for a bad row until the check is read.
template <class Row>
__device__ inline void write_scaled(
    Row row, long long width, Work length, double longest, Multiplied* __restrict__ target,
    long long target_width
) {
    const bool is_kept = has_direction(length, longest);
    const Work scale = is_kept ? ldexp((Work)1, -ilogb(length)) : 0;
    #pragma unroll 8
    for (long long column = threadIdx.x % WARP; column < target_width; column += WARP) {
        const Work z = is_kept && column < width ? row(column) * scale : 0;
        target[column] = (Multiplied)z;
    }
}

// Writes each standardized and scaled row to `scaled`, and its length before scaling to `lengths`.
extern "C" __global__ void arraypca_scale_rows(
    const Stored* __restrict__ values, long long height, long long width,
    long long row_step, long long column_step,
    const Work* __restrict__ unit, const Work* __restrict__ shift,
    const Work* __restrict__ remainder,  // any of these three may be null
    double shortest,                     // underflow may spoil a row that is not longer than this
    double longest,                      // a row that is not shorter than this is bad
    long long keeps_lengths,             // if not, a length is written as 1, or 0 for a zero row
    Multiplied* __restrict__ scaled,     // C-ordered. Its cells beyond the block's are set to zero
    long long scaled_height, long long scaled_width,
    float* __restrict__ lengths,
    float* check                         // set to infinity if any row is bad
) {
    const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    if (row >= scaled_height) return;  // the whole warp does so

    const auto stored = [=](long long column) {
        return values[row * row_step + column * column_step];
    };
    const auto standardized = [=](long long column) {
        Work z = (Work)stored(column);
        if (unit) z /= unit[column];
        if (shift) z -= shift[column];
        if (remainder) z -= remainder[column];
        return z;
    };
    const long long own_width = row < height ? width : 0;
    Multiplied* const target = scaled + row * scaled_width;

    Work length = length_of(standardized, own_width);
    // Only the direction counts here, and the squares or the values may have left Work's range.
    const bool is_extreme = !keeps_lengths && !(shortest < length && length < longest);
    if (is_extreme) {  // in the whole warp or in none of it
        const double peak = peak_of(stored, own_width);
        const auto over_peak = [=](long long column) {
            return (Work)((double)stored(column) / (peak > 0 ? peak : 1));
        };
        length = length_of(over_peak, own_width);
        write_scaled(over_peak, own_width, length, longest, target, scaled_width);
    } else {
        write_scaled(standardized, own_width, length, longest, target, scaled_width);
    }

    if (threadIdx.x % WARP == 0 && row < height) {
        const float written = keeps_lengths ? (float)length : 1.0f;
        lengths[row] = has_direction(length, longest) ? written : 0.0f;
        if (!(length < longest)) atomicExch(check, __uint_as_float(0x7F800000u));
    }
}
