"""Run one call on its device: with that device's settings, and within its memory."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..._backend import memory
from ..._backend.cuda import gpus
from ..._backend.devices import HOST_DEVICE, is_out_of_memory
from ..._backend.precision import Precision
from ..._backend.space import Space, space_on
from ..datasets import Dataset
from .executor import Executor

Result = TypeVar("Result")

# The first size keeps an H100 busy between launches. Only a fit of rows that are already on the GPU
# gets all of it. Each later size is tried if the GPU runs out of memory with the one before it.
_GPU_BLOCK_BYTES = (2**29, 2**26, 2**23, 2**20, 2**17)
# The limit for other calls. They hold several arrays of a block's size, and an upload holds pinned
# ones on the host.
_MODEST_BLOCK_BYTES = 2**27
_ROOM_TO_STAY = 1.5  # host data stays on a GPU that has this many times its size free
_ROOM_TO_PLAN = 4 * _GPU_BLOCK_BYTES[0]  # for a block, its copies and its products


def workspace(data: Dataset, precision: Precision, device_option: Any) -> Space:
    """Choose the device on which to compute on `data`, and give its space of this `precision`.

    `device_option` is the estimator's `device` argument: None, "cpu", "cuda" or the like of
    "cuda:1". With None, the device is the one that holds the blocks. A Dask array always gets the
    host, as only its workers use a GPU.
    """
    device = data.device
    if device_option is not None:
        kind, index = gpus.parse_device(device_option)
        if kind == "cpu" or not data.is_local:  # Dask's workers follow the option themselves
            device = HOST_DEVICE
        elif device.gpu_index is None or index not in (None, device.gpu_index):
            device = gpus.gpu(index)
    return space_on(device, precision)


def run_job(
    task: Callable[[Executor, Dataset], Result],
    executor: Executor,
    data: Dataset,
    space: Space,
    rereads: bool = False,
) -> Result:
    """Give the result of `task(executor, data)`, called with the device of `space` current.

    On a GPU, the task gets a dataset that uploads any host rows, and a new local executor in place
    of `executor`. If the GPU runs out of memory, the task starts again with smaller blocks, and at
    last a MemoryError is raised. `rereads` says that the task makes several passes, as a fit does.
    The first try then keeps host rows on the GPU if they fit.
    """
    with space.device.active(), np.errstate(all="ignore"):  # the results are checked instead
        if not space.is_gpu:
            return task(executor, data.within_reach(space))
        for size in _GPU_BLOCK_BYTES:
            roomy = size == _GPU_BLOCK_BYTES[0]  # the memory has not run out yet
            if not (rereads and data.stays_on_gpu):
                size = min(size, _MODEST_BLOCK_BYTES)
            if data.is_viewed_as_cupy and _lacks_room(space, roomy, rereads):
                data.home.device.release_pool()  # CuPy cannot use what torch, say, has cached
            try:
                return task(Executor(size, roomy), _uploaded(data, space, rereads and roomy))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                reason = str(error).partition("\n")[0]
            finally:
                if data.is_viewed_as_cupy:  # the owner's streams may now overwrite or free it
                    data.device.wait()
    raise MemoryError(
        f"The GPU ran out of memory, even with blocks of {size // 1024} KiB ({reason}). Free some "
        "of it, ask for fewer components, or keep X on the host and pass device='cuda' or None."
    )


def _lacks_room(space: Space, roomy: bool, rereads: bool) -> bool:
    """Tell whether the GPU of `space` is short of memory.

    It is if `roomy` is False, which means that it has already run out in this call. For a task that
    `rereads` its rows, as a fit does, it also is if four of the largest blocks would not fit.
    """
    return not roomy or (rereads and not memory.fits(_ROOM_TO_PLAN, space))


def _uploaded(data: Dataset, space: Space, keep: bool) -> Dataset:
    """Give the same matrix as `data`, in a dataset whose blocks the GPU of `space` can use.

    Dense host rows are uploaded as they are read. With `keep`, they stay on the GPU for later
    passes, if there is room. A sparse matrix in memory is uploaded whole. Host rows are left as
    they are if the matrix is empty, or if `space` is not CuPy's.
    """
    if data.device.gpu_index is not None or 0 in data.shape or not space.has_kernels:
        return data.within_reach(space)
    return data.on_gpu(space, keep and memory.fits(_ROOM_TO_STAY * data.n_bytes, space))
