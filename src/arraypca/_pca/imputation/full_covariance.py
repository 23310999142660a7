"""Complete a table by EM for a Gaussian with a full covariance matrix, and a slight ridge.

Plain EM crawls where a column has few known cells, as most of what it learns from is its own
guesses. So the columns are put in order from the best known, and the Gaussian is fitted as the
regression of each on those before it. A regression needs only the rows that have a cell in its
column or a later one. This is monotone EM (Liu, 1999). In a single round it fits a column of few
cells, or drop-out: rows that lack every cell from some column on.

To share the work, rows whose last known columns are near each other form a tier, which holds only
the columns up to the last of those. Everything here is in standard units.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..._backend.space import HostArray
from ..._engine.statistics.holes import LEAST_NOISE
from .acceleration import fixed_point
from .completed import Completed
from .patterns import Moments, PatternedRows
from .table import Table

# A regression on as many columns as it has rows fits them by chance, so it needs a ridge. If rows
# average k known cells, the ridge weighs as much as `c * k` rows, and this is c. By the
# Marchenko-Pastur law, at c = 1/2 the variances of the guesses and of the residuals add up to the
# column's true variance. With many more rows than columns, c hardly matters.
_RIDGE_ROWS_PER_CELL = 0.5
# In sizing the ridge, weights count as repeats of their rows, up to this many times the table's
# `independent_rows`. So small whole weights give exactly the Gaussian of the repeated rows. But a
# survey's weights, in the thousands, would leave no ridge at all, and EM would creep toward a
# singular covariance.
_MOST_REPEATS = 4
# The least variance of a column in the ridge. With no ridge at all, EM diverges where the few
# non-zero cells of a column happen to be predicted, as at the edge of scikit-learn's images of
# digits, and never settles where columns add up to one.
_LEAST_UNEXPLAINED = 1e-6
# The most rounds that `_sharpened` takes. Each about halves an exact relation's variance.
_SHARPENING_ROUNDS = 20
# A round that changes a correlation by this much ends the sharpening.
_SHARPENING_CHANGE = 1e-3
# Take the rows that are in no tier yet. The next tier ends at the last column that more than this
# share of them reach, by having a cell there or later. So it guesses few of the trailing holes that
# monotone EM could leave out. A larger share makes more tiers, each with a factorisation in every
# round, and a smaller one is nearer to plain EM.
_TIER_SHARE = 0.75
# Changes count for less where a residual deviation is below this, as rounding would keep it from
# settling.
_FINEST_WATCHED_DEVIATION = 1e-4


class _Gaussian(NamedTuple):
    """A Gaussian model of the columns: its mean, and the Cholesky factor of its covariance."""

    mean: HostArray
    """The mean of each column."""
    lower: HostArray
    """The covariance is `lower @ lower.T`, so that no extrapolation can make it indefinite."""

    @property
    def vector(self) -> HostArray:
        """One flat vector of the mean, and then the triangle of `lower` row by row."""
        return np.concatenate([self.mean, self.lower[np.tri(len(self.mean), dtype=bool)]])

    @staticmethod
    def of(vector: HostArray, width: int) -> "_Gaussian":
        """Unpack a model of `width` columns from a flat vector, the inverse of `vector`.

        The vector has the mean, and then the Cholesky factor's lower triangle row by row. The
        factor's diagonal is made positive, and kept away from zero.
        """
        lower = np.zeros((width, width))
        lower[np.tri(width, dtype=bool)] = vector[width:]
        np.fill_diagonal(lower, np.maximum(np.abs(lower.diagonal()), LEAST_NOISE**0.5))
        return _Gaussian(vector[:width], lower)


def completed_by_gaussian(table: Table) -> Completed:
    """Fit a full Gaussian by EM, and give the complete table's expected mean and covariance.

    They are in standard units, and in the table's order of columns. The result's `root` is square,
    and its `unshared` is zero. A row with no known cell is allowed, but tells EM nothing.
    """
    width = table.width
    # Shares that differ only by rounding count as ties, and their columns keep their order.
    order = np.argsort(-table.known_shares.round(9), kind="stable")
    tiers = _tiers(table, order)
    n_rows = min(table.effective_rows, _MOST_REPEATS * table.independent_rows)
    ridge = _RIDGE_ROWS_PER_CELL * table.known_shares.sum() / n_rows

    def improve(vector: HostArray) -> HostArray:
        return _improved(_Gaussian.of(vector, width), tiers, ridge, _LEAST_UNEXPLAINED).vector

    def distance(earlier: HostArray, later: HostArray) -> float:
        return _distance(_Gaussian.of(earlier, width), _Gaussian.of(later, width))

    # This counts repeats as the ridge does, so that EM stops where it would on the repeated rows.
    most_holes = table.missing_shares.max() * n_rows
    start = _Gaussian(np.zeros(width), np.eye(width))
    model = _Gaussian.of(fixed_point(improve, start.vector, distance, most_holes), width)
    if model.lower.diagonal().min() ** 2 < _LEAST_UNEXPLAINED:
        model = _sharpened(model, tiers, ridge)

    whitener = _inverse(model.lower)
    parts = [_extended(_expected(tier, model.mean, whitener), model, whitener) for tier in tiers]
    mean, covariance = _mean_and_covariance(parts, width)
    variances, axes = np.linalg.eigh(covariance)
    root = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    restored = np.argsort(order)
    return Completed(mean[restored], root[:, restored], np.zeros(width))


def _sharpened(model: _Gaussian, tiers: list[PatternedRows], ridge: float) -> _Gaussian:
    """Refine a fitted model so that an exact relation among columns has next to no variance.

    EM's ridge gives each column a variance of at least `_LEAST_UNEXPLAINED`, which leaves a little
    across a relation such as a total and its parts. Columns in large units would magnify it. Rounds
    of EM without that minimum remove it, but may go astray. So the result is the last model from
    which such a round changed next to nothing, or else `model` itself.

    `tiers` has the table's rows, grouped by their last known column, and `ridge` is the ridge's
    weight, where all the rows weigh 1.
    """
    trial = model
    for _ in range(_SHARPENING_ROUNDS):
        sharper = _improved(trial, tiers, ridge, least_variance=0)
        change = sharper.lower @ sharper.lower.T - trial.lower @ trial.lower.T
        if not np.abs(change).max() < _SHARPENING_CHANGE:
            break
        model = trial
        trial = sharper
    return model


def _tiers(table: Table, order: HostArray) -> list[PatternedRows]:
    """Split the table's rows into groups, called tiers, by their last known column in `order`.

    `order` lists the columns' indices from the best known to the least. Each tier holds its rows in
    the first `tier.width` columns of that order, after which they have only holes. The tiers come
    narrowest first, and the last has every column.

    A row reaches a column if it has a cell there or later. A tier ends at the last column that over
    three quarters of the remaining rows reach, by weight. It takes those of them that reach no
    further. A row with no known cell goes in the first tier. Most tables have one tier.
    """
    absent = table.absent.take(order, axis=1)
    last_known = table.width - 1 - absent[:, ::-1].argmin(axis=1)
    last_known[absent.all(axis=1)] = 0
    # `reaching[j]` is the weight of the rows that reach column j.
    reaching = np.cumsum(np.bincount(last_known, table.weights)[::-1])[::-1]
    tiers = []
    start = 0
    while start < table.width:
        stop = int(np.count_nonzero(reaching > _TIER_SHARE * reaching[start]))
        (rows,) = np.nonzero((start <= last_known) & (last_known < stop))
        values = table.values[rows].take(order[:stop], axis=1)
        tiers.append(PatternedRows(values, absent[rows, :stop], table.weights[rows]))
        start = stop
    return tiers


def _improved(
    model: _Gaussian, tiers: list[PatternedRows], ridge: float, least_variance: float
) -> _Gaussian:
    """Take one round of monotone EM from `model`, and give the new model.

    `tiers` has the table's rows, grouped by their last known column, narrowest first. The ridge is
    a few imagined rows of independent columns, whose total weight is `ridge`, where the real rows
    weigh 1. In those rows, column i has the variance `u[i]` that `model` leaves it given all the
    other columns, but at least `least_variance`. So the ridge fades where cells can be predicted.

    Each column that a tier adds is regressed on the columns before it. That uses the rows of this
    tier and the later ones, which have the weight w and the expected covariance S:

    1. With `r = ridge / (w + ridge)`, the covariance is `C = (1 - r) * S + r * diag(u)`.
    2. Row j of `inv(cholesky(C))` is `(-b, 1, 0, ...) / s`, where b has the slopes of column j on
       the columns before it, and `s**2` is its residual variance.
    3. That variance is raised by `r * sum(u * b**2)`, which the ridge took from the guesses.

    Those rows, from all the tiers, make up the inverse of the new model's Cholesky factor.
    """
    whitener = _inverse(model.lower)
    unexplained = np.maximum(1 / np.square(whitener).sum(axis=0), least_variance)
    parts = [_expected(tier, model.mean, whitener) for tier in tiers]

    new_whitener = np.zeros_like(whitener)
    whitened_mean = np.zeros_like(model.mean)  # `new_whitener` times the new mean
    start = 0
    for index, tier in enumerate(tiers):
        stop = tier.width
        weight = sum(part.weight for part in parts[index:])
        mean, covariance = _mean_and_covariance(parts[index:], stop)
        covariance = (weight * covariance + np.diag(ridge * unexplained[:stop])) / (weight + ridge)
        tier_whitener = _inverse(_cholesky(covariance))[start:]
        # For each column, this is `sum(u * b**2) / s**2`. `tril` drops the entry `1 / s`, which is
        # on the diagonal at offset `start`.
        penalties = np.square(np.tril(tier_whitener, start - 1)) @ unexplained[:stop]
        tier_whitener /= np.sqrt(1 + penalties * ridge / (weight + ridge))[:, None]
        new_whitener[start:stop, :stop] = tier_whitener
        whitened_mean[start:stop] = tier_whitener @ mean
        start = stop
    lower = _inverse(new_whitener)
    return _Gaussian(lower @ whitened_mean, lower)


def _expected(tier: PatternedRows, mean: HostArray, whitener: HostArray) -> Moments:
    """Take the E step for a group of rows: give their expected weighted sums and sums of products.

    `mean` is the Gaussian's, and `whitener` is the inverse of its lower Cholesky factor. They cover
    all the columns, but the rows of `tier`, and so the result, have only the first `tier.width`.
    The result also has the rows' total weight. Its products are about zero, and include the
    covariance of the holes about their guesses.
    """
    leading = whitener[: tier.width, : tier.width]
    return tier.moments(mean[: tier.width], leading.T @ leading)


def _extended(part: Moments, model: _Gaussian, whitener: HostArray) -> Moments:
    """Widen the moments of rows that have only the first few columns to all the model's columns.

    `part` has the rows' total weight, and their weighted sums and sums of products in those first
    columns. The products are about zero, in the result too. The later columns are all holes, and
    get the sums and products that `model` expects given the first, with the holes' covariance
    included. `whitener` is the inverse of `model.lower`.
    """
    tier_width = len(part.sums)
    if tier_width == len(model.mean):
        return part
    slopes = np.vstack(
        [
            np.eye(tier_width),
            model.lower[tier_width:, :tier_width] @ whitener[:tier_width, :tier_width],
        ]
    )
    intercepts = model.mean - slopes @ model.mean[:tier_width]
    mean, covariance = _mean_and_covariance([part], tier_width)
    mean = intercepts + slopes @ mean
    residual_root = model.lower[:, tier_width:]
    residual_covariance = residual_root @ residual_root.T
    products = slopes @ covariance @ slopes.T + residual_covariance + np.outer(mean, mean)
    return Moments(part.weight, part.weight * mean, part.weight * products)


def _mean_and_covariance(parts: list[Moments], width: int) -> tuple[HostArray, HostArray]:
    """Pool groups of rows, and give the mean and the covariance of their first `width` columns.

    `parts` has each group's weight, weighted sums, and sums of products about zero, in at least
    `width` columns. The covariance is about the pooled mean, and is divided by the total weight.
    """
    weight = sum(part.weight for part in parts)
    mean = np.sum([part.sums[:width] for part in parts], axis=0) / weight
    products = np.sum([part.products[:width, :width] for part in parts], axis=0) / weight
    return mean, products - np.outer(mean, mean)


def _cholesky(covariance: HostArray) -> HostArray:
    """Give the lower Cholesky factor of a covariance in standard units, which may be singular.

    It adds `LEAST_NOISE` to the diagonal, or ten times as much at a time until the factorisation
    succeeds. Once that exceeds 1, it returns the unfinished factor and does not raise. Only a
    covariance that is huge or not finite gets so far, as it may after a wild extrapolation of EM.
    `fixed_point` drops an extrapolation that goes astray, and `check_variances` refuses a result
    that has.
    """
    addition = LEAST_NOISE
    while True:
        lower, failed = lapack.dpotrf(covariance + addition * np.eye(len(covariance)), lower=True)
        if not failed or addition > 1:
            return lower
        addition *= 10


def _inverse(lower: HostArray) -> HostArray:
    """Invert a lower triangular matrix. A zero on its diagonal is not checked for."""
    return lapack.dtrtri(lower, lower=True)[0]


def _distance(earlier: _Gaussian, later: _Gaussian) -> float:
    """Give the largest change of an entry of the mean or the Cholesky factor between two models.

    The changes are first whitened by `later`. So their unit is each column's residual standard
    deviation, given the columns before it. A column counts for less if that is below
    `_FINEST_WATCHED_DEVIATION`.
    """
    watched = np.minimum(later.lower.diagonal() / _FINEST_WATCHED_DEVIATION, 1)
    change = np.column_stack([later.mean - earlier.mean, later.lower - earlier.lower])
    return float(np.abs(watched[:, None] * _inverse(later.lower) @ change).max())
