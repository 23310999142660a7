"""Cast, shift, scale and weigh a raw block, without touching the matrix that it comes from."""

from collections.abc import Sequence

import numpy as np

from ..._backend import integers
from ..._backend.devices import CuPy
from ..._backend.space import Array, HostArray, Space, to_numpy
from ..._backend.sparse import as_dense, is_sparse
from ..statistics.standardizer import Standardizer, Step
from . import fused
from .kernel import Block, Scratch

TILE = 64
"""NumPy's inner loop is slow on short rows, so this many are taken as one where possible."""
_WIDEST_WORTH_TILING = 128  # columns
_FEWEST_WORTH_TILING = 8 * TILE  # rows


def standardize(block: Block, standardizer: Standardizer, space: Space) -> Array:
    """Give the block shifted, scaled and weighted, as a dense matrix in `space`.

    Each row is multiplied by the square root of its weight, so that its products count that often.
    A transposed block gives its transpose. The result must not be written to, and lasts only until
    the next block is asked for.
    """
    values = densified(block).values
    steps = standardizer.operands(space)
    if block.transposed:
        steps = [(name, vector[block.columns]) for name, vector in steps]
    if must_split(values, standardizer, space):
        rows = in_two_parts(values, steps, space)
    elif space.is_numpy:
        rows = _in_place(to_numpy(values), steps, space, block.scratch)
    elif steps and is_fusable(values, space):
        rows = fused.standardize(values, steps, space)
    else:
        rows = _portable(values, steps, space)
    if block.weights is not None:
        factors = roots(block, space)
        rows = rows * factors
        if not block.weights.all():  # a row of no weight may have overflowed, but a NaN must show
            rows = space.xp.where((factors == 0) & space.xp.isfinite(space.put(values)), 0.0, rows)
    return rows.T if block.transposed else rows


def is_fusable(values: Array, space: Space) -> bool:
    """Tell whether the values are a dense CuPy array in `space`, so that `fused` can take them."""
    return isinstance(space.device, CuPy) and not is_sparse(values) and space.holds(values)


def roots(block: Block, space: Space) -> Array:
    """Give the square root of each row's weight, as a column. Without weights, it holds ones."""
    if block.weights is None:
        return space.ones(block.values.shape[0], 1)
    return space.put(np.sqrt(block.weights)[:, None])


def must_split(values: Array, standardizer: Standardizer, space: Space) -> bool:
    """Tell whether these are long integers that must be shifted before they are rounded to floats.

    Rounding first loses digits only if the shift is beyond the integers that `space` holds. After a
    smaller one, any value that is rounded is still so far from the mean that its rounding does not
    matter.
    """
    return integers.outgrows(values, space) and standardizer.largest_shift * space.eps > 0.5


def densified(block: Block) -> Block:
    """Give the block with dense values. On the host they go to a buffer that stays in cache."""
    values = block.values
    scratch = block.scratch
    if not is_sparse(values):
        return block
    if not isinstance(values.data, np.ndarray):
        return block._replace(values=as_dense(values))
    if scratch.dense is None or scratch.dense.shape != values.shape:
        scratch.dense = np.empty(values.shape, values.dtype)
    return block._replace(values=values.toarray(out=scratch.dense))


def _portable(values: Array, steps: Sequence[Step], space: Space) -> Array:
    """Apply a standardizer's `steps` to the values in `space`, with only the array API."""
    # The first step widens float32 by itself, which saves a trip through memory.
    if not (steps and space.holds(values) and values.dtype == space.xp.float32):
        values = space.put(values)
    for name, vector in steps:
        values = getattr(space.xp, name)(values, vector)
    return values


def in_two_parts(values: Array, steps: Sequence[Step], space: Space) -> Array:
    """Apply a standardizer's `steps` to long integers, without first losing their low digits.

    Each integer is split in two floats, and the low part is added back after the subtraction.
    """
    rows, low = integers.split(values, space)
    for name, vector in steps:
        rows = getattr(space.xp, name)(rows, vector)
        if name == "divide":
            low = low / vector
        elif low is not None:
            rows, low = rows + low, None
    return rows


def _in_place(
    values: HostArray, steps: Sequence[Step], space: Space, scratch: Scratch
) -> HostArray:
    """Apply a standardizer's `steps` to NumPy values, into a buffer that is kept in `scratch`.

    Every block of a run reuses that buffer, which has the block's own layout and stays in cache.
    Values that need no change are returned as they are.
    """
    height, width = values.shape
    same_type = values.dtype == space.host_dtype
    if not steps and same_type and values.flags.forc and values.flags.aligned:
        return values
    rows = scratch.standardized
    if rows is None or rows.shape != values.shape:
        rows = scratch.standardized = np.empty_like(values, space.host_dtype, subok=False)
    target = rows
    if not (steps and same_type):
        rows[...] = values
        values = rows
    narrow = width <= _WIDEST_WORTH_TILING and height >= _FEWEST_WORTH_TILING
    if narrow and height % TILE == 0 and values.flags.c_contiguous and rows.flags.c_contiguous:
        if scratch.steps is not steps:
            scratch.tiled_steps = [(name, np.tile(vector, TILE)) for name, vector in steps]
            scratch.steps = steps
        steps = scratch.tiled_steps
        values, target = values.reshape(-1, TILE * width), rows.reshape(-1, TILE * width)
    for name, vector in steps:
        values = getattr(np, name)(values, vector, target)
    return rows
