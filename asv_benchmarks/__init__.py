"""The benchmarks, and the tools that run them without asv and draw their results."""
