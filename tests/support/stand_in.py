"""A stand-in for torch or JAX on a GPU: a library that lends its arrays by DLPack.

It can store, slice and join arrays, but has no arithmetic. So a call that succeeds has computed
with CuPy.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np

from arraypca._backend import devices

_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int64")


class Tensor:
    """An array of the stand-in. Its memory is that of the CuPy array `cells`."""

    def __init__(self, cells, library):
        self.cells = cells
        self.library = library
        self.shape = cells.shape
        self.ndim = cells.ndim
        self.dtype = cells.dtype
        self.device = cells.device.id

    def __array_namespace__(self, api_version=None):
        return self.library

    def __dlpack__(self, **options):
        return self.cells.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.cells.__dlpack_device__()

    def __getitem__(self, index):
        return Tensor(self.cells[index], self.library)

    def __setitem__(self, index, values):
        with self.cells.device:
            self.cells[index] = values.cells


class Library:
    """The stand-in's namespace, on one GPU."""

    __name__ = "stand_in"

    def __init__(self, cupy, index, has_double):
        self.cupy = cupy
        self.index = index
        self._types = [name for name in _TYPES if has_double or "64" not in name]
        vars(self).update({name: np.dtype(name) for name in self._types})

    def __array_namespace_info__(self):
        return SimpleNamespace(dtypes=lambda device: self._types)

    def asarray(self, values, device=None):
        return self._made(self.cupy.array, values)

    def empty(self, shape, dtype, device):
        return self._made(self.cupy.empty, shape, dtype)

    def astype(self, tensor, dtype, copy):
        return self._made(tensor.cells.astype, dtype)

    def reshape(self, tensor, shape):
        return self._made(tensor.cells.reshape, shape)

    def concat(self, tensors):
        return self._made(self.cupy.concatenate, [tensor.cells for tensor in tensors])

    def _made(self, function, *arguments):
        with self.cupy.cuda.Device(self.index):
            return Tensor(function(*arguments), self)


class _Device(devices.Device):
    def __init__(self, library, like_jax):
        super().__init__(library, library.index, has_double=not like_jax)
        self.gpu_index = library.index
        self.mutable = not like_jax

    def to_numpy(self, array):
        return array.cells.get()

    def _import(self, array):
        copy = self.xp.asarray(self.xp.cupy.from_dlpack(array))
        copy.cells.device.synchronize()
        return copy


@cache
def library(cupy, like_jax):
    """Give the stand-in on the last GPU. Like JAX, it may be immutable and have only 32 bits."""
    namespace = Library(cupy, cupy.cuda.runtime.getDeviceCount() - 1, has_double=not like_jax)
    devices._known[namespace, repr(namespace.index), not like_jax] = _Device(namespace, like_jax)
    return namespace
