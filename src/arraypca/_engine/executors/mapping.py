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
from .jobs import run_job, workspace


def map_rows(kernel: RowMap, data: Dataset, device: Any = None, out: Any = None) -> Array:
    """Apply the kernel to every row of `data`, and give the results, of shape (n, kernel.width).

    `out` may be an array to fill, or the path of a .npy file, which is returned memory-mapped.
    Without it, the results are a new array where the data lives, and are lazy for a Dask array.
    `device` is the estimator's argument that says where to compute, such as None or "cuda". A NaN
    or an infinity that reaches the results raises an error that names its cell in the data.
    """
    # The results' space. The top of a ladder is float64, unless the device has none.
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
    with space.device.active(), np.errstate(all="ignore"):  # the results are checked instead
        return _write_results(kernel, space, output, LOCAL, data.within_reach(space))


def _into_file(kernel: RowMap, data: Dataset, device: Any, path: Any, dtype: Any) -> Array:
    """Write the kernel's results for all of `data` to a .npy file, and give it memory-mapped.

    The file at `path` has the type `dtype`, and is written whole or not at all. A path that may be
    one of the data's own files is refused. `device` is the estimator's argument that says where to
    compute, such as None or "cuda".
    """
    shape = data.shape[0], kernel.width
    files.refuse_inputs(path, possible_files(data.X))
    files.refuse_unless_npy(path)
    is_viewed_as_numpy = data.home.device is not data.device and not data.home.is_gpu
    # A Dask task, or a torch tensor on the CPU, may read a file whose name cannot be found. So an
    # existing file at `path` is refused if its shape suggests that it is the input.
    if not data.is_local or is_viewed_as_numpy:
        files.refuse_possible_input(path, data.shape[1], shape)
    with files.atomically(path) as (draft,), draft.open("wb") as file:
        rows = files.NpyRows(file, shape, dtype)
        map_rows(kernel, data, device, Output(HOST_DEVICE, shape, dtype, rows))
    return map_npy(Path(path).expanduser())


def _write_chunks(results: Array, data: DaskDataset, output: Output) -> None:
    """Compute the Dask array `results` one chunk of rows at a time, and write each to `output`.

    `results` has a row for each row of `data`. A chunk whose height is not as declared is an error.
    """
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
    """Write the kernel's results for every row of `data` to `output`, and give the finished array.

    It computes on the device of `space`, in the precision that the kernel needs. If a result is not
    finite, it raises an error for any NaN or infinity in the data or in the kernel's operands. If
    there is none, it computes again in float64. Results that overflow even then raise
    `kernel.overflow_error`, or are returned if that is None.
    """
    first_space = _space_to_try_first(kernel, space)
    if first_space.is_gpu and executor.roomy and _fill_at_once(kernel, data, first_space, output):
        return output.result()
    if executor.map(data, kernel, first_space, output) or 0 in data.shape:
        return output.result()
    # The results show a NaN in the data for much less than a look at the data costs.
    if not kernel.fills_holes:
        finite_range(executor, data, space.float64)
    kernel.check_operands()  # which raises if the NaN is the model's. If not, a product overflowed
    if not executor.map(data, kernel, space.float64, output) and kernel.overflow_error is not None:
        raise kernel.overflow_error
    return output.result()


def _space_to_try_first(kernel: RowMap, space: Space) -> Space:
    """Choose the space in which to run the kernel first, on the device of `space`.

    If `kernel.needs` is "speed", it is the fastest space of the ladder. For "precision" it is the
    most precise, or again the fastest if the device is slow at float64. For "float64" it is always
    float64, on the host if the device has none.
    """
    if kernel.needs == "float64":
        return space.float64
    if kernel.needs == "speed" or space.device.slow_at_double():
        return space.ladder[0]
    return space.ladder[-1]


def _fill_at_once(kernel: RowMap, data: Dataset, space: Space, output: Output) -> bool:
    """Try to write all the results to `output` by one call of `kernel.at_once`, in `space`.

    Return whether that was done. If not, the caller must go block by block. It can be done only if
    the kernel has that shortcut, and the rows and the output are dense arrays on a GPU.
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
    """Give a lazy Dask array of the kernel's results for `data`, to be computed chunk by chunk.

    `dtype` is the type that the array declares. `device` is the estimator's argument that says
    where to compute, such as None or "cuda". The kernel and its operands are copied.
    """
    detached = deepcopy(kernel)  # so that later edits to the model do not change the results
    return data.lazily(partial(map_rows, detached, device=device), kernel.width, dtype)


def _check_array(out: Any, shape: tuple[int, int], code_type: str | None, data: Dataset) -> Any:
    """Check that the caller's array `out` can take a kernel's results, and give its NumPy dtype.

    It must be writable, have this `shape`, and share no memory or file with `data`, or a ValueError
    is raised. `code_type` names the type that it must have if the results are compressed rows, such
    as "uint8". With None, it must be float32 or float64.
    """
    name = str(getattr(out, "dtype", type(out).__name__)).rpartition(".")[2]
    out_shape = tuple(getattr(out, "shape", ()))
    allowed_types = (code_type,) if code_type else ("float32", "float64")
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
