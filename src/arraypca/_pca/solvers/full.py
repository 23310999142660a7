"""The SVD of a triangular factor, which keeps the digits of small variances and never forms U."""

from functools import partial

import numpy as np

from ..._backend import factorisations
from ..._backend.cpu.squared_svd import squared_svd
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.statistics.columns import ColumnStats
from ..._promise import SINGLE
from .centred import Factor, Factorable
from .spectrum import Request, Spectrum, uncancelled

# In a plain SVD, a variance this far below the first has lost half its digits.
_BEYOND_PLAIN_SVD = 1e-18
# Columns count as graded if the least of their variances is below this share of the largest.
_GRADED = 1e-8
# A factorisation may move a singular value by this many eps, times the largest one.
_SLACK = 4
# On a factor of fewer rows or columns, one call of LAPACK's SVD is as quick as squaring it.
_SMALLEST_WORTH_SQUARING = 64


def full(Z: Factorable, request: Request, work: Space) -> Spectrum:
    """Find the components by the SVD of a factor of the covariance: the most precise solver.

    A variance w has an error of about eps sqrt(w w_1), and not eps w_1, where eps is float64's. For
    float32 results it may have a larger one, which those are too coarse to show.
    """
    factor = Z.factor(work)
    if _may_be_squared(factor, request):
        spectrum = _by_squares(factor, request, work)
        if spectrum.satisfies(request):
            return spectrum
    return _by_svd(factor, request, work)


def _may_be_squared(factor: Factor, request: Request) -> bool:
    """Tell whether the results are float32, and `squared_svd` saves time on this factor."""
    columns, matrix = factor
    is_single = request.promise.floor >= SINGLE.floor
    is_large = HOST.holds(matrix) and min(matrix.shape) >= _SMALLEST_WORTH_SQUARING
    return is_single and is_large and columns.total > 0 and not _is_graded(columns)


def _is_graded(columns: ColumnStats) -> bool:
    """Tell whether the columns' scales differ so much that a tiny variance can be real."""
    spreads = columns.variances[columns.variances > 0]
    return bool(spreads.min(initial=np.inf) < _GRADED * spreads.max(initial=0))


def _by_squares(factor: Factor, request: Request, work: Space) -> Spectrum:
    """Find the spectrum from `eigh` of the factor's square, which is quicker than an SVD."""
    columns, matrix = factor
    variances, errors, components = squared_svd(matrix, partial(request.count, columns=columns))
    singular = np.sqrt(variances)
    least_slack = _SLACK * DOUBLE_EPS * singular[0]
    return _spectrum(columns, singular, components, work, least_slack, errors[: len(components)])


def _by_svd(factor: Factor, request: Request, work: Space) -> Spectrum:
    """Find the spectrum by an SVD of the factor.

    If graded columns make a kept variance tiny, it repeats the SVD in a way that keeps its digits.
    """
    columns, matrix = factor
    if matrix.shape[0] > matrix.shape[1]:  # the rows themselves, whose U an SVD would form
        matrix = factorisations.triangle([matrix], matrix.shape[1], work)
    singular, vectors = factorisations.right_svd(matrix)
    count = request.count(singular**2, columns)
    smallest = singular[max(min(count, columns.max_rank) - 1, 0)]
    least_slack = _SLACK * DOUBLE_EPS * singular[0]
    if smallest**2 < _BEYOND_PLAIN_SVD * singular[0] ** 2 and _is_graded(columns):
        singular, vectors = factorisations.graded_svd(matrix)  # whitening needs such a variance
        least_slack = 0
    return _spectrum(columns, singular, vectors[:count, :], work, least_slack)


def _spectrum(
    columns: ColumnStats,
    singular: HostArray,
    components: Array,
    work: Space,
    least_slack: float,
    more_errors: HostArray | float = 0.0,
) -> Spectrum:
    """Make the `Spectrum` of a factor's singular values, with an estimate of each one's error.

    A slack is the error of a singular value, and none is taken to be below `least_slack`.
    `more_errors` are added to the errors of the variances.
    """
    count = components.shape[0]
    leading = singular[:count]
    slack = _SLACK * work.eps * np.sqrt(uncancelled(components, columns.variances) + leading**2)
    slack = np.maximum(slack, least_slack)
    errors = slack * (2 * leading + slack) + more_errors
    rest = singular[count:] ** 2
    return Spectrum.clipped(columns, leading**2, components, errors, float(rest.sum()), rest=rest)
