"""Checks of what a caller passes. Each error gives the value and what would do instead."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backend.space import HostArray
from .._files.matrix import FileMatrix
from .._sources.container import Container
from .._sources.containers import contain


def _refuse(name: str, value: Any, requirement: str) -> ValueError:
    return ValueError(f"{name}={value!r} is not valid: it must be {requirement}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _refuse(name, value, "True or False")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str], note: str = "") -> str:
    if not (isinstance(value, str) and value in options):
        raise _refuse(name, value, f"one of {', '.join(map(repr, options))}{note}")
    return value


def count(name: str, value: Any, least: int = 0, otherwise: str = "") -> int:
    if not (is_integer(value) and value >= least):
        raise _refuse(name, value, f"an integer of at least {least}{otherwise}")
    return int(value)


def tolerance(value: Any) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise _refuse("tol", value, "a positive relative error, or 0.0 for the accuracy promise")
    return float(value)


def seed(random_state: Any) -> int:
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8))
    return count("random_state", random_state, otherwise=", a NumPy generator or None")


def rank(n_components: Any, n: int, p: int) -> int | float | Literal["mle"]:
    """`n_components` for a matrix of n rows and p columns."""
    if n_components is None:
        return min(n, p)
    if isinstance(n_components, str) and n_components == "mle":
        if n < p:
            raise ValueError(
                f"n_components='mle' needs n_samples >= n_features, but X has {n} samples and {p} "
                "features. Give a number of components, or a fraction of the variance."
            )
        return "mle"
    if is_integer(n_components) and 0 <= n_components <= min(n, p):
        return int(n_components)
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return float(n_components)
    raise _refuse(
        "n_components",
        n_components,
        f"an integer between 0 and min(n_samples, n_features)={min(n, p)}, a fraction of the "
        f"variance strictly between 0 and 1, 'mle', or None to keep all (n_features={p})",
    )


def fit_shape(n: int, p: int) -> None:
    if p < 1:
        raise ValueError(
            f"X has 0 feature(s) (shape=({n}, 0)) while a minimum of 1 is required. "
            "Check how its columns were selected."
        )
    if n < 2:
        raise ValueError(
            f"X has {n} sample(s) (shape=({n}, {p})), but a variance needs at least 2. Pass more "
            "rows, or X.T if the samples are its columns."
        )


def feature_names(X: Any) -> dict[str, HostArray]:
    """The `feature_names_in_` that a fit on `X` would have, if any, without touching a model."""
    if isinstance(X, np.ndarray):  # which has none, and is the most common input
        return {}
    if isinstance(X, FileMatrix):
        return {"feature_names_in_": np.array(X.names, dtype=object)} if X.names else {}
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True, ensure_2d=False)
    return vars(probe)


def fitted_rows(model: Any, X: Any) -> Container:
    """`X`, which must have the columns that `model` was fitted on."""
    check_is_fitted(model)
    if isinstance(X, FileMatrix) and hasattr(model, "feature_names_in_"):
        X = X.with_columns(model.feature_names_in_)
    rows = contain(X, model.device)
    if not isinstance(X, FileMatrix):
        validate_data(model, X, reset=False, skip_check_array=True, ensure_2d=False)  # the names
    if rows.shape[1] != model.n_features_in_:
        raise ValueError(
            f"X has {rows.shape[1]} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input. Pass the columns that it was fitted on."
        )
    return rows
