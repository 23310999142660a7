// Adds up two or three float64 arrays, each times a weight. All are C-ordered and have `size`
// cells. `third` may be null.

extern "C" __global__ void arraypca_weighted_sum(
    long long size, double* __restrict__ total,
    double first_weight, const double* __restrict__ first,
    double second_weight, const double* __restrict__ second,
    double third_weight, const double* __restrict__ third
) {
    const long long cell = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (cell >= size) return;
    const double sum = first_weight * first[cell] + second_weight * second[cell];
    total[cell] = third ? sum + third_weight * third[cell] : sum;
}
