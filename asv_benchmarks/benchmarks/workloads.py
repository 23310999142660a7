"""The headline workloads, beside the peers."""

from dataclasses import dataclass, replace

import arraypca

from . import peers
from .common import BACKENDS, _Benchmark, require
from .data import Digits, Planted


@dataclass(frozen=True)
class Workload:
    data: Planted | Digits
    k: int | float | None
    target: float | None
    """The required speed-up over scikit-learn's default. None if it is sized for a GPU."""
    solver: str = "auto"


WORKLOADS = {
    "tall": Workload(Planted(250_000, 768), 128, 1.0),
    "embed": Workload(Planted(100_000, 1_536), 256, 4.5),
    "narrow": Workload(Planted(5_000_000, 32), 8, 2.0),
    "square": Workload(Planted(12_000, 8_000), 50, 2.5),
    "wide": Workload(Planted(2_000, 50_000), 50, 1.5),
    "fraction": Workload(Planted(20_000, 2_048), 0.95, 4.0),
    "full": Workload(Planted(50_000, 512, "float64"), None, 1.5, "full"),
    "small": Workload(Digits(), 10, 1.0),
    "transform": Workload(Planted(250_000, 768), 128, 1.2),
    "million": Workload(Planted(1_000_000, 768), 128, None),
    "activations": Workload(Planted(500_000, 4_096), 256, None),
}


class Workloads(_Benchmark):
    """`fit` with default arguments, or `transform` after it."""

    param_names = ("workload", "peer", "backend")
    params = (list(WORKLOADS), ["arraypca", *peers.FITS], BACKENDS)
    process_by = "peer"  # each brings thread pools of its own

    def setup(self, workload, peer, backend):
        job = WORKLOADS[workload]
        require(backend != "numpy" or job.target is not None, "sized for a GPU")
        if peer == "arraypca":
            X = self.fit(job.data, backend, job.k, svd_solver=job.solver)
        else:
            fit = peers.prepare(peer, backend, workload)
            X = self.use(job.data, backend)
            self.call = fit(X, self.count(job.k, X), replace(job, data=self.data))
            self.warm_up()
        if workload == "transform" and peer != "bare-transform":
            self.transform(X)


class Coding(_Benchmark):
    """Packed codes of 192 bytes for a million rows of 768, and 1,000 queries on them."""

    param_names = ("step", "backend")
    params = (["encode", "search"], BACKENDS[1:])

    def setup(self, step, backend):
        X = self.use(Planted(1_000_000, 768), backend)
        device = "cuda" if backend == "cupy+upload" else None
        compressor = arraypca.Compressor(n_bytes=192, device=device).fit(X)
        self.call = lambda: compressor.encode(X)
        self.warm_up()
        if step == "search":
            codes = self.first
            self.call = lambda: compressor.search(X[:1000], codes, 10)
            self.warm_up()
