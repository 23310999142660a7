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
"""The longest run on the host: a BLAS adds at most this many terms, one after another, to one sum.

`RUN` is the corresponding limit on any other device.
"""

# The sizes below are judgements. A taller block spreads the fixed cost of each call over more rows,
# but takes more memory and may outgrow the cache.
_FEWEST_ROWS = 16  # in a block or for a worker, however wide they are
_CACHED_BYTES = 2**19  # about half of a core's L2 cache
_TALLEST_ON_A_CPU = 2**14  # a dense block's rows, whose products are summed before float64 is used
# A sparse block needs enough stored entries to outweigh the dense result that it adds to a total.
_SPARSE_ENTRIES_ON_A_GPU = 2**24
_SPARSE_ENTRIES_ON_A_CPU = 2**17
_SPARSE_ENTRIES_PER_COLUMN = 8  # on a CPU, as that dense result grows with the width
_TALLEST_SPARSE = 2**16  # rows, which bounds a block's dense products if it is nearly empty
# A sparse product adds up each column of a block in one run, so a taller block needs float64.
_LONGEST_SPARSE_RUN = 1024
_CELLS_TO_FILL_A_RUN = 2**24  # the most cells in a block that is raised to one such run
# Sparse blocks keep means of up to one standard deviation, which can double a sum of squares.
_SPARSE_DRIFT_FACTOR = 2
_LEAST_DRIFT = 8  # in eps: an allowance for the roundings that even a short sum's terms carry

# The free memory, in standardized copies of the data, that it takes to keep one such copy on a GPU.
# Without weights that is the copy and a margin. Weighing the rows makes temporaries of its size.
_ROOM_FOR_A_COPY = 1.5
_ROOM_FOR_A_WEIGHTED_COPY = 4

_COST_OF_READING = 16  # multiplications that take as long as fetching and shifting one cell
_QUIET_SECONDS = 1  # how long a pass over files runs before its progress bar appears


def drift(run: int, space: Space) -> float:
    """Give the worst relative error of a sum in `space` that adds `run` terms one after another.

    A longer sum is made of such runs. Rounding errors usually cancel, to about one eps. With
    repeated values, zeros or heavy tails they all lean one way: each addition then loses about a
    quarter of an eps of the sum so far.
    """
    return max(run / 4, _LEAST_DRIFT) * space.eps


def worst_sparse_drift(n_rows: int, space: Space) -> float:
    """Give the worst relative error of a sparse pass over `n_rows` rows in `space`, at any density.

    In float32 only short blocks count, since taller ones are summed in float64.
    """
    longest_run = _TALLEST_SPARSE if space.double else _LONGEST_SPARSE_RUN
    return _SPARSE_DRIFT_FACTOR * drift(min(longest_run, n_rows), space)


class Blocking(NamedTuple):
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
    """Whether the card is much slower in float64 than in float32."""
    has_tensor_cores: bool
    rates: Rates
    """The speeds of the card in float32."""


@dataclass(frozen=True)
class Executor:
    """Cuts a dataset into blocks, and runs a kernel over them on one or more threads."""

    block_bytes: int = 2**24
    """The most bytes that a standardized block may take."""
    roomy: bool = True
    """Whether a call may hold large copies. It is False once the GPU has run out of memory."""

    def remote_gpu(self, data: Dataset) -> RemoteGpu | None:
        """Describe the GPU of the Dask workers that multiply `data`. A local pass gives None."""
        return None

    def may_hold_whole(self, data: Dataset, space: Space) -> bool:
        """Tell whether a standardized copy of all of `data` may stay on a GPU between passes.

        It may if `space` is on a GPU, the rows are dense and already stay there, and the copy fits
        in the free memory, which has not run out in this call.
        """
        if not (space.is_gpu and self.roomy and data.stays_on_gpu and data.density is None):
            return False
        n_bytes = data.shape[0] * data.shape[1] * space.host_dtype.itemsize
        copies = _ROOM_FOR_A_COPY if data.weights is None else _ROOM_FOR_A_WEIGHTED_COPY
        return memory.fits(copies * n_bytes, space)

    def blocking(
        self,
        data: Dataset,
        block_shape: BlockShape,
        space: Space,
        transposed: bool = False,
        result_width: int = 1,
    ) -> Blocking:
        """Choose the number of rows in each block of a pass over `data`, and its precision.

        The result has the space to compute in, that height, and the worst relative error of the
        pass's sums. The space is `space`, or its device's float64 for tall sparse blocks.
        `result_width` is the number of values that the kernel makes for each row, which limits a
        dense block's height if it is more than the row's own width. With `transposed`, the pass
        goes along the columns, which take the place of the rows.
        """
        length, width = data.shape[::-1] if transposed else data.shape
        if data.density is not None and block_shape.keeps_sparse:
            return _sparse_blocking(length, width, data.density, block_shape, space)
        row_bytes = max(width, result_width, 1) * space.host_dtype.itemsize
        height = max(self.block_bytes // row_bytes, _FEWEST_ROWS)
        run = height  # unless the products below cut a block's sums into shorter runs
        if space.device.needs_workers:  # a block should stay in cache, yet keep the BLAS busy
            cached_rows = _CACHED_BYTES // row_bytes // TILE * TILE
            height = min(height, max(cached_rows, block_shape.fewest_rows))
            run = BLAS_RUN
        elif not space.double:
            height = height // RUN * RUN or height  # whole runs, if there is room for one
            run = RUN
        if not space.is_gpu:
            height = min(height, _TALLEST_ON_A_CPU)
        return Blocking(space, height, drift(min(run, length), space))

    def fold(
        self, data: Dataset, kernel: Reduction, space: Space, transposed: bool = False
    ) -> Totals:
        """Reduce all the blocks of `data` with the kernel in `space`, and give its totals.

        The totals are the tuple of arrays that the kernel makes, such as column sums. Each worker
        reduces some consecutive blocks, and their totals are merged in the rows' order. With
        `transposed`, the pass goes along the columns, which take the place of the rows. Tall sparse
        blocks are reduced in float64, whatever the precision of `space`: see `blocking`.
        """
        space, height, _ = self.blocking(
            data, kernel.block_shape, space, transposed, kernel.result_width
        )
        workers = _count_workers(data, kernel.cost, space, transposed)
        if isinstance(kernel, Factoring):
            workers = kernel.useful_workers(data.shape[0], data.shape[1], workers)
        # Each further worker needs room for twice its totals and buffers, at 8 bytes a number.
        while workers > 1 and not memory.fits(2 * 8 * kernel.numbers_held * (workers - 1)):
            workers -= 1
        with _blocks_by_worker(data, kernel.block_shape, height, workers, transposed) as blocks:
            parts = threads.in_parallel(kernel.reduce, blocks, space)
        return merged(parts, kernel, space)

    def map(
        self, data: Dataset, kernel: RowMap, space: Space, output: Output, transposed: bool = False
    ) -> bool:
        """Run the kernel in `space` on every block of `data`, and write its rows to `output`.

        Return True if the results are all finite, which shows that the data had no NaN or infinity.
        Results with no columns show nothing, and so give False. With `transposed`, the pass goes
        along the columns, and `output` gets a row for each column. Tall sparse blocks may be
        computed in float64, whatever the precision of `space`: see `blocking`.
        """
        space, height, _ = self.blocking(data, kernel.block_shape, space, transposed, kernel.width)
        write = partial(_write_blocks, kernel, kernel.bind(space), output, data.first_row)
        workers = _count_workers(data, kernel.cost, space, transposed)
        with _blocks_by_worker(data, kernel.block_shape, height, workers, transposed) as blocks:
            checksums = threads.in_parallel(write, blocks, space)
        return math.isfinite(sum(checksums)) and kernel.width > 0


LOCAL = Executor()
"""The executor for a dataset that this process can read."""


def _sparse_blocking(
    length: int, width: int, density: float, block_shape: BlockShape, space: Space
) -> Blocking:
    """Choose the space and the block height of a pass in sparse blocks, and give its drift too.

    The matrix has `length` rows of `width` cells, and stores the fraction `density` of them. The
    pass moves from `space` to its device's finest precision if its blocks are too tall for float32
    sums. On the host it never does so for a kernel whose `block_shape.only_multiplies`.

    For example, a host block of 20,000 columns needs 160,000 entries. At a density of 0.1% those
    take 8,000 rows, which is over 1,024, so the pass is in float64.
    """
    if space.is_gpu:
        entries = _SPARSE_ENTRIES_ON_A_GPU
    else:
        entries = max(_SPARSE_ENTRIES_ON_A_CPU, _SPARSE_ENTRIES_PER_COLUMN * width)
    entries_per_row = max(density * width, 1e-9)  # never zero
    height = int(min(entries / entries_per_row, _TALLEST_SPARSE))
    least_height = min(_LONGEST_SPARSE_RUN, _CELLS_TO_FILL_A_RUN // max(width, 1))
    height = max(height, least_height, _FEWEST_ROWS)
    if block_shape.only_multiplies and not space.is_gpu:
        # Such a kernel's sums go along each row, in runs, so the height does not lengthen them.
        return Blocking(space, height, _SPARSE_DRIFT_FACTOR * drift(RUN, space))
    if height > _LONGEST_SPARSE_RUN:
        space = space.ladder[-1]
    return Blocking(space, height, _SPARSE_DRIFT_FACTOR * drift(min(height, length), space))


def _write_blocks(
    kernel: RowMap,
    function: BlockFunction,
    output: Output,
    first_row: int,
    blocks: Iterator[Block],
    space: Space,
) -> Any:
    """Call `function` on each of one worker's blocks, and write the rows that it gives to `output`.

    `function` is what `kernel.bind(space)` gave. `first_row` is the number that the blocks give to
    the top row of `output`: 0, except in a chunk of a Dask array. Return a scalar that is NaN or
    infinite if any result was. If the results are integer codes, it is so if any input value was.
    """
    total = 0.0
    for block in blocks:
        rows = block.columns if block.transposed else block.rows
        if first_row:
            rows = slice(rows.start - first_row, rows.stop - first_row)
        room = output.room(rows, space)
        values = function(block, room)
        if kernel.dtype is None:  # floats, which are cheap to check while they are in cache
            total += checksum(
                values[:, kernel.checked_columns] if kernel.checked_columns else values, space
            )
        else:  # integer codes, whose kernel leaves a checksum of this one block's input
            total += block.scratch.checksum
        if values is not room:
            output.write(rows, values)
    return total


def _viewed_for(block_shape: BlockShape, data: Dataset) -> Dataset:
    """Give the same matrix as `data`, with its sparse blocks in the form that a kernel asks for.

    They may be unsorted if `block_shape.only_multiplies`. Unless `block_shape.keeps_sparse`, those
    on a GPU are made dense. A dense dataset is returned as it is.
    """
    if block_shape.only_multiplies:
        return data.in_stored_order()
    return data if block_shape.keeps_sparse else data.in_dense_blocks()


def _count_workers(data: Dataset, cost: int, space: Space, transposed: bool) -> int:
    """Choose the number of threads for a pass that takes `cost` multiplications for each cell.

    It is 1 for small data, and if the device of `space` runs in parallel by itself, as a GPU does.
    It is never above the BLAS's thread limit. The threads divide the rows among them, or the
    columns if `transposed`. Every cell counts as work, even one that a sparse block leaves out.
    """
    if not space.device.needs_workers:
        return 1
    flops = 2 * data.shape[0] * data.shape[1] * (cost + _COST_OF_READING)
    length = data.shape[1 if transposed else 0]
    return min(threads.useful_threads(flops), length // _FEWEST_ROWS + 1)


def _blocks_by_worker(
    data: Dataset, block_shape: BlockShape, height: int, workers: int, transposed: bool
) -> AbstractContextManager[list[Iterator[Block]]]:
    """Divide the rows evenly among the workers, and give a context with each one's blocks.

    The context's value is a list with an iterator for each worker, in the rows' order. That
    division is fixed, so that sums always have one order. Blocks have up to `height` rows, and
    `block_shape` only says whether sparse ones stay sparse and sorted. With `transposed`, the
    columns take the place of the rows. A pass over files shows its progress within the context.
    """
    data = _viewed_for(block_shape, data)
    length = data.shape[1 if transposed else 0]
    spans = threads.even_slices(length, workers) if workers > 1 else [slice(0, length)]
    by_worker = [data.blocks(span.start, span.stop, height, transposed) for span in spans]
    return _with_progress(by_worker, length) if data.on_disk else nullcontext(by_worker)


@contextmanager
def _with_progress(
    by_worker: list[Iterator[Block]], n_rows: int
) -> Iterator[list[Iterator[Block]]]:
    """Wrap each worker's iterator of blocks so that it advances one progress bar, of `n_rows`.

    The context's value is the list of wrapped iterators, and the bar is erased when it ends.
    """
    # The bar shows only if standard error is a terminal, and the pass turns out to be long.
    style: Any = {"unit": " rows", "unit_scale": True, "leave": False, "disable": None}
    with tqdm(total=n_rows, delay=_QUIET_SECONDS, **style) as bar:
        yield [_advancing(blocks, bar) for blocks in by_worker]


def _advancing(blocks: Iterator[Block], bar: Any) -> Iterator[Block]:
    """Yield the blocks, and advance the progress bar by the rows of each."""
    for block in blocks:
        yield block
        bar.update(block.values.shape[0])
