"""`save` and `load`.

A dataclass is stored field by field under dotted names, so the names of those reached from here
are part of the file format: renaming one needs a new version and a migration.
"""

import dataclasses
from typing import Any, get_type_hints

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backend.space import HOST, to_numpy
from .._compression.codec import Codec
from .._compression.geometry import Geometry
from .._compression.packed import Packed
from .._compression.plain import Plain
from .._files import archive
from .._files.matrix import PathLike
from .._model.model import Model
from .._sources.stream import Stream
from .base import ARRAYS
from .compressor import Compressor
from .incremental import IncrementalPCA
from .pca import PCA
from .seen import Seen

Fitted = PCA | IncrementalPCA | Compressor

_KINDS = {kind.__name__: kind for kind in (PCA, IncrementalPCA, Compressor)}
_EDITABLE = ("components_", "mean_")
_SEEN = ("rank", "center", "standardize", "width", "stored_eps", "double")


def save(fitted: Fitted, path: PathLike) -> None:
    """Write a fitted model to a safetensors file, which every later release opens.

    The file appears whole or not at all, and holds no pickle.

    Examples
    --------
    >>> from arraypca import PCA, load, save
    >>> save(PCA(1).fit([[0, 0], [1, 2], [2, 4]]), "model.safetensors")
    >>> load("model.safetensors").explained_variance_.round(6)
    array([5.])
    """
    name = next((name for name, kind in _KINDS.items() if isinstance(fitted, kind)), None)
    if name is None:
        raise TypeError(f"save takes a {', '.join(_KINDS)} and then a path, not a {type(fitted)}.")
    check_is_fitted(fitted)
    state = {key: value for key, value in vars(fitted).items() if key[-1] == "_" != key[0]}
    state |= {key: to_numpy(state[key]) for key in ARRAYS if key in state}
    if "feature_names_in_" in state:
        state["feature_names_in_"] = list(state["feature_names_in_"])
    state |= _flat("", _private_state(fitted))
    arrays = {key: value for key, value in state.items() if isinstance(value, np.ndarray)}
    document = {
        "kind": name,
        "parameters": {key: _plain(getattr(fitted, key)) for key in _KINDS[name]().get_params()},
        "output": getattr(fitted, "_sklearn_output_config", {}).get("transform"),
        "values": {key: _plain(value) for key, value in state.items() if key not in arrays},
    }
    archive.write(path, document, arrays)


def load(path: PathLike) -> Fitted:
    """The model that `save` wrote, with NumPy arrays. An `IncrementalPCA` can carry on."""
    document, arrays = archive.read(path)
    model, state = _KINDS[document["kind"]](**document["parameters"]), document["values"] | arrays
    model.__dict__.update(
        {key: value for key, value in state.items() if key[-1] == "_" and "." not in key}
    )
    if "feature_names_in_" in state:
        model.feature_names_in_ = np.array(state["feature_names_in_"], dtype=object)
    if isinstance(model, PCA):
        model._model, model._fine = _built(Model, "model", state), state["fine"]
    elif isinstance(model, IncrementalPCA):
        stream = None if "stream" in state else _built(Stream, "stream", state)
        model._seen = Seen(**{key: state[key] for key in _SEEN}, home=HOST, stream=stream)
        for key in (key for key in _EDITABLE if f"edited.{key}" in state):
            model._seen.attributes[key] = state[f"edited.{key}"]
    else:
        code = (
            _built(Packed, "packed", state)
            if "packed.bits" in state
            else _built(Plain, "plain", state)
        )
        model._codec = Codec(_built(Geometry, "geometry", state), code, state["error"])
    if document["output"]:
        model.set_output(transform=document["output"])
    model._drop_absent_gpu()
    return model


def _private_state(fitted: Fitted) -> dict[str, Any]:
    if isinstance(fitted, PCA):
        return {"model": fitted._model, "fine": fitted._fine}
    if isinstance(fitted, IncrementalPCA):
        seen = fitted._seen.settled()
        found = vars(fitted._seen).get("attributes", {})  # which may have been edited in place
        edited = {f"edited.{key}": to_numpy(found[key]) for key in _EDITABLE if key in found}
        return {key: getattr(seen, key) for key in (*_SEEN, "stream")} | edited
    codec = fitted._codec
    kind = "packed" if isinstance(codec.code, Packed) else "plain"
    return {"geometry": codec.geometry, kind: codec.code, "error": codec.error}


def _flat(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            flat |= _flat(f"{prefix}{name}.", fields)
        else:
            flat[prefix + name] = value
    return flat


def _built(kind: Any, name: str, state: dict[str, Any]) -> Any:
    if not dataclasses.is_dataclass(kind):
        return state[name]
    hints, build = get_type_hints(kind), kind
    assert isinstance(build, type)
    return build(
        *(_built(hints[f.name], f"{name}.{f.name}", state) for f in dataclasses.fields(kind))
    )


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | list | None):
        return value
    return getattr(value, "__name__", None) or str(value)  # a dtype, or a device
