"""The IncrementalPCA estimator."""

import os
import threading
from typing import Any, Self
from weakref import WeakKeyDictionary

from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from .._backend import memory
from .._backend.space import Space
from .._sources.containers import contain
from . import arguments
from .base import BasePCA
from .seen import Seen

# A lock for each model that is being added to. A model cannot hold its own, and still be copied.
_turns = WeakKeyDictionary[Any, threading.Lock]()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that would release them
    os.register_at_fork(after_in_child=_turns.clear)


class _Decomposed:
    """A fitted attribute that is computed when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        check_is_fitted(model)
        return model._seen.attributes[self._name]


class IncrementalPCA(BasePCA):
    """PCA of rows that arrive in batches, with the answer of one exact fit.

    The state is a float64 matrix of n_features x n_features. It is decomposed when a result is
    first asked for, so batches may be of any size and in any order.

    Parameters
    ----------
    n_components : int, float or None, default=None
        A number of components, a fraction of the variance, or all min(n_samples, n_features).
    whiten, standardize, center, device
        As for `PCA`.
    batch_size, copy
        Accepted as scikit-learn's are, and without effect: `fit` reads X in blocks of its own,
        and never writes to it.

    Attributes
    ----------
    var_ : array of shape (n_features,)
        Each column's variance (ddof 0).
    n_samples_seen_ : int
    batch_size_ : int

    Notes
    -----
    The other attributes are those of `PCA`.

    Examples
    --------
    >>> import numpy as np
    >>> from arraypca import IncrementalPCA
    >>> pca = IncrementalPCA(2)
    >>> for batch in np.random.default_rng(0).random((10, 50, 8)):
    ...     pca = pca.partial_fit(batch)
    >>> pca.n_samples_seen_, pca.components_.shape
    (500, (2, 8))
    """

    n_samples_seen_: int
    _seen: Seen
    components_: Any = _Decomposed()
    explained_variance_: Any = _Decomposed()
    explained_variance_ratio_: Any = _Decomposed()
    singular_values_: Any = _Decomposed()
    mean_: Any = _Decomposed()
    scale_: Any = _Decomposed()
    var_: Any = _Decomposed()
    noise_variance_: Any = _Decomposed()
    n_components_: Any = _Decomposed()
    svd_solver_: Any = _Decomposed()
    _model: Any = _Decomposed()
    _fine: Any = _Decomposed()

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
        batch_size: int | None = None,
        device: str | None = None,
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.batch_size = batch_size
        self.device = device
        self.copy = copy

    def fit(self, X: Any, y: Any = None) -> Self:
        """Forget what was seen, and fit `X`, which is anything that `PCA.fit` takes."""
        rows = contain(X, self.device).counted()
        arguments.fit_shape(*rows.shape)
        arguments.rank(self.n_components, *rows.shape)
        seen = self._nothing_seen(rows.shape[1], rows.home).with_rows(rows, self.device)
        batch_size = {"batch_size_": self.batch_size or 5 * rows.shape[1]}
        self._adopt(seen, arguments.feature_names(X) | batch_size)
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch of any number of rows. A bad one raises, and leaves the state as it was.

        Calls from several threads take turns. `y` and `check_input` are ignored: the checks cost
        next to nothing.
        """
        with _turns.setdefault(self, threading.Lock()):
            if hasattr(self, "_seen"):
                rows, names = arguments.fitted_rows(self, X).counted(), self._kept()
                seen = self._nothing_seen(rows.shape[1], rows.home) + self._seen
            else:
                rows, names = contain(X, self.device).counted(), arguments.feature_names(X)
                seen = self._nothing_seen(rows.shape[1], rows.home)
            self._adopt(seen.with_rows(rows, self.device), names)
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """A new model of the rows of both, with this one's parameters. Neither is changed."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        fitted = [model for model in (self, other) if hasattr(model, "_seen")]
        check_is_fitted(fitted[0] if fitted else self)
        names = [list(getattr(model, "feature_names_in_", [])) for model in fitted]
        if fitted[0].n_features_in_ != fitted[-1].n_features_in_ or names[0] != names[-1]:
            raise ValueError(
                f"The models have different columns ({self.n_features_in_} and "
                f"{other.n_features_in_} of them, or other names). Merge only shards of one matrix."
            )
        merged, seen = (
            clone(self),
            self._nothing_seen(fitted[0].n_features_in_, fitted[0]._seen.home),
        )
        merged._adopt(sum((model._seen for model in fitted), seen), fitted[0]._kept())
        return merged

    def _adopt(self, seen: Seen, attributes: dict[str, Any]) -> None:
        counts = {
            "n_samples_": seen.count,
            "n_samples_seen_": seen.count,
            "n_features_in_": seen.width,
        }
        self._replace_fit(attributes | counts | {"_seen": seen})

    def _kept(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k in ("feature_names_in_", "batch_size_")}

    def _nothing_seen(self, p: int, home: Space) -> Seen:
        arguments.fit_shape(2, p)
        for name in ("whiten", "standardize", "center", "copy"):
            arguments.flag(name, getattr(self, name))
        if self.batch_size is not None:
            arguments.count("batch_size", self.batch_size, least=1, otherwise=", or None")
        rank = arguments.rank(self.n_components, p, p)
        if rank == "mle":
            raise ValueError("n_components='mle' is for PCA. Give a number, or a fraction.")
        if not hasattr(self, "_seen") and not memory.fits(needed := 56 * p**2):
            raise MemoryError(
                f"IncrementalPCA needs about {needed / 1e9:,.1f} GB for {p:,} features, but "
                f"{memory.free_bytes() / 1e9:,.1f} GB is free. Save the batches, and fit "
                "PCA(n_components) on open_matrix(those files)."
            )
        wanted = None if self.n_components is None else rank
        return Seen(wanted, bool(self.center), bool(self.standardize), p, home)
