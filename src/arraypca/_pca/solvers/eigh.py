"""The two solvers that square the data: fast, and accurate unless a variance is a small difference.

Each decomposes a scatter, the covariance or the Gram matrix, with one of the eigensolvers here, and
bounds each variance's error from the scatter's rounding.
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

_LARGEST_TO_FACTOR = 63  # rows, up to which an SVD takes under a millisecond longer than `eigh`
_USUAL_CANCELLATION = 100  # a column's variance, over the part that the others do not explain


def by_eigh(scatter: Scatter, request: Request) -> Spectrum:
    """Find every eigenvalue by `eigh`."""
    counted = partial(request.count, columns=scatter.columns)
    # A GPU finds every eigenvector in any case, and `by_earlier_vectors` can use them.
    on_gpu = factorisations.eigh_space(scatter.size, Space.of(scatter.matrix)).is_gpu
    values, vectors = factorisations.eigenpairs(scatter.matrix, len if on_gpu else counted)
    return _spectrum(scatter, Eigenpairs(values, vectors, np.zeros(counted(values))), request)


def is_graded(scatter: Scatter, request: Request) -> bool:
    """Whether a small scatter's columns differ so in size that `eigh` may break the promise."""
    promise = request.promise
    if scatter.size > _LARGEST_TO_FACTOR or promise.tolerance * promise.floor >= FACTORING_ERROR:
        return False
    descending = sorted(scatter.diagonal.tolist(), reverse=True)
    last = descending[min(request.least_count, scatter.size) - 1] / _USUAL_CANCELLATION
    return bool(FACTORING_ERROR * descending[0] > promise.tolerance * last > 0)


def by_cholesky(scatter: Scatter, request: Request) -> Spectrum | None:
    """Find every eigenvalue by the SVD of a Cholesky factor. Return None if there is no factor.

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
    found = Eigenpairs(values, Space.of(scatter.matrix).put(vectors), np.zeros(count))
    return _spectrum(scatter, found, request, by_factor=True)


def by_products(
    scatter: Scatter, request: Request, goal: leading.Goal, start: Array | None
) -> Spectrum | None:
    """Find the leading eigenpairs by an iteration, or return None if it gives up."""
    if start is None:
        matrix = leading.Symmetric.of(scatter.matrix, scatter.trace)
        found = leading.from_random_start(matrix, goal, seed=0)
    else:
        found = leading.from_earlier_answer(scatter.matrix, scatter.trace, start, goal)
    return found and _spectrum(scatter, found, request)


def by_earlier_vectors(scatter: Scatter, request: Request, vectors: Array) -> Spectrum | None:
    """Check all the eigenvectors of a coarser scatter on this one. Return None if they will not do.

    They are often far better than the coarse scatter's bound could show. In their basis this
    scatter is then nearly diagonal, and what lies off the diagonal bounds their errors.
    """
    space, promise = Space.of(scatter.matrix), request.promise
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
    if not correlations[order[:count]].max() <= promise.tolerance:  # of one score with another
        return None
    errors[count - 1] = (values + errors)[count - 1 :].max() - values[count - 1]
    found = Eigenpairs(values, space.device.take(vectors, order), errors[:count])
    spectrum = _spectrum(scatter, found, request)
    return spectrum if spectrum.is_final(request) else None


def is_hopeless(scatter: Scatter, request: Request, least: float) -> bool:
    """Whether the scatter's trace and squares show its last wanted variance to be below `least`."""
    if math.isinf(least) or not scatter.trace > 0:
        return math.isinf(least)
    count, trace = max(min(request.least_count, scatter.columns.max_rank), 1), scatter.trace
    first = scatter.squares / trace  # the first variance is at least this
    last = math.sqrt(scatter.squares / count)  # and the last one is at most this
    return min(last, (trace - first) / (count - 1) if count > 1 else last) < least


def with_components(spectrum: Spectrum, Z: CentredMatrix, work: Space) -> Spectrum:
    """Turn eigenvectors of the Gram matrix into those of the covariance.

    The product magnifies each vector's error along the larger components, and orthogonalising in
    order takes that out again. It also completes the basis where a variance is zero.
    """
    combined = Z.combine_rows(spectrum.components, spectrum.columns, work)
    return replace(spectrum, components=long_rows.orthonormal(combined))


def _spectrum(
    scatter: Scatter, found: Eigenpairs, request: Request, by_factor: bool = False
) -> Spectrum:
    """Give the eigenpairs their errors, with no more work than it takes to judge them."""
    values, count, columns = found.values, len(found.errors), scatter.columns
    variances, components = values[:count], found.vectors[:count, :]
    if len(values) == scatter.size:
        rest, discarded = values[count:], float(values[count:].sum())
    else:
        known = values[: bulk.trusted(count, len(values))]
        squares = scatter.squares - known @ known
        rest = bulk.after(known, count, columns.max_rank, scatter.trace, squares)
        discarded = scatter.trace - float(variances.sum())

    def judged(exposure: Exposure, rounding: Rounding) -> Spectrum:
        errors, doubt = bound(values, count, scatter.size, discarded, exposure, rounding, by_factor)
        errors, doubt = errors + found.errors, doubt + found.errors.sum()
        return Spectrum.clipped(
            columns, variances, components, errors, discarded, doubt, rest, found.vectors
        )

    rounding, promise = scatter.rounding, request.promise
    worst = Exposure.at_most(components, scatter.diagonal, scatter.offset, rounding)
    if rounding.drift * worst.leading.diagonal <= promise.tolerance * variances[-1]:
        spectrum = judged(worst, rounding)
        if spectrum.is_beyond_doubt(promise):
            return spectrum
    exposure = Exposure.of(components, scatter.diagonal, scatter.offset, rounding)
    spectrum = judged(exposure, rounding)
    if rounding.check is None or spectrum.keeps(promise):
        return spectrum
    # The worst drift is a hundred times the usual one. Where that decides, see which this data has.
    if judged(exposure, replace(rounding, drift=rounding.least_drift)).keeps(promise):
        return judged(exposure, replace(rounding, drift=rounding.check.measure_drift()))
    return spectrum
