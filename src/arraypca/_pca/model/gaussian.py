"""The model as a Gaussian distribution (Tipping and Bishop, 1999), in the input's units."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._backend.space import Array, HostArray, Space
from ..._engine.kernels import rows
from ..._engine.kernels.kernel import BlockFunction, RowMap
from ..._engine.statistics.columns import ColumnStats
from .model import Model

# A variance below this fraction of the total makes likelihoods use float64, as float32 would lose
# its part of a row's distance.
_LEAST_FRACTION_FOR_FLOAT32 = 1e-4
# Components count as orthonormal within these errors, which are well above the rounding of their
# type. Tighter limits would only cost a needless SVD, and looser ones would miss small edits.
_MOST_SKEW_IN_FLOAT64 = 1e-9
_MOST_SKEW_IN_FLOAT32 = 1e-5


@dataclass(frozen=True)
class Gaussian:
    """A normal distribution with `variances` along the orthonormal rows of `basis`.

    Every direction across the basis has the variance `noise`. Both are in working units. `double`
    says whether the model's results are float64.
    """

    columns: ColumnStats
    basis: HostArray
    variances: HostArray
    noise: float
    double: bool

    @staticmethod
    def of(model: Model, invertible: bool) -> "Gaussian":
        """Make the normal distribution that `model` describes, as in probabilistic PCA.

        A variance below the noise is raised to it. Components that are not orthonormal are replaced
        by orthonormal ones with the same covariance. If that must be `invertible`, any variance or
        noise that is only rounding is raised to `model.least_variance`, and the noise is infinite
        if the components span every feature. The model needs its noise, and a variance for each
        component: neither may be NaN.
        """
        basis = model.exact_components
        noise = model.noise
        signal = model.signal
        variances = np.maximum(model.variances, noise)
        exact = model.components.dtype == np.float64 or model.rounded_off is not None
        tolerance = _MOST_SKEW_IN_FLOAT64 if exact else _MOST_SKEW_IN_FLOAT32
        if not _is_orthonormal(basis, tolerance):  # as edited ones may not be
            _, singular, basis = np.linalg.svd(np.sqrt(variances - noise)[:, None] * basis, False)
            variances = singular**2 + noise
            signal = (singular > 0) & signal.all()
        if invertible:
            least = model.least_variance
            variances = np.where(signal, variances, np.maximum(variances, least))
            if len(basis) == basis.shape[1]:
                noise = math.inf  # there is no direction across them
            elif not (noise > model.columns.rounding.mean() or noise > least):
                noise = least
        return Gaussian(
            model.columns, basis, variances, noise, model.components.dtype == np.float64
        )

    def covariance(self, space: Space) -> Array:
        """Give the covariance matrix, features by features, in the input's units and in `space`."""
        return self._matrix(self.variances, self.noise, self.columns.units, space)

    def precision(self, space: Space) -> Array:
        """Give the inverse of the covariance matrix, in the input's units and in `space`.

        The Gaussian must have been made `invertible`.
        """
        return self._matrix(1 / self.variances, 1 / self.noise, 1 / self.columns.units, space)

    def log_densities(self) -> RowMap:
        """Make the kernel that gives one column: each row's log-likelihood in the input's units.

        The Gaussian must have been made `invertible`. The kernel computes in float64 if any
        variance or the noise is below 1e-4 of the total variance.
        """
        smallest = self.variances.min(initial=self.noise)
        needs_float64 = smallest < _LEAST_FRACTION_FOR_FLOAT32 * self.columns.total
        needs: Any = "float64" if needs_float64 else "precision"
        return RowMap(self._bind, 1, cost=2 * len(self.basis), needs=needs, double=self.double)

    def _bind(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that gives each row's log-likelihood, as one column.

        Its operands are put in `space`, where it computes. The likelihood is in the input's units.
        """
        count, width = self.basis.shape
        units = self.columns.units
        log_volume = np.log(self.variances).sum() + 2 * np.log(units).sum()
        log_volume += (width - count) * math.log(self.noise) if count < width else 0
        constant = float(log_volume + width * math.log(2 * math.pi))
        standardizer = self.columns.standardizer.shifted(offset=0, space=space)
        basis = space.put(self.basis)
        deviations = space.put(np.sqrt(self.variances))
        return partial(
            rows.log_densities, standardizer, basis, deviations, self.noise, constant, space
        )

    def _matrix(self, along: HostArray, across: float, units: HostArray, space: Space) -> Array:
        """Build a symmetric matrix, features by features, from its eigenvalues, in `space`.

        `along` has the eigenvalue for each row of the basis, and `across` is that of every
        direction orthogonal to them. Entry (i, j) is then multiplied by `units[i] * units[j]`.
        """
        work = space.float64
        with space.device.active(), np.errstate(all="ignore"):
            basis = work.put(self.basis)
            sizes = work.put(units)
            matrix = (basis.T * work.put(along - across)) @ basis + across * work.eye(len(units))
            return space.put((matrix + matrix.T) / 2 * sizes[:, None] * sizes)


def _is_orthonormal(basis: HostArray, tolerance: float) -> bool:
    """Tell whether the rows of `basis` seem orthonormal, to within `tolerance`.

    That is whether `basis @ basis.T` moves no entry of one fixed vector by as much as `tolerance`.
    Trying only one vector costs no more than one row's likelihood.
    """
    trial = np.cos(np.arange(len(basis)))
    return bool(np.abs(basis @ (trial @ basis) - trial).max(initial=0) < tolerance)
