"""Folds and maps over the blocks of an array."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, tee
from typing import TypeVar

from .._backend import memory, threads
from .._backend.elementwise import TILE, Window, prepared_blocks
from .._backend.space import Array, Space
from .._summaries.frame import Frame

Result = TypeVar("Result")

_CACHED_BYTES = 2**19  # about half of a core's L2 cache
_LARGEST_BYTES = 2**24
_BLAS_PANEL = 448  # BLAS libraries multiply at most about this many rows at a time
_PORTABLE_HEIGHT = 2048
_WORKERS_BYTES = 2**31


@dataclass(frozen=True)
class Blocks:
    """The rows of `X` in blocks, or its columns laid out as rows, through `frame` and in `work`."""

    X: Array
    frame: Frame
    work: Space
    transposed: bool = False

    @property
    def length(self) -> int:
        return self.X.shape[self.transposed]

    @property
    def width(self) -> int:
        return self.X.shape[not self.transposed]

    @property
    def height(self) -> int:
        """Rows in a block: what stays in cache, but enough to keep the BLAS at full speed."""
        row_bytes = max(self.width, 1) * self.work.itemsize
        wanted = max(_CACHED_BYTES // row_bytes // TILE * TILE, _BLAS_PANEL)
        if not self.work.is_numpy:
            wanted = _PORTABLE_HEIGHT
        return max(min(wanted, _LARGEST_BYTES // row_bytes), 16)

    @property
    def drift(self) -> float:
        """The relative error of a sum over all blocks, at worst.

        Rounding errors usually cancel, to about one eps. With repeated values, zeros or heavy
        tails they all lean one way, and reach a quarter of an eps for each term in a run.
        """
        run = 512 if self.work.is_numpy else self.height
        return max(min(run, self.length) / 4, 8) * self.work.eps

    def fold(
        self,
        reduce: Callable[[Iterator[Array]], Result],
        merge: Callable[[Sequence[Result]], Result],
        depth: int = 1,
        state: int = 0,
    ) -> Result:
        """Reduce one run of blocks per worker, and merge the results in the order of the rows.

        `reduce` does `depth` multiplications for each cell, and holds `state` numbers.
        """
        return merge(self._run(lambda windows: reduce(self._read(windows)), depth, state))

    def sum(self, function: Callable[[Array], Array], depth: int = 1) -> Array:
        """The sum of `function(block)`, in float64."""
        space = self.work.precise

        def add_up(blocks: Iterator[Array]) -> Array:
            return sum(space.put(function(block)) for block in blocks)

        return self.fold(add_up, sum, depth, state=3 * depth * self.width)

    def map(self, function: Callable[[Array], Array], width: int, space: Space) -> Array:
        """Stack `function(block)`, of `width` columns, in `space`."""
        if not space.is_numpy or not self.work.is_numpy:  # others may be immutable
            blocks = self._read(self._shares(1)[0])
            parts = [space.put(function(block)) for block in blocks]
            return space.xp.concat(parts or [space.zeros(0, width)])
        result = space.xp.empty((self.length, width), dtype=space.dtype)

        def fill(windows: Iterator[Window]) -> None:
            targets, windows = tee(windows)
            for target, block in zip(targets, self._read(windows), strict=False):
                result[target[self.transposed]] = function(block)

        self._run(fill, width, state=0)
        return result

    def _read(self, windows: Iterable[Window]) -> Iterator[Array]:
        blocks = prepared_blocks(self.X, windows, self.frame.steps, self.work)
        return (block.T for block in blocks) if self.transposed else blocks

    def _run(
        self, task: Callable[[Iterator[Window]], Result], depth: int, state: int
    ) -> list[Result]:
        flops = 2 * self.length * self.width * (depth + 16)  # reading a cell costs as much as 16
        workers = min(threads.useful_threads(flops), math.ceil(self.length / self.height) or 1)
        extra_bytes = (workers - 1) * state * 8
        if extra_bytes > _WORKERS_BYTES or not memory.fits(2 * extra_bytes):
            with threads.threaded_blas(flops):
                return threads.in_parallel(task, self._shares(1))
        return threads.in_parallel(task, self._shares(workers))

    def _shares(self, workers: int) -> list[Sequence[Window]]:
        """A fixed run of windows for each worker, so that sums are always taken in one order."""
        across, height = slice(0, self.width), self.height
        bounds = [self.length * worker // workers for worker in range(workers + 1)]
        runs = [
            [slice(start, min(start + height, stop)) for start in range(first, stop, height)]
            for first, stop in pairwise(bounds)
        ]
        return [[(across, s) if self.transposed else (s, across) for s in run] for run in runs]
