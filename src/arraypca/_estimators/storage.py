"""`save` and `load`. `schema` has the names under which a model's parts are stored."""

import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backend.space import HOST, to_numpy
from .._compression.codec import Codec
from .._compression.packed import Packed
from .._files import archive
from .._files.matrix import PathLike
from . import schema
from .base import ARRAYS
from .compressor import Compressor
from .incremental import IncrementalPCA
from .pca import PCA

Fitted = PCA | IncrementalPCA | Compressor

_KINDS = {"PCA": PCA, "IncrementalPCA": IncrementalPCA, "Compressor": Compressor}
_EDITABLE = ("components_", "mean_")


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
    state |= _private_state(fitted)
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
    if document["kind"] not in _KINDS:
        raise ValueError(
            f"{os.fspath(path)!r} holds a model of unknown kind {document['kind']!r}, but this "
            f"arraypca reads {', '.join(_KINDS)}. If a newer release saved it, upgrade."
        )
    model, state = _KINDS[document["kind"]](**document["parameters"]), document["values"] | arrays
    model.__dict__.update(
        {key: value for key, value in state.items() if key[-1] == "_" and "." not in key}
    )
    if "feature_names_in_" in state:
        model.feature_names_in_ = np.array(state["feature_names_in_"], dtype=object)
    if isinstance(model, PCA):
        columns = schema.COLUMNS.build(state, frame=schema.FRAME.build(state))
        model._model, model._fine = schema.MODEL.build(state, columns=columns), state["fine"]
    elif isinstance(model, IncrementalPCA):
        stream = None if "stream" in state else schema.STREAM.build(state)
        model._seen = schema.SEEN.build(state, home=HOST, stream=stream)
        for key in (key for key in _EDITABLE if f"edited.{key}" in state):
            model._seen.attributes[key] = state[f"edited.{key}"]
    else:
        code = (schema.PACKED if "packed.bits" in state else schema.PLAIN).build(state)
        model._codec = Codec(schema.GEOMETRY.build(state), code, state["error"])
    if document["output"]:
        model.set_output(transform=document["output"])
    model._drop_absent_gpu()
    return model


def _private_state(fitted: Fitted) -> dict[str, Any]:
    if isinstance(fitted, PCA):
        model = fitted._model
        columns = schema.COLUMNS.entries(model.columns) | schema.FRAME.entries(model.columns.frame)
        return schema.MODEL.entries(model) | columns | {"fine": fitted._fine}
    if isinstance(fitted, IncrementalPCA):
        seen = fitted._seen.settled()
        found = vars(fitted._seen).get("attributes", {})  # which may have been edited in place
        edited = {f"edited.{key}": to_numpy(found[key]) for key in _EDITABLE if key in found}
        stream = schema.STREAM.entries(seen.stream) if seen.stream else {"stream": None}
        return schema.SEEN.entries(seen) | stream | edited
    codec = fitted._codec
    code = (schema.PACKED if isinstance(codec.code, Packed) else schema.PLAIN).entries(codec.code)
    return schema.GEOMETRY.entries(codec.geometry) | code | {"error": codec.error}


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | list | None):
        return value
    return getattr(value, "__name__", None) or str(value)  # a dtype, or a device
