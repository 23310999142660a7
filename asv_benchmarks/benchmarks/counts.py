"""What each call asks of an H100, counted by the emulator in `tests/cupy_on_cpu`.

The counts are the same on every run, so they catch a GPU regression on a machine with no GPU. They
are not times, and this is not a GPU run. Nor is the estimate, which only weighs them together.
"""

import sys
from pathlib import Path

import arraypca

from .common import require, unit
from .data import TINY, Planted
from .shapes import Cells

CASES = {
    "tall": (Planted(1_000_000, 256), 32, {}),
    "million": (Planted(1_000_000, 768), 128, {}),
    "transform": (Planted(5_000_000, 32), 8, {}),
    "randomized": (Planted(12_000, 8_000), 50, {"svd_solver": "randomized"}),
    "encode": (Planted(40_000, 192), 48, {}),
    "search": (Planted(40_000, 192), 48, {}),
}
SHORT = {  # those paths and more, quickly enough for `compare`
    "short-tall": (Planted(100_000, 640), 32, {}),
    "short-embed": (Planted(40_000, 1_536), 256, {}),
    "short-narrow": (Planted(2_000_000, 32), 8, {}),
    "short-square": (Planted(3_000, 2_000), 50, {}),
    "short-wide": (Planted(1_000, 30_000), 50, {}),
    "short-few-rows": (Planted(200, 10_000), 20, {}),
    "short-fraction": (Planted(5_000, 600), 0.95, {}),
    "short-full": (Planted(20_000, 200, "float64"), None, {"svd_solver": "full"}),
    "short-sparse": (Cells(50_000, 1_000, 0.1), 50, {}),
    "short-small": (Planted(1_797, 64), 10, {}),
    "short-transform": (Planted(1_200_000, 32), 8, {}),
    "short-randomized": (Planted(2_400, 1_600), 50, {"svd_solver": "randomized"}),
    "short-encode": (Planted(4_000, 192), 48, {}),
    "short-search": (Planted(4_000, 192), 48, {}),
}
MEASURES = ("launches", "waits", "moved", "downloaded", "estimate")


def emulator():
    """It must be installed before anything imports CuPy, so these cases have their own process."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    import cupy_on_cpu

    require(not cupy_on_cpu.unavailable(), cupy_on_cpu.unavailable())
    require(cupy_on_cpu.installed() or "cupy" not in sys.modules, "CuPy is already in use")
    cupy_on_cpu.install()
    return cupy_on_cpu


class GpuCounts:
    """The first call of its kind, after the fit that it needs."""

    param_names = ("case",)
    params = ([*CASES, *SHORT],)
    process = "emulator"
    timeout = 900

    def setup(self, case):
        meter, (data, k, options) = emulator().meter, (CASES | SHORT)[case]
        is_again = case.startswith("short-") and case.removeprefix("short-") in CASES
        require(not (TINY and is_again), "at a tiny size, it is the long case again")
        case = case.removeprefix("short-")
        import cupy
        from cupyx.scipy.sparse import csr_matrix

        rows = data.rows()
        X = csr_matrix(rows) if case == "sparse" else cupy.asarray(rows)
        k = min(k, min(X.shape) // 2) if TINY and k else k
        if case in ("encode", "search"):
            model = arraypca.Compressor(n_bytes=k).fit(rows)
            codes = cupy.asarray(model.encode(rows))
        else:
            model = arraypca.PCA(k, **options)
        if case == "transform":
            model.fit(X)
        self.size = X.dtype.itemsize * X.shape[0] * X.shape[1]
        # Tracing every load and store of the largest would take minutes.
        with meter(traffic=case != "million") as self.used:
            if case == "search":
                model.search(X[:100], codes, 10)
            else:
                getattr(model, case if case in ("transform", "encode") else "fit")(X)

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
