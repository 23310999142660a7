"""The engine that PCA and the search share: datasets, kernels, and the executors that run them."""
