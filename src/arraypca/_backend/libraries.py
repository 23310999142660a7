"""What the array API leaves to each library: transfers, global settings, memory and hardware."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import array_api_compat as compat
import ml_dtypes
import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Library:
    """Any library that follows the standard, on a device that shares the host's memory."""

    xp: Any
    device: Any
    mutable: ClassVar[bool] = True

    @contextmanager
    def active(self) -> Iterator[None]:
        """Settings for this thread only, under which our arithmetic is what it says."""
        yield

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.from_dlpack(array, device="cpu")

    def overlap(self, first: Any, second: Any) -> bool:
        """Whether two arrays may share memory."""
        with self.active():
            return bool(getattr(self.xp, "may_share_memory", operator.is_)(first, second))

    def rounds_single(self) -> bool:
        """Whether a process-wide setting makes float32 products drop bits, as TF32 does."""
        return False

    def gpu_index(self) -> int | None:
        return None

    def capability(self) -> tuple[int, ...]:
        """The compute capability of a GPU."""
        return ()

    def free_bytes(self) -> int | None:
        """The memory left on a GPU, with what the library holds in its pool."""
        return None

    def triangle(self, matrix: Any) -> Any:
        """The R of a QR factorisation."""
        return self.xp.linalg.qr(matrix)[1]

    def eigh(self, matrix: Any) -> Any:
        return self.xp.linalg.eigh(matrix)

    def svd(self, matrix: Any) -> Any:
        return self.xp.linalg.svd(matrix, full_matrices=False)


class CuPy(Library):
    @contextmanager
    def active(self) -> Iterator[None]:
        with self.device:  # CuPy computes on the current device, wherever its operands are
            yield

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return array.get()

    def rounds_single(self) -> bool:
        from cupy._core import _routines_linalg as products

        exact = (
            products.COMPUTE_TYPE_DEFAULT,
            products.COMPUTE_TYPE_PEDANTIC,
            products.COMPUTE_TYPE_FP32,
        )
        return products.get_compute_type(np.float32) not in exact  # CUPY_TF32, as first read

    def gpu_index(self) -> int | None:
        return self.device.id

    def capability(self) -> tuple[int, ...]:
        return divmod(int(self.device.compute_capability), 10)

    def free_bytes(self) -> int | None:
        import cupy

        pool = cupy.get_default_memory_pool()
        free, limit = self.device.mem_info[0] + pool.free_bytes(), pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def triangle(self, matrix: Any) -> Any:
        import cupy

        return cupy.linalg.qr(matrix, mode="r")

    def eigh(self, matrix: Any) -> Any:
        with self._loudly():
            return super().eigh(matrix)

    def svd(self, matrix: Any) -> Any:
        with self._loudly():
            return super().svd(matrix)

    def _loudly(self) -> Any:
        """CuPy ignores cuSOLVER's status unless asked, and asking waits for the GPU."""
        import cupyx

        return cupyx.errstate(linalg="raise")


class Torch(Library):
    @contextmanager
    def active(self) -> Iterator[None]:
        import torch

        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            yield

    def to_numpy(self, array: Any) -> NDArray[Any]:
        if array.dtype == self.xp.bfloat16:  # which NumPy lacks, so share the bits
            return array.view(self.xp.int16).numpy(force=True).view(ml_dtypes.bfloat16)
        return array.numpy(force=True)

    def overlap(self, first: Any, second: Any) -> bool:
        return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr() != 0

    def rounds_single(self) -> bool:
        import torch

        backend = torch.backends.mkldnn if self.device.type == "cpu" else torch.backends.cuda
        return backend.matmul.fp32_precision not in ("none", "ieee")

    def gpu_index(self) -> int | None:
        return self.device.index if self.device.type == "cuda" else None

    def capability(self) -> tuple[int, ...]:
        import torch

        return torch.cuda.get_device_capability(self.device)

    def free_bytes(self) -> int | None:
        from torch import cuda

        pooled = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
        return cuda.mem_get_info(self.device)[0] + pooled

    def triangle(self, matrix: Any) -> Any:
        return self.xp.linalg.qr(matrix, mode="r")[1]

    def svd(self, matrix: Any) -> Any:
        driver = "gesvd" if self.device.type == "cuda" else None  # the default is less accurate
        return self.xp.linalg.svd(matrix, full_matrices=False, driver=driver)


class Jax(Library):
    mutable = False

    @contextmanager
    def active(self) -> Iterator[None]:
        import jax

        with (
            jax.default_matmul_precision("highest"),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_device(self.device),
        ):
            yield

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def gpu_index(self) -> int | None:
        return self.device.local_hardware_id if self.device.platform == "gpu" else None

    def capability(self) -> tuple[int, ...]:
        return tuple(
            int(part) for part in self.device.compute_capability.split(".") if part.isdigit()
        )

    def free_bytes(self) -> int | None:
        stats = self.device.memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None

    def triangle(self, matrix: Any) -> Any:
        return self.xp.linalg.qr(matrix, mode="r")

    def svd(self, matrix: Any) -> Any:
        from jax.lax import linalg

        # On a GPU the default for small matrices is less accurate.
        algorithm = None if self.gpu_index() is None else linalg.SvdAlgorithm.QR
        return linalg.svd(matrix, full_matrices=False, algorithm=algorithm)


def library_of(array: Any) -> Library:
    xp = compat.array_namespace(array)
    if compat.is_jax_array(array):  # a sharded array is worked on where its first shard is
        return Jax(xp, min(array.devices(), key=lambda device: device.id))
    kind = (
        CuPy if compat.is_cupy_array(array) else Torch if compat.is_torch_array(array) else Library
    )
    return kind(xp, compat.device(array))


def is_out_of_memory(error: Exception) -> bool:
    """Whether a GPU ran out. Each library, and each of CUDA's own, has its way to say so."""
    words = ("OutOfMemoryError", "RESOURCE_EXHAUSTED", "ALLOC_FAILED", "cudaErrorMemoryAllocation")
    return any(word in f"{type(error).__name__}: {error}" for word in words)
