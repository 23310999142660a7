"""The SVD of a triangular factor, which never squares the data and never forms U."""

import numpy as np

from .._backend import factorisations
from .._backend.precision import DOUBLE_EPS
from .._backend.space import Space
from .centred import Factorable
from .spectrum import Request, Spectrum, uncancelled

_BEYOND_PLAIN_SVD = 1e-18  # a variance this far below the first has lost half its digits
_GRADED = 1e-8


def full(Z: Factorable, request: Request, work: Space) -> Spectrum:
    """The most precise solver: a variance w has an error of about eps sqrt(w w_1), not eps w_1."""
    columns, factor = Z.factor(work)
    singular, vectors = factorisations.right_svd(factor)
    count = request.count(singular**2, columns)
    smallest = singular[max(min(count, columns.max_rank) - 1, 0)]

    # A variance that is tiny because of a column's unit is real, and whitening needs it.
    spreads = columns.variances[columns.variances > 0]
    graded = spreads.min(initial=np.inf) < _GRADED * spreads.max(initial=0)
    by_jacobi = graded and smallest**2 < _BEYOND_PLAIN_SVD * singular[0] ** 2
    if by_jacobi:
        singular, vectors = factorisations.graded_svd(factor)

    components, leading = vectors[:count, :], singular[:count]
    slack = 4 * work.eps * np.sqrt(uncancelled(components, columns.variances) + leading**2)
    if not by_jacobi:
        slack = np.maximum(slack, 4 * DOUBLE_EPS * singular[0])
    errors = slack * (2 * leading + slack)
    rest = singular[count:] ** 2
    return Spectrum.clipped(columns, leading**2, components, errors, float(rest.sum()), rest=rest)
