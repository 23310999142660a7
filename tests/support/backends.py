"""The array libraries and devices that the tests run on."""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from unittest import mock

import cupy_on_cpu
import numpy as np

from arraypca._backend import devices
from arraypca._backend.cuda import gpus
from arraypca._backend.space import Space

HAS_GPU = cupy_on_cpu.real_gpus() > 0
NO_EMULATOR = "there is a real GPU" if HAS_GPU else cupy_on_cpu.unavailable()
if not NO_EMULATOR and not cupy_on_cpu.installed():
    cupy_on_cpu.install(devices=2)


@dataclass(frozen=True)
class Backend:
    asarray: Callable
    has_double: bool = True
    context: Callable = nullcontext

    def __call__(self, X):
        """`X` on this backend, rounded to float32 where there is no float64."""
        return self.asarray(X if self.has_double or X.itemsize <= 4 else X.astype(np.float32))

    def holds(self, array):
        return Space.of(self(np.zeros(1))).holds(array)


def _strict(device):
    xp = import_module("array_api_strict")
    return Backend(
        lambda X: xp.asarray(X, device=xp.Device(device)),
        has_double=device != "no_float64",
        context=lambda: xp.ArrayAPIStrictFlags(boolean_indexing=False, data_dependent_shapes=False),
    )


def _torch(device):
    torch = import_module("torch")
    if device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("torch finds no GPU")
    return Backend(lambda X: torch.asarray(np.array(X), device=device))


def _jax(platform, x64=False):
    jax = import_module("jax")
    device = jax.devices(platform)[0]
    return Backend(lambda X: jax.device_put(X, device), x64, lambda: jax.enable_x64(x64))


def _portable(backend):
    """The backend computing for itself, as on a GPU without CuPy, and not through a view."""

    @contextmanager
    def context():
        no_views = mock.patch.multiple(devices, VIEW_AS_NUMPY=False, VIEW_AS_CUPY=False)
        with backend.context(), no_views:
            yield

    return replace(backend, context=context)


def _cupy():
    """On a GPU if there is one, and otherwise on the emulator."""
    if NO_EMULATOR and not gpus.has_gpu():
        raise RuntimeError(f"CuPy finds no GPU, and {NO_EMULATOR}")
    cupy = import_module("cupy")

    def asarray(X):
        with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):  # not the current one
            return cupy.asarray(X)

    return Backend(asarray)


BACKENDS = {
    "numpy": lambda: Backend(np.asarray),
    "strict": lambda: _strict("device1"),
    "strict-no-float64": lambda: _strict("no_float64"),
    "torch-view": lambda: _torch("cpu"),
    "jax-view": lambda: _jax("cpu"),
    "torch": lambda: _portable(_torch("cpu")),
    "jax": lambda: _portable(_jax("cpu")),
    "jax-x64": lambda: _portable(_jax("cpu", x64=True)),
    "cupy": _cupy,
    "torch-cuda": lambda: _torch("cuda"),
    "jax-gpu": lambda: _jax("gpu"),
    "torch-cuda-portable": lambda: _portable(_torch("cuda")),
    "jax-gpu-portable": lambda: _portable(_jax("gpu")),
}


def missing(name):
    """Why a backend cannot be used here, if it cannot."""
    try:
        BACKENDS[name]()
    except (ImportError, RuntimeError) as error:
        return f"{name}: {error}"
    return None
