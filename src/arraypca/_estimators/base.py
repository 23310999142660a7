"""What a fitted PCA does, however it was fitted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._backend import cuda, jobs
from .._backend.inputs import as_matrix
from .._backend.space import HOST, HOST_SINGLE, Array, HostArray, Space, to_numpy
from .._model import gaussian
from .._model.model import Model, with_signs
from .._model.projection import Projection

_ARRAYS = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
)


class BasePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    whiten: bool
    device: str | None
    components_: Array
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    mean_: Array
    scale_: Array
    noise_variance_: float
    n_components_: int
    n_features_in_: int
    svd_solver_: str
    _model: Model
    _fine: HostArray | None

    def transform(self, X: Any) -> Array:
        """Project rows onto the components.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Of any array library, whichever the model was fitted on. It is not copied.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores, in the library and on the device of `X`.
        """
        return self._map(Projection.scores, self._rows(X))

    def inverse_transform(self, X: Any) -> Array:
        """Map scores back to rows in the input's units, undoing `whiten` and `standardize`.

        Parameters
        ----------
        X : array of shape (n_samples, n_components_)

        Returns
        -------
        array of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        X = as_matrix(X)
        if X.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {X.shape[1]} columns, but inverse_transform takes scores, with one for "
                f"each of the {self._n_features_out} components. Pass the result of transform."
            )
        return self._map(Projection.rows, X)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA, in the input's units.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        return self._map(gaussian.log_likelihoods, self._rows(X))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples(X)`. `y` is ignored."""
        likelihoods = HOST.put(self.score_samples(X))
        if not likelihoods.size:
            raise ValueError("X has 0 samples, but a mean needs at least 1. Pass some rows.")
        return float(likelihoods.mean())

    def get_covariance(self) -> Array:
        """The model's covariance, of shape (n_features, n_features), in the input's units."""
        return self._matrix(gaussian.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`, finite also where that is singular."""
        return self._matrix(gaussian.precision)

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """NumPy arrays only, so that a pickle opens where the fit's library or GPU is absent."""
        state = dict(super().__getstate__())
        return state | {name: to_numpy(state[name]) for name in _ARRAYS if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # An unfitted copy goes to a worker to be fitted, and must not lose its GPU in silence.
        if "_model" in state and self.device is not None:
            kind, index = cuda.parse_device(self.device)
            if kind == "cuda" and not cuda.has_gpu(index):
                self.device = None

    def _rows(self, X: Any) -> Array:
        """`X` as a matrix with the columns of the fit."""
        check_is_fitted(self)
        matrix = as_matrix(X)
        validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)  # the names
        if matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Pass the columns that it was fitted on."
            )
        return matrix

    def _map(self, method: Callable[[Projection, Array, Space, Space], Array], X: Array) -> Array:
        home = Space.of(X).widest if Space.of(self.mean_).double else Space.of(X)
        space, projection = jobs.workspace(home, self.device), self._projection()
        return jobs.run(
            lambda: method(projection, jobs.feed(X, space, resident=False), space, home),
            space,
            flops=X.shape[0] * self._n_features_out * self.n_features_in_,
        )

    def _matrix(self, method: Callable[[Projection, Space], Array]) -> Array:
        check_is_fitted(self)
        space = Space.of(self.components_)
        return jobs.run(lambda: method(self._projection(), space), space, flops=0)

    def _projection(self) -> Projection:
        """Read from the public attributes, since people flip or drop components in place."""
        frame = self._model.columns.frame
        frame = replace(frame, shift=HOST.put(self.mean_) / frame.unit)
        return Projection(self._model, frame, self.components_, self._fine, self.whiten)


def fitted_attributes(model: Model, components: HostArray, space: Space) -> dict[str, Any]:
    """The attributes that present a model, with arrays in `space`."""
    columns, count = model.columns, len(model.variances)
    components = with_signs(components[:count], tie=1e-6 if space.double else 1e-4)
    rounded = space.host.put(components)
    arrays = (
        rounded,
        model.reported(model.variances),
        model.ratios,
        model.deviations * np.sqrt(columns.count - 1),
        columns.frame.shift * columns.frame.unit,
        columns.scale,
    )
    return dict(zip(_ARRAYS, map(space.put, arrays), strict=True)) | {
        "noise_variance_": float(model.reported(model.noise)),
        "n_components_": count,
        "n_features_in_": components.shape[1],
        "_model": model,
        "_fine": None if space.double else HOST_SINGLE.put(components - rounded),
    }


def feature_names(X: Any) -> dict[str, HostArray]:
    """The `feature_names_in_` that a fit on `X` would have, if any, without touching the model."""
    if isinstance(X, np.ndarray):  # which has none, and is the most common input
        return {}
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True, ensure_2d=False)
    return vars(probe)
