"""The labels of the tables that `set_output` asks for, where scikit-learn does not see to them."""

from importlib import import_module
from typing import Any

from sklearn import get_config

from .._backend.inputs import column_names, library_of, on_host
from .._backend.space import Array
from .._engine.datasets.containers import row_labels


def output_of(model: Any) -> str:
    """Name the library whose tables the model is set to give, or "default" for arrays."""
    own = vars(model).get("_sklearn_output_config", {})
    return own.get("transform") or get_config()["transform_output"]


def with_row_labels(model: Any, results: Array, X: Any) -> Any:
    """Give `results` as a DataFrame indexed by the row labels of `X`, if pandas is asked for.

    The labels are a file's ids or the names of an AnnData's rows. If there are none, or if `X` is a
    DataFrame, whose index scikit-learn keeps, `results` is given as it is.
    """
    if output_of(model) != "pandas" or library_of(X) == "pandas":
        return results
    if (labels := row_labels(X)) is None:
        return results
    return import_module("pandas").DataFrame(on_host(results), index=labels, copy=False)


def in_order(model: Any, scores: Any) -> Any:
    """Put the columns of a table of scores in the order of the model's components.

    Scores whose columns do not have the components' names are given as they are.
    """
    if (names := column_names(scores)) is None:
        return scores
    for expected in (score_names(model), numbered(model._n_features_out)):
        if names != expected and len(names) == len(expected) and set(names) == set(expected):
            return scores.select(expected) if hasattr(type(scores), "select") else scores[expected]
    return scores


def of_features(model: Any, rows: Array, scores: Any) -> Any:
    """Wrap `rows` in the kind of table that `set_output` asks for, with the features' names.

    A pandas table takes its index from `scores`. If no table is asked for, `rows` is given as it
    is.
    """
    if (library := output_of(model)) == "default":
        return rows
    names = feature_names(model, rows.shape[1])
    values = on_host(rows)
    if library == "polars":
        return import_module(library).DataFrame(values, schema=list(map(str, names)), orient="row")
    pandas = import_module(library)
    return pandas.DataFrame(values, row_labels(scores), pandas.Index(names), copy=False)


def score_names(model: Any) -> list[str]:
    """List the names that scikit-learn gives to the columns of the scores, such as "pca0"."""
    return list(model.get_feature_names_out())


def numbered(count: int) -> list[str]:
    """List "PC1", "PC2" and so on: the names that plots and commands give to components."""
    return [f"PC{number + 1}" for number in range(count)]


def feature_names(model: Any, width: int) -> list[Any]:
    """List the labels of the fit's `width` columns, or "x0", "x1" and so on if it had none."""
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
