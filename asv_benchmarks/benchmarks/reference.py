"""The yardsticks: planted data, exact variances, the error against them, and the timer.

They come from this checkout's source file, and not from the arraypca that is being measured. That
may be any commit, so the benchmarks use only its public names, and all are held to one standard.
"""

import runpy
from pathlib import Path

import numpy as np

_SOURCE = runpy.run_path(str(Path(__file__).parents[2] / "src" / "arraypca" / "_reference.py"))
best_time, planted, exact_variances, worst_error = map(
    _SOURCE.__getitem__, ["best_time", "planted", "exact_variances", "worst_error"]
)


def host(array):
    """An array of NumPy, CuPy or torch, as NumPy's float64."""
    if hasattr(array, "cpu"):
        array = array.cpu()
    return np.asarray(array.get() if hasattr(array, "get") else array).astype(np.float64)
