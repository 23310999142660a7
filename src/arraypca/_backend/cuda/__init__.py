"""What only a GPU needs: CuPy's transfers and kernels, cuBLAS and cuSOLVER."""
