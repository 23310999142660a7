"""A Dask array. Each worker reduces its chunks as it would any matrix, and only summaries travel.

The client computes in NumPy whatever the chunks are, so it needs no GPU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from .._backend import cuda, jobs, sparse
from .._backend.space import HOST, Array, HostArray, Space
from .._summaries.frame import Frame
from .._summaries.reductions import Reduction, Summary
from .blocks import BLAS_RUN, Blocks, Use, drift
from .container import Container
from .sparse import SparseContainer

_MERGED_AT_ONCE = 8


class DaskContainer(Container):
    has_columns = False
    is_local = False

    def __init__(self, X: Any, device: Any) -> None:
        if np.isnan(X.shape[1]):
            X = X.copy().compute_chunk_sizes()
        super().__init__(X, like=np.empty(0, X.dtype))
        self.device = device
        self.density = 0.05 if sparse.is_sparse(X._meta) else None  # a guess, to rank the solvers

    def counted(self) -> "DaskContainer":
        unknown = np.isnan(self.shape[0])
        return DaskContainer(self.X.copy().compute_chunk_sizes(), self.device) if unknown else self

    def workspace(self, home: Space, device: Any) -> Space:
        if device is not None:
            cuda.parse_device(device)
        return home

    def blocks(
        self, frame: Frame, work: Space, use: Use = "values", transposed: bool = False
    ) -> Blocks:
        return _DaskBlocks(self, frame, work, use=use)

    def near_mean(self, unit: HostArray, space: Space) -> Frame:
        middle = self.tasks(lambda rows: rows.near_mean(unit, rows.home))[len(self._chunks) // 2]
        return middle.compute()

    def first_not_finite(self, column: int) -> tuple[int, float]:
        import dask

        found = dask.compute(*self.tasks(lambda rows: rows.first_not_finite(column)))
        spoilt = (
            (start + row, value) for start, (row, value) in zip(self._chunks, found, strict=True)
        )
        return next((row, value) for row, value in spoilt if not np.isfinite(value))

    def take(self, rows: HostArray) -> HostArray:
        import dask

        shares = np.split(rows, np.searchsorted(rows, list(self._chunks)[1:]))
        parts = [
            dask.delayed(_on_chunk)(partial(_take, rows=share - start), chunks)
            for (start, chunks), share in zip(self._chunks.items(), shares, strict=True)
            if share.size
        ]
        return np.concatenate([self.home.zeros(0, self.shape[1]), *dask.compute(*parts)])

    def tasks(self, function: Callable[[Container], Any]) -> list[Any]:
        """`function` of each run of rows, delayed."""
        from dask import delayed

        shared = delayed([function], traverse=False)[0]  # sent once, not with each task
        return [delayed(_on_chunk)(shared, chunks) for chunks in self._chunks.values()]

    def lazily(self, function: Callable[[Container], Array], width: int, dtype: Any) -> Any:
        """A Dask array of `function` of each run of rows, which gives `width` columns."""
        import dask
        from dask.array import blockwise

        like = self.X._meta.data if sparse.is_sparse(self.X._meta) else self.X._meta
        shared = dask.delayed([function], traverse=False)[0]
        meta = np.empty_like(like, dtype, shape=(0, 0))
        return blockwise(
            _on_chunk, "ik", shared, None, self.X, "ij", new_axes={"k": width}, meta=meta
        )

    @cached_property
    def _chunks(self) -> dict[int, Any]:
        """The chunks side by side in each run of rows that is not empty, by its first row."""
        from dask import delayed

        heights, grid = self.X.chunks[0], self.X.to_delayed()
        starts, runs = np.cumsum([0, *heights]).tolist(), dict[int, list[Any]]()
        # A run that is said to be empty is counted along with a neighbour.
        last = max((i for i, height in enumerate(heights) if height), default=0)
        for i, height in enumerate(heights):
            runs.setdefault(min(starts[i], starts[last]), []).append((list(grid[i]), height))
        return {start: delayed(_counted)(group, self.shape[1]) for start, group in runs.items()}

    def _feed(self, space: Space, resident: bool) -> Any:
        return self.X


@dataclass(frozen=True)
class _DaskBlocks(Blocks):
    X: DaskContainer

    @property
    def drift(self) -> float:
        return drift(BLAS_RUN, self.work)

    def fold(self, reduction: Reduction) -> Summary:
        from dask import delayed

        reading = self.frame, self.work.double, self.use, self.X.device
        parts = self.X.tasks(partial(_fold, reduction, *reading))
        merge = delayed(partial(_merge, reduction.merge), name="merge-summaries")
        while len(parts) > 1:
            groups = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [merge(parts[start : start + _MERGED_AT_ONCE]) for start in groups]
        return parts[0].compute()


def check_chunk(found: tuple[int, ...], declared: tuple[int, ...]) -> None:
    """Dask takes the word of `map_blocks` and `from_delayed` for the shapes of their results."""
    if tuple(found) != declared:
        raise ValueError(
            f"A chunk of X has shape {tuple(found)}, but the Dask array declares {declared}. Call "
            "X.compute_chunk_sizes() first."
        )


def _counted(runs: list[tuple[list[Any], int]], width: int) -> list[Any]:
    """The chunks of the one run that has rows, once each has shown its declared shape."""
    for chunks, height in runs:
        for chunk in chunks:
            check_chunk((chunk.shape[0], sum(part.shape[1] for part in chunks)), (height, width))
    return max(runs, key=lambda run: run[1])[0]


def _on_chunk(function: Callable[[Container], Any], chunks: Sequence[Any]) -> Any:
    from .containers import contain

    parts = [contain(chunk) for chunk in chunks]
    with parts[0].home.library.active(), np.errstate(all="ignore"):
        if len(parts) == 1:
            return function(parts[0])
        matrices = [part.X for part in parts]
        if isinstance(parts[0], SparseContainer):
            return function(SparseContainer(sparse.side_by_side(matrices)))
        return function(Container(parts[0].home.xp.concat(matrices, axis=1)))


def _take(container: Container, rows: HostArray) -> HostArray:
    return container.take(rows)


def _fold(
    reduction: Reduction, frame: Frame, double: bool, use: Use, device: Any, rows: Container
) -> Summary:
    space = rows.workspace(rows.home, device)
    long_runs = space.is_gpu or rows.density is not None  # more than the client allows for
    work = replace(space, double=double or long_runs)

    def task() -> Summary:
        summary = rows.on(space, resident=False).blocks(frame, work, use).fold(reduction)
        return tuple(map(HOST.put, summary))

    return jobs.run(task, space, flops=rows.shape[0] * rows.shape[1] * reduction.depth)


def _merge(
    merge: Callable[[Summary, Summary, Space], Summary], parts: Sequence[Summary]
) -> Summary:
    with np.errstate(all="ignore"):
        return reduce(lambda first, second: merge(first, second, HOST), parts)
