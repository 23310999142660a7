"""A fitted model, on the host in float64."""

from dataclasses import dataclass

import numpy as np

from .._backend.space import HostArray
from .._promise import Promise
from .._solvers.spectrum import Spectrum, loads
from .._summaries.moments import Columns

# Whitening divides a float32 product's rounding by a deviation: past this ratio it would show.
_MOST_CANCELLATION_IN_SINGLE = 100


@dataclass(frozen=True)
class Model:
    """All that goes with the components. Variances are in the columns' working units."""

    columns: Columns
    variances: HostArray
    signal: HostArray
    """Which variances can be divided by."""
    discarded: float
    least_variance: float
    """Stands in for one that cannot, so that likelihoods stay finite."""
    whitens_in_single: bool

    @staticmethod
    def of(spectrum: Spectrum, count: int, promise: Promise) -> "Model":
        """The model of the first `count` components."""
        columns, variances = spectrum.columns, spectrum.variances
        signal = spectrum.signal(promise)[:count]
        cancelling = loads(spectrum.components[:count], columns.variances)
        delicate = cancelling > _MOST_CANCELLATION_IN_SINGLE**2 * variances[:count]
        return Model(
            columns,
            variances[:count],
            signal,
            discarded=spectrum.discarded + float(variances[count:].sum()),
            least_variance=promise.floor * float(variances[0] or 1),
            whitens_in_single=not (delicate & signal).any(),
        )

    @property
    def ratios(self) -> HostArray:
        return self.variances / (self.columns.total or 1)

    @property
    def deviations(self) -> HostArray:
        """In the input's units, or standardized ones: in range even where variances are not."""
        return np.sqrt(self.variances) * self.columns.magnitude

    @property
    def noise(self) -> float:
        """The mean variance of the directions that were left out."""
        left_out = len(self.columns.variances) - len(self.variances)
        return self.discarded / left_out if left_out else 0.0

    def correlations(self, components: HostArray) -> HostArray:
        """Of each score with each feature, or 0 if the feature is constant."""
        spreads = np.sqrt(self.columns.variances)
        covariances = components * np.sqrt(self.variances[: len(components), None])
        return np.clip(covariances / np.where(spreads > 0, spreads, np.inf), -1, 1)

    def reported(self, variances: HostArray | float) -> HostArray:
        """Variances out of working units."""
        return np.asarray(variances) * self.columns.magnitude * self.columns.magnitude


def with_signs(components: HostArray, tie: float) -> HostArray:
    """Make each row's largest loading positive: the first, of those within `tie` of the largest."""
    sizes = np.abs(components)
    leaders = (sizes >= (1 - tie) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return components * np.sign(components[np.arange(len(components)), leaders])[:, None]
