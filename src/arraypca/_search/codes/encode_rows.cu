// Turns rows' coordinates into one layer of a packed code. `packed.py` is the portable form.
//
// `cuda_launchers.py` defines a macro for each constant used here from `code_header.py` and
// `trellis.py`. The latter explains the states, subsets, branch bits and bins.
//
// One thread encodes one row, and writes only that row's entries, so no two threads meet. The
// coordinates, the products and the choices have a column for each row, so that neighbouring
// threads touch neighbouring entries.

constexpr int STATES = 8;
constexpr int LOADS = 4;  // how many loads of errors a thread has under way at once
constexpr float FAR = 1e30f;  // stands for infinity, as the cost of a state not yet reached

// A coordinate after the first. This is `_COORDINATE` in `cuda_launchers.py`.
struct alignas(16) Coordinate {
    int index, first_bin;
    float inverse_spread, importance, gain_per_value, spread;
    int bits, first_level;
};

// The squared distances from one bin to the nearest level of each subset.
struct alignas(16) Errors {
    float of_subset[4];
};

// Writes fields into a row's bytes, from the last field to the first.
struct BackwardWriter {
    unsigned char* end;
    unsigned pending;
    int count;  // how many bits are pending, which is under 8 between fields

    __device__ void put(unsigned field, int bits) {
        pending |= field << count;
        count += bits;
        if (count >= 8) {
            *--end = pending & 255;
            pending >>= 8;
            count -= 8;
        }
    }
};

// Shifts a value that ends at bit `stop` of a header into a word that starts with that header.
__device__ inline unsigned long long placed(int value, int stop) {
    return (unsigned long long)value << (64 - stop);
}

// Clips a value to an index from 0 to count - 1. A NaN gives 0, so the result is always safe.
__device__ inline int clipped(float value, long long count) {
    return (int)fminf(fmaxf(value, 0.0f), (float)(count - 1));
}

// Gives the subset of levels, 0 to 3, that four branch bits select. Bit i of `branches` is u[t-i].
__device__ inline int subset_of(int branches) {
    return 2 * ((branches ^ branches >> 1 ^ branches >> 3) & 1) + (branches >> 2 & 1);
}

// Advances the states' costs by one field, in Viterbi's algorithm. Bit s of the result is the
// oldest branch bit on the cheapest way into state s.
__device__ inline int advance(float (&cost)[STATES], const Errors& errors, float importance) {
    float next[STATES];
    int chosen = 0;
    #pragma unroll
    for (int state = 0; state < STATES; state++) {
        const float by_zero = errors.of_subset[subset_of(state)] * importance + cost[state / 2];
        const float by_one = errors.of_subset[subset_of(STATES + state)] * importance
                             + cost[(STATES + state) / 2];
        chosen |= (by_one < by_zero) << state;
        next[state] = fminf(by_zero, by_one);
    }
    #pragma unroll
    for (int state = 0; state < STATES; state++) cost[state] = next[state];
    return chosen;
}

// Takes the least cost off every state's, and gives the first state that had it.
__device__ inline int rebase(float (&cost)[STATES]) {
    int best = 0;
    float least = cost[0];
    #pragma unroll
    for (int state = 1; state < STATES; state++) {
        if (cost[state] < least) {
            least = cost[state];
            best = state;
        }
    }
    #pragma unroll
    for (int state = 0; state < STATES; state++) cost[state] -= least;
    return best;
}

// Writes each row's code: its centroid, angle, gain and length, and its residual's trellis fields.
extern "C" __global__ void arraypca_encode_rows(
    // The rows. Each row's coordinates and products may be scaled alike, by anything positive.
    long long height, long long stride,
    float* __restrict__ coordinates,      // (1 + n_rest) x stride
    const float* __restrict__ products,   // n_centroids x stride, with the centroids
    float* __restrict__ lengths,
    unsigned char* __restrict__ choices,  // n_coded x stride, to work in
    unsigned char* __restrict__ codes, long long code_stride,
    long long leaves_errors,              // whether to overwrite the rows with what the code misses
    // The fitted layer. See `trellis.Tables` and `code_header.HeaderTables`.
    const Coordinate* __restrict__ rest, long long n_rest, long long n_coded,  // coded ones first
    const float* __restrict__ centroids,  // (1 + n_rest) x n_centroids
    const float* __restrict__ centroid_squares, long long n_centroids,
    const Errors* __restrict__ errors, const short* __restrict__ twice_j_of,
    const float* __restrict__ levels, const float* __restrict__ gains,
    const float* __restrict__ directions, long long n_angles, float angle_step,
    const float* __restrict__ coded_lengths, long long n_lengths,
    float log_length, float log_length_spread, float length_spacing,
    long long header_bits, long long code_width, long long spare_bits
) {
    const long long row = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= height) return;
    coordinates += row;
    products += row;
    choices += row;

    // Quantise the angle to the first coordinate, and the length. The last angle marks a zero row.
    const float length = lengths[row];
    float squares = 0;
    #pragma unroll 16
    for (long long index = 1; index <= n_rest; index++)
        squares += coordinates[index * stride] * coordinates[index * stride];
    const float rest_length = sqrtf(squares);
    const float inverse_rest_length = rest_length > 0 ? 1 / rest_length : 1;
    const float steps = rintf(atan2f(rest_length, coordinates[0]) / angle_step);
    const int angle = length == 0 ? n_angles - 1 : clipped(steps, n_angles - 1);
    int stored_length = 0;
    if (n_lengths) {
        const float companded = asinhf((logf(length) - log_length) / log_length_spread);
        stored_length = clipped(rintf(companded / length_spacing) + n_lengths / 2, n_lengths);
    }

    // Find the nearest centroid.
    int nearest = 0;
    float best = -FAR;
    #pragma unroll 16
    for (long long index = 0; index < n_centroids; index++) {
        const float closeness = products[index * stride] * inverse_rest_length
                                - centroid_squares[index] / 2;
        if (closeness > best) {
            best = closeness;
            nearest = index;
        }
    }
    centroids += nearest;

    // Choose the gain. A residual is worked out at each use, which moves less than storing it.
    const auto residual_of = [=](const Coordinate& at) {
        const float centroid = centroids[at.index * n_centroids];
        return fmaf(coordinates[at.index * stride], inverse_rest_length, -centroid)
               * at.inverse_spread;
    };
    float residual_squares = 0, peak = 0;
    #pragma unroll 8
    for (long long t = 0; t < n_coded; t++) {
        const float residual = residual_of(rest[t]);
        residual_squares += residual * residual;
        peak = fmaxf(peak, fabsf(residual) * rest[t].gain_per_value);
    }
    const float size = fmaxf(sqrtf(residual_squares / fmaxf(n_coded, 1)), peak);
    const float octaves = log2f(size + 1e-9f);
    const int gain = clipped(rintf(GAINS_AN_OCTAVE * octaves + GAIN_OF_ONE), LARGEST_GAIN + 1);

    // Go forward through the trellis from state 0, and record each state's best choice.
    const float to_bins = (float)(BINS / 2 / REACH) / gains[gain];
    const auto bin_of = [=](const Coordinate& at) {
        return at.first_bin + clipped(fmaf(residual_of(at), to_bins, BINS / 2.0f), BINS);
    };
    float cost[STATES] = {0, FAR, FAR, FAR, FAR, FAR, FAR, FAR};
    for (long long top = 0; top < n_coded; top += LOADS) {
        Errors found[LOADS];
        #pragma unroll
        for (int load = 0; load < LOADS; load++)
            found[load] = errors[bin_of(rest[min(top + load, n_coded - 1)])];
        #pragma unroll
        for (int load = 0; load < LOADS; load++) {
            const long long t = top + load;
            if (t >= n_coded) break;
            choices[t * stride] = advance(cost, found[load], rest[t].importance);
            if ((t + 1) % FIELDS_A_REBASE == 0) rebase(cost);
        }
    }

    // The way back meets the fields from the last, so the bytes are filled from the end.
    BackwardWriter writer = {codes + row * code_stride + code_width, 0, (int)spare_bits};
    int state = rebase(cost);
    #pragma unroll 4
    for (long long t = n_coded - 1; t >= 0; t--) {
        const int branches = state + STATES * (choices[t * stride] >> state & 1);
        const int twice_j = twice_j_of[4 * bin_of(rest[t]) + subset_of(branches)];
        writer.put(twice_j | (branches & 1), rest[t].bits);
        if (leaves_errors) choices[t * stride] = subset_of(branches);
        state = branches >> 1;
    }
    unsigned long long header = placed(nearest, CENTROID_STOP) | placed(angle, ANGLE_STOP)
                                | placed(gain, GAIN_STOP) | placed(stored_length, LENGTH_STOP);
    header >>= 64 - header_bits;
    for (int left = header_bits; left > 0; left -= 8, header >>= 8)
        writer.put(header & 255, min(left, 8));
    if (!leaves_errors) return;

    // The next layer codes this one's errors, down to float32's precision, so sums are in double.
    const auto decoded_residual = [=](long long t) {
        if (t >= n_coded) return 0.0f;
        const int subset = choices[t * stride];
        const int twice_j = twice_j_of[4 * bin_of(rest[t]) + subset];
        return levels[rest[t].first_level + 2 * twice_j + subset] * gains[gain]
               * rest[t].spread;
    };
    double row_squares = (double)coordinates[0] * coordinates[0];
    double decoded_squares = centroid_squares[nearest];
    for (long long t = 0; t < n_rest; t++) {
        const double coordinate = coordinates[rest[t].index * stride];
        const double residual = decoded_residual(t);
        row_squares += coordinate * coordinate;
        decoded_squares += (2 * centroids[rest[t].index * n_centroids] + residual) * residual;
    }
    // A code stands for the direction that the coordinates hold, at the whole row's length.
    const double to_length = row_squares > 0 ? length / sqrt(row_squares) : 0;
    const float decoded_length = n_lengths ? coded_lengths[stored_length] : 1;
    const float decoded_rest_length = decoded_length * directions[2 * angle + 1];
    const float factor = decoded_rest_length / sqrtf(fmaxf(decoded_squares, 1e-12f));

    double error = coordinates[0] * to_length - decoded_length * directions[2 * angle];
    double error_squares = error * error;
    coordinates[0] = error;
    for (long long t = 0; t < n_rest; t++) {
        const float decoded = centroids[rest[t].index * n_centroids] + decoded_residual(t);
        error = coordinates[rest[t].index * stride] * to_length - decoded * factor;
        error_squares += error * error;
        coordinates[rest[t].index * stride] = error;
    }
    lengths[row] = sqrt(error_squares);
}
