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
from .rows import FEWEST_WORTH_A_BIAS
from .standardize import is_fusable, standardize

_ADJUST_SCORES = Path(__file__).with_name("adjust_scores.cu")
_ROWS_A_THREAD = 8  # these rows share one 64-bit division, and their loads are in flight together
_MOST_CELLS = 2**30  # in an operand of one product, well within cuBLAS's 32-bit counts
_MOST_COPIED_BYTES = 2**29  # the same as the largest block of a fit
_ALIGNMENT = 4  # cells: cuBLAS is fastest if float32 rows start on multiples of 16 bytes


class Forward(NamedTuple):
    """The operands, apart from the basis, that take rows to their scores."""

    standardizer: Standardizer
    gain: Array | None
    """The factor for each component's scores, or None to leave them unscaled."""
    centre: Array | None
    """The mean as one row, if it is so small that it may be taken off the scores."""
    column_gain: Array | None
    """The standardizer's gain, which is all that it does apart from subtracting the `centre`."""
    allowance: halves.Allowance


class Backward(NamedTuple):
    """The operands, apart from the basis, that take scores to rows."""

    gain: Array | None
    """The factor that takes each component's scores to working units, or None if they are in them.
    """
    units: Array | None
    """The size of each column's working unit in the input's units, or None if all are 1."""
    mean_rows: Array
    """The small part of the mean, padded with rows of zeros by the function `mean_rows`."""
    bias: Array | None
    """Minus the rest of the mean, which a product could round again for each of its terms."""


def applies(block: Block, space: Space) -> bool:
    """Tell whether these shortcuts can take the block: it must be a dense CuPy array in `space`."""
    return is_fusable(block.values, space)


def mean_rows(mean: HostArray, n_components: int) -> HostArray:
    """Give the rows that join the basis in `restore`: the mean, and then zeros for alignment."""
    rows = np.zeros((_ALIGNMENT - n_components % _ALIGNMENT, len(mean)))
    rows[0] = mean
    return rows


def project(forward: Forward, basis: Array, space: Space, block: Block, out: Array) -> bool:
    """Write the block's scores along the rows of `basis` to `out`.

    Return whether all are finite.
    """
    rows = block.values
    may_stay_as_stored = (
        forward.centre is not None
        and len(rows) > FEWEST_WORTH_A_BIAS
        and cublas.takes_as_it_is(rows)
    )
    if may_stay_as_stored and _project_on_tensor_cores(forward, basis, space, rows, out):
        return True
    if may_stay_as_stored and rows.dtype == space.dtype:
        if forward.column_gain is not None:
            basis = basis * forward.column_gain
        bias = linalg.matmul(forward.centre, basis.T)
        for run in _runs(len(rows), _MOST_CELLS // max(basis.shape)):
            linalg.matmul(rows[run], basis.T, out[run])
    else:
        bias = None
        for run in _runs(len(rows), _tallest_copy(rows.shape[1], space)):
            some = block._replace(values=rows[run])
            linalg.matmul(standardize(some, forward.standardizer, space), basis.T, out[run])
    adjuster = _Adjuster(space)
    adjuster.write(out, out, bias, forward.gain)
    return adjuster.all_within_bound()


def _project_on_tensor_cores(
    forward: Forward, basis: Array, space: Space, rows: Array, out: Array
) -> bool:
    """Write the scores of 16-bit rows to `out` with tensor cores, if that is accurate enough.

    Return True if it was. After False, the caller must compute the scores in another way.
    """
    split = halves.split_for(rows, basis, forward.allowance, space)
    if split is None or forward.gain is not None or forward.column_gain is not None:
        return False
    largest_score = halves.largest_score(rows, forward.allowance, space)
    if not forward.allowance.admits_usual_scores(largest_score):
        return False
    parts = halves.split_basis(basis, split, rows, space)
    bias = linalg.matmul(forward.centre, basis.T)
    adjuster = _Adjuster(space, largest_score)
    tallest = min(_tallest_copy(len(parts), space), _MOST_CELLS // rows.shape[1])
    for run in _runs(len(rows), tallest):
        (products,) = space.device.multiply_runs(rows[run].T, parts.T, 1)
        adjuster.write(products, out[run], bias, None, split)
        del products  # so that the next run can have its memory
    return adjuster.all_within_bound()


def restore(backward: Backward, basis: Array, space: Space, block: Block, out: Array) -> bool:
    """Reconstruct rows from a block of scores, into `out`. Return whether the rows can be trusted.

    They cannot if a score is not finite, or is so large that the product could overflow. A small
    mean joins the basis, and a column of ones the scores, so that the product adds it.
    """
    if backward.units is not None:
        basis = basis * backward.units
    basis = space.xp.concat([basis, backward.mean_rows])
    # The squares of the units are in range, so sums of their products with such scores are too.
    adjuster = _Adjuster(space, math.sqrt(space.finfo.max) / len(basis))
    tallest = min(_tallest_copy(len(basis), space), _MOST_CELLS // basis.shape[1])
    for run in _runs(len(out), tallest):
        scores = space.put(block.values[run])
        extended = space.empty(len(scores), len(basis))
        adjuster.write(scores, extended, None, backward.gain)
        linalg.matmul(extended, basis, out[run])
    if backward.bias is not None:
        adjuster.write(out, out, backward.bias, None)
    return adjuster.all_within_bound()


class _Adjuster:
    """Shifts and scales scores with `adjust_scores.cu`, and notes any that exceeds `bound`."""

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

        If `source` is `split`, its parts are side by side.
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


def _runs(height: int, tallest: int) -> Iterator[slice]:
    """Cut `height` rows into consecutive slices of at most `tallest` rows, but at least one."""
    step = max(tallest, 1)
    return (slice(start, start + step) for start in range(0, height, step))
