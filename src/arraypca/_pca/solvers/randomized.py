"""Leading eigenpairs from products with the rows themselves, with no scatter."""

from dataclasses import replace

import numpy as np

from ..._backend import linalg
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import Array, HostArray
from . import bulk, leading
from .operators import Operator
from .spectrum import Request, Spectrum

# This many random rows estimate a sum of many squares to a few percent.
_PROBES = 32


def by_subspace(operator: Operator, request: Request, goal: leading.Goal) -> Spectrum | None:
    """Find the operator's leading eigenpairs by subspace iteration, or None if that gives up."""
    if (found := leading.from_random_start(_symmetric(operator), goal, request.seed)) is None:
        return None
    columns = operator.columns
    known = found.values[: bulk.trusted(goal.count, goal.width)]
    squares = _squares_outside(operator, found.vectors[: len(known), :])
    rest = bulk.after(known, goal.count, columns.max_rank, columns.total, squares)
    return _spectrum(operator, found, rest)


def confirmed(operator: Operator, earlier: Spectrum, width: int) -> Spectrum:
    """Refine an answer from a coarse scatter and measure its errors, by one product.

    The operator multiplies the first `width` rows of the `earlier` answer's basis.
    """
    basis = operator.space.put(earlier.basis[:width, :])
    found = leading.confirmed(_symmetric(operator), basis, len(earlier.variances))
    return replace(_spectrum(operator, found, earlier.rest), basis=found.vectors)


def _symmetric(operator: Operator) -> leading.Symmetric:
    """Wrap an operator as the matrix that the subspace iteration takes."""
    total = operator.columns.total
    eps = operator.work.eps
    return leading.Symmetric(operator.apply, operator.size, total, operator.space, eps)


def _spectrum(operator: Operator, found: leading.Eigenpairs, rest: HostArray | None) -> Spectrum:
    """Make the `Spectrum` of the wanted eigenpairs, adding the products' rounding to their errors.

    `rest` holds estimates of the variances that are left out.
    """
    count = len(found.errors)
    values, vectors = found.values[:count], found.vectors[:count, :]
    errors = found.errors + 6 * DOUBLE_EPS * values[0]
    errors += operator.rounding_errors(values, np.abs(values), vectors)
    return operator.spectrum(values, vectors, errors, rest)


def _squares_outside(operator: Operator, vectors: Array) -> float:
    """Estimate the sum of the squared eigenvalues, leaving out those of the given eigenvectors.

    It takes one product with random rows (Hutchinson, 1990).
    """
    space = operator.space
    probes = space.random(_PROBES, operator.size, seed=1)
    image = operator.apply(probes - linalg.matmul(linalg.matmul(probes, vectors.T), vectors))
    return 3 * float(linalg.host_row_squares(image).mean())  # a random entry's variance is 1 / 3
