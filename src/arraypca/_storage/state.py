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
from .._pca.model.stream import Stream
from .._pca.pca import PCA
from .._search.compressor import Compressor
from .._search.search_schema import codec_entries, codec_from

Estimator = PCA | IncrementalPCA | Compressor

KINDS = {"PCA": PCA, "IncrementalPCA": IncrementalPCA, "Compressor": Compressor}
# These fields of a `Model` describe its spectrum. If a user has cut rows off the end of
# `components_`, they are saved as the fit left them.
_OF_EVERY_COMPONENT = ("variances", "signal", "discarded_variances")


def document_and_entries(fitted: Estimator) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give what `save` writes for a fitted estimator, as `(document, entries)`.

    The document has its class's name as "kind", its constructor's arguments as "parameters", and
    its `set_output` choice as "output". The entries are its fitted attributes and its private
    state, as arrays and plain values by name. Raises an error if it is of another class, or is not
    fitted.
    """
    name = next((name for name, kind in KINDS.items() if isinstance(fitted, kind)), None)
    if name is None:
        raise TypeError(
            f"save takes an Index, {', '.join(KINDS)} and then a path, not a {type(fitted)}."
        )
    check_is_fitted(fitted)
    entries = {key: value for key, value in vars(fitted).items() if _is_fitted_attribute(key)}
    entries |= {key: on_host(entries[key]) for key in ARRAYS if entries.get(key) is not None}
    if "feature_names_in_" in entries:
        entries["feature_names_in_"] = list(entries["feature_names_in_"])
    document: dict[str, Any] = {
        "kind": name,
        "parameters": {key: getattr(fitted, key) for key in KINDS[name]().get_params()},
        "output": getattr(fitted, "_sklearn_output_config", {}).get("transform"),
    }
    if document["parameters"].get("missing") == "error":  # so that 0.1.0 opens the file
        del document["parameters"]["missing"]
    # The order matters, as a PCA's own entries replace some of its attributes.
    return document, entries | _entries_of_kind(fitted)


def rebuilt(document: dict[str, Any], entries: dict[str, Any]) -> Estimator:
    """Make a fitted PCA, IncrementalPCA or Compressor from what a saved file holds.

    `document` has its class's name as "kind", its constructor's arguments as "parameters", and its
    `set_output` choice as "output". `entries` has its fitted attributes and its private state, as
    arrays and plain values by their stored names. If its `device` names a GPU that this machine
    lacks, it computes on the CPU.
    """
    model = KINDS[document["kind"]](**document["parameters"])
    # A name with a dot, such as "edited.mean_", belongs to the private state.
    model.__dict__.update(
        {key: value for key, value in entries.items() if key.endswith("_") and "." not in key}
    )
    if "feature_names_in_" in entries:
        model.feature_names_in_ = np.array(entries["feature_names_in_"], dtype=object)
    if isinstance(model, Compressor):
        model._codec = codec_from(entries)
    elif "model.variances" in entries:
        model._model = model_from(entries)
    else:
        model._stream = stream_from(entries)
        _restore_attributes(model._stream, entries)
    model._memo = Memo()
    if document["output"]:
        model.set_output(transform=document["output"])
    model._drop_absent_gpu()
    return model


def _is_fitted_attribute(name: str) -> bool:
    """Tell whether this is the name of a public attribute that a fit sets, such as `mean_`."""
    return name.endswith("_") and not name.startswith("_")


def _entries_of_kind(fitted: Estimator) -> dict[str, Any]:
    """Give the arrays and values that only this kind of estimator saves, by their stored names.

    They are a Compressor's tables for encoding, the running sums of an estimator that is fitted in
    batches, or else a PCA's model. With a model come `components_` and perhaps `scale_`, which are
    to be saved in place of the attributes of those names.
    """
    if isinstance(fitted, Compressor):
        return codec_entries(fitted._codec)
    if "_stream" in vars(fitted):
        return _entries_of_stream(fitted._stream)
    return _entries_of_model(fitted)


def _entries_of_stream(stream: Stream) -> dict[str, Any]:
    """Give the arrays and values that store an IncrementalPCA's running sums, by stored name.

    `stream` is the estimator's `Stream`. If the fitted attributes, such as `components_`, have been
    read since the last batch, a user may have edited them in place. So they are then stored too,
    under names such as "edited.components_", with any variances that were only rounding.
    """
    decomposed = vars(stream).get("attributes", {})
    edited = {f"edited.{key}": decomposed[key] for key in (*ARRAYS, "var_") if key in decomposed}
    model = decomposed.get("_model")
    if model is not None and not model.signal.all():
        edited["edited.rounding"] = np.where(model.signal, np.nan, model.reported(model.variances))
    return stream_entries(stream) | edited


def _restore_attributes(stream: Stream, entries: dict[str, Any]) -> None:
    """Give a loaded `stream` the fitted attributes among its file's `entries`, if there are any.

    This decomposes the stream, perhaps by another solver than before it was saved. Variances that
    are only rounding then come out differently, so the saved ones would pass for a user's edits,
    and whitening would divide by them. So the new model takes those from the file.
    """
    for key in (*ARRAYS, "var_"):
        if f"edited.{key}" in entries:
            stream.attributes[key] = entries[f"edited.{key}"]
    if "edited.rounding" not in entries:
        return
    model = stream.attributes["_model"]
    rounding = entries["edited.rounding"] / model.columns.magnitude / model.columns.magnitude
    if rounding.shape != model.variances.shape:  # a fraction may now take another rank
        return
    was_signal = np.isnan(rounding)
    stream.attributes["_model"] = replace(
        model,
        variances=np.where(was_signal, model.variances, rounding),
        signal=model.signal & was_signal,
    )


def _entries_of_model(pca: PCA | IncrementalPCA) -> dict[str, Any]:
    """Give the arrays and values that store a PCA's model, by stored name.

    The model is the one that the public attributes now describe, with any edits by the user. The
    result also has `components_`, and `scale_` if that needs correcting, to replace the attributes.
    """
    model = pca._projection().current()
    corrected = dict[str, Any]()
    if on_host(getattr(pca, "scale_", ())).size not in (0, model.components.shape[1]):
        # The user has cut columns from `components_`, and left a `scale_` of ones at its old width.
        corrected["scale_"] = model.columns.scale
    n_variances = on_host(getattr(pca, "explained_variance_", ())).size
    if n_variances > len(model.variances) and np.isfinite(model.variances).all():
        # The user has cut rows off the end of `components_`, but not off `explained_variance_`. A
        # file shows that by keeping every variance.
        uncut = {name: getattr(pca._model, name) for name in _OF_EVERY_COMPONENT}
        model = replace(model, **uncut)
    return model_entries(model) | corrected | {"components_": model.components}
