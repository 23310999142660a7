"""Checks of what a caller passes. Each error gives the value and what would do instead."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from .._backend.inputs import masked_as_nan, on_host
from .._backend.space import HostArray
from .._backend.sparse import is_sparse
from .._engine.datasets import Dataset, dataset
from .._engine.datasets.containers import Named, is_anndata
from .._engine.statistics.counts import degrees_of_freedom
from .._io.matrix import FileMatrix

# The greatest sum of weights that a fit accepts. Up to it, float64 holds every whole number.
_MOST_WEIGHT = 2.0**53
# The least sum of weights that a fit accepts. Far lighter rows would underflow in float32 products.
_LEAST_WEIGHT = 1 / _MOST_WEIGHT
# The fewest degrees of freedom, as a fraction of the total weight. They are a difference from that
# total, so any fewer would have lost over half of their digits.
_LEAST_FREEDOM = 1e-8


def _invalid(name: str, value: Any, requirement: str) -> ValueError:
    """Make the error, for the caller to raise, that says what an argument must be instead."""
    return ValueError(f"{name}={value!r} is not valid: it must be {requirement}.")


def is_integer(value: Any) -> bool:
    """Tell whether a value is an integer of Python or NumPy, and not a bool."""
    return isinstance(value, (int, Integral)) and not isinstance(value, bool)


def flag(name: str, value: Any) -> bool:
    """Check that the argument `name` is True or False, and give it as a bool."""
    if not isinstance(value, (bool, np.bool_)):
        raise _invalid(name, value, "True or False")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[str], note: str = "") -> str:
    """Check that the argument `name` is one of the strings `options`, and give its value.

    Otherwise raise a ValueError that lists the options, followed by the text `note`.
    """
    if not (isinstance(value, str) and value in options):
        raise _invalid(name, value, f"one of {', '.join(map(repr, options))}{note}")
    return value


def count(name: str, value: Any, least: int = 0, otherwise: str = "") -> int:
    """Check that the argument `name` is an integer of at least `least`, and give it as an int.

    `otherwise` is added to the error, to name any other values that the caller accepts.
    """
    if not (is_integer(value) and value >= least):
        raise _invalid(name, value, f"an integer of at least {least}{otherwise}")
    return int(value)


def tolerance(value: Any) -> float:
    """Check that the value of `tol` is a finite number of at least 0, and give it as a float."""
    is_number = isinstance(value, (float, Real)) and value is not True  # which would mean 100%
    if not (is_number and 0 <= float(value) < math.inf):
        raise _invalid("tol", value, "a positive relative error, or 0.0 for the accuracy promise")
    return float(value)


def seed(random_state: Any) -> int:
    """Turn `random_state` into an integer seed, or raise ValueError if it is of no valid kind.

    None gives 0, an integer of at least 0 gives itself, and a NumPy generator is drawn from.
    """
    if random_state is None:
        return 0
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8))
    return count("random_state", random_state, otherwise=", a NumPy generator or None")


def rank(n_components: Any, most: int, p: int) -> int | float | Literal["mle"]:
    """Check `n_components` for a matrix of `p` columns that can give up to `most` components.

    Return an int from 0 to `most`, a float strictly between 0 and 1 for a fraction of the variance,
    or "mle" for Minka's estimate, which needs `most` to be `p`. None gives `most`. Anything else
    raises ValueError.
    """
    if n_components is None:
        return most
    if isinstance(n_components, str) and n_components == "mle":
        if most < p:
            raise ValueError(
                f"n_components='mle' needs n_samples >= n_features, but X has {most} samples and "
                f"{p} features. Give a number of components, or a fraction of the variance."
            )
        return "mle"
    if is_integer(n_components) and 0 <= n_components <= most:
        return int(n_components)
    if isinstance(n_components, Real) and 0 < float(n_components) < 1:
        return float(n_components)
    raise _invalid(
        "n_components",
        n_components,
        f"an integer between 0 and min(n_samples, n_features)={most}, a fraction of the "
        f"variance strictly between 0 and 1, 'mle', or None to keep all (n_features={p})",
    )


def weights(sample_weight: Any, n: int) -> HostArray | None:
    """Check `sample_weight`, and give a float64 NumPy copy with one weight for each of `n` rows.

    A single number stands for all the rows. None gives None. The weights must be finite, not
    negative, and add up to at most 2**53, or ValueError is raised.
    """
    if sample_weight is None:
        return None
    values = on_host(sample_weight)
    if values.dtype.kind not in "biufO" and values.dtype.name != "bfloat16":
        raise ValueError(f"sample_weight holds {values.dtype} values, but it needs real numbers.")
    if values.shape not in ((n,), ()):
        raise ValueError(
            f"sample_weight has shape {values.shape}, but X has {n} rows. Pass one weight for "
            f"each, of shape ({n},)."
        )
    values = np.full(n, values, np.float64)
    if np.ma.is_masked(sample_weight):
        values[np.ma.getmaskarray(sample_weight)] = np.nan
    is_valid = (values >= 0) & (values < math.inf)
    if not is_valid.all():
        row = np.flatnonzero(~is_valid)[0]
        raise ValueError(
            f"sample_weight is {values[row]} at row {row}, but weights must be finite and not "
            "negative. Give a row that should not count a weight of zero."
        )
    if values.sum() > _MOST_WEIGHT:
        raise ValueError(
            f"sample_weight adds up to {values.sum():.3g}, but the most is {_MOST_WEIGHT:.0e}. "
            "Divide it by its mean."
        )
    return values


def too_little_weight(total: float, squares: float) -> str | None:
    """Give an error message if the rows weigh too little to have a variance, or else None.

    `total` is the sum of their weights, and `squares` the sum of the squares of those. The weight
    is too little if it adds up to next to nothing, or is nearly all on what counts as a single row.
    """
    if total == 0:
        return "sample_weight adds up to zero. Give at least two rows some weight."
    if total < _LEAST_WEIGHT:
        return (
            f"sample_weight adds up to {total:.3g}, but the least is {_LEAST_WEIGHT:.0e}. "
            "Divide it by its mean."
        )
    if degrees_of_freedom(total, squares) <= _LEAST_FREEDOM * total:
        return (
            f"sample_weight adds up to {total:.6g}, all of it on one row, which leaves no degree "
            "of freedom for a variance. Give at least two rows some weight."
        )
    return None


def with_holes(X: Any) -> Any:
    """Give `X` with NaN for the masked cells of a masked array, or the empty cells of a file.

    Anything else is given as it is. `X` itself is not changed.
    """
    return X.with_holes() if isinstance(X, FileMatrix) else masked_as_nan(X)


def table_to_impute(X: Any) -> Any:
    """Give `X` in a form whose missing cells read as NaN, for a fit with `missing="impute"`.

    A masked array is filled with NaN, and files become a `FileMatrix` that reads an empty cell as
    NaN. Other arrays and data frames come back unchanged. The fit will refuse files. But a dense
    file that was opened transposed is already in memory, so it is given as an array with its names.
    """
    X = with_holes(X)
    # Only a sparse matrix has a count of stored entries.
    if isinstance(X, FileMatrix) and X.is_transposed and X.n_stored is None:
        return Named(X[:], X.names)
    return X


def check_imputable(data: Dataset) -> None:
    """Raise ValueError if `data` is on disk, in Dask or sparse, and so cannot be imputed."""
    if data.on_disk:
        kind, cure = "on disk", "Load it first, as with pandas or X[:]"
    elif not data.is_local:
        kind, cure = "a Dask array", "Pass X.compute()"
    elif is_sparse(data.X):
        kind, cure = "a sparse matrix, whose absent cells are zeros", "Pass X.toarray()"
    else:
        return
    raise ValueError(
        f"missing='impute' needs a dense table in memory, but X is {kind}. {cure}, or leave the "
        "option out if no cell is missing."
    )


def rows_to_fit(X: Any, sample_weight: Any = None) -> Dataset:
    """Wrap `X` in a dataset with the checked weights `sample_weight`, or with none.

    Raise ValueError if it has no columns, under two rows, or too little weight for a variance.
    """
    data = dataset(X).counted()
    check_fit_shape(*data.shape)
    data = data.weighted(weights(sample_weight, data.shape[0]))
    if reason := too_little_weight(data.total_weight, data.weight_squares):
        raise ValueError(reason)
    return data


def check_fit_shape(n: int, p: int) -> None:
    """Raise ValueError unless there are at least two rows (`n`) and at least one column (`p`)."""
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


def feature_names(X: Any, data: Dataset) -> dict[str, Any]:
    """Give the attributes in which a fit on `X` keeps the names of its columns.

    `data` is the dataset of `X`. The result maps "feature_names_in_" to an array of the names, or
    "_column_labels" to a list of labels that are not strings. It is empty if there are no names.
    """
    if data.names is None:
        return {}
    if isinstance(X, FileMatrix | Named) or is_anndata(X):
        return {"feature_names_in_": np.array(data.names, dtype=object)}
    from sklearn.base import BaseEstimator

    blank = BaseEstimator()
    _note_names(blank, X, reset=True)
    return vars(blank) or {"_column_labels": data.names}  # scikit-learn keeps only strings


def fitted_rows(model: Any, X: Any, n_features: int, may_have_holes: bool = False) -> Dataset:
    """Wrap `X` in a dataset, after checking that it has the columns that `model` was fitted on.

    `model` is an estimator or an index, and `n_features` its number of columns. If it has
    `feature_names_in_`, a file's columns are picked by those names, and a table's must match them.
    With `may_have_holes`, masked or empty cells are read as NaN.
    """
    names = vars(model).get("feature_names_in_")
    if isinstance(X, FileMatrix):
        X = X if names is None else X.with_columns(names)  # first, as that opens the files anew
        data = dataset(X.with_holes() if may_have_holes else X)
    else:
        data = dataset(with_holes(X) if may_have_holes else X)
        if data.names is None:
            if names is not None:  # scikit-learn's check is slow, but has a warning for this
                _note_names(model, None, reset=False)
        elif not is_anndata(X):
            _note_names(model, X, reset=False)
        elif names is not None and list(names) != data.names:
            raise ValueError(
                "The var_names of X are not those of the fit, in their order. Pass "
                "X[:, model.feature_names_in_]."
            )
    check_width(data, n_features, type(model).__name__)
    return data


def check_width(data: Dataset, n_features: int, model: str) -> None:
    """Raise ValueError unless `data` has `n_features` columns.

    `model` is the name by which the message calls the model, such as "PCA".
    """
    if data.shape[1] != n_features:
        raise ValueError(
            f"X has {data.shape[1]} features, but {model} is expecting {n_features} features as "
            "input. Pass the columns that it was fitted on."
        )


def _note_names(model: Any, X: Any, reset: bool) -> None:
    """Set a model's `feature_names_in_` from `X` if `reset`, and otherwise check `X` against it.

    scikit-learn does both: it raises if the names differ, and warns if only one side has any. An
    `X` of None stands for rows without names. The import is delayed, as it is slow and an Index
    gets by without it.
    """
    from sklearn.utils.validation import validate_data

    table = getattr(X, "_meta", X)  # a Dask table's `_meta` has its columns and no rows
    validate_data(model, table, reset=reset, skip_check_array=True, ensure_2d=False)
