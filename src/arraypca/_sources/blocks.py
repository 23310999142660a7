"""Folds and maps over the blocks of a matrix in this process."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise, tee
from operator import add
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from .._backend import linalg, memory, threads
from .._backend.collectors import Rows, Target, Total
from .._backend.elementwise import TILE, prepared_blocks
from .._backend.jobs import gpu_block_bytes
from .._backend.space import HOST, Array, Reader, Space, Window
from .._summaries.frame import Frame
from .._summaries.reductions import Reduction, Summary

Result = TypeVar("Result")
Use = Literal["values", "products", "thin products", "coding"]
"""What is done with each block. For products and column sums, it need not be written out."""
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]
"""Given the length of a pass, a context whose value is called with each block's."""

_CACHED_BYTES = 2**19  # about half of a core's L2 cache
_LARGEST_BYTES = 2**24
_FEWEST_ROWS = {
    "values": 448,  # BLAS libraries multiply at most about this many rows at a time
    "products": 448,
    "thin products": 128,  # which wait on memory, so that staying in cache matters most
    "coding": 2048,  # which makes a NumPy call for each column
}
_LONGEST_SINGLE_RUN = 8192  # for other libraries, which may add up a whole block in one run
_WORKERS_BYTES = 2**31


def drift(run: int, work: Space) -> float:
    """The relative error of a sum that is taken in runs of this length, at worst.

    Rounding errors usually cancel, to about one eps. With repeated values, zeros or heavy tails
    they all lean one way, and reach a quarter of an eps for each term in a run.
    """
    return max(run / 4, 8) * work.eps


BLAS_RUN = 512


class Mapped(NamedTuple):
    values: Array
    finite: bool
    """True if there are values, and none is NaN or infinite."""


@dataclass(frozen=True)
class Blocks:
    """The rows of `X` in blocks, or its columns laid out as rows, through `frame` and in `work`."""

    X: Array | Reader
    frame: Frame
    work: Space
    transposed: bool = False
    use: Use = "values"
    progress: Progress = lambda _: nullcontext(int)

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
            most = min(most, max(cached, _FEWEST_ROWS[self.use]))
        elif not self.work.double or self.use == "coding":
            most = min(most, _LONGEST_SINGLE_RUN)
        return max(most, 16)

    @property
    def drift(self) -> float:
        return drift(min(BLAS_RUN if self.work.is_numpy else self.height, self.length), self.work)

    def fold(self, reduction: Reduction) -> Summary:
        """Reduce one run of blocks per worker, and merge the results in the order of the rows."""

        def summarise(windows: Iterator[Window]) -> Summary:
            return reduction.summarise(self._read(windows), self.work)

        parts = self._run(summarise, reduction.depth, reduction.state)
        return reduce(lambda first, second: reduction.merge(first, second, self.work), parts)

    def map(self, function: Callable[[Array], Array], width: int, target: Target) -> Mapped:
        """Stack `function(block)`, of `width` columns."""
        result = Rows(target, self.length, width)

        def fill(run: Iterator[tuple[slice, Array]]) -> Array:
            total = Total(self.work, width)
            for place, block in run:
                values = function(block)
                if target.dtype is None:  # cheap while they are in cache
                    total.add(linalg.column_sums(values, self.work))
                result.write(place, values)
            return total.value()

        sums = HOST.put(reduce(add, self.each_run(fill, depth=width)))
        return Mapped(result.value(), width > 0 and bool(np.isfinite(sums).all()))

    def each_run(
        self, task: Callable[[Iterator[tuple[slice, Array]]], Result], depth: int
    ) -> list[Result]:
        """`task` of each worker's blocks, which come with the rows that they are."""

        def placed(windows: Iterator[Window]) -> Result:
            places, windows = tee(windows)
            pairs = zip(self._read(windows), places, strict=True)
            return task((place[self.transposed], block) for block, place in pairs)

        return self._run(placed, depth, state=0)

    def _read(self, windows: Iterable[Window]) -> Iterator[Array]:
        blocks = self._prepared(windows)
        return (block.T for block in blocks) if self.transposed else blocks

    def _prepared(self, windows: Iterable[Window]) -> Iterator[Array]:
        return prepared_blocks(self.X, windows, self.frame.steps, self.work)

    def _run(
        self, task: Callable[[Iterator[Window]], Result], depth: int, state: int
    ) -> list[Result]:
        flops = 2 * self.length * self.width * (depth + 16)  # reading a cell costs as much as 16
        workers = min(threads.useful_threads(flops), math.ceil(self.length / self.height) or 1)
        extra_bytes = (workers - 1) * state * 8
        crowded = extra_bytes > _WORKERS_BYTES or not memory.fits(2 * extra_bytes)
        with self.progress(self.length) as advance, threads.threaded_blas(flops * crowded):

            def counted(windows: Iterator[Window]) -> Iterator[Window]:
                for window in windows:
                    yield window
                    advance(window[self.transposed].stop - window[self.transposed].start)

            shares = self._shares(1 if crowded else workers)
            return threads.in_parallel(lambda windows: task(counted(windows)), shares)

    def _shares(self, workers: int) -> list[Iterator[Window]]:
        """A fixed run of windows for each worker, so that sums are always taken in one order."""
        bounds = [self.length * worker // workers for worker in range(workers + 1)]
        return [self._windows(first, stop) for first, stop in pairwise(bounds)]

    def _windows(self, first: int, stop: int) -> Iterator[Window]:
        across, height = slice(0, self.width), self.height
        for start in range(first, stop, height):
            along = slice(start, min(start + height, stop))
            yield (across, along) if self.transposed else (along, across)
