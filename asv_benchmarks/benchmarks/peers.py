"""Other PCAs, and the bare operations that bound ours. Each turns (X, k, job) into a call."""

import os
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import sklearn
from sklearn import decomposition

from .common import require
from .reference import host, worst_error


def scikit_learn(X, k, job, solver=None):
    solver, dispatch = solver or job.solver, not isinstance(X, np.ndarray)
    require(not dispatch or os.environ.get("SCIPY_ARRAY_API") == "1", "SCIPY_ARRAY_API is not 1")
    sklearn.set_config(array_api_dispatch=dispatch)  # `transform` needs it too
    options = {"power_iteration_normalizer": "QR"} if dispatch else {}
    return lambda: decomposition.PCA(k, svd_solver=solver, random_state=0, **options).fit(X)


def intelex(X, k, job):
    from sklearnex.decomposition import PCA

    return lambda: PCA(k, svd_solver=job.solver, random_state=0).fit(X)


def faiss(X, k, job):
    from faiss import PCAMatrix, vector_to_array

    def call():
        model = PCAMatrix(X.shape[1], k)
        model.max_points_per_d = len(X)  # or it fits a sample
        model.train(X)
        squares = vector_to_array(model.eigenvalues)[:k]
        return SimpleNamespace(explained_variance_=squares / (len(X) - 1))

    return call


def torch_lowrank(X, k, job, extra=0, iterations=2):
    import torch

    tensor = torch.from_dlpack(X)

    def call():
        torch.manual_seed(0)
        singular = torch.pca_lowrank(tensor, q=min(k + extra, *X.shape), niter=iterations)[1]
        return SimpleNamespace(explained_variance_=singular[:k] ** 2 / (len(X) - 1))

    return call


def torch_accurate(X, k, job):
    """With k columns more, and the fewest iterations that reach our promise."""
    for iterations in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32):
        call = torch_lowrank(X, k, job, max(k, 10), iterations)
        if worst_error(host(call().explained_variance_), job.data.variances()) <= 1e-4:
            break
    return call


def cuml(X, k, job):
    from cuml import PCA

    return lambda: PCA(n_components=k).fit(X)


def bare_product(X, k, job):
    return lambda: X.T @ X


def bare_transform(X, k, job):
    components = X[:k].copy()
    return lambda: X @ components.T


def bare_eigh(X, k, job):
    import cupy

    return lambda: cupy.linalg.eigh(X.T @ X)


def bare_upload(X, k, job):
    import cupy

    return lambda: cupy.asarray(X)


_COUNTED = {"tall", "embed", "narrow", "square", "wide", "million", "activations"}
_ALL = _COUNTED | {"fraction", "full", "small", "transform"}
_TALL = {"tall", "embed", "narrow", "million", "activations"}

FITS = {  # the fit, the module that it needs, its backends, and the workloads that it can do
    "sklearn": (scikit_learn, "sklearn", ["numpy", "cupy"], _ALL),
    "sklearn-eigh": (
        partial(scikit_learn, solver="covariance_eigh"),
        "sklearn",
        ["numpy", "cupy"],
        {"embed", "fraction", "activations"},
    ),
    "sklearn-arpack": (
        partial(scikit_learn, solver="arpack"),
        "sklearn",
        ["numpy"],
        {"square", "wide"},
    ),
    "intelex": (intelex, "sklearnex", ["numpy"], _ALL),
    "faiss": (faiss, "faiss", ["numpy"], _TALL | {"wide"}),
    "torch": (torch_lowrank, "torch", ["numpy", "cupy"], _COUNTED),
    "torch-accurate": (torch_accurate, "torch", ["numpy", "cupy"], _COUNTED),
    "cuml": (cuml, "cuml", ["cupy"], _TALL | {"square", "full", "transform"}),
    "bare-product": (bare_product, "numpy", ["numpy", "cupy"], _TALL),
    "bare-transform": (bare_transform, "numpy", ["cupy"], {"transform"}),
    "bare-eigh": (bare_eigh, "numpy", ["cupy"], _TALL),
    "bare-upload": (bare_upload, "numpy", ["cupy+upload"], _TALL),
}


def prepare(peer, backend, workload):
    fit, module, backends, workloads = FITS[peer]
    require(backend in backends and workload in workloads, "not a job for this peer")
    require(find_spec(module), f"{module} is not installed")
    slow = peer == "torch-accurate" and backend == "numpy" and workload in _TALL
    require(not slow, "its quick setting is already slower than the accurate peers")
    return fit
