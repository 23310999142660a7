"""Tables of what a fit found. They need pandas, from the `plot` extra."""

from typing import Any, Literal

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._backend.inputs import on_host
from ._backend.space import HOST
from ._estimators import arguments
from ._estimators.base import BasePCA
from ._extras import extra
from ._model.projection import Projection

__all__ = ["loadings", "reconstruction_error", "summary"]


def summary(model: BasePCA) -> Any:
    """Each component's variance, its share of the total, and the share up to it.

    Returns
    -------
    DataFrame
        Indexed by "PC1", "PC2" and so on.

    Examples
    --------
    >>> from arraypca import PCA, report
    >>> report.summary(PCA().fit([[3, 0], [-3, 0], [0, 1], [0, -1]]))
               variance  share  cumulative
    component
    PC1        6.000000    0.9         0.9
    PC2        0.666667    0.1         1.0
    """
    names = _components(model)
    variances = HOST.put(model.explained_variance_)
    shares = HOST.put(model.explained_variance_ratio_)
    columns = {"variance": variances, "share": shares, "cumulative": np.cumsum(shares)}
    return _pandas().DataFrame(columns, index=names)


def loadings(model: BasePCA, kind: Literal["weights", "correlations"] = "weights") -> Any:
    """How each feature takes part in each component.

    Parameters
    ----------
    model : fitted PCA or IncrementalPCA
    kind : {"weights", "correlations"}
        The entries of `components_`, or the correlation of each feature with each score. That of
        a constant feature is given as 0.

    Returns
    -------
    DataFrame
        Features by components, indexed by the features' names, or else by "x0", "x1" and so on.

    Examples
    --------
    >>> from arraypca import PCA, report
    >>> report.loadings(PCA(1).fit([[0, 0], [4, 1], [8, 2]])).round(3)
    component    PC1
    feature
    x0         0.970
    x1         0.243
    """
    names, values = _components(model), HOST.put(model.components_).T
    if arguments.choice("kind", kind, ["weights", "correlations"]) == "correlations":
        if not model.center:
            raise ValueError("Correlations need center=True. Fit with it, or use kind='weights'.")
        values = model._model.correlations(values.T).T
    features = getattr(model, "feature_names_in_", [f"x{i}" for i in range(len(values))])
    index = _pandas().Index(features, name="feature")
    return _pandas().DataFrame(values, index=index, columns=names, copy=True)


def reconstruction_error(model: BasePCA, X: Any) -> Any:
    """Each row's squared distance from `inverse_transform(transform(X))`, in the input's units.

    Returns
    -------
    Series
        With the index of `X`, if that is a DataFrame. `X` is read in blocks.

    Examples
    --------
    >>> from arraypca import PCA, report
    >>> model = PCA(1).fit([[3, 0], [-3, 0], [0, 1], [0, -1]])
    >>> report.reconstruction_error(model, [[5, 0], [0, 2]]).tolist()
    [0.0, 4.0]
    """
    _components(model)
    rows = arguments.fitted_rows(model, X)
    errors = on_host(model._map(Projection.squared_errors, 1).apply(rows))[:, 0]
    index = X.index if isinstance(X, _pandas().DataFrame) else None
    return _pandas().Series(errors, index=index, name="squared_error")


def _components(model: BasePCA) -> Any:
    if not isinstance(model, BasePCA):
        raise TypeError(f"This takes arraypca's PCA or IncrementalPCA, not a {type(model)}.")
    check_is_fitted(model)
    count = model.components_.shape[0]
    if count != model.explained_variance_.shape[0]:
        raise ValueError(
            f"components_ was cut to {count} rows, so its variances are unknown. Fit again with "
            "that n_components."
        )
    return _pandas().Index([f"PC{i + 1}" for i in range(count)], name="component")


def _pandas() -> Any:
    return extra("pandas", "plot", "A table or a plot")
