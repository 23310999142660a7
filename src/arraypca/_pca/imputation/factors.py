"""Complete a table by a factor model, in which each column has a noise of its own.

The model of a row is `mean + loadings @ factors + noise`, where the factors are a few hidden
variables, independent and of variance 1. Noise is the part of a column that they do not explain.

In noise units, where each column is divided by the standard deviation of its noise, that is a
probabilistic PCA, whose holes are filled by `_engine.statistics.holes`. A round of EM fills them,
and takes a step toward the leading components of the completed table.

These names are used throughout, in noise units:

| Name | Means |
|---|---|
| shrinkage | `p / 2n` for n rows of p columns: near 0 if tall, but 25 for 100 x 5,000 |
| level | The noise variance that guesses are made with, `1 + shrinkage`. The true one is 1 |
| strength | `sqrt(1 - level / w)`, for a component whose variance is w |
| B | The components as columns, each times its strength. `holes` calls these its loadings |
| M, G | For one row, the rows of B at its holes, and `inv(I - M @ M.T) @ M` |
| doubt | The covariance that holes have because their rows' factors are not known exactly |
| K | The doubt of the table: the weighted sum over its rows of `level * G @ M.T` |
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..._backend import factorisations, linalg
from ..._backend.cpu import threads
from ..._backend.space import HOST, HostArray
from ..._engine.statistics import holes
from .acceleration import fixed_point
from .completed import Completed
from .table import Table
from .thin import regressed, thin_columns

# In a round, each loading of each hole takes as long as this many multiplications. This only sets
# the number of threads.
_COST_OF_A_LOADING = 500
# With few rows for its rank, a model can find columns that happen to have no noise, and be sure of
# them. So a noise variance is at least `this * rank / rows` times the mean variance of a hole about
# its guess. Without that, a real table of 60 rows and 52 columns, whose rows lacked every cell from
# some column on, had over ten times the error.
_LEAST_NOISE_SHARE = 0.25
# A factor that has sunk into the noise keeps this share of its variance, so that it keeps a
# direction.
_WEAKEST = 1e-4
# Changes in a variance below this hardly count, as rounding would keep it from settling.
_FINEST_WATCHED_VARIANCE = 1e-8
# The first model takes this many steps of power iteration. It may be rough, since every round of EM
# takes another such step.
_START_STEPS = 3
# Its loadings are multiplied by this, which leaves each column a noise of at least 1 - 0.9**2 of
# its variance. At 1 a column could start with no noise, and EM is slow to leave such a model.
_START_MULTIPLIER = 0.9


class _Factors(NamedTuple):
    """A factor model, with the covariance `loadings @ loadings.T + diag(noise_deviations**2)`."""

    mean: HostArray
    """The mean of each column, in standard units like the other fields."""
    noise_deviations: HostArray
    """The standard deviation of each column's noise."""
    loadings: HostArray
    """A row for each column of the table, and a column for each factor."""

    @property
    def vector(self) -> HostArray:
        """One flat vector of the mean, the noise deviations, and the loadings row by row."""
        return np.concatenate([self.mean, self.noise_deviations, self.loadings.ravel()])

    @staticmethod
    def of(vector: HostArray, width: int) -> "_Factors":
        """Unpack a model of `width` columns from a flat vector, the inverse of `vector`.

        The vector has the mean, the noise's standard deviations, and then the loadings row by row.
        The deviations are made positive, and kept away from zero.
        """
        mean, deviations, loadings = np.split(vector, [width, 2 * width])
        deviations = np.maximum(np.abs(deviations), holes.LEAST_NOISE**0.5)
        return _Factors(mean, deviations, loadings.reshape(width, -1))

    @property
    def watched(self) -> HostArray:
        """The model's variances that must settle for EM to stop, in one vector.

        It has each column's variance, then each component's in ascending order, and last the mean
        of the columns' noise variances. A component's is an eigenvalue of `loadings.T @ loadings`
        plus that mean.
        """
        noise = self.noise_deviations**2
        column_variances = np.square(self.loadings).sum(axis=1) + noise
        component_variances = np.linalg.eigvalsh(self.loadings.T @ self.loadings) + noise.mean()
        return np.concatenate([column_variances, component_variances, [noise.mean()]])


class _Filled(NamedTuple):
    """A table whose holes were filled, with each column over the standard deviation of its noise.

    Its expected covariance is `rows.T @ rows + diag(missing_shares) + K`. The second term is the
    holes' own noise. K, the doubt, is the covariance that the holes have because their rows'
    factors are not known exactly. It is `width` by `width`, so only parts of it are found.
    """

    rows: HostArray
    """The filled rows, each centred and times the square root of its weight."""
    offset: HostArray
    """How far the filled table's mean is from the model's."""
    basis: HostArray
    """The orthonormal columns nearest to the loadings, `U @ Vt` of their SVD (the polar factor).
    The next loadings are expressed in it, so that they do not rotate from round to round, which
    would spoil the extrapolation of EM. Its shape is (width, rank)."""
    doubt_diagonal: HostArray
    """The diagonal of K."""
    doubt_on_basis: HostArray
    """The product `K @ basis`."""


def completed_by_factors(table: Table, rank: int) -> Completed:
    """Fit `rank` factors by EM, and give the complete table's expected mean and covariance.

    They are in standard units. The result's `root` starts with the table's filled rows, each
    centred and times the square root of its weight. Up to `rank` more rows, and its `unshared`,
    approximate the covariance of the holes about their guesses.
    """
    width = table.width
    rounds = _Rounds(table, rank)

    def improve(vector: HostArray) -> HostArray:
        return rounds.improved(_Factors.of(vector, width)).vector

    def distance(earlier: HostArray, later: HostArray) -> float:
        return _distance(_Factors.of(earlier, width), _Factors.of(later, width))

    # Repeats of a row tell nothing more about its holes, so weights count by Kish's number here.
    most_holes = table.missing_shares.max() * table.independent_rows
    vector = fixed_point(improve, _start(table, rank).vector, distance, most_holes)
    model = _Factors.of(vector, width)
    filled = rounds.filled(model)

    # Nystrom's approximation of K is exact on the basis. The rest of K's diagonal is unshared.
    values, axes = np.linalg.eigh(filled.basis.T @ filled.doubt_on_basis)
    resolved = values > holes.LEAST_NOISE * abs(values[-1])
    doubt = (filled.doubt_on_basis @ (axes[:, resolved] / np.sqrt(values[resolved]))).T
    rest = np.maximum(filled.doubt_diagonal - np.square(doubt).sum(axis=0), 0)
    mean = model.mean / model.noise_deviations + filled.offset
    found = Completed(mean, np.vstack([filled.rows, doubt]), rest + table.missing_shares)
    return found.scaled(model.noise_deviations)


class _Rounds:
    """The rounds of EM for a factor model of one table, and what is prepared once for them all."""

    def __init__(self, table: Table, rank: int) -> None:
        """Prepare the rounds for a model of `rank` factors, without running any.

        This groups the rows of `table` by their number of holes. It also finds the thin columns,
        which have far fewer known cells than most, the number of workers and the shrinkage.
        """
        self._table = table
        self._known = ~table.absent
        self._thin = thin_columns(table)
        self._groups = [
            (group, _adder(group, table.weights, table.width))
            for group in holes.grouped(table.absent, rank)
        ]
        cost = _COST_OF_A_LOADING * rank * int(np.count_nonzero(table.absent))
        self._workers = threads.useful_threads(cost, multiplies=False)
        self._shrinkage = _shrinkage(table)

    def filled(self, model: _Factors) -> _Filled:
        """Take the E step: fill each hole with its mean under `model`, given its row's known cells.

        The guesses are made as if the noise variances were `1 + p / 2n` times as large, for n rows
        of p columns. That shrinks them, most in a wide table, so that they do not inflate the
        components. The table is not changed.

        All the result is in noise units: each column is divided by its noise's standard deviation.
        It has the filled rows, centred and times the square roots of their weights; their mean less
        the model's; an orthonormal basis of the loadings, as columns; the diagonal of K; and
        `K @ basis`. K is the covariance that the holes add because their rows' factors are unsure.
        """
        table = self._table
        level = 1 + self._shrinkage
        scaled = model.loadings / model.noise_deviations[:, None]
        axes, singular, rotation = np.linalg.svd(scaled, full_matrices=False)
        # A component's variance w is `singular**2 + level`, so this is `sqrt(1 - level / w)`.
        strengths = np.sqrt(np.maximum(singular**2 / (singular**2 + level), _WEAKEST))
        B = axes * strengths

        rows = table.values - model.mean
        rows *= self._known
        rows /= model.noise_deviations
        scores = linalg.matmul(rows, B)
        by_worker = [iter(self._groups[i :: self._workers]) for i in range(self._workers)]
        summed_G = sum(threads.in_parallel(_fill, by_worker, rows, B, scores))
        offset = table.weights @ rows
        rows -= offset
        rows *= np.sqrt(table.weights)[:, None]

        # A row adds `level * G @ M.T` to K. For `K @ B`, note that `G @ M.T @ M` is `G - M`.
        doubt_diagonal = level * (summed_G * B).sum(axis=1)
        doubt_on_axes = level * (summed_G - table.missing_shares[:, None] * B) / strengths
        return _Filled(rows, offset, axes @ rotation, doubt_diagonal, doubt_on_axes @ rotation)

    def improved(self, model: _Factors) -> _Factors:
        """Take one round of EM: fill the holes under `model`, and give a new model of the result.

        The new loadings are one step of subspace iteration from the old ones, toward the filled
        table's leading components. A column that has far fewer known cells than most is instead
        fitted by a regression of only those cells.
        """
        rows, offset, basis, doubt_diagonal, doubt_on_basis = self.filled(model)
        table = self._table
        missing = table.missing_shares
        level = 1 + self._shrinkage

        # In noise units: the filled table's covariance, and its components in the span of `basis`.
        column_variances = linalg.column_squares(rows, HOST) + doubt_diagonal + missing
        covariance_on_basis = rows.T @ (rows @ basis) + doubt_on_basis + missing[:, None] * basis
        variances, rotation = np.linalg.eigh(basis.T @ covariance_on_basis)
        variances = np.maximum(variances, level / (1 - _WEAKEST))
        strengths = np.sqrt(1 - level / variances)
        whitening = rotation / np.sqrt(variances)

        # `slopes`, `mean` and all the noises are in standard units. `slopes` regresses the columns
        # on those components' scores at unit variance.
        old_noise = model.noise_deviations**2
        slopes = covariance_on_basis @ whitening * model.noise_deviations[:, None]
        mean = model.mean + offset * model.noise_deviations
        # Take a component of variance w, and a column's loading on it, `a = slope * strength`. It
        # gives a lone hole's guess the variance `a**2 * (1 - level / w)`. Under the true noise of
        # 1, the hole's doubt is `a**2 / w`. Their sum is `a**2 * (1 - shrinkage / w)`.
        explained = np.square(slopes * strengths) @ (1 - self._shrinkage / variances)
        noise = column_variances * old_noise - explained

        if self._thin.any():
            # A thin column is left out of the scores, or it would seem to predict itself.
            scores = rows @ ((basis * ~self._thin[:, None]) @ whitening)
            scores /= np.sqrt(table.weights)[:, None]
            usual_slopes = np.sqrt(np.square(slopes[~self._thin]).mean(axis=0)) * strengths
            for column in np.flatnonzero(self._thin).tolist():
                fit = regressed(table, column, scores, usual_slopes, old_noise[column])
                mean[column], slopes[column], noise[column] = fit

        hole_variance = (doubt_diagonal + missing) @ old_noise / missing.sum()
        least_noise = _LEAST_NOISE_SHARE * hole_variance * len(variances) / table.independent_rows
        noise_deviations = np.sqrt(np.maximum(noise, max(least_noise, holes.LEAST_NOISE)))
        return _Factors(mean, noise_deviations, slopes * strengths @ rotation.T)


def _shrinkage(table: Table) -> float:
    """Give `p / 2n` for n rows of p columns: the share by which guesses overstate the noise.

    Guesses that assume `1 + t` times the true noise variance are shrunk. To first order, and where
    the true one is 1, this t cancels the variance that guessing would add to a component:

    1. Chance makes a component's variance w too large by `p / n`, even in a complete table.
    2. If a share f of the cells is guessed from that component, they add `f / (1 - f)` times as
       much again.
    3. The extra noise t shrinks each guess by `t / w` of itself, which takes `2 * t * f / (1 - f)`
       off w. That equals the addition of step 2 if `t = p / 2n`.

    Weighted rows are counted by Kish's formula.
    """
    return table.width / (2 * table.independent_rows)


def _start(table: Table, rank: int) -> _Factors:
    """Give the model of `rank` factors that EM starts from, in standard units.

    Its mean is zero, and its loadings come from rough components of the table with zeros in its
    holes. They are shrunk, and each column's noise makes its variance up to 1.
    """
    rows = table.values * np.sqrt(table.weights)[:, None]
    rows /= np.sqrt(table.known_shares)
    basis = np.random.default_rng(0).standard_normal((rank, table.width))
    for _ in range(_START_STEPS):
        basis = factorisations.orthonormal_rows(basis @ rows.T @ rows)
    loadings = _START_MULTIPLIER * rows.T @ factorisations.orthonormal_rows(basis @ rows.T).T
    return _Factors(np.zeros(table.width), np.sqrt(1 - np.square(loadings).sum(axis=1)), loadings)


def _distance(earlier: _Factors, later: _Factors) -> float:
    """Give the largest change between two models: of a column's mean, or relatively of a variance.

    Means are in standard units. The variances are those of the columns and of the components, and
    the mean noise. The loadings are not compared, as those of factors that fit only noise keep
    rotating, to no effect.
    """
    before = earlier.watched
    after = later.watched
    variance_changes = np.abs(after - before) / (after + _FINEST_WATCHED_VARIANCE)
    return float(max(variance_changes.max(), np.abs(later.mean - earlier.mean).max()))


def _fill(
    groups: Iterator[tuple[holes.Holes, csc_array]],
    rows: HostArray,
    B: HostArray,
    scores: HostArray,
) -> HostArray:
    """Write the conditional means of the holes in `groups` to `rows`, and sum their coefficients.

    `groups` yields batches of rows, each with the sparse matrix that adds up its holes by column,
    with their rows' weights. `rows` is the centred table with zeros in its holes, and with each
    column divided by its noise's standard deviation. `B`, of shape (width, rank), has the
    components, each times `sqrt(1 - level / variance)`, where the level is the noise variance that
    the guesses assume. `scores` is `rows @ B`.

    A hole's mean is a vector of `rank` coefficients times its row's scores. Row j of the result,
    which has the shape of `B`, is the weighted sum of those vectors over the holes in column j.
    """
    total = np.zeros_like(B)
    for group, adder in groups:
        G = group.fill(rows, B, scores)
        total += adder @ G.reshape(-1, G.shape[2])
    return total


def _adder(group: holes.Holes, weights: HostArray, width: int) -> csc_array:
    """Make the sparse matrix A for which `A @ v` sums a value for each hole by the table's column.

    Each value is multiplied by its row's entry of `weights`, which covers all the table's rows. A
    has the shape (width, holes), where the holes of `group` are taken row by row.
    """
    columns = group.columns.ravel()
    entries = np.repeat(weights[group.rows], group.columns.shape[1])
    return csc_array((entries, columns, np.arange(len(columns) + 1)), (width, len(columns)))
