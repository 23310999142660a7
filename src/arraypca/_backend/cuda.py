"""Stream a host array through a GPU with CuPy, uploading each block while the last is in use."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, tee
from typing import Any

import array_api_compat as compat
import numpy as np

from .elementwise import by_columns
from .libraries import CuPy
from .space import Array, HostArray, Reader, Space, Window, read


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


class Uploaded(Reader):
    """A host matrix whose windows arrive on the current GPU.

    If `resident`, the GPU keeps what the first pass sends, so that later ones upload nothing.
    """

    def __init__(self, X: HostArray | Reader, resident: bool) -> None:
        import cupy

        self.X, self.shape = X, X.shape
        self.dtype = X.dtype.newbyteorder("=") if X.dtype.kind in "biuf" else Space.of(X).dtype
        self._copy = cupy.empty(X.shape, self.dtype) if resident else None
        self._copied = 0
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._slots = cycle([_Slot(), _Slot()])

    def read(self, windows: Iterable[Window]) -> Iterator[Array]:
        if self._copy is not None and self._copied == self.shape[0]:
            yield from read(self._copy, windows)
            return
        windows, wanted = tee(windows)
        try:
            for values, (rows, columns) in zip(read(self.X, wanted), windows, strict=True):
                with self._sent(values, next(self._slots)) as block:
                    is_next = rows.start == self._copied and block.shape[1] == self.shape[1]
                    if self._copy is not None and is_next:
                        self._copy[rows, columns], self._copied = block, rows.stop
                    yield block
        finally:
            self._stream.synchronize()

    @contextmanager
    def _sent(self, values: HostArray, slot: "_Slot") -> Iterator[Array]:
        """Only pinned memory is copied while the host runs on, so stage `values` in some."""
        import cupy
        import cupyx

        compute, flipped = cupy.cuda.get_current_stream(), by_columns(values)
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
        np.copyto(staged, lines)
        self._stream.wait_event(slot.used)
        target.set(staged, stream=self._stream)
        slot.sent = self._stream.record()
        compute.wait_event(slot.sent)
        try:
            yield target.T if flipped else target
        finally:
            slot.used = compute.record()


@dataclass
class _Slot:
    """Buffers on the host and on the GPU, and the events after which each is free again."""

    pinned: Any = None
    sent: Any = None
    target: Any = None
    used: Any = None
