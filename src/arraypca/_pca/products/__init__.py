"""Multiply the rows of a fit more quickly than a plain product of floats does."""
