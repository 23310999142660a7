// Writes `(sum of the parts - bias) * gain` for each score, and notes whether any is out of bounds.
//
// `at_once.py` defines the macros Work, the type of every number, and ROWS. A thread takes ROWS
// consecutive cells of one column of `target`. `source` may be `target` itself, if there is one
// part: no thread then touches the cells of another.

extern "C" __global__ void arraypca_adjust_scores(
    const Work* source, long long row_step, long long column_step,
    long long height, long long width,
    long long parts, double weight, double ratio,  // part j is at column `j * width`, and counts
                                                   // `weight * ratio ** j`
    const Work* __restrict__ bias, const Work* __restrict__ gain,  // either may be null
    Work* target, long long target_width,  // in C order. Its columns past `width` become ones
    double bound, int* __restrict__ is_out_of_bounds
) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long column = thread % target_width, top = thread / target_width * ROWS;
    if (top >= height) return;
    if (column >= width) {
        for (int row = 0; row < ROWS && top + row < height; row++)
            target[(top + row) * target_width + column] = 1;
        return;
    }
    // All the loads come before any store, so that they are in flight together.
    Work sums[ROWS] = {};
    Work part_weight = (Work)weight;
    for (long long part = 0; part < parts; part++) {
        const Work* cells = source + top * row_step + (part * width + column) * column_step;
        #pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (top + row < height) sums[row] += part_weight * cells[row * row_step];
        part_weight *= (Work)ratio;
    }
    const Work column_bias = bias ? bias[column] : 0;
    const Work column_gain = gain ? gain[column] : 1;
    const Work largest = (Work)bound;
    bool is_within = true;
    #pragma unroll
    for (int row = 0; row < ROWS; row++) {
        if (top + row < height) {
            const Work score = (sums[row] - column_bias) * column_gain;
            target[(top + row) * target_width + column] = score;
            is_within = is_within && -largest <= score && score <= largest;  // false for a NaN
        }
    }
    if (!is_within) atomicOr(is_out_of_bounds, 1);
}
