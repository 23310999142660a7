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
from ..solvers.spectrum import Spectrum, loads_along
from ..solvers.ties import DOUBLE_TIE, SINGLE_TIE

# A float32 score is off by about 1e-7 of the size of its terms, and whitening divides that by the
# score's deviation. If the terms are this many times the deviation, the error is about 1e-5.
_MOST_CANCELLATION_IN_SINGLE = 100


@dataclass(frozen=True)
class Model:
    """A fitted PCA, held more precisely than in its attributes. Variances are in working units."""

    columns: ColumnStats
    """The count of the fit's rows, and each column's mean, scale and variance."""
    components: Array
    """The components as rows, in the type of the results."""
    rounded_off: Array | None
    """What rounding to float32 took off the components. None if they are float64, or if unknown."""
    variances: HostArray
    """The variance along each component."""
    signal: HostArray
    """Which variances are more than rounding, and so can be divided by."""
    noise: float
    """The mean variance of the directions that were left out."""
    least_variance: float
    """What a smaller variance that is not signal is raised to, so that likelihoods stay finite."""
    discarded_variances: HostArray | None = None
    """The variances of the directions left out, if known. Only their proportions are used."""

    @staticmethod
    def of(spectrum: Spectrum, count: int, promise: Promise, space: Space) -> "Model":
        """Make a model of the first `count` components of a spectrum, for results in `space`.

        Each component is flipped so that its largest loading is positive, and the other variances
        are averaged into the noise. `promise` decides which variances are signal. If `count` is
        more than the spectrum has, the extra components are orthonormal rows with no variance. The
        components are rounded to the precision of `space`. They stay where they were found if
        `space` is there too, and otherwise go to the host.
        """
        columns = spectrum.columns
        variances = spectrum.variances
        signal = spectrum.signal(promise)
        if count > len(variances):
            variances, signal = (
                np.pad(part, (0, count - len(part))) for part in (variances, signal)
            )
        exact = _leading_components(spectrum, count, promise)
        tie = DOUBLE_TIE if space.double else SINGLE_TIE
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
        """A cached copy of this model, whose components and their corrections are NumPy arrays."""
        rounded_off = None if self.rounded_off is None else to_numpy(self.rounded_off)
        return replace(self, components=to_numpy(self.components), rounded_off=rounded_off)

    def __getstate__(self) -> dict[str, Any]:
        """Give the fields on the host, so that a pickle opens without the fit's library or GPU."""
        return {field.name: getattr(self.on_host, field.name) for field in fields(self)}

    @property
    def exact_components(self) -> HostArray:
        """The components in float64 on the host, with what float32 rounded off added back."""
        components = HOST.put(self.on_host.components)
        rounded_off = self.on_host.rounded_off
        return components if rounded_off is None else components + rounded_off

    @cached_property
    def whitens_in_single(self) -> bool:
        """Whether float32 products are precise enough for whitened scores.

        They are not if the standard deviation of some component that is signal is under a hundredth
        of what it would be for uncorrelated columns, as its terms then mostly cancel.
        """
        space = Space.of(self.components).float64
        with space.device.active():
            loads = loads_along(space.put(self.components), self.columns.variances)
        # A model that was loaded after components were dropped has more variances than components.
        is_too_fine = loads > _MOST_CANCELLATION_IN_SINGLE**2 * self.variances[: len(loads)]
        return not (is_too_fine & self.signal[: len(loads)]).any()

    @property
    def ratios(self) -> HostArray:
        """Each component's variance, as a fraction of the total variance of all the columns."""
        return self.variances / (self.columns.total or 1)

    @property
    def correlations(self) -> HostArray:
        """The correlation of each score with each feature, as components by features.

        A constant feature gets 0.
        """
        spreads = np.sqrt(self.columns.variances)
        covariances = self.on_host.components * np.sqrt(self.variances[:, None])
        return np.clip(covariances / np.where(spreads > 0, spreads, np.inf), -1, 1)

    def reported(self, variances: HostArray | float) -> HostArray:
        """Convert variances from working units to the units of `explained_variance_`."""
        magnitude = self.columns.magnitude
        return np.asarray(variances if magnitude == 1 else variances * magnitude * magnitude)


def _leading_components(spectrum: Spectrum, count: int, promise: Promise) -> Array:
    """Give the first `count` components as orthonormal float64 rows, on the spectrum's device.

    The last components are replaced if their variances are only rounding: both below the floor of
    `promise` and within the solver's errors. Any orthonormal rows would do for those, and a
    solver's are whatever its rounding made them. The ones chosen here depend only on the other
    components. So they are the same for every solver, and for weighted rows as for repeated ones.
    If the spectrum has fewer than `count` components, the rest are chosen in the same way.
    """
    variances = spectrum.variances[:count]
    components = spectrum.components[: len(variances), :]
    n_found, width = components.shape
    least_promised = promise.floor * spectrum.variances[0]
    if n_found == count and (count == 0 or variances[-1] > least_promised):
        return components
    # A component is kept if its variance is above its error, or is one that the promise covers.
    meaningful = np.flatnonzero(variances > np.minimum(spectrum.errors[:count], least_promised))
    n_kept = int(meaningful[-1]) + 1 if meaningful.size else 0
    # Only one direction is orthogonal to `width - 1` rows, so a last row leaves nothing to choose.
    if n_found == count and n_kept in (count, width - 1):
        return components
    space = Space.of(components)
    basis = components[:n_kept, :]
    constant = np.flatnonzero(spectrum.columns.variances == 0)
    if n_kept + len(constant) == width:  # the constant columns are all that is left
        starts = (np.arange(width) == constant[: count - n_kept, None]).astype(np.float64)
    else:
        starts = np.random.default_rng(0).standard_normal((count - n_kept, width))
    others = space.put(starts)
    for _ in range(2):  # the second time takes out what the first one's rounding let back in
        others = factorisations.orthonormal_rows(others - others @ basis.T @ basis)
    return space.xp.concat([basis, others])
