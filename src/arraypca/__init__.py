"""Fast PCA that checks its own accuracy, for NumPy and other array API libraries."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._promise import AccuracyWarning

if TYPE_CHECKING:
    from ._estimators.compressor import Compressor
    from ._estimators.incremental import IncrementalPCA
    from ._estimators.index import Index
    from ._estimators.pca import PCA
    from ._estimators.storage import load, save
    from ._files.matrix import open_matrix

__all__ = [
    "PCA",
    "AccuracyWarning",
    "Compressor",
    "IncrementalPCA",
    "Index",
    "load",
    "open_matrix",
    "save",
]

# scikit-learn takes over a second to import, which `--help` and Dask's workers should not pay.
_MODULES = {
    "PCA": "._estimators.pca",
    "IncrementalPCA": "._estimators.incremental",
    "Compressor": "._estimators.compressor",
    "Index": "._estimators.index",
    "save": "._estimators.storage",
    "load": "._estimators.storage",
    "open_matrix": "._files.matrix",
}


def __getattr__(name: str) -> Any:
    if name in ("plot", "report", "single_cell"):
        return import_module(f".{name}", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
