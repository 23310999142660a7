"""A PCA of log(1 + X), as `arraypca fit --log` makes. It has `log_`, and takes raw rows."""

from typing import Any

import numpy as np

from .._backend.space import HostArray, Space
from .base import BasePCA
from .pca import PCA


def fit_logged(pca: PCA, X: Any) -> PCA:
    """Fit `pca` on log(1 + X), and have it take the logarithms of all rows from now on."""
    return pca._fit(X, sample_weight=None, log=True)


def in_fitted_units(model: BasePCA, rows: HostArray) -> HostArray:
    """Give log(1 + rows) if the model was fitted on logarithms, and otherwise `rows` itself.

    `rows` may be a result of `inverse_transform`, in which a very negative logarithm has been
    rounded to -1. That is taken for the next number up.
    """
    if not model._is_logged:
        return rows
    floats = Space.of(rows).put(rows)
    return np.log1p(np.maximum(floats, np.nextafter(-1, 0, dtype=floats.dtype)))
