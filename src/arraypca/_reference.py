"""Data with a known spectrum, exact variances and a timer: for the demo and the benchmarks.

None of this shares code with the solvers that it checks.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.fft import dct

# The usual number of cells in a block, which bounds the size of temporary arrays.
_BLOCK_CELLS = 2**22
# A block of wide rows is made square, up to this height. Each block updates a square matrix of the
# columns, which would cost more than the work on a few rows.
_TALLEST_SQUARE = 4096


def planted(
    n: int, p: int, dtype: DTypeLike = np.float32, *, decay: float = 1.0, seed: int = 0
) -> NDArray[Any]:
    """Draw n Gaussian rows of p columns, whose j-th principal variance is j**-decay.

    The axes are mixed across the columns, and each column has an offset. As in real embeddings,
    the spectrum falls slowly and each offset is about a column's spread.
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
    """Compute the variance of X's rows along every principal axis in float64, largest first.

    X is (n, p), and is centred here. There are min(n, p) variances, which divide by n - 1.
    """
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
    """Give the largest relative error of some leading `variances`, against the `exact` ones.

    Both are in descending order, and `exact` may be longer. Only those whose exact value is above
    `floor` times the first count. If none is, the error is 0.
    """
    exact = exact[: len(variances)]
    covered = exact > floor * exact[0]
    return float(np.abs(np.asarray(variances)[covered] / exact[covered] - 1).max(initial=0))


def best_time(call: Callable[[], Any], enough: float = 1.0, least: int = 1) -> tuple[Any, float]:
    """Time `call` repeatedly, and give its last result and its shortest time in seconds.

    It is called at least `least` times, and until the calls have taken `enough` seconds in all.
    """
    best = np.inf
    spent = 0.0
    count = 0
    while count < least or spent < enough:
        result = None  # free the last result now, so that this is not timed
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        best = min(best, seconds)
        spent = spent + seconds
        count = count + 1
    return result, best


def _blocks(X: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield views of consecutive blocks of the rows of X, each of about 4 million cells.

    Blocks of over 2,048 columns are larger: they are square, up to a height of 4,096 rows.
    """
    height = max(_BLOCK_CELLS // X.shape[1], min(X.shape[1], _TALLEST_SQUARE))
    return (X[start : start + height] for start in range(0, len(X), height))
