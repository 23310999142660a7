"""Reduce a Dask array. Each worker reduces its own chunks, and sends back only their totals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._backend.cuda import gpus
from ..._backend.linalg import RUN
from ..._backend.precision import FLOAT32, FLOAT64, Precision
from ..._backend.rates import rates
from ..._backend.space import HOST, Space, space_on
from ..datasets import Dataset
from ..datasets.dask_dataset import DaskDataset, opened
from ..kernels.kernel import BlockShape, Reduction, Totals
from .executor import LOCAL, Blocking, Executor, RemoteGpu, drift, worst_sparse_drift
from .jobs import run_job, workspace

# The number of totals that one task merges, in the tree of merges. More would make fewer tasks, but
# a worker must hold them all at once.
_MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class ClusterExecutor(Executor):
    """An executor that sends each kernel to Dask's workers, and merges their totals.

    It only folds. Its inherited `map` cannot read a Dask array, for which `map_rows` gives a lazy
    result instead.
    """

    device_option: Any = None
    """The estimator's `device` argument, such as "cuda". None computes where each chunk is."""

    def remote_gpu(self, data: Dataset) -> RemoteGpu | None:
        """Ask one Dask worker to describe its GPU, or give None if the workers compute on CPUs.

        No chunk of `data` is read. Another worker's card may differ. That can cost time but not
        accuracy, which is measured.
        """
        from dask import delayed

        assert isinstance(data, DaskDataset)
        if self.device_option is None:
            return delayed(_describe_gpu)(None).compute() if data.has_cupy_chunks else None
        kind, index = gpus.parse_device(self.device_option)
        return delayed(_describe_gpu)(index).compute() if kind == "cuda" else None

    def blocking(
        self,
        data: Dataset,
        block_shape: BlockShape,
        space: Space,
        transposed: bool = False,
        result_width: int = 1,
    ) -> Blocking:
        """Give `space`, a nominal block height, and a drift that holds on any Dask worker.

        The drift is the worst relative error of a sum in `space`. Each worker chooses its own
        blocks, so it covers the tallest that a chunk of `data` could have. `transposed` and
        `result_width` are ignored.
        """
        assert isinstance(data, DaskDataset)
        worst = drift(RUN, space)  # a worker may be on a GPU
        if data.density is not None and block_shape.keeps_sparse:
            tallest_chunk = max(data.X.chunks[0])
            worst = max(worst, worst_sparse_drift(tallest_chunk, space))
        return Blocking(space, RUN, worst)

    def fold(
        self, data: Dataset, kernel: Reduction, space: Space, transposed: bool = False
    ) -> Totals:
        """Reduce each chunk of the Dask array `data` on a worker, and give the merged totals.

        The totals are the kernel's tuple of arrays, in NumPy. Only the precision of `space` is
        used. `transposed` is ignored, as a Dask array gives no blocks of columns.
        """
        from dask import delayed

        assert isinstance(data, DaskDataset)
        shared = delayed([kernel], traverse=False)[0]  # sent once, not with each task
        fold = delayed(
            partial(_fold, space.precision, self.device_option), name=f"fold-{shared.key}"
        )
        parts = [fold(shared, chunk) for chunk in data.chunks.values()]
        while len(parts) > 1:
            groups = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [delayed(_merge)(shared, parts[i : i + _MERGED_AT_ONCE]) for i in groups]
        return parts[0].compute()


def executor_for(data: Dataset, device_option: Any) -> Executor:
    """Give the local executor, or if `data` is a Dask array one that uses Dask's workers.

    `device_option` is the estimator's `device` argument, which says where those workers compute:
    "cpu", "cuda" or the like of "cuda:1". With None, they compute where each chunk is.
    """
    return LOCAL if data.is_local else ClusterExecutor(device_option=device_option)


def _describe_gpu(index: int | None) -> RemoteGpu:
    """Describe this Dask worker's GPU number `index`, or its current GPU if that is None."""
    space = space_on(gpus.gpu(index), FLOAT32)
    return RemoteGpu(space.device.slow_at_double(), space.has_tensor_cores, rates(space))


def _fold(
    precision: Precision, device_option: Any, kernel: Reduction, chunk: Sequence[Any]
) -> Totals:
    """Reduce one chunk of rows on a Dask worker, and give the kernel's totals as NumPy arrays.

    It computes in `precision`, or in float64 if the blocks are sparse. `device_option` is the
    estimator's `device` argument: None, "cpu", "cuda" or the like of "cuda:1". `chunk` is the list
    `[parts, first_row, weights]`: the arrays that lie side by side in its rows, the number of its
    first row in the whole matrix, and its rows' weights or None.
    """
    data = opened(chunk)
    space = workspace(data, precision, device_option)
    is_made_dense = space.is_gpu and not kernel.block_shape.keeps_sparse
    # Sparse blocks are summed in longer runs than `blocking` says, so they need float64.
    if data.density is not None and not is_made_dense:
        space = space_on(space.device, FLOAT64)

    def task(executor: Executor, data: Dataset) -> Totals:
        return tuple(map(HOST.put, executor.fold(data, kernel, space)))

    return run_job(task, LOCAL, data, space)


def _merge(kernel: Reduction, parts: Sequence[Totals]) -> Totals:
    """Merge the kernel's totals for several chunks into one, in order, on the host."""
    with np.errstate(all="ignore"):
        return reduce(lambda first, second: kernel.merge(first, second, HOST), parts)
