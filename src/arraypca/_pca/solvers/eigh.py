"""The two solvers that square the data: fast, and accurate unless a variance is a small difference.

Each decomposes a scatter, the covariance or the Gram matrix, with one of the eigensolvers here, and
bounds each variance's error from the scatter's rounding. If the promise depends on the real drift
of float32 products, that bound reads all the data again to measure it.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.space import HOST, Array, Space
from . import bulk, leading, long_rows
from .centred import CentredMatrix, Scatter
from .leading import Eigenpairs
from .rounding import FACTORING_ERROR, Exposure, Rounding, bound
from .spectrum import Request, Spectrum

# The rows of a scatter up to which an SVD takes under a millisecond longer than `eigh`.
_LARGEST_TO_FACTOR = 63
# The assumed ratio of a column's variance to the part of it that the others do not explain.
# A larger one sends more scatters to the SVD, and a smaller one more fits to a second pass.
_USUAL_CANCELLATION = 100


def by_eigh(scatter: Scatter, request: Request) -> Spectrum:
    """Decompose a scatter by `eigh`, and give the requested eigenpairs with their errors.

    The result's `components` are the scatter's eigenvectors, so of length n for a Gram matrix.
    Bounding the errors of float32 products may take a pass over the data, to measure their drift.
    """
    count_to_keep = partial(request.count, columns=scatter.columns)
    if factorisations.eigh_space(scatter.size, Space.of(scatter.matrix)).is_gpu:
        # A GPU finds every eigenvector in any case, and `by_earlier_vectors` can use them.
        values, vectors = factorisations.eigenpairs(scatter.matrix)
    else:
        values, vectors = factorisations.eigenpairs(scatter.matrix, count_to_keep)
    found = Eigenpairs.exact(values, vectors, count_to_keep(values))
    return _spectrum_of_scatter(scatter, found, request)


def suits_cholesky(scatter: Scatter, request: Request) -> bool:
    """Tell whether a small scatter's columns so differ in size that `eigh` may be inaccurate.

    `by_cholesky` then suits it better. The answer is False for a scatter of over 63 rows, and for a
    promise so loose that `eigh` always keeps it.
    """
    promise = request.promise
    if scatter.size > _LARGEST_TO_FACTOR or promise.tolerance * promise.floor >= FACTORING_ERROR:
        return False
    descending = sorted(scatter.diagonal.tolist(), reverse=True)
    last = descending[min(request.least_count, scatter.size) - 1] / _USUAL_CANCELLATION
    return bool(FACTORING_ERROR * descending[0] > promise.tolerance * last > 0)


def by_cholesky(scatter: Scatter, request: Request) -> Spectrum | None:
    """Decompose a scatter by the SVD of its Cholesky factor, and give the requested eigenpairs.

    It gives None if the scatter is not positive definite. The result's `components` are the
    scatter's eigenvectors, so of length n for a Gram matrix. Bounding the errors of float32
    products may take a pass over the data, to measure their drift.

    Cholesky rounds each column to its own scale, and the factor spans only half as many orders of
    magnitude as the scatter does. So columns in very different units need no second pass.
    """
    try:
        factor = np.linalg.cholesky(HOST.put(scatter.matrix)).T
    except np.linalg.LinAlgError:
        return None
    singular, vectors = factorisations.right_svd(factor)
    values = singular**2
    count = request.count(values, scatter.columns)
    found = Eigenpairs.exact(values, Space.of(scatter.matrix).put(vectors), count)
    return _spectrum_of_scatter(scatter, found, request, by_factor=True)


def by_products(
    scatter: Scatter, request: Request, goal: leading.Goal, start: Array | None
) -> Spectrum | None:
    """Find the leading eigenpairs of a scatter by subspace iteration, or None if that gives up.

    `goal` says how many to find and how much work to spend, and `request` gives the promise.
    `start` holds an earlier answer's eigenvectors as rows, or is None for a random start. That has
    a fixed seed, so that a scatter's answer does not depend on `request.seed`. From `start`, it
    also gives None if it cannot prove that no larger value was missed. If the last wanted value
    seems below `goal.least_variance`, it may give a spectrum with errors as large as the first.

    The result's `components` are the scatter's eigenvectors, so of length n for a Gram matrix.
    Bounding the errors of float32 products may take a pass over the data, to measure their drift.
    """
    if start is None:
        matrix = leading.Symmetric.of(scatter.matrix, scatter.trace)
        found = leading.from_random_start(matrix, goal, seed=0)
    else:
        found = leading.from_earlier_answer(scatter.matrix, scatter.trace, start, goal)
    return None if found is None else _spectrum_of_scatter(scatter, found, request)


def by_earlier_vectors(scatter: Scatter, request: Request, vectors: Array) -> Spectrum | None:
    """Make a spectrum of this scatter from all the eigenvectors of a less precise one.

    `vectors` is square, with those as its rows. It gives None if they are not accurate enough for
    the request. The result's `components` are some of them, so of length n for a Gram matrix.
    Bounding the errors of float32 products may take a pass over the data, to measure their drift.

    The vectors are often far better than the coarse scatter's bound could show. In their basis this
    scatter is then nearly diagonal, and what lies off the diagonal bounds their errors.
    """
    space = Space.of(scatter.matrix)
    promise = request.promise
    xp = space.xp
    rotated = linalg.matmul(linalg.matmul(vectors, scatter.matrix), vectors.T)
    diagonal = linalg.diagonal(rotated)
    values = HOST.put(diagonal)
    couplings = xp.abs(rotated - space.eye(scatter.size) * diagonal)

    # Two values move apart by at most their coupling, and by less if they are far apart already.
    apart = xp.abs(diagonal[:, None] - diagonal) + couplings + float(space.finfo.tiny)
    errors = 2 * HOST.put(xp.sum(couplings * (couplings / apart), axis=1))
    deviations = np.sqrt(np.where(values > promise.floor * values.max(), values, np.inf))
    correlations = HOST.put(xp.max(couplings / space.put(deviations), axis=1)) / deviations

    order = np.argsort(-values, kind="stable")
    values, errors = values[order], errors[order]
    count = request.count(values, scatter.columns)
    # The scores of different components must be uncorrelated, to within the tolerance.
    if not correlations[order[:count]].max() <= promise.tolerance:
        return None
    errors[count - 1] = (values + errors)[count - 1 :].max() - values[count - 1]
    found = Eigenpairs(values, space.device.take(vectors, order), errors[:count])
    spectrum = _spectrum_of_scatter(scatter, found, request)
    return spectrum if spectrum.is_final(request) else None


def is_hopeless(scatter: Scatter, request: Request, least_variance: float) -> bool:
    """Tell whether the last wanted variance is sure to be below `least_variance`.

    The scatter's trace and its sum of squares give an upper bound on that variance, with no
    decomposition. For a fraction of the variance, only the first variance is tested. The answer is
    True if `least_variance` is inf, and otherwise False if the scatter is zero. False does not show
    that the variance is large enough.
    """
    if math.isinf(least_variance) or not scatter.trace > 0:
        return math.isinf(least_variance)
    count = max(min(request.least_count, scatter.columns.max_rank), 1)
    trace = scatter.trace
    first_at_least = scatter.eigenvalue_squares / trace
    last_at_most = math.sqrt(scatter.eigenvalue_squares / count)
    if count > 1:
        last_at_most = min(last_at_most, (trace - first_at_least) / (count - 1))
    return last_at_most < least_variance


def with_components(spectrum: Spectrum, Z: CentredMatrix, work: Space) -> Spectrum:
    """Give a copy of a Gram matrix's spectrum, with its eigenvectors turned into components.

    The eigenvectors have length n. One pass in `work` multiplies them by Z, to give length p. The
    other fields stay as they are, so `basis` still has length n.

    The product magnifies each vector's error along the larger components, and orthogonalising in
    order takes that out again. It also completes the basis where a variance is zero.
    """
    combined = Z.combine_rows(spectrum.components, spectrum.columns, work)
    return replace(spectrum, components=long_rows.orthonormal(combined))


def _spectrum_of_scatter(
    scatter: Scatter, found: Eigenpairs, request: Request, by_factor: bool = False
) -> Spectrum:
    """Make the `Spectrum` of a scatter's eigenpairs, with a bound on each variance's error.

    It keeps the first `found.n_wanted` pairs, and adds the scatter's rounding to their errors. The
    vectors become its `components` as they are, even for a Gram matrix. It tries a cheap, loose
    bound first, then a tight one, and measures the drift in a further pass over the data only if
    that could decide the promise. The result may still break it. `by_factor` says that the pairs
    are from the SVD of a Cholesky factor.

    All of `found.vectors` become its `basis`. Its `rest` is only an estimate, unless `found` has
    every eigenvalue.
    """
    values = found.values
    count = found.n_wanted
    columns = scatter.columns
    variances, components = values[:count], found.vectors[:count, :]
    if len(values) == scatter.size:
        rest = values[count:]
        discarded = float(values[count:].sum())
    else:
        known = values[: bulk.trusted_count(count, len(values))]
        squares = scatter.eigenvalue_squares - known @ known
        rest = bulk.values_after(known, count, columns.max_rank, scatter.trace, squares)
        discarded = scatter.trace - float(variances.sum())

    def with_errors(exposure: Exposure, rounding: Rounding) -> Spectrum:
        """Make the spectrum with the errors that this exposure and this rounding give."""
        errors, discarded_error = bound(
            values, count, scatter.size, discarded, exposure, rounding, by_factor
        )
        errors = errors + found.errors
        discarded_error = discarded_error + found.errors.sum()
        return Spectrum.clipped(
            columns, variances, components, errors, discarded, discarded_error, rest, found.vectors
        )

    rounding = scatter.rounding
    promise = request.promise
    worst = Exposure.at_most(components, scatter.diagonal, scatter.offset, rounding)
    # The loose bound includes this drift, so it is not worked out if the drift alone is too much.
    loose_bound_may_do = rounding.drift * worst.leading.load <= promise.tolerance * variances[-1]
    if loose_bound_may_do:
        spectrum = with_errors(worst, rounding)
        if spectrum.is_beyond_doubt(promise):
            return spectrum
    exposure = Exposure.of(components, scatter.diagonal, scatter.offset, rounding)
    spectrum = with_errors(exposure, rounding)
    if rounding.check is None or spectrum.keeps(promise):
        return spectrum
    # The worst drift is a hundred times the usual one. Where that decides, see which this data has.
    if with_errors(exposure, replace(rounding, drift=rounding.least_drift)).keeps(promise):
        return with_errors(exposure, replace(rounding, drift=rounding.check.measure_drift()))
    return spectrum
