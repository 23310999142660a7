"""`save` and `load`. `model_schema` and `search_schema` have the names of the stored parts.

An Index is saved and loaded without scikit-learn, which takes a second to import.
"""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend.inputs import is_array, on_host
from .._engine.statistics.counts import are_shares
from .._io.matrix import PathLike
from .._io.writing import archive
from .._search import search_schema
from .._search.index import Index, State

if TYPE_CHECKING:
    from .state import Estimator


def save(fitted: "Estimator | Index", path: PathLike) -> None:
    """Write a fitted model or an index to a safetensors file, which every later release opens.

    The file appears whole or not at all, and holds no pickle.

    Examples
    --------
    >>> from arraypca import PCA, load, save
    >>> save(PCA(1).fit([[0, 0], [1, 2], [2, 4]]), "model.safetensors")
    >>> load("model.safetensors").explained_variance_.round(6)
    array([5.])
    """
    if isinstance(fitted, Index):
        state = Index.__getstate__(fitted)
        document: dict[str, Any] = {
            "kind": "Index",
            "parameters": {"device": state.device, "id_column": state.id_column},
        }
        entries = search_schema.codec_entries(state.codec) | search_schema.store_entries(
            state.store
        )
        entries["feature_names_in_"] = state.names
    else:
        from .state import document_and_entries

        document, entries = document_and_entries(fitted)
    arrays = {
        key: on_host(value) for key, value in entries.items() if is_array(value) and value.ndim
    }
    values = {key: _for_json(value) for key, value in entries.items() if key not in arrays}
    parameters = {key: _for_json(value) for key, value in document["parameters"].items()}
    document |= {"parameters": parameters, "values": values}
    archive.write(path, _version_for(entries), document, arrays)


def load(path: PathLike) -> Any:
    """Read the model or the index that `save` wrote, after a check for damage.

    A model has NumPy arrays, and an `IncrementalPCA` can carry on. An index leaves its codes in the
    file, and reads them through a memory map.
    """
    return from_contents(archive.read(path), path)


def from_contents(contents: archive.Contents, path: PathLike) -> Any:
    """Rebuild the fitted estimator or the index that a saved file holds, and return it.

    `contents` is what `archive.read` gave for the file at `path`, which is used only in errors.
    Raises ValueError if the file holds a kind of model that this release does not know.
    """
    document = contents.document
    entries = document.get("values", {}) | contents.arrays
    if document["kind"] == "Index":
        index = Index.__new__(Index)
        options = document["parameters"]
        codec = search_schema.codec_from(entries)
        store = search_schema.store_from(entries, contents.check_unchanged)
        names = entries["feature_names_in_"]
        index.__setstate__(State(codec, options["device"], names, store, options["id_column"]))
        return index
    from .state import KINDS, rebuilt

    if document["kind"] not in KINDS:
        raise ValueError(
            f"{os.fspath(path)!r} holds a model of unknown kind {document['kind']!r}, but this "
            f"arraypca reads Index, {', '.join(KINDS)}. If a newer release saved it, upgrade."
        )
    return rebuilt(document, entries)


def _version_for(entries: dict[str, Any]) -> int:
    """Give the oldest file format, from 1 to 5, whose readers get the right results from a model.

    `entries` has the model's arrays and values, by the names under which they are to be saved. Each
    format after the first added something that an older release would misread:

    - 2: indexes, and codes in more than one layer.
    - 3: row weights that are fractions, and so too light for their total to count the rows.
    - 4: an index's tags.
    - 5: a model that takes the logarithms of its input, or transposes it.
    """
    if entries.get("log_") or entries.get("transposed_"):
        return 5
    if "index.tags" in entries:
        return 4
    for part in ("model.columns", "stream"):
        if are_shares(entries.get(f"{part}.count", 0), entries.get(f"{part}.weight_squares", 0)):
            return 3
    return 2 if any(name.startswith(("layer2.", "index.")) for name in entries) else 1


def _for_json(value: Any) -> Any:
    """Convert an estimator's parameter, or an entry that is not saved as a tensor, for JSON.

    A string, an int, a float, a list or None is returned as it is, and a list's items are not
    converted. A random generator becomes None, and an array of one number that number. Anything
    else becomes text, its `__name__` or else its `str`, which is meant for dtypes and devices.
    """
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if is_array(value):  # it holds one number
        return on_host(value).item()
    if isinstance(value, str | int | float | list | None):
        return value
    return getattr(value, "__name__", None) or str(value)  # a dtype, or a device
