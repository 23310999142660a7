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
    """Parse a `device` option into "cpu" or "cuda", and the GPU's index or None if it has none."""
    found = re.fullmatch(r"(cpu)|(cuda)(?::([0-9]+))?", str(device))
    if not found:
        raise ValueError(
            f"device={device!r} is not valid: it must be 'cuda', 'cuda:1' or the like, 'cpu', or "
            "None to compute where X lives."
        )
    return found[1] or found[2], None if found[3] is None else int(found[3])


def gpu(index: int | None = None) -> Device:
    """Give CuPy's device for the GPU of this index, or for the current GPU.

    Raise an ImportError if CuPy is missing, and a RuntimeError if the GPU is.
    """
    alternative = "Or pass device=None, to compute where X lives."
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            f"device='cuda' needs CuPy, which cannot be imported ({error}). Install it with `pip "
            f"install cupy-cuda13x`, or cupy-cuda12x for CUDA 12. {alternative}"
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        reason = "no device is visible"
    except RuntimeError as error:
        count = 0
        reason = str(error)
    if count == 0:
        raise RuntimeError(
            f"device='cuda' needs a GPU, but CuPy finds none ({reason}). Check the driver with "
            f"`nvidia-smi`, and CUDA_VISIBLE_DEVICES. {alternative}"
        )
    if index is not None and index >= count:
        raise RuntimeError(
            f"device='cuda:{index}' needs a GPU with that index, but CuPy finds only {count}. "
            f"Name one from 'cuda:0' to 'cuda:{count - 1}'."
        )
    with cupy.cuda.Device(index):
        return device_of(cupy.empty(0))


def has_gpu(index: int | None = None) -> bool:
    """Tell whether CuPy can be imported and finds the GPU of this index, or any GPU."""
    try:
        gpu(index)
    except (ImportError, RuntimeError):
        return False
    return True


def holds(matrix: Any) -> bool:
    """Tell whether `matrix` is CuPy's, dense or sparse. This needs no GPU."""
    return cuda_kernels.is_cupy(matrix) or sparse.is_on_gpu(matrix)


def unless_absent(device: Any) -> Any:
    """Give a stored `device` option back, or None if it names a GPU that this machine lacks."""
    kind, index = (None, None) if device is None else parse_device(device)
    return None if kind == "cuda" and not has_gpu(index) else device


class Uploader:
    """A sender of windows of a host matrix to the current GPU, which overlaps copies with work.

    If `keep` is set, the GPU keeps what the first pass sends, so that later ones upload nothing.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any], keep: bool) -> None:
        import cupy

        self.shape = shape
        self.dtype = _uploaded_type(dtype)
        self._copy = cupy.empty(shape, self.dtype) if keep else None
        self._copied = 0  # how many of the first rows the copy holds
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # The copy's memory is from the pool, and so may still be in earlier use.
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        self._slots = cycle([_Slot(), _Slot()])

    @property
    def whole(self) -> Array | None:
        """The GPU's copy of the matrix, or None unless all of it has been sent and kept."""
        return self._copy if self._copied == self.shape[0] else None

    def buffer(self, height: int) -> HostArray:
        """Make an empty pinned matrix of `height` rows, which `send` uploads without staging it."""
        import cupyx

        return cupyx.empty_pinned((height, self.shape[1]), self.dtype)

    def send(self, parts: Iterable[tuple[Window, HostArray]]) -> Iterator[tuple[Window, Array]]:
        """Upload each (window, values) pair in turn, and yield the window with its GPU block.

        A block is valid only until the next is asked for. Values in pinned memory are read from
        there, so they must not change until the last part is sent.
        """
        import cupy

        compute_stream = cupy.cuda.get_current_stream()
        try:
            for window, values in parts:
                slot = next(self._slots)
                kept = self._room_to_keep(window)
                if abs(values.strides[0]) < abs(values.strides[1]):  # stored by columns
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
                    slot.used = compute_stream.record()
        finally:
            self._stream.synchronize()

    def _room_to_keep(self, window: Window) -> Array | None:
        """Give this window of the GPU's copy if it is the next whole rows to keep, or else None."""
        if self._copy is None or window[0].start != self._copied:
            return None
        room = self._copy[window]
        return room if room.shape[1] == self.shape[1] else None

    def _upload(self, lines: HostArray, slot: "_Slot", target: Array | None) -> Array:
        """Start to copy `lines` to C-ordered `target`, or else to the slot's GPU buffer.

        Return that array on the GPU. Later kernels on the current stream wait for the copy.
        """
        import cupy

        compute_stream = cupy.cuda.get_current_stream()
        if slot.sent is not None:
            # This waits only for the copy before last, so the GPU still has work queued.
            slot.sent.synchronize()
        slot.source = lines if self._is_ready(lines) else slot.staged(lines, self.dtype)
        if target is None:
            target = slot.room(lines.shape, self.dtype)
            self._stream.wait_event(slot.used)
        target.set(slot.source, stream=self._stream)
        slot.sent = self._stream.record()
        compute_stream.wait_event(slot.sent)
        return target

    def _is_ready(self, lines: HostArray) -> bool:
        """Tell whether `lines` needs no staging: it is pinned, C-ordered and of the right type.

        Only such values can be fetched by the GPU while the host runs on.
        """
        from cupy.cuda.pinned_memory import is_memory_pinned

        if not (lines.dtype == self.dtype and lines.flags.c_contiguous and lines.size):
            return False
        start = lines.ctypes.data
        return is_memory_pinned(start) and is_memory_pinned(start + lines.nbytes - 1)


class Downloader:
    """A receiver that brings blocks from the current GPU to the host, while the GPU works on."""

    def __init__(self, target: Any) -> None:
        """Prepare to download into the rows of `target`, which is a matrix on the host."""
        import cupy

        self._target = target
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._under_way = deque[tuple[slice, HostArray, Array, Any]]()

    def __del__(self) -> None:
        """Wait for copies that an error left running, so that no pool lends out their buffers."""
        if self._under_way:
            self._stream.synchronize()

    def send(self, rows: slice, values: Array) -> None:
        """Start to download `values` into these `rows` of the target, and finish earlier blocks.

        `values` must not be written to afterwards. Call `finish` after the last block.
        """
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
        """Wait for the downloads, except the last `leaving`, and write them to the target."""
        while len(self._under_way) > leaving:
            rows, pinned, _, done = self._under_way[0]
            done.synchronize()
            self._under_way.popleft()
            if type(self._target) in (np.ndarray, np.memmap):
                staging.copy(self._target[rows], pinned)
            else:  # a file, or an array that has rules of its own for assignments
                self._target[rows, :] = pinned


def _uploaded_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Give the type in which host values of `dtype` are sent to a GPU.

    NumPy's own booleans, integers and floats keep their type, in the host's native byte order.
    bfloat16 becomes float32. Any other, such as an 8-bit float or a Python object, becomes float64.
    """
    # The kind "f" would not tell a float of NumPy's own: `ml_dtypes.float8_e5m2` has it too.
    if dtype.kind in "biu" or issubclass(dtype.type, np.floating):
        return dtype.newbyteorder("=")
    return Space.of(np.empty(0, dtype)).host_dtype


@dataclass
class _Slot:
    """Buffers on the host and on the GPU, and the events after which each is free again."""

    pinned: Any = None
    """The host's buffer, in pinned memory."""
    source: Any = None
    """What the last copy reads, which is held so that its memory is not lent out meanwhile."""
    sent: Any = None
    """The CUDA event that marks the end of the last copy."""
    target: Any = None
    """The GPU's buffer."""
    used: Any = None
    """The CUDA event after which no kernel reads the GPU's buffer."""

    def staged(self, lines: HostArray, dtype: Any) -> HostArray:
        """Copy `lines` to the pinned buffer, and give that copy. The event `sent` must be past."""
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
