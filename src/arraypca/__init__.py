"""Fast PCA that checks its own accuracy, for NumPy and other array API libraries."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._promise import AccuracyWarning

if TYPE_CHECKING:
    from ._io.matrix import open_matrix
    from ._pca.incremental import IncrementalPCA
    from ._pca.pca import PCA
    from ._search.compressor import Compressor
    from ._search.index import Index
    from ._storage.saving import load, save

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
    "PCA": "._pca.pca",
    "IncrementalPCA": "._pca.incremental",
    "Compressor": "._search.compressor",
    "Index": "._search.index",
    "save": "._storage.saving",
    "load": "._storage.saving",
    "open_matrix": "._io.matrix",
}


def __getattr__(name: str) -> Any:
    """Import a public name or submodule when it is first used."""
    if name in ("plot", "report", "single_cell"):
        return import_module(f".{name}", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    """List the public names, including those that have not yet been imported."""
    return __all__
