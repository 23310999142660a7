// Reads one row of a tile, as `unpack.py` does on the CPU. `tiles.py` describes the layout.
//
// `cuda_code.py` defines the macros, from `code_header.py`, `tiles.py` and `scan_tables.py`.

typedef unsigned char Byte;

// The tables of a `scan_tables.Code`. `CudaCode` fills this in, field by field.
struct Code {
    long long first_byte, row_bytes;  // where this layer starts in a row, and all layers' bytes
    long long n_bytes, n_coded, n_planes, n_lists;
    long long width;  // of a centroid with its padding, a multiple of WIDTH_STEP
    double halved;
    const float *directions, *gains;
    const float* lengths;  // null for cosine
    const float *centroids, *spread, *levels;
    const int* planes;
    const int* order;  // the coordinate of each field, or 0 for the padding
};

// Eight neighbouring coordinates, which take two loads.
struct alignas(16) Eight { float at[8]; };
static_assert(WIDTH_STEP % 8 == 0, "a padded row must be made of whole eights");

__device__ inline long long thread_number() {
    return (long long)blockIdx.x * blockDim.x + threadIdx.x;
}

// One row's bytes, which are LANES apart.
struct Row {
    const Byte* bytes;

    __device__ unsigned operator[](long long byte) const { return bytes[byte * LANES]; }

    // Gives at least eight bits, from this one up. Both bytes exist, as the header comes last.
    __device__ unsigned bits_from(int bit) const {
        return ((*this)[bit / 8] | (*this)[bit / 8 + 1] << 8) >> bit % 8;
    }
};

// Finds this layer's bytes of the row in a slot.
__device__ inline Row row_in(const Code& code, const Byte* tiles, long long slot) {
    return Row{tiles + (slot / LANES * code.row_bytes + code.first_byte) * LANES + slot % LANES};
}

// A row's header, decoded. The cosine and the sine are of its angle to the first component.
struct Header {
    int list;  // the number of the row's centroid
    float gain, length, cosine, sine;
};

// Reads the header's bits from `start` to `stop`. A row ends with the header's bytes, backwards.
__device__ inline unsigned field_of(const Code& code, Row row, int start, int stop) {
    const long long last = code.n_bytes - 1;
    const unsigned both = row[last - start / 8] << 8 | row[last - (stop - 1) / 8];
    return both >> (7 - (stop - 1) % 8) & ((1u << (stop - start)) - 1);
}

__device__ inline Header header_of(const Code& code, Row row) {
    const unsigned angle = field_of(code, row, ANGLE_START, ANGLE_STOP);
    Header header;
    header.list = min((int)field_of(code, row, CENTROID_START, CENTROID_STOP), (int)code.n_lists - 1);
    header.gain = code.gains[field_of(code, row, GAIN_START, GAIN_STOP)];
    header.cosine = code.directions[2 * angle];
    header.sine = code.directions[2 * angle + 1];
    header.length = 1;
    if (code.lengths) header.length = code.lengths[field_of(code, row, LENGTH_START, LENGTH_STOP)];
    if (header.cosine == 0 && header.sine == 0) header.length = 0;  // a zero row
    return header;
}

__device__ inline const Eight* centroid_of(const Code& code, long long list) {
    return (const Eight*)(code.centroids + list * code.width);
}

// Decodes the centroid plus the residual, and calls `visit(first, values)` for each eight of its
// coordinates. Returns its squared length.
template <class Visit>
__device__ inline float decode(const Code& code, Row row, const Header& header, Visit& visit) {
    const Eight* centroid = centroid_of(code, header.list);
    const int width = code.width, n_coded = code.n_coded, n_planes = code.n_planes;
    unsigned branches = 0;  // bit j + 3 is the branch bit of field first + j
    float squares = 0;
    for (int first = 0; first < width; first += 8) {
        Eight values = centroid[first / 8];
        if (first < n_coded) {
            // The leading 1 is shifted to the top of an index, and so selects the levels for the
            // field's width.
            unsigned indices[8] = {1, 1, 1, 1, 1, 1, 1, 1};
            int bit = n_coded + first;
            for (int plane = 0; plane < n_planes; plane++) {
                const int size = code.planes[plane];
                if (first < size) {
                    const unsigned bits = row.bits_from(bit);
                    #pragma unroll
                    for (int j = 0; j < 8; j++)
                        if (first + j < size) indices[j] = indices[j] << 1 | (bits >> j & 1);
                }
                bit += size;
            }
            branches = branches >> 8 | row[first / 8] << 3;
            const unsigned parities = branches >> 3 ^ branches >> 2 ^ branches;
            const Eight spread = ((const Eight*)code.spread)[first / 8];  // 0 after the last field
            #pragma unroll
            for (int j = 0; j < 8; j++) {
                const unsigned subset = (parities >> j & 1) << 1 | (branches >> (j + 1) & 1);
                values.at[j] += header.gain * spread.at[j] * code.levels[indices[j] << 2 | subset];
            }
        }
        float part = 0;
        #pragma unroll
        for (int j = 0; j < 8; j++) part += values.at[j] * values.at[j];
        squares += part;
        visit(first, values);
    }
    return fmaxf(squares, LEAST_SQUARES);
}
