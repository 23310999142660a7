"""Find each query's best codes: by a compiled scan, on a GPU, or by decoding them."""
