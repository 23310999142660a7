"""A fresh process, from its launch to the end of its first fit, or of its first search."""

import inspect
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import arraypca

from .common import _Benchmark, require
from .data import TINY, Planted
from .shapes import Clusters

ROWS = {
    "dense": Planted(20_000, 192),
    "large": Planted(250_000, 768),
    "sparse": Clusters(20_000, 2_000),
    "index": Planted(250_000, 768),
}
_BITS = 2  # of an index, for each column


def fitting(rows, peer):
    """Give Python's arguments for a process that loads a matrix and fits it."""
    module = "sklearn.decomposition" if peer == "sklearn" else "arraypca"
    library, load = ("scipy.sparse", "load_npz") if rows == "sparse" else ("numpy", "load")
    script = f"import sys, {module}, {library}; "
    script += f"{module}.PCA(20).fit({library}.{load}(sys.argv[1]))"
    return ["-c", script, ROWS[rows].path()]


def searching(X, peer, folder):
    """Save an index of X, and give Python's arguments for a process that asks it one query."""
    index_path = folder / "index"
    if peer == "turbovec":
        index = import_module("turbovec").TurboQuantIndex(X.shape[1], _BITS)
        index.add(X)
        index.write(str(index_path))
        script = "import turbovec; load = turbovec.TurboQuantIndex.load; "
    else:
        index = arraypca.Index(arraypca.Compressor(n_bytes=X.shape[1] * _BITS // 8).fit(X))
        index.add(X)
        arraypca.save(index, index_path)
        script = "from arraypca import load; "
    np.save(folder / "query.npy", X[:1])
    script += "import sys, numpy; load(sys.argv[1]).search(numpy.load(sys.argv[2]), 10)"
    return ["-c", script, index_path, folder / "query.npy"]


def copy_that_no_cache_serves(package, folder):
    """Copy the package with a comment added to its source, whose hash names its machine code."""
    copy = shutil.copytree(package, folder / package.name)
    with (copy / "_backend" / "__init__.py").open("a") as source:
        source.write("# cold\n")
    return copy


class StartUp(_Benchmark):
    """The peer `cold cache` is arraypca on a machine that has not yet compiled its loops."""

    param_names = ("rows", "peer")
    params = (list(ROWS), ["arraypca", "cold cache", "sklearn", "turbovec"])

    def setup(self, rows, peer):
        require(not TINY or (rows, peer) == ("dense", "arraypca"), "one is enough")
        require(peer != ("sklearn" if rows == "index" else "turbovec"), "it has no such call")
        require(peer != "turbovec" or find_spec(peer), "it is not installed")
        X = self.use(ROWS[rows])
        self.scratch = tempfile.TemporaryDirectory()  # which is removed with this object
        folder = Path(self.scratch.name)
        arguments = searching(X, peer, folder) if rows == "index" else fitting(rows, peer)
        # The package that is being measured need not be the one that is installed.
        package = Path(inspect.getfile(arraypca)).parent
        if peer == "cold cache":
            package = copy_that_no_cache_serves(package, folder)
        paths = [str(package.parent), os.environ.get("PYTHONPATH", "")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

        def call():
            with tempfile.TemporaryDirectory() as empty:
                cache = {"NUMBA_CACHE_DIR": empty} if peer == "cold cache" else {}
                subprocess.run([sys.executable, *arguments], env=env | cache, check=True)

        self.call = call
        self.warm_up()
