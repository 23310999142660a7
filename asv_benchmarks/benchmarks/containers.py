"""Sparse matrices, streams, files and Dask arrays, each beside its usual peer."""

from importlib.util import find_spec

from sklearn import decomposition

import arraypca

from .common import _Benchmark, require
from .data import Planted
from .shapes import Clusters


class Containers(_Benchmark):
    """`file` and `dask` are the `tall` workload, from a .npy file and in ten chunks on threads."""

    param_names = ("container", "peer")
    params = (["sparse", "stream", "file", "dask"], ["arraypca", "sklearn", "dask-ml"])
    process_by = "peer"

    def setup(self, container, peer):
        rival = {"sparse": "sklearn", "stream": "sklearn", "dask": "dask-ml"}.get(container)
        require(peer in ("arraypca", rival), "not a job for this peer")
        module = arraypca if peer == "arraypca" else decomposition
        data = {"sparse": Clusters(100_000, 2_000), "stream": Planted(50_000, 768)}.get(
            container, Planted(250_000, 768)
        )
        X = self.use(data)
        k = self.count(50 if container == "sparse" else 128, X)
        if container == "file":
            X = arraypca.open_matrix(data.path())
        if container == "dask":
            require(find_spec("dask") and (peer == "arraypca" or find_spec("dask_ml")), "no Dask")
            import dask.array

            X = dask.array.from_array(X, (len(X) // 10, -1), name=False)
            if peer == "dask-ml":
                from dask_ml import decomposition as module
        self.call = lambda: module.PCA(k, random_state=0).fit(X)
        if container == "stream":
            self.stream(lambda: module.IncrementalPCA(k), X, 5_000)
        else:
            self.warm_up()
