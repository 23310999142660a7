"""Apply a kernel to every row of any dataset: into a new array, the caller's array or a file."""

import os
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._backend.devices import HOST_DEVICE, as_view, device_of
from ..._backend.origins import possible_files
from ..._backend.output import Output
from ..._backend.space import Array, Space, to_numpy
from ..._io.binary.raw import map_npy
from ..._io.writing import drafts as files
from ..datasets import Dataset
from ..datasets.dask_dataset import DaskDataset, check_chunk
from ..datasets.logged_dataset import LoggedDataset
from ..kernels import at_once
from ..kernels.kernel import RowMap
from .executor import LOCAL, Executor
from .finite import finite_range
from .jobs import run_job, settings_of, workspace


def map_rows(kernel: RowMap, data: Dataset, device: Any = None, out: Any = None) -> Array:
    """Apply the kernel to every row of `data`, and give the matrix of results.

    `out` may be an array to fill, or the path of a .npy file, which is returned memory-mapped.
    Without it, the results are a new array where the data lives, and are lazy for a Dask array.
    `device` is an estimator's option, which says where to compute.
    """
    home = data.home.ladder[-1] if kernel.double else data.home
    dtype = np.dtype(kernel.dtype) if kernel.dtype else home.host_dtype
    if out is None and isinstance(data, DaskDataset):
        return _lazily(kernel, data, device, dtype)
    data = data.counted()
    shape = data.shape[0], kernel.width
    if isinstance(out, str | os.PathLike):
        return _into_file(kernel, data, device, out, dtype)
    if isinstance(out, Output):  # which `_into_file` has opened
        output = out
    elif out is None:
        output = Output(home.device, shape, dtype, through_cupy=data.is_viewed_as_cupy)
    else:
        dtype = _check_array(out, shape, kernel.dtype, data)
        output = Output(device_of(out), shape, dtype, out)
    if isinstance(data, DaskDataset):
        _write_chunks(_lazily(kernel, data, device, kernel.dtype or home.host_dtype), data, output)
        return output.result()
    space = workspace(data, home.precision, device)
    if space.is_gpu:  # whose memory may run out, so that the job has to start again
        return run_job(partial(_write_results, kernel, space, output), LOCAL, data, space)
    with settings_of(space):
        return _write_results(kernel, space, output, LOCAL, data.within_reach(space))


def _into_file(kernel: RowMap, data: Dataset, device: Any, path: Any, dtype: Any) -> Array:
    """Write the kernel's results to a .npy file, whole or not at all, and give a map of it."""
    shape = data.shape[0], kernel.width
    files.refuse_inputs(path, possible_files(data.X))
    files.refuse_other_formats(path)
    is_host_tensor = data.home.device is not data.device and not data.home.is_gpu
    if not data.is_local or is_host_tensor:  # a task or a tensor hides a file
        files.refuse_possible_input(path, data.shape[1], shape)
    with files.atomically(path) as (draft,), draft.open("wb") as file:
        rows = files.NpyRows(file, shape, dtype)
        map_rows(kernel, data, device, Output(HOST_DEVICE, shape, dtype, rows))
    return map_npy(Path(path).expanduser())


def _write_chunks(results: Array, data: DaskDataset, output: Output) -> None:
    """Compute the lazy results for a Dask array, and write each chunk to `output`."""
    start = 0
    for block in results.blocks:
        values = to_numpy(block.compute())  # one at a time: only this process reaches `output`
        check_chunk((len(values), data.shape[1]), (block.shape[0], data.shape[1]))
        stop = start + len(values)
        output.write(slice(start, stop), values)
        start = stop


def _write_results(
    kernel: RowMap, space: Space, output: Output, executor: Executor, data: Dataset
) -> Array:
    """Write the kernel's rows to `output`, and give the finished array.

    If a result is not finite, raise an error for any NaN or infinity in the data. If there is none,
    compute again in float64.
    """
    first_space = _space_to_try_first(kernel, space)
    if first_space.is_gpu and executor.roomy and _fill_at_once(kernel, data, first_space, output):
        return output.result()
    if executor.map(data, kernel, first_space, output) or 0 in data.shape:
        return output.result()
    # The results show a NaN in the data for much less than a look at the data costs.
    finite_range(executor, data, space.float64)
    kernel.explain()  # a NaN may be the model's. If not, a product overflowed
    if not executor.map(data, kernel, space.float64, output) and kernel.overflow:
        raise kernel.overflow
    return output.result()


def _space_to_try_first(kernel: RowMap, space: Space) -> Space:
    """Choose the precision that the kernel `needs`, on the device of `space` if that has it."""
    if kernel.needs == "float64":
        return space.float64
    if kernel.needs == "speed" or space.device.slow_at_double():
        return space.ladder[0]
    return space.ladder[-1]


def _fill_at_once(kernel: RowMap, data: Dataset, space: Space, output: Output) -> bool:
    """Try the kernel's shortcut for all the rows at once, and tell whether it wrote the results.

    The shortcut applies only if the rows and the results are dense arrays on a GPU.
    """
    is_resident = type(data) is Dataset and data.device is space.device and output.is_on_gpu
    if kernel.at_once is None or not is_resident or 0 in (*data.shape, kernel.width):
        return False
    height = data.shape[0]
    (block,) = data.blocks(0, height, height, transposed=False)
    if not at_once.applies(block, space):
        return False
    rows = slice(0, height)
    room = output.room(rows, space)
    dtype = kernel.dtype or space.dtype
    results = space.xp.empty((height, kernel.width), dtype=dtype) if room is None else room
    is_written = kernel.at_once(space, block, results)
    if is_written and room is None:
        output.write(rows, results)
    return is_written


def _lazily(kernel: RowMap, data: DaskDataset, device: Any, dtype: Any) -> Array:
    """Give a lazy Dask array of the kernel's results, which are computed chunk by chunk."""
    detached = deepcopy(kernel)  # so that later edits to the model do not change the results
    return data.lazily(partial(map_rows, detached, device=device), kernel.width, dtype)


def _check_array(out: Any, shape: tuple[int, int], codes: str | None, data: Dataset) -> Any:
    """Check that the caller's array `out` can take the results, and give its dtype.

    It must be writable, have this `shape`, and not overlap the data. `codes` names the type that it
    must have if the results are codes. With None, it must be float32 or float64.
    """
    name = str(getattr(out, "dtype", type(out).__name__)).rpartition(".")[2]
    out_shape = tuple(getattr(out, "shape", ()))
    allowed_types = (codes,) if codes else ("float32", "float64")
    if out_shape != shape or name not in allowed_types or not (device := device_of(out)).mutable:
        raise ValueError(
            f"out has shape {out_shape} and type {name}, but it must be a writable "
            f"{' or '.join(allowed_types)} array of shape {shape}, or the path of a .npy file."
        )
    if device is not data.device:
        out, device = as_view(out, device)
    if device.shares_host_memory:
        for file in possible_files(out):
            files.refuse_inputs(file, possible_files(data.X))
    raw = data.raw if isinstance(data, LoggedDataset) else data
    if type(raw) is Dataset and device is raw.device and device.overlap(raw.X, out):
        raise ValueError("out overlaps X, which is never written to. Pass another array.")
    return np.dtype(name)
