"""The types by which kernels and executors meet: a block, and the two kinds of kernel."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._backend.space import Array, HostArray, Space
from ..statistics.standardizer import Step

Totals: TypeAlias = tuple[Any, ...]
"""The arrays to which a `Reduction` reduces some blocks. Each kernel says what they are."""


@dataclass(slots=True)
class Scratch:
    """What the kernels keep from one of a worker's blocks to the next. None is "not yet"."""

    dense: HostArray | None = None
    """The buffer in which a sparse block is made dense."""
    standardized: HostArray | None = None
    """The buffer in which a NumPy block is standardized."""
    operations: Sequence[Step] | None = None
    """The standardizer's `(operation, vector)` pairs from which `tiled_operations` were made."""
    tiled_operations: Sequence[Step] = ()
    """Those pairs, with each vector repeated `standardize.TILE` times."""
    transposed_basis: Array | None = None
    """A contiguous copy of the basis's transpose, for sparse blocks."""
    bias: Array | None = None
    """The scores of the shift, which `rows.project` may subtract after its product."""
    checksum: Array = None
    """A scalar that is not finite if some value of the last block was not.

    Only a kernel whose results are integer codes sets it, since those cannot show a NaN.
    """


class Block(NamedTuple):
    """A window of a matrix, with its values as they are stored: of any type, dense or sparse."""

    values: Array
    rows: slice
    columns: slice
    """The columns of the whole matrix that the values come from, as `rows` are its rows."""
    weights: HostArray | None
    """A weight for each of the block's rows, or None if the rows have no weights."""
    transposed: bool
    """Whether the pass goes along the columns. A kernel then works on the transpose."""
    alone: bool
    """Whether its pass has only this worker, whose products may then use the BLAS's threads."""
    scratch: Scratch
    """The buffers that all of one worker's blocks share."""
    compiled: bool = False
    """Whether the block is sparse, and its work is long enough to repay loading numba's loops."""


class BlockShape(NamedTuple):
    """The blocks on which a kernel runs best: how tall, and whether sparse ones stay sparse."""

    fewest_rows: int
    """The height that a dense block on the host should reach, even if it then outgrows the cache.
    """
    keeps_sparse: bool
    """Whether the kernel can work on a sparse block without making it dense."""
    only_multiplies: bool = False
    """Whether the kernel only takes `block @ matrix`. Tall sparse blocks then lose no digits, and
    their entries may be unsorted or repeated.
    """


# Each block shape is named after the work of the kernels that use it.
# A BLAS cuts a long sum of products into panels of a few hundred rows, taken here to be at most
# 448. A shorter block updates the whole result more often, and a taller one only uses more cache.
DENSE = BlockShape(448, keeps_sparse=False)
PRODUCTS = BlockShape(448, keeps_sparse=True)
# Products with a thin matrix wait on memory, so their blocks must stay in cache.
THIN_PRODUCTS = BlockShape(128, keeps_sparse=True)
# A kernel that does not copy its blocks has no copy to keep in cache, so taller blocks are better.
UNCOPIED = BlockShape(2048, keeps_sparse=True)
# Coding makes a NumPy call for each column of a block, so taller blocks take fewer calls.
CODING = BlockShape(2048, keeps_sparse=False)


def add(first: Totals, second: Totals, space: Space) -> Totals:
    """Merge two workers' totals by adding them, array by array. `space` is not used.

    If one tuple is longer, its extra arrays are dropped. That happens to `reductions.scatter` on a
    Dask array with both NumPy and CuPy chunks, as only CuPy gives sums of squares unasked. Sums
    that cover only some of the chunks would be wrong, and nothing needs them.
    """
    return tuple(a + b for a, b in zip(first, second, strict=False))


def add_with_maximum_last(first: Totals, second: Totals, space: Space) -> Totals:
    """Merge two workers' totals by adding them, except that the last arrays give their maximum.

    The last array has some largest value for each column, such as its largest absolute value.
    """
    return *add(first[:-1], second[:-1], space), space.xp.maximum(first[-1], second[-1])


@dataclass(frozen=True)
class Reduction:
    """A kernel that reduces blocks to a few arrays, for `Executor.fold`."""

    reduce: Callable[[Iterable[Block], Space], Totals]
    """The function that reduces one worker's consecutive blocks to their totals, in a space."""
    merge: Callable[[Totals, Totals, Space], Totals] = add
    """The function that joins two workers' totals. It changes neither, so Dask can retry it."""
    block_shape: BlockShape = DENSE
    cost: int = 1
    """The multiplications for each cell, from which the executor chooses how many threads to use.
    """
    numbers_held: int = 0
    """How many numbers each worker's totals and buffers hold. It limits the workers if memory is
    short.
    """
    result_width: int = 1
    """How many numbers the kernel makes for each row. If that is more than the row has, dense
    blocks are made shorter.
    """


BlockFunction: TypeAlias = Callable[[Block, HostArray | None], Array]
"""A function that gives a block's rows of the result. It may write them to its second argument."""


def _do_nothing() -> None:
    """Stand in for a callback that is not needed."""


@dataclass(frozen=True)
class RowMap:
    """A kernel that gives a row of `width` values for each row, for `map_rows`."""

    bind: Callable[[Space], BlockFunction]
    """A function that puts the operands in a space, once for a pass, and gives a `BlockFunction`.
    """
    width: int
    block_shape: BlockShape = DENSE
    cost: int = 1
    """The multiplications for each cell, from which the executor chooses how many threads to use.
    """
    needs: Literal["speed", "precision", "float64"] = "speed"
    """Where to compute: in the fastest space of the ladder, in the most precise one that is not
    slow, or in float64 even if that means on the host.
    """
    double: bool = False
    """Whether results are stored as float64 even for float32 rows. `needs` says how to compute."""
    checked_columns: slice | None = None
    """The columns of the results that are enough to show a NaN or an overflow. None means all."""
    check_operands: Callable[[], object] = _do_nothing
    """A function to call if finite rows give a NaN or inf.

    It raises if the operands are at fault. The default does nothing.
    """
    fills_holes: bool = False
    """Whether a NaN in the rows is a hole that the kernel fills. It refuses an infinity itself."""
    overflow_error: type[Exception] | None = None
    """The error to raise if finite rows overflow even in float64. None accepts such results."""
    dtype: str | None = None
    """The type of the results, if they are codes. Such a kernel leaves a checksum of what it
    read in `scratch.checksum`, as codes cannot show a NaN."""
    at_once: Callable[[Space, Block, Array], bool] | None = None
    """A shortcut for CuPy, which is given one block of all the rows, and a C-ordered matrix for
    the results. It returns whether it wrote them. If not, `bind`'s function does the work."""
