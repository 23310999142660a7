"""Turn a model into its public attributes, and rebuild a model from them.

The attributes are the model: people flip or drop components, regularise variances, or set all of
them from another library's fit. The `Model` of the fit only refines an entry that still has the
value that the fit gave it, with digits or a range that the attribute's type lacks.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._backend.inputs import on_host
from ..._backend.space import HOST, HostArray, Space
from ..._engine.statistics.columns import ColumnStats
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero, unless_all
from ..._promise import DOUBLE, SINGLE
from .model import Model

# The fitted attributes that are arrays, and so may be on a GPU.
ARRAYS = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
)


class Attributes(NamedTuple):
    """The attributes that a model's results depend on, as they stand. A missing one is None."""

    components_: Any
    mean_: Any
    scale_: Any
    explained_variance_: Any
    noise_variance_: Any


def to_attributes(model: Model, home: Space) -> dict[str, Any]:
    """Give the model's public attributes by name, such as "components_" and "mean_".

    The arrays are copies, in the space `home`. The noise variance and the counts of components and
    of features are Python numbers.
    """
    count, width = model.components.shape
    vectors = {name: home.put(vector) for name, vector in vectors_of(model).items()}
    return vectors | {
        "components_": home.put(1 * model.components),  # the product is a copy
        "noise_variance_": float(model.reported(model.noise)),
        "n_components_": count,
        "n_features_in_": width,
    }


def vectors_of(model: Model) -> dict[str, HostArray]:
    """Give by name the public attributes that are vectors, as new float64 NumPy arrays.

    They are the explained variances and their ratios, the singular values, the mean and the scale,
    in the units that the user sees and not in working units.
    """
    columns = model.columns
    return {
        "explained_variance_": model.reported(model.variances).copy(),
        "explained_variance_ratio_": model.ratios,
        "singular_values_": np.sqrt(model.variances) * (columns.magnitude * math.sqrt(columns.dof)),
        "mean_": columns.mean.copy(),
        "scale_": columns.scale.copy(),
    }


def from_attributes(given: Attributes, fitted: Model | None) -> Model:
    """Build the model that the public attributes `given` describe, on the host.

    `fitted` is the model as the fit left it, or None if there was no fit. It supplies more digits
    for the entries that have not been edited, and the columns' statistics. It supplies neither if
    the number of features has changed, or if both the mean and a component are new. The variances
    are NaN if the attributes do not give one for each component, and so is a missing noise
    variance. A variance that was only rounding in the fit stays so until it is itself changed.
    Invalid values raise ValueError.
    """
    components = _read_components(given.components_)
    if fitted is not None and _has_uncut_scale(given, fitted, components.shape[1]):
        given = given._replace(scale_=None)  # a user who picks columns need not cut scale_ too
    known, sources, signs = _model_to_refine_by(given, components, fitted)
    variances, signal = _variances(given.explained_variance_, known, sources)
    # The projection is not rebuilt after an edit in place to the components. So whether whitening
    # may divide by a variance must follow from that variance alone.
    if fitted is not None and signal.any():
        signal &= ~_is_rounding_of(fitted, given.explained_variance_)[: len(signal)]
    noise = _noise(given.noise_variance_, known)
    model = Model(
        _columns(given, known.columns),
        components,
        _rounded_off(known, sources, signs),
        variances,
        signal,
        noise,
        known.least_variance,
        _discarded_variances(known, sources),
    )
    return model if known.columns.count else _with_implied_columns(model)


def _has_uncut_scale(given: Attributes, fitted: Model, width: int) -> bool:
    """Tell whether `scale_` still has a 1 for each fitted feature, though there are now `width`.

    The answer is False if the number of features has not changed.
    """
    scale = fitted.columns.scale
    if len(scale) == width or given.scale_ is None:
        return False
    return np.array_equal(on_host(given.scale_), np.ones_like(scale))


def _model_to_refine_by(
    given: Attributes, components: HostArray, fitted: Model | None
) -> tuple[Model, HostArray, HostArray]:
    """Choose the model that supplies the statistics and further digits for the attributes `given`.

    `components` is a NumPy copy of theirs. Return `(model, sources, signs)`. The model is `fitted`,
    on the host. It is a blank one, of no rows, if that is None or has another number of features,
    or if both the mean and a component are new. For each component, `sources` has the index of the
    fitted one that it equals, or -1, and `signs` has 1, -1 if it was flipped, or 0 if it is new.
    """
    width = components.shape[1]
    if fitted is None or len(fitted.columns.scale) != width:
        blank = _blank_model(components)
        return blank, *_match(components, blank.components)
    fitted = fitted.on_host
    sources, signs = _match(components, fitted.components)
    if not signs.all() and given.mean_ is not None:
        mean = _per_column("mean_", given.mean_, width)
        if not _is_unedited(mean, fitted.columns.mean).all():
            return _blank_model(components), sources, signs
    return fitted, sources, signs


def with_components(model: Model, components: Any) -> Model:
    """Give a host copy of `model` whose components are these, which may have been edited.

    A row that still equals one of the model's, with either sign, keeps the correction that restores
    its float64 value from float32. The variances are left as they are. Components that are not a
    finite matrix raise ValueError.
    """
    components = _read_components(components)
    model = model.on_host
    rounded_off = _rounded_off(model, *_match(components, model.components))
    return replace(model, components=components, rounded_off=rounded_off)


def _read(name: str, value: Any, ndim: int = 1) -> HostArray:
    """Copy the attribute `name` to NumPy, or raise unless it is numbers with `ndim` axes.

    The copy is float32 if `value` is float32 or a 16-bit float, and otherwise float64. If `ndim` is
    1, a matrix of one row is accepted too, and flattened.
    """
    values = on_host(value)
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise ValueError(f"{name} holds {values.dtype} values, but it must be an array of numbers.")
    if values.ndim != ndim and not (ndim == 1 and values.shape[:1] == (1,) and values.ndim == 2):
        raise ValueError(f"{name} has shape {values.shape}, but it must have {ndim} dimension(s).")
    return np.array(values if ndim == 2 else values.ravel(), Space.of(values).dtype, order="C")


def _read_components(value: Any) -> HostArray:
    """Copy the value of `components_` to NumPy, or raise unless it is a finite matrix."""
    components = _read("components_", value, ndim=2)
    if not np.isfinite(components).all():
        raise ValueError("components_ holds a NaN or an infinity. Correct it.")
    return components


def _per_column(name: str, value: Any, width: int) -> HostArray:
    """Copy the attribute `name` to a NumPy vector, which must have an entry for each feature.

    `width` is the number of features. Any other length raises ValueError. The copy is float32 if
    `value` is float32 or a 16-bit float, and otherwise float64. It is not widened, because an edit
    is found by rounding the fit's value to that type.
    """
    values = _read(name, value)
    if len(values) != width:
        raise ValueError(
            f"{name} has {len(values)} entries, but components_ has {width} columns. Give it one "
            "for each."
        )
    return values


def _is_unedited(attribute: HostArray, exact: HostArray) -> HostArray:
    """Give a mask of where `attribute` equals `exact` rounded to the attribute's type."""
    return attribute == exact.astype(attribute.dtype)


def _match(components: HostArray, fitted: HostArray) -> tuple[HostArray, HostArray]:
    """Find which row of `fitted` each row of `components` equals exactly, up to its sign.

    Return `(sources, signs)`, each with an entry for each row of `components`. The source is the
    index of the equal row of `fitted`, and the sign is 1, or -1 if it was flipped. A row that
    equals none has the source -1 and the sign 0.
    """
    count = len(components)
    if np.array_equal(components, fitted[:count]):
        return np.arange(count), np.ones(count)
    # Adding 0 turns -0.0 into 0.0, so that equal rows have equal bytes.
    known = {
        (sign * row + 0).tobytes(): (j, sign) for j, row in enumerate(fitted) for sign in (1, -1)
    }
    found = np.array([known.get((row + 0).tobytes(), (-1, 0)) for row in components])
    return found[:, 0], found[:, 1]


def _rounded_off(fitted: Model, sources: HostArray, signs: HostArray) -> HostArray | None:
    """Give what rounding to float32 took off each current component, as components by features.

    For each current component, `sources` has the index of the fitted one that it equals, and
    `signs` has 1, -1 if it was flipped, or 0 if it equals none. Those last get rows of zeros.
    Return None if the fit kept no such corrections, or if no component is the fit's.
    """
    if fitted.rounded_off is None or not signs.any():
        return None
    return fitted.rounded_off[sources] * signs[:, None].astype(np.float32)


def _discarded_variances(fitted: Model, sources: HostArray) -> HostArray | None:
    """Give the variances of the components dropped since the fit, and then those it left out.

    They are in working units. `sources` has, for each current component, the index of the fitted
    one that it equals, or -1. Return None if any is -1, or if the fit does not have the variances
    that it left out.
    """
    if fitted.discarded_variances is None or (sources < 0).any():
        return None
    dropped = np.delete(fitted.variances, sources)
    return np.concatenate([dropped, fitted.discarded_variances])


def _variances(attribute: Any, fitted: Model, sources: HostArray) -> tuple[HostArray, HostArray]:
    """Give each component's variance in working units, and a mask of those that are signal.

    `attribute` is `explained_variance_`, or None. `sources` has, for each current component, the
    index of the fitted one that it equals, or -1. An entry that has not been edited gets the fit's
    exact value, and an edited one is signal if it is positive.

    If only the last components were dropped, their entries are ignored. With any other wrong
    length, all the variances are NaN and none is signal. A negative or non-finite one is an error.
    """
    count = len(sources)
    positions = np.arange(len(sources))
    given = np.zeros(0) if attribute is None else _read("explained_variance_", attribute)
    if len(given) == len(fitted.variances) > count and np.array_equal(sources, positions):
        given = given[:count]  # only the last components were dropped
    if len(given) != count:
        return np.full(count, np.nan), np.zeros(count, bool)
    magnitude = fitted.columns.magnitude
    variances = HOST.put(given) / magnitude / magnitude
    signal = variances > 0  # a variance that the user set counts as signal
    # An entry is unedited if it equals the fit's variance at its own position, or that of the
    # fitted component which is now at that position. The second is tried last, and so wins.
    for fit_indices in (positions, sources):
        (candidates,) = np.nonzero((fit_indices >= 0) & (fit_indices < len(fitted.variances)))
        as_fitted = fitted.reported(fitted.variances[fit_indices[candidates]])
        unedited = candidates[_is_unedited(given[candidates], as_fitted)]
        variances[unedited] = fitted.variances[fit_indices[unedited]]
        signal[unedited] = fitted.signal[fit_indices[unedited]]
    if not (np.isfinite(variances) & (variances >= 0)).all():
        raise ValueError("explained_variance_ holds a negative or non-finite value. Correct it.")
    return variances, signal


def _is_rounding_of(fitted: Model, attribute: Any) -> HostArray:
    """Give a mask of the variances in `attribute` that `fitted` found to be only rounding.

    `attribute` is `explained_variance_`, and its entries are recognised by value, in any order. One
    that also equals a variance that was signal, as when both overflow its type, is not marked.
    """
    given = _read("explained_variance_", attribute)
    as_fitted = fitted.reported(fitted.variances).astype(given.dtype)
    return np.isin(given, as_fitted[~fitted.signal]) & ~np.isin(given, as_fitted[fitted.signal])


def _noise(attribute: Any, fitted: Model) -> float:
    """Convert `attribute`, the value of `noise_variance_`, to the working units of `fitted`.

    None gives NaN, and a value that has not been edited gives the fit's exact noise. A negative or
    non-finite value raises ValueError.
    """
    if attribute is None:
        return math.nan
    noise = on_host(attribute).item()
    magnitude = fitted.columns.magnitude
    if noise == fitted.reported(fitted.noise):
        return fitted.noise
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise_variance_ is {noise}, but it must be finite and at least 0.")
    return noise / magnitude / magnitude


def _columns(given: Attributes, columns: ColumnStats) -> ColumnStats:
    """Give a copy of the fit's `columns`, updated for any edits to `mean_` and `scale_` in `given`.

    A new scale also divides its column's variance by the square of the change. An absent `scale_`
    counts as ones. ValueError is raised if `mean_` is absent, if either has the wrong length or is
    not finite, or if a scale is not positive.
    """
    if given.mean_ is None:
        raise ValueError("This model has components_, but no mean_. Set it, to zeros if need be.")
    width = len(columns.scale)
    standardizer = columns.standardizer
    mean = _per_column("mean_", given.mean_, width)
    unit = standardizer.unit
    if not (same := _is_unedited(mean, columns.mean)).all():
        if not np.isfinite(mean).all():
            raise ValueError("mean_ holds a NaN or an infinity. Correct it.")
        # `columns.mean` is the shift, already rounded to the type of the results. So an unedited
        # column gets the shift that it had, and its remainder stays right.
        remainder = np.where(same, or_zero(standardizer.remainder), 0)
        standardizer = replace(
            standardizer, shift=HOST.put(mean) / or_one(unit), remainder=remainder
        )
    scale = np.ones(width) if given.scale_ is None else _per_column("scale_", given.scale_, width)
    if (same := _is_unedited(scale, columns.scale)).all():
        return replace(columns, standardizer=standardizer)
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("scale_ holds a value that is not positive and finite. Correct it.")
    scale = np.where(same, columns.scale, scale)
    # A standardizer's `gain / unit` must be `1 / (scale * magnitude)`.
    gain = np.where(same, or_one(standardizer.gain), or_one(unit) / scale / columns.magnitude)
    standardizer = replace(standardizer, gain=unless_all(1, gain))
    change = (columns.scale / scale) ** 2
    variances = columns.variances * change
    rounding = columns.rounding * change
    return replace(
        columns, standardizer=standardizer, scale=scale, variances=variances, rounding=rounding
    )


def _blank_model(components: HostArray) -> Model:
    """Make a model of no components and no rows, with as many features as `components` has.

    It does not centre or scale. It stands in for the fit of a PCA whose attributes were assigned.
    """
    width = components.shape[1]
    nothing = np.zeros(0)
    columns = ColumnStats(
        count=0,
        weight_squares=0,
        standardizer=Standardizer(),
        scale=np.ones(width),
        magnitude=1.0,
        variances=np.zeros(width),
        rounding=np.zeros(width),
        max_rank=width,
    )
    return Model(columns, components[:0], None, nothing, nothing > 0, 0.0, 0.0)


def _with_implied_columns(model: Model) -> Model:
    """Give a copy of `model` whose columns' variances are the diagonal of its own covariance.

    This serves a model that was built from attributes, and so has no statistics of any rows. Its
    `least_variance`, which keeps likelihoods finite, is also set, to a tiny fraction of its largest
    variance. A variance or noise that is NaN counts as zero.
    """
    variances = np.nan_to_num(model.variances)
    noise = np.nan_to_num(model.noise)
    implied = np.maximum(variances - noise, 0) @ HOST.put(model.components) ** 2 + noise
    floor = (DOUBLE if model.components.dtype == np.float64 else SINGLE).floor
    least = floor * float(variances.max(initial=noise) or 1)
    return replace(model, columns=replace(model.columns, variances=implied), least_variance=least)
