"""Stream a host array through a GPU with CuPy, moving blocks both ways while others are in use."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from .. import sparse
from ..devices import Array, Device, HostArray, device_of
from ..space import Space
from . import cuda_kernels, staging

Window: TypeAlias = tuple[slice, slice]
"""Some rows and some columns of a matrix."""


def parse_device(device: Any) -> tuple[str, int | None]:
    """The kind of device, and the index of a GPU if one is given."""
    found = re.fullmatch(r"(cpu)|(cuda)(?::([0-9]+))?", str(device))
    if not found:
        raise ValueError(
            f"device={device!r} is not valid: it must be 'cuda', 'cuda:1' or the like, 'cpu', or "
            "None to compute where X lives."
        )
    return found[1] or found[2], None if found[3] is None else int(found[3])


def gpu(index: int | None = None) -> Device:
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
    with cupy.cuda.Device(index):
        return device_of(cupy.empty(0))


def has_gpu(index: int | None = None) -> bool:
    try:
        gpu(index)
    except (ImportError, RuntimeError):
        return False
    return True


def holds(matrix: Any) -> bool:
    """Whether `matrix` is CuPy's, dense or sparse. Asking needs no GPU."""
    return cuda_kernels.is_cupy(matrix) or sparse.is_on_gpu(matrix)


def unless_absent(device: Any) -> Any:
    """A stored `device` option, or None if it names a GPU that this machine lacks."""
    kind, index = (None, None) if device is None else parse_device(device)
    return None if kind == "cuda" and not has_gpu(index) else device


class Uploader:
    """Sends windows of a host matrix to the current GPU.

    If `keep` is set, the GPU keeps what the first pass sends, so that later ones upload nothing.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any], keep: bool) -> None:
        import cupy

        plain = (
            dtype.newbyteorder("=") if dtype.kind in "biuf" else Space.of(np.empty(0, dtype)).dtype
        )
        self.shape, self.dtype = shape, plain
        self._copy = cupy.empty(shape, self.dtype) if keep else None
        self._copied = 0
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # The copy's memory is from the pool, and so may still be in earlier use.
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        self._slots = cycle([_Slot(), _Slot()])

    @property
    def whole(self) -> Array | None:
        """The matrix on the GPU, once all of it is there."""
        return self._copy if self._copied == self.shape[0] else None

    def buffer(self, height: int) -> HostArray:
        """Give an empty matrix of so many rows, which `send` can upload without staging it."""
        import cupyx

        return cupyx.empty_pinned((height, self.shape[1]), self.dtype)

    def send(self, parts: Iterable[tuple[Window, HostArray]]) -> Iterator[tuple[Window, Array]]:
        """Give each part on the GPU, valid until the next is asked for.

        A part in pinned memory is read from there, so it must not change until the last is sent.
        """
        import cupy

        compute = cupy.cuda.get_current_stream()
        try:
            for window, values in parts:
                slot = next(self._slots)
                kept = self._room_to_keep(window)
                if abs(values.strides[0]) < abs(values.strides[1]):
                    block = self._upload(values.T, slot, None).T
                    if kept is not None:
                        kept[...] = block
                else:
                    block = self._upload(values, slot, kept)
                if kept is not None:
                    self._copied += len(kept)
                try:
                    yield window, block
                finally:
                    slot.used = compute.record()
        finally:
            self._stream.synchronize()

    def _room_to_keep(self, window: Window) -> Array | None:
        """Give this window of the GPU's copy, if it is the next whole rows that the copy lacks."""
        if self._copy is None or window[0].start != self._copied:
            return None
        room = self._copy[window]
        return room if room.shape[1] == self.shape[1] else None

    def _upload(self, lines: HostArray, slot: "_Slot", target: Array | None) -> Array:
        """Start a copy to C-ordered `target`, or else to the slot's room. Kernels wait for it."""
        import cupy

        compute = cupy.cuda.get_current_stream()
        if slot.sent is not None:
            slot.sent.synchronize()  # the copy before last, so the GPU still has work queued
        slot.source = lines if self._is_ready(lines) else slot.staged(lines, self.dtype)
        if target is None:
            target = slot.room(lines.shape, self.dtype)
            self._stream.wait_event(slot.used)
        target.set(slot.source, stream=self._stream)
        slot.sent = self._stream.record()
        compute.wait_event(slot.sent)
        return target

    def _is_ready(self, lines: HostArray) -> bool:
        """Whether the GPU can fetch these values while the host runs on: only pinned ones."""
        from cupy.cuda.pinned_memory import is_memory_pinned

        if not (lines.dtype == self.dtype and lines.flags.c_contiguous and lines.size):
            return False
        start = lines.ctypes.data
        return is_memory_pinned(start) and is_memory_pinned(start + lines.nbytes - 1)


class Downloader:
    """Brings blocks from the current GPU to the host, while it works on the next ones."""

    def __init__(self, target: Any) -> None:
        """`target` is a matrix on the host, to whose rows the blocks are assigned."""
        import cupy

        self._target, self._stream = target, cupy.cuda.Stream(non_blocking=True)
        self._under_way = deque[tuple[slice, HostArray, Array, Any]]()

    def __del__(self) -> None:
        """After an error, the pools must not lend out buffers that are still being copied."""
        if self._under_way:
            self._stream.synchronize()

    def send(self, rows: slice, values: Array) -> None:
        """Start on `values`, which are the result's `rows`, and which must not be written to."""
        import cupy
        import cupyx

        values = cupy.ascontiguousarray(values)
        pinned = cupyx.empty_pinned(values.shape, values.dtype)
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        values.get(self._stream, out=pinned, blocking=False)
        # Holding `values` keeps the pool from lending its memory before the copy is done.
        self._under_way.append((rows, pinned, values, self._stream.record()))
        self.finish(leaving=1)

    def finish(self, leaving: int = 0) -> None:
        """Deliver all but the last so many blocks."""
        while len(self._under_way) > leaving:
            rows, pinned, _, done = self._under_way[0]
            done.synchronize()
            self._under_way.popleft()
            if type(self._target) in (np.ndarray, np.memmap):
                staging.copy(self._target[rows], pinned)
            else:  # a file, or an array that has rules of its own for assignments
                self._target[rows, :] = pinned


@dataclass
class _Slot:
    """Buffers on the host and on the GPU, and the events after which each is free again."""

    pinned: Any = None
    source: Any = None
    """What the last copy reads, which is held so that its memory is not lent out meanwhile."""
    sent: Any = None
    target: Any = None
    used: Any = None

    def staged(self, lines: HostArray, dtype: Any) -> HostArray:
        """Copy `lines` to the pinned buffer. The event `sent` must have passed."""
        import cupyx

        if self.pinned is None or self.pinned.size < lines.size:
            self.pinned = cupyx.empty_pinned(lines.size, dtype)
        staged = self.pinned[: lines.size].reshape(lines.shape)
        staging.copy(staged, lines)
        return staged

    def room(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Give a matrix in the GPU's buffer, which is free after the event `used`."""
        import cupy

        size = math.prod(shape)
        if self.target is None or self.target.size < size:
            self.target = cupy.empty(size, dtype)
            # Memory from the pool may still be in earlier use.
            self.used = cupy.cuda.get_current_stream().record()
        return self.target[:size].reshape(shape)
