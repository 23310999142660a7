"""What each call asks of an H100, counted by the emulator in `tests/cupy_on_cpu`.

The counts are the same on every run, so they catch a GPU regression on a machine with no GPU. They
are not times, and this is not a GPU run.
"""

import sys
from pathlib import Path

import arraypca

from .common import require, unit
from .data import TINY, Planted

CASES = {
    "tall": (Planted(1_000_000, 256), 32, {}),
    "million": (Planted(1_000_000, 768), 128, {}),
    "transform": (Planted(5_000_000, 32), 8, {}),
    "randomized": (Planted(12_000, 8_000), 50, {"svd_solver": "randomized"}),
    "encode": (Planted(40_000, 192), 48, {}),
    "search": (Planted(40_000, 192), 48, {}),
}
SHORT = {  # the same paths, quickly enough for `compare`
    "short-tall": (Planted(100_000, 640), 32, {}),
    "short-transform": (Planted(1_200_000, 32), 8, {}),
    "short-randomized": (Planted(2_400, 1_600), 50, {"svd_solver": "randomized"}),
    "short-encode": (Planted(4_000, 192), 48, {}),
    "short-search": (Planted(4_000, 192), 48, {}),
}
MEASURES = ("launches", "waits", "moved", "downloaded")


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
        require(not TINY or case in CASES, "at a tiny size, it is the long case again")
        case = case.removeprefix("short-")
        import cupy

        X = cupy.asarray(rows := data.rows())
        k = min(k, X.shape[1] // 2) if TINY else k
        if case in ("encode", "search"):
            model = arraypca.Compressor(n_bytes=k).fit(rows)
            codes = cupy.asarray(model.encode(rows))
        else:
            model = arraypca.PCA(k, **options)
        if case == "transform":
            model.fit(X)
        self.size = X.nbytes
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
