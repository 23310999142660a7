"""Seeded data with the spectra, types and sparsity of real tables."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from . import embeddings
from .data import Planted, cached, shrunk
from .reference import exact_variances

_LEADING = 50


@dataclass(frozen=True)
class _Made:
    n: int
    p: int

    @property
    def shape(self):
        return shrunk(self.n), shrunk(self.p)

    @property
    def name(self):
        return "-".join(map(str, [type(self).__name__, *self.shape, *vars(self).values()]))

    def rows(self):
        return np.load(cached(self.name, lambda: self.make(np.random.default_rng(0))))

    def variances(self):
        return np.load(cached(f"{self.name}-exact", lambda: exact_variances(self.rows())))


class Bytes(_Made):
    """Planted rows, rounded to uint8 as an image's are."""

    def make(self, rng):
        rows = Planted(self.n, self.p).rows()
        return np.clip(128 + rows * (30 / rows.std()), 0, 255).astype("u1")


class LowRank(_Made):
    """Ten components of like size, over noise with a hundredth of the variance."""

    def make(self, rng):
        n, p = self.shape
        signal = rng.standard_normal((n, 10), "f4") @ rng.standard_normal((10, p), "f4")
        return signal + np.float32(0.3) * rng.standard_normal((n, p), "f4")


@dataclass(frozen=True)
class Embedded:
    """One of the real tables of `embeddings`."""

    name: str

    def rows(self):
        return embeddings.load(self.name).encoded

    def variances(self):
        return exact_variances(self.rows())


class _Sparse(_Made):
    def path(self):
        return cached(self.name, lambda: self.make(np.random.default_rng(0)), ".npz")

    def rows(self):
        return sparse.load_npz(self.path())

    def variances(self):
        """The leading ones, by ARPACK in float64."""

        def leading():
            X = sparse.csr_array(self.rows(), dtype="f8")
            (n, p), mean = X.shape, X.mean(axis=0)
            scatter = LinearOperator((p, p), lambda v: X.T @ (X @ v) - n * (mean @ v) * mean)
            return eigsh(scatter, _LEADING, tol=1e-10)[0][::-1] / (n - 1)

        return np.load(cached(f"{self.name}-exact", leading))


@dataclass(frozen=True)
class Cells(_Sparse):
    """log(1 + count) for 25 cell types, whose Poisson rates differ in a tenth of the genes.

    After the types come components that lie in a flat bulk, as in real single-cell data.
    """

    density: float
    dense: bool = False

    def make(self, rng):
        n, p = self.shape
        differs = rng.random((25, p)) < 0.1
        rates = rng.lognormal(0, 1, p) * np.where(differs, rng.lognormal(0, 1, (25, p)), 1)
        rates *= 1.15 * self.density / rates.mean()  # so that about that share is stored
        types = np.array_split(rng.integers(25, size=n), 50)
        parts = [sparse.csr_array(rng.poisson(rates[some]), dtype="f4") for some in types]
        return sparse.vstack(parts, format="csr").log1p()

    def rows(self):
        return super().rows().toarray() if self.dense else super().rows()


class Text(_Sparse):
    """tf-idf rows of 60 words, by Zipf's law. A third are from one of 40 topics' own orders."""

    def make(self, rng):
        (n, p), words = self.shape, 60
        ranks = (p ** rng.random((n, words))).astype(int) - 1
        orders = np.array([rng.permutation(p) for _ in range(41)], "i4")
        topics = np.where(rng.random((n, words)) < 1 / 3, rng.integers(1, 41, (n, 1)), 0)
        cells = np.repeat(np.arange(n, dtype="i4"), words), orders[topics, ranks].ravel()
        X = sparse.csr_array((np.ones(n * words, "f4"), cells), shape=(n, p))
        X.data *= np.log(n / np.bincount(X.indices)[X.indices]).astype("f4")
        return X


class Clusters(_Sparse):
    """8% stored, with int64 indices. Each of 60 clusters favours columns of its own."""

    def make(self, rng):
        n, p = self.shape
        chances = rng.lognormal(0, 1, (60, p))
        chances *= 0.08 / chances.mean()
        groups = np.array_split(rng.integers(60, size=n), 50)
        parts = [sparse.csr_array(rng.random((len(some), p)) < chances[some]) for some in groups]
        X = sparse.vstack(parts, format="csr", dtype="f4")
        values = rng.exponential(size=X.nnz).astype("f4")
        return sparse.csr_array((values, X.indices.astype("i8"), X.indptr.astype("i8")), X.shape)
