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
from .executor import LOCAL, Executor, Layout, RemoteGpu, drift
from .jobs import run_job, workspace

_MERGED_AT_ONCE = 8  # the number of totals that one task merges, in the tree of merges


@dataclass(frozen=True)
class ClusterExecutor(Executor):
    """An executor that sends each kernel to Dask's workers, which compute on `device`."""

    device: Any = None

    def remote_gpu(self, data: Dataset) -> RemoteGpu | None:
        """Ask one worker about its GPU, if the workers compute on one. No chunk is read.

        Another worker's card may differ. That can cost time but not accuracy, which is measured.
        """
        from dask import delayed

        assert isinstance(data, DaskDataset)
        if self.device is None:
            return delayed(_describe_gpu)(None).compute() if data.has_cupy_chunks else None
        kind, index = gpus.parse_device(self.device)
        return delayed(_describe_gpu)(index).compute() if kind == "cuda" else None

    def layout(
        self,
        data: Dataset,
        block_shape: BlockShape,
        space: Space,
        transposed: bool = False,
        wide: int = 1,
    ) -> Layout:
        """Give a layout whose drift allows for any worker. Workers choose their own blocks."""
        return Layout(space, RUN, drift(RUN, space))  # a worker may be on a GPU

    def fold(
        self, data: Dataset, kernel: Reduction, space: Space, transposed: bool = False
    ) -> Totals:
        """Reduce each chunk on a Dask worker, and merge the totals in a tree, as NumPy arrays."""
        from dask import delayed

        assert isinstance(data, DaskDataset)
        shared = delayed([kernel], traverse=False)[0]  # sent once, not with each task
        fold = delayed(partial(_fold, space.precision, self.device), name=f"fold-{shared.key}")
        parts = [fold(shared, chunk) for chunk in data.chunks.values()]
        while len(parts) > 1:
            groups = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [delayed(_merge)(shared, parts[i : i + _MERGED_AT_ONCE]) for i in groups]
        return parts[0].compute()


def executor_for(data: Dataset, option: Any) -> Executor:
    """Choose the local executor, or Dask's for a Dask array.

    `option` is the estimator's `device`.
    """
    return LOCAL if data.is_local else ClusterExecutor(device=option)


def _describe_gpu(index: int | None) -> RemoteGpu:
    """Describe one of this worker's GPUs, for a client that has to choose a plan."""
    space = space_on(gpus.gpu(index), FLOAT32)
    return RemoteGpu(space.device.slow_at_double(), space.has_tensor_cores, rates(space))


def _fold(precision: Precision, option: Any, kernel: Reduction, chunk: Sequence[Any]) -> Totals:
    """Reduce one chunk on a Dask worker, and give its totals on the host.

    `option` is the estimator's `device`, and `chunk` is a computed item of `DaskDataset.chunks`.
    """
    data = opened(chunk)
    space = workspace(data, precision, option)
    is_made_dense = space.is_gpu and not kernel.block_shape.keeps_sparse
    # Sparse blocks are summed in longer runs than `layout` says, so they need float64.
    if data.density is not None and not is_made_dense:
        space = space_on(space.device, FLOAT64)

    def task(executor: Executor, data: Dataset) -> Totals:
        return tuple(map(HOST.put, executor.fold(data, kernel, space)))

    return run_job(task, LOCAL, data, space)


def _merge(kernel: Reduction, parts: Sequence[Totals]) -> Totals:
    """Merge several chunks' totals in order, on the host."""
    with np.errstate(all="ignore"):
        return reduce(lambda first, second: kernel.merge(first, second, HOST), parts)
