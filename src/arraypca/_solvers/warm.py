"""The leading eigenpairs of a covariance that has changed a little since they were last found.

It is subspace iteration with Chebyshev filters (Zhou, Saad, Tiago and Chelikowsky, 2006). A new
direction could hide from it, so a Cholesky factorisation then proves that none was missed.
"""

import math

import numpy as np

from .._backend import blas, factorisations, lapack, linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HostArray
from .centred import Scatter
from .spectrum import Request, Spectrum, uncancelled

_RESIDUAL_SHARE = 1 / 100  # of the tolerance, so that the components are as good as `eigh`'s
_MOST_GROWTH = 1e11  # of one direction beside another in a filter, before rounding would hide it
_PRODUCTS_PER_FEATURE = 3  # with one vector each, that take about as long as `eigh`


def is_worth_it(request: Request, n_features: int) -> bool:
    return isinstance(request.rank, int) and n_features >= max(128, 6 * request.rank)


def refine(
    scatter: Scatter, start: HostArray, request: Request
) -> tuple[Spectrum, HostArray] | None:
    """The spectrum, and rows to start from next time. None if only `eigh` can be sure of it."""
    count, promise = request.least_count, request.promise
    matrix, p, width = scatter.matrix, start.shape[1], count + max(count // 2, 8)
    if len(start) != width:
        spare = np.random.default_rng(0).standard_normal((max(width - len(start), 0), p))
        start = np.concatenate([start, linalg.matmul(spare, matrix)])[:width]
    basis, budget = factorisations.orthonormal_rows(start), _PRODUCTS_PER_FEATURE * p // width
    while True:
        image = linalg.matmul(basis, matrix)
        values, rotation = factorisations.eigenpairs(linalg.matmul(image, basis.T))
        basis, image = linalg.matmul(rotation, basis), linalg.matmul(rotation, image)
        residuals = np.linalg.norm((image - values[:, None] * basis)[:count], axis=1)
        aim = _RESIDUAL_SHARE * promise.tolerance * values[count - 1]
        if not (aim > 16 * DOUBLE_EPS * values[0] and values[count - 1] > values[-1] > 0):
            return None
        if residuals.max() <= aim:
            break
        first, last = np.arccosh(2 * values[[0, count - 1]] / values[-1] - 1)
        if not (needed := np.log(2 * residuals.max() / aim) / last) <= budget:
            return None
        degree = max(min(math.ceil(needed), int(math.log(_MOST_GROWTH) / first)), 1)
        basis = factorisations.orthonormal_rows(_filtered(matrix, basis, image, values[-1], degree))
        budget -= degree + 2

    variances, vectors, columns = values[:count], basis[:count], scatter.columns
    discarded, doubt = columns.total - float(variances.sum()), scatter.drift * columns.total
    sizes = uncancelled(vectors, scatter.diagonal) + variances
    errors = scatter.drift * sizes + 4 * DOUBLE_EPS * values[0] + 2 * aim
    spectrum = Spectrum.clipped(columns, variances, vectors, errors, discarded, doubt)
    # No other eigenvalue is above the last one found if this is positive definite.
    slack = blas.matmul(vectors.T * variances, vectors)
    slack -= matrix
    slack.flat[:: p + 1] += variances[-1] + aim
    sure = spectrum.keeps(promise) and doubt <= promise.tolerance * discarded
    return (spectrum, basis) if sure and lapack.is_positive_definite(slack) else None


def _filtered(
    matrix: HostArray, basis: HostArray, image: HostArray, cut: float, degree: int
) -> HostArray:
    """`basis` times the polynomial of `matrix` that is within 1 up to `cut`, and grows fastest."""
    previous, current = basis, 2 / cut * image - basis
    for _ in range(degree - 1):
        following = linalg.matmul(current, matrix)
        following *= 4 / cut
        following -= 2 * current + previous
        previous, current = current, following
    return current
