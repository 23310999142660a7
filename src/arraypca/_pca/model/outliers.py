"""How far a row is from a model: along its components (T2), and across them (Q).

The limits are for Gaussian rows. They are higher for new rows than for those of the fit, toward
which the components lean.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ..._backend import linalg
from ..._backend.space import HOST, HostArray, Space
from ..._engine.kernels import rows
from ..._engine.kernels.kernel import BlockFunction, RowMap
from .model import Model

_AT_THE_MEAN = 1e-6  # a T2 that is only the rounding of a float32 mean

FEWEST_RESIDUALS = 20
"""The fewest rows whose residuals can show how the discarded variance is spread."""


@dataclass(frozen=True)
class Distances:
    """Measures each row's T2 and Q under a model, and finds the limits for outliers.

    A component that holds only rounding is left out of T2, and so counts toward Q.
    """

    model: Model
    count: float
    """The effective number of rows that the model was fitted on, or infinity if that is unknown."""

    def kernel(self) -> RowMap:
        """Make the kernel that gives two columns: each row's T2, and its Q in working units."""
        return RowMap(self._bind, 2, cost=2 * self._rank, needs="float64", double=True)

    def residuals(self) -> RowMap:
        """Make the kernel that gives what the components leave of each row, in working units."""

        def bind(space: Space) -> BlockFunction:
            standardizer = self.model.columns.standardizer.shifted(0, space)
            return partial(rows.residuals, standardizer, space.put(self._basis), space)

        return RowMap(bind, self._width, needs="float64", double=True)

    def are_of_the_fit(self, t2: HostArray, were_imputed: bool, skips_empty_rows: bool) -> bool:
        """Tell whether the rows with these values of T2 seem to be the very rows of the fit.

        The T2 of the fit's n rows on k components add up to k (n - 1), or to less if cells
        `were_imputed`. `skips_empty_rows` says that the fit left out any row with no cell.
        """
        excess = t2.sum() / (self._rank * (self.count - 1) or 1) - 1
        # A row with no cell took no part in the fit, and lies at the mean.
        fewest = np.count_nonzero(t2 > _AT_THE_MEAN) if skips_empty_rows else len(t2)
        as_many = fewest - 0.5 < self.count < len(t2) + 0.5  # as shares seldom give a whole number
        return as_many and (-1 if were_imputed else -1e-3) <= excess <= 1e-3

    def t2_limit(self, tail: float, of_the_fit: bool) -> float:
        """Give the T2 that an ordinary row exceeds with the probability `tail`.

        It is a quantile of the beta distribution for rows `of_the_fit`, and of F for new rows
        (Tracy, Young and Mason, 1992). It is infinite if the fit had too few rows to judge by.
        """
        n, k = self.count, self._rank
        if not k or n <= k + of_the_fit:
            return math.inf
        if math.isinf(n):
            return float(special.chdtri(k, tail))
        if of_the_fit:
            return float(special.betainccinv(k / 2, (n - k - 1) / 2, tail)) * (n - 1) ** 2 / n
        return float(special.fdtri(k, n - k, 1 - tail)) * k * (n * n - 1) / (n * (n - k))

    def q_limit(self, tail: float, of_the_fit: bool, residuals: HostArray | None) -> float:
        """Give the Q, in working units, that an ordinary row exceeds with the probability `tail`.

        It comes from the chi-squared with the first three moments of Q (Pearson, 1959; Imhof,
        1961). Those follow from the sums of the discarded variances, of their squares and of their
        cubes. If the model does not have those variances, the `residuals` of some rows show their
        shape. `of_the_fit` asks for the limit of the fit's own rows, and not of new ones.
        """
        model = self.model
        n = self.count
        k = self._rank
        if k == self._width:
            return 0.0
        if (dof := n - 1 - k) <= 0:  # the fit left nothing over to judge by
            return math.inf
        if residuals is None:
            squares, cubes = _shape_of_variances(self._discarded_shares(), dof)
        else:
            squares, cubes = _shape_of_residuals(residuals)
        total = self._discarded
        squares = min(max(squares, 1 / (self._width - k)), 1)
        if of_the_fit:
            total = total * (1 - 1 / n)
            squares = squares + k / (dof * (n - 1))
        elif math.isfinite(n):
            # How much a new row is missed by varies with its T2, and `total` has an error too.
            total *= (1 + 1 / n) * self.growth_for_new_rows()
            squares = min(squares * (1 + 1 / dof) + k / (dof * (n - 1)), 1)
        total += model.least_variance + float(model.columns.rounding.sum())
        cubes = min(max(cubes, squares**2), squares**1.5)
        freedom = squares**3 / cubes**2
        return float(total * (1 + (special.chdtri(freedom, tail) - freedom) * cubes / squares))

    def growth_for_new_rows(self) -> float:
        """Estimate how many times the mean Q of new rows is that of the fit's own.

        The discarded directions were chosen for having little variance in the fit's rows. The
        variance of new rows along each follows from the whole spectrum (Ledoit and Péché, 2011).
        """
        dof = self.count - 1
        k = self._rank
        rest = self._discarded_shares() * self._discarded
        least = dof / (dof - k) * (1 + k / max(dof - k - 1, 1))  # if they are far below the kept
        if not rest.any():
            return least
        spectrum = np.concatenate([self.model.variances[self.model.signal], rest])
        total = dof**2 / (1 / spectrum).sum() if self._width > dof == len(spectrum) else 0.0
        for chunk in np.array_split(rest, len(rest) * len(spectrum) // 2**20 + 1):
            smoothed = chunk[:, None] * (1 + 1j / math.sqrt(dof))
            total += chunk @ np.abs(1 - (spectrum / (spectrum - smoothed)).sum(axis=1) / dof) ** -2
        return max(float(total / rest.sum()), least)

    @property
    def n_tests(self) -> int:
        """How many of T2 and Q can raise an alarm."""
        return max((self._rank > 0) + (self._rank < self._width), 1)

    @property
    def needs_residuals(self) -> bool:
        """Whether `q_limit` needs residuals, because the model lacks its discarded variances."""
        return self.model.discarded_variances is None and self._rank < self._width

    @property
    def _rank(self) -> int:
        """The number of components that are signal, and so count toward T2."""
        return int(np.count_nonzero(self.model.signal))

    @property
    def _width(self) -> int:
        """The number of features."""
        return self.model.components.shape[1]

    @property
    def _basis(self) -> HostArray:
        """The components that are signal, in float64."""
        return self.model.exact_components[self.model.signal]

    @property
    def _discarded(self) -> float:
        """The total variance outside the components that are signal, in working units.

        It is the noise of all the other directions, or more if components were dropped after the
        fit.
        """
        model = self.model
        noise = model.noise * (self._width - len(model.variances))
        difference = model.columns.total - model.variances[model.signal].sum()
        is_resolved = difference > 1e-3 * model.columns.total
        return float(max(noise + model.variances[~model.signal].sum(), difference * is_resolved))

    def _discarded_shares(self) -> HostArray:
        """Give the positive discarded variances as shares of their sum, largest first.

        Only as many are kept as the fit's rows leave degrees of freedom for.
        """
        variances = self.model.discarded_variances
        variances = np.zeros(0) if variances is None else np.sort(variances[variances > 0])[::-1]
        variances = variances[: int(min(self.count - 1 - self._rank, len(variances)))]
        return variances / variances.sum()

    def _bind(self, space: Space) -> BlockFunction:
        """Put the operands of `kernel` in `space`, and give its function of a block."""
        model = self.model
        standardizer = model.columns.standardizer.shifted(0, space)
        basis = space.put(self._basis)
        deviations = space.put(np.sqrt(model.variances[model.signal]))
        return partial(rows.distances, standardizer, basis, deviations, space)


def _shape_of_variances(shares: HostArray, dof: float) -> tuple[float, float]:
    """Estimate the sums of the squares and of the cubes of the true discarded shares.

    `shares` were measured with `dof` degrees of freedom, and what that sampling adds is taken off.
    With too little to go by, both sums are 1, which gives the widest limit.
    """
    if not shares.size or dof < 3:
        return 1.0, 1.0
    squares = float(shares @ shares)
    cubes = float(shares**2 @ shares)
    step = 1 / dof
    scale = (1 - step) * (1 + 2 * step)  # these follow from the moments of a Wishart matrix
    cubes = (cubes - 3 * squares * step + 2 * step**2) / (scale * (1 - 2 * step) * (1 + 4 * step))
    return (squares - step) / scale, cubes


def _shape_of_residuals(residuals: HostArray) -> tuple[float, float]:
    """Estimate the sums of the squares and of the cubes of the discarded shares, from residuals.

    The estimate uses the products of different rows, without repeated or very long ones. With too
    few rows, both sums are 1, which gives the widest limit.
    """
    lengths = linalg.row_squares(residuals, HOST)
    ordinary = np.unique(residuals[(lengths > 0) & (lengths <= 25 * np.median(lengths))], axis=0)
    if (count := len(ordinary)) < FEWEST_RESIDUALS // 2:
        return 1.0, 1.0
    products = ordinary @ ordinary.T
    products /= products.trace() / count
    np.fill_diagonal(products, 0)
    pairs = count * (count - 1)
    triangles = (products @ products * products).sum()
    return float(np.square(products).sum() / pairs), float(triangles / (pairs * (count - 2)))
