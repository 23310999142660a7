"""Where an array lives, and the one way to move it somewhere else."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .libraries import Library, library_of

Array: TypeAlias = Any
"""An array of any library, on any device."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array: float64 unless said otherwise."""

Window: TypeAlias = tuple[slice, slice]

Step: TypeAlias = tuple[Literal["divide", "subtract", "multiply"], HostArray]
"""An operation on a matrix, and its right operand for each column."""

_NARROW_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
DOUBLE_EPS = 2.0**-52


class Reader(ABC):
    """A matrix that is not an array, but gives arrays for its windows."""

    shape: tuple[int, int]
    dtype: Any

    @abstractmethod
    def read(self, windows: Iterable[Window]) -> Iterator[Array]:
        """Each window, valid until the next is asked for."""


def read(X: Array | Reader, windows: Iterable[Window]) -> Iterator[Array]:
    return X.read(windows) if isinstance(X, Reader) else (X[window] for window in windows)


@dataclass(frozen=True)
class Space:
    """An array library, one of its devices, and float32 or float64."""

    library: Library
    double: bool
    has_double: bool = True

    @staticmethod
    def of(array: Array) -> "Space":
        """The space in which results for `array` come back."""
        double = type_name(array) not in _NARROW_EPS
        if isinstance(array, np.ndarray | Reader):
            return HOST if double else HOST_SINGLE
        library = library_of(array)
        types = library.xp.__array_namespace_info__().dtypes(device=library.device)
        return Space(library, double and "float64" in types, "float64" in types)

    @property
    def xp(self) -> Any:
        return self.library.xp

    @property
    def dtype(self) -> Any:
        return self.xp.float64 if self.double else self.xp.float32

    @property
    def host(self) -> "Space":
        """NumPy, with the same type."""
        return HOST if self.double else HOST_SINGLE

    @property
    def finfo(self) -> "np.finfo[Any]":
        return np.finfo(self.host.dtype)

    @property
    def eps(self) -> float:
        return DOUBLE_EPS if self.double else _NARROW_EPS["float32"]

    @property
    def itemsize(self) -> int:
        return 8 if self.double else 4

    @property
    def is_numpy(self) -> bool:
        return self.library.xp is np

    @property
    def is_gpu(self) -> bool:
        return self.library.gpu_index() is not None

    @property
    def fastest(self) -> "Space":
        """The narrowest type in which products can be trusted, whatever the caller has set."""
        return self.widest if self.library.rounds_single() else self

    @property
    def widest(self) -> "Space":
        """The same device, with float64 if it has that."""
        if self.double or not self.has_double:
            return self
        return HOST if self.is_numpy else replace(self, double=True)

    @property
    def precise(self) -> "Space":
        """Where to add up and factor small matrices: always float64, on the host if need be."""
        return self.widest if self.has_double else HOST

    def holds(self, array: Array) -> bool:
        """Whether `array` is of this library and on this device."""
        if isinstance(array, np.ndarray):
            return self.is_numpy
        return library_of(array) == self.library

    def put(self, array: Array) -> Array:
        """`array` in this space, copied only if it has to be."""
        if self.is_numpy:
            return np.asarray(to_numpy(array), dtype=self.dtype)
        if self.holds(array):
            return self.xp.astype(array, self.dtype, copy=False)
        on_host = np.require(self.host.put(array), requirements=["C", "W"])
        return self.xp.asarray(on_host, dtype=self.dtype, device=self.library.device)

    def empty(self, *shape: int) -> Array:
        return self.xp.empty(shape, dtype=self.dtype, device=self.library.device)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.library.device)

    def ones(self, *shape: int) -> Array:
        return self.xp.ones(shape, dtype=self.dtype, device=self.library.device)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.dtype, device=self.library.device)


HOST = Space(Library(np, "cpu"), double=True)
HOST_SINGLE = replace(HOST, double=False)


def to_numpy(array: Array) -> HostArray:
    """`array` on the host, with its type unchanged."""
    return array if isinstance(array, np.ndarray) else library_of(array).to_numpy(array)


def stored_eps(array: Array) -> float:
    """How much storing may have rounded the values, relative to their size. Integers are exact."""
    name = type_name(array)
    return DOUBLE_EPS if name == "float64" else _NARROW_EPS.get(name, 0.0)


def is_long(array: Array) -> bool:
    """Whether the type has more digits than float64."""
    return type_name(array) in ("int64", "uint64", "longlong", "ulonglong", "longdouble")


def type_name(array: Array) -> str:
    """The name of the element type, since the standard has no 16-bit types to compare with."""
    dtype = array.dtype
    return dtype.type.__name__ if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]
