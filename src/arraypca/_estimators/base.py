"""What a fitted PCA does, however it was fitted."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._backend import cuda, jobs
from .._backend.inputs import is_dask
from .._backend.space import HOST, HOST_SINGLE, Array, HostArray, Space, to_numpy
from .._model import gaussian
from .._model.mapping import RowMap
from .._model.model import Model, with_signs
from .._model.projection import Projection
from .._sources.containers import contain
from . import arguments

ARRAYS = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "scale_",
)


class OnDevice(BaseEstimator):
    """An estimator whose pickles open where the fit's array library or GPU is absent."""

    device: str | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {name: to_numpy(state[name]) for name in ARRAYS if name in state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._drop_absent_gpu()

    def _drop_absent_gpu(self) -> None:
        # An unfitted copy goes to a worker to be fitted, and must not lose its GPU in silence.
        if "n_features_in_" in vars(self) and self.device is not None:
            kind, index = cuda.parse_device(self.device)
            if kind == "cuda" and not cuda.has_gpu(index):
                self.device = None

    def _replace_fit(self, attributes: dict[str, Any]) -> None:
        """Called last, so that a failed fit leaves the earlier one as it was."""
        earlier = [name for name in list(vars(self)) if name.endswith("_") and name[0] != "_"]
        self.__dict__.update(attributes)  # first, so that another thread never finds no fit
        for name in set(earlier) - set(attributes):
            self.__dict__.pop(name, None)


class BasePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OnDevice):
    __metadata_request__transform = {"out": UNUSED}  # noqa: RUF012

    whiten: bool
    center: bool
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

    def transform(self, X: Any, out: Any = None) -> Array:
        """Project rows onto the components.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Of any array library, whichever the model was fitted on. It is not copied.
        out : array or path, optional
            Where to write the scores: an array, or a .npy file, which is returned memory-mapped.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores, in the library and on the device of `X`. For a Dask array they are lazy.
        """
        rows = arguments.fitted_rows(self, X)
        return self._map(Projection.scores, self._n_features_out).apply(rows, out)

    def inverse_transform(self, X: Any) -> Array:
        """Map scores back to rows in the input's units, undoing `whiten` and `standardize`.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)

        Returns
        -------
        array of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        X = contain(X)
        if X.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {X.shape[1]} columns, but inverse_transform takes scores, with one for "
                f"each of the {self._n_features_out} components. Pass the result of transform."
            )
        return self._map(Projection.rows, self.n_features_in_).apply(X)

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row under probabilistic PCA, in the input's units.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        rows = arguments.fitted_rows(self, X)
        return self._map(gaussian.log_likelihoods, 1).apply(rows)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples(X)`. `y` is ignored."""
        samples = self.score_samples(X)
        if is_dask(samples):
            return float(samples.astype(np.float64).mean().compute())
        likelihoods = HOST.put(samples)
        if not likelihoods.size:
            raise ValueError("X has 0 samples, but a mean needs at least 1. Pass some rows.")
        return float(likelihoods.mean())

    def get_covariance(self) -> Array:
        """The model's covariance, of shape (n_features, n_features), in the input's units."""
        return self._matrix(gaussian.covariance)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance()`, finite also where that is singular."""
        return self._matrix(gaussian.precision)

    def to_linear(self) -> tuple[Array, Array]:
        """The projection as `(weight, bias)`: `X @ weight.T + bias` is `transform(X)`.

        That form subtracts the mean last. In float32 it loses the digits that a column's offset
        has over its spread, which `transform` does not.

        Returns
        -------
        weight : array of shape (n_components, n_features)
        bias : array of shape (n_components,)
        """
        check_is_fitted(self)
        space = Space.of(self.components_)
        with np.errstate(all="ignore"):
            weight, bias = self._projection().linear()
        return space.put(weight), space.put(bias)

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _map(self, method: Callable[..., Array], width: int) -> RowMap:
        projection = self._projection()
        flops = self._n_features_out * self.n_features_in_
        least = Space.of(self.mean_).host
        return RowMap(partial(method, projection), width, least, flops, self.device)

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
    # In the order that a file keeps, since the BLAS rounds a product differently in the other.
    components = np.ascontiguousarray(components)
    rounded = space.host.put(components)
    arrays = (
        rounded,
        model.reported(model.variances),
        model.ratios,
        model.deviations * np.sqrt(columns.count - 1),
        columns.frame.shift * columns.frame.unit,
        columns.scale,
    )
    return dict(zip(ARRAYS, map(space.put, arrays), strict=True)) | {
        "noise_variance_": float(model.reported(model.noise)),
        "n_components_": count,
        "n_features_in_": components.shape[1],
        "_model": model,
        "_fine": None if space.double else HOST_SINGLE.put(components - rounded),
    }
