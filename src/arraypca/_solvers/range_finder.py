"""The classical randomized SVD (Halko, Martinsson and Tropp, 2011), which promises nothing."""

import numpy as np

from .._backend import linalg
from .._backend.space import HOST, Space
from .._sources.source import Source
from .spectrum import Request, Spectrum

_FIRST_GUESS = 16


def range_finder(source: Source, request: Request, iterations: int, oversamples: int) -> Spectrum:
    """Sketch with k + `oversamples` columns. For a fraction, k doubles until it is enough."""
    limit, work = min(source.n, source.p), source.space.fastest
    rank = request.rank if isinstance(request.rank, int) else _FIRST_GUESS
    while True:
        width = min(rank + oversamples, limit)
        spectrum = _sketch(source, request, work, width, iterations)
        if request.count(spectrum.variances, source.columns) > rank and width < limit:
            rank *= 2
        elif work is not work.widest and (spectrum.variances < 100 * spectrum.errors).any():
            work = work.widest
        else:
            return spectrum


def _sketch(source: Source, request: Request, work: Space, width: int, iterations: int) -> Spectrum:
    operator, columns = source.covariance_operator(work), source.columns
    space = operator.space
    image = space.put(np.random.default_rng(request.seed).standard_normal((width, source.p)))
    for _ in range(iterations + 1):
        basis = linalg.orthonormal_rows(image)
        image = operator.apply(basis)

    # With Q an orthonormal basis of Z @ basis.T, this is Q.T @ Z, without Q's n rows being stored.
    # The lift keeps the division safe where the rank runs out.
    lift = 4 * work.eps * (columns.total or 1.0)
    image = image + lift * basis
    overlap = image @ basis.T
    values, rotation = linalg.leading_eigenpairs((overlap + overlap.T) / 2)
    projected = (rotation @ image) / space.put(np.sqrt(np.maximum(values, lift / 2)))[:, None]

    singular, vectors = linalg.right_svd(projected)
    variances = singular**2 - lift
    count = min(request.count(variances, columns), width)
    variances, errors = variances[:count], np.full(count, lift)
    discarded = columns.total - float(variances.sum())
    return Spectrum.clipped(columns, variances, HOST.put(vectors[:count, :]), errors, discarded)
