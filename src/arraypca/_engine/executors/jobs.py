"""Run one call on its device: with that device's settings, and within its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

# A fit starts with the first size, which keeps an H100 busy between launches. Each later size is
# tried if the GPU runs out of memory with the one before it.
_GPU_BLOCK_BYTES = (2**29, 2**26, 2**23, 2**20, 2**17)
# Other calls hold several arrays of a block's size, and a stream holds pinned ones on the host.
_MODEST_BLOCK_BYTES = 2**27
_ROOM_TO_STAY = 1.5  # host data stays on a GPU that has this many times its size free
_ROOM_TO_PLAN = 4 * _GPU_BLOCK_BYTES[0]  # for a block, its copies and its products


def workspace(data: Dataset, precision: Precision, option: Any) -> Space:
    """Choose the space in which to compute on `data`. `option` is the estimator's `device`.

    With None, the data's own device is used.
    """
    device = data.device
    if option is not None:
        kind, index = gpus.parse_device(option)
        if kind == "cpu" or not data.is_local:  # Dask's workers follow the option themselves
            device = HOST_DEVICE
        elif device.gpu_index is None or index not in (None, device.gpu_index):
            device = gpus.gpu(index)
    return space_on(device, precision)


@contextmanager
def settings_of(space: Space) -> Iterator[None]:
    """Apply the settings of the device of `space`, and silence NumPy, as results are checked."""
    with space.device.active(), np.errstate(all="ignore"):
        yield


def run_job(
    task: Callable[[Executor, Dataset], Result],
    executor: Executor,
    data: Dataset,
    space: Space,
    rereads: bool = False,
) -> Result:
    """Give `task(executor, data)`, run with the settings of the device of `space`.

    If a GPU runs out of memory, the task starts again with smaller blocks. `rereads` says that the
    task makes several passes, so host data is then kept on the GPU if it fits.
    """
    with settings_of(space):
        if not space.is_gpu:
            return task(executor, data.within_reach(space))
        for size in _GPU_BLOCK_BYTES:
            roomy = size == _GPU_BLOCK_BYTES[0]
            if not (rereads and data.stays_on_gpu):
                size = min(size, _MODEST_BLOCK_BYTES)
            if data.is_viewed_as_cupy and _lacks_room(space, roomy, rereads):
                data.home.device.release_pool()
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
    """Tell whether the GPU has run out of memory, or has too little for a fit to plan freely."""
    return not roomy or (rereads and not memory.fits(_ROOM_TO_PLAN, space))


def _uploaded(data: Dataset, space: Space, keep: bool) -> Dataset:
    """Give a dataset whose blocks reach the GPU. With `keep`, host rows stay there if they fit."""
    if data.device.gpu_index is not None or 0 in data.shape or not space.has_kernels:
        return data.within_reach(space)
    return data.on_gpu(space, keep and memory.fits(_ROOM_TO_STAY * data.n_bytes, space))
