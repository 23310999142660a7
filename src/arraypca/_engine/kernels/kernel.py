"""What a kernel is given, and what it tells the executor about itself."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._backend.space import Array, HostArray, Space

Totals: TypeAlias = tuple[Any, ...]
"""What a run of blocks reduces to."""


class Block(NamedTuple):
    """A window of a matrix, with its values as they are stored: of any type, dense or sparse."""

    values: Array
    rows: slice
    columns: slice
    weights: HostArray | None
    """One for each of its rows, if the rows have weights."""
    transposed: bool
    """Whether the pass goes along the columns. A kernel then works on the transpose."""
    alone: bool
    """Whether its pass has only this worker, whose products may then use the BLAS's threads."""
    scratch: dict[str, Any]
    """Buffers that a kernel may keep from one block of a worker's run to the next."""
    compiled: bool = False
    """Whether it is of a sparse matrix, and of work long enough to repay loading numba."""


class BlockShape(NamedTuple):
    """The blocks on which a kernel runs best."""

    fewest_rows: int
    keeps_sparse: bool
    only_multiplies: bool = False
    """Whether it only takes `block @ matrix`. Tall sparse blocks then lose no digits, and their
    entries may be unsorted or repeated."""


DENSE = BlockShape(
    448, keeps_sparse=False
)  # a BLAS multiplies at most about this many rows at once
PRODUCTS = BlockShape(448, keeps_sparse=True)
THIN_PRODUCTS = BlockShape(128, keeps_sparse=True)  # these wait on memory, so must stay in cache
UNCOPIED = BlockShape(2048, keeps_sparse=True)  # with no copy to keep in cache, taller is better
CODING = BlockShape(2048, keeps_sparse=False)  # which makes a NumPy call for each column


def add(first: Totals, second: Totals, space: Space) -> Totals:
    return tuple(a + b for a, b in zip(first, second, strict=False))  # see `scatter`


def add_all_but_peaks(first: Totals, second: Totals, space: Space) -> Totals:
    """Merge totals of which the last is a maximum."""
    return *add(first[:-1], second[:-1], space), space.xp.maximum(first[-1], second[-1])


@dataclass(frozen=True)
class Reduction:
    """A kernel that reduces blocks to a few arrays, for `Executor.fold`."""

    reduce: Callable[[Iterable[Block], Space], Totals]
    """Reduces one worker's run of blocks."""
    merge: Callable[[Totals, Totals, Space], Totals] = add
    """Joins two runs' results. It changes neither, so that a distributed task can be retried."""
    block_shape: BlockShape = DENSE
    cost: int = 1
    """Multiplications for each cell."""
    state: int = 0
    """Numbers that each worker holds."""
    wide: int = 1
    """Numbers that it works out for each row, if they are more than the row has."""


BlockFunction: TypeAlias = Callable[[Block, HostArray | None], Array]
"""From a block to its rows of the result. It may write them to the second argument, if given."""


@dataclass(frozen=True)
class RowMap:
    """A kernel that gives a row of `width` values for each row, for `map_rows`."""

    bind: Callable[[Space], BlockFunction]
    """Puts the operands in a space, once for a pass."""
    width: int
    block_shape: BlockShape = DENSE
    cost: int = 1
    """Multiplications for each cell."""
    needs: Literal["speed", "precision", "float64"] = "speed"
    """The first space of the ladder, the last that is not slow, or float64 even if on the host."""
    double: bool = False
    """Whether results are float64 even for float32 rows."""
    checked: slice | None = None
    """The columns of the results that show a NaN or an overflow, if not all are needed for that."""
    explain: Callable[[], object] = tuple
    """Called if finite rows give results that are not. It raises if its operands are at fault."""
    overflow: type[Exception] | None = None
    """The error for finite rows whose results are not finite, if those are of no use."""
    dtype: str | None = None
    """The type of the results, if they are codes. Such a kernel leaves a checksum of what it
    read in `scratch["check"]`, as codes cannot show a NaN."""
    at_once: Callable[[Space, Block, Array], bool] | None = None
    """A shortcut for CuPy, which is given one block of all the rows, and a C-ordered matrix for
    the results. It returns whether it wrote them. If not, `bind`'s function does the work."""
