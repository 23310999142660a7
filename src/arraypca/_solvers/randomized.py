"""The randomized solver's first try on a GPU: a subspace iteration on the rows themselves."""

import numpy as np

from .._backend import linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, Array
from . import bulk, leading
from .operators import Operator
from .spectrum import Request, Spectrum

_PROBES = 32  # random rows, which estimate a sum of many squares to a few percent


def by_subspace(operator: Operator, request: Request, goal: leading.Goal) -> Spectrum | None:
    """Find the operator's leading eigenpairs, or return None if the iteration gives up."""
    total, count = operator.columns.total, goal.count
    matrix = leading.Symmetric(
        operator.apply, operator.size, total, operator.space, operator.work.eps
    )
    if (found := leading.from_random_start(matrix, goal, request.seed)) is None:
        return None
    values, vectors = found.values[:count], found.vectors[:count, :]
    errors = found.errors + 6 * DOUBLE_EPS * values[0]
    errors += operator.rounding_errors(values, np.abs(values), vectors)

    known = found.values[: bulk.trusted(count, goal.width)]
    squares = _squares_outside(operator, found.vectors[: len(known), :])
    rest = bulk.after(known, count, operator.columns.max_rank, total, squares)
    return operator.spectrum(values, vectors, errors, rest)


def _squares_outside(operator: Operator, vectors: Array) -> float:
    """Estimate the sum of the squares of the other eigenvalues (Hutchinson, 1990)."""
    space = operator.space
    probes = space.random(_PROBES, operator.size, seed=1)
    image = operator.apply(probes - linalg.matmul(linalg.matmul(probes, vectors.T), vectors))
    return 3 * float(HOST.put(linalg.row_squares(image, space)).mean())  # their variance is 1 / 3
