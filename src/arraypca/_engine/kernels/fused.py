"""CuPy's shortcuts for standardizing and summing up a block, each in one trip through memory.

Several threads share each column. With n of them, thread i takes every n-th row from row i on, and
that set of rows is called a lane here.
"""

from collections.abc import Sequence
from pathlib import Path

from ..._backend.cuda import cuda_kernels
from ..._backend.cuda.cuda_kernels import c_type
from ..._backend.space import Array, HostArray, Space
from ..statistics.standardizer import Standardizer, Step
from .kernel import Block

_SYMBOLS = {"divide": "/", "subtract": "-", "multiply": "*"}
_THREADS = 2**17  # enough to fill an H100
_FEWEST_ROWS_A_THREAD = 64  # with fewer, the threads' totals would be a large share of the traffic
_MOST_LANES_TO_SUM = 256  # for more, a product with ones is quicker than CuPy's sum
_VECTOR = 4  # cells in one load, where the layout allows it
_HALF_ALIGNMENT = 8  # cells: tensor cores are slow unless lines start on multiples of 16 bytes
_EXTREMES_SOURCE = Path(__file__).with_name("extremes.cu")
_SUMMING_SOURCE = Path(__file__).with_name("standardize_and_sum.cu")

_CENTRE_AND_REACH = """
const ptrdiff_t height = rows.shape()[0], top[] = {0, i};
const T first = rows[top];
T sum = 0;
reach = 0;
#pragma unroll 8
for (ptrdiff_t row = 1; row < height; row++) {
    const ptrdiff_t cell[] = {row, i};
    sum += rows[cell] - first;
    reach = max(reach, abs(rows[cell] - first));
}
centre = first + sum / height;
"""


def standardize(values: Array, operations: Sequence[Step]) -> Array:
    """Apply a standardizer's `operations` to a CuPy matrix in one launch, and give a new matrix.

    Each is a pair such as `("subtract", vector)`, with an entry for each column, and they are
    applied in order. There must be at least one. The vectors are on the GPU, and the result has
    their type.
    """
    formula = "(T)value"
    inputs = ["X value"]
    for index, (name, _) in enumerate(operations):
        formula = f"({formula} {_SYMBOLS[name]} operand{index})"
        inputs.append(f"T operand{index}")
    kernel = cuda_kernels.elementwise("standardize", ", ".join(inputs), "T z", f"z = {formula}")
    operands = [vector for _, vector in operations]
    if _is_column_major(values):
        return kernel(values.T, *(vector[:, None] for vector in operands)).T
    return kernel(values, *operands)


def centre_and_reach(rows: Array, space: Space) -> Array:
    """Give two rows: each column's mean, and its greatest distance from its first value.

    `rows` and the result are CuPy arrays in `space`.
    """
    kernel = cuda_kernels.elementwise(
        "centre_and_reach", "raw T rows", "T centre, T reach", _CENTRE_AND_REACH
    )
    found = space.empty(2, rows.shape[1])
    kernel(rows, found[0], found[1])
    return found


def extremes(values: Array, weights: HostArray | None, space: Space) -> tuple[Array, Array]:
    """Give the least and the greatest value in each column of CuPy `values`, as two vectors.

    The vectors are in `space`, and a NaN makes both NaN. `weights` has one for each row, or is None
    if all rows count. A row of zero weight counts only where it is not finite, so a column in which
    no cell counts gives +inf and -inf.
    """
    on_gpu = None if weights is None else space.float64.put(weights)
    lows, highs = _extremes_of_lanes(values, values, on_gpu, space)
    while len(lows) > 1:
        lows, highs = _extremes_of_lanes(lows, highs, None, space)
    return lows[0], highs[0]


def _extremes_of_lanes(
    lows: Array, highs: Array, weights: Array | None, space: Space
) -> tuple[Array, Array]:
    """Shrink two matrices to fewer rows, keeping the column minima of `lows` and maxima of `highs`.

    Row i of each result covers lane i, which is every n-th row from row i on, for n lanes. So
    calling this again on the results, until one row is left, gives the extremes of the whole
    columns. The two matrices must have the same shape and strides. A row whose entry of `weights`
    is zero counts only where it is not finite, and None counts all rows.
    """
    height, width = lows.shape
    lanes = _count_lanes(height, width)
    found = space.empty(2, lanes, width)
    kernel = cuda_kernels.from_file(
        _EXTREMES_SOURCE, Stored=c_type(lows.dtype), Work=c_type(space.host_dtype)
    )
    source = lows, highs, height, width, *cuda_kernels.steps(lows), weights
    cuda_kernels.launch(kernel, lanes * width, *source, lanes, int(_is_column_major(lows)), found)
    return found[0], found[1]


class Sums:
    """Standardizes CuPy blocks one by one, and adds up their columns in float64 as it does so."""

    def __init__(self, standardizer: Standardizer, space: Space, first: Block) -> None:
        """Make zero totals to suit the `first` block, which is not added. None may be taller."""
        height, width = _oriented(first).shape
        self._space = space
        parts = standardizer.unit, standardizer.shift, standardizer.remainder, standardizer.gain
        self._operands = [None if part is None else space.put(part) for part in parts]
        self._lanes = _count_lanes(height, width // _cells_a_load(_oriented(first)))
        room = space.float64.zeros(2 * self._lanes + 1, width)
        self._totals = room[:-1].reshape(self._lanes, 2 * width)
        self.peaks = room[-1]
        """The largest absolute value in each column, of the blocks that were rounded to float16."""

    def add(self, block: Block, roots: Array | None, dtype: str | None) -> Array:
        """Add a block's weighted column sums and squares to the totals, and return it standardized.

        `roots` are the square roots of its rows' weights, by which the result is multiplied, or
        None for no weights. `dtype` names the result's type, and if it is None the result is None.
        A transposed block is summed and returned as its transpose. A float16 result is rounded at
        random, and updates `peaks`. It may have more rows, which are zero, and more columns, which
        mean nothing.
        """
        values = _oriented(block)
        work = self._space.host_dtype
        height, width = values.shape
        column_major = _is_column_major(values)
        cells_a_load = _cells_a_load(values)
        out = None
        if dtype:
            multiple = _HALF_ALIGNMENT if dtype == "float16" else 1
            shape = height + -height % multiple, width + -width % multiple
            out = self._space.xp.empty(shape, dtype=dtype, order="F" if column_major else "C")
        kernel = cuda_kernels.from_file(
            _SUMMING_SOURCE,
            Stored=c_type(values.dtype),
            Work=c_type(work),
            Multiplied=c_type(dtype or work),
            HALF=int(dtype == "float16"),
            VECTOR=cells_a_load,
            TRANSPOSED=int(block.transposed),
        )
        first_row = block.columns.start if block.transposed else block.rows.start
        operands = self._operands
        if block.transposed:
            operands = [None if part is None else part[block.columns] for part in operands]
        source = values, height, width, *cuda_kernels.steps(values), first_row
        target = (None, height, 0, 0) if out is None else (out, len(out), *cuda_kernels.steps(out))
        sums = self._lanes, int(column_major), self._totals, self.peaks
        threads = self._lanes * width // cells_a_load
        cuda_kernels.launch(kernel, threads, *source, *operands, roots, *target, *sums)
        return out

    def value(self) -> tuple[Array, Array]:
        """Give two float64 vectors on the GPU: each column's weighted sum and sum of squares."""
        if self._lanes <= _MOST_LANES_TO_SUM:
            totals = self._totals.sum(axis=0)
        else:
            totals = self._space.float64.ones(self._lanes) @ self._totals
        sums, squares = totals.reshape(2, -1)
        return sums, squares


def _count_lanes(height: int, threads_a_row: int) -> int:
    """Choose the number n of lanes: the sets of every n-th row, which each get their own threads.

    The matrix has `height` rows, and it takes `threads_a_row` threads to cover one row. The count
    is enough to fill the GPU if the rows allow it. It is at least 1, and whole warps if it reaches
    one.
    """
    lanes = min(_THREADS // threads_a_row, height // _FEWEST_ROWS_A_THREAD)
    return lanes // cuda_kernels.WARP * cuda_kernels.WARP or max(lanes, 1)


def _oriented(block: Block) -> Array:
    """Give the block's values, or their transpose if its pass goes along the columns."""
    return block.values.T if block.transposed else block.values


def _is_column_major(values: Array) -> bool:
    """Tell whether the matrix lies column after column in memory."""
    return abs(values.strides[0]) < abs(values.strides[1])


def _cells_a_load(values: Array) -> int:
    """Give how many neighbouring cells of a row one thread can load at once: 4, or else 1.

    It is 4 only if each row of the CuPy matrix is contiguous, and is made of whole, aligned groups
    of four cells. A GPU refuses a misaligned load.
    """
    row_step, column_step = cuda_kernels.steps(values)
    offsets = values.data.ptr // values.itemsize, row_step, values.shape[1]
    is_aligned = all(offset % _VECTOR == 0 for offset in offsets)
    return _VECTOR if is_aligned and column_step == 1 and not _is_column_major(values) else 1
