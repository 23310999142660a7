// Adds the entries of some rows of a CSR matrix to a dense block of zeros. A row's entries may be
// in any order, and may be repeated.
//
// `sparse.py` defines the macros Stored, Index and Dense: the types of the entries, of the indices
// and of the block. Each warp, of 32 threads, takes one row.

extern "C" __global__ void arraypca_densify(
    const Stored* __restrict__ entries, const Index* __restrict__ columns,
    const Index* __restrict__ starts, const Index* __restrict__ stops,  // of each row's entries
    long long height, long long first_column, long long width, Dense* __restrict__ block
) {
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long row = thread / 32;
    if (row >= height) return;
    for (long long at = starts[row] + thread % 32; at < stops[row]; at += 32) {
        const long long column = columns[at] - first_column;
        if (0 <= column && column < width)
            atomicAdd(block + row * width + column, (Dense)entries[at]);
    }
}
