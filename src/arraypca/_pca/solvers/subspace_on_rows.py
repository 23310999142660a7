"""The subspace iteration of `leading`, on products with the rows themselves and no scatter.

The solver "randomized" tries it first on a GPU. Its usual method is block Lanczos, in `krylov`.
"""

from dataclasses import replace

import numpy as np

from ..._backend import linalg
from ..._backend.space import Array, HostArray
from . import bulk, leading
from .operators import RITZ_ERROR, Operator
from .spectrum import Request, Spectrum

# This many random rows estimate a sum of many squares to a few percent.
_RANDOM_ROWS = 32


def by_subspace(operator: Operator, request: Request, goal: leading.Goal) -> Spectrum | None:
    """Find the operator's leading eigenpairs by subspace iteration, or None if that gives up.

    The result's `components` are the operator's eigenvectors, so of length n for a Gram matrix.
    `goal` says how many to find and how much work to spend, and `request` only gives the random
    seed. One more product estimates the discarded variances, for `rest`.
    """
    if (found := leading.from_random_start(_symmetric(operator), goal, request.seed)) is None:
        return None
    columns = operator.columns
    known = found.values[: bulk.trusted_count(goal.count, goal.width)]
    squares = _squares_outside(operator, found.vectors[: len(known), :])
    rest = bulk.values_after(known, goal.count, columns.max_rank, columns.total, squares)
    return _spectrum_of_operator(operator, found, rest)


def remeasured(operator: Operator, earlier: Spectrum, width: int) -> Spectrum:
    """Refine an `earlier` answer from 16-bit products, and measure its errors, in one pass.

    The operator multiplies the first `width` rows of `earlier.basis`. The result has the best
    eigenpairs within their span, as many as `earlier` has, with errors from their residuals. Its
    `components` are the operator's eigenvectors, so of length n for a Gram matrix.

    `earlier` must be of the same matrix as the operator, covariance or Gram, and must have a
    `basis`. Its errors must be far below the gap from its last variance to the `width`-th, so that
    no larger variance lies outside that span.
    """
    basis = operator.space.put(earlier.basis[:width, :])
    found = leading.within_basis(_symmetric(operator), basis, len(earlier.variances))
    return replace(_spectrum_of_operator(operator, found, earlier.rest), basis=found.vectors)


def _symmetric(operator: Operator) -> leading.Symmetric:
    """Wrap the covariance or Gram operator as the matrix that the subspace iteration takes."""
    total = operator.columns.total
    eps = operator.work.eps
    return leading.Symmetric(operator.apply, operator.size, total, operator.space, eps)


def _spectrum_of_operator(
    operator: Operator, found: leading.Eigenpairs, rest: HostArray | None
) -> Spectrum:
    """Make the `Spectrum` of the wanted eigenpairs, adding the products' rounding to their errors.

    Those are the first `found.n_wanted`. Their vectors become its `components` as they are, even
    for a Gram matrix. `rest` holds estimates of the discarded variances, or is None.
    """
    count = found.n_wanted
    values, vectors = found.values[:count], found.vectors[:count, :]
    errors = found.errors + RITZ_ERROR * values[0]
    errors += operator.rounding_errors(values, np.abs(values), vectors)
    return operator.spectrum(values, vectors, errors, rest)


def _squares_outside(operator: Operator, vectors: Array) -> float:
    """Estimate the sum of the operator's squared eigenvalues, apart from those of `vectors`.

    `vectors` are orthonormal eigenvectors, as rows. It takes one product with random rows
    (Hutchinson, 1990).
    """
    space = operator.space
    rows = space.random(_RANDOM_ROWS, operator.size, seed=1)
    image = operator.apply(rows - linalg.matmul(linalg.matmul(rows, vectors.T), vectors))
    return 3 * float(linalg.host_row_squares(image).mean())  # a random entry's variance is 1 / 3
