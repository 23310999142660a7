"""The model as a Gaussian distribution (Tipping and Bishop, 1999), in the input's units."""

import math

import numpy as np

from .._backend import linalg
from .._backend.collectors import Target
from .._backend.space import Array, HostArray, Space
from .._sources.blocks import Mapped
from .._sources.container import Container
from .model import Model
from .projection import Projection, finite


def covariance(projection: Projection, space: Space) -> Array:
    model = projection.model
    return _matrix(projection, model.variances, model.noise, model.columns.units, space)


def precision(projection: Projection, space: Space) -> Array:
    variances, noise = _invertible(projection.model)
    return _matrix(projection, 1 / variances, 1 / noise, 1 / projection.model.columns.units, space)


def log_likelihoods(projection: Projection, X: Container, space: Space, target: Target) -> Array:
    """One for each row, as a column."""
    variances, noise = _invertible(projection.model)
    units = projection.model.columns.units
    left_out = len(units) - len(variances)
    log_volume = np.log(variances).sum() + 2 * np.log(units).sum()
    constant = float(log_volume + len(units) * math.log(2 * math.pi))
    constant += left_out * math.log(noise) if left_out else 0

    def compute(work: Space) -> Mapped:
        basis, deviations = projection.basis(work), work.put(np.sqrt(variances))

        def block_likelihoods(block: Array) -> Array:
            scores = block @ basis.T
            distance = linalg.column_squares((scores / deviations).T, work)
            if left_out:  # from the residual itself, as a difference of squares would cancel
                distance += linalg.column_squares((block - scores @ basis).T, work) / noise
            return -(distance[:, None] + constant) / 2

        return X.blocks(projection.frame.rounded(work), work).map(block_likelihoods, 1, target)

    delicate = min(noise, variances.min(initial=noise)) < 1e-4 * projection.model.columns.total
    return finite(compute, X, space.precise if delicate else space.widest)


def _invertible(model: Model) -> tuple[HostArray, float]:
    """The variances and the noise, with the floor in the place of any that is not resolved."""
    floor = model.least_variance
    variances = np.where(model.signal, model.variances, np.maximum(model.variances, floor))
    if len(variances) == len(model.columns.variances):
        return variances, math.inf
    real = model.noise > model.columns.rounding.mean() or model.noise > floor
    return variances, model.noise if real else floor


def _matrix(
    projection: Projection, along: HostArray, across: float, units: HostArray, space: Space
) -> Array:
    """The matrix with eigenvalues `along` the components and `across` them, scaled by `units`."""
    work = space.precise
    basis, sizes = projection.basis(work), work.put(units)
    matrix = (basis.T * work.put(along - across)) @ basis + across * work.eye(len(units))
    return space.put((matrix + matrix.T) / 2 * sizes[:, None] * sizes)
