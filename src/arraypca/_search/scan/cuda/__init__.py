"""Scan packed codes with CuPy's kernels. `cuda_code` compiles them as one program."""
