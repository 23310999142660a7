"""Run a fit or a transform on a device: with its settings and threads, and within its memory."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from . import cuda, memory, threads
from .libraries import CuPy, is_out_of_memory
from .space import Array, Reader, Space, to_numpy, type_name

Result = TypeVar("Result")

# The largest blocks keep an H100 busy between launches, and three are under a tenth of 3 GB.
_GPU_BLOCK_BYTES = (2**26, 2**23, 2**20, 2**17)
_ROOM_TO_STAY = 1.5  # host data stays on a GPU that has this many times its size free
gpu_block_bytes = ContextVar("gpu_block_bytes", default=_GPU_BLOCK_BYTES[0])


def workspace(home: Space, device: Any) -> Space:
    """Where to compute on an array that lives in `home`, for an estimator's `device`."""
    if device is None:
        return home
    kind, index = cuda.parse_device(device)
    if kind == "cpu":
        return home.host
    if home.is_gpu and index in (None, home.library.gpu_index()):
        return home
    return replace(home, library=cuda.gpu(index), has_double=True)


def feed(X: Array | Reader, space: Space, *, resident: bool) -> Array | Reader:
    """`X`, set up to be read from `space`: uploaded only once, if `resident` and it fits."""
    if not isinstance(space.library, CuPy) or Space.of(X).is_gpu or 0 in X.shape:
        return X
    if type_name(X) == "longdouble":  # which a GPU lacks, so each block is split on the host
        return X
    X = X if isinstance(X, Reader) else to_numpy(X)
    first_try = gpu_block_bytes.get() == _GPU_BLOCK_BYTES[0]
    room = _ROOM_TO_STAY * X.shape[0] * X.shape[1] * X.dtype.itemsize
    return cuda.Uploaded(X, resident and first_try and memory.fits(room, space))


def run(task: Callable[[], Result], space: Space, flops: float) -> Result:
    """`task()`. If a GPU runs out of memory, it starts again with smaller blocks."""
    with (
        space.library.active(),
        threads.turn(flops if space.is_numpy else 0),
        np.errstate(all="ignore"),  # results are checked instead
    ):
        for size in _GPU_BLOCK_BYTES:
            token = gpu_block_bytes.set(size)
            try:
                return task()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                reason = str(error).partition("\n")[0]
            finally:
                gpu_block_bytes.reset(token)
    raise MemoryError(
        f"The GPU ran out of memory, even with blocks of {size // 1024} KiB ({reason}). Free some "
        "of it, ask for fewer components, or keep X on the host and pass device='cuda' or None."
    )
