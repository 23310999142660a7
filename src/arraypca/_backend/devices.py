"""A device is an array library and a place in which that library keeps arrays.

The classes here hold what the array API leaves to each library: transfers, global settings, memory
and hardware.
"""

import math
import operator
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .cuda import cublas, cuda_kernels, cusolver

Array: TypeAlias = Any
"""An array of any library, on any device."""

HostArray: TypeAlias = NDArray[Any]
"""A NumPy array: float64 unless said otherwise."""

VIEW_AS_NUMPY = True
"""Whether torch and JAX arrays on the CPU take NumPy's tuned path. Tests turn it off."""

VIEW_AS_CUPY = True
"""Whether torch and JAX arrays on a GPU take CuPy's tuned path. Tests turn it off."""

_OLDEST_CUPY = (14, 2)
_JAX_ALIGNMENT = 256  # bytes: as much as XLA's kernels assume of the start of any array on a GPU
_DLPACK_CUDA = 2  # DLPack's code for the memory of an NVIDIA GPU
_TYPES_OF_CUPY = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16")

# CUDA stages so few bytes before a copy returns, in half the time that CuPy's own staging takes.
_SMALL_UPLOAD = 2**16

_NO_SETTINGS = nullcontext()

# With these compute capabilities (P100, V100, A100, H100, B200) float64 is at least half as fast as
# float32. On the rest it can be 1/64.
_FAST_AT_DOUBLE = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


class Device:
    """Any library that follows the standard. `device_of` gives one object for each device."""

    mutable = True
    """Whether its arrays can be written to."""
    gpu_index: int | None = None

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        self.xp, self.place, self.has_double = xp, place, has_double
        self.is_numpy = xp is np
        self.needs_workers = self.is_numpy
        """Whether a pass must be spread over the cores for it, in blocks that stay in cache."""

    @property
    def shares_host_memory(self) -> bool:
        """Whether its arrays and NumPy's can be views of each other."""
        return self.is_numpy

    @property
    def through_cupy(self) -> "Device | None":
        """CuPy's device for this GPU of another library, if CuPy is installed and works."""
        if self.gpu_index is None or isinstance(self, CuPy) or not VIEW_AS_CUPY:
            return None
        return _working_cupy(self)

    def to_cupy(self, array: Array) -> Array | None:
        """View an array of this device as CuPy's, or give None if CuPy cannot take it as it is.

        By DLPack's rules, CuPy's stream then waits for the work that makes the array.
        """
        type_name = str(array.dtype).rpartition(".")[2]
        if 0 in array.shape or not _TYPES_OF_CUPY.fullmatch(type_name):
            return None
        try:
            return self._export(array) if array.__dlpack_device__()[0] == _DLPACK_CUDA else None
        except BufferError:  # as for an array that is sharded among several GPUs
            return None

    def from_cupy(self, array: Array) -> Array:
        """Copy a C-ordered CuPy array of this GPU into this library's own memory.

        A view would not do: CuPy's pool could lend its memory out again while a stream of this
        library still reads it.
        """
        if not array.size:
            return self.from_numpy(np.empty(array.shape, array.dtype))
        source = device_of(array)
        with source.active(), self.active():
            if array.data.ptr % _JAX_ALIGNMENT:
                array = array.copy()
            source.wait()
            return self._import(array)

    def _export(self, array: Array) -> Array:
        import cupy

        return cupy.from_dlpack(array)

    def _import(self, array: Array) -> Array:
        """Copy another library's array by DLPack, and wait until the copy is complete."""
        raise NotImplementedError(f"{type(self).__name__} has a GPU, so it must define _import.")

    def wait(self) -> None:
        """Wait for CuPy's work on this device. Only CuPy lends its memory to other libraries."""

    def release_pool(self) -> None:
        """Give the driver the unused memory of this library's pool, so that CuPy can have it."""

    def active(self) -> AbstractContextManager[Any]:
        """Settings for this thread only, under which our arithmetic is what it says."""
        return _NO_SETTINGS

    def to_numpy(self, array: Array) -> HostArray:
        return np.asarray(array) if self.is_numpy else np.from_dlpack(array, device="cpu")

    def to_numpy_joined(self, arrays: Sequence[Array]) -> HostArray:
        """Download the cells of several arrays of one type as one vector, with one wait."""
        with self.active():
            return self.to_numpy(self.xp.concat([self.xp.reshape(a, (-1,)) for a in arrays]))

    def from_numpy(self, array: HostArray) -> Array:
        """`array` on this device, with its type unchanged. It may be a view."""
        if self.is_numpy:
            return array
        with self.active():
            return self.xp.asarray(np.require(array, requirements=["C", "W"]), device=self.place)

    def host_buffer(self, shape: tuple[int, int], dtype: Any) -> HostArray:
        """An empty NumPy array that `from_numpy` need not copy, if memory is shared."""
        return np.empty(shape, dtype)

    def take(self, matrix: Array, rows: HostArray) -> Array:
        """These rows of a dense matrix."""
        if self.is_numpy or not len(rows):
            return matrix[rows] if len(rows) else matrix[:0, :]
        with self.active():  # it may not be the device that computes
            return self.xp.take(matrix, self.from_numpy(rows), axis=0)

    def overlap(self, first: Array, second: Array) -> bool:
        """Whether two arrays may share memory."""
        with self.active():
            return bool(getattr(self.xp, "may_share_memory", operator.is_)(first, second))

    def rounds_single(self) -> bool:
        """Whether a process-wide setting makes float32 products drop bits, as TF32 does."""
        return False

    def slow_at_double(self) -> bool:
        return self.gpu_index is not None and self.capability() not in _FAST_AT_DOUBLE

    def has_tensor_cores(self) -> bool:
        """Whether `multiply_runs` is many times as fast on float16 as on float32."""
        return False

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """`a @ b` for two matrices. The result may be written to `out`."""
        return a @ b

    def multiply_runs(self, a: Array, b: Array, runs: int) -> Array:
        """`a.T @ b` for each of so many equal runs of their rows, in float32 even from float16."""
        a, b = (self.xp.reshape(matrix, (runs, -1, matrix.shape[1])) for matrix in (a, b))
        return self._multiply_stacks(self.xp.matrix_transpose(a), b)

    def lookup(self, table: Array, indices: Array) -> Array:
        """`table[indices]`, for indices of any shape and integer type."""
        if self.is_numpy:
            return table.take(indices, axis=0)
        flat = self.xp.astype(self.xp.reshape(indices, (-1,)), self.xp.int32, copy=False)
        found = self.xp.take(table, flat, axis=0)
        return self.xp.reshape(found, (*indices.shape, *table.shape[1:]))

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        a, b = (self.xp.astype(stack, self.xp.float32, copy=False) for stack in (a, b))
        return a @ b

    def capability(self) -> tuple[int, ...]:
        """The compute capability of a GPU."""
        return ()

    def free_bytes(self) -> int | None:
        """The memory left on a GPU, with what the library holds in its pool."""
        return None

    def triangle(self, matrix: Array) -> Array:
        """The R of a QR factorisation."""
        return self.xp.linalg.qr(matrix)[1]

    def cholesky(self, matrix: Array) -> Array | None:
        """Give a matrix whose lower triangle is the factor, or None. `matrix` is consumed."""
        try:
            lower = self.xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return lower if self.xp.all(self.xp.isfinite(lower)) else None  # JAX fails with NaN

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        """Give `inverse(lower) @ rows`, for a result of `cholesky`. `rows` is consumed."""
        return self.xp.linalg.solve(lower, rows)

    def eigh(self, matrix: Array) -> Any:
        return self.xp.linalg.eigh(matrix)

    def svd(self, matrix: Array) -> Any:
        return self.xp.linalg.svd(matrix, full_matrices=False)


class CuPy(Device):
    """One GPU, through CuPy."""

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        super().__init__(xp, place, has_double)
        self.gpu_index = place.id
        self._capability = divmod(int(place.compute_capability), 10)

    def active(self) -> AbstractContextManager[Any]:
        return type(self.place)(self.gpu_index)  # CuPy computes on the current device

    def to_numpy(self, array: Array) -> HostArray:
        return array.get()

    def to_numpy_joined(self, arrays: Sequence[Array]) -> HostArray:
        """Copy each array into one pinned buffer, as joining them would take a launch for each."""
        import cupy
        import cupyx

        with self.active():
            joined = cupyx.empty_pinned(sum(array.size for array in arrays), arrays[0].dtype)
            sources = [cupy.ascontiguousarray(array) for array in arrays if array.size]
            address = joined.ctypes.data
            try:
                for source in sources:
                    source.data.copy_to_host_async(address, source.nbytes)
                    address += source.nbytes
            finally:
                self.wait()
        return joined.copy()  # so that the pool has its pinned memory back

    def wait(self) -> None:
        import cupy

        with self.active():
            cupy.cuda.get_current_stream().synchronize()

    def overlap(self, first: Array, second: Array) -> bool:
        """Compare addresses, as CuPy takes two views of another library's memory to be apart."""
        if not (first.size and second.size):
            return False
        starts, stops = zip(_addresses(first), _addresses(second), strict=True)
        return max(starts) < min(stops)

    def from_numpy(self, array: HostArray) -> Array:
        import cupy

        with self.active():
            if not 0 < array.nbytes <= _SMALL_UPLOAD or array.dtype.kind != "f":
                return cupy.asarray(array, order="C")
            array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            sent = cupy.ndarray(array.shape, array.dtype)
            sent.data.copy_from_host_async(array.ctypes.data, array.nbytes)
            return sent

    def has_tensor_cores(self) -> bool:
        return self.capability() >= (7, 0)

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """In float32, `@` would follow CUPY_TF32."""
        import cupy

        kind = a.dtype.char
        if kind not in "fd" or b.dtype.char != kind or not (a.size and b.size):
            return self.xp.matmul(a, b, out=out)
        out = cupy.ndarray((a.shape[0], b.shape[1]), kind) if out is None else out
        if kind == "d":
            return cublas.multiply_doubles(a, b, out)
        return cublas.multiply_runs(a.T, b, 1, out)

    def multiply_runs(self, a: Array, b: Array, runs: int) -> Array:
        return cublas.multiply_runs(
            a, b, runs, self.xp.empty((runs, a.shape[1], b.shape[1]), dtype="f4")
        )

    def capability(self) -> tuple[int, ...]:
        return self._capability

    def free_bytes(self) -> int | None:
        import cupy

        pool = cupy.get_default_memory_pool()
        free, limit = self.place.mem_info[0] + pool.free_bytes(), pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def triangle(self, matrix: Array) -> Array:
        import cupy

        return cupy.linalg.qr(matrix, mode="r")

    def cholesky(self, matrix: Array) -> Array | None:
        return cusolver.cholesky(matrix)

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        return cublas.solve_lower(lower, rows)


class Torch(Device):
    """The CPU or one accelerator, through torch."""

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        super().__init__(xp, place, has_double)
        self.gpu_index = place.index if place.type == "cuda" else None

    @property
    def shares_host_memory(self) -> bool:
        return VIEW_AS_NUMPY and self.place.type == "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        import torch

        with torch.no_grad(), torch.autocast(self.place.type, enabled=False):
            yield

    def to_numpy(self, array: Array) -> HostArray:
        """By DLPack, since `Tensor.numpy` would stop the caller's tensor from being resized."""
        array = array.detach().cpu().resolve_neg()
        if (name := str(array.dtype).removeprefix("torch.")).startswith(("bfloat", "float8")):
            import ml_dtypes  # which is slow to import

            bits = self.xp.int16 if array.itemsize == 2 else self.xp.int8
            return np.from_dlpack(array.view(bits)).view(getattr(ml_dtypes, name))
        return np.from_dlpack(array)

    def _export(self, array: Array) -> Array:
        import torch

        with torch.cuda.device(self.place):  # torch exports only from its current GPU
            return super()._export(array.detach().resolve_neg())

    def _import(self, array: Array) -> Array:
        import torch

        view = torch.from_dlpack(array)
        copy = view.clone()
        if copy.is_cuda:
            torch.cuda.current_stream(self.place).synchronize()
        return copy

    def release_pool(self) -> None:
        import torch

        torch.cuda.empty_cache()

    def overlap(self, first: Array, second: Array) -> bool:
        return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr() != 0

    def has_tensor_cores(self) -> bool:
        import torch

        sums_in_half = torch.backends.cuda.matmul.allow_fp16_accumulation
        return self.gpu_index is not None and self.capability() >= (8, 0) and not sums_in_half

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        import torch

        if a.dtype == torch.float16 and self.place.type != "cpu":
            return torch.bmm(a, b, out_dtype=torch.float32)
        return super()._multiply_stacks(a, b)

    def rounds_single(self) -> bool:
        import torch

        backend = torch.backends.mkldnn if self.place.type == "cpu" else torch.backends.cuda
        return backend.matmul.fp32_precision not in ("none", "ieee")

    def capability(self) -> tuple[int, ...]:
        import torch

        return torch.cuda.get_device_capability(self.place)

    def free_bytes(self) -> int | None:
        from torch import cuda

        pooled = cuda.memory_reserved(self.place) - cuda.memory_allocated(self.place)
        return cuda.mem_get_info(self.place)[0] + pooled

    def triangle(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")[1]

    def cholesky(self, matrix: Array) -> Array | None:
        lower, status = self.xp.linalg.cholesky_ex(matrix)
        return None if status else lower

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        return self.xp.linalg.solve_triangular(lower, rows, upper=False)

    def svd(self, matrix: Array) -> Any:
        driver = "gesvd" if self.place.type == "cuda" else None  # the default is less accurate
        return self.xp.linalg.svd(matrix, full_matrices=False, driver=driver)


class Jax(Device):
    """The CPU or one accelerator, through JAX."""

    mutable = False

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        super().__init__(xp, place, has_double)
        self.gpu_index = place.local_hardware_id if place.platform == "gpu" else None

    @property
    def shares_host_memory(self) -> bool:
        return VIEW_AS_NUMPY and self.place.platform == "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        import jax

        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_device(self.place),
        ):
            yield

    def to_numpy(self, array: Array) -> HostArray:
        return np.asarray(array)

    def from_numpy(self, array: HostArray) -> Array:
        import jax

        # JAX reads host memory later, or for good, so it gets only an array that nobody else holds.
        owned = isinstance(array.base, _AlignedBytes)
        return jax.device_put(array if owned else array.copy(), self.place)

    def _import(self, array: Array) -> Array:
        view = self.xp.from_dlpack(array)
        return self.xp.array(view, copy=True).block_until_ready()

    def host_buffer(self, shape: tuple[int, int], dtype: Any) -> HostArray:
        """JAX copies an array unless it starts on a multiple of 64 bytes."""
        room = _AlignedBytes(shape[0] * shape[1] * np.dtype(dtype).itemsize + 64, np.uint8)
        return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % 64)

    def has_tensor_cores(self) -> bool:
        return self.gpu_index is not None and self.capability() >= (7, 0)

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        from jax import lax

        half = a.dtype == np.float16  # for which the "highest" of `active` has nothing to add
        precision = lax.Precision.DEFAULT if half else lax.Precision.HIGHEST
        return self.xp.matmul(a, b, precision=precision, preferred_element_type=np.float32)

    def capability(self) -> tuple[int, ...]:
        parts = self.place.compute_capability.split(".")
        return tuple(int(part) for part in parts if part.isdigit())

    def free_bytes(self) -> int | None:
        stats = self.place.memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None

    def triangle(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        from jax.scipy.linalg import solve_triangular

        return solve_triangular(lower, rows, lower=True)

    def svd(self, matrix: Array) -> Any:
        from jax.lax import linalg

        # On a GPU the default for small matrices is less accurate.
        algorithm = None if self.gpu_index is None else linalg.SvdAlgorithm.QR
        return linalg.svd(matrix, full_matrices=False, algorithm=algorithm)


class _AlignedBytes(np.ndarray):
    """The memory of a `host_buffer` for JAX."""


HOST_DEVICE = Device(np, "cpu")

_known = dict[tuple[Any, ...], Device]()


def device_of(array: Array) -> Device:
    """Where `array` lives. Two arrays of one library in one place give the same object."""
    if isinstance(array, np.ndarray | np.generic):
        return HOST_DEVICE
    if cuda_kernels.is_cupy(array) and (known := _known.get((CuPy, array.data.device_id))):
        return known  # a fit asks hundreds of times, and finding the namespace is slow
    xp, kind = compat.array_namespace(array), Device
    if compat.is_jax_array(array):  # a sharded array is worked on where its first shard is
        kind, place = Jax, min(array.devices(), key=lambda device: device.id)
    elif compat.is_cupy_array(array):
        return _known.setdefault((CuPy, array.device.id), CuPy(xp, array.device))
    else:
        kind, place = Torch if compat.is_torch_array(array) else Device, compat.device(array)
    has_double = "float64" in xp.__array_namespace_info__().dtypes(device=place)  # JAX can switch
    return _known.setdefault((xp, repr(place), has_double), kind(xp, place, has_double))


@cache
def _working_cupy(owner: Device) -> Device | None:
    """Give CuPy's device for another library's GPU, if it passes a trial there.

    The caller did not ask for CuPy, so one that is old or lacks a library must not fail the call.
    """
    try:
        import cupy

        if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST_CUPY:
            return None
        try:
            return _tried_cupy(owner.gpu_index)
        except Exception:  # the owner's pool may hold all the memory, and the verdict is for good
            owner.release_pool()
            return _tried_cupy(owner.gpu_index)
    except Exception:  # a broken installation can raise nearly anything
        return None


def _tried_cupy(index: int | None) -> Device:
    """Give CuPy's device for a GPU, after one use each of its compiler, cuBLAS and cuSOLVER."""
    import cupy

    with cupy.cuda.Device(index):
        one = cupy.asarray(np.ones((1, 1)))
        device = device_of(one)
        device.cholesky(cuda_kernels.weighted_sum(((1, one), (1, device.matmul(one, one)))))
    return device


def _addresses(array: Array) -> tuple[int, int]:
    """Give the address of a CuPy array's lowest byte, and the one past its highest."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def to_numpy(array: Array) -> HostArray:
    """`array` on the host, with its type unchanged. It may be a view."""
    return array if isinstance(array, np.ndarray) else device_of(array).to_numpy(array)


def to_numpy_together(*arrays: Array) -> list[HostArray]:
    """Several arrays on the host. Those of one type on one GPU take only one wait between them."""
    if type(arrays[0]) is np.ndarray:
        return list(map(to_numpy, arrays))
    device = device_of(arrays[0])
    alike = (device_of(array) is device and array.dtype == arrays[0].dtype for array in arrays)
    if device.gpu_index is None or not all(alike):
        return list(map(to_numpy, arrays))
    flat = device.to_numpy_joined(arrays)
    parts = np.split(flat, np.cumsum([math.prod(array.shape) for array in arrays[:-1]], dtype=int))
    return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def as_view(array: Array, device: Device) -> tuple[Array, Device]:
    """Give `array` and its device: as NumPy's or CuPy's if that takes no copy, or else as it is."""
    if device.is_numpy:
        return array, device
    if device.shares_host_memory:
        return device.to_numpy(array), HOST_DEVICE
    if device.through_cupy and (view := device.to_cupy(array)) is not None:
        return view, device_of(view)
    return array, device


def is_out_of_memory(error: Exception) -> bool:
    """Whether a GPU ran out. Each library, and each of CUDA's own, has its way to say so."""
    words = (
        "OutOfMemoryError",
        "RESOURCE_EXHAUSTED",
        "ALLOC_FAILED",
        "cudaErrorMemoryAllocation",
        "CUDA_ERROR_OUT_OF_MEMORY",
    )
    return any(word in f"{type(error).__name__}: {error}" for word in words)
