"""The headline workloads, beside the peers."""

from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec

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
    "tall": Workload(Planted(250_000, 768), 128, 2.0),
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


_MILLION = WORKLOADS["million"].data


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


class GpuCalls(_Benchmark):
    """PCA's calls other than a fit of a CuPy array, for a million rows of 768 and k=128."""

    param_names = ("step", "backend")
    params = (
        [
            "fit of a torch tensor",
            "transform",
            "transform of float16",
            "transform of one row",
            "inverse_transform",
            "IncrementalPCA, 100 batches",
        ],
        ["cupy"],
    )

    def setup(self, step, backend):
        X = self.fit(_MILLION, backend, 128)
        model = self.first
        if step == "fit of a torch tensor":
            require(find_spec("torch") and import_module("torch").cuda.is_available(), "no torch")
            tensor = import_module("torch").from_dlpack(X)
            self.call = lambda: arraypca.PCA(model.n_components_).fit(tensor)
            self.warm_up()
        elif step == "inverse_transform":
            self.inverse_transform(model.transform(X))
        elif step.startswith("IncrementalPCA"):
            self.stream(lambda: arraypca.IncrementalPCA(model.n_components_), X, len(X) // 100)
        else:
            self.transform(X[:1] if "one row" in step else X.astype("f2") if "16" in step else X)


class Coding(_Benchmark):
    """Packed codes of 192 bytes for a million rows of 768, and 1,000 queries on them."""

    param_names = ("step", "backend")
    params = (
        [
            "Compressor.fit",
            "encode",
            "search",
            "Index.add",
            "Index.search, 1",
            "Index.search, 1000",
        ],
        BACKENDS[1:],
    )

    def setup(self, step, backend):
        require(backend == "cupy" or step in ("encode", "search"), "two steps show the upload")
        X = self.use(_MILLION, backend)
        device = "cuda" if backend == "cupy+upload" else None
        n_bytes = self.count(192, X)
        compressor = arraypca.Compressor(n_bytes=n_bytes, device=device).fit(X)
        if step == "Compressor.fit":
            self.call = lambda: arraypca.Compressor(n_bytes=n_bytes).fit(X)
        elif step == "encode":
            self.call = lambda: compressor.encode(X)
        elif step == "search":
            codes = compressor.encode(X)
            self.call = lambda: compressor.search(X[:1000], codes, 10)
        elif step == "Index.add":
            self.call = lambda: arraypca.Index(compressor).add(X)
        else:
            index = arraypca.Index(compressor)
            index.device = "cuda"
            index.add(X)
            queries = X[: int(step.rpartition(" ")[2])]
            self.call = lambda: index.search(queries, 10)
        self.warm_up()
