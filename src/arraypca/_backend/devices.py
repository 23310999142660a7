"""A device is an array library and a place in which that library keeps arrays.

The classes here hold what the array API leaves to each library: transfers, global settings, memory
and hardware.

Arrays that a method takes or gives are on its device, unless it names NumPy or CuPy. Methods that
move arrays between devices may be called from anywhere. For those that compute, such as `matmul`
and the factorisations, the caller must be within `active()`.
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

# For an upload of at most this many bytes, CUDA stages the data itself before the copy returns.
# That takes half the time of CuPy's own staging.
_SMALL_UPLOAD = 2**16

_JAX_HOST_ALIGNMENT = 64  # bytes: JAX copies a NumPy array unless it starts on a multiple of this

_NO_SETTINGS = nullcontext()

# With these compute capabilities (P100, V100, A100, H100, B200) float64 is at least half as fast as
# float32. On other GPUs it can be 64 times as slow.
_FAST_AT_DOUBLE = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


class Device:
    """An array library that follows the array API, and one place where it keeps arrays.

    This class serves NumPy and any library that has no subclass. `xp` is the library's namespace,
    `place` is its own object for the CPU or GPU, and `has_double` says whether float64 is
    available. `device_of` gives one object for each device.
    """

    mutable = True
    """Whether this library's arrays can be written to."""
    gpu_index: int | None = None
    """The index of the GPU, or None if this device is not known to be one."""

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        self.xp = xp
        self.place = place
        self.has_double = has_double
        self.is_numpy = xp is np
        self.needs_workers = self.is_numpy
        """Whether we must spread a pass over the cores ourselves, in blocks that stay in cache."""

    @property
    def shares_host_memory(self) -> bool:
        """Whether this device's arrays and NumPy's can be views of each other."""
        return self.is_numpy

    @property
    def through_cupy(self) -> "Device | None":
        """CuPy's device for the GPU that this torch or JAX device is on.

        Our CUDA kernels reach this library's arrays through that device. It is None on the CPU, for
        CuPy's own devices, and if CuPy is missing or does not work.
        """
        if self.gpu_index is None or isinstance(self, CuPy) or not VIEW_AS_CUPY:
            return None
        return _working_cupy(self)

    def to_cupy(self, array: Array) -> Array | None:
        """View a GPU array of this library as a CuPy array, with no copy.

        Give None if the array is empty, has a type that CuPy lacks, or is not in one NVIDIA GPU's
        memory. By DLPack's rules, CuPy's stream waits for the work that makes the array.
        """
        type_name = str(array.dtype).rpartition(".")[2]
        if 0 in array.shape or not _TYPES_OF_CUPY.fullmatch(type_name):
            return None
        try:
            return self._export(array) if array.__dlpack_device__()[0] == _DLPACK_CUDA else None
        except BufferError:  # as for an array that is sharded among several GPUs
            return None

    def from_cupy(self, array: Array) -> Array:
        """Copy a C-ordered CuPy array of this GPU into an array of this device's library.

        The copy is complete on return. A view would not do: CuPy's pool could lend its memory out
        again while a stream of this library still reads it.
        """
        if not array.size:
            return self.from_numpy(np.empty(array.shape, array.dtype))
        source = device_of(array)
        with source.active(), self.active():
            if array.data.ptr % _JAX_ALIGNMENT:  # only JAX needs this, but it does torch no harm
                array = array.copy()
            source.wait()
            return self._import(array)

    def _export(self, array: Array) -> Array:
        """View an array of this GPU as a CuPy array, by DLPack."""
        import cupy

        return cupy.from_dlpack(array)

    def _import(self, array: Array) -> Array:
        """Copy a CuPy array of this GPU into this library, and wait until the copy is complete."""
        raise NotImplementedError(f"{type(self).__name__} has a GPU, so it must define _import.")

    def wait(self) -> None:
        """Wait until CuPy's current stream on this GPU has finished its work.

        Other libraries' devices do nothing, since only CuPy lends its memory to other libraries.
        """

    def release_pool(self) -> None:
        """Give the driver the unused memory of this library's pool, so that CuPy can have it."""

    def active(self) -> AbstractContextManager[Any]:
        """Give a context in which this thread computes on this device, at full precision.

        For this thread only, it makes the GPU current for CuPy and JAX, and turns off settings that
        would round products, such as torch's autocast. For NumPy it does nothing.
        """
        return _NO_SETTINGS

    def to_numpy(self, array: Array) -> HostArray:
        """Give an array of this device as a NumPy array of the same type. It may be a view."""
        return np.asarray(array) if self.is_numpy else np.from_dlpack(array, device="cpu")

    def to_numpy_joined(self, arrays: Sequence[Array]) -> HostArray:
        """Flatten several arrays of one type, and download them end to end as one NumPy vector.

        The host then waits for the GPU only once.
        """
        with self.active():
            return self.to_numpy(self.xp.concat([self.xp.reshape(a, (-1,)) for a in arrays]))

    def from_numpy(self, array: HostArray) -> Array:
        """Give a NumPy array as an array of this device, with its type unchanged.

        The result may share its memory. NumPy's device gives back the same array.
        """
        if self.is_numpy:
            return array
        array = np.require(array, requirements=["C", "W"])
        # NumPy's C order allows any stride along an axis of length 1, but torch refuses these.
        if any(stride < 0 or stride % array.itemsize for stride in array.strides):
            array = array.copy()
        with self.active():
            return self.xp.asarray(array, device=self.place)

    def host_buffer(self, shape: tuple[int, int], dtype: Any) -> HostArray:
        """Make an uninitialised NumPy matrix, to be filled and then given to `from_numpy`.

        If this device shares the host's memory, `from_numpy` need not copy such a matrix.
        """
        return np.empty(shape, dtype)

    def take(self, matrix: Array, rows: HostArray) -> Array:
        """Copy the rows of a dense matrix of this device whose indices are in `rows`, in order.

        `rows` is a NumPy vector of integers, and may be empty. The result is on this device.
        """
        if self.is_numpy or not len(rows):
            return matrix[rows] if len(rows) else matrix[:0, :]
        with self.active():  # another device may be the one that computes
            return self.xp.take(matrix, self.from_numpy(rows), axis=0)

    def overlap(self, first: Array, second: Array) -> bool:
        """Tell whether two arrays of this device may share memory."""
        with self.active():
            return bool(getattr(self.xp, "may_share_memory", operator.is_)(first, second))

    def rounds_single(self) -> bool:
        """Tell whether a process-wide setting makes float32 products drop bits, as TF32 does."""
        return False

    def slow_at_double(self) -> bool:
        """Tell whether this is a GPU that is not among those known to be fast at float64."""
        return self.gpu_index is not None and self.capability() not in _FAST_AT_DOUBLE

    def has_tensor_cores(self) -> bool:
        """Tell whether `multiply_runs` is many times as fast on float16 as on float32."""
        return False

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """Return `a @ b` for two matrices. A device may write it to `out`, or may ignore `out`."""
        return a @ b

    def multiply_runs(self, a: Array, b: Array, runs: int) -> Array:
        """Cut the rows of `a` and `b` into `runs` equal runs, and give `a.T @ b` for each run.

        `a` and `b` are float16 or float32, and their common height is a multiple of `runs`. The
        result has shape (runs, columns of `a`, columns of `b`), and is float32 either way.
        """
        a, b = (self.xp.reshape(matrix, (runs, -1, matrix.shape[1])) for matrix in (a, b))
        return self._multiply_stacks(self.xp.matrix_transpose(a), b)

    def lookup(self, table: Array, indices: Array) -> Array:
        """Give `table[indices]`, for two arrays of this device.

        The indices select along the first axis of `table`, and may have any shape and integer type.
        The result has shape `indices.shape + table.shape[1:]`.
        """
        if self.is_numpy:
            return table.take(indices, axis=0)
        flat = self.xp.astype(self.xp.reshape(indices, (-1,)), self.xp.int32, copy=False)
        found = self.xp.take(table, flat, axis=0)
        return self.xp.reshape(found, (*indices.shape, *table.shape[1:]))

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        """Give `a[i] @ b[i]` for each i of two 3D arrays, as one float32 3D array."""
        a, b = (self.xp.astype(stack, self.xp.float32, copy=False) for stack in (a, b))
        return a @ b

    def capability(self) -> tuple[int, ...]:
        """Give the GPU's compute capability as (major, minor), or () if it is not known.

        Call this only if `gpu_index` is not None: a subclass may fail on a CPU.
        """
        return ()

    def free_bytes(self) -> int | None:
        """Count the bytes left on the GPU, with those unused in the library's pool.

        Give None if the library cannot say.
        """
        return None

    def triangle(self, matrix: Array) -> Array:
        """Give the upper triangle R of the QR factorisation of `matrix`, unchecked."""
        return self.xp.linalg.qr(matrix)[1]

    def cholesky(self, matrix: Array) -> Array | None:
        """Give a matrix whose lower triangle is the Cholesky factor of a symmetric `matrix`.

        Give None if `matrix` is not positive definite. `matrix` may be overwritten.
        """
        try:
            lower = self.xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            return None
        return lower if self.xp.all(self.xp.isfinite(lower)) else None  # JAX fails with NaN

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        """Give `inverse(lower) @ rows`, for a result of `cholesky`. `rows` may be overwritten."""
        return self.xp.linalg.solve(lower, rows)

    def eigh(self, matrix: Array) -> Any:
        """Give a symmetric matrix's ascending eigenvalues, and its eigenvectors as columns."""
        return self.xp.linalg.eigh(matrix)

    def svd(self, matrix: Array) -> Any:
        """Give the thin SVD of `matrix`, as U, the descending singular values and V's transpose."""
        return self.xp.linalg.svd(matrix, full_matrices=False)


class CuPy(Device):
    """One GPU, through CuPy."""

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        super().__init__(xp, place, has_double)
        self.gpu_index = place.id
        self._capability = divmod(int(place.compute_capability), 10)

    def active(self) -> AbstractContextManager[Any]:
        """Give a context in which this GPU is CuPy's current one, for this thread."""
        return type(self.place)(self.gpu_index)  # CuPy computes on the current device

    def to_numpy(self, array: Array) -> HostArray:
        """Download a CuPy array, as a new NumPy array of the same type."""
        return array.get()

    def to_numpy_joined(self, arrays: Sequence[Array]) -> HostArray:
        """Flatten several arrays of one type, and download them end to end as one NumPy vector.

        Each is copied into one pinned buffer, as joining them on the GPU would take a launch each.
        The host waits for the GPU only once.
        """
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
        """Wait until CuPy's current stream on this GPU has finished its work."""
        import cupy

        with self.active():
            cupy.cuda.get_current_stream().synchronize()

    def overlap(self, first: Array, second: Array) -> bool:
        """Tell whether the address ranges of two arrays overlap.

        CuPy's own test takes two views of another library's memory to be apart.
        """
        if not (first.size and second.size):
            return False
        starts, stops = zip(_address_range(first), _address_range(second), strict=True)
        return max(starts) < min(stops)

    def from_numpy(self, array: HostArray) -> Array:
        """Upload a NumPy array to this GPU, as a new C-ordered CuPy array of the same type."""
        import cupy

        with self.active():
            if not 0 < array.nbytes <= _SMALL_UPLOAD or array.dtype.kind != "f":
                return cupy.asarray(array, order="C")
            array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            sent = cupy.ndarray(array.shape, array.dtype)
            sent.data.copy_from_host_async(array.ctypes.data, array.nbytes)
            return sent

    def has_tensor_cores(self) -> bool:
        """Tell whether this GPU has tensor cores, as those from the V100 on do."""
        return self.capability() >= (7, 0)

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """Return `a @ b` for two CuPy matrices, written to `out` if that is given.

        Two float32 or two float64 matrices go straight to cuBLAS, because in float32 `@` would drop
        bits under CUPY_TF32.
        """
        import cupy

        type_code = a.dtype.char
        if type_code not in "fd" or b.dtype.char != type_code or not (a.size and b.size):
            return self.xp.matmul(a, b, out=out)
        out = cupy.ndarray((a.shape[0], b.shape[1]), type_code) if out is None else out
        if type_code == "d":
            return cublas.multiply_doubles(a, b, out)
        return cublas.multiply_runs(a.T, b, 1, out)

    def multiply_runs(self, a: Array, b: Array, runs: int) -> Array:
        """Cut the rows of `a` and `b` into `runs` equal runs, and give `a.T @ b` for each run.

        `a` and `b` are float16 or float32, and their common height is a multiple of `runs`. The
        result has shape (runs, columns of `a`, columns of `b`), and is float32 either way.
        """
        return cublas.multiply_runs(
            a, b, runs, self.xp.empty((runs, a.shape[1], b.shape[1]), dtype="f4")
        )

    def capability(self) -> tuple[int, ...]:
        """Give the GPU's CUDA compute capability, as (major, minor)."""
        return self._capability

    def free_bytes(self) -> int | None:
        """Count the bytes that CuPy can still allocate here, within any limit on its pool.

        They are those free on the GPU, and those that the pool holds but does not use.
        """
        import cupy

        pool = cupy.get_default_memory_pool()
        with self.active():  # the pool gives the figures of the current GPU
            free = self.place.mem_info[0] + pool.free_bytes()
            limit = pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def triangle(self, matrix: Array) -> Array:
        """Give the upper triangle R of the QR factorisation of `matrix`, without forming Q."""
        import cupy

        return cupy.linalg.qr(matrix, mode="r")

    def cholesky(self, matrix: Array) -> Array | None:
        """Give a matrix whose lower triangle is the Cholesky factor of a symmetric `matrix`.

        Give None if `matrix` is not positive definite. It is float64, and may be overwritten.
        """
        return cusolver.cholesky(matrix)

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        """Give `inverse(lower) @ rows` in float64, for a factor from `cholesky`.

        `rows` may be overwritten.
        """
        return cublas.solve_lower(lower, rows)


class Torch(Device):
    """The CPU or one accelerator, through torch."""

    def __init__(self, xp: Any, place: Any, has_double: bool = True) -> None:
        super().__init__(xp, place, has_double)
        self.gpu_index = place.index if place.type == "cuda" else None

    @property
    def shares_host_memory(self) -> bool:
        """Whether these tensors are on the CPU, and so can be viewed as NumPy arrays."""
        return VIEW_AS_NUMPY and self.place.type == "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Turn off gradients and autocast for this thread, within a `with` block.

        It selects no GPU, since torch computes on the one that holds the operands.
        """
        import torch

        with torch.no_grad(), torch.autocast(self.place.type, enabled=False):
            yield

    def to_numpy(self, array: Array) -> HostArray:
        """Give a tensor as a NumPy array of the same type, which is a view if it is on the CPU.

        bfloat16 and the 8-bit floats become the types of `ml_dtypes`. This uses DLPack, since
        `Tensor.numpy` would stop the caller's tensor from being resized.
        """
        array = array.detach().cpu().resolve_neg()
        name = str(array.dtype).removeprefix("torch.")
        if name.startswith(("bfloat", "float8")):
            import ml_dtypes  # only here, since it is slow to import

            bits = self.xp.int16 if array.itemsize == 2 else self.xp.int8
            return np.from_dlpack(array.view(bits)).view(getattr(ml_dtypes, name))
        return np.from_dlpack(array)

    def _export(self, array: Array) -> Array:
        """View a tensor of this GPU as a CuPy array, by DLPack, without its gradient."""
        import torch

        with torch.cuda.device(self.place):  # torch exports only from its current GPU
            return super()._export(array.detach().resolve_neg())

    def _import(self, array: Array) -> Array:
        """Copy a CuPy array of this GPU into a new tensor, and wait until the copy is complete."""
        import torch

        view = torch.from_dlpack(array)
        copy = view.clone()
        if copy.is_cuda:
            torch.cuda.current_stream(self.place).synchronize()
        return copy

    def release_pool(self) -> None:
        """Give the driver the GPU memory that torch has cached but does not use."""
        import torch

        torch.cuda.empty_cache()

    def overlap(self, first: Array, second: Array) -> bool:
        """Tell whether the storages of two tensors overlap, even if their own cells do not.

        Two storages can be different parts of the memory of one array of another library.
        """
        storages = first.untyped_storage(), second.untyped_storage()
        last_start = max(storage.data_ptr() for storage in storages)
        first_stop = min(storage.data_ptr() + storage.nbytes() for storage in storages)
        return 0 < last_start < first_stop  # a tensor with no memory has the address 0

    def has_tensor_cores(self) -> bool:
        """Tell whether torch can multiply float16 on tensor cores here, with float32 sums.

        That takes a GPU of compute capability 8.0 or more, and torch's `allow_fp16_accumulation`
        must be off.
        """
        import torch

        sums_in_half = torch.backends.cuda.matmul.allow_fp16_accumulation
        return self.gpu_index is not None and self.capability() >= (8, 0) and not sums_in_half

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        """Give `a[i] @ b[i]` for each i of two 3D arrays, as one float32 3D array.

        Off the CPU, float16 operands are multiplied as they are. Others become float32 first.
        """
        import torch

        if a.dtype == torch.float16 and self.place.type != "cpu":
            return torch.bmm(a, b, out_dtype=torch.float32)
        return super()._multiply_stacks(a, b)

    def rounds_single(self) -> bool:
        """Tell whether torch is set to round float32 operands here, to TF32 or to bfloat16."""
        import torch

        backend = torch.backends.mkldnn if self.place.type == "cpu" else torch.backends.cuda
        return backend.matmul.fp32_precision not in ("none", "ieee")

    def capability(self) -> tuple[int, ...]:
        """Give the GPU's CUDA compute capability, as (major, minor)."""
        import torch

        return torch.cuda.get_device_capability(self.place)

    def free_bytes(self) -> int | None:
        """Count the bytes free on this GPU, with those that torch has cached but does not use."""
        from torch import cuda

        pooled = cuda.memory_reserved(self.place) - cuda.memory_allocated(self.place)
        return cuda.mem_get_info(self.place)[0] + pooled

    def triangle(self, matrix: Array) -> Array:
        """Give the upper triangle R of the QR factorisation of `matrix`, without forming Q."""
        return self.xp.linalg.qr(matrix, mode="r")[1]

    def cholesky(self, matrix: Array) -> Array | None:
        """Give the lower Cholesky factor of `matrix`, or None if it is not positive definite."""
        lower, status = self.xp.linalg.cholesky_ex(matrix)
        return None if status else lower

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        """Give `inverse(lower) @ rows`, for a lower triangular factor from `cholesky`."""
        return self.xp.linalg.solve_triangular(lower, rows, upper=False)

    def svd(self, matrix: Array) -> Any:
        """Give the thin SVD of `matrix`, as U, the descending singular values and V's transpose."""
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
        """Whether these arrays are on the CPU, and so can be viewed as NumPy arrays."""
        return VIEW_AS_NUMPY and self.place.platform == "cpu"

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this JAX's default device for this thread, within a `with` block.

        Products there have full precision, and broadcasting and the mixing of types are allowed,
        whatever the user has set.
        """
        import jax

        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_device(self.place),
        ):
            yield

    def to_numpy(self, array: Array) -> HostArray:
        """Give a JAX array as a read-only NumPy array, which is a view if it is on the CPU."""
        return np.asarray(array)

    def from_numpy(self, array: HostArray) -> Array:
        """Give a NumPy array as a JAX array of this device, which later edits do not change.

        The exception is a matrix from `host_buffer`. That is handed over with no copy, so it must
        not be written to again.
        """
        import jax

        # JAX may read the host's memory later, or keep it, so it gets only an unshared array.
        owned = isinstance(array.base, _AlignedBytes)
        return jax.device_put(array if owned else array.copy(), self.place)

    def _import(self, array: Array) -> Array:
        """Copy a CuPy array of this GPU into a JAX array, and wait until the copy is complete."""
        view = self.xp.from_dlpack(array)
        return self.xp.array(view, copy=True).block_until_ready()

    def host_buffer(self, shape: tuple[int, int], dtype: Any) -> HostArray:
        """Make an uninitialised NumPy matrix, to be filled and then given to `from_numpy`.

        It starts on a multiple of 64 bytes, so that JAX on the CPU need not copy it.
        """
        n_bytes = shape[0] * shape[1] * np.dtype(dtype).itemsize
        room = _AlignedBytes(n_bytes + _JAX_HOST_ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % _JAX_HOST_ALIGNMENT)

    def has_tensor_cores(self) -> bool:
        """Tell whether this is a GPU with tensor cores, as those from the V100 on are."""
        return self.gpu_index is not None and self.capability() >= (7, 0)

    def _multiply_stacks(self, a: Array, b: Array) -> Array:
        """Give `a[i] @ b[i]` for each i of two 3D arrays, as one float32 3D array.

        The operands are float16 or float32, and are multiplied as they are.
        """
        from jax import lax

        # The "highest" precision that `active` sets has nothing to add to float16 operands.
        is_half = a.dtype == np.float16
        precision = lax.Precision.DEFAULT if is_half else lax.Precision.HIGHEST
        return self.xp.matmul(a, b, precision=precision, preferred_element_type=np.float32)

    def capability(self) -> tuple[int, ...]:
        """Give the GPU's CUDA compute capability, as (major, minor)."""
        parts = self.place.compute_capability.split(".")
        return tuple(int(part) for part in parts if part.isdigit())

    def free_bytes(self) -> int | None:
        """Count the bytes left within JAX's limit for this device. Give None if JAX cannot say."""
        stats = self.place.memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None

    def triangle(self, matrix: Array) -> Array:
        """Give the upper triangle R of the QR factorisation of `matrix`, without forming Q."""
        return self.xp.linalg.qr(matrix, mode="r")

    def solve_lower(self, lower: Array, rows: Array) -> Array:
        """Give `inverse(lower) @ rows`, for a lower triangular factor from `cholesky`."""
        from jax.scipy.linalg import solve_triangular

        return solve_triangular(lower, rows, lower=True)

    def svd(self, matrix: Array) -> Any:
        """Give the thin SVD of `matrix`, as U, the descending singular values and V's transpose."""
        from jax.lax import linalg

        # On a GPU the default for small matrices is less accurate.
        algorithm = None if self.gpu_index is None else linalg.SvdAlgorithm.QR
        return linalg.svd(matrix, full_matrices=False, algorithm=algorithm)


class _AlignedBytes(np.ndarray):
    """The memory of a `host_buffer` for JAX."""


HOST_DEVICE = Device(np, "cpu")

# Every device seen so far, by its library and its place, and outside CuPy whether it has float64.
_known = dict[tuple[Any, ...], Device]()


def device_of(array: Array) -> Device:
    """Give the device that holds a dense array: one object for each library and place.

    A JAX array that is sharded among several devices gets the one with the lowest id.
    """
    if isinstance(array, np.ndarray | np.generic):
        return HOST_DEVICE
    if cuda_kernels.is_cupy(array) and (known := _known.get((CuPy, array.data.device_id))):
        return known  # a fit asks hundreds of times, and finding the namespace is slow
    xp = compat.array_namespace(array)
    device_class = Device
    if compat.is_jax_array(array):  # a sharded array is worked on where its first shard is
        device_class = Jax
        place = min(array.devices(), key=lambda device: device.id)
    elif compat.is_cupy_array(array):
        return _known.setdefault((CuPy, array.device.id), CuPy(xp, array.device))
    else:
        device_class = Torch if compat.is_torch_array(array) else Device
        place = compat.device(array)
    has_double = "float64" in xp.__array_namespace_info__().dtypes(device=place)  # JAX can switch
    return _known.setdefault((xp, repr(place), has_double), device_class(xp, place, has_double))


@cache
def _working_cupy(owner: Device) -> Device | None:
    """Give CuPy's device for the GPU of `owner`, which is torch's or JAX's, if CuPy works there.

    Give None if CuPy is missing, is too old, or fails a small trial computation twice. The caller
    did not ask for CuPy, so this never raises. The answer is cached.
    """
    try:
        import cupy

        if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST_CUPY:
            return None
        try:
            return _cupy_after_trial(owner.gpu_index)
        except Exception:  # the owner's pool may hold all the memory, and this result is cached
            owner.release_pool()
            return _cupy_after_trial(owner.gpu_index)
    except Exception:  # a broken installation can raise nearly anything
        return None


def _cupy_after_trial(index: int | None) -> Device:
    """Give CuPy's device for GPU number `index`, after a trial computation there.

    The trial uses CuPy's compiler, cuBLAS and cuSOLVER once each, and raises if one is broken.
    """
    import cupy

    with cupy.cuda.Device(index):
        one = cupy.asarray(np.ones((1, 1)))
        device = device_of(one)
        device.cholesky(cuda_kernels.weighted_sum(((1, one), (1, device.matmul(one, one)))))
    return device


def _address_range(array: Array) -> tuple[int, int]:
    """Give the address of a non-empty CuPy array's lowest byte, and the one past its highest."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def to_numpy(array: Array) -> HostArray:
    """Give an array of any library as a NumPy array of the same type. It may be a view."""
    return array if isinstance(array, np.ndarray) else device_of(array).to_numpy(array)


def to_numpy_together(*arrays: Array) -> list[HostArray]:
    """Give one or more arrays of any libraries as a list of NumPy arrays, in the same order.

    Each keeps its shape and type, and may be a view. If all have one type and are on one GPU, they
    are downloaded together, so that the host waits for the GPU only once.
    """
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
    """View an array of `device` as NumPy's or CuPy's, and give the view and the view's device.

    A torch or JAX array becomes NumPy's on the CPU, and CuPy's on a GPU. If it is one of those
    already, or if there can be no such view, give `array` and `device` back unchanged.
    """
    if device.is_numpy:
        return array, device
    if device.shares_host_memory:
        return device.to_numpy(array), HOST_DEVICE
    if device.through_cupy and (view := device.to_cupy(array)) is not None:
        return view, device_of(view)
    return array, device


def is_out_of_memory(error: Exception) -> bool:
    """Tell whether an error says that a GPU ran out of memory.

    Each array library, and each of CUDA's libraries, has its own words for that.
    """
    words = (
        "OutOfMemoryError",
        "RESOURCE_EXHAUSTED",
        "ALLOC_FAILED",
        "cudaErrorMemoryAllocation",
        "CUDA_ERROR_OUT_OF_MEMORY",
    )
    return any(word in f"{type(error).__name__}: {error}" for word in words)
