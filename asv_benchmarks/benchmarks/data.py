"""Seeded data and its exact variances, kept on disk because asv starts a process for each case."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.fft import dct
from sklearn.datasets import load_digits, load_wine

from . import reference

TINY = os.environ.get("ARRAYPCA_BENCH_TINY") == "1"
CACHE = Path(__file__).parents[1] / ".cache"
_MIXED_AT_ONCE = 2048
_CELLS_AT_ONCE = 2**27


def shrunk(size):
    return min(size, 64 + int(size**0.5)) if TINY else size


def cached(name, make, suffix=".npy"):
    """The path of the dense or sparse `make()`. Delete the folder to make them afresh."""
    path = CACHE / f"{name}{suffix}"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}{suffix}")
        (np.save if suffix == ".npy" else _save_sparse)(partial, make())
        partial.replace(path)
    return path


def _save_sparse(path, matrix):
    sparse.save_npz(path, matrix, compressed=False)


@dataclass(frozen=True)
class Planted:
    """Gaussian rows whose j-th variance is j**-decay, mixed across the columns, plus offsets."""

    n: int
    p: int
    dtype: str = "float32"
    decay: float = 1.0

    @property
    def name(self):
        return f"{shrunk(self.n)}x{shrunk(self.p)}-{self.dtype}-{self.decay:g}"

    def on_gpu(self):
        return PlantedOnGpu(self)

    def path(self):
        shape = shrunk(self.n), shrunk(self.p)
        return cached(self.name, lambda: reference.planted(*shape, self.dtype, decay=self.decay))

    def rows(self):
        return np.load(self.path())

    def variances(self):
        return np.load(cached(f"{self.name}-exact", lambda: reference.exact_variances(self.rows())))


@dataclass(frozen=True)
class PlantedOnGpu:
    """Rows like those of `Planted`, made on the card. On the host that would take minutes."""

    like: Planted

    def rows(self):
        import cupy

        n, p, dtype = shrunk(self.like.n), shrunk(self.like.p), self.like.dtype
        spread = np.arange(1, p + 1) ** (-self.like.decay / 2)
        offset = np.random.default_rng(0).standard_normal(p) * np.sqrt(np.mean(spread**2))
        needed = 3 * n * p * np.dtype(dtype).itemsize  # with two copies while they are mixed
        if needed > cupy.cuda.Device().mem_info[1]:
            raise NotImplementedError("the card is too small for it")  # which skips the case
        X = cupy.empty((n, p), dtype)
        _draw_kernel()(X)
        X *= cupy.asarray(spread, dtype)
        for start in range(0, p, _MIXED_AT_ONCE):  # every stride-th column, strong with weak
            columns = X[:, start // _MIXED_AT_ONCE :: -(-p // _MIXED_AT_ONCE)]
            columns[...] = columns @ cupy.asarray(
                dct(np.eye(columns.shape[1]), norm="ortho"), dtype
            )
        X += cupy.asarray(offset, dtype)
        return X

    @cache  # noqa: B019  (there are only a few of these)
    def variances(self):
        import cupy

        X = self.rows()
        mean = X.mean(axis=0, dtype="f8")
        count = -(-X.size // _CELLS_AT_ONCE)  # of parts, as a float64 copy may not fit on the card
        if len(X) > X.shape[1]:
            parts = (rows - mean for rows in cupy.array_split(X, count))
        else:
            pairs = zip(cupy.array_split(X.T, count), cupy.array_split(mean, count), strict=True)
            parts = (columns - means[:, None] for columns, means in pairs)
        scatter = sum(part.T @ part for part in parts)
        return cupy.linalg.eigvalsh(scatter).get()[::-1] / (len(X) - 1)


@cache
def _draw_kernel():
    """Standard normal values from a hash of each index (SplitMix64), by Box and Muller's method."""
    import cupy

    source = """
    unsigned long long z = (i + 1ULL) * 0x9E3779B97F4A7C15ULL;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ z >> 27) * 0x94D049BB133111EBULL;
    z ^= z >> 31;
    const double first = ((z >> 32) + 1.0) / 4294967296.0, second = (unsigned)z / 4294967296.0;
    x = sqrt(-2 * log(first)) * cos(6.283185307179586 * second);
    """
    return cupy.ElementwiseKernel("", "T x", source, "arraypca_draw")


class Digits:
    def __init__(self, put=np.asarray):
        self._put = put

    def on_gpu(self):
        import cupy

        return Digits(cupy.asarray)

    def rows(self):
        return self._put(load_digits().data)

    def variances(self):
        return reference.exact_variances(load_digits().data)


class Wine:
    """scikit-learn's table of 178 wines, whose 13 columns have very different units."""

    def rows(self):
        return load_wine().data

    def variances(self):
        return reference.exact_variances(self.rows())
