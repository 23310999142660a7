"""What each call asks of an H100, counted by the emulator in `tests/support/cupy_on_cpu`.

The counts are the same on every run, so they catch a GPU regression on a machine with no GPU. They
are not times, and this is not a GPU run. Nor is the estimate, which only weighs them together.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import arraypca

from .common import require, unit
from .data import TINY, Planted
from .shapes import Cells


def fit(X, k, **options):
    return partial(arraypca.PCA(k, **options).fit, X)


def transform(X, k):
    return partial(arraypca.PCA(k).fit(X).transform, X)


def inverse_transform(X, k):
    model = arraypca.PCA(k).fit(X)
    return partial(model.inverse_transform, model.transform(X))


def later_batch(X, k):
    return partial(arraypca.IncrementalPCA(k).partial_fit(X).partial_fit, X)


def encode(X, n_bytes):
    return partial(_compressor(X, n_bytes).encode, X)


def search_codes(X, n_bytes):
    import cupy

    compressor = _compressor(X, n_bytes)
    codes = cupy.asarray(compressor.encode(X.get()))
    return partial(compressor.search, X[:100], codes, 10)


def add(X, n_bytes):
    return partial(arraypca.Index(_compressor(X, n_bytes)).add, X)


def search_index(X, n_bytes, n_queries):
    index = arraypca.Index(_compressor(X, n_bytes))
    index.device = "cuda"
    index.add(X.get())
    index.search(X[:1], 10)  # which puts the codes on the card
    return partial(index.search, X[:n_queries], 10)


def _compressor(X, n_bytes):
    """Fit a compressor on the host, which is quicker than the emulator."""
    return arraypca.Compressor(n_bytes=n_bytes).fit(X.get())


class Counted(NamedTuple):
    prepare: Callable
    """Given the rows on the card and `k`, this returns the call that is counted."""
    data: Planted | Cells
    k: int | float | None
    """The components of a PCA, or the bytes of a code."""


_fit_randomized = partial(fit, svd_solver="randomized")
_search_one = partial(search_index, n_queries=1)
_search_hundred = partial(search_index, n_queries=100)

CASES = {
    "tall": Counted(fit, Planted(1_000_000, 256), 32),
    "million": Counted(fit, Planted(1_000_000, 768), 128),
    "randomized": Counted(_fit_randomized, Planted(12_000, 8_000), 50),
    "batch": Counted(later_batch, Planted(10_000, 768), 128),
    "transform": Counted(transform, Planted(5_000_000, 32), 8),
    "inverse": Counted(inverse_transform, Planted(5_000_000, 32), 8),
    "encode": Counted(encode, Planted(40_000, 192), 48),
    "search": Counted(search_codes, Planted(40_000, 192), 48),
    "add": Counted(add, Planted(40_000, 192), 48),
    "index-1": Counted(_search_one, Planted(40_000, 192), 48),
    "index-100": Counted(_search_hundred, Planted(40_000, 192), 48),
}
SHORT = {  # those paths and more, quickly enough for `compare`
    "short-tall": Counted(fit, Planted(100_000, 640), 32),
    "short-embed": Counted(fit, Planted(40_000, 1_536), 256),
    "short-narrow": Counted(fit, Planted(2_000_000, 32), 8),
    "short-square": Counted(fit, Planted(3_000, 2_000), 50),
    "short-wide": Counted(fit, Planted(1_000, 30_000), 50),
    "short-few-rows": Counted(fit, Planted(200, 10_000), 20),
    "short-fraction": Counted(fit, Planted(5_000, 600), 0.95),
    "short-full": Counted(partial(fit, svd_solver="full"), Planted(20_000, 200, "float64"), None),
    "short-sparse": Counted(fit, Cells(50_000, 1_000, 0.1), 50),
    "short-small": Counted(fit, Planted(1_797, 64), 10),
    "short-randomized": Counted(_fit_randomized, Planted(2_400, 1_600), 50),
    "short-batch": Counted(later_batch, Planted(4_000, 192), 16),
    "short-transform": Counted(transform, Planted(1_200_000, 32), 8),
    "short-inverse": Counted(inverse_transform, Planted(200_000, 32), 8),
    "short-encode": Counted(encode, Planted(4_000, 192), 48),
    "short-search": Counted(search_codes, Planted(4_000, 192), 48),
    "short-add": Counted(add, Planted(4_000, 192), 48),
    "short-index-1": Counted(_search_one, Planted(4_000, 192), 48),
    "short-index-100": Counted(_search_hundred, Planted(4_000, 192), 48),
}
MEASURES = ("launches", "waits", "moved", "downloaded", "estimate")


def emulator():
    """It must be installed before anything imports CuPy, so these cases have their own process."""
    sys.path.append(str(Path(__file__).parents[2] / "tests" / "support"))
    import cupy_on_cpu

    require(not cupy_on_cpu.unavailable(), cupy_on_cpu.unavailable())
    require(cupy_on_cpu.installed() or "cupy" not in sys.modules, "CuPy is already in use")
    cupy_on_cpu.install()
    return cupy_on_cpu


class GpuCounts:
    """Each case counts one call, after the fit or the first batch that the call needs."""

    param_names = ("case",)
    params = ([*CASES, *SHORT],)
    process = "emulator"
    timeout = 900

    def setup(self, case):
        meter = emulator().meter
        is_again = case.startswith("short-") and case.removeprefix("short-") in CASES
        require(not (TINY and is_again), "at a tiny size, it is the long case again")
        import cupy
        from cupyx.scipy.sparse import csr_matrix

        prepare, data, k = (CASES | SHORT)[case]
        rows = data.rows()
        X = csr_matrix(rows) if isinstance(data, Cells) else cupy.asarray(rows)
        call = prepare(X, min(k, min(X.shape) // 2) if TINY and k else k)
        self.size = X.dtype.itemsize * X.shape[0] * X.shape[1]
        # Tracing every load and store of the largest would take minutes.
        with meter(traffic=case != "million") as self.used:
            call()

    @unit("launches")
    def track_launches(self, case):
        return self.used.launches

    @unit("waits")
    def track_waits(self, case):
        return self.used.syncs

    @unit("bytes over the size of X")
    def track_moved(self, case):
        return (
            (self.used.read + self.used.written) / self.size if self.used.traffic else float("nan")
        )

    @unit("bytes over the size of X")
    def track_downloaded(self, case):
        return max(self.used.downloaded / self.size, 1e-3)  # asv compares ratios

    @unit("estimated milliseconds")
    def track_estimate(self, case):
        return self.used.milliseconds if self.used.traffic else float("nan")
