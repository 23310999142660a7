"""`arraypca inspect`."""

from pathlib import Path

from .._estimators.compressor import Compressor
from .._estimators.storage import load
from .._files.archive import VERSION
from .common import show

_ATTRIBUTES = ("n_features_in_", "n_samples_", "n_components_", "svd_solver_")


def run(*, model: Path, json: bool) -> None:
    fitted = load(model)
    facts = {"kind": type(fitted).__name__, "format_version": VERSION, **fitted.get_params()}
    facts |= {name: getattr(fitted, name) for name in _ATTRIBUTES if hasattr(fitted, name)}
    if isinstance(fitted, Compressor):
        facts["dtype"] = fitted._codec.code.dtype
        facts["code_size_"] = fitted.code_size_
        facts["reconstruction_error_"] = fitted.reconstruction_error_
    elif hasattr(fitted, "explained_variance_ratio_"):
        facts["explained_share"] = float(fitted.explained_variance_ratio_.sum())
    show(facts, (f"{name:<28}{value!r}" for name, value in facts.items()), json)
