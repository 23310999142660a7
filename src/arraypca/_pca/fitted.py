"""A fitted PCA as the tables, the plots and the commands see it.

They reach the estimator's private state only through this module.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._backend.inputs import on_host
from .._backend.space import Array, HostArray, Space
from .._engine.datasets import Dataset
from .._engine.executors.mapping import map_rows
from .._engine.kernels.kernel import RowMap
from . import table_labels
from .base import BasePCA
from .model.model import Model
from .model.projection import Projection


@dataclass(frozen=True)
class Fitted:
    """A fitted PCA, with the steps of any Pipeline that rows pass through before it."""

    pca: BasePCA
    earlier: tuple[Pipeline, ...]
    """The steps before the PCA: a part of each Pipeline, from the outermost in."""

    @staticmethod
    def of(model: Any) -> "Fitted":
        """Split `model` into its final PCA and the Pipeline steps that come before it.

        `model` is a PCA, an IncrementalPCA, or a Pipeline that ends in one, maybe nested. Anything
        else raises TypeError.
        """
        last = model
        earlier = list[Pipeline]()
        while isinstance(last, Pipeline):
            if len(last) > 1:
                earlier.append(last[:-1])
            last = last[-1]
        if not isinstance(last, BasePCA):
            wrapper = "" if last is model else "Pipeline that ends in a "
            raise TypeError(
                "This takes arraypca's PCA or IncrementalPCA, or a Pipeline that ends in one, not "
                f"a {wrapper}{type(last)}."
            )
        return Fitted(last, tuple(earlier))

    @property
    def projection(self) -> Projection:
        """The projection that the PCA's attributes now describe."""
        return self.pca._projection()

    @property
    def unedited(self) -> Model | None:
        """The model as the fit left it, or None if the PCA was built from attributes."""
        model: Model | None = self.pca._attributes().get("_model")
        return model

    @property
    def is_logged(self) -> bool:
        """Whether the PCA was fitted on log(1 + X), and so takes the logarithms of all rows."""
        return self.pca._is_logged

    def rows(self, X: Any) -> Dataset:
        """Pass `X` through any Pipeline steps before the PCA, and give the dataset that it reads.

        The columns are checked. For a PCA of log(1 + X), the dataset gives those logarithms.
        """
        for steps in self.earlier:
            X = steps.transform(X)
        return self.pca._rows(X, self.projection)

    def results_of(self, kernel: RowMap, rows: Dataset) -> Array:
        """Run a kernel over `rows`, and give its row of results for each, where the rows live.

        `rows` is a dataset such as the method `rows` gives, with any logarithms already taken. With
        `missing="impute"`, holes are filled first.
        """
        return map_rows(self.pca._filling_holes(kernel, self.projection), rows, self.pca.device)

    def scores_on(self, X: Any, chosen: list[int]) -> HostArray:
        """Compute the scores of `X` on the `chosen` components alone, which count from 0."""
        return on_host(self.results_of(self.projection.only(chosen).scores, self.rows(X)))

    def in_fitted_units(self, rows: HostArray) -> HostArray:
        """Give log(1 + rows) if the PCA was fitted on logarithms, and otherwise `rows` itself.

        `rows` may be a result of `inverse_transform`, in which `expm1` of a very negative logarithm
        has been rounded to -1. So values of -1 or less are raised to the next float above -1, which
        keeps their logarithms finite.
        """
        if not self.is_logged:
            return rows
        floats = Space.of(rows).put(rows)
        return np.log1p(np.maximum(floats, np.nextafter(-1, 0, dtype=floats.dtype)))

    def current(self) -> Model:
        """Give the model, on the host, that the PCA's attributes describe after any edits.

        It raises an error unless `explained_variance_` has an entry for each component.
        """
        current = self.projection.current()
        self.pca._check_variances()
        return current

    def shares(self) -> HostArray:
        """Give each component's variance as a fraction of the total variance of all the columns.

        That is `explained_variance_ratio_`, as a float64 NumPy vector. It is not used if it is
        missing or has the wrong length, or if it is still the fit's while `explained_variance_` has
        been edited. The fractions are then computed from the current model, which raises ValueError
        if it was built from attributes without `noise_variance_`.
        """
        current = self.current()
        given = on_host(getattr(self.pca, "explained_variance_ratio_", ()))
        fit = self.unedited
        ratios_are_unedited = fit and np.array_equal(given, fit.ratios.astype(given.dtype))
        are_stale = (
            fit and ratios_are_unedited and not np.array_equal(current.variances, fit.variances)
        )
        if given.shape == current.variances.shape and not are_stale:
            return given.astype(float)
        if not current.columns.count and np.isnan(current.noise):
            raise ValueError("Shares need explained_variance_ratio_ or noise_variance_. Set one.")
        return current.ratios

    def component_names(self) -> list[str]:
        """List a name for each component: "PC1", "PC2" and so on.

        If `set_output` makes the PCA give tables, the names are those of their columns instead,
        such as "pca0".
        """
        count = self.pca._n_features_out
        if table_labels.output_of(self.pca) == "default":
            return table_labels.numbered(count)
        return table_labels.score_names(self.pca)

    def feature_names(self) -> list[Any]:
        """List a name for each column that the PCA itself takes.

        They are its `feature_names_in_`, or else the names that the earlier Pipeline steps give to
        their output. Failing both, they are any other column labels of the fit, or "x0", "x1", ...
        """
        names = None
        for step in (step for steps in self.earlier for step in steps.named_steps.values()):
            if step not in (None, "passthrough"):
                try:
                    names = step.get_feature_names_out(getattr(step, "feature_names_in_", names))
                except AttributeError:  # this step gives no names, though a later one may
                    names = None
        if names is None or hasattr(self.pca, "feature_names_in_"):
            return table_labels.feature_names(self.pca, self.projection.components.shape[1])
        return list(names)
