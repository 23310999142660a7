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

# A variance below this share of the total makes likelihoods use float64, as float32 would lose its
# part of a row's distance.
_DELICATE = 1e-4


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
        """Make the Gaussian that a model describes, even if its components are not orthonormal.

        If it must be `invertible`, the model's `least_variance` stands in for any variance that is
        only rounding.
        """
        basis = model.exact_components
        noise = model.noise
        signal = model.signal
        variances = np.maximum(model.variances, noise)
        exact = model.components.dtype == np.float64 or model.rounded_off is not None
        if not _is_orthonormal(basis, 1e-9 if exact else 1e-5):  # as edited ones may not be
            _, singular, basis = np.linalg.svd(np.sqrt(variances - noise)[:, None] * basis, False)
            variances, signal = singular**2 + noise, (singular > 0) & signal.all()
        if invertible:
            floor = model.least_variance
            variances = np.where(signal, variances, np.maximum(variances, floor))
            if len(basis) == basis.shape[1]:
                noise = math.inf  # there is no direction across them
            elif not (noise > model.columns.rounding.mean() or noise > floor):
                noise = floor
        return Gaussian(
            model.columns, basis, variances, noise, model.components.dtype == np.float64
        )

    def covariance(self, space: Space) -> Array:
        """Give the covariance matrix, features by features, in the input's units and in `space`."""
        return self._matrix(self.variances, self.noise, self.columns.units, space)

    def precision(self, space: Space) -> Array:
        """Give the inverse of the covariance matrix, in `space`."""
        return self._matrix(1 / self.variances, 1 / self.noise, 1 / self.columns.units, space)

    def log_densities(self) -> RowMap:
        """Make the kernel that gives each row's log-likelihood, as one column."""
        delicate = self.variances.min(initial=self.noise) < _DELICATE * self.columns.total
        needs: Any = "float64" if delicate else "precision"
        return RowMap(self._bind, 1, cost=2 * len(self.basis), needs=needs, double=self.double)

    def _bind(self, space: Space) -> BlockFunction:
        """Put the operands of `log_densities` in `space`, and give its function of a block."""
        count, width = self.basis.shape
        units = self.columns.units
        log_volume = np.log(self.variances).sum() + 2 * np.log(units).sum()
        log_volume += (width - count) * math.log(self.noise) if count < width else 0
        constant = float(log_volume + width * math.log(2 * math.pi))
        standardizer = self.columns.standardizer.shifted(0, space)
        basis = space.put(self.basis)
        deviations = space.put(np.sqrt(self.variances))
        return partial(
            rows.log_densities, standardizer, basis, deviations, self.noise, constant, space
        )

    def _matrix(self, along: HostArray, across: float, units: HostArray, space: Space) -> Array:
        """Build the symmetric matrix with eigenvalues `along` the basis and `across` it.

        Its rows and its columns are then multiplied by `units`.
        """
        work = space.float64
        with space.device.active(), np.errstate(all="ignore"):
            basis = work.put(self.basis)
            sizes = work.put(units)
            matrix = (basis.T * work.put(along - across)) @ basis + across * work.eye(len(units))
            return space.put((matrix + matrix.T) / 2 * sizes[:, None] * sizes)


def _is_orthonormal(basis: HostArray, tolerance: float) -> bool:
    """Tell whether the rows of `basis` are orthonormal, to within `tolerance`.

    Only one vector is tried, which costs no more than one row's likelihood.
    """
    probe = np.cos(np.arange(len(basis)))
    return bool(np.abs(basis @ (probe @ basis) - probe).max(initial=0) < tolerance)
