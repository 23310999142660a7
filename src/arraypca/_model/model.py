"""A fitted model, on the host."""

from dataclasses import dataclass

import numpy as np

from .._backend import factorisations
from .._backend.space import HOST, HOST_SINGLE, HostArray, Space
from .._cached import cached_property
from .._promise import Promise
from .._solvers.spectrum import Spectrum, uncancelled
from .._stats.columns import ColumnStats

# Whitening divides a float32 product's rounding by a deviation: past this ratio it would show.
_MOST_CANCELLATION_IN_SINGLE = 100


@dataclass(frozen=True)
class Model:
    """What the fitted attributes say, but more precisely. Variances are in working units."""

    columns: ColumnStats
    components: HostArray
    """In the type of the results."""
    rounded_off: HostArray | None
    """What rounding to float32 took off the components."""
    variances: HostArray
    signal: HostArray
    """Which variances are more than rounding, and so can be divided by."""
    noise: float
    """The mean variance of the directions that were left out."""
    least_variance: float
    """Stands in for a variance that is not signal, so that likelihoods stay finite."""
    discarded_variances: HostArray | None = None
    """Those of the directions that were left out, if known. Only their proportions are used."""

    @staticmethod
    def of(spectrum: Spectrum, count: int, promise: Promise, space: Space) -> "Model":
        """`count` components, for results in `space`. Any beyond the spectrum are null."""
        columns, variances, signal = spectrum.columns, spectrum.variances, spectrum.signal(promise)
        if count > len(variances):
            variances, signal = (
                np.pad(part, (0, count - len(part))) for part in (variances, signal)
            )
        exact = _with_signs(_leading(spectrum, count, promise), tie=1e-6 if space.double else 1e-4)
        rounded = space.host.put(exact)
        left_out = len(columns.variances) - count
        discarded = spectrum.discarded + sum(variances[count:].tolist())
        rest = spectrum.rest
        if rest is not None and count < len(variances):
            rest = np.concatenate([variances[count:], rest])
        return Model(
            columns,
            rounded,
            None if space.double else HOST_SINGLE.put(exact - rounded),
            variances[:count],
            signal[:count],
            noise=discarded / left_out if left_out else 0.0,
            least_variance=promise.floor * float(variances[0] or 1),
            discarded_variances=rest,
        )

    @property
    def exact_components(self) -> HostArray:
        components = HOST.put(self.components)
        return components if self.rounded_off is None else components + self.rounded_off

    @cached_property
    def whitens_in_single(self) -> bool:
        """Whether float32 products are precise enough for whitened scores."""
        cancelling = uncancelled(HOST.put(self.components), self.columns.variances)
        delicate = cancelling > _MOST_CANCELLATION_IN_SINGLE**2 * self.variances[: len(cancelling)]
        return not (delicate & self.signal[: len(cancelling)]).any()

    @property
    def ratios(self) -> HostArray:
        return self.variances / (self.columns.total or 1)

    @property
    def correlations(self) -> HostArray:
        """Of each score with each feature, or 0 if the feature is constant."""
        spreads = np.sqrt(self.columns.variances)
        covariances = self.components * np.sqrt(self.variances[:, None])
        return np.clip(covariances / np.where(spreads > 0, spreads, np.inf), -1, 1)

    def reported(self, variances: HostArray | float) -> HostArray:
        """Variances out of working units."""
        magnitude = self.columns.magnitude
        return np.asarray(variances if magnitude == 1 else variances * magnitude * magnitude)


def _leading(spectrum: Spectrum, count: int, promise: Promise) -> HostArray:
    """The first `count` components, where those of no variance depend only on the others.

    Any orthonormal rows would do for those, and a solver's are whatever its rounding made them.
    These are the same for every solver, and for weighted rows as for repeated ones.
    """
    components, variances = spectrum.components[:count], spectrum.variances[:count]
    found, width = components.shape
    floor = promise.floor * spectrum.variances[0]
    if found == count and (count == 0 or variances[-1] > floor):
        return components
    real = np.flatnonzero(variances > np.minimum(spectrum.errors[:count], floor))
    rank = int(real[-1]) + 1 if real.size else 0
    varying = np.count_nonzero(spectrum.columns.variances)
    if found == count and rank in (count, width - 1, varying):  # the data cannot tell choices apart
        return components
    basis, others = (
        components[:rank],
        np.random.default_rng(0).standard_normal((count - rank, width)),
    )
    for _ in range(2):  # the second time takes out what the first one's rounding let back in
        others = factorisations.orthonormal_rows(others - others @ basis.T @ basis)
    return np.concatenate([basis, others])


def _with_signs(components: HostArray, tie: float) -> HostArray:
    """Make each row's largest loading positive: the first, of those within `tie` of the largest."""
    sizes = np.abs(components)
    leaders = (sizes >= (1 - tie) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    signs = np.sign(components[np.arange(len(components)), leaders])
    # In the order that a file keeps, since the BLAS rounds a product differently in the other.
    return np.multiply(components, signs[:, None], order="C")
