"""A fresh process, from its launch to the end of its first fit."""

import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import arraypca

from .common import _Benchmark, require
from .data import TINY, Planted
from .shapes import Clusters

ROWS = {
    "dense": Planted(20_000, 192),
    "large": Planted(250_000, 768),
    "sparse": Clusters(20_000, 2_000),
}


class StartUp(_Benchmark):
    """The peer `cold cache` is arraypca on a machine that has not yet compiled its loops."""

    param_names = ("rows", "peer")
    params = (list(ROWS), ["arraypca", "cold cache", "sklearn"])

    def setup(self, rows, peer):
        require(not TINY or (rows, peer) == ("dense", "arraypca"), "one is enough")
        self.use(ROWS[rows])
        module = "sklearn.decomposition" if peer == "sklearn" else "arraypca"
        library, load = ("scipy.sparse", "load_npz") if rows == "sparse" else ("numpy", "load")
        script = f"import sys, {module}, {library}; "
        script += f"{module}.PCA(20).fit({library}.{load}(sys.argv[1]))"
        command = [sys.executable, "-c", script, ROWS[rows].path()]
        # The package that is being measured need not be the one that is installed.
        paths = [str(Path(inspect.getfile(arraypca)).parents[1]), os.environ.get("PYTHONPATH", "")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

        def call():
            with tempfile.TemporaryDirectory() as empty:
                cache = {"NUMBA_CACHE_DIR": empty} if peer == "cold cache" else {}
                subprocess.run(command, env=env | cache, check=True)

        self.call = call
        self.warm_up()
