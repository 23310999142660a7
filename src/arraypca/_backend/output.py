"""Collect the rows of a result, block by block, in a matrix of any array library."""

from typing import Any

import numpy as np

from .cuda.gpus import Downloader
from .devices import HOST_DEVICE, CuPy, Device, as_view, device_of
from .space import Array, Space, to_numpy


class Output:
    """A result matrix on `device` that is written a block of rows at a time.

    The rows are gathered in one of five places:

    - The caller's own matrix, `_into`.
    - A NumPy matrix, if the device shares the host's memory. `result` hands it to the device.
    - A new matrix of the device's own library.
    - CuPy's view of such a matrix. `_original` is then the matrix, and `_device` is CuPy's.
    - Separate blocks in `_parts`, if the library's arrays are immutable. `result` joins them.

    In all but the last, `_rows` is the array that is written to.
    """

    def __init__(
        self,
        device: Device,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        into: Any = None,
        through_cupy: bool = False,
    ) -> None:
        """Allocate the matrix, or use the caller's matrix `into` if that is given.

        If the flag `through_cupy` is set, a new matrix of another GPU library is written through
        CuPy's view of it, where that is possible. The flag has no effect on `into`.
        """
        self._original: Array | None = None
        self._device = device
        self._dtype = dtype
        self._into = into
        self._on_host = device.shares_host_memory
        self._downloader: Downloader | None = None
        self._parts = dict[int, Array]()  # by first row, if arrays cannot be written to
        if into is not None:  # its own library writes to it, with all of that library's checks
            self._rows = into
            self._on_host = device is HOST_DEVICE
        elif self._on_host:
            self._rows = device.host_buffer(shape, dtype)
        else:
            with device.active():
                if not device.mutable:  # the rows go to `_parts`, so this matrix needs none
                    shape = (0, shape[1])
                library_dtype = getattr(device.xp, dtype.name)
                self._rows = device.xp.empty(shape, dtype=library_dtype, device=device.place)
            if through_cupy and device.mutable:
                self._original = self._rows
                self._rows, self._device = as_view(self._original, device)
        flags = getattr(self._rows, "flags", None)  # only NumPy and CuPy have flags
        self._is_contiguous = (
            flags is not None and flags.c_contiguous and getattr(flags, "aligned", True)
        )

    @property
    def is_on_gpu(self) -> bool:
        """Whether the result is on a GPU."""
        return self._device.gpu_index is not None

    def room(self, rows: slice, space: Space) -> Array | None:
        """Give a view of the result's `rows`, for a kernel that computes in `space` to write into.

        Give None unless the result is a C-ordered NumPy or CuPy array with the device and the type
        of `space`. The caller must then compute the rows elsewhere, and use `write`.
        """
        direct = space.is_numpy if self._on_host else space.device is self._device
        if not (direct and self._is_contiguous and space.host_dtype == self._dtype):
            return None
        return self._rows[rows]

    def write(self, rows: slice, values: Array) -> None:
        """Store the matrix `values`, from any device, as the result's `rows`, in the result's type.

        A download from CuPy may still be under way on return. `result` waits for it.
        """
        device = self._device
        if self._on_host and isinstance(device_of(values), CuPy):
            self._downloader = self._downloader or Downloader(self._rows)
            self._downloader.start(rows, values)
            return
        if self._on_host:
            self._rows[rows, :] = to_numpy(values)
            return
        source = device_of(values)
        if isinstance(source, CuPy) and source is device.through_cupy:
            with source.active():
                values = device.from_cupy(values.astype(self._dtype, order="C", copy=False))
        elif source is not device:
            values = device.from_numpy(to_numpy(values).astype(self._dtype, copy=False))
        with device.active():  # another device may be the one that computes
            values = device.xp.astype(values, self._rows.dtype, copy=False)
            if device.mutable:
                self._rows[rows, :] = values
            else:
                self._parts[rows.start] = values

    def result(self) -> Array:
        """Finish any transfers, and give the whole matrix, once all its rows have been written.

        It is the caller's own matrix `into` if there was one, and otherwise a new array of the
        device that the output was made for.
        """
        if self._downloader:
            self._downloader.finish()
        if self._into is not None:
            return self._into
        if self._original is not None:
            self._device.wait()
            return self._original
        if self._parts:
            return self._device.xp.concat([self._parts[start] for start in sorted(self._parts)])
        return self._device.from_numpy(self._rows) if self._on_host else self._rows
