// Standardizes rows, measures their lengths, and scales each to a length between 1 and 2.
//
// The scale is a power of two, so it rounds nothing, and any row is then in float16's range.
//
// `cuda_encoding.py` defines these macros:
//   Stored      the type of the block's values
//   Work        the type in which they are standardized
//   Multiplied  the type in which they are written out
//
// Each warp takes one row, so a block of threads must be made of whole warps.

constexpr int WARP = 32;

extern "C" __global__ void arraypca_scale_rows(
    const Stored* __restrict__ values, long long height, long long width,
    long long row_step, long long column_step,
    const Work* __restrict__ unit, const Work* __restrict__ shift,
    const Work* __restrict__ remainder,  // any of these three may be null
    double longest,                      // a row that is not shorter than this is bad
    long long keeps_lengths,             // if not, a length is written as 1, or 0 for a zero row
    Multiplied* __restrict__ scaled,     // C-ordered. Its cells beyond the block's are set to zero
    long long scaled_height, long long scaled_width,
    float* __restrict__ lengths,
    float* check                         // set to infinity if any row is bad
) {
    const long long row = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    const int lane = threadIdx.x % WARP;
    if (row >= scaled_height) return;  // the whole warp does so

    const auto standardized = [=](long long column) {
        Work z = (Work)values[row * row_step + column * column_step];
        if (unit) z /= unit[column];
        if (shift) z -= shift[column];
        if (remainder) z -= remainder[column];
        return z;
    };
    const long long own_width = row < height ? width : 0;

    Work squares = 0;
    #pragma unroll 8
    for (long long column = lane; column < own_width; column += WARP) {
        const Work z = standardized(column);
        squares += z * z;
    }
    // Every lane adds the same pairs, and so ends with the same total.
    #pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        squares += __shfl_xor_sync(0xFFFFFFFFu, squares, distance);
    const Work length = sqrt(squares);

    // Zeros stand in for a bad row until the check is read. A NaN fails this comparison too.
    const bool is_sound = length < longest;
    const bool has_direction = is_sound && length > 0;
    const Work scale = has_direction ? ldexp((Work)1, -ilogb(length)) : 0;
    #pragma unroll 8
    for (long long column = lane; column < scaled_width; column += WARP) {
        const Work z = has_direction && column < own_width ? standardized(column) * scale : 0;
        scaled[row * scaled_width + column] = (Multiplied)z;
    }

    if (lane == 0 && row < height) {
        lengths[row] = !has_direction ? 0.0f : keeps_lengths ? (float)length : 1.0f;
        if (!is_sound) atomicExch(check, __uint_as_float(0x7F800000u));
    }
}
