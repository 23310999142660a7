"""What only the host needs: its BLAS and LAPACK, its threads, and numba's compiled loops."""

from . import loop_sources  # noqa: F401  (it notes the files as they are when first imported)
