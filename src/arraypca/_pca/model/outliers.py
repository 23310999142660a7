"""How far a row is from a model: along its components (T2), and across them (Q).

T2 is Hotelling's T-squared: the sum of a row's squared scores, each over its component's variance.
Q is the squared length of the row's residual, which is what the components leave of it.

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
# Ten times the relative error that a float32 fit may have in a variance. A sum over its variances
# that differs from another by less than this is not taken to differ.
_FIT_ERROR = 1e-3
# A residual over five times as long as the median is taken for an outlier's. A higher limit would
# let outliers widen the limit of Q, and a much lower one would leave out ordinary rows.
_MOST_SQUARED_LENGTH_OVER_MEDIAN = 5**2
# The most pairs of variances that are compared at once, which makes temporaries of 16 MB.
_PAIRS_AT_ONCE = 2**20

FEWEST_RESIDUALS = 20
"""The fewest rows whose residuals can show how the discarded variance is spread."""


@dataclass(frozen=True)
class Distances:
    """Measures each row's Hotelling's T2 and squared residual Q, and finds outlier limits.

    A component that holds only rounding is left out of T2, and so counts toward Q.
    """

    model: Model
    count: float
    """The effective number of rows that the model was fitted on, or infinity if that is unknown."""

    def kernel(self) -> RowMap:
        """Make the kernel that gives two columns: each row's T2, and its Q in working units."""
        return RowMap(self._bind, 2, cost=2 * self._n_signal, needs="float64", double=True)

    def residuals(self) -> RowMap:
        """Make the kernel that gives each centred row minus its projection on the components.

        The results have a column for each feature, and are float64 in working units. Only the
        components that are signal are projected out.
        """

        def bind(space: Space) -> BlockFunction:
            standardizer = self.model.columns.standardizer.shifted(offset=0, space=space)
            return partial(rows.residuals, standardizer, space.put(self._basis), space)

        return RowMap(bind, self._width, needs="float64", double=True)

    def are_of_the_fit(self, t2: HostArray, were_imputed: bool, skips_empty_rows: bool) -> bool:
        """Tell whether the rows with these values of T2 seem to be the very rows of the fit.

        They must be as many as the fit's n rows, and their T2 on k components must add up to
        `k * (n - 1)`, within 0.1%. Any smaller sum will do if the fit's holes `were_imputed`.
        `skips_empty_rows` says that the fit left out any row with no known cell, so that rows with
        a T2 of zero need not count toward n.
        """
        excess = t2.sum() / (self._n_signal * (self.count - 1) or 1) - 1
        # A row with no cell took no part in the fit, and lies at the mean.
        fewest = np.count_nonzero(t2 > _AT_THE_MEAN) if skips_empty_rows else len(t2)
        as_many = fewest - 0.5 < self.count < len(t2) + 0.5  # weights seldom give a whole number
        return as_many and (-1 if were_imputed else -_FIT_ERROR) <= excess <= _FIT_ERROR

    def t2_limit(self, tail: float, of_the_fit: bool) -> float:
        """Give the T2 that a Gaussian row of the model exceeds with the probability `tail`.

        `of_the_fit` asks for the limit of the rows that the model was fitted on, which is from a
        beta distribution. That of new rows is from an F distribution (Tracy, Young and Mason,
        1992). It is infinite if there are no components, or the fit had too few rows to judge by.
        """
        n, k = self.count, self._n_signal
        if not k or n <= k + of_the_fit:
            return math.inf
        if math.isinf(n):
            return float(special.chdtri(k, tail))
        if of_the_fit:
            return float(special.betainccinv(k / 2, (n - k - 1) / 2, tail)) * (n - 1) ** 2 / n
        return float(special.fdtri(k, n - k, 1 - tail)) * k * (n * n - 1) / (n * (n - k))

    def q_limit(self, tail: float, of_the_fit: bool, residuals: HostArray | None) -> float:
        """Give the Q, in working units, that a Gaussian row exceeds with the probability `tail`.

        `of_the_fit` asks for the limit of the fit's own rows, and not of new ones. It comes from
        the chi-squared with the first three moments of Q (Pearson, 1959; Imhof, 1961), which depend
        on the discarded variances. `residuals` is None to use the model's own, or else a matrix of
        some rows' residuals, rows by features, from which to estimate how they are spread. Pass
        some if `needs_residuals`, or else the limit is the highest that any spread could give.

        The limit is 0 if the components span every feature, and infinite if the fit had too few
        rows to judge by.
        """
        model = self.model
        n = self.count
        k = self._n_signal
        if k == self._width:
            return 0.0
        if (dof := n - 1 - k) <= 0:  # the fit left nothing over to judge by
            return math.inf
        if residuals is None:
            squares, cubes = _power_sums_from_variances(self._discarded_fractions(), dof)
        else:
            squares, cubes = _power_sums_from_residuals(residuals)
        mean_q = self._discarded_total
        # `squares` is half the variance of Q over its squared mean. It is least if all the
        # discarded variances are equal, and greatest if one direction has them all.
        squares = min(max(squares, 1 / (self._width - k)), 1)
        if of_the_fit:
            mean_q = mean_q * (1 - 1 / n)  # variances divide by n - 1, and a mean by n
            squares = squares + k / (dof * (n - 1))  # a row's expected Q varies with its T2
        elif math.isfinite(n):
            # A new row is also missed by the errors of the fit's mean and of its components.
            mean_q *= (1 + 1 / n) * self.growth_for_new_rows()
            # Its expected Q varies with its T2, and `mean_q` has a sampling error too.
            squares = min(squares * (1 + 1 / dof) + k / (dof * (n - 1)), 1)
        # Rounding alone must not make an outlier, even if nothing was discarded.
        mean_q += model.least_variance + float(model.columns.rounding.sum())
        # Any fractions that add up to 1 have their sum of cubes within these bounds.
        cubes = min(max(cubes, squares**2), squares**1.5)
        freedom = squares**3 / cubes**2  # that of the chi-squared that is as skewed as Q
        return float(mean_q * (1 + (special.chdtri(freedom, tail) - freedom) * cubes / squares))

    def growth_for_new_rows(self) -> float:
        """Estimate the mean Q of new rows divided by that of the fit's own, which is at least 1.

        The discarded directions were chosen for having little variance in the fit's rows. The
        variance of new rows along each follows from the whole spectrum (Ledoit and Péché, 2011).
        If the model lacks its discarded variances, they are taken to be far below the kept ones.

        The caller must check that `count`, the fit's number of rows, is finite and above k + 1 for
        k components that are signal. Otherwise the result is meaningless, or it divides by zero.
        """
        dof = self.count - 1
        k = self._n_signal
        rest = self._discarded_fractions() * self._discarded_total
        # If `rest` is far below the kept variances, the fit is like a regression on k scores. Its
        # own residuals lack k degrees of freedom, and a new row's have the errors of k slopes too.
        least_growth = dof / (dof - k) * (1 + k / max(dof - k - 1, 1))
        if not rest.any():
            return least_growth
        spectrum = np.concatenate([self.model.variances[self.model.signal], rest])
        # With more features than degrees of freedom, the fit's rows have no variance at all in some
        # directions. New rows do, by an amount that follows from all `dof` nonzero variances.
        has_unseen_directions = self._width > dof and len(spectrum) == dof
        new_rows_q = dof**2 / (1 / spectrum).sum() if has_unseen_directions else 0.0
        for chunk in np.array_split(rest, len(rest) * len(spectrum) // _PAIRS_AT_ONCE + 1):
            # A small imaginary part smooths the sum over the spectrum, and keeps it finite.
            smoothed = chunk[:, None] * (1 + 1j / math.sqrt(dof))
            # Where the fit's rows have the variance v, new ones have v / |1 - pull|**2.
            pulls = (spectrum / (spectrum - smoothed)).sum(axis=1) / dof
            new_rows_q += chunk @ np.abs(1 - pulls) ** -2
        return max(float(new_rows_q / rest.sum()), least_growth)

    @property
    def n_tests(self) -> int:
        """How many of T2 and Q can flag a row: 2, or 1 with no components or with all of them."""
        return max((self._n_signal > 0) + (self._n_signal < self._width), 1)

    @property
    def needs_residuals(self) -> bool:
        """Whether `q_limit` needs residuals, because the model lacks its discarded variances."""
        return self.model.discarded_variances is None and self._n_signal < self._width

    @property
    def _n_signal(self) -> int:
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
    def _discarded_total(self) -> float:
        """The total variance outside the components that are signal, in working units.

        It is the noise variance times the directions left out, plus the components that are only
        rounding. If the columns' total less the kept variances is clearly more, as it is after
        components were dropped from the fit, it is that difference instead.
        """
        model = self.model
        noise = model.noise * (self._width - len(model.variances))
        difference = model.columns.total - model.variances[model.signal].sum()
        is_resolved = difference > _FIT_ERROR * model.columns.total
        return float(max(noise + model.variances[~model.signal].sum(), difference * is_resolved))

    def _discarded_fractions(self) -> HostArray:
        """Give each positive discarded variance as a fraction of the sum of those, largest first.

        A fit of k components to n rows can have only n - 1 - k of them, which must not be negative.
        Any more are cut off first. The result is empty if the model lacks its discarded variances.
        """
        variances = self.model.discarded_variances
        variances = np.zeros(0) if variances is None else np.sort(variances[variances > 0])[::-1]
        variances = variances[: int(min(self.count - 1 - self._n_signal, len(variances)))]
        return variances / variances.sum()

    def _bind(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that gives each row's T2 and Q as two columns.

        Its operands are put in `space`, where it computes. Q is in working units.
        """
        model = self.model
        standardizer = model.columns.standardizer.shifted(offset=0, space=space)
        basis = space.put(self._basis)
        deviations = space.put(np.sqrt(model.variances[model.signal]))
        return partial(rows.distances, standardizer, basis, deviations, space)


def _power_sums_from_variances(fractions: HostArray, dof: float) -> tuple[float, float]:
    """Estimate `(sum(f**2), sum(f**3))`, where f is each true discarded variance over their sum.

    The discarded variances are those of the directions outside the kept components. `fractions` is
    f as a sample with `dof` degrees of freedom measured it, and adds up to 1. Sampling spreads
    variances apart, and that bias is taken off. With no fractions, or `dof` below 3, both sums are
    1, which gives the highest limit for outliers.
    """
    if not fractions.size or dof < 3:  # the corrections divide by dof - 1 and dof - 2
        return 1.0, 1.0
    squares = float(fractions @ fractions)
    cubes = float(fractions**2 @ fractions)
    step = 1 / dof
    scale = (1 - step) * (1 + 2 * step)  # these follow from the moments of a Wishart matrix
    cubes = (cubes - 3 * squares * step + 2 * step**2) / (scale * (1 - 2 * step) * (1 + 4 * step))
    return (squares - step) / scale, cubes


def _power_sums_from_residuals(residuals: HostArray) -> tuple[float, float]:
    """Estimate `(sum(f**2), sum(f**3))`, where f is each true discarded variance over their sum.

    `residuals` is rows by features, and holds what the kept components leave of some rows. The
    discarded variances are the eigenvalues of their covariance. Rows that are zero, repeated or
    over five times the median length are left out. If under 10 remain, both sums are 1, which gives
    the highest limit for outliers.
    """
    squared_lengths = linalg.row_squares(residuals, HOST)
    longest = _MOST_SQUARED_LENGTH_OVER_MEDIAN * np.median(squared_lengths)
    ordinary = np.unique(residuals[(squared_lengths > 0) & (squared_lengths <= longest)], axis=0)
    if (count := len(ordinary)) < FEWEST_RESIDUALS // 2:
        return 1.0, 1.0
    products = ordinary @ ordinary.T
    products /= products.trace() / count
    np.fill_diagonal(products, 0)
    # For independent rows x, y and z of covariance C, the mean of (x.y)**2 is trace(C**2), and that
    # of (x.y)(y.z)(z.x) is trace(C**3).
    pairs = count * (count - 1)
    triangles = (products @ products * products).sum()
    return float(np.square(products).sum() / pairs), float(triangles / (pairs * (count - 2)))
