"""A fitted model. Its components stay on the device of the fit, and the rest is on the host."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..._backend import factorisations
from ..._backend.space import HOST, Array, HostArray, Space, to_numpy
from ..._cached import cached_property
from ..._engine.kernels.signs import signed_and_rounded
from ..._engine.statistics.columns import ColumnStats
from ..._promise import Promise
from ..solvers.spectrum import Spectrum, uncancelled
from ..solvers.ties import DOUBLE_TIE, SINGLE_TIE

# Whitening divides a float32 product's rounding by a deviation: past this ratio it would show.
_MOST_CANCELLATION_IN_SINGLE = 100


@dataclass(frozen=True)
class Model:
    """What the fitted attributes say, but more precisely. Variances are in working units."""

    columns: ColumnStats
    components: Array
    """In the type of the results."""
    rounded_off: Array | None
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
        exact, tie = _leading(spectrum, count, promise), DOUBLE_TIE if space.double else SINGLE_TIE
        rounded, rounded_off = signed_and_rounded(exact, tie, space.double)
        left_out = len(columns.variances) - count
        discarded = spectrum.discarded + sum(variances[count:].tolist())
        rest = spectrum.rest
        if rest is not None and count < len(variances):
            rest = np.concatenate([variances[count:], rest])
        model = Model(
            columns,
            rounded,
            rounded_off,
            variances[:count],
            signal[:count],
            noise=discarded / left_out if left_out else 0.0,
            least_variance=promise.floor * float(variances[0] or 1),
            discarded_variances=rest,
        )
        return model if space.holds(rounded) or space.is_beside(rounded) else model.on_host

    @property
    def on_host(self) -> "Model":
        """This model with NumPy's components, which are downloaded when they are first needed."""
        return self if HOST.holds(self.components) else self._downloaded

    @cached_property
    def _downloaded(self) -> "Model":
        rounded_off = None if self.rounded_off is None else to_numpy(self.rounded_off)
        return replace(self, components=to_numpy(self.components), rounded_off=rounded_off)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle opens where the fit's array library or GPU is absent."""
        return {field.name: getattr(self.on_host, field.name) for field in fields(self)}

    @property
    def exact_components(self) -> HostArray:
        """The components in float64, on the host."""
        components, rounded_off = HOST.put(self.on_host.components), self.on_host.rounded_off
        return components if rounded_off is None else components + rounded_off

    @cached_property
    def whitens_in_single(self) -> bool:
        """Whether float32 products are precise enough for whitened scores."""
        space = Space.of(self.components).float64
        with space.device.active():
            cancelling = uncancelled(space.put(self.components), self.columns.variances)
        delicate = cancelling > _MOST_CANCELLATION_IN_SINGLE**2 * self.variances[: len(cancelling)]
        return not (delicate & self.signal[: len(cancelling)]).any()

    @property
    def ratios(self) -> HostArray:
        return self.variances / (self.columns.total or 1)

    @property
    def correlations(self) -> HostArray:
        """Of each score with each feature, or 0 if the feature is constant."""
        spreads = np.sqrt(self.columns.variances)
        covariances = self.on_host.components * np.sqrt(self.variances[:, None])
        return np.clip(covariances / np.where(spreads > 0, spreads, np.inf), -1, 1)

    def reported(self, variances: HostArray | float) -> HostArray:
        """Variances out of working units."""
        magnitude = self.columns.magnitude
        return np.asarray(variances if magnitude == 1 else variances * magnitude * magnitude)


def _leading(spectrum: Spectrum, count: int, promise: Promise) -> Array:
    """The first `count` components, where those of no variance depend only on the others.

    Any orthonormal rows would do for those, and a solver's are whatever its rounding made them.
    These are the same for every solver, and for weighted rows as for repeated ones.
    """
    variances = spectrum.variances[:count]
    components = spectrum.components[: len(variances), :]
    found, width = components.shape
    floor = promise.floor * spectrum.variances[0]
    if found == count and (count == 0 or variances[-1] > floor):
        return components
    real = np.flatnonzero(variances > np.minimum(spectrum.errors[:count], floor))
    rank = int(real[-1]) + 1 if real.size else 0
    if found == count and rank in (count, width - 1):  # which leaves no choice
        return components
    space, basis = Space.of(components), components[:rank, :]
    constant = np.flatnonzero(spectrum.columns.variances == 0)
    if rank + len(constant) == width:  # the constant columns are all that is left
        starts = (np.arange(width) == constant[: count - rank, None]).astype(np.float64)
    else:
        starts = np.random.default_rng(0).standard_normal((count - rank, width))
    others = space.put(starts)
    for _ in range(2):  # the second time takes out what the first one's rounding let back in
        others = factorisations.orthonormal_rows(others - others @ basis.T @ basis)
    return space.xp.concat([basis, others])
