"""Find a GPU through CuPy, and move blocks of rows between it and the host.

The functions at the top interpret the `device` option. `Uploader` and `Downloader` each copy on a
CUDA stream of their own, so that one block travels while the GPU works on another.
"""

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
from . import cuda_kernels, staging

Window: TypeAlias = tuple[slice, slice]
"""A rectangle of a matrix: slices of its rows and of its columns, each with a start and a stop."""


def parse_device(device: Any) -> tuple[str, int | None]:
    """Split a `device` option into its kind, "cpu" or "cuda", and the GPU's index or None.

    "cuda:1" gives ("cuda", 1), and "cuda" gives ("cuda", None). The option is read by its `str`, so
    a `torch.device` works too. Anything else raises a ValueError. So does None, which is a valid
    option but names no device: the caller must deal with it first.
    """
    found = re.fullmatch(r"(cpu)|(cuda)(?::([0-9]+))?", str(device))
    if not found:
        raise ValueError(
            f"device={device!r} is not valid: it must be 'cuda', 'cuda:1' or the like, 'cpu', or "
            "None to compute where X lives."
        )
    return found[1] or found[2], None if found[3] is None else int(found[3])


def gpu(index: int | None = None) -> Device:
    """Give our `Device` for CuPy on GPU number `index`, or on the current GPU if that is None.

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
    """Tell whether CuPy can be imported and finds GPU number `index`, or any if that is None."""
    try:
        gpu(index)
    except (ImportError, RuntimeError):
        return False
    return True


def is_card_matrix(matrix: Any) -> bool:
    """Tell whether `matrix` is a CuPy array or a CuPy sparse matrix. This needs no GPU."""
    return cuda_kernels.is_cupy(matrix) or sparse.is_on_gpu(matrix)


def device_if_present(device: Any) -> Any:
    """Give a `device` option back unchanged, or None if it names a GPU that this machine lacks.

    So a model that was saved with `device="cuda"` can be loaded and used where there is no GPU.
    """
    kind, index = (None, None) if device is None else parse_device(device)
    return None if kind == "cuda" and not has_gpu(index) else device


class Uploader:
    """Uploads a host matrix to the current GPU in parts, and can keep a whole copy of it there.

    Each part travels while the GPU works on the one before. The whole copy, which is called the
    kept matrix, saves later passes from uploading the rows again.
    """

    def __init__(self, shape: tuple[int, int], dtype: np.dtype[Any], keep: bool) -> None:
        """Prepare to upload parts of a host matrix of this `shape` and `dtype`.

        With `keep`, a matrix of that shape is allocated on the GPU, and `send` fills it as long as
        whole rows are sent in order from the first. `send` always uploads, so a later pass should
        read `whole` instead, once that is not None.
        """
        import cupy

        self.shape = shape
        self.dtype = _uploaded_type(dtype)
        self._kept_matrix = cupy.empty(shape, self.dtype) if keep else None
        self._rows_kept = 0  # how many of its first rows have been filled
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # The kept matrix's memory is from CuPy's pool, so earlier kernels may still be using it.
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        self._buffer_pairs = cycle([_BufferPair(), _BufferPair()])

    @property
    def whole(self) -> Array | None:
        """The GPU's copy of the matrix, or None unless all of it has been sent and kept."""
        return self._kept_matrix if self._rows_kept == self.shape[0] else None

    def new_pinned_rows(self, height: int) -> HostArray:
        """Make an uninitialised host matrix of `height` whole rows, in pinned memory.

        It is C-ordered and has the type in which values are uploaded, `self.dtype`. So once the
        caller has filled it, `send` can upload it with no further copy on the host.
        """
        import cupyx

        return cupyx.empty_pinned((height, self.shape[1]), self.dtype)

    def send(self, parts: Iterable[tuple[Window, HostArray]]) -> Iterator[tuple[Window, Array]]:
        """Upload each `(window, values)` in turn, and yield `(window, values on the GPU)`.

        A window is the slice of rows and the slice of columns that `values` occupies in the matrix.
        Each GPU array has the shape of `values` and the type `self.dtype`. It is for use on the
        current CUDA stream, and only until the next is asked for. Values in pinned memory may be
        read from there, so they must not change until this generator is exhausted or closed.

        If the uploader was made with `keep`, whole rows that come in order from the first go into
        the kept matrix. A yielded array may then be a view of that, so it must not be written to.
        It is in Fortran order if `values` is stored by columns, and otherwise in C order.
        """
        import cupy

        compute_stream = cupy.cuda.get_current_stream()
        try:
            for window, values in parts:
                buffers = next(self._buffer_pairs)
                kept = self._view_to_keep(window)
                if abs(values.strides[0]) < abs(values.strides[1]):
                    # These are stored by columns. Their transpose is uploaded, so that the host
                    # copies in memory order. The GPU reorders them into the C-ordered kept matrix.
                    block = self._upload(values.T, buffers, None).T
                    if kept is not None:
                        kept[...] = block
                else:
                    block = self._upload(values, buffers, kept)
                if kept is not None:
                    self._rows_kept += len(kept)
                try:
                    yield window, block
                finally:
                    buffers.kernels_done = compute_stream.record()
        finally:
            self._stream.synchronize()

    def _view_to_keep(self, window: Window) -> Array | None:
        """Give the view that an upload is to fill, within the GPU's copy of the whole matrix.

        That copy is kept for later passes, and is filled from the top down. `window` has the slices
        of the upload's rows and columns. Give None if the uploader keeps no copy, if the rows do
        not start just after those filled so far, or if some columns are left out.
        """
        if self._kept_matrix is None or window[0].start != self._rows_kept:
            return None
        view = self._kept_matrix[window]
        return view if view.shape[1] == self.shape[1] else None

    def _upload(self, values: HostArray, buffers: "_BufferPair", target: Array | None) -> Array:
        """Start to copy the host matrix `values` to the GPU, and return the array that it fills.

        `buffers` has a pinned buffer and a GPU buffer, which uploads reuse. The array to fill is
        `target`, which is C-ordered and of the same shape, or if that is None a view of the GPU
        buffer. The host first waits for the pair's last upload, and copies `values` to the pinned
        buffer unless the GPU can fetch them as they are. It does not wait for the new upload, but
        later kernels on the current CUDA stream do.
        """
        import cupy

        compute_stream = cupy.cuda.get_current_stream()
        if buffers.upload_done is not None:
            # The other pair's upload is newer and is not waited for, so the GPU still has work.
            buffers.upload_done.synchronize()
        buffers.source = (
            values if self._needs_no_staging(values) else buffers.staged(values, self.dtype)
        )
        if target is None:
            target = buffers.gpu_matrix(values.shape, self.dtype)
            self._stream.wait_event(buffers.kernels_done)
        target.set(buffers.source, stream=self._stream)
        buffers.upload_done = self._stream.record()
        compute_stream.wait_event(buffers.upload_done)
        return target

    def _needs_no_staging(self, values: HostArray) -> bool:
        """Tell whether the GPU can fetch the host matrix `values` from where it is.

        It can if the matrix is in pinned memory, C-ordered, of the type `self.dtype`, and not
        empty.
        """
        from cupy.cuda.pinned_memory import is_memory_pinned

        if not (values.dtype == self.dtype and values.flags.c_contiguous and values.size):
            return False
        start = values.ctypes.data
        return is_memory_pinned(start) and is_memory_pinned(start + values.nbytes - 1)


class Downloader:
    """Downloads blocks from the current GPU into a host matrix, while the GPU works on."""

    def __init__(self, target: Any) -> None:
        """Prepare to download into the rows of `target`, which is a matrix on the host.

        It is a NumPy array, or any object that supports `target[rows, :] = values`, such as the
        writer of a .npy file. Values are cast to its type as that assignment casts them.
        """
        # Each download's rows, pinned buffer, GPU array and the event that marks its end. This is
        # set first, since `__del__` reads it even if the lines below fail.
        self._under_way = deque[tuple[slice, HostArray, Array, Any]]()
        import cupy

        self._host_matrix = target
        self._stream = cupy.cuda.Stream(non_blocking=True)

    def __del__(self) -> None:
        """Wait for copies that an error left running, so that no pool lends out their buffers."""
        if self._under_way:
            self._stream.synchronize()

    def start(self, rows: slice, values: Array) -> None:
        """Start to download the CuPy matrix `values` into these `rows` of the host matrix.

        The copy follows the work that is queued on the current CUDA stream. This call waits for the
        earlier downloads and stores them, but leaves the new one running. So `values` must not be
        written to until the next `start` or `finish` returns, and `finish` must follow the last
        block.
        """
        import cupy
        import cupyx

        values = cupy.ascontiguousarray(values)
        # CuPy keeps freed pinned memory in a pool, so later blocks reuse earlier buffers.
        pinned = cupyx.empty_pinned(values.shape, values.dtype)
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        values.get(self._stream, out=pinned, blocking=False)
        # Holding `values` keeps the pool from lending its memory before the copy is done.
        self._under_way.append((rows, pinned, values, self._stream.record()))
        self.finish(leaving=1)

    def finish(self, leaving: int = 0) -> None:
        """Wait for the downloads that are under way, and write their rows to the host matrix.

        `leaving` is the number of downloads, the newest, that are left running for a later call.
        """
        while len(self._under_way) > leaving:
            rows, pinned, _, done = self._under_way[0]
            done.synchronize()
            self._under_way.popleft()
            if type(self._host_matrix) in (np.ndarray, np.memmap):
                staging.copy(self._host_matrix[rows], pinned)
            else:  # a file's writer, or an array that has rules of its own for assignments
                self._host_matrix[rows, :] = pinned


def _uploaded_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Give the type in which host values of `dtype` are sent to a GPU.

    NumPy's own booleans, integers and floats keep their type, in the host's native byte order.
    bfloat16 becomes float32. Any other, such as an 8-bit float or a Python object, becomes float64.
    The caller must not pass a long double, which would keep a type that a GPU lacks.
    """
    # The kind "f" would not tell a float of NumPy's own: `ml_dtypes.float8_e5m2` has it too.
    if dtype.kind in "biu" or issubclass(dtype.type, np.floating):
        return dtype.newbyteorder("=")
    return np.dtype(np.float32 if dtype.name == "bfloat16" else np.float64)


@dataclass
class _BufferPair:
    """A host buffer and a GPU buffer for one upload, and the events after which each is free.

    An `Uploader` has two such pairs, and uses them in turn. One upload takes these steps:

    1. The host waits for the last `upload_done`, and may then fill `pinned`.
    2. The upload's stream waits for `kernels_done`, fills `on_gpu`, and records `upload_done`. An
       upload straight into the kept matrix does not use `on_gpu`, and so skips that wait.
    3. The current stream waits for `upload_done`, and runs the caller's kernels.
    4. When the caller asks for the next part, the current stream records `kernels_done`.
    """

    pinned: Any = None
    """The host's buffer, as a flat array in pinned memory."""
    source: Any = None
    """The host matrix that the last upload reads, held so that its memory is not reused."""
    upload_done: Any = None
    """The CUDA event that marks the end of the last upload."""
    on_gpu: Any = None
    """The GPU's buffer, as a flat array."""
    kernels_done: Any = None
    """The CUDA event after which no kernel reads the GPU's buffer."""

    def staged(self, values: HostArray, dtype: Any) -> HostArray:
        """Copy the host matrix `values` into the pinned buffer, and give that C-ordered copy.

        A buffer that is too small is replaced. The values are cast to `dtype`, which must be the
        same in every call. The caller must first wait for the CUDA event `upload_done`, as the last
        upload may still be reading the buffer.
        """
        import cupyx

        if self.pinned is None or self.pinned.size < values.size:
            self.pinned = cupyx.empty_pinned(values.size, dtype)
        staged = self.pinned[: values.size].reshape(values.shape)
        staging.copy(staged, values)
        return staged

    def gpu_matrix(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """Give an uninitialised C-ordered matrix of `shape`, as a view of the GPU buffer.

        `dtype` must be the same in every call. Kernels may still be reading the memory until the
        CUDA event `kernels_done`, so the caller must make its stream wait for that before it
        writes. A buffer that is too small is replaced, and that event is then recorded anew.
        """
        import cupy

        size = math.prod(shape)
        if self.on_gpu is None or self.on_gpu.size < size:
            self.on_gpu = cupy.empty(size, dtype)
            # The memory is from CuPy's pool, so earlier kernels may still be using it.
            self.kernels_done = cupy.cuda.get_current_stream().record()
        return self.on_gpu[:size].reshape(shape)
