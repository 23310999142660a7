"""The kernels that give a row of results for each row of a block."""

import threading

import numpy as np

from ..._backend import linalg, sparse
from ..._backend.space import Array, HostArray, Space
from ..statistics.standardizer import AS_STORED, Standardizer
from .kernel import Block
from .sparse_rows import SparseRows, standardize_lazily
from .standardize import standardize

# Shifting this many rows costs about as much as finding the mean's own scores, which are the bias.
# A taller block is multiplied as it is, and has the bias subtracted from its scores.
MOST_ROWS_TO_SHIFT = 16


class SharedTranspose:
    """One contiguous copy of a basis's transpose, which all the workers of a pass share.

    The first worker that needs the copy makes it. A sparse product reads it at random, so it is
    only quick while one copy stays in their cache.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._transpose: Array = None

    def of(self, basis: Array) -> Array:
        """Give the contiguous transpose of `basis`, which must be the same in every call.

        The first call makes the copy, and later ones, from any thread, give that same array.
        """
        with self._lock:
            if self._transpose is None:
                self._transpose = linalg.contiguous(basis.T)
            return self._transpose


def project(
    standardizer: Standardizer,
    basis: Array,
    gain: Array | None,
    shift_afterwards: bool,
    space: Space,
    block: Block,
    out: HostArray | None,
    transpose: SharedTranspose | None = None,
) -> Array:
    """Give the block's scores, `Z @ basis.T * gain`, where Z is the standardized block.

    `basis` has a row for each component, and `gain` a factor for each, or is None for no scaling.
    `out` is None or a buffer that may be used for the result, so callers must use what is returned.
    `transpose` lets all workers share the copy of `basis.T` that sparse blocks need. If it is None,
    each makes its own.

    `shift_afterwards` allows the shift's own scores to be subtracted after the product. The shift
    must then be small but not zero, the standardizer must have no unit or gain, and the block no
    weights. Any remainder may be ignored.
    """
    scratch = block.scratch
    is_worth_a_bias = block.values.shape[0] > MOST_ROWS_TO_SHIFT or sparse.is_sparse(block.values)
    afterwards = shift_afterwards and is_worth_a_bias
    Z = standardize_lazily(block, AS_STORED if afterwards else standardizer, space)
    if not isinstance(Z, SparseRows):
        scores = linalg.matmul(Z, basis.T, out, block.alone)
    elif Z.is_as_stored and sparse.has_few_entries(Z.stored):
        scores = sparse.product_with_used_rows(Z.stored, basis.T)
    elif transpose is not None:
        scores = Z.times(transpose.of(basis))
    else:
        if scratch.transposed_basis is None:
            scratch.transposed_basis = linalg.contiguous(basis.T)
        scores = Z.times(scratch.transposed_basis)
    if afterwards:
        if scratch.bias is None:
            _, shift = standardizer.operands(space)[0]  # with no unit, the shift comes first
            scratch.bias = linalg.matmul(shift[None, :], basis.T, None, block.alone)
        scores -= scratch.bias
    if gain is not None:
        scores *= gain
    return scores


def restore(
    scaling: Standardizer,
    basis: Array,
    inverse: Standardizer,
    space: Space,
    block: Block,
    out: HostArray | None,
) -> Array:
    """Reconstruct rows in the input's units from a block of scores.

    The result is `(scores * scaling.gain) @ basis * inverse.gain + inverse.remainder +
    inverse.shift`, without any part that is None. So `inverse` only holds vectors, and is not
    applied as a standardizer. Its gain takes each column from working units to the input's, its
    shift and remainder add up to the mean, and its field `unit` must be None. `out` is None or a
    buffer that may be used for the result.
    """
    rows = linalg.matmul(standardize(block, scaling, space), basis, out, block.alone)
    for name, vector in reversed(inverse.operands(space)):
        if name == "multiply":
            rows *= vector
        else:  # "subtract", which is undone
            rows += vector
    return rows


def squared_errors(
    standardizer: Standardizer,
    basis: Array,
    units: Array,
    space: Space,
    block: Block,
    out: HostArray | None,
) -> Array:
    """Give each row's squared reconstruction error, as a matrix of one column.

    The error is what is left of the standardized row when the orthonormal rows of `basis` are
    projected out. Its columns are multiplied by `units`, which takes them back to the input's
    units, and their squares are summed. `out` is not used.
    """
    residual = outside(standardize(block, standardizer, space), basis) * units
    return linalg.row_squares(residual, space)[:, None]


def log_densities(
    standardizer: Standardizer,
    basis: Array,
    deviations: Array,
    noise: float,
    constant: float,
    space: Space,
    block: Block,
    out: HostArray | None,
) -> Array:
    """Give each standardized row's log-density under a Gaussian of mean zero, as a column.

    The Gaussian has these standard `deviations` along the orthonormal rows of `basis`, and the
    variance `noise` in every other direction. `constant` is the log-determinant of 2 pi times its
    covariance, half of which is subtracted from each result. `out` is not used.
    """
    along, across = _along_and_across(
        standardize(block, standardizer, space), basis, deviations, space
    )
    return -((along + across / noise)[:, None] + constant) / 2


def distances(
    standardizer: Standardizer,
    basis: Array,
    deviations: Array,
    space: Space,
    block: Block,
    out: HostArray | None,
) -> Array:
    """Give two columns: each row's Hotelling's T-squared, and its squared residual.

    The first sums the squares of the standardized row's scores along the orthonormal rows of
    `basis`, each divided by its entry of `deviations`. The second is the squared length of what is
    left of that row when they are projected out. `out` is not used.
    """
    Z = standardize(block, standardizer, space)
    return space.xp.stack(_along_and_across(Z, basis, deviations, space), axis=1)


def _along_and_across(
    Z: Array, basis: Array, deviations: Array, space: Space
) -> tuple[Array, Array]:
    """Give two vectors, with each row's squared length within the span of `basis` and outside it.

    `basis` has orthonormal rows. The first is `sum((scores / deviations)**2)`, where the scores are
    `Z @ basis.T`. The second is the squared length of `Z - scores @ basis`, with no scaling.
    """
    scores = linalg.matmul(Z, basis.T)
    along = linalg.row_squares(scores / deviations, space)
    if basis.shape[0] == basis.shape[1]:
        return along, space.xp.zeros_like(along)
    # The residual is formed in full, since a difference of squared lengths would cancel.
    return along, linalg.row_squares(Z - linalg.matmul(scores, basis), space)


def residuals(
    standardizer: Standardizer, basis: Array, space: Space, block: Block, out: HostArray | None
) -> Array:
    """Give each standardized row, less its projection on the orthonormal rows of `basis`."""
    return outside(standardize(block, standardizer, space), basis)


def outside(rows: Array, basis: Array) -> Array:
    """Give each row, less its projection on the orthonormal rows of `basis`."""
    return rows - linalg.matmul(linalg.matmul(rows, basis.T), basis)


def zeroed_unless(kept: Array, rows: Array, space: Space) -> Array:
    """Give `rows` with zeros in each row where the boolean vector `kept` is false.

    A NumPy array is changed in place, and any other is copied.
    """
    if not space.is_numpy:
        return space.xp.where(kept[:, None], rows, 0.0)
    rows[~kept] = 0
    return rows


def checksum(values: Array, space: Space) -> Array:
    """Give a scalar on the device that is finite only if all of `values` are.

    Adding such scalars keeps that property, so a pass need look at only their sum.
    """
    if space.is_numpy:
        return 0.0 if np.count_nonzero(np.isfinite(values)) == values.size else np.nan
    return space.xp.sum(values)
