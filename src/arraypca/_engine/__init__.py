"""What PCA and the search share: rows in blocks, the kernels, and the executors that run them."""
