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

_DELICATE = 1e-4  # of the total variance: float32 would lose a smaller one's share of a distance


@dataclass(frozen=True)
class Gaussian:
    """It has these `variances` along the orthonormal rows of `basis`, and `noise` across them."""

    columns: ColumnStats
    basis: HostArray
    variances: HostArray
    noise: float
    double: bool

    @staticmethod
    def of(model: Model, invertible: bool) -> "Gaussian":
        """If `invertible`, the model's floor stands in for any variance that is not resolved."""
        basis, noise, signal = model.exact_components, model.noise, model.signal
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
        return self._matrix(self.variances, self.noise, self.columns.units, space)

    def precision(self, space: Space) -> Array:
        return self._matrix(1 / self.variances, 1 / self.noise, 1 / self.columns.units, space)

    def log_densities(self) -> RowMap:
        """From rows to their log-likelihoods, as a column."""
        delicate = self.variances.min(initial=self.noise) < _DELICATE * self.columns.total
        needs: Any = "float64" if delicate else "precision"
        return RowMap(self._bind, 1, cost=2 * len(self.basis), needs=needs, double=self.double)

    def _bind(self, space: Space) -> BlockFunction:
        (count, width), units = self.basis.shape, self.columns.units
        log_volume = np.log(self.variances).sum() + 2 * np.log(units).sum()
        log_volume += (width - count) * math.log(self.noise) if count < width else 0
        constant = float(log_volume + width * math.log(2 * math.pi))
        standardizer = self.columns.standardizer.shifted(0, space)
        basis, deviations = space.put(self.basis), space.put(np.sqrt(self.variances))
        return partial(
            rows.log_densities, standardizer, basis, deviations, self.noise, constant, space
        )

    def _matrix(self, along: HostArray, across: float, units: HostArray, space: Space) -> Array:
        """The matrix with eigenvalues `along` the basis and `across` it, scaled by `units`."""
        work = space.float64
        with space.device.active(), np.errstate(all="ignore"):
            basis, sizes = work.put(self.basis), work.put(units)
            matrix = (basis.T * work.put(along - across)) @ basis + across * work.eye(len(units))
            return space.put((matrix + matrix.T) / 2 * sizes[:, None] * sizes)


def _is_orthonormal(basis: HostArray, tolerance: float) -> bool:
    """Tried on one vector, which costs no more than one row's likelihood."""
    probe = np.cos(np.arange(len(basis)))
    return bool(np.abs(basis @ (probe @ basis) - probe).max(initial=0) < tolerance)
