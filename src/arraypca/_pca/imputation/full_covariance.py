"""Complete a table by EM for a full Gaussian, with a slight ridge.

Plain EM crawls where a column is thin, as most of what it learns from is its own guesses. So the
columns are put in order from the best known, and the Gaussian is fitted as the regression of each
on those before it. A regression needs only the rows that have a cell in its column or a later one.
This is monotone EM (Liu, 1999), and it fits a thin column or a drop-out in a single round.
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

# A regression on as many columns as it has rows fits their noise. Take a ridge of c times that
# number. By the Marchenko-Pastur law, its guesses and its residuals then add up to the true
# variance if c is 1/2. With many more rows than columns, c hardly matters.
_RIDGE_ROWS_PER_CELL = 0.5
# Small counts give exactly the fit of the repeated rows. But a survey's weights, in the thousands,
# would leave no ridge at all, and EM would creep toward a singular covariance.
_MOST_REPEATS = 4
# With no ridge at all, EM diverges where the few non-zero cells of a column happen to be predicted,
# as at the edge of the digits, and never settles where columns add up to one.
_LEAST_UNEXPLAINED = 1e-6
# The most rounds that `_sharpened` takes. Each about halves the variance that the floor has left.
_SHARPENING_ROUNDS = 20
# A round that changes a correlation by this much ends the sharpening.
_SHARPENING_CHANGE = 1e-3
# A tier ends at the column that only this share of its rows reach. So plain EM, within a tier, has
# most of the cells that it could have.
_TIER_SHARE = 0.75
# Changes count for less where a residual deviation is below this, as rounding would keep it from
# settling.
_FINEST_WATCHED = 1e-4


class _Gaussian(NamedTuple):
    """A Gaussian model of the columns: its mean, and the Cholesky factor of its covariance."""

    mean: HostArray
    lower: HostArray
    """The covariance is `lower @ lower.T`, so that no extrapolation can make it indefinite."""

    @property
    def vector(self) -> HostArray:
        """The mean and the lower triangle in one flat vector, as `fixed_point` takes them."""
        return np.concatenate([self.mean, self.lower[np.tri(len(self.mean), dtype=bool)]])

    @staticmethod
    def of(vector: HostArray, width: int) -> "_Gaussian":
        """Unpack a model of `width` columns from its `vector`, keeping the diagonal above zero."""
        lower = np.zeros((width, width))
        lower[np.tri(width, dtype=bool)] = vector[width:]
        np.fill_diagonal(lower, np.maximum(np.abs(lower.diagonal()), LEAST_NOISE**0.5))
        return _Gaussian(vector[:width], lower)


def completed_by_gaussian(table: Table) -> Completed:
    """Fit a full Gaussian by EM, and give the complete table's expected mean and covariance."""
    width = table.width
    order = np.argsort(-table.known_shares.round(9), kind="stable")
    tiers = _tiers(table, order)
    n_rows = min(table.effective_rows, _MOST_REPEATS * table.independent_rows)
    ridge = _RIDGE_ROWS_PER_CELL * table.known_shares.sum() / n_rows

    def improve(vector: HostArray) -> HostArray:
        return _improved(_Gaussian.of(vector, width), tiers, ridge, _LEAST_UNEXPLAINED).vector

    def distance(earlier: HostArray, later: HostArray) -> float:
        return _distance(_Gaussian.of(earlier, width), _Gaussian.of(later, width))

    most_holes = table.missing_shares.max() * n_rows
    start = _Gaussian(np.zeros(width), np.eye(width))
    model = _Gaussian.of(fixed_point(improve, start.vector, distance, most_holes), width)
    if model.lower.diagonal().min() ** 2 < _LEAST_UNEXPLAINED:
        model = _sharpened(model, tiers, ridge)

    whitener = _inverse(model.lower)
    parts = [_extended(_expected(tier, model.mean, whitener), model, whitener) for tier in tiers]
    mean, covariance = _mean_and_covariance(parts, width)
    variances, axes = np.linalg.eigh(covariance)
    factor = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    restored = np.argsort(order)
    return Completed(mean[restored], factor[:, restored], np.zeros(width))


def _sharpened(model: _Gaussian, tiers: list[PatternedRows], ridge: float) -> _Gaussian:
    """Give a model without the variance that `_LEAST_UNEXPLAINED` left across an exact relation.

    Large units would magnify it. Rounds without the floor do that, but may go astray. So the model
    that is returned is the last one from which a round changed next to nothing.
    """
    trial = model
    for _ in range(_SHARPENING_ROUNDS):
        sharper = _improved(trial, tiers, ridge, floor=0)
        change = sharper.lower @ sharper.lower.T - trial.lower @ trial.lower.T
        if not np.abs(change).max() < _SHARPENING_CHANGE:
            break
        model = trial
        trial = sharper
    return model


def _tiers(table: Table, order: HostArray) -> list[PatternedRows]:
    """Split the rows into tiers by their last known column in `order`, without later columns.

    A tier ends where a quarter of its rows no longer reach a column. Most tables have only one.
    """
    absent = table.absent.take(order, axis=1)
    last_known = table.width - 1 - absent[:, ::-1].argmin(axis=1)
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
    model: _Gaussian, tiers: list[PatternedRows], ridge: float, floor: float
) -> _Gaussian:
    """Take one round of monotone EM from `model`, and give the new model.

    The ridge is a few imagined rows of independent columns. Each has the variance that its column
    has given all the others, or else `floor`, so the ridge fades where cells can be predicted.
    """
    whitener = _inverse(model.lower)
    unexplained = np.maximum(1 / np.square(whitener).sum(axis=0), floor)
    parts = [_expected(tier, model.mean, whitener) for tier in tiers]

    regressions = np.zeros_like(whitener)
    intercepts = np.zeros_like(model.mean)
    start = 0
    for index, tier in enumerate(tiers):
        stop = tier.width
        weight = sum(part.weight for part in parts[index:])
        mean, covariance = _mean_and_covariance(parts[index:], stop)
        covariance = (weight * covariance + np.diag(ridge * unexplained[:stop])) / (weight + ridge)
        tier_regressions = _inverse(_cholesky(covariance))[start:]
        # What the ridge takes from the variance of the guesses goes to that of the residuals.
        penalties = np.square(np.tril(tier_regressions, start - 1)) @ unexplained[:stop]
        tier_regressions /= np.sqrt(1 + penalties * ridge / (weight + ridge))[:, None]
        regressions[start:stop, :stop] = tier_regressions
        intercepts[start:stop] = tier_regressions @ mean
        start = stop
    lower = _inverse(regressions)
    return _Gaussian(lower @ intercepts, lower)


def _expected(tier: PatternedRows, mean: HostArray, whitener: HostArray) -> Moments:
    """Give the expected moments of a tier's rows, in the columns that the tier has.

    `mean` is the model's, and `whitener` is the inverse of its Cholesky factor.
    """
    leading = whitener[: tier.width, : tier.width]
    return tier.moments(mean[: tier.width], leading.T @ leading)


def _extended(part: Moments, model: _Gaussian, whitener: HostArray) -> Moments:
    """Extend a tier's moments to the later columns, which its rows lack, by the model."""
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
    unexplained = model.lower[:, tier_width:]
    products = slopes @ covariance @ slopes.T + unexplained @ unexplained.T + np.outer(mean, mean)
    return Moments(part.weight, part.weight * mean, part.weight * products)


def _mean_and_covariance(parts: list[Moments], width: int) -> tuple[HostArray, HostArray]:
    """Pool these moments, and give the mean and the covariance of the first `width` columns."""
    weight = sum(part.weight for part in parts)
    mean = np.sum([part.sums[:width] for part in parts], axis=0) / weight
    products = np.sum([part.products[:width, :width] for part in parts], axis=0) / weight
    return mean, products - np.outer(mean, mean)


def _cholesky(covariance: HostArray) -> HostArray:
    """Give the lower Cholesky factor of a covariance that may be singular.

    It adds to the diagonal the least noise, in steps of ten, that lets the factorisation succeed.
    """
    noise = LEAST_NOISE
    while True:
        lower, failed = lapack.dpotrf(covariance + noise * np.eye(len(covariance)), lower=True)
        if not failed or noise > 1:
            return lower
        noise *= 10


def _inverse(lower: HostArray) -> HostArray:
    """Invert a lower triangular matrix."""
    return lapack.dtrtri(lower, lower=True)[0]


def _distance(earlier: _Gaussian, later: _Gaussian) -> float:
    """Measure the largest change of a mean or of the Cholesky factor between two models.

    The unit is each column's residual deviation, given the columns before it.
    """
    watched = np.minimum(later.lower.diagonal() / _FINEST_WATCHED, 1)
    change = np.column_stack([later.mean - earlier.mean, later.lower - earlier.lower])
    return float(np.abs(watched[:, None] * _inverse(later.lower) @ change).max())
