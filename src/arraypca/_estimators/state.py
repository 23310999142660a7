"""`save` and `load`. The modules named `schema` have the names under which each part is stored."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backend.inputs import is_array, on_host
from .._backend.space import Memo
from .._codes.schema import codec_entries, codec_from
from .._files import archive
from .._files.matrix import PathLike
from .._model.attributes import ARRAYS
from .._model.schema import model_entries, model_from, stream_entries, stream_from
from .compressor import Compressor
from .incremental import IncrementalPCA
from .pca import PCA

Fitted = PCA | IncrementalPCA | Compressor

_KINDS = {"PCA": PCA, "IncrementalPCA": IncrementalPCA, "Compressor": Compressor}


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
    state |= {key: on_host(state[key]) for key in ARRAYS if state.get(key) is not None}
    if "feature_names_in_" in state:
        state["feature_names_in_"] = list(state["feature_names_in_"])
    state |= _private_entries(fitted)
    arrays = {key: on_host(value) for key, value in state.items() if is_array(value) and value.ndim}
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
    if isinstance(model, Compressor):
        model._codec = codec_from(state)
    elif "model.variances" in state:
        model._model = model_from(state)
    else:
        model._stream = stream_from(state)
        for key in (key for key in (*ARRAYS, "var_") if f"edited.{key}" in state):
            model._stream.attributes[key] = state[f"edited.{key}"]
    model._memo = Memo()
    if document["output"]:
        model.set_output(transform=document["output"])
    model._drop_absent_gpu()
    return model


def _private_entries(fitted: Fitted) -> dict[str, Any]:
    if isinstance(fitted, Compressor):
        return codec_entries(fitted._codec)
    if "_stream" not in vars(fitted):
        model, entries = fitted._projection().current(), dict[str, Any]()
        if on_host(getattr(fitted, "scale_", ())).size not in (0, model.components.shape[1]):
            entries["scale_"] = model.columns.scale  # ones, of the columns that were kept
        given = on_host(getattr(fitted, "explained_variance_", ())).size
        if given > len(model.variances) and np.isfinite(model.variances).all():
            # Only the last components were dropped, which a file shows by keeping every variance.
            model = replace(model, variances=fitted._model.variances, signal=fitted._model.signal)
        return model_entries(model) | entries | {"components_": model.components}
    found = vars(fitted._stream).get("attributes", {})  # which may have been edited in place
    return stream_entries(fitted._stream) | {
        f"edited.{k}": found[k] for k in (*ARRAYS, "var_") if k in found
    }


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if is_array(value):  # of one number
        return on_host(value).item()
    if isinstance(value, str | int | float | list | None):
        return value
    return getattr(value, "__name__", None) or str(value)  # a dtype, or a device
