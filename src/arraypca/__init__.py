"""Fast PCA that checks its own accuracy, for NumPy and other array API libraries."""

from typing import TYPE_CHECKING, Any

from ._promise import AccuracyWarning

if TYPE_CHECKING:
    from ._estimators.pca import PCA

__all__ = ["PCA", "AccuracyWarning"]


def __getattr__(name: str) -> Any:
    # scikit-learn takes over a second to import, which `arraypca --help` should not pay.
    if name == "PCA":
        from ._estimators.pca import PCA

        return PCA
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
