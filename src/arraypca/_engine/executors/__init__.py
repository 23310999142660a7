"""Run kernels over a dataset: in this thread, on several, on a GPU or on Dask workers."""
