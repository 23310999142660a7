"""Fold over a Dask array. Each worker reduces a chunk as it would any matrix, and totals travel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from .._backend.linalg import RUN
from .._backend.precision import FLOAT64, Precision
from .._backend.space import HOST, Space
from .._data import Dataset
from .._data.chunked import DaskDataset, opened
from .._kernels.kernel import Appetite, Reduction, Totals
from .executor import LOCAL, Executor, Layout, drift
from .jobs import run, workspace

_MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class ClusterExecutor(Executor):
    """Sends each kernel to Dask's workers, which compute where the option `device` says."""

    device: Any = None

    def layout(
        self,
        data: Dataset,
        appetite: Appetite,
        space: Space,
        transposed: bool = False,
        wide: int = 1,
    ) -> Layout:
        return Layout(space, RUN, drift(RUN, space))  # a worker may be on a GPU

    def fold(
        self, data: Dataset, kernel: Reduction, space: Space, transposed: bool = False
    ) -> Totals:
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
    """The executor that can reach the rows of `data`, given an estimator's `device` option."""
    return LOCAL if data.is_local else ClusterExecutor(device=option)


def _fold(precision: Precision, option: Any, kernel: Reduction, chunk: Sequence[Any]) -> Totals:
    data = opened(chunk)
    long_runs = data.density is not None
    space = workspace(data, FLOAT64 if long_runs else precision, option)  # see `layout`

    def task(executor: Executor, data: Dataset) -> Totals:
        return tuple(map(HOST.put, executor.fold(data, kernel, space)))

    return run(task, LOCAL, data, space)


def _merge(kernel: Reduction, parts: Sequence[Totals]) -> Totals:
    with np.errstate(all="ignore"):
        return reduce(lambda first, second: kernel.merge(first, second, HOST), parts)
