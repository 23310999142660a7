// Standardizes a block, and adds up each column's sum and sum of squares on the way.
//
// `fused.py` defines these macros:
//   Stored      the type of the block's values
//   Work        the type in which they are standardized
//   Multiplied  the type in which they are written out: Work, or float16
//   HALF        1 if that is float16
//   VECTOR      how many neighbouring columns a thread takes in one load
//   TRANSPOSED  1 if this matrix's rows are the data's columns, as for a Gram matrix
//
// A thread stays in its columns and steps down the rows, `lanes` at a time. It has totals of its
// own, so the result is the same on every run. If TRANSPOSED, the weights lie along the columns,
// and a weighted column's sum means nothing. Its sum of squares is the Gram matrix's diagonal.

constexpr int LOADS = 8;  // how many loads a thread has under way at once

// The neighbouring cells that one load or store moves.
template <class T>
struct alignas(VECTOR * sizeof(T)) Cells {
    T at[VECTOR];
};

// A Standardizer's operands for one feature.
struct Feature {
    Work unit, shift, remainder, gain;
};

// Gives an entry of `vector`, or `neutral` if `vector` is null.
__device__ inline Work or_else(const Work* vector, long long index, Work neutral) {
    return vector ? vector[index] : neutral;
}

// Rounds up or down by a hash of the cell, with no bias, so that repeated values do not all lean
// one way. A value that float16 holds is left as it is.
__device__ inline float dithered(float value, unsigned cell) {
    cell *= 0x9E3779B1u;
    cell = (cell ^ cell >> 16) * 0x85EBCA6Bu;
    cell = (cell ^ cell >> 13) * 0xC2B2AE35u;
    // Below its least normal number, float16 has the steps of the binade above.
    const float least_normal = 1.0f / 16384;
    const float lift = fabsf(value) < least_normal ? copysignf(least_normal, value) : 0.0f;
    const unsigned bits = __float_as_uint(value + lift) + (cell >> 19);
    return __uint_as_float(bits & ~0x1FFFu) - lift;
}

extern "C" __global__ void arraypca_standardize_and_sum(
    const Stored* __restrict__ values, long long height, long long width,
    long long row_step, long long column_step, long long first_row,
    const Work* __restrict__ unit, const Work* __restrict__ shift,
    const Work* __restrict__ remainder, const Work* __restrict__ gain,
    const Work* __restrict__ roots,  // the weights' square roots. Any of these five may be null
    Multiplied* __restrict__ out,    // may be null. Its rows past `height` are set to zero
    long long out_height, long long out_row_step, long long out_column_step,
    long long lanes, long long column_major,
    double* __restrict__ totals,  // lanes x 2 x width
    unsigned long long* peaks     // the bits of each column's largest size, as a double
) {
    // Neighbouring threads read neighbouring cells.
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long groups = width / VECTOR;
    if (thread >= lanes * groups) return;
    const long long lane = column_major ? thread % lanes : thread / groups;
    const long long column = (column_major ? thread / lanes : thread % groups) * VECTOR;

    const auto feature_at = [=](long long index) {
        return Feature{or_else(unit, index, 1), or_else(shift, index, 0),
                       or_else(remainder, index, 0), or_else(gain, index, 1)};
    };
    Feature own_feature[VECTOR];
    Work own_root[VECTOR], peak[VECTOR] = {};
    double sums[VECTOR] = {}, squares[VECTOR] = {};
    #pragma unroll
    for (int v = 0; v < VECTOR; v++) {
        if (TRANSPOSED) own_root[v] = or_else(roots, column + v, 1);
        else own_feature[v] = feature_at(column + v);
    }

    for (long long top = lane; top < out_height; top += LOADS * lanes) {
        Cells<Stored> read[LOADS];
        #pragma unroll
        for (int load = 0; load < LOADS; load++) {
            const long long row = top + load * lanes;
            if (row < height)
                read[load] = *(const Cells<Stored>*)(values + row * row_step + column * column_step);
        }
        // A few rows are first summed in the type Work, since many cards are slow at double.
        Work few_sums[VECTOR] = {}, few_squares[VECTOR] = {};
        #pragma unroll
        for (int load = 0; load < LOADS; load++) {
            const long long row = top + load * lanes;
            Cells<Multiplied> written;
            #pragma unroll
            for (int v = 0; v < VECTOR; v++) {
                Work z = 0;
                if (row < height) {
                    const Feature feature = TRANSPOSED ? feature_at(row) : own_feature[v];
                    const Work root = TRANSPOSED ? own_root[v] : or_else(roots, row, 1);
                    const Work value = (Work)read[load].at[v];
                    z = unit ? value / feature.unit : value;
                    z = (z - feature.shift - feature.remainder) * feature.gain;
                    // A row of no weight may have overflowed, but a NaN in it must show.
                    z = root == 0 ? 0 * value : z * root;
                    few_sums[v] += z * root;
                    few_squares[v] += z * z;
                }
#if HALF
                peak[v] = fmaxf(peak[v], fabsf(z));
                z = dithered(z, (unsigned)(first_row + row) * (unsigned)width + (unsigned)column + v);
#endif
                written.at[v] = (Multiplied)z;
            }
            if (out && row < out_height)
                *(Cells<Multiplied>*)(out + row * out_row_step + column * out_column_step) = written;
        }
        #pragma unroll
        for (int v = 0; v < VECTOR; v++) {
            sums[v] += few_sums[v];
            squares[v] += few_squares[v];
        }
    }

    #pragma unroll
    for (int v = 0; v < VECTOR; v++) {
        totals[2 * lane * width + column + v] += sums[v];
        totals[(2 * lane + 1) * width + column + v] += squares[v];
#if HALF
        // Positive doubles are in the order of their bits. Looking first saves most of the atomics.
        const unsigned long long bits = __double_as_longlong(peak[v]);
        if (bits > peaks[column + v]) atomicMax(peaks + column + v, bits);
#endif
    }
}
