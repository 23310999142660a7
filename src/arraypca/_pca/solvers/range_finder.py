"""The classical randomized SVD (Halko, Martinsson and Tropp, 2011), which promises nothing.

`PCA` calls it in place of `solve` when the caller fixes the number of power iterations.
"""

import numpy as np

from ..._backend import factorisations
from ..._backend.space import Space
from .centred import CentredMatrix
from .operators import covariance_operator
from .spectrum import Request, Spectrum

# The number of components that is tried first for a fraction of the variance.
_FIRST_GUESS = 16
# A variance below this many times its rounding error has under two digits, so it is found again.
_LEAST_OVER_ERROR = 100


def range_finder(Z: CentredMatrix, request: Request, iterations: int, oversamples: int) -> Spectrum:
    """Find the k requested components by a randomized SVD with k + `oversamples` random vectors.

    It takes `iterations` power iterations. For a fraction of the variance, k doubles until it is
    enough. If a variance is near its rounding error, the SVD is repeated in the finest precision.
    The spectrum's errors cover only rounding, and not a lack of convergence. Its `discarded_error`
    is left at 0, and it has no `rest` or `basis`.
    """
    limit = min(Z.data.shape[0], Z.data.shape[1])
    work = Z.space.ladder[0]
    rank = request.rank if isinstance(request.rank, int) else _FIRST_GUESS
    while True:
        width = min(rank + oversamples, limit)
        spectrum = _sketch(Z, request, work, width, iterations)
        if request.count(spectrum.variances, spectrum.columns) > rank and width < limit:
            rank *= 2
        elif (
            work is not work.ladder[-1]
            and (spectrum.variances < _LEAST_OVER_ERROR * spectrum.errors).any()
        ):
            work = work.ladder[-1]
        else:
            return spectrum


def _sketch(
    Z: CentredMatrix, request: Request, work: Space, width: int, iterations: int
) -> Spectrum:
    """Run the randomized SVD once, with `width` random vectors and so many power iterations.

    It multiplies in `work`, and gives the requested components, or `width` if that is fewer. Their
    errors cover only rounding.
    """
    operator = covariance_operator(Z, work)
    columns = operator.columns
    space = operator.space
    image = space.put(np.random.default_rng(request.seed).standard_normal((width, Z.data.shape[1])))
    for _ in range(iterations + 1):
        basis = factorisations.orthonormal_rows(image)
        image = operator.apply(basis)

    # With Q an orthonormal basis of Z @ basis.T, this is Q.T @ Z, without Q's n rows being stored.
    # The lift is added to every eigenvalue, to keep the division safe where the rank runs out.
    lift = 4 * work.eps * (columns.total or 1.0)
    image = image + lift * basis
    overlap = image @ basis.T
    values, rotation = factorisations.eigenpairs((overlap + overlap.T) / 2)
    projected = (rotation @ image) / space.put(np.sqrt(np.maximum(values, lift / 2)))[:, None]

    singular, vectors = factorisations.right_svd(projected)
    variances = singular**2 - lift
    count = min(request.count(variances, columns), width)
    variances = variances[:count]
    errors = np.full(count, lift)
    discarded = columns.total - float(variances.sum())
    return Spectrum.clipped(columns, variances, vectors[:count, :], errors, discarded)
