"""Folds and maps over the blocks of an array."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise, tee
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from .._backend import linalg, memory, threads
from .._backend.collectors import Rows, Total
from .._backend.elementwise import TILE, prepared_blocks
from .._backend.jobs import gpu_block_bytes
from .._backend.space import HOST, Array, Space, Window
from .._summaries.frame import Frame

Result = TypeVar("Result")

_CACHED_BYTES = 2**19  # about half of a core's L2 cache
_LARGEST_BYTES = 2**24
_BLAS_PANEL = 448  # BLAS libraries multiply at most about this many rows at a time
_THIN_PANEL = 128
_LONGEST_SINGLE_RUN = 8192  # for other libraries, which may add up a whole block in one run
_WORKERS_BYTES = 2**31


class Mapped(NamedTuple):
    values: Array
    finite: bool
    """True if there are values, and none is NaN or infinite."""


@dataclass(frozen=True)
class Blocks:
    """The rows of `X` in blocks, or its columns laid out as rows, through `frame` and in `work`."""

    X: Array
    frame: Frame
    work: Space
    transposed: bool = False
    thin: bool = False
    """Whether a block is multiplied by little or nothing, so that staying in cache matters most."""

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
        most = (gpu_block_bytes.get() if self.work.is_gpu else _LARGEST_BYTES) // row_bytes
        if self.work.is_numpy:
            cached = min(_CACHED_BYTES // row_bytes, 2 * _LONGEST_SINGLE_RUN) // TILE * TILE
            most = min(most, max(cached, _THIN_PANEL if self.thin else _BLAS_PANEL))
        elif not self.work.double:
            most = min(most, _LONGEST_SINGLE_RUN)
        return max(most, 16)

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
        summarise: Callable[[Iterator[Array]], Result],
        merge: Callable[[Sequence[Result]], Result],
        depth: int = 1,
        state: int = 0,
    ) -> Result:
        """Reduce one run of blocks per worker, and merge the results in the order of the rows.

        `summarise` does `depth` multiplications for each cell, and holds `state` numbers.
        """
        return merge(self._run(lambda windows: summarise(self._read(windows)), depth, state))

    def sum(self, function: Callable[[Array], Array], *shape: int, depth: int = 1) -> Array:
        """The sum of `function(block)`, which has `shape`, in float64."""

        def add_up(blocks: Iterator[Array]) -> Array:
            total = Total(self.work, *shape)
            for block in blocks:
                total.add(function(block))
            return total.value()

        return self.fold(add_up, partial(reduce, add), depth, state=2 * math.prod(shape))

    def map(self, function: Callable[[Array], Array], width: int, space: Space) -> Mapped:
        """Stack `function(block)`, of `width` columns, in `space`."""
        result = Rows(space, self.length, width)

        def fill(windows: Iterator[Window]) -> Array:
            targets, windows = tee(windows)
            total = Total(self.work, width)
            for block, target in zip(self._read(windows), targets, strict=True):
                values = function(block)
                total.add(linalg.column_sums(values, self.work))  # cheap while they are in cache
                result.write(target[self.transposed], values)
            return total.value()

        sums = HOST.put(reduce(add, self._run(fill, width, state=0)))
        return Mapped(result.value(), width > 0 and bool(np.isfinite(sums).all()))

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
