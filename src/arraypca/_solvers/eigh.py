"""The two solvers that square the data: fast, and accurate unless a variance is a small difference.

An entry (i, j) of a scatter matrix C is rounded in proportion to sqrt(C_ii C_jj), so the variance
along v is off by about `drift * sum(v_i^2 C_ii)`. The textbook `eps * C_max` is far too gloomy when
the columns have different units.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import linalg
from .._backend.space import DOUBLE_EPS, HOST, HostArray, Space
from .._sources.source import OnePass, Scatter, Source
from .._summaries.moments import Columns
from .spectrum import Request, Spectrum, loads


def covariance_eigh(source: OnePass, request: Request, work: Space) -> Spectrum:
    return _decompose(source.covariance(work), source.columns, request, work)


def gram_eigh(source: Source, request: Request, work: Space) -> Spectrum:
    spectrum = _decompose(source.gram(work), source.columns, request, work)
    return with_components(spectrum, source, work)


def with_components(spectrum: Spectrum, source: Source, work: Space) -> Spectrum:
    """Turn eigenvectors of the Gram matrix into those of the covariance.

    The product magnifies each vector's error along the larger components, and orthogonalising in
    order takes that out again. It also completes the basis where a variance is zero.
    """
    components = linalg.orthonormal_rows(source.combine_rows(spectrum.components, work))
    return replace(spectrum, components=HOST.put(components))


def _decompose(scatter: Scatter, columns: Columns, request: Request, work: Space) -> Spectrum:
    wanted = partial(request.count, columns=columns)
    values, vectors = linalg.leading_eigenpairs(scatter.matrix, wanted)
    vectors = HOST.put(vectors)

    def with_drift(drift: float) -> Spectrum:
        return _spectrum(replace(scatter, drift=drift), values, vectors, columns)

    spectrum = with_drift(scatter.drift)
    if work.double or spectrum.keeps(request.promise):
        return spectrum
    # The worst drift is a hundred times the usual one. Where that decides, see which this data has.
    least = (8 if work.has_double else 24) * work.eps
    if with_drift(least).keeps(request.promise):
        return with_drift(least + 4 * scatter.measure_drift())
    return spectrum


def _spectrum(
    scatter: Scatter, values: HostArray, vectors: HostArray, columns: Columns
) -> Spectrum:
    count, diagonal, drift = len(vectors), scatter.diagonal, scatter.drift
    variances, rest = values[:count], values[count:]
    factoring = 4 * DOUBLE_EPS * abs(values[0])
    sizes = loads(vectors, diagonal) + (vectors @ scatter.offset) ** 2 + np.abs(variances)
    errors = drift * sizes + factoring

    outside = np.maximum(1 - linalg.column_squares(vectors, HOST), 0)
    if rest.size:  # rounding may have pushed a larger variance out of the leading ones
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
