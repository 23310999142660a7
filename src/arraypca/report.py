"""Tables of what a fit found. They need pandas, from the `plot` extra."""

from typing import Any, Literal

import numpy as np

from ._backend.inputs import on_host
from ._backend.space import HostArray
from ._estimators import arguments
from ._estimators.base import BasePCA
from ._execute.mapping import map_rows
from ._extras import extra
from ._model.model import Model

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
    current = _current(model)
    variances = on_host(model.explained_variance_).astype(float)
    shares = _shares(model, current)
    columns = {"variance": variances, "share": shares, "cumulative": np.cumsum(shares)}
    return _pandas().DataFrame(columns, index=_names(current))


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
    current = _checked(model)._projection().current()
    names, values = _names(current), current.components.T.astype(float)
    if arguments.choice("kind", kind, ["weights", "correlations"]) == "correlations":
        if not model.center:
            raise ValueError("Correlations need center=True. Fit with it, or use kind='weights'.")
        if not _current(model).columns.count:
            raise ValueError(
                "Correlations need the columns' variances, which a model that was built from "
                "attributes lacks. Use kind='weights'."
            )
        values = current.correlations.T
    features = getattr(model, "feature_names_in_", [f"x{i}" for i in range(len(values))])
    if len(features) != len(values):
        raise ValueError(
            f"feature_names_in_ has {len(features)} names, but components_ has {len(values)} "
            "columns. Keep the same features in both."
        )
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
    projection = _checked(model)._projection()
    errors = on_host(map_rows(projection.squared_errors, model._rows(X, projection), model.device))[
        :, 0
    ]
    index = X.index if isinstance(X, _pandas().DataFrame) else None
    return _pandas().Series(errors, index=index, name="squared_error")


def _checked(model: BasePCA) -> BasePCA:
    if not isinstance(model, BasePCA):
        raise TypeError(f"This takes arraypca's PCA or IncrementalPCA, not a {type(model)}.")
    return model


def _current(model: BasePCA) -> Model:
    """What the attributes now say. There must be a variance for each component."""
    current = _checked(model)._projection().current()
    model._check_variances()
    return current


def _shares(model: BasePCA, current: Model) -> HostArray:
    """`explained_variance_ratio_`, unless that is missing or was left behind by other edits."""
    given = on_host(getattr(model, "explained_variance_ratio_", ()))
    fitted = model._attributes().get("_model")
    untouched = fitted and np.array_equal(given, fitted.ratios.astype(given.dtype))
    left_behind = fitted and untouched and not np.array_equal(current.variances, fitted.variances)
    if given.shape == current.variances.shape and not left_behind:
        return given.astype(float)
    if not current.columns.count and np.isnan(current.noise):
        raise ValueError("Shares need explained_variance_ratio_ or noise_variance_. Set one.")
    return current.ratios


def _names(model: Model) -> Any:
    return _pandas().Index([f"PC{i + 1}" for i in range(len(model.variances))], name="component")


def _pandas() -> Any:
    return extra("pandas", "plot", "A table or a plot")
