"""How far a row is from a model: along its components (T2), and across them (Q).

Each limit is for a new row from a Gaussian like the fit's rows. Those of the fit pass it less
often, as the components lean toward them.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from .._backend import linalg
from .._backend.space import HOST, HostArray, Space
from .._kernels import rows
from .._kernels.kernel import BlockFunction, RowMap
from .model import Model

_FEWEST_RESIDUALS = 20  # before they say anything of their own shape


@dataclass(frozen=True)
class Distances:
    """A component that holds only rounding is left out of T2, and so counts toward Q."""

    model: Model
    count: float
    """The rows that it was fitted on, or infinity if that is unknown."""

    def kernel(self) -> RowMap:
        """From rows to their T2 and their Q, in working units."""
        return RowMap(self._bind, 2, cost=2 * self._rank, needs="float64", double=True)

    def residuals(self) -> RowMap:
        """From rows to what the components leave of them."""

        def bind(space: Space) -> BlockFunction:
            standardizer = self.model.columns.standardizer.shifted(0, space)
            return partial(rows.residuals, standardizer, space.put(self._basis), space)

        return RowMap(bind, self._basis.shape[1], needs="float64", double=True)

    def t2_limit(self, tail: float) -> float:
        """Hotelling's: a multiple of a quantile of F, which tends to that of chi-squared."""
        n, k = self.count, self._rank
        if not k or n <= k:
            return math.inf
        if math.isinf(n):
            return float(special.chdtri(k, tail))
        return float(special.fdtri(k, n - k, 1 - tail)) * k * (n * n - 1) / (n * (n - k))

    def q_limit(self, tail: float, residuals: HostArray | None) -> float:
        """From the chi-squared with the first three moments of Q (Pearson, 1959; Imhof, 1961).

        They follow from the sums of the discarded variances, of their squares and of their cubes.
        If the model does not have those variances, some `residuals` show their shape.
        """
        model, k = self.model, self._rank
        directions, dof = self._basis.shape[1] - k, self.count - 1 - k
        if not directions:
            return 0.0
        if dof <= 0:  # the fit left nothing over to judge by
            return math.inf
        total = self._discarded + model.least_variance + float(model.columns.rounding.sum())
        if residuals is None:
            squares, cubes = _shape_of_variances(model.discarded_variances, dof)
        else:
            squares, cubes = _shape_of_residuals(residuals)
        squares = min(max(squares, 1 / directions), 1)
        if math.isfinite(dof):
            # The components were fitted to other rows, and miss more of a new one, as a regression
            # on k scores does. How much varies with that row's T2, and `total` has an error too.
            total *= (self.count - 1) / dof * (1 + 1 / self.count + k / max(dof - 1, 1))
            squares = squares * (1 + 1 / dof) + k / (dof + k) ** 2
        cubes = min(max(cubes, squares**2), squares**1.5)
        freedom = squares**3 / cubes**2
        return float(total * (1 + (special.chdtri(freedom, tail) - freedom) * cubes / squares))

    @property
    def n_tests(self) -> int:
        """How many of T2 and Q can raise an alarm."""
        return max((self._rank > 0) + (self._rank < self._basis.shape[1]), 1)

    @property
    def _rank(self) -> int:
        return int(np.count_nonzero(self.model.signal))

    @property
    def _basis(self) -> HostArray:
        return self.model.exact_components[self.model.signal]

    @property
    def _discarded(self) -> float:
        """The noise, or more if components were dropped after the fit."""
        model, (kept, width) = self.model, self.model.components.shape
        noise = model.noise * (width - kept) + model.variances[~model.signal].sum()
        difference = model.columns.total - model.variances[model.signal].sum()
        return float(max(noise, difference if difference > 1e-3 * model.columns.total else 0))

    def _bind(self, space: Space) -> BlockFunction:
        model = self.model
        deviations = np.sqrt(model.variances[model.signal])
        basis, deviations = space.put(self._basis), space.put(deviations)
        return partial(
            rows.distances, model.columns.standardizer.shifted(0, space), basis, deviations, space
        )


def _shape_of_variances(variances: HostArray | None, dof: float) -> tuple[float, float]:
    """The sums of the squares and of the cubes of their shares, less what sampling adds."""
    if variances is None or not variances.sum() > 0 or dof < 3:
        return 1.0, 1.0
    shares = np.maximum(variances, 0) / np.maximum(variances, 0).sum()
    squares, cubes, step = float(shares @ shares), float(shares**2 @ shares), 1 / dof
    scale = (1 - step) * (1 + 2 * step)  # these follow from the moments of a Wishart matrix
    return (squares - step) / scale, (cubes - 3 * squares * step + 2 * step**2) / (
        scale * (1 - 2 * step) * (1 + 4 * step)
    )


def _shape_of_residuals(residuals: HostArray) -> tuple[float, float]:
    """The same sums, from the products of different rows. With too few, the widest shape."""
    lengths = linalg.row_squares(residuals, HOST)
    residuals = residuals[(lengths > 0) & (lengths <= 25 * np.median(lengths))]  # and no outliers
    if (count := len(residuals := np.unique(residuals, axis=0))) < _FEWEST_RESIDUALS:
        return 1.0, 1.0
    products = residuals @ residuals.T
    products /= products.trace() / count
    np.fill_diagonal(products, 0)
    pairs = count * (count - 1)
    return float(np.square(products).sum() / pairs), float(
        (products @ products * products).sum() / (pairs * (count - 2))
    )
