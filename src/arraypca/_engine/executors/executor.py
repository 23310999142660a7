"""Fold and map over the blocks of a dataset in this process.

Small data takes the same code as large: it is one block, on one worker, in the caller's thread.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from ..._backend import memory
from ..._backend.cpu import threads
from ..._backend.linalg import RUN
from ..._backend.output import Output
from ..._backend.rates import Rates
from ..._backend.space import Space
from ..datasets import Dataset
from ..kernels.kernel import Block, BlockFunction, BlockShape, Reduction, RowMap, Totals
from ..kernels.reductions import Factoring
from ..kernels.rows import checksum
from ..kernels.standardize import TILE
from .merging import merged

BLAS_RUN = 512
"""A BLAS on the host adds up at most this many terms in one run."""

_CACHED_BYTES = 2**19  # about half of a core's L2 cache
_TALLEST_ON_A_CPU = 2**14  # the most rows in a dense block
_LONGEST_SPARSE_RUN = 1024  # a sparse product adds up each column of a block in one run
_COST_OF_READING = 16  # multiplications that take as long as fetching and shifting one cell
_QUIET_SECONDS = 1  # how long a pass over files runs before its progress bar appears


def drift(run: int, space: Space) -> float:
    """Give the worst relative error of a sum that is taken in runs of `run` terms.

    Rounding errors usually cancel, to about one eps. With repeated values, zeros or heavy tails
    they all lean one way: each addition then loses about a quarter of an eps of the sum so far.
    """
    return max(run / 4, 8) * space.eps


class Layout(NamedTuple):
    """How one pass is cut into blocks."""

    space: Space
    """The space in which the pass computes, which may be more precise than was asked for."""
    height: int
    """The number of rows in a block."""
    drift: float
    """The worst relative error of the pass's sums."""


class RemoteGpu(NamedTuple):
    """The facts about another process's GPU that are needed to choose a plan."""

    slow_at_double: bool
    has_tensor_cores: bool
    rates: Rates
    """The speeds of the card in float32."""


@dataclass(frozen=True)
class Executor:
    """Cuts a dataset into blocks, and runs a kernel over them on one or more threads.

    In a method that is given `transposed`, the columns take the place of the rows.
    """

    block_bytes: int = 2**24
    """The most bytes that a standardized block may take."""
    roomy: bool = True
    """Whether memory is plentiful. It is False once the device has run out."""

    def remote_gpu(self, data: Dataset) -> RemoteGpu | None:
        """Describe the GPU of the Dask workers that multiply these rows.

        A local pass gives None.
        """
        return None

    def may_hold_whole(self, data: Dataset, space: Space) -> bool:
        """Tell whether a standardized copy of a dense matrix may stay on a GPU between passes."""
        if not (space.is_gpu and self.roomy and data.stays_on_gpu and data.density is None):
            return False
        n_bytes = data.shape[0] * data.shape[1] * space.host_dtype.itemsize
        copies = 1.5 if data.weights is None else 4  # counting the temporary copies
        return memory.fits(copies * n_bytes, space)

    def layout(
        self,
        data: Dataset,
        block_shape: BlockShape,
        space: Space,
        transposed: bool = False,
        wide: int = 1,
    ) -> Layout:
        """Choose the height of a pass's blocks and its space, and give the drift that follows.

        `wide` is the number of values that the kernel makes for each row. It limits the height if
        it is more than the row's own width.
        """
        length, width = data.shape[::-1] if transposed else data.shape
        if data.density is not None and block_shape.keeps_sparse:
            # Enough entries to outweigh the dense result that each block adds to a total.
            entries = 2**24 if space.is_gpu else max(2**17, 8 * width)
            height = int(min(entries / max(data.density * width, 1e-9), 2**16))
            height = max(height, min(_LONGEST_SPARSE_RUN, 2**24 // max(width, 1)), 16)
            if block_shape.only_multiplies and not space.is_gpu:  # SciPy takes each row in runs
                return Layout(space, height, 2 * drift(RUN, space))
            space = space if height <= _LONGEST_SPARSE_RUN else space.ladder[-1]
            return Layout(space, height, 2 * drift(min(height, length), space))
        row_bytes = max(width, wide, 1) * space.host_dtype.itemsize
        height = run = max(self.block_bytes // row_bytes, 16)
        if space.device.needs_workers:  # a block should stay in cache, yet keep the BLAS busy
            cached_rows = _CACHED_BYTES // row_bytes // TILE * TILE
            height = min(height, max(cached_rows, block_shape.fewest_rows))
            run = BLAS_RUN
        elif not space.double:
            height = height // RUN * RUN or height
            run = RUN
        if not space.is_gpu:
            height = min(height, _TALLEST_ON_A_CPU)
        return Layout(space, height, drift(min(run, length), space))

    def fold(
        self, data: Dataset, kernel: Reduction, space: Space, transposed: bool = False
    ) -> Totals:
        """Reduce all the blocks of `data` with the kernel, and give its totals.

        Each worker reduces one run of blocks, and their results are merged in the rows' order.
        """
        space, height, _ = self.layout(data, kernel.block_shape, space, transposed, kernel.wide)
        workers = _count_workers(data, kernel.cost, space, transposed)
        if isinstance(kernel, Factoring):
            workers = kernel.useful_workers(data.shape[0], data.shape[1], workers)
        # Each further worker needs room for two copies of its state, at 8 bytes a number.
        while workers > 1 and not memory.fits(2 * 8 * kernel.state * (workers - 1)):
            workers -= 1
        with _shares(data, kernel.block_shape, height, workers, transposed) as shares:
            parts = threads.in_parallel(kernel.reduce, shares, space)
        return merged(parts, kernel, space)

    def map(
        self, data: Dataset, kernel: RowMap, space: Space, output: Output, transposed: bool = False
    ) -> bool:
        """Run the kernel on every block, and write its rows to `output`.

        Return True if the results have at least one column, and are all finite.
        """
        space, height, _ = self.layout(data, kernel.block_shape, space, transposed, kernel.width)
        write = partial(_write_blocks, kernel, kernel.bind(space), output, data.first_row)
        workers = _count_workers(data, kernel.cost, space, transposed)
        with _shares(data, kernel.block_shape, height, workers, transposed) as shares:
            checksums = threads.in_parallel(write, shares, space)
        return math.isfinite(sum(checksums)) and kernel.width > 0


LOCAL = Executor()


def _write_blocks(
    kernel: RowMap,
    function: BlockFunction,
    output: Output,
    first_row: int,
    blocks: Iterator[Block],
    space: Space,
) -> Any:
    """Write one worker's rows of the results, which the kernel's bound `function` gives.

    Return a checksum that is not finite if some result was not.
    """
    total = 0.0
    for block in blocks:
        rows = block.columns if block.transposed else block.rows
        if first_row:
            rows = slice(rows.start - first_row, rows.stop - first_row)
        room = output.room(rows, space)
        values = function(block, room)
        if kernel.dtype is None:  # the check is cheap while the values are in cache
            total += checksum(values[:, kernel.checked] if kernel.checked else values, space)
        else:
            total += block.scratch.checksum
        if values is not room:
            output.write(rows, values)
    return total


def _viewed_for(block_shape: BlockShape, data: Dataset) -> Dataset:
    """Give a view of `data` whose blocks are dense, sparse or unsorted, as `block_shape` asks."""
    if block_shape.only_multiplies:
        return data.in_stored_order()
    return data if block_shape.keeps_sparse else data.in_dense_blocks()


def _count_workers(data: Dataset, cost: int, space: Space, transposed: bool) -> int:
    """Count the threads that a pass can use, if it takes `cost` multiplications for each cell."""
    if not space.device.needs_workers:
        return 1
    flops = 2 * data.shape[0] * data.shape[1] * (cost + _COST_OF_READING)
    return min(threads.useful_threads(flops), data.shape[transposed] // 16 + 1)


def _shares(
    data: Dataset, block_shape: BlockShape, height: int, workers: int, transposed: bool
) -> AbstractContextManager[list[Iterator[Block]]]:
    """Share the rows among the workers, and give a context that holds each worker's blocks.

    The shares are fixed, so that sums always have one order. A pass over files shows its progress
    for as long as the context lasts.
    """
    data = _viewed_for(block_shape, data)
    length = data.shape[transposed]
    runs = threads.even_runs(length, workers) if workers > 1 else [slice(0, length)]
    shares = [data.blocks(run.start, run.stop, height, transposed) for run in runs]
    return _with_progress(shares, length) if data.on_disk else nullcontext(shares)


@contextmanager
def _with_progress(shares: list[Iterator[Block]], n_rows: int) -> Iterator[list[Iterator[Block]]]:
    """Give the same shares, with a progress bar that counts the rows that are taken from them."""
    # The bar shows only if standard error is a terminal, and the pass turns out to be long.
    style: Any = {"unit": " rows", "unit_scale": True, "leave": False, "disable": None}
    with tqdm(total=n_rows, delay=_QUIET_SECONDS, **style) as bar:
        yield [_counted(share, bar) for share in shares]


def _counted(blocks: Iterator[Block], bar: Any) -> Iterator[Block]:
    """Yield the blocks, and advance the progress bar by the rows of each."""
    for block in blocks:
        yield block
        bar.update(block.values.shape[0])
