"""What a saved file holds of a PCA, an IncrementalPCA or a Compressor."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._backend.inputs import on_host
from .._backend.space import Memo
from .._pca.incremental import IncrementalPCA
from .._pca.model.attributes import ARRAYS
from .._pca.model.model_schema import model_entries, model_from, stream_entries, stream_from
from .._pca.pca import PCA
from .._search.compressor import Compressor
from .._search.search_schema import codec_entries, codec_from

Fitted = PCA | IncrementalPCA | Compressor

KINDS = {"PCA": PCA, "IncrementalPCA": IncrementalPCA, "Compressor": Compressor}
# The fields of a `Model` that are saved as the fit left them, if only its last components were
# dropped.
_OF_EVERY_COMPONENT = ("variances", "signal", "discarded_variances")


def described(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give what `save` writes for a fitted estimator, as `(document, entries)`.

    The document has the estimator's kind, parameters and kind of output. The entries are its fitted
    state by name, which `save` divides into tensors and plain values.
    """
    name = next((name for name, kind in KINDS.items() if isinstance(fitted, kind)), None)
    if name is None:
        raise TypeError(
            f"save takes an Index, {', '.join(KINDS)} and then a path, not a {type(fitted)}."
        )
    check_is_fitted(fitted)
    state = {key: value for key, value in vars(fitted).items() if key[-1] == "_" != key[0]}
    state |= {key: on_host(state[key]) for key in ARRAYS if state.get(key) is not None}
    if "feature_names_in_" in state:
        state["feature_names_in_"] = list(state["feature_names_in_"])
    document: dict[str, Any] = {
        "kind": name,
        "parameters": {key: getattr(fitted, key) for key in KINDS[name]().get_params()},
        "output": getattr(fitted, "_sklearn_output_config", {}).get("transform"),
    }
    if document["parameters"].get("missing") == "error":  # so that 0.1.0 opens the file
        del document["parameters"]["missing"]
    return document, state | _private_entries(fitted)


def rebuilt(document: dict[str, Any], state: dict[str, Any]) -> Fitted:
    """Rebuild a fitted estimator from the document and the entries that `described` gave."""
    model = KINDS[document["kind"]](**document["parameters"])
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
    """Give the entries that store an estimator's private state: its codec, model or stream."""
    if isinstance(fitted, Compressor):
        return codec_entries(fitted._codec)
    if "_stream" not in vars(fitted):
        model = fitted._projection().current()
        entries = dict[str, Any]()
        if on_host(getattr(fitted, "scale_", ())).size not in (0, model.components.shape[1]):
            entries["scale_"] = model.columns.scale  # ones, of the columns that were kept
        n_variances = on_host(getattr(fitted, "explained_variance_", ())).size
        if n_variances > len(model.variances) and np.isfinite(model.variances).all():
            # Only the last components were dropped, which a file shows by keeping every variance.
            kept = {name: getattr(fitted._model, name) for name in _OF_EVERY_COMPONENT}
            model = replace(model, **kept)
        return model_entries(model) | entries | {"components_": model.components}
    decomposed = vars(fitted._stream).get("attributes", {})  # they may be edited in place
    return stream_entries(fitted._stream) | {
        f"edited.{key}": decomposed[key] for key in (*ARRAYS, "var_") if key in decomposed
    }
