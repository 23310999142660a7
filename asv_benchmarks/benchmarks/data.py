"""Seeded data and its exact variances, kept on disk because asv starts a process for each case."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from . import reference

TINY = os.environ.get("ARRAYPCA_BENCH_TINY") == "1"
CACHE = Path(__file__).parents[1] / ".cache"


def shrunk(size):
    return min(size, 64 + int(size**0.5)) if TINY else size


def cached(name, make):
    """The path of the array `make()`. Delete the folder to make them afresh."""
    path = CACHE / f"{name}.npy"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, make())
        partial.replace(path)
    return path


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

    def path(self):
        shape = shrunk(self.n), shrunk(self.p)
        return cached(self.name, lambda: reference.planted(*shape, self.dtype, decay=self.decay))

    def rows(self):
        return np.load(self.path())

    def variances(self):
        return np.load(cached(f"{self.name}-exact", lambda: reference.exact_variances(self.rows())))


class Digits:
    def rows(self):
        return load_digits().data

    def variances(self):
        return reference.exact_variances(self.rows())
