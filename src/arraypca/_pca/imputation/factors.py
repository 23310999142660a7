"""Complete a table by a factor model, in which each column has a noise of its own.

In units of each column's noise, such a model is a probabilistic PCA, whose holes `_stats.holes`
fills. A round fills them, and takes a step toward the leading components of the completed table.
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

_COST_OF_A_LOADING = 500  # multiplications that take as long as one of a hole does in a round
# With few rows for its rank, a model can find columns that happen to have no noise, and be sure of
# them. So a noise is at least this share of a hole's variance, for each factor per row. Without it,
# drop-out from 60 rows of 52 columns of a real table gave over ten times the error.
_LEAST_NOISE_SHARE = 0.25
_WEAKEST = 1e-4  # of its variance is left to a factor in the noise, so that it keeps a direction
_FINEST_WATCHED = 1e-8  # a variance, below which rounding would keep it from settling


class _Factors(NamedTuple):
    """The covariance is `loadings @ loadings.T + diag(deviations**2)`."""

    mean: HostArray
    deviations: HostArray
    loadings: HostArray

    @property
    def vector(self) -> HostArray:
        return np.concatenate([self.mean, self.deviations, self.loadings.ravel()])

    @staticmethod
    def of(vector: HostArray, width: int) -> "_Factors":
        mean, deviations, loadings = np.split(vector, [width, 2 * width])
        deviations = np.maximum(np.abs(deviations), holes.LEAST_NOISE**0.5)
        return _Factors(mean, deviations, loadings.reshape(width, -1))

    @property
    def watched(self) -> HostArray:
        """The variances of the columns, of the leading components, and of the mean noise."""
        noise = self.deviations**2
        of_columns = np.square(self.loadings).sum(axis=1) + noise
        of_components = np.linalg.eigvalsh(self.loadings.T @ self.loadings) + noise.mean()
        return np.concatenate([of_columns, of_components, [noise.mean()]])


class _Filled(NamedTuple):
    """A table whose holes were filled, in units of each column's noise.

    Its covariance is `rows.T @ rows + diag(missing_shares) + K`. The matrix K is what the holes
    have from doubt about their rows' factors. It is p by p, so only parts of it are found.
    """

    rows: HostArray
    offset: HostArray
    """How far its mean is from the model's."""
    basis: HostArray
    """Orthonormal columns that span the loadings, and are turned to lie nearest to them."""
    doubt_diagonal: HostArray
    doubt_image: HostArray
    """`K @ basis`."""


def completed_by_factors(table: Table, rank: int) -> Completed:
    """Give the mean and the covariance that the complete table is expected to have."""
    width = table.width
    rounds = _Rounds(table, rank)

    def improve(vector: HostArray) -> HostArray:
        return rounds.improved(_Factors.of(vector, width)).vector

    def distance(earlier: HostArray, later: HostArray) -> float:
        return _distance(_Factors.of(earlier, width), _Factors.of(later, width))

    most_holes = table.missing_shares.max() * table.independent_rows
    vector = fixed_point(improve, _start(table, rank).vector, distance, most_holes)
    model = _Factors.of(vector, width)
    filled = rounds.filled(model)

    # Nystrom's approximation of K is exact on the basis. What it lacks of K's diagonal is noise.
    values, axes = np.linalg.eigh(filled.basis.T @ filled.doubt_image)
    resolved = values > holes.LEAST_NOISE * abs(values[-1])
    doubt = (filled.doubt_image @ (axes[:, resolved] / np.sqrt(values[resolved]))).T
    rest = np.maximum(filled.doubt_diagonal - np.square(doubt).sum(axis=0), 0)
    mean = model.mean / model.deviations + filled.offset
    found = Completed(mean, np.vstack([filled.rows, doubt]), rest + table.missing_shares)
    return found.scaled(model.deviations)


class _Rounds:
    """The two halves of a round of EM on one table."""

    def __init__(self, table: Table, rank: int) -> None:
        self._table = table
        self._known = ~table.absent
        self._thin = thin_columns(table)
        self._groups = [
            (group, _adder(group, table.weights, table.width))
            for group in holes.grouped(table.absent, rank)
        ]
        cost = _COST_OF_A_LOADING * rank * int(np.count_nonzero(table.absent))
        self._workers = threads.useful_threads(cost, multiplies=False)
        # A component takes in p / n of noise, and guesses that are made from it add f / (1 - f) as
        # much again, if a share f is missing. Shrinking the guesses by t over its variance takes
        # off 2 t f / (1 - f). So t = p / 2n leaves what the complete table would have had.
        self._shrinkage = table.width / (2 * table.independent_rows)

    def filled(self, model: _Factors) -> _Filled:
        """Put each hole at its mean under the model."""
        table = self._table
        level = 1 + self._shrinkage
        scaled = model.loadings / model.deviations[:, None]
        axes, sizes, turn = np.linalg.svd(scaled, full_matrices=False)
        strengths = np.sqrt(np.maximum(sizes**2 / (sizes**2 + level), _WEAKEST))
        loadings = axes * strengths

        Z = table.values - model.mean
        Z *= self._known
        Z /= model.deviations
        scores = linalg.matmul(Z, loadings)
        shares = [iter(self._groups[worker :: self._workers]) for worker in range(self._workers)]
        regressions = sum(threads.in_parallel(_fill, shares, Z, loadings, scores))
        offset = table.weights @ Z
        Z -= offset
        Z *= np.sqrt(table.weights)[:, None]

        # In the words of `holes`, a row adds `G @ M.T` to K, and `G @ M.T @ M` is `G - M`.
        diagonal = level * (regressions * loadings).sum(axis=1)
        image = level * (regressions - table.missing_shares[:, None] * loadings) / strengths
        return _Filled(Z, offset, axes @ turn, diagonal, image @ turn)

    def improved(self, model: _Factors) -> _Factors:
        """Fit the model again to the table that it completes."""
        rows, offset, basis, doubt_diagonal, doubt_image = self.filled(model)
        table = self._table
        missing = table.missing_shares
        diagonal = linalg.column_squares(rows, HOST) + doubt_diagonal + missing
        image = rows.T @ (rows @ basis) + doubt_image + missing[:, None] * basis

        level = 1 + self._shrinkage
        values, axes = np.linalg.eigh(basis.T @ image)
        values = np.maximum(values, level / (1 - _WEAKEST))
        strengths = np.sqrt(1 - level / values)
        slopes = image @ (axes / np.sqrt(values)) * model.deviations[:, None]
        mean = model.mean + offset * model.deviations
        # The noise is what the shrunken guesses lack of each column's variance.
        guessed = np.square(slopes * strengths) @ (1 - self._shrinkage / values)
        noise = diagonal * model.deviations**2 - guessed

        if self._thin.any():
            # A thin column is left out of the scores, or it would seem to predict itself.
            scores = rows @ ((basis * ~self._thin[:, None]) @ (axes / np.sqrt(values)))
            scores /= np.sqrt(table.weights)[:, None]
            usual = np.sqrt(np.square(slopes[~self._thin]).mean(axis=0)) * strengths
            for column in np.flatnonzero(self._thin).tolist():
                fit = regressed(table, column, scores, usual, model.deviations[column] ** 2)
                mean[column], slopes[column], noise[column] = fit

        of_a_hole = (doubt_diagonal + missing) @ model.deviations**2 / missing.sum()
        least = _LEAST_NOISE_SHARE * of_a_hole * len(values) / table.independent_rows
        deviations = np.sqrt(np.maximum(noise, max(least, holes.LEAST_NOISE)))
        return _Factors(mean, deviations, slopes * strengths @ axes.T)


def _start(table: Table, rank: int) -> _Factors:
    """Take rough components of the table with zeros in its holes, and leave some noise to each."""
    Z = table.values * np.sqrt(table.weights)[:, None]
    Z /= np.sqrt(table.known_shares)
    basis = np.random.default_rng(0).standard_normal((rank, table.width))
    for _ in range(3):
        basis = factorisations.orthonormal_rows(basis @ Z.T @ Z)
    loadings = 0.9 * Z.T @ factorisations.orthonormal_rows(basis @ Z.T).T
    return _Factors(np.zeros(table.width), np.sqrt(1 - np.square(loadings).sum(axis=1)), loadings)


def _distance(earlier: _Factors, later: _Factors) -> float:
    """Measure the largest change of a mean, or relative change of a variance.

    The loadings are not watched, as those of factors in the noise turn for ever, to no effect.
    """
    before = earlier.watched
    after = later.watched
    of_variances = np.abs(after - before) / (after + _FINEST_WATCHED)
    return float(max(of_variances.max(), np.abs(later.mean - earlier.mean).max()))


def _fill(
    groups: Iterator[tuple[holes.Holes, csc_array]],
    Z: HostArray,
    loadings: HostArray,
    scores: HostArray,
) -> HostArray:
    """Write the means of these holes to Z. Return the weighted sum of their regressions."""
    total = np.zeros_like(loadings)
    for group, adder in groups:
        G = group.fill(Z, loadings, scores)
        total += adder @ G.reshape(-1, G.shape[2])
    return total


def _adder(group: holes.Holes, weights: HostArray, width: int) -> csc_array:
    """Make the matrix that takes something for each hole to its weighted sum for each column."""
    columns = group.columns.ravel()
    entries = np.repeat(weights[group.rows], group.columns.shape[1])
    return csc_array((entries, columns, np.arange(len(columns) + 1)), (width, len(columns)))
