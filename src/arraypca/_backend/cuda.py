"""Stream a host array through a GPU with CuPy, uploading each block while the last is in use."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import array_api_compat as compat
import numpy as np

from .libraries import CuPy
from .space import Array, HostArray, Space, Window

_STAGED_BYTES = 2**25


def parse_device(device: Any) -> tuple[str, int | None]:
    """The kind of device, and the index of a GPU if one is given."""
    found = re.fullmatch(r"(cpu)|(cuda)(?::([0-9]+))?", str(device))
    if not found:
        raise ValueError(
            f"device={device!r} is not valid: it must be 'cuda', 'cuda:1' or the like, 'cpu', or "
            "None to compute where X lives."
        )
    return found[1] or found[2], None if found[3] is None else int(found[3])


def gpu(index: int | None = None) -> CuPy:
    """That GPU, or the current one. The error says what is missing."""
    otherwise = "Or pass device=None, to compute where X lives."
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy, which cannot be imported ({error}). Install it with `pip "
            f"install cupy-cuda13x`, or cupy-cuda12x for CUDA 12. {otherwise}"
        ) from error
    try:
        count, reason = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        count, reason = 0, str(error)
    if count == 0:
        raise RuntimeError(
            f"device='cuda' needs a GPU, but CuPy finds none ({reason}). Check the driver with "
            f"`nvidia-smi`, and CUDA_VISIBLE_DEVICES. {otherwise}"
        )
    if index is not None and index >= count:
        raise RuntimeError(
            f"device='cuda:{index}' needs a GPU with that index, but CuPy finds only {count}. "
            f"Name one from 'cuda:0' to 'cuda:{count - 1}'."
        )
    device = cupy.cuda.Device(index)
    with device:
        return CuPy(compat.array_namespace(cupy.empty(0)), device)


def has_gpu(index: int | None = None) -> bool:
    try:
        gpu(index)
    except (ImportError, RuntimeError):
        return False
    return True


class Uploaded:
    """A host matrix whose windows arrive on the current GPU.

    If `resident`, the GPU keeps what it has been sent, so that later passes upload nothing.
    """

    def __init__(self, X: HostArray, resident: bool) -> None:
        import cupy

        self.X, self.shape, self.dtype = X, X.shape, X.dtype
        plain = X.dtype.kind in "biuf" and X.dtype.isnative and X.itemsize <= 8
        self._sent_as = X.dtype if plain else Space.of(X).dtype
        self._flipped = abs(X.strides[0]) < abs(X.strides[1])
        self._lines = X.T if self._flipped else X  # the way round in which memory is contiguous
        self._copy = cupy.empty(self._lines.shape, self._sent_as) if resident else None
        self._copied = 0
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._slots = cycle([_Slot(), _Slot()])

    def __getitem__(self, index: Any) -> HostArray:
        return self.X[index]

    def read(self, windows: Iterable[Window]) -> Iterator[Array]:
        """Each window on the GPU, valid until the next is asked for."""
        import cupy

        compute = cupy.cuda.get_current_stream()
        self._stream.wait_event(compute.record())  # pooled memory may still be in earlier use
        try:
            for window in windows:
                lines, across = window[::-1] if self._flipped else window
                for block in self._window(lines, across, compute):
                    yield block.T if self._flipped else block
        finally:
            self._stream.synchronize()

    def _window(self, lines: slice, across: slice, compute: Any) -> Iterator[Array]:
        import cupy

        if self._copy is not None:
            step = max(_STAGED_BYTES // self._copy[0].nbytes, 1)
            while self._copied < lines.stop:
                piece = slice(self._copied, self._copied + step)
                self._send(self._lines[piece], self._copy[piece], next(self._slots), compute)
                self._copied += step
            yield self._copy[lines, across]
            return
        values, slot = self._lines[lines, across], next(self._slots)
        if slot.target is None or slot.target.size < values.size:
            slot.target, slot.used = cupy.empty(values.size, self._sent_as), compute.record()
        self._stream.wait_event(slot.used)
        target = slot.target[: values.size].reshape(values.shape)
        self._send(values, target, slot, compute)
        yield target
        slot.used = compute.record()

    def _send(self, values: HostArray, target: Array, slot: "_Slot", compute: Any) -> None:
        """Only pinned memory is copied while the host runs on, so stage `values` in some."""
        import cupyx

        if slot.sent is not None:
            slot.sent.synchronize()  # the copy before last: it does not wait for any product
        if slot.pinned is None or slot.pinned.size < values.size:
            slot.pinned = cupyx.empty_pinned(values.size, self._sent_as)
        staged = slot.pinned[: values.size].reshape(values.shape)
        np.copyto(staged, values)
        target.set(staged, stream=self._stream)
        slot.sent = self._stream.record()
        compute.wait_event(slot.sent)


@dataclass
class _Slot:
    """Buffers on the host and on the GPU, and the events after which each is free again."""

    pinned: Any = None
    sent: Any = None
    target: Any = None
    used: Any = None
