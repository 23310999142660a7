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
"""The rows in a tile: neighbouring rows that are viewed as one long row, where that is possible.

NumPy's inner loop is slow on short rows.
"""
# Wider rows already repay the start of NumPy's inner loop. Fewer rows would not repay making the
# repeated vectors, each of which is as large as a tile.
_WIDEST_WORTH_TILING = 128  # columns
_FEWEST_WORTH_TILING = 8 * TILE  # rows


def standardize(block: Block, standardizer: Standardizer, space: Space) -> Array:
    """Give the block shifted, scaled and weighted, as a dense matrix in `space`.

    Each row is multiplied by the square root of its weight, so that its products count that often.
    A transposed block gives its transpose. The result must not be written to, and lasts only until
    the next block is asked for.
    """
    values = densified(block).values
    operations = standardizer.operands(space)
    if block.transposed:
        operations = [(name, vector[block.columns]) for name, vector in operations]
    if must_split(values, standardizer, space):
        rows = in_two_parts(values, operations, space)
    elif space.is_numpy:
        rows = _into_scratch(to_numpy(values), operations, space, block.scratch)
    elif operations and is_fusable(values, space):
        rows = fused.standardize(values, operations)
    else:
        rows = _portable(values, operations, space)
    if block.weights is not None:
        factors = roots(block, space)
        rows = rows * factors
        if not block.weights.all():  # a row of no weight may have overflowed, but a NaN must show
            rows = space.xp.where((factors == 0) & space.xp.isfinite(space.put(values)), 0.0, rows)
    return rows.T if block.transposed else rows


def is_fusable(values: Array, space: Space) -> bool:
    """Tell whether the values are a dense CuPy array on the GPU of `space`.

    Only then can one of our CUDA kernels standardize them as it reads them.
    """
    return isinstance(space.device, CuPy) and not is_sparse(values) and space.holds(values)


def roots(block: Block, space: Space) -> Array:
    """Give the square root of each row's weight, as a column. Without weights, it holds ones."""
    if block.weights is None:
        return space.ones(block.values.shape[0], 1)
    return space.put(np.sqrt(block.weights)[:, None])


def must_split(values: Array, standardizer: Standardizer, space: Space) -> bool:
    """Tell whether these values would lose digits if they were cast to `space` and then shifted.

    That is so if their type has more digits than its floats, as int64 has, and the standardizer's
    shift is beyond the integers that those floats hold exactly. They then need `in_two_parts`.
    After a smaller shift, any value that is rounded is still so far from the mean that its rounding
    does not matter.
    """
    return integers.outgrows(values, space) and standardizer.largest_shift * space.eps > 0.5


def densified(block: Block) -> Block:
    """Give the block with dense values of the same type, or the block itself if it is dense.

    On the host they go to a buffer in its scratch, which stays in cache and which the next block
    overwrites.
    """
    values = block.values
    scratch = block.scratch
    if not is_sparse(values):
        return block
    if not isinstance(values.data, np.ndarray):
        return block._replace(values=as_dense(values))
    if scratch.dense is None or scratch.dense.shape != values.shape:
        scratch.dense = np.empty(values.shape, values.dtype)
    return block._replace(values=values.toarray(out=scratch.dense))


def _portable(values: Array, operations: Sequence[Step], space: Space) -> Array:
    """Give the values in `space` after a standardizer's `operations`, with only the array API.

    Each is a pair such as `("subtract", vector)`, with an entry for each column, and they are
    applied in order. The values are not changed.
    """
    # The first operation widens float32 by itself, which saves a trip through memory.
    if not (operations and space.holds(values) and values.dtype == space.xp.float32):
        values = space.put(values)
    for name, vector in operations:
        values = getattr(space.xp, name)(values, vector)
    return values


def in_two_parts(values: Array, operations: Sequence[Step], space: Space) -> Array:
    """Standardize long integers to floats in `space`, without first losing their low digits.

    `operations` are a standardizer's pairs, such as `("subtract", vector)`, and must include a
    subtraction. Each value is split into a high and a low float, and the low one is added back
    after the first subtraction, when the result is small enough to hold it.
    """
    rows, low = integers.split(values, space)
    for name, vector in operations:
        rows = getattr(space.xp, name)(rows, vector)
        if name == "divide":
            low = low / vector
        elif low is not None:
            rows, low = rows + low, None
    return rows


def _into_scratch(
    values: HostArray, operations: Sequence[Step], space: Space, scratch: Scratch
) -> HostArray:
    """Give NumPy values in the type of `space`, after a standardizer's `operations`.

    Each is a pair such as `("subtract", vector)`, with an entry for each column, and they are
    applied in order. The result is a buffer in `scratch`, which stays in cache and which the
    worker's next block overwrites. The values are not changed, and contiguous ones that need no
    work are returned as they are.
    """
    same_type = values.dtype == space.host_dtype
    if not operations and same_type and values.flags.forc and values.flags.aligned:
        return values
    buffer = scratch.standardized
    if buffer is None or buffer.shape != values.shape:
        buffer = scratch.standardized = np.empty_like(values, space.host_dtype, subok=False)
    # The first operation reads `source` and writes `target`, and the others work within `target`.
    source = values
    target = buffer
    if not (operations and same_type):  # no operation can make the copy
        buffer[...] = values
        source = buffer
    height, width = values.shape
    narrow = width <= _WIDEST_WORTH_TILING and height >= _FEWEST_WORTH_TILING
    if narrow and height % TILE == 0 and source.flags.c_contiguous and buffer.flags.c_contiguous:
        operations = _tiled(operations, scratch)
        source = source.reshape(-1, TILE * width)
        target = buffer.reshape(-1, TILE * width)
    for name, vector in operations:
        source = getattr(np, name)(source, vector, target)
    return buffer


def _tiled(operations: Sequence[Step], scratch: Scratch) -> Sequence[Step]:
    """Give the `(operation, vector)` pairs with each vector repeated `TILE` times, end to end.

    They then apply to `TILE` rows that are viewed as one. The result is cached in `scratch`.
    """
    if scratch.operations is not operations:
        scratch.tiled_operations = [(name, np.tile(vector, TILE)) for name, vector in operations]
        scratch.operations = operations
    return scratch.tiled_operations
