"""Where an array lives, and the one way to move it somewhere else."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""An array of any library, on any device."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array: float64 unless said otherwise."""

_NARROW_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
DOUBLE_EPS = 2.0**-52


@dataclass(frozen=True)
class Space:
    """An array library, one of its devices, and float32 or float64."""

    xp: Any
    device: Any
    double: bool
    has_double: bool = True

    @staticmethod
    def of(array: Array) -> "Space":
        """The space in which results for `array` come back."""
        double = _type_name(array) not in _NARROW_EPS
        if isinstance(array, np.ndarray):
            return HOST if double else HOST_SINGLE
        xp, device = compat.array_namespace(array), compat.device(array)
        has_double = "float64" in xp.__array_namespace_info__().dtypes(device=device)
        return Space(xp, device, double and has_double, has_double)

    @property
    def dtype(self) -> Any:
        return self.xp.float64 if self.double else self.xp.float32

    @property
    def host(self) -> "Space":
        """NumPy, with the same type."""
        return HOST if self.double else HOST_SINGLE

    @property
    def finfo(self) -> np.finfo[Any]:
        return np.finfo(self.host.dtype)

    @property
    def eps(self) -> float:
        return float(self.finfo.eps)

    @property
    def itemsize(self) -> int:
        return 8 if self.double else 4

    @property
    def is_numpy(self) -> bool:
        return self.xp is np

    @property
    def widest(self) -> "Space":
        """The same device, with float64 if it has that."""
        return self if self.double or not self.has_double else replace(self, double=True)

    @property
    def precise(self) -> "Space":
        """Where to add up and factor small matrices: always float64, on the host if need be."""
        return self.widest if self.has_double else HOST

    def active(self) -> AbstractContextManager[Any]:
        """Make this the current device: CuPy computes there, wherever its operands are."""
        return self.device if compat.is_cupy_namespace(self.xp) else nullcontext()

    def put(self, array: Array) -> Array:
        """`array` in this space, copied only if it has to be."""
        if self.is_numpy:
            return np.asarray(to_numpy(array), dtype=self.dtype)
        if compat.array_namespace(array) is self.xp and compat.device(array) == self.device:
            return self.xp.astype(array, self.dtype, copy=False)
        on_host = np.require(self.host.put(array), requirements=["C", "W"])
        return self.xp.asarray(on_host, dtype=self.dtype, device=self.device)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device)

    def ones(self, *shape: int) -> Array:
        return self.xp.ones(shape, dtype=self.dtype, device=self.device)


HOST = Space(np, "cpu", double=True)
HOST_SINGLE = Space(np, "cpu", double=False)


def to_numpy(array: Array) -> HostArray:
    """`array` on the host, with its type unchanged."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


def stored_eps(array: Array) -> float:
    """The relative spacing of the values in `array`. Integers count as float64."""
    return _NARROW_EPS.get(_type_name(array), DOUBLE_EPS)


def _type_name(array: Array) -> str:
    """The name of the element type, since the standard has no 16-bit types to compare with."""
    dtype = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]
