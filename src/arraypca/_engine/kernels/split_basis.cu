// Splits a float32 matrix into 16-bit parts, of which each holds what the ones before it left out.
//
// `halves.py` defines the macro Half, the type of the parts. Each thread takes one cell.

extern "C" __global__ void arraypca_split_basis(
    const float* __restrict__ basis, long long row_step, long long column_step,
    long long height, long long width,
    long long parts, double weight, double ratio,  // part j counts `weight * ratio ** j`, and both
                                                   // are powers of two
    Half* __restrict__ split                       // the parts one above the other, in C order
) {
    const long long cell = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= height * width) return;
    float rest = basis[cell / width * row_step + cell % width * column_step] * (float)(1 / weight);
    for (long long part = 0; part < parts; part++) {
        const Half rounded = Half(rest);
        split[part * height * width + cell] = rounded;
        rest = (rest - (float)rounded) * (float)(1 / ratio);  // this step rounds nothing
    }
}
