"""Tables of what a fit found. They need pandas, from the `plot` extra.

Each takes a fitted PCA or IncrementalPCA, or a Pipeline that ends in one. Components are called
"PC1", "PC2" and so on, or by the names of the scores' columns if `set_output` asks for tables.
They describe the model as its attributes now stand, with any edits that were made after the fit.
"""

import math
import warnings
from numbers import Real
from typing import Any, Literal

import numpy as np

from ._backend.inputs import on_host
from ._backend.space import HostArray
from ._engine.datasets import Dataset
from ._engine.datasets.containers import row_labels
from ._engine.datasets.sparse_dataset import in_memory
from ._extras import extra
from ._pca import arguments
from ._pca.fitted import Fitted
from ._pca.model.outliers import FEWEST_RESIDUALS, Distances

__all__ = ["loadings", "outliers", "reconstruction_error", "summary"]

# The most rows whose residuals are sampled, for a model that lacks its discarded variances. More
# would steady the limit of Q, but each residual is as wide as a row, and all are held in memory.
_SAMPLED_RESIDUALS = 400


def summary(model: Any) -> Any:
    """Tabulate each component's variance, its share of the total, and the share up to it.

    Returns
    -------
    DataFrame
        With a row for each component.

    Examples
    --------
    >>> from arraypca import PCA, report
    >>> report.summary(PCA().fit([[3, 0], [-3, 0], [0, 1], [0, -1]]))
               variance  share  cumulative
    component
    PC1        6.000000    0.9         0.9
    PC2        0.666667    0.1         1.0
    """
    fitted = Fitted.of(model)
    shares = fitted.shares()
    variances = on_host(fitted.pca.explained_variance_).astype(float)
    columns = {"variance": variances, "share": shares, "cumulative": np.cumsum(shares)}
    return _pandas().DataFrame(columns, index=_components(fitted))


def loadings(model: Any, kind: Literal["weights", "correlations"] = "weights") -> Any:
    """Tabulate how each feature takes part in each component.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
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
    fitted = Fitted.of(model)
    # This has any edits to the attributes. Unlike `fitted.current()`, it does not insist on a
    # variance for each component, which the weights do not need.
    current = fitted.projection.current()
    values = current.components.T.astype(float)
    if arguments.choice("kind", kind, ["weights", "correlations"]) == "correlations":
        if not fitted.pca.center:
            raise ValueError("Correlations need center=True. Fit with it, or use kind='weights'.")
        if not fitted.current().columns.count:
            raise ValueError(
                "Correlations need the columns' variances, which a model that was built from "
                "attributes lacks. Use kind='weights'."
            )
        values = current.correlations.T
    index = _pandas().Index(fitted.feature_names())
    index = index.rename("feature") if index.nlevels == 1 else index
    return _pandas().DataFrame(values, index=index, columns=_components(fitted), copy=True)


def outliers(model: Any, X: Any, level: float = 0.99) -> Any:
    """Give each row's distance along the components and from them, and whether either is unusual.

    Parameters
    ----------
    model : fitted PCA, IncrementalPCA or Pipeline
    X : anything that `transform` takes
        New rows, or all those of the fit. It is read in blocks. The fit's own rows lie nearer to
        the model, and so get lower limits. They are recognised by their number and their total T².
    level : float, default=0.99
        The share of ordinary rows that stay within both limits, if the rows are Gaussian.

    Returns
    -------
    DataFrame
        With the index or the ids of `X`. `t2` is Hotelling's T², the sum of the squared scores
        over their variances. `q` is the squared length of what the components leave, in
        standardized units if the fit has them. `outlier` says whether either is above its limit.
        Those are `attrs["t2_limit"]` and `attrs["q_limit"]`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from arraypca import PCA, report
    >>> X = load_wine(as_frame=True).data
    >>> model = PCA(3, standardize=True).fit(X)
    >>> report.outliers(model, X[:2].assign(hue=[1.04, 3.3])).round(1)
         t2     q  outlier
    0   3.2   2.9    False
    1  10.3  79.6     True
    """
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level={level!r} must be a share between 0 and 1, such as 0.99.")
    fitted = Fitted.of(model)
    pca = fitted.pca
    current = fitted.current()
    rows = fitted.rows(X).counted()
    if math.isnan(current.noise):
        raise ValueError("Limits for outliers need noise_variance_. Set it.")
    distances = Distances(current, current.columns.effective_rows or _stated_rows(fitted))
    t2, q = on_host(fitted.results_of(distances.kernel(), rows)).T
    were_imputed = getattr(pca, "svd_solver_", None) == "impute"
    of_the_fit = distances.are_of_the_fit(
        t2, were_imputed, skips_empty_rows=pca.missing == "impute"
    )
    residuals = _some_residuals(fitted, distances, rows) if distances.needs_residuals else None
    tail = 1 - level ** (1 / distances.n_tests)  # T2 and Q are independent
    limits = distances.t2_limit(tail, of_the_fit), distances.q_limit(tail, of_the_fit, residuals)
    columns = {"t2": t2, "q": current.reported(q), "outlier": (t2 > limits[0]) | (q > limits[1])}
    table = _pandas().DataFrame(columns, index=row_labels(X))
    table.attrs = {
        "t2_limit": limits[0],
        "q_limit": float(current.reported(limits[1])),
        "level": level,
    }
    return table


def reconstruction_error(model: Any, X: Any) -> Any:
    """Give each row's squared distance from `inverse_transform(transform(X))`, in X's units.

    For a Pipeline, those are the units that reach the PCA, and for a model with `log_` those of
    log(1 + X). To find unusual rows, use `outliers`, which is not ruled by the columns with the
    largest units.

    Returns
    -------
    Series
        With the index or the ids of `X`, if it has any. `X` is read in blocks.

    Examples
    --------
    >>> from arraypca import PCA, report
    >>> model = PCA(1).fit([[3, 0], [-3, 0], [0, 1], [0, -1]])
    >>> report.reconstruction_error(model, [[5, 0], [0, 2]]).tolist()
    [0.0, 4.0]
    """
    fitted = Fitted.of(model)
    errors = on_host(fitted.results_of(fitted.projection.squared_errors, fitted.rows(X)))
    return _pandas().Series(errors[:, 0], index=row_labels(X), name="squared_error")


def _stated_rows(fitted: Fitted) -> float:
    """Give the number of rows that were fitted, for a PCA whose attributes were set by hand.

    That is its `n_samples_`. If this is still the total weight of an earlier fit's rows, it is
    their effective number instead, which allows for unequal weights. Returns infinity, for unknown,
    if `n_samples_` is absent or below 2.
    """
    stated = getattr(fitted.pca, "n_samples_", math.inf)
    fit = fitted.unedited
    if fit is not None and fit.columns.count == stated:
        return fit.columns.effective_rows
    return stated if stated >= 2 else math.inf  # a number below 2 is a sum of shares


def _some_residuals(fitted: Fitted, distances: Distances, rows: Dataset) -> HostArray | None:
    """Give what the components leave of up to 400 evenly spaced `rows`: (n_sampled, n_features).

    The limit of Q, a row's squared distance from the components, is estimated from these residuals
    if the model lacks its discarded variances. `distances` has the kernel that computes them, in
    the model's working units. If there are too few rows, this warns and returns None.
    """
    if (count := rows.shape[0]) < FEWEST_RESIDUALS:
        warnings.warn(
            "This model does not have its discarded variances, so the limit of q comes from the "
            f"rows that are passed, and is too high for only {count}. Pass at least "
            f"{FEWEST_RESIDUALS}, or fit again.",
            stacklevel=3,
        )
        return None
    sample = rows.take(np.unique(np.linspace(0, count - 1, _SAMPLED_RESIDUALS, dtype=int)))
    return fitted.results_of(distances.residuals(), in_memory(sample))


def _components(fitted: Fitted) -> Any:
    """Make the pandas Index of the components' names."""
    return _pandas().Index(fitted.component_names(), name="component")


def _pandas() -> Any:
    """Import pandas, or raise an error that says how to install it."""
    return extra("pandas", "plot", "A table or a plot")
