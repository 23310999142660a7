"""`arraypca info` shows the libraries and the hardware that are found."""

from .._backend.cpu import blas
from .._backend.machine import describe


def run() -> None:
    """Print the libraries, the hardware, and how many workers a large fit gets."""
    workers = f"{blas.worker_limit()} for a large fit: {blas.explain_worker_limit()}"
    for name, value in (describe() | {"workers": workers}).items():
        print(f"{name:<22}{value}")
