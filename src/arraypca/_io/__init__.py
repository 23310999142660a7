"""Read and write files. `matrix` opens any of them as one matrix, with a `Shard` for each file."""
