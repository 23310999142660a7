"""The labels of the tables that `set_output` asks for, where scikit-learn does not see to them."""

from importlib import import_module
from typing import Any

from sklearn import get_config

from .._backend.inputs import column_names, library_of, on_host
from .._backend.space import Array
from .._engine.datasets.containers import row_labels


def output_of(model: Any) -> str:
    """The library whose tables it gives, or "default" for arrays."""
    own = vars(model).get("_sklearn_output_config", {})
    return own.get("transform") or get_config()["transform_output"]


def with_row_labels(model: Any, results: Array, X: Any) -> Any:
    """For pandas, with the ids of a file or the names of an AnnData's rows as the index."""
    if output_of(model) != "pandas" or library_of(X) == "pandas":
        return results
    if (labels := row_labels(X)) is None:
        return results
    return import_module("pandas").DataFrame(on_host(results), index=labels, copy=False)


def in_order(model: Any, scores: Any) -> Any:
    """A table of scores whose columns have the model's names, in the order of its components."""
    if (names := column_names(scores)) is None:
        return scores
    for ours in (score_names(model), numbered(model._n_features_out)):
        if names != ours and len(names) == len(ours) and set(names) == set(ours):
            return scores.select(ours) if hasattr(type(scores), "select") else scores[ours]
    return scores


def of_features(model: Any, rows: Array, scores: Any) -> Any:
    """`rows` as the kind of table that is asked for, if any, with the index of their `scores`."""
    if (library := output_of(model)) == "default":
        return rows
    names, values = feature_names(model, rows.shape[1]), on_host(rows)
    if library == "polars":
        return import_module(library).DataFrame(values, schema=list(map(str, names)), orient="row")
    pandas = import_module(library)
    return pandas.DataFrame(values, row_labels(scores), pandas.Index(names), copy=False)


def score_names(model: Any) -> list[str]:
    return list(model.get_feature_names_out())


def numbered(count: int) -> list[str]:
    """The names that plots and commands give to components."""
    return [f"PC{number + 1}" for number in range(count)]


def feature_names(model: Any, width: int) -> list[Any]:
    """Those of the fit's columns, or else "x0", "x1" and so on."""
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
