"""From a file or an object to a fit, beside the usual way to load it and fit."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module as module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import sparse

import arraypca

from .common import _Benchmark, require, unit
from .data import CACHE, TINY, Planted
from .shapes import Cells, Clusters


class Input(NamedTuple):
    data: object
    k: int
    packages: str
    write: Callable
    """Given a path and the rows."""
    load: Callable
    """The usual way from that path to a matrix."""
    open: Callable = lambda path: arraypca.open_matrix(path)


def _table(X):
    table = module("pandas").DataFrame(X).add_prefix("x")
    table.insert(0, "id", [f"row-{row}" for row in range(len(X))])
    return table


def _vectors(X):
    arrow = module("pyarrow")
    vectors = arrow.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    return arrow.table({"id": np.arange(len(X)), "embedding": vectors})


def _sparse_table(X):
    pandas, columns = module("pandas"), sparse.csc_matrix(X)
    as_column = pandas.arrays.SparseArray.from_spmatrix
    return pandas.DataFrame({j: as_column(columns[:, j]) for j in range(X.shape[1])})


def _write_partitions(path, X):
    table = _vectors(X).append_column("day", [np.arange(len(X)) * 4 // len(X)])
    module("pyarrow.parquet").write_to_dataset(table, path, ["day"], use_dictionary=False)


def _write_hdf5(path, X):
    with module("h5py").File(path, "w") as file:
        file["x"] = X


def _stacked(reader, **options):
    return lambda path: np.stack(getattr(module("pandas"), reader)(path, **options).embedding)


def _numbers(reader):
    return lambda path: getattr(module("pandas"), reader)(path, index_col="id")


_EMBEDDINGS = Planted(200_000, 384)
FILES = {
    "rows.csv": Input(
        Planted(1_000_000, 20, "float64"),
        5,
        "pyarrow pandas",
        lambda path, X: _table(X).to_csv(path, index=False, float_format="%.12g"),
        _numbers("read_csv"),
    ),
    "vectors.jsonl": Input(
        Planted(20_000, 384, "float64"),
        50,
        "pyarrow pandas",
        lambda path, X: (
            _vectors(X).to_pandas().to_json(path, orient="records", lines=True, double_precision=15)
        ),
        _stacked("read_json", lines=True),
    ),
    "sheet.xlsx": Input(
        Planted(10_000, 20, "float64"),
        5,
        "pyarrow fastexcel openpyxl pandas",
        lambda path, X: _table(X).to_excel(path, index=False),
        _numbers("read_excel"),
    ),
    "vectors.feather": Input(
        _EMBEDDINGS,
        50,
        "pyarrow pandas",
        lambda path, X: module("pyarrow.feather").write_feather(_vectors(X), path, chunksize=4096),
        _stacked("read_feather"),
    ),
    "partitions": Input(
        _EMBEDDINGS, 50, "pyarrow pandas", _write_partitions, _stacked("read_parquet")
    ),
    "dense.npz": Input(
        _EMBEDDINGS,
        50,
        "numpy",
        lambda path, X: np.savez(path, X),
        lambda path: np.load(path)["arr_0"],
    ),
    "sparse.npz": Input(Clusters(100_000, 2_000), 50, "scipy", sparse.save_npz, sparse.load_npz),
    "rows.zarr": Input(
        _EMBEDDINGS,
        50,
        "zarr",
        lambda path, X: module("zarr").create_array(path, data=X, chunks=(4096, X.shape[1])),
        lambda path: module("zarr").open(path)[:],
    ),
    "rows.fbin": Input(
        _EMBEDDINGS,
        50,
        "numpy",
        lambda path, X: path.write_bytes(np.array(X.shape, "<u4").tobytes() + X.tobytes()),
        lambda path: np.fromfile(path, "<f4", offset=8).reshape(np.fromfile(path, "<u4", 2)),
    ),
    "open.h5": Input(
        _EMBEDDINGS,
        50,
        "h5py",
        _write_hdf5,
        lambda path: module("h5py").File(path)["x"][:],
        lambda path: module("h5py").File(path)["x"],
    ),
    "backed.h5ad": Input(
        Cells(200_000, 2_000, 0.1),
        50,
        "anndata",
        lambda path, X: module("anndata").AnnData(X).write_h5ad(path),
        lambda path: module("anndata").read_h5ad(path),
        lambda path: module("anndata").read_h5ad(path, backed="r"),
    ),
}
OBJECTS = {  # the data, what makes the object of it, and the usual way from that to a matrix
    "column of vectors": (_EMBEDDINGS, lambda X: module("pandas").Series(list(X)), np.stack),
    "sparse table": (
        Clusters(100_000, 2_000),
        _sparse_table,
        lambda table: table.sparse.to_coo().tocsr(),
    ),
}


def fit_file(name, path, k, peer):
    if peer == "arraypca":
        return arraypca.PCA(k).fit(FILES[name].open(path))
    X = FILES[name].load(path)
    if not name.endswith(".h5ad"):
        return _scikit_learn(k).fit(X)
    module("scanpy").pp.pca(X, k)
    return SimpleNamespace(explained_variance_=X.uns["pca"]["variance"])


def _scikit_learn(k):
    return module("sklearn.decomposition").PCA(k, random_state=0)


class Inputs(_Benchmark):
    """The `usual` peer loads the rows, and fits with scikit-learn, or with scanpy for AnnData."""

    param_names = ("input", "size", "peer")
    params = ([*FILES, *OBJECTS], ["whole", "tenth"], ["arraypca", "usual"])
    process_by = "peer"
    timeout = 600

    def setup(self, name, size, peer):
        require(size == "whole" or (peer == "arraypca" and not TINY), "one size is enough")
        packages = FILES[name].packages if name in FILES else "pandas"
        packages += " scanpy" * (name.endswith(".h5ad") and peer == "usual")
        require(all(map(find_spec, packages.split())), f"it needs {packages}")
        data = (FILES | OBJECTS)[name][0]
        X = self.use(data := data if size == "whole" else replace(data, n=data.n // 10))
        if name in FILES:
            path = _written(CACHE / f"{data.name}-{name}", FILES[name].write, X)
            self.job = name, str(path), self.count(FILES[name].k, X), peer
            self.call = partial(fit_file, *self.job)
        else:
            (_, make, load), k, self.job = OBJECTS[name], self.count(50, X), None
            given = make(X)
            ours, usual = (
                lambda: arraypca.PCA(k).fit(given),
                lambda: _scikit_learn(k).fit(load(given)),
            )
            self.call = ours if peer == "arraypca" else usual
        self.warm_up()

    @unit("bytes")
    def track_process_memory(self, *params):
        """The peak of a fresh process, since parsers allocate where Python cannot see."""
        if TINY or not self.job or not Path("/proc/self/status").exists():
            return float("nan")
        script = f"from {__name__} import fit_file; fit_file{self.job!r}; "
        script += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return 1024 * int(subprocess.check_output([sys.executable, "-c", script], env=env))


def _written(path, write, X):
    if not path.exists():
        write(draft := path.with_name(f"{os.getpid()}-{path.name}"), X)
        draft.replace(path)
    return path


class Imputation(_Benchmark):
    """A fifth of the cells are missing. The error is against the fit of the complete table."""

    param_names = ("table", "peer")
    params = (["10,000 x 12", "10,000 x 50", "5,000 x 400"], ["arraypca", "mean", "iterative"])
    timeout = 600

    def setup(self, table, peer):
        n, p = map(int, table.replace(",", "").split(" x "))
        require(peer != "iterative" or p < 100, "it takes many minutes")
        require(not TINY or p < 20, "one is enough")
        X = self.use(Planted(n, p, "float64"))
        X[np.random.default_rng(0).random(X.shape) < 0.2], self.promise = np.nan, 0.03
        if peer == "arraypca":
            self.call = lambda: arraypca.PCA(5, missing="impute").fit(X)
        else:
            module("sklearn.experimental.enable_iterative_imputer")
            impute = module("sklearn.impute")
            imputer = impute.SimpleImputer if peer == "mean" else impute.IterativeImputer
            self.call = lambda: _scikit_learn(5).fit(imputer().fit_transform(X))
        self.warm_up()
