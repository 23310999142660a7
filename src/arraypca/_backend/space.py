"""A space is a device and a precision: where a computation runs, and in what arithmetic."""

from functools import cache
from typing import Any, TypeVar

import numpy as np

from .cuda import cuda_kernels
from .devices import HOST_DEVICE, Array, CuPy, Device, HostArray, device_of, to_numpy
from .precision import FLOAT32, FLOAT64, Precision, is_narrow

__all__ = ["HOST", "HOST_SINGLE", "Array", "HostArray", "Memo", "Space", "space_on", "to_numpy"]

Key = TypeVar("Key")
Value = TypeVar("Value")


class Space:
    """A device and a precision. `space_on` gives one object for each, so `is` compares them."""

    def __init__(self, device: Device, precision: Precision) -> None:
        self.device, self.precision, self.eps = device, precision, precision.eps
        self.xp, self.has_double = device.xp, device.has_double
        self.is_numpy, self.is_gpu = device.is_numpy, device.gpu_index is not None
        self.has_kernels = isinstance(device, CuPy)
        """Whether our CUDA kernels and uploads work here."""
        self.dtype, self.host_dtype = getattr(self.xp, precision.stored), np.dtype(precision.stored)
        self.double, self.finfo = precision == FLOAT64, np.finfo(self.host_dtype)

    @staticmethod
    def of(array: Array) -> "Space":
        """The space in which results for `array` come back."""
        if isinstance(array, np.ndarray):
            return HOST_SINGLE if is_narrow(array) else HOST
        device = device_of(array)
        return space_on(device, FLOAT32 if is_narrow(array) else FLOAT64)

    @property
    def ladder(self) -> tuple["Space", ...]:
        """The spaces on this device that can give results of this precision, fastest first."""
        if self.double or not self.has_double:
            return (self,)
        finest = space_on(self.device, FLOAT64)
        return (finest,) if self.device.rounds_single() else (self, finest)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether results of this precision may come from float16 products on this device."""
        # The check on those rests on float32 sums, which must not be rounded too.
        return not self.double and self.device.has_tensor_cores() and self.ladder[0] is self

    @property
    def float64(self) -> "Space":
        """Where sums are kept and small matrices are factored: here if possible, or on the host."""
        if self.double:
            return self
        return space_on(self.device, FLOAT64) if self.has_double else HOST

    @property
    def float32(self) -> "Space":
        return space_on(self.device, FLOAT32)

    @property
    def host(self) -> "Space":
        """NumPy, with the same precision."""
        return HOST if self.double else HOST_SINGLE

    def holds(self, array: Array) -> bool:
        """Whether `array` is of this library and in this place."""
        other = device_of(array)
        return other.xp is self.xp and other.place == self.device.place

    def is_beside(self, array: Array) -> bool:
        """Whether `array` is CuPy's, on the GPU on which this space is another library's."""
        return cuda_kernels.is_cupy(array) and device_of(array) is self.device.through_cupy

    def put(self, array: Array) -> Array:
        """`array` in this space, copied only if it has to be."""
        if self.is_numpy:
            return np.asarray(
                array if type(array) is np.ndarray else to_numpy(array), self.host_dtype
            )
        if self.holds(array):
            return self.xp.astype(array, self.dtype, copy=False)
        if self.is_beside(array):
            with device_of(array).active():
                return self.device.from_cupy(array.astype(self.host_dtype, order="C", copy=False))
        source = device_of(array)
        is_viewed = isinstance(self.device, CuPy) and source.through_cupy is self.device
        if is_viewed and (view := source.to_cupy(array)) is not None:
            return self.put(view)
        return self.device.from_numpy(self.host.put(array))

    def put_or_none(self, array: Array | None) -> Array | None:
        """Give `put(array)`, or None for an operand that is absent."""
        return None if array is None else self.put(array)

    def cast(self, array: Array, name: str) -> Array:
        """An array of this device as the type of that name, copied only if it has to be."""
        return self.xp.astype(array, getattr(self.xp, name), copy=False)

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self.dtype, device=self.device.place)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device.place)

    def ones(self, *shape: int) -> Array:
        return self.xp.ones(shape, dtype=self.dtype, device=self.device.place)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.dtype, device=self.device.place)

    def random(self, *shape: int, seed: int = 0) -> Array:
        """Draw values evenly from between -1 and 1. CuPy draws its own, and NumPy the others'."""
        if isinstance(self.device, CuPy):
            return cuda_kernels.fill_at_random(self.empty(*shape), seed)
        return self.put(np.random.default_rng(seed).uniform(-1, 1, shape))


@cache
def space_on(device: Device, precision: Precision) -> Space:
    """That precision on that device, or float32 if the device has nothing finer."""
    if precision == FLOAT64 and not device.has_double:
        return space_on(device, FLOAT32)
    return Space(device, precision)


HOST = space_on(HOST_DEVICE, FLOAT64)
HOST_SINGLE = space_on(HOST_DEVICE, FLOAT32)


class Memo(dict[Key, Value]):
    """Results that can be computed again. A copy or a pickle is empty, and so needs no device."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()
