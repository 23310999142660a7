"""The IncrementalPCA estimator."""

from typing import Any, Self

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from .._backend import forks
from .._backend.space import Space
from .._engine.datasets import dataset
from . import arguments
from .base import BasePCA
from .model.stream import Stream
from .solvers.spectrum import most_components


class _Decomposed:
    """A descriptor for a fitted attribute, which decomposes the stream when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        if "_stream" not in vars(model):
            raise NotFittedError(f"This IncrementalPCA has no {self._name} yet. Call 'fit' first.")
        return model._attributes()[self._name]


class IncrementalPCA(BasePCA):
    """PCA of rows that arrive in batches, with the answer of one exact fit.

    The state is a float64 matrix of n_features x n_features, and up to 255 rows that wait to join
    it. With over 256 features, it is the rows themselves until they are as many as the features. It
    is decomposed when a result is first asked for, so batches may be of any size and in any order.
    With CuPy, that state stays on the GPU.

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
    n_samples_seen_ : int or float
        The number of rows, or the sum of their weights.
    batch_size_ : int
        Set by `fit` to `batch_size`, or else 5 * n_features, as in scikit-learn. It has no effect.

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

    n_samples_seen_: float
    _stream: Stream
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Forget all earlier rows, and fit those of `X`. Return this estimator.

        `sample_weight` has a weight for each row, as for `PCA.fit`, and `y` is ignored. `X` must
        have enough rows for `n_components`. The components are computed when they are first read.
        """
        data = arguments.rows_to_fit(X, sample_weight)
        p = data.shape[1]
        arguments.rank(self.n_components, most_components(data.n_rows, data.total_weight, p), p)
        stream = self._empty_stream(p, data.home).with_batch(data)
        self._adopt(
            stream, arguments.feature_names(X, data) | {"batch_size_": self.batch_size or 5 * p}
        )
        return self

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add the rows of `X`, however few, to those seen so far. Return this estimator.

        `sample_weight` has a weight for each row, as for `PCA.fit`. A bad batch raises, and leaves
        the state as it was. Calls from several threads take turns. `y` and `check_input` are
        ignored: the checks cost next to nothing. The attributes are computed afresh from all the
        rows, so edits are lost.
        """
        arguments.flag("check_input", check_input)
        with forks.lock_of(self):
            if hasattr(self, "_stream"):
                data = arguments.fitted_rows(self, X, self._stream.width)
                names = self._lasting_attributes()
                # A sum has its first stream's options and device. So this takes up any parameters
                # that were set since the last batch, and puts results where this batch lives.
                stream = self._empty_stream(data.shape[1], data.home) + self._stream
            else:
                self._refuse_if_rebuilt()
                data = dataset(X)
                names = arguments.feature_names(X, data)
                stream = self._empty_stream(data.shape[1], data.home)
            data = data.counted()
            data = data.weighted(arguments.weights(sample_weight, data.shape[0]))
            self._adopt(stream.with_batch(data), names)
        return self

    def merge(self, other: "IncrementalPCA") -> Self:
        """Give a new model of the rows of both, with this one's parameters. Neither is changed.

        One of the two may be unfitted. If both are fitted, they must have the same columns and the
        same `center`.
        """
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"Only an IncrementalPCA can be merged, not a {type(other).__name__}.")
        fitted = [model for model in (self, other) if hasattr(model, "_stream")]
        for model in (self, other):
            model._refuse_if_rebuilt()
        check_is_fitted(fitted[0] if fitted else self)
        names = [list(getattr(model, "feature_names_in_", [])) for model in fitted]
        if fitted[0].n_features_in_ != fitted[-1].n_features_in_ or names[0] != names[-1]:
            raise ValueError(
                f"The models have different columns ({self.n_features_in_} and "
                f"{other.n_features_in_} of them, or other names). Merge only shards of one matrix."
            )
        streams = [model._stream for model in fitted]
        merged = clone(self)
        empty = self._empty_stream(streams[0].width, streams[0].home)
        merged._adopt(sum(streams, empty), fitted[0]._lasting_attributes())
        return merged

    def _attributes(self) -> dict[str, Any]:
        """Give the fitted attributes by name, decomposing the rows if that is not yet done.

        An attribute that the user has assigned overrides the computed one. NotFittedError is raised
        if the rows so far are too few. A model that has had no batch gives its own `__dict__`.
        """
        if (stream := vars(self).get("_stream")) is None:
            return self.__dict__
        if "attributes" not in vars(stream):  # that cached property has yet to decompose the rows
            _refuse_if_too_few(stream)
        return stream.attributes | vars(self)

    def _adopt(self, stream: Stream, attributes: dict[str, Any]) -> None:
        """Make `stream` the record of all rows seen, and drop the earlier fit's attributes.

        `attributes` are further ones to set, such as `feature_names_in_`. The counts of samples and
        of features are set from the stream.
        """
        counts = dict.fromkeys(["n_samples_", "n_samples_seen_"], stream.count)
        self._replace_fit(attributes | counts | {"n_features_in_": stream.width, "_stream": stream})

    def _refuse_if_rebuilt(self) -> None:
        """Raise ValueError if `components_` was assigned to a model that has seen no rows.

        Such a model has nothing to which a batch or another model could be added.
        """
        if "components_" in vars(self) and "_stream" not in vars(self):
            raise ValueError(
                "This IncrementalPCA was built from attributes, which do not hold the rows that it "
                "would carry on from. Call fit, or start a new one."
            )

    def _lasting_attributes(self) -> dict[str, Any]:
        """Give by name the attributes that outlast a batch: column names and `batch_size_`.

        Any that the model does not have are left out.
        """
        return {
            name: value
            for name, value in vars(self).items()
            if name in ("feature_names_in_", "_column_labels", "batch_size_")
        }

    def _empty_stream(self, p: int, home: Space) -> Stream:
        """Check the parameters, and make a stream with them that has `p` columns and no rows.

        Its results will be on the device of `home`. An invalid parameter raises ValueError, as does
        `n_components="mle"`.
        """
        # Only the columns are checked, as a batch may have any number of rows.
        arguments.check_fit_shape(n=2, p=p)
        for name in ("whiten", "standardize", "center", "copy"):
            arguments.flag(name, getattr(self, name))
        if self.batch_size is not None:
            arguments.count("batch_size", self.batch_size, least=1, otherwise=", or None")
        rank = arguments.rank(self.n_components, p, p)
        if rank == "mle":
            raise ValueError("n_components='mle' is for PCA. Give a number, or a fraction.")
        wanted = None if self.n_components is None else rank
        return Stream(
            wanted, bool(self.center), bool(self.standardize), p, home, device=self.device
        )


def _refuse_if_too_few(stream: Stream) -> None:
    """Raise NotFittedError if the stream's rows cannot be decomposed yet.

    That is so if they count as one row or less, give fewer components than were asked for, or have
    weights that leave no degree of freedom for a variance.
    """
    least = max(stream.rank or 0, 2)
    seen = max(stream.n_rows, stream.count)
    if seen <= 1 or stream.most_components < (stream.rank or 0):
        raise NotFittedError(
            f"This IncrementalPCA has seen {seen:g} row(s), but n_components={stream.rank} "
            f"needs at least {least}. Pass more to partial_fit."
        )
    if reason := arguments.too_little_weight(stream.count, stream.weight_squares):
        raise NotFittedError(f"So far, {reason}")
