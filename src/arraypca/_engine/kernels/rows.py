"""The kernels that give a row of results for each row of a block."""

import threading

import numpy as np

from ..._backend import linalg, sparse
from ..._backend.space import Array, HostArray, Space
from ..statistics.standardizer import AS_STORED, Standardizer
from .kernel import Block
from .sparse_rows import SparseRows, standardize_lazily
from .standardize import standardize

FEWEST_WORTH_A_BIAS = 16  # rows, whose shift costs about as much as the mean's own scores


class SharedTranspose:
    """A basis with a row for each feature, which the first worker that needs it makes for all.

    A sparse product reads it at random, so it is only quick while one copy stays in their cache.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._transpose: Array = None

    def of(self, basis: Array) -> Array:
        """Give the transpose of `basis`, which must be the same in every call."""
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
    """Each standardized row's products with the rows of `basis`, times `gain`.

    With `shift_afterwards`, the standardizer is only a small shift, which the scores can take.
    Without the `transpose` of a whole pass, each worker makes its own for sparse blocks.
    """
    is_worth_a_bias = block.values.shape[0] > FEWEST_WORTH_A_BIAS or sparse.is_sparse(block.values)
    afterwards = shift_afterwards and is_worth_a_bias
    Z = standardize_lazily(block, AS_STORED if afterwards else standardizer, space)
    if not isinstance(Z, SparseRows):
        scores = linalg.matmul(Z, basis.T, out, block.alone)
    elif Z.is_as_stored and sparse.has_few_entries(Z.stored):
        scores = sparse.product_with_used_rows(Z.stored, basis.T)
    else:
        transpose = transpose or block.scratch.setdefault("transpose", SharedTranspose())
        scores = Z.times(transpose.of(basis))
    if afterwards:
        if "bias" not in block.scratch:
            shift = standardizer.operands(space)[0][1]
            block.scratch["bias"] = linalg.matmul(shift[None, :], basis.T, None, block.alone)
        scores -= block.scratch["bias"]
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
    """Combine the rows of `basis` by each row of scaled scores, and then undo a standardizer.

    `inverse` holds the units as its gain, and the mean in the input's units.
    """
    rows = linalg.matmul(standardize(block, scaling, space), basis, out, block.alone)
    for name, vector in reversed(inverse.operands(space)):
        if name == "multiply":
            rows *= vector
        else:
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
    """The squared length of what `basis` leaves of each row, in `units`, as a column."""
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
    """As a column, for a Gaussian with these `deviations` along `basis` and `noise` across it."""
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
    """Two columns: each row's squared length along `basis`, in `deviations`, and across it."""
    Z = standardize(block, standardizer, space)
    return space.xp.stack(_along_and_across(Z, basis, deviations, space), axis=1)


def _along_and_across(
    Z: Array, basis: Array, deviations: Array, space: Space
) -> tuple[Array, Array]:
    scores = linalg.matmul(Z, basis.T)
    along = linalg.row_squares(scores / deviations, space)
    if basis.shape[0] == basis.shape[1]:
        return along, space.xp.zeros_like(along)
    # From the residual, as a difference of squares would cancel.
    return along, linalg.row_squares(Z - linalg.matmul(scores, basis), space)


def residuals(
    standardizer: Standardizer, basis: Array, space: Space, block: Block, out: HostArray | None
) -> Array:
    """What `basis` leaves of each standardized row."""
    return outside(standardize(block, standardizer, space), basis)


def outside(rows: Array, basis: Array) -> Array:
    """Each row, less its part along the orthonormal rows of `basis`."""
    return rows - linalg.matmul(linalg.matmul(rows, basis.T), basis)


def zeroed_unless(kept: Array, rows: Array, space: Space) -> Array:
    """`rows`, which may be written to, with zeros in those that are not `kept`."""
    if not space.is_numpy:
        return space.xp.where(kept[:, None], rows, 0.0)
    rows[~kept] = 0
    return rows


def checksum(values: Array, space: Space) -> Array:
    """A scalar on the device that is finite only if all of `values` are. Adding them keeps that."""
    if space.is_numpy:
        return 0.0 if np.count_nonzero(np.isfinite(values)) == values.size else np.nan
    return space.xp.sum(values)
