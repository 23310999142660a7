"""The labels of the tables that `set_output` asks for, where scikit-learn does not see to them."""

from importlib import import_module
from typing import Any

from sklearn import get_config

from .._backend.inputs import column_names, library_of, on_host
from .._backend.space import Array
from .._engine.datasets.containers import row_labels


def output_of(model: Any) -> str:
    """Give "pandas" or "polars" if `model` is set to return such tables, or else "default".

    The model's own `set_output` comes before scikit-learn's global `transform_output`.
    """
    own = vars(model).get("_sklearn_output_config", {})
    return own.get("transform") or get_config()["transform_output"]


def with_row_labels(model: Any, results: Array, X: Any) -> Any:
    """Give `results` as a DataFrame with the row labels of `X`, if `model` is set to pandas.

    `results` has a row for each row of `X`. The labels are a file's ids or the names of an
    AnnData's rows. If there are none, if `set_output` does not ask for pandas, or if `X` is a
    DataFrame, whose index scikit-learn keeps, `results` is given as it is.
    """
    if output_of(model) != "pandas" or library_of(X) == "pandas":
        return results
    if (labels := row_labels(X)) is None:
        return results
    return import_module("pandas").DataFrame(on_host(results), index=labels, copy=False)


def in_order(model: Any, scores: Any) -> Any:
    """Give a table of scores with its columns in the order of the model's components.

    The columns must be named "pca0", "pca1", ... as by scikit-learn, or "PC1", "PC2", ..., in any
    order. An array, or a table with any other names, is given as it is.
    """
    if (names := column_names(scores)) is None:
        return scores
    for expected in (score_names(model), numbered(model._n_features_out)):
        if names != expected and len(names) == len(expected) and set(names) == set(expected):
            return scores.select(expected) if hasattr(type(scores), "select") else scores[expected]
    return scores


def of_features(model: Any, rows: Array, source: Any) -> Any:
    """Wrap `rows` in the kind of table that `set_output` asks for, with the features' names.

    `rows` has a column for each feature of `model`. `source` is the caller's input from which they
    were computed, whose row labels a pandas table takes. If no table is asked for, `rows` is given
    as it is.
    """
    if (library := output_of(model)) == "default":
        return rows
    names = feature_names(model, rows.shape[1])
    values = on_host(rows)
    if library == "polars":
        return import_module(library).DataFrame(values, schema=list(map(str, names)), orient="row")
    pandas = import_module(library)
    return pandas.DataFrame(values, row_labels(source), pandas.Index(names), copy=False)


def score_names(model: Any) -> list[str]:
    """List the names that scikit-learn gives to the columns of the scores, such as "pca0"."""
    return list(model.get_feature_names_out())


def numbered(count: int) -> list[str]:
    """List "PC1", "PC2" and so on: the names that plots and commands give to components."""
    return [f"PC{number + 1}" for number in range(count)]


def feature_names(model: Any, width: int) -> list[Any]:
    """List the labels of the fit's `width` columns, or "x0", "x1" and so on if it had none.

    Labels need not be strings, but the default 0, 1, ... of a DataFrame count only if the model is
    set to return pandas. ValueError is raised if `feature_names_in_` has another length.
    """
    labels = vars(model).get("_column_labels", [])
    if len(labels) == width and (output_of(model) == "pandas" or labels != list(range(width))):
        return labels
    names = list(getattr(model, "feature_names_in_", [f"x{index}" for index in range(width)]))
    if len(names) != width:
        raise ValueError(
            f"feature_names_in_ has {len(names)} names, but components_ has {width} columns. Keep "
            "the same features in both."
        )
    return names
