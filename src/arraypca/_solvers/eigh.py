"""The two solvers that square the data: fast, and accurate unless a variance is a small difference.

An entry (i, j) of a scatter matrix C is rounded in proportion to sqrt(C_ii C_jj), so the variance
along v is off by about `drift * sum(v_i^2 C_ii)`. The textbook `eps * C_max` is far too gloomy when
the columns have different units.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, HostArray, Space
from .centred import CentredMatrix, OnePass, Scatter, drift_seen
from .spectrum import Request, Spectrum, uncancelled


def covariance_eigh(Z: OnePass, request: Request, work: Space) -> Spectrum:
    """Decompose the p x p covariance, which suits tall data."""
    return _decompose(Z.covariance(work), request, work)


def gram_eigh(Z: CentredMatrix, request: Request, work: Space) -> Spectrum:
    """Decompose the n x n Gram matrix, which suits wide data."""
    spectrum = _decompose(Z.gram(work), request, work)
    return with_components(spectrum, Z, work)


def with_components(spectrum: Spectrum, Z: CentredMatrix, work: Space) -> Spectrum:
    """Turn eigenvectors of the Gram matrix into those of the covariance.

    The product magnifies each vector's error along the larger components, and orthogonalising in
    order takes that out again. It also completes the basis where a variance is zero.
    """
    components = linalg.orthonormal_rows(
        Z.combine_rows(spectrum.components, spectrum.columns, work)
    )
    return replace(spectrum, components=HOST.put(components))


def _decompose(scatter: Scatter, request: Request, work: Space) -> Spectrum:
    wanted = partial(request.count, columns=scatter.columns)
    values, vectors = linalg.leading_eigenpairs(scatter.matrix, wanted)
    vectors = HOST.put(vectors)

    with_drift = partial(_spectrum, scatter, values, vectors)
    spectrum = with_drift(scatter.drift)
    if work.double or spectrum.keeps(request.promise):
        return spectrum
    # The worst drift is a hundred times the usual one. Where that decides, see which this data has.
    if with_drift(drift_seen(0, work)).keeps(request.promise):
        return with_drift(drift_seen(scatter.measure_drift(), work))
    return spectrum


def _spectrum(scatter: Scatter, values: HostArray, vectors: HostArray, drift: float) -> Spectrum:
    """The eigenpairs, with the errors that they have if the scatter's sums drifted so far."""
    count, diagonal, columns = len(vectors), scatter.diagonal, scatter.columns
    variances, rest = values[:count], values[count:]
    factoring = 4 * DOUBLE_EPS * abs(values[0])
    sizes = uncancelled(vectors, diagonal) + (vectors @ scatter.offset) ** 2 + np.abs(variances)
    errors = drift * sizes + factoring

    outside = np.maximum(1 - linalg.column_squares(vectors, HOST), 0)
    # Rounding may have pushed a larger variance out of the leading ones, if one is close behind.
    if rest.size and rest[0] + drift * (outside @ diagonal) > variances[-1] + errors[-1]:
        rival = rest[0] + drift * _largest_load(outside, diagonal)
        errors[-1] = max(errors[-1], rival - variances[-1])
    discarded = float(rest.sum())
    discarded_error = drift * (outside @ diagonal + abs(discarded)) + factoring * rest.size**0.5
    return Spectrum.clipped(columns, variances, vectors, errors, discarded, discarded_error)


def _largest_load(room: HostArray, diagonal: HostArray) -> float:
    """The greatest `sum(v**2 * diagonal)` of a unit vector v whose squares are at most `room`."""
    order = np.argsort(-diagonal)
    filled = np.minimum(np.cumsum(room[order]), 1)
    return float(filled @ diagonal[order] - filled[:-1] @ diagonal[order[1:]])
