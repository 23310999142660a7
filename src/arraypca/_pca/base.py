"""What a fitted PCA does, however it was fitted."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._backend.cuda import gpus
from .._backend.inputs import contents, is_array, is_dask, is_plain, on_host
from .._backend.space import HOST, Array, Memo, Space
from .._engine.datasets import Dataset, dataset
from .._engine.datasets.logged_dataset import logged
from .._engine.executors.mapping import map_rows
from .._engine.kernels.kernel import RowMap
from . import arguments, table_labels
from .model.attributes import ARRAYS, Attributes, from_attributes, vectors_of
from .model.filling import Filler
from .model.gaussian import Gaussian
from .model.model import Model
from .model.projection import Projection

# The private attributes that belong to one fit, and that the next fit therefore drops.
_OF_A_FIT = ("_model", "_column_labels")


class OnDevice(BaseEstimator):
    """An estimator whose pickles open where the fit's array library or GPU is absent."""

    device: str | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {name: on_host(state[name]) for name in ARRAYS if is_array(state.get(name))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._drop_absent_gpu()

    def _drop_absent_gpu(self) -> None:
        """Set a fitted estimator's `device` to None if it names a GPU that this machine lacks."""
        # An unfitted copy goes to a worker to be fitted, and must not lose its GPU in silence.
        if "n_features_in_" in vars(self):
            self.device = gpus.device_if_present(self.device)

    def _replace_fit(self, attributes: dict[str, Any]) -> None:
        """Set these fitted attributes by name, and delete all the others of the earlier fit.

        The cache of what was derived from them, `_memo`, is emptied. A fit calls this last, so that
        a failed fit leaves the earlier one as it was.
        """
        # By scikit-learn's convention, a public name that ends in an underscore belongs to a fit.
        earlier = [
            name
            for name in list(vars(self))
            if (name[-1] == "_" and name[0] != "_") or name in _OF_A_FIT
        ]
        # The new attributes go in before the old ones go, so another thread always finds a fit.
        self.__dict__.update(attributes, _memo=Memo())
        for name in set(earlier) - set(attributes):
            self.__dict__.pop(name, None)


class BasePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OnDevice):
    """The methods of a fitted PCA. Each reads the model from the public attributes."""

    __metadata_request__transform = {"out": UNUSED}  # noqa: RUF012

    whiten: bool
    center: bool
    missing: str = "error"
    tol: float = 0.0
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
    """The model of the fit, which refines the attributes for as long as they agree with it."""

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the model to `X` and give its scores, as `fit(...).transform(X)` does."""
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: Any, out: Any = None) -> Array:
        """Project rows onto the components.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Of any array library, whichever the model was fitted on. It is not copied. With
            `missing="impute"`, a missing cell counts as its mean, given the rest of its row.
        out : array or path, optional
            Where to write the scores: an array, or a .npy file, which is returned memory-mapped.

        Returns
        -------
        array of shape (n_samples, n_components)
            The scores, in the library and on the device of `X`. For a Dask array they are lazy.
        """
        projection = self._projection()
        rows = self._rows(X, projection)
        kernel = self._filling_holes(projection.scores, projection)
        scores = map_rows(kernel, rows, self.device, out)
        return scores if is_plain(X) else table_labels.with_row_labels(self, scores, X)

    def inverse_transform(self, X: Any) -> Array:
        """Map scores back to rows in the input's units, undoing `whiten` and `standardize`.

        Parameters
        ----------
        X : array of shape (n_samples, n_components)

        Returns
        -------
        array of shape (n_samples, n_features)
            Or the kind of table that `set_output` names, with the features' names.
        """
        projection = self._projection()
        scores = dataset(table_labels.in_order(self, X))
        if scores.shape[1] != projection.components.shape[0]:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but inverse_transform takes scores, with one "
                f"for each of the {self._n_features_out} components. Pass the result of transform."
            )
        kernel = projection.restored_from_logs if self._is_logged else projection.restored
        return table_labels.of_features(self, map_rows(kernel, scores, self.device), X)

    def score_samples(self, X: Any) -> Array:
        """Give the log-likelihood of each row under probabilistic PCA, in the input's units.

        For a model with `log_`, it is the likelihood of log(1 + X).

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        kernel = self._gaussian(invertible=True).log_densities()
        projection = self._projection()
        rows = self._rows(X, projection)
        kernel = self._filling_holes(kernel, projection, is_density=True)
        return map_rows(kernel, rows, self.device)[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """Give the mean log-likelihood of the rows, from `score_samples(X)`. `y` is ignored."""
        samples = self.score_samples(X)
        if is_dask(samples):
            return float(samples.astype(np.float64).mean().compute())
        likelihoods = HOST.put(samples)
        if not likelihoods.size:
            raise ValueError("X has 0 samples, but a mean needs at least 1. Pass some rows.")
        return float(likelihoods.mean())

    def get_covariance(self) -> Array:
        """Give the model's covariance, of shape (n_features, n_features), in the input's units."""
        return self._gaussian(invertible=False).covariance(self._home)

    def get_precision(self) -> Array:
        """Give the inverse of `get_covariance()`, which is finite even where that is singular."""
        return self._gaussian(invertible=True).precision(self._home)

    def to_linear(self) -> tuple[Array, Array]:
        """Give the projection as `(weight, bias)`: `X @ weight.T + bias` is `transform(X)`.

        That form subtracts the mean last. In float32 it loses the digits that a column's offset
        has over its spread, which `transform` does not.

        Returns
        -------
        weight : array of shape (n_components, n_features)
        bias : array of shape (n_components,)
        """
        if self._is_logged:
            raise ValueError(
                "This model was fitted with --log, so it takes log(1 + x) of each cell, which no "
                "weight and bias can do. Use transform, or fit a PCA on np.log1p(X) and apply "
                "its weight and bias to np.log1p(X)."
            )
        with np.errstate(all="ignore"):
            weight, bias = self._projection().linear()
            return self._home.put(weight), self._home.put(bias)

    @property
    def _n_features_out(self) -> int:
        """The number of components, under the name that scikit-learn reads."""
        return self._projection().components.shape[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _home(self) -> Space:
        """The device and the precision of the components, in which results are given."""
        return Space.of(self._projection().components)

    @property
    def _is_logged(self) -> bool:
        """Whether the model was fitted on log(1 + X), and so takes the logarithms of all rows."""
        return self.__dict__.get("log_", False)

    def _attributes(self) -> dict[str, Any]:
        """Give the mapping from names to the fitted attributes, with any edits."""
        return self.__dict__

    def _rows(self, X: Any, projection: Projection) -> Dataset:
        """Wrap `X` in a dataset, after checking that it has the columns of the fit.

        `projection` gives their number. If the model was fitted on log(1 + X), the dataset gives
        those logarithms. With `missing="impute"`, it gives NaN for each missing cell.
        """
        width = projection.components.shape[1]
        data = arguments.fitted_rows(self, X, width, may_have_holes=self.missing == "impute")
        return logged(data) if self._is_logged else data

    def _filling_holes(
        self, kernel: RowMap, projection: Projection, is_density: bool = False
    ) -> RowMap:
        """Give a kernel that fills each row's holes first if `missing="impute"`, or else `kernel`.

        A hole gets its mean under the model of `projection`, given the rest of its row.
        `is_density` says that `kernel` gives log-densities, which are then corrected to be those of
        the known cells alone.
        """
        if self.missing == "impute":
            return Filler(projection).around(kernel, is_density)
        return kernel

    def _projection(self) -> Projection:
        """Give the `Projection`, which transforms rows, for the public attributes as they are now.

        It is cached, and built again only if they, `whiten` or `tol` have changed. An edit in place
        to `components_` does not count, as the projection reads that very array. An unfitted model
        raises NotFittedError. An `IncrementalPCA` that has had a new batch is decomposed here.
        """
        attributes = self._attributes()
        if "components_" not in attributes:
            check_is_fitted(self, "components_")
        given = Attributes(*map(attributes.get, Attributes._fields))
        snapshot = self._snapshot(given)
        memo = vars(self).get("_memo")
        if memo is None:
            memo = self.__dict__.setdefault("_memo", Memo())
        projection, built_from = memo.get("projection", (None, None))
        if built_from != snapshot or projection.components is not given.components_:
            projection = self._new_projection(given, attributes.get("_model"))
            memo["projection"] = projection, snapshot
        return projection

    def _snapshot(self, given: Attributes) -> tuple[Any, ...]:
        """Give a tuple that compares equal from call to call unless the model has been edited.

        It has `whiten`, `tol`, and from `given` the noise variance and the bytes of the mean, the
        scale and the variances. The components are left out, as each transform reads them afresh.
        """
        small = given.mean_, given.scale_, given.explained_variance_
        vectors = [vector for vector in small if vector is not None]
        noise = given.noise_variance_
        return (
            self.whiten,
            self.tol,
            noise if type(noise) is float or noise is None else on_host(noise).item(),
            contents(*vectors),
        )

    def _cache_projection(self, model: Model) -> None:
        """Build the `Projection` of a `model` that was just fitted on a GPU, and cache it.

        The first transform would otherwise rebuild it from the public attributes, and download the
        components to do so.
        """
        host = Space.of(model.components).host
        with np.errstate(all="ignore"):  # a variance may be beyond the range of the results
            vectors = {name: host.put(vector) for name, vector in vectors_of(model).items()}
        given = Attributes(*map((vars(self) | vectors).get, Attributes._fields))
        projection = Projection(model, self.components_, bool(self.whiten), self.tol)
        self._memo["projection"] = projection, self._snapshot(given)

    def _new_projection(self, given: Attributes, fitted: Model | None) -> Projection:
        """Build the `Projection` that the public attributes `given` describe, without caching it.

        `fitted` is the model as the fit left it, or None if there was no fit. It supplies more
        digits for the entries that have not been edited. Invalid attributes raise an error, as does
        whitening without a variance for each component.
        """
        with np.errstate(all="ignore"):
            model = from_attributes(given, fitted)
        if self.whiten and np.isnan(model.variances).any():
            self._check_variances()
        components = given.components_ if is_array(given.components_) else model.components
        return Projection(model, components, bool(self.whiten), self.tol)

    def _gaussian(self, invertible: bool) -> Gaussian:
        """Give the normal distribution of probabilistic PCA that the attributes now describe.

        If its covariance must be `invertible`, variances that are only rounding are raised to a
        tiny fraction of the largest. A model without `noise_variance_`, or without a variance for
        each component, raises.
        """
        model = self._projection().current()
        self._check_variances()
        if np.isnan(model.noise):
            raise NotFittedError("A likelihood or a covariance needs noise_variance_. Set it.")
        return Gaussian.of(model, invertible)

    def _check_variances(self) -> None:
        """Raise unless `explained_variance_` has one entry for each row of `components_`.

        The error is NotFittedError if that attribute is absent, and otherwise ValueError.
        """
        attributes = self._attributes()
        if attributes.get("explained_variance_") is None:
            raise NotFittedError("This model has components_, but no explained_variance_. Set it.")
        rows = on_host(attributes["components_"]).shape[0]
        count = on_host(attributes["explained_variance_"]).size
        if rows != count:
            raise ValueError(
                f"components_ {'was cut to' if rows < count else 'has'} {rows} rows, but "
                f"explained_variance_ has {count} entries. Keep the same components in both."
            )
