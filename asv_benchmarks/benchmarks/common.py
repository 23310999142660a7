"""What every benchmark measures, and the backends that it runs on."""

import tracemalloc

import numpy as np

from arraypca import PCA

from .data import TINY
from .reference import host, worst_error

BACKENDS = ["numpy", "cupy", "cupy+upload"]
"""On the host; with the data already on the GPU; and from the host through the GPU."""

SOLVERS = ["full", "covariance_eigh", "gram_eigh", "randomized", "auto"]
MEGABYTE = 2**20


def require(condition, reason):
    """asv skips a case whose set-up raises this."""
    if not condition:
        raise NotImplementedError(reason)


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def unit(name):
    def decorate(method):
        method.unit = name
        return method

    return decorate


class _Benchmark:
    """`setup` gives the class a `call`. All four measures are higher when worse."""

    number, repeat, warmup_time = 1, (3, 15, 5.0), 0
    on_gpu = False

    def time_call(self, *params):
        self.run()

    @unit("relative error")
    def track_error(self, *params):
        return self.floored(self.error(self.first))

    @unit("bytes")
    def track_host_memory(self, *params):
        """What NumPy and Python allocate during the call, so neither the data nor the set-up."""
        tracemalloc.start()
        try:
            self.run()
            return max(tracemalloc.get_traced_memory()[1], MEGABYTE)
        finally:
            tracemalloc.stop()

    @unit("bytes")
    def track_gpu_memory(self, *params):
        if not self.on_gpu:
            return float("nan")  # which asv shows as n/a
        import cupy

        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        self.run()
        return max(pool.total_bytes() - before, MEGABYTE)

    def run(self):
        result = self.call()
        if self.on_gpu:
            import cupy

            cupy.cuda.Device().synchronize()
        return result

    def use(self, data, backend="numpy"):
        """The rows of `data` on `backend`."""
        self.on_gpu = backend != "numpy"
        require(not self.on_gpu or has_gpu(), "no GPU")
        self.data = data.on_gpu() if self.on_gpu else data
        X = self.data.rows()
        self.promise = 1e-4 if X.dtype in (np.float16, np.float32) else 1e-8
        return X.get() if backend == "cupy+upload" else X

    def fit(self, data, backend, k, **options):
        """Make the call a fit of ours, warmed up."""
        X, device = self.use(data, backend), "cuda" if backend == "cupy+upload" else None
        self.call = lambda: PCA(self.count(k, X), device=device, **options).fit(X)
        self.warm_up()
        return X

    def transform(self, X):
        """Make the call a transform by the model of the last warm-up."""
        model = self.first
        rows = X[:1000].toarray() if hasattr(X, "toarray") else X[:1000]
        exact = (host(rows) - host(model.mean_)) @ host(model.components_).T
        deviation = host(model.explained_variance_)[0] ** 0.5
        self.call = lambda: model.transform(X)
        self.error = lambda found: np.abs(host(found[:1000]) - exact).max() / deviation
        self.warm_up()

    def inverse_transform(self, scores):
        """Likewise, for its inverse."""
        model = self.first
        exact = host(scores[:1000]) @ host(model.components_) + host(model.mean_)
        self.call = lambda: model.inverse_transform(scores)
        self.error = lambda found: np.abs(host(found[:1000]) - exact).max() / np.abs(exact).max()
        self.warm_up()

    def stream(self, make, X, height, read_each=False):
        """Make the call feed X to a new model `make()`, which is used at the end or all along."""
        batches = np.array_split(X, 2 if TINY else len(X) // height)

        def call():
            model = make()
            for batch in batches:
                model.partial_fit(batch)
                if read_each:
                    model.transform(batch)
            assert model.components_.size  # ours decomposes only now
            return model

        self.call = call
        self.warm_up()

    def warm_up(self):
        self.first = self.run()

    def count(self, k, X):
        return min(k, min(X.shape) // 2) if TINY and k else k

    def error(self, model):
        if not hasattr(model, "explained_variance_"):  # a bare operation
            return float("nan")
        return worst_error(host(model.explained_variance_), self.data.variances())

    def floored(self, error):
        """asv compares ratios, and that of two errors far inside the promise means nothing."""
        return max(float(error), self.promise / 10)
