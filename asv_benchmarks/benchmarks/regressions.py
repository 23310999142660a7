"""One short case for each path through the code: what `nox -s compare` watches."""

import arraypca

from .common import _Benchmark
from .data import Digits, Planted
from .reference import exact_variances, worst_error
from .shapes import Bytes, Cells, Clusters, Text

CASES = {
    "covariance": (Planted(40_000, 384), 64, {}),
    "16-bit": (Planted(40_000, 640), 64, {}),
    "narrow": (Planted(1_500_000, 32), 8, {}),
    "standardized": (Planted(40_000, 384), 64, {"standardize": True, "whiten": True}),
    "float16": (Planted(40_000, 384, "float16"), 64, {}),
    "gram": (Planted(400, 20_000), 50, {}),
    "randomized": (Planted(3_000, 2_000), 10, {}),
    "fraction": (Planted(5_000, 600), 0.95, {}),
    "full": (Planted(20_000, 200, "float64"), None, {"svd_solver": "full"}),
    "small": (Digits(), 10, {}),
    "sparse": (Clusters(20_000, 2_000), 20, {}),
    "wide-sparse": (Text(5_000, 20_000), 10, {}),
    "flat": (Cells(4_000, 1_500, 0.1, dense=True), 40, {}),
    "8-bit": (Bytes(40_000, 384), 50, {}),
    "one-row": (Planted(2_000, 384), 64, {}),
    "online": (Planted(2_000, 256), 16, {}),
    "transform": (Planted(40_000, 384), 64, {}),
}


class Regressions(_Benchmark):
    param_names = ("case",)
    params = (list(CASES),)

    def setup(self, case):
        data, k, options = CASES[case]
        X = self.fit(data, "numpy", k, **options)
        if case == "standardized":
            exact = exact_variances(X / X.std(axis=0, dtype="f8"))
            self.error = lambda model: worst_error(model.explained_variance_, exact)
        if case == "transform":
            self.transform(X)
        if case == "one-row":
            self.transform(X[:1])
        if case == "online":
            self.stream(lambda: arraypca.IncrementalPCA(k), X, 64, read_each=True)
