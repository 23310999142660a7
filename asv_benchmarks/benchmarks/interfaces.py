"""Every public call, on small and large input, and through each container that it takes."""

import contextlib
import io
import tempfile
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

import arraypca

from .common import _Benchmark, require
from .data import TINY, Planted

_SIZES = {"small": Planted(64, 48), "medium": Planted(2_000, 192), "large": Planted(20_000, 192)}
# These commands measure recall. On the large input, each would take over a second a call.
_SLOW_CALLS = ("arraypca compress", "arraypca index", "arraypca evaluate")
_COMPONENTS = 16

CONTAINERS = {  # the package that each needs, and what makes one of an array
    "array": ("numpy", np.asarray),
    "sparse": ("scipy", sparse.csr_array),
    "file": ("numpy", None),
    "dask": ("dask", lambda X: import_module("dask.array").from_array(X, (len(X) // 4, -1))),
    "table": ("pandas", lambda X: import_module("pandas").DataFrame(X)),
    "torch": ("torch", lambda X: import_module("torch").from_numpy(X)),
    "jax": ("jax", lambda X: import_module("jax.numpy").asarray(X)),
}
ON_ROWS = {  # each takes the benchmark, whose models are fitted and whose rows are in a container
    "fit": lambda b: arraypca.PCA(_COMPONENTS).fit(b.X),
    "fit_transform": lambda b: arraypca.PCA(_COMPONENTS).fit_transform(b.X),
    "partial_fit": lambda b: _read(arraypca.IncrementalPCA(_COMPONENTS).partial_fit(b.X)),
    "transform": lambda b: b.pca.transform(b.X),
    "inverse_transform": lambda b: b.pca.inverse_transform(b.X),
    "score_samples": lambda b: b.pca.score_samples(b.X),
    "Compressor.fit": lambda b: arraypca.Compressor(n_bytes=16).fit(b.X),
    "encode": lambda b: b.compressor.encode(b.X),
    "decode": lambda b: b.compressor.decode(b.X),
    "search": lambda b: b.compressor.search(b.rows[:20], b.X, 10),
    "Index.add": lambda b: arraypca.Index(b.compressor).add(b.X),
}
OTHERS = {  # which take no rows, or take them as one of those does
    "score": lambda b: b.pca.score(b.X),
    "encode_queries": lambda b: b.compressor.encode_queries(b.X),
    "Index.search 1": lambda b: b.index.search(b.rows[0], 10),
    "Index.search 64": lambda b: b.index.search(b.rows[:64], 10),
    "Index.search filtered": lambda b: b.index.search(b.rows[0], 10, allowed=range(1, 50)),
    "Index.search reranked": lambda b: b.index.search(b.rows[0], 10, rerank=b.rows),
    "Index.remove and add": lambda b: (b.index.remove(0), b.index.add(b.rows[0], 0)),
    "Index load": lambda b: arraypca.load(b.folder / "index"),
    "get_covariance": lambda b: b.pca.get_covariance(),
    "get_precision": lambda b: b.pca.get_precision(),
    "to_linear": lambda b: b.pca.to_linear(),
    "merge": lambda b: _read(b.stream.merge(b.stream)),
    "save": lambda b: arraypca.save(b.pca, b.folder / "pca"),
    "load": lambda b: arraypca.load(b.folder / "compressor"),
    "open_matrix": lambda b: arraypca.open_matrix(b.folder / "rows.npy"),
    "report.summary": lambda b: arraypca.report.summary(b.pca),
    "report.loadings": lambda b: arraypca.report.loadings(b.pca),
    "report.reconstruction_error": lambda b: arraypca.report.reconstruction_error(b.pca, b.X),
    "report.outliers": lambda b: arraypca.report.outliers(b.pca, b.X),
    "plot.scree": lambda b: arraypca.plot.scree(b.pca, ax=_axes()),
    "plot.scores": lambda b: arraypca.plot.scores(b.pca, b.X, ax=_axes()),
    "plot.biplot": lambda b: arraypca.plot.biplot(b.pca, b.X, ax=_axes()),
    "plot.loadings": lambda b: arraypca.plot.loadings(b.pca, ax=_axes()),
    "arraypca compress": lambda b: b.run_command(
        "compress rows.npy --bytes 16 --model new -o o.npy"
    ),
    "arraypca fit": lambda b: b.run_command("fit rows.npy --components 16 --model new -o o.npy"),
    "arraypca apply": lambda b: b.run_command("apply compressor rows.npy -o o.npy"),
    "arraypca index": lambda b: b.run_command("index rows.npy --bytes 16 -o new"),
    "arraypca evaluate": lambda b: b.run_command("evaluate rows.npy --bytes 16"),
}


def _read(stream):
    assert stream.components_.shape  # it decomposes only now
    return stream


@cache
def _fitted_compressor(data):
    """Fit one compressor for all the cases of a size, as a fit takes longer than most of them."""
    return arraypca.Compressor(n_bytes=16).fit(data.rows())


def _axes():
    return import_module("matplotlib.figure").Figure().subplots()


def _cases():
    pairs = [(call, container) for call in ON_ROWS for container in CONTAINERS]
    # Scores and codes are dense, and codes are not kept in tables.
    of_results = {"inverse_transform": {"sparse"}, "decode": {"sparse", "table"}}
    of_results["search"] = of_results["decode"]
    pairs = [pair for pair in pairs if pair[1] not in of_results.get(pair[0], ())]
    pairs += [(call, "array") for call in OTHERS]
    return [
        f"{call}/{container}/{size}"
        for call, container in pairs
        for size in ("small", "medium" if call in _SLOW_CALLS else "large")
    ]


class Interfaces(_Benchmark):
    param_names = ("case",)
    params = (_cases(),)

    def setup(self, case):
        call, container, size = case.split("/")
        require(not TINY or size != "small", "at a tiny size, it is the larger case again")
        package, put = CONTAINERS[container]
        require(find_spec(package), f"{package} is not installed")
        require(not call.startswith("plot") or find_spec("matplotlib"), "no matplotlib")
        self.rows = self.use(_SIZES[size])
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        self.pca = arraypca.PCA(_COMPONENTS).fit(self.rows)
        self.stream = arraypca.IncrementalPCA(_COMPONENTS).fit(self.rows)
        self.compressor = _fitted_compressor(self.data)
        arraypca.save(self.compressor, self.folder / "compressor")
        if call.startswith("Index"):
            self.index = arraypca.Index(self.compressor)
            self.index.add(self.rows)
            arraypca.save(self.index, self.folder / "index")

        makers = dict.fromkeys(["decode", "search"], self.compressor.encode)
        given = (makers | {"inverse_transform": self.pca.transform}).get(call, np.asarray)(
            self.rows
        )
        np.save(self.folder / "rows.npy", given)
        self.X = put(given) if put else arraypca.open_matrix(self.folder / "rows.npy")
        self.name, function = call, (ON_ROWS | OTHERS)[call]
        self.call = lambda: _finished(function(self))
        self.warm_up()

    def teardown(self, case):
        if hasattr(self, "_temporary"):
            self._temporary.cleanup()

    def error(self, result):
        """For codes, it is the share of the variance that they lose."""
        if self.name not in ("encode", "decode"):
            return super().error(result) if self.name in ("fit", "partial_fit") else float("nan")
        rows = np.asarray(result if self.name == "decode" else self.compressor.decode(result))
        unit = self.rows / np.linalg.norm(self.rows, axis=1, keepdims=True)
        return np.square(rows - unit).sum() / unit.var(axis=0).sum() / len(unit)

    def run_command(self, line):
        main = entry_points(group="console_scripts")["arraypca"].load()
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()):
            assert not main([*line.split(), "--force"])


def _finished(result):
    """Dask's results are lazy."""
    return result.compute() if hasattr(result, "compute") else result
