"""Where the rows of a result go."""

from typing import Any

import numpy as np

from .devices import HOST_DEVICE, Device, device_of
from .space import Array, HostArray, Space, to_numpy


class Output:
    """A matrix on `device` that is written a block of rows at a time: `into`, or else a new one."""

    def __init__(
        self, device: Device, shape: tuple[int, int], dtype: np.dtype[Any], into: Any = None
    ) -> None:
        self._device, self._dtype, self._into = device, dtype, into
        self._on_host = device.shares_host_memory
        self._parts = dict[int, Array]()  # for a library whose arrays cannot be written to
        if into is not None:
            self._rows = to_numpy(into) if self._on_host and device is not HOST_DEVICE else into
        elif self._on_host:
            self._rows = device.host_buffer(shape, dtype)
        else:
            with device.active():
                shape, kind = (shape[0] * device.mutable, shape[1]), getattr(device.xp, dtype.name)
                self._rows = device.xp.empty(shape, dtype=kind, device=device.place)

    def room(self, rows: slice, space: Space) -> HostArray | None:
        """These rows, if a kernel in `space` can write straight to them."""
        if space.device is not HOST_DEVICE or not self._on_host or space.host_dtype != self._dtype:
            return None
        if self._into is None:
            return self._rows[rows]
        plain = isinstance(self._rows, np.ndarray) and self._rows.flags.carray
        return self._rows[rows] if plain else None

    def write(self, rows: slice, values: Array) -> None:
        device = self._device
        if self._on_host:
            self._rows[rows, :] = to_numpy(values)
            return
        if device_of(values) is not device:
            values = device.from_numpy(to_numpy(values).astype(self._dtype, copy=False))
        with device.active():  # it may not be the device that computes
            values = device.xp.astype(values, self._rows.dtype, copy=False)
            if device.mutable:
                self._rows[rows, :] = values
            else:
                self._parts[rows.start] = values

    def result(self) -> Array:
        if self._into is not None:
            return self._into
        if self._parts:
            return self._device.xp.concat([self._parts[start] for start in sorted(self._parts)])
        return self._device.from_numpy(self._rows) if self._on_host else self._rows
