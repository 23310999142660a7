"""The two solvers that square the data: fast, and accurate unless a variance is a small difference.

An entry (i, j) of a scatter matrix C is rounded in proportion to sqrt(C_ii C_jj), so the variance
along v is off by about `drift * sum(v_i^2 C_ii)`. The textbook `eps * C_max` is far too gloomy when
the columns have different units.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._backend import factorisations, linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, HostArray, Space
from .._kernels.int8 import DITHERS
from .centred import CentredMatrix, OnePass, Scatter, drift_seen
from .spectrum import Request, Spectrum, uncancelled


def covariance_eigh(Z: OnePass, request: Request, work: Space, checked: bool = False) -> Spectrum:
    """Decompose the p x p covariance, which suits tall data."""
    return _decompose(Z.covariance(work, checked), request, work)


def rounded_covariance_eigh(Z: CentredMatrix, request: Request, work: Space) -> Spectrum:
    """As `covariance_eigh`, from values rounded to int8. Only a loose `tol` can allow that."""
    return _decompose(Z.covariance(work, in_int8=True), request, work)


def gram_eigh(Z: CentredMatrix, request: Request, work: Space) -> Spectrum:
    """Decompose the n x n Gram matrix, which suits wide data."""
    spectrum = _decompose(Z.gram(work), request, work)
    return with_components(spectrum, Z, work)


def with_components(spectrum: Spectrum, Z: CentredMatrix, work: Space) -> Spectrum:
    """Turn eigenvectors of the Gram matrix into those of the covariance.

    The product magnifies each vector's error along the larger components, and orthogonalising in
    order takes that out again. It also completes the basis where a variance is zero.
    """
    components = factorisations.orthonormal_rows(
        Z.combine_rows(spectrum.components, spectrum.columns, work)
    )
    return replace(spectrum, components=HOST.put(components))


def _decompose(scatter: Scatter, request: Request, work: Space) -> Spectrum:
    wanted = partial(request.count, columns=scatter.columns)
    values, vectors = factorisations.eigenpairs(scatter.matrix, wanted)
    vectors = HOST.put(vectors)

    with_drift = _spectra(scatter, values, vectors)
    spectrum = with_drift(scatter.drift)
    if work.double or spectrum.keeps(request.promise):
        return spectrum
    # The worst drift is a hundred times the usual one. Where that decides, see which this data has.
    if with_drift(drift_seen(0, work)).keeps(request.promise):
        return with_drift(drift_seen(scatter.measure_drift(), work))
    return spectrum


def _spectra(
    scatter: Scatter, values: HostArray, vectors: HostArray
) -> Callable[[float], Spectrum]:
    """From how far the scatter's sums drifted, to the eigenpairs with the errors that follow."""
    count, diagonal, columns = len(vectors), scatter.diagonal, scatter.columns
    variances, rest = values[:count], values[count:]
    factoring = 4 * DOUBLE_EPS * abs(values[0])
    offsets = linalg.matmul(vectors, scatter.offset[:, None])[:, 0]
    sizes = uncancelled(vectors, diagonal) + offsets**2 + np.abs(variances)
    noise = (
        0 if scatter.noise is None else _rounding_errors(scatter, scatter.noise, values, vectors)
    )
    outside = np.maximum(1 - linalg.column_squares(vectors, HOST), 0)
    load, discarded = outside @ diagonal, float(rest.sum())

    def with_drift(drift: float) -> Spectrum:
        errors = drift * sizes + factoring + noise
        # Rounding may have pushed a larger variance out of the leading ones.
        if rest.size and rest[0] + drift * load > variances[-1] + errors[-1]:
            rival = rest[0] + drift * _largest_load(outside, diagonal)
            errors[-1] = max(errors[-1], rival - variances[-1])
        discarded_error = drift * (load + abs(discarded)) + factoring * rest.size**0.5
        discarded_error += np.sum(noise)  # the trace is exact, so what the kept gain, the rest lose
        return Spectrum.clipped(
            columns, variances, vectors, errors, discarded, discarded_error, rest
        )

    return with_drift


def _rounding_errors(
    scatter: Scatter, noise: HostArray, values: HostArray, vectors: HostArray
) -> HostArray:
    """How far rounding each value at random, with this variance in each column, moves a variance.

    In the eigenvectors' basis each entry's error is a sum of independent, bounded terms. By
    Hoeffding's inequality, the chance that one exceeds six of the deviations below is 3e-8. Those
    off the diagonal push neighbouring eigenvalues apart, the more the closer they are.
    """
    n, count = scatter.columns.count, len(vectors)
    own, worst = uncancelled(vectors, noise)[:, None], noise.max()
    loads = np.abs(values) + scatter.offset @ scatter.offset
    entries = 2 * (own * loads + worst * loads[:count, None]) / n + own * worst / min(n, DITHERS)
    gaps, direct = np.abs(values[:count, None] - values), 6 * np.sqrt(np.diagonal(entries))
    pushed = np.sqrt(entries.sum(axis=1))
    for _ in range(8):  # toward the e that is the sum of entries / (gaps + e)
        pushed = np.sqrt(pushed * (entries / (gaps + pushed[:, None])).sum(axis=1))
    return direct + 2 * pushed


def _largest_load(room: HostArray, diagonal: HostArray) -> float:
    """The greatest `sum(v**2 * diagonal)` of a unit vector v whose squares are at most `room`."""
    order = np.argsort(-diagonal)
    filled = np.minimum(np.cumsum(room[order]), 1)
    return float(filled @ diagonal[order] - filled[:-1] @ diagonal[order[1:]])
