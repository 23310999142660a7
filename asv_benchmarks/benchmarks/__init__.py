"""The asv suite. Set ARRAYPCA_BENCH_TINY=1 to shrink every case, for a check that it runs."""
