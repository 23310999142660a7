"""Data with a known spectrum, exact variances and a timer: for the demo and the benchmarks.

None of this shares code with the solvers that it checks.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.fft import dct

_BLOCK_CELLS = 2**22


def planted(
    n: int, p: int, dtype: DTypeLike = np.float32, *, decay: float = 1.0, seed: int = 0
) -> NDArray[Any]:
    """Gaussian rows whose j-th variance is j**-decay, mixed across the columns, plus offsets.

    Like real embeddings, the spectrum falls slowly and each offset is about a column's spread.
    """
    rng = np.random.default_rng(seed)
    spread = np.arange(1, p + 1) ** (-decay / 2)
    offset = rng.standard_normal(p) * np.sqrt(np.mean(spread**2))
    X = np.empty((n, p), dtype)
    for block in _blocks(X):
        draws = rng.standard_normal(block.shape, np.result_type(dtype, np.float32))
        block[...] = dct(draws * spread.astype(draws.dtype), norm="ortho") + offset
    return X


def exact_variances(X: NDArray[Any]) -> NDArray[np.float64]:
    """The variances of the stored values along every principal axis, computed in float64."""
    n, p = X.shape
    if n < p:
        centred = np.array(X, dtype=np.float64)
        for _ in range(2):  # the second time removes the first one's rounding
            centred -= centred.mean(axis=0)
        blocks = _blocks(centred.T)
    else:
        mean = sum(block.sum(axis=0, dtype=np.float64) for block in _blocks(X)) / n
        rest = sum((block - mean).sum(axis=0) for block in _blocks(X)) / n
        blocks = (block - mean - rest for block in _blocks(X))
    if X.dtype.kind == "f" and X.itemsize <= 4:  # squaring in float64 loses nothing that is there
        return np.linalg.eigvalsh(sum(block.T @ block for block in blocks))[::-1] / (n - 1)
    R: Any = np.zeros((0, min(n, p)))
    for block in blocks:
        R = np.linalg.qr(np.concatenate([R, block]), mode="r")
    return np.linalg.svd(R, compute_uv=False) ** 2 / (n - 1)


def worst_error(variances: Any, exact: NDArray[np.float64], floor: float = 1e-10) -> float:
    """The largest relative error among the variances above `floor` times the first."""
    exact = exact[: len(variances)]
    covered = exact > floor * exact[0]
    return float(np.abs(np.asarray(variances)[covered] / exact[covered] - 1).max(initial=0))


def best_time(call: Callable[[], Any], enough: float = 1.0, least: int = 1) -> tuple[Any, float]:
    """The result, and the best time of `least` calls or of all that start in `enough` seconds."""
    best, spent, count = np.inf, 0.0, 0
    while count < least or spent < enough:
        result = None  # or the last one would be freed within the time
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best, spent, count = min(best, seconds), spent + seconds, count + 1
    return result, best


def _blocks(X: NDArray[Any]) -> Iterator[NDArray[Any]]:
    height = max(_BLOCK_CELLS // X.shape[1], min(X.shape[1], 4096))
    return (X[start : start + height] for start in range(0, len(X), height))
