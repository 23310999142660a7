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
from .spectrum import Request, Spectrum, loads_along

# In a plain SVD, a variance this far below the first has lost half its digits.
_BEYOND_PLAIN_SVD = 1e-18
# Columns have unlike scales if the least of their variances is below this share of the largest.
_UNLIKE_SCALES = 1e-8
# A factorisation may move a singular value by this many eps, times the largest one.
_SVD_ERROR_IN_EPS = 4
# On a factor of fewer rows or columns, one call of LAPACK's SVD is as quick as squaring it.
_SMALLEST_WORTH_SQUARING = 64


def full(Z: Factorable, request: Request, work: Space) -> Spectrum:
    """Find the components by the SVD of a factor of the covariance: the most precise solver.

    `Z` gives that factor R, for which `R.T @ R` is the covariance, computed in `work`.

    A variance w has an error of about `eps * sqrt(w * first)`, where a scatter leaves
    `eps * first`. Here eps is float64's, and first is the largest variance. For float32 results the
    error may be larger, but still too small for those to show.
    """
    factor = Z.factor(work)
    if _may_be_squared(factor, request):
        spectrum = _by_squares(factor, request, work)
        if spectrum.satisfies(request):
            return spectrum
    return _by_svd(factor, request, work)


def _may_be_squared(factor: Factor, request: Request) -> bool:
    """Tell whether to try `eigh` of the factor's product with itself, in place of its SVD.

    That needs float32 results, a factor on the host with at least 64 rows and 64 columns, and
    columns whose variances are not all zero and span at most eight orders of magnitude.
    """
    columns, matrix = factor
    is_single = request.promise.floor >= SINGLE.floor
    is_large = HOST.holds(matrix) and min(matrix.shape) >= _SMALLEST_WORTH_SQUARING
    return is_single and is_large and columns.total > 0 and not _has_unlike_scales(columns)


def _has_unlike_scales(columns: ColumnStats) -> bool:
    """Tell whether the columns' variances span over eight orders of magnitude, zeros aside.

    A tiny variance of a component can then be real, and not just rounding.
    """
    varying = columns.variances[columns.variances > 0]
    return bool(varying.min(initial=np.inf) < _UNLIKE_SCALES * varying.max(initial=0))


def _by_squares(factor: Factor, request: Request, work: Space) -> Spectrum:
    """Find the spectrum by `eigh` of the factor's product with itself, which beats an SVD's time.

    Small variances are less accurate, so the caller must check the errors. `work` is the space in
    which the factor was computed.
    """
    columns, matrix = factor
    variances, errors, components = squared_svd(matrix, partial(request.count, columns=columns))
    singular = np.sqrt(variances)
    least_singular_error = _SVD_ERROR_IN_EPS * DOUBLE_EPS * singular[0]
    return _spectrum_of_factor(
        columns, singular, components, work, least_singular_error, errors[: len(components)]
    )


def _by_svd(factor: Factor, request: Request, work: Space) -> Spectrum:
    """Find the spectrum by an SVD of the factor, which was computed in the space `work`.

    If a kept variance is tiny and the columns' scales differ widely, it repeats the SVD by a slower
    method that keeps that variance's digits.
    """
    columns, matrix = factor
    if matrix.shape[0] > matrix.shape[1]:  # the rows themselves, whose U an SVD would form
        matrix = factorisations.triangle([matrix], matrix.shape[1], work)
    singular, vectors = factorisations.right_svd(matrix)
    count = request.count(singular**2, columns)
    smallest = singular[max(min(count, columns.max_rank) - 1, 0)]
    least_singular_error = _SVD_ERROR_IN_EPS * DOUBLE_EPS * singular[0]
    if smallest**2 < _BEYOND_PLAIN_SVD * singular[0] ** 2 and _has_unlike_scales(columns):
        singular, vectors = factorisations.graded_svd(matrix)  # whitening needs such a variance
        least_singular_error = 0
    return _spectrum_of_factor(columns, singular, vectors[:count, :], work, least_singular_error)


def _spectrum_of_factor(
    columns: ColumnStats,
    singular: HostArray,
    components: Array,
    work: Space,
    least_singular_error: float,
    more_errors: HostArray | float = 0.0,
) -> Spectrum:
    """Make the `Spectrum` of a factor's SVD, with an estimate of each variance's error.

    `singular` has all the singular values, whose squares are the variances, and `components` has
    the kept right singular vectors as rows. A singular value's error comes from the precision of
    `work`, but is at least `least_singular_error`. `more_errors` are added to the variances'
    errors.
    """
    count = components.shape[0]
    leading = singular[:count]
    loads = loads_along(components, columns.variances)
    singular_errors = _SVD_ERROR_IN_EPS * work.eps * np.sqrt(loads + leading**2)
    singular_errors = np.maximum(singular_errors, least_singular_error)
    errors = singular_errors * (2 * leading + singular_errors) + more_errors
    rest = singular[count:] ** 2
    return Spectrum.clipped(columns, leading**2, components, errors, float(rest.sum()), rest=rest)
