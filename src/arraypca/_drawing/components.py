"""What a plot needs from a fit: the components' titles, and the rows' scores on some of them."""

from typing import Any

from .._backend.inputs import on_host
from .._backend.space import HostArray
from .._pca.fitted import Fitted
from .._pca.table_labels import numbered
from .shares import percent


def titles_of(fitted: Fitted) -> list[str]:
    """Name each component with its share of the variance, as in "PC1 (92.5%)"."""
    shares = fitted.shares()
    names = numbered(len(shares))
    return [f"{name} ({percent(share)})" for name, share in zip(names, shares, strict=True)]


def scores_on(fitted: Fitted, X: Any, chosen: list[int]) -> HostArray:
    """Compute the rows' scores on the chosen components alone, which count from 0."""
    whole = fitted.pca._projection()
    return on_host(fitted.pca._map(whole.only(chosen).scores, whole, fitted.rows(X)))
