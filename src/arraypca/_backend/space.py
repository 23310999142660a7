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
        self.device = device
        self.precision = precision
        self.eps = precision.eps
        self.xp = device.xp
        """The array API namespace of the device's library."""
        self.has_double = device.has_double
        self.is_numpy = device.is_numpy
        self.is_gpu = device.gpu_index is not None
        self.has_kernels = isinstance(device, CuPy)
        """Whether our CUDA kernels and uploads work here."""
        self.dtype = getattr(self.xp, precision.stored)
        """The precision as the library's own type."""
        self.host_dtype = np.dtype(precision.stored)
        """The precision as NumPy's type."""
        self.double = precision == FLOAT64
        """Whether this space is float64. `has_double` says whether its device can be."""
        self.finfo = np.finfo(self.host_dtype)

    @staticmethod
    def of(array: Array) -> "Space":
        """Give the space of an array's results: its device, in float32 or float64.

        float16, bfloat16 and float32 give float32. Any other type, even an integer or an 8-bit
        float, gives float64, unless the device has none.
        """
        if isinstance(array, np.ndarray):
            return HOST_SINGLE if is_narrow(array) else HOST
        device = device_of(array)
        return space_on(device, FLOAT32 if is_narrow(array) else FLOAT64)

    @property
    def ladder(self) -> tuple["Space", ...]:
        """The spaces on this device that can give results of this precision, fastest first.

        For float32 they are this space and the float64 one. While a setting such as TF32 makes
        float32 products drop bits, only the float64 one is left. For float64, and on a device that
        has no float64, there is only this space.
        """
        if self.double or not self.has_double:
            return (self,)
        finest = space_on(self.device, FLOAT64)
        return (finest,) if self.device.rounds_single() else (self, finest)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether results of this precision may come from float16 products on this device."""
        # The check on float16 products rests on float32 ones, which must not drop bits as well.
        return not self.double and self.device.has_tensor_cores() and self.ladder[0] is self

    @property
    def float64(self) -> "Space":
        """The float64 space on this device, or on the host if this device has no float64.

        Sums are kept there, and small matrices are factored there.
        """
        if self.double:
            return self
        return space_on(self.device, FLOAT64) if self.has_double else HOST

    @property
    def float32(self) -> "Space":
        """The float32 space on this device."""
        return space_on(self.device, FLOAT32)

    @property
    def host(self) -> "Space":
        """NumPy's space of the same precision."""
        return HOST if self.double else HOST_SINGLE

    def holds(self, array: Array) -> bool:
        """Tell whether `array` is on this space's device, whatever its type."""
        other = device_of(array)
        return other.xp is self.xp and other.place == self.device.place

    def is_beside(self, array: Array) -> bool:
        """Tell whether `array` is CuPy's, and this space is another library's on the same GPU."""
        return cuda_kernels.is_cupy(array) and device_of(array) is self.device.through_cupy

    def put(self, array: Array) -> Array:
        """Give a dense array of any library as one of this space's device and precision.

        It is copied only if need be, so the result may be `array` itself, or a view of it. An array
        from another device may be put from anywhere. To cast one that is on this device already is
        to compute, so the caller must then be within the device's `active()`.
        """
        if self.is_numpy:
            return np.asarray(
                array if type(array) is np.ndarray else to_numpy(array), self.host_dtype
            )
        if self.holds(array):
            return self.xp.astype(array, self.dtype, copy=False)
        if self.is_beside(array):  # from CuPy to torch or JAX, within one GPU
            with device_of(array).active():
                return self.device.from_cupy(array.astype(self.host_dtype, order="C", copy=False))
        source = device_of(array)
        # The other way, from torch or JAX to CuPy within one GPU, a view will do.
        can_view = isinstance(self.device, CuPy) and source.through_cupy is self.device
        if can_view and (view := source.to_cupy(array)) is not None:
            return self.put(view)
        return self.device.from_numpy(self.host.put(array))

    def put_or_none(self, array: Array | None) -> Array | None:
        """Give `put(array)`, or None for an operand that is absent."""
        return None if array is None else self.put(array)

    def cast(self, array: Array, name: str) -> Array:
        """Convert an array of this device to the type called `name`, such as "int32".

        An array that has that type already is not copied.
        """
        return self.xp.astype(array, getattr(self.xp, name), copy=False)

    def empty(self, *shape: int) -> Array:
        """Make an uninitialised array of this space."""
        return self.xp.empty(shape, dtype=self.dtype, device=self.device.place)

    def zeros(self, *shape: int) -> Array:
        """Make an array of zeros in this space."""
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device.place)

    def ones(self, *shape: int) -> Array:
        """Make an array of ones in this space."""
        return self.xp.ones(shape, dtype=self.dtype, device=self.device.place)

    def eye(self, size: int) -> Array:
        """Make the identity matrix of `size` rows in this space."""
        return self.xp.eye(size, dtype=self.dtype, device=self.device.place)

    def random(self, *shape: int, seed: int = 0) -> Array:
        """Make an array of this space with uniform random values between -1 and 1.

        The seed determines them. CuPy draws its own on the GPU, which differ from those that NumPy
        draws for every other library.
        """
        if isinstance(self.device, CuPy):
            return cuda_kernels.fill_at_random(self.empty(*shape), seed)
        return self.put(np.random.default_rng(seed).uniform(-1, 1, shape))


@cache
def space_on(device: Device, precision: Precision) -> Space:
    """Give the one `Space` object for this device and precision.

    If float64 is asked of a device that lacks it, give that device's float32 space.
    """
    if precision == FLOAT64 and not device.has_double:
        return space_on(device, FLOAT32)
    return Space(device, precision)


HOST = space_on(HOST_DEVICE, FLOAT64)
HOST_SINGLE = space_on(HOST_DEVICE, FLOAT32)


class Memo(dict[Key, Value]):
    """A dict that caches results. A copy or a pickle of it is empty, and so needs no device."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()
