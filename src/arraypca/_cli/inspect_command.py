"""`arraypca inspect` describes a saved model or index."""

from pathlib import Path

from .._io.writing import archive
from .._search.code_facts import CodeFacts
from .._search.compressor import Compressor
from .._search.index import Index
from .._storage.saving import from_contents
from . import tag_options
from .common import show

_ATTRIBUTES = ("n_features_in_", "n_samples_", "n_components_", "svd_solver_")
# These attributes record `--log`, `--transpose`, `--exclude` and `--key` of the fit.
_OPTIONS_OF_THE_COMMAND = ("log_", "transposed_", "excluded_", "key_")


def run(*, model: Path, json: bool) -> None:
    """Print the kind, the parameters and the main fitted attributes of a saved model or index.

    `model` is the path of its file. They are printed one to a line, or as one JSON object if
    `json`.
    """
    contents = archive.read(model)
    fitted = from_contents(contents, model)
    facts = {"kind": type(fitted).__name__, "format_version": contents.version}
    if isinstance(fitted, Index):
        facts |= {
            "rows": len(fitted),
            "id_column": fitted.id_column,
            "tags": tag_options.type_names(fitted),
        }
        fitted = fitted.compressor
    facts |= fitted.get_params()
    names = (*_ATTRIBUTES, *_OPTIONS_OF_THE_COMMAND)
    facts |= {name: getattr(fitted, name) for name in names if hasattr(fitted, name)}
    if isinstance(fitted, Compressor):
        codes = CodeFacts(fitted)
        facts["dtype"] = codes.dtype
        facts["code_size_"] = fitted.code_size_
        facts["reconstruction_error_"] = fitted.reconstruction_error_
        facts["model_hash"] = codes.model_hash
    elif hasattr(fitted, "explained_variance_ratio_"):
        facts["explained_share"] = float(fitted.explained_variance_ratio_.sum())
    show(facts, (f"{name:<28}{value!r}" for name, value in facts.items()), json)
