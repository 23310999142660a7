"""CuPy's shortcuts for `rows.project` and `rows.restore`, when all the rows are on the GPU.

Each takes the rows in as few products as memory allows, and makes one more trip over the scores. If
a score is not finite, the portable kernel does the work again in blocks, and finds out why.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._backend import linalg
from ..._backend.cuda import cublas, cuda_kernels
from ..._backend.space import Array, HostArray, Space
from ..statistics.standardizer import Standardizer
from . import halves
from .kernel import Block
from .rows import MOST_ROWS_TO_SHIFT
from .standardize import is_fusable, standardize

_ADJUST_SCORES = Path(__file__).with_name("adjust_scores.cu")
_ROWS_A_THREAD = 8  # these rows share one 64-bit division, and their loads are in flight together
_MOST_CELLS = 2**30  # in an operand of one product, well within cuBLAS's 32-bit counts
_MOST_COPIED_BYTES = 2**29  # the same as the largest block of a fit
_ALIGNMENT = 4  # cells: cuBLAS is fastest if float32 rows start on multiples of 16 bytes


class Forward(NamedTuple):
    """The operands, apart from the basis, that take rows to their scores.

    `project` tries three routes in turn. The first needs `gain` and `column_gain` to be None.

    1. 16-bit rows go to tensor cores as they are stored, with `centre` and `allowance`.
    2. Rows of the space's type are multiplied as they are stored, with `centre` and `column_gain`.
    3. Any others, and all rows if `centre` is None, are copied through `standardizer`.
    """

    standardizer: Standardizer
    """The rule that centres and scales the rows, used when they must be copied."""
    gain: Array | None
    """The factor for each component's scores, or None to leave them unscaled."""
    centre: Array | None
    """The mean as one row, if its scores may be subtracted after the product, and otherwise None.

    That is allowed without whitening, if the mean is within a few deviations of zero. The rows then
    need no centred copy.
    """
    column_gain: Array | None
    """The standardizer's factor for each column, or None. With a `centre` it joins the basis."""
    allowance: halves.Allowance
    """The numbers that decide whether tensor cores are accurate enough."""


class Backward(NamedTuple):
    """The operands, apart from the basis, that take scores to rows."""

    gain: Array | None
    """The factor that takes each component's scores to working units, or None if they are in them.
    """
    units: Array | None
    """The size of each column's working unit in the input's units, or None if all are 1."""
    mean_rows: Array
    """The part of the mean that the product adds, padded with zeros by the function `mean_rows`.

    It is all of a mean that is within a few deviations of zero. Of a larger mean it is only the
    standardizer's remainder.
    """
    bias: Array | None
    """Minus the rest of the mean, to be subtracted after the product, or None if there is none.

    Within the product, so large a value could be rounded again for each term.
    """


def applies(block: Block, space: Space) -> bool:
    """Tell whether these shortcuts can take the block: it must be a dense CuPy array in `space`."""
    return is_fusable(block.values, space)


def mean_rows(mean: HostArray, n_components: int) -> HostArray:
    """Give the rows that `restore` puts below the basis: `mean`, and then up to three of zeros.

    The zeros bring the count of all the rows, with the basis's `n_components`, to a multiple of 4.
    """
    rows = np.zeros((_ALIGNMENT - n_components % _ALIGNMENT, len(mean)))
    rows[0] = mean
    return rows


def project(forward: Forward, basis: Array, space: Space, block: Block, out: Array) -> bool:
    """Write the scores of a dense CuPy block to `out`, and return whether all are finite.

    The scores are `Z @ basis.T * forward.gain`, where Z is the standardized block and `basis` has a
    row for each component. `out` is C-ordered, with a row for each row of the block. The block must
    have no weights.
    """
    rows = block.values
    may_stay_as_stored = (
        forward.centre is not None
        and len(rows) > MOST_ROWS_TO_SHIFT
        and cublas.reads_without_copy(rows)
    )
    if may_stay_as_stored and _project_on_tensor_cores(forward, basis, space, rows, out):
        return True
    if may_stay_as_stored and rows.dtype == space.dtype:
        if forward.column_gain is not None:
            basis = basis * forward.column_gain
        bias = linalg.matmul(forward.centre, basis.T)
        for span in _slices(len(rows), _MOST_CELLS // max(basis.shape)):
            linalg.matmul(rows[span], basis.T, out[span])
    else:
        bias = None
        for span in _slices(len(rows), _tallest_copy(rows.shape[1], space)):
            some = block._replace(values=rows[span])
            linalg.matmul(standardize(some, forward.standardizer, space), basis.T, out[span])
    adjuster = _Adjuster(space)
    adjuster.write(out, out, bias, forward.gain)
    return adjuster.all_within_bound()


def _project_on_tensor_cores(
    forward: Forward, basis: Array, space: Space, rows: Array, out: Array
) -> bool:
    """Write `(rows - forward.centre) @ basis.T` to `out` with tensor cores. Return True on success.

    It gives False if the rows are not 16-bit floats, if `forward` has any gain, if the product is
    too small to repay it, or if a score is not finite or could be too inaccurate. `out` may then
    hold anything, and the caller must compute the scores in another way.
    """
    split = halves.split_for(rows, basis, forward.allowance, space)
    if split is None or forward.gain is not None or forward.column_gain is not None:
        return False
    score_limit = halves.score_limit(rows, forward.allowance, space)
    if not forward.allowance.admits_usual_scores(score_limit):
        return False
    parts = halves.split_basis(basis, split, rows, space)
    bias = linalg.matmul(forward.centre, basis.T)
    adjuster = _Adjuster(space, score_limit)
    tallest = min(_tallest_copy(len(parts), space), _MOST_CELLS // rows.shape[1])
    for span in _slices(len(rows), tallest):
        (products,) = space.device.multiply_runs(rows[span].T, parts.T, 1)
        adjuster.write(products, out[span], bias, None, split)
        del products  # so that the next rows can have its memory
    return adjuster.all_within_bound()


def restore(backward: Backward, basis: Array, space: Space, block: Block, out: Array) -> bool:
    """Reconstruct rows from a block of scores, into `out`. Return whether the rows can be trusted.

    The rows are `(scores * gain) @ (basis * units) + mean`, with the operands of `backward`. They
    cannot be trusted if a score is not finite, or is so large that the product could overflow. A
    small mean joins the basis, and a column of ones the scores, so that the product adds it.
    """
    if backward.units is not None:
        basis = basis * backward.units
    basis = space.xp.concat([basis, backward.mean_rows])
    # The squares of the units are in range, so sums of their products with such scores are too.
    adjuster = _Adjuster(space, math.sqrt(space.finfo.max) / len(basis))
    tallest = min(_tallest_copy(len(basis), space), _MOST_CELLS // basis.shape[1])
    for span in _slices(len(out), tallest):
        scores = space.put(block.values[span])
        extended = space.empty(len(scores), len(basis))
        adjuster.write(scores, extended, None, backward.gain)
        linalg.matmul(extended, basis, out[span])
    if backward.bias is not None:
        adjuster.write(out, out, backward.bias, None)
    return adjuster.all_within_bound()


class _Adjuster:
    """Shifts and scales a matrix on the GPU, and notes if any result exceeds `bound` in size."""

    def __init__(self, space: Space, bound: float = math.inf) -> None:
        work = cuda_kernels.c_type(space.host_dtype)
        self._kernel = cuda_kernels.from_file(_ADJUST_SCORES, Work=work, ROWS=_ROWS_A_THREAD)
        self._bound = min(bound, float(space.finfo.max))
        self._is_out_of_bounds = space.xp.zeros((), dtype="int32")

    def write(
        self,
        source: Array,
        target: Array,
        bias: Array | None,
        gain: Array | None,
        split: halves.Split = halves.WHOLE,
    ) -> None:
        """Write `(source - bias) * gain` to C-ordered `target`, and ones to any further columns.

        `bias` and `gain` have an entry for each column, or are None to do nothing. If `split` has
        several parts, `source` holds that many matrices side by side, and their sum with the
        split's weights takes its place in the formula. Otherwise `source` may be `target` itself. A
        result that is out of bounds or NaN is noted for `all_within_bound`.
        """
        height = len(source)
        width = source.shape[1] // split.parts
        threads = -(-height // _ROWS_A_THREAD) * target.shape[1]
        reading = source, *cuda_kernels.steps(source), height, width, *split
        writing = target, target.shape[1], self._bound, self._is_out_of_bounds
        cuda_kernels.launch(self._kernel, threads, *reading, bias, gain, *writing)

    def all_within_bound(self) -> bool:
        """Tell whether every value written so far was finite and within the bound."""
        return not self._is_out_of_bounds.get()


def _tallest_copy(width: int, space: Space) -> int:
    """Give the most rows of this `width` that a temporary copy may have."""
    return _MOST_COPIED_BYTES // (width * space.host_dtype.itemsize)


def _slices(height: int, tallest: int) -> Iterator[slice]:
    """Cut `height` rows into consecutive slices of `tallest` rows, or of one if that is 0."""
    length = max(tallest, 1)
    return (slice(start, start + length) for start in range(0, height, length))
