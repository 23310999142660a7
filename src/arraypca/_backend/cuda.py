"""Stream a host array through a GPU with CuPy, moving blocks both ways while others are in use."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from .devices import Array, Device, HostArray, device_of
from .space import Space

_BYTES_WORTH_A_THREAD = 2**23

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
        self._slots = cycle([_Slot(), _Slot()])

    @property
    def whole(self) -> Array | None:
        """The matrix on the GPU, once all of it is there."""
        return self._copy if self._copied == self.shape[0] else None

    def send(self, parts: Iterable[tuple[Window, HostArray]]) -> Iterator[tuple[Window, Array]]:
        """Each part on the GPU, valid until the next is asked for."""
        try:
            for (rows, columns), values in parts:
                with self._sent(values, next(self._slots)) as block:
                    is_next = rows.start == self._copied and block.shape[1] == self.shape[1]
                    if self._copy is not None and is_next:
                        self._copy[rows, columns], self._copied = block, rows.stop
                    yield (rows, columns), block
        finally:
            self._stream.synchronize()

    @contextmanager
    def _sent(self, values: HostArray, slot: "_Slot") -> Iterator[Array]:
        """Only pinned memory is copied while the host runs on, so stage `values` in some."""
        import cupy
        import cupyx

        compute, flipped = (
            cupy.cuda.get_current_stream(),
            abs(values.strides[0]) < abs(values.strides[1]),
        )
        lines = values.T if flipped else values
        if slot.sent is not None:
            slot.sent.synchronize()  # the copy before last, so the GPU still has work queued
        if slot.pinned is None or slot.pinned.size < lines.size:
            slot.pinned = cupyx.empty_pinned(lines.size, self.dtype)
            slot.target = cupy.empty(lines.size, self.dtype)
            slot.used = compute.record()  # memory from the pool may still be in earlier use
        staged, target = (
            part[: lines.size].reshape(lines.shape) for part in (slot.pinned, slot.target)
        )
        _copy(staged, lines)
        self._stream.wait_event(slot.used)
        target.set(staged, stream=self._stream)
        slot.sent = self._stream.record()
        compute.wait_event(slot.sent)
        try:
            yield target.T if flipped else target
        finally:
            slot.used = compute.record()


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
            self._target[rows, :] = pinned


def _copy(target: HostArray, source: HostArray) -> None:
    """On several threads, as one copies more slowly than a PCIe link."""
    count = min(target.nbytes // _BYTES_WORTH_A_THREAD, os.cpu_count() or 1, 8)
    if count < 2:
        np.copyto(target, source)
        return
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(np.copyto, np.array_split(target, count), np.array_split(source, count)))


@dataclass
class _Slot:
    """Buffers on the host and on the GPU, and the events after which each is free again."""

    pinned: Any = None
    sent: Any = None
    target: Any = None
    used: Any = None
