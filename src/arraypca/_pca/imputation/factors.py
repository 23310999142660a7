"""Complete a table by a factor model, in which each column has a noise of its own.

In units of each column's noise, such a model is a probabilistic PCA, whose holes are filled by
`_engine.statistics.holes`. A round fills them, and takes a step toward the leading components of
the completed table.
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

# In a round, each loading of each hole takes as long as this many multiplications.
_COST_OF_A_LOADING = 500
# With few rows for its rank, a model can find columns that happen to have no noise, and be sure of
# them. So a noise is at least this share of a hole's variance, for each factor per row. Without it,
# drop-out from 60 rows of 52 columns of a real table gave over ten times the error.
_LEAST_NOISE_SHARE = 0.25
# A factor that has sunk into the noise keeps this share of its variance, so that it keeps a
# direction.
_WEAKEST = 1e-4
# Changes in a variance below this hardly count, as rounding would keep it from settling.
_FINEST_WATCHED = 1e-8


class _Factors(NamedTuple):
    """A factor model, whose covariance is `loadings @ loadings.T + diag(deviations**2)`.

    `loadings` has a row for each column of the table, and a column for each factor.
    """

    mean: HostArray
    deviations: HostArray
    loadings: HostArray

    @property
    def vector(self) -> HostArray:
        """All the parameters in one flat vector, as `fixed_point` takes them."""
        return np.concatenate([self.mean, self.deviations, self.loadings.ravel()])

    @staticmethod
    def of(vector: HostArray, width: int) -> "_Factors":
        """Unpack a model of `width` columns from its `vector`, keeping each noise above zero."""
        mean, deviations, loadings = np.split(vector, [width, 2 * width])
        deviations = np.maximum(np.abs(deviations), holes.LEAST_NOISE**0.5)
        return _Factors(mean, deviations, loadings.reshape(width, -1))

    @property
    def watched(self) -> HostArray:
        """The variances that must settle: of the columns, of the components, and the mean noise."""
        noise = self.deviations**2
        column_variances = np.square(self.loadings).sum(axis=1) + noise
        component_variances = np.linalg.eigvalsh(self.loadings.T @ self.loadings) + noise.mean()
        return np.concatenate([column_variances, component_variances, [noise.mean()]])


class _Filled(NamedTuple):
    """A table whose holes were filled, in units of each column's noise.

    Its covariance is `rows.T @ rows + diag(missing_shares) + K`. The matrix K is what the holes
    have from doubt about their rows' factors. It is p by p, so only parts of it are found.
    """

    rows: HostArray
    offset: HostArray
    """How far the filled table's mean is from the model's."""
    basis: HostArray
    """Orthonormal columns that span the loadings, and are turned to lie nearest to them."""
    doubt_diagonal: HostArray
    """The diagonal of K."""
    doubt_image: HostArray
    """The product `K @ basis`."""


def completed_by_factors(table: Table, rank: int) -> Completed:
    """Fit `rank` factors by EM, and give the complete table's expected mean and covariance."""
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
        """Take the E step: fill each hole with its mean under the model, and sum up its doubt."""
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
        """Take one round of EM: fill the holes under `model`, and fit a new model to the result."""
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
            usual_slopes = np.sqrt(np.square(slopes[~self._thin]).mean(axis=0)) * strengths
            for column in np.flatnonzero(self._thin).tolist():
                fit = regressed(table, column, scores, usual_slopes, model.deviations[column] ** 2)
                mean[column], slopes[column], noise[column] = fit

        hole_variance = (doubt_diagonal + missing) @ model.deviations**2 / missing.sum()
        least_noise = _LEAST_NOISE_SHARE * hole_variance * len(values) / table.independent_rows
        deviations = np.sqrt(np.maximum(noise, max(least_noise, holes.LEAST_NOISE)))
        return _Factors(mean, deviations, slopes * strengths @ axes.T)


def _start(table: Table, rank: int) -> _Factors:
    """Make the first model, from rough components of the table with zeros in its holes.

    The loadings are shrunk, which leaves some noise to each column.
    """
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
    variance_changes = np.abs(after - before) / (after + _FINEST_WATCHED)
    return float(max(variance_changes.max(), np.abs(later.mean - earlier.mean).max()))


def _fill(
    groups: Iterator[tuple[holes.Holes, csc_array]],
    Z: HostArray,
    loadings: HostArray,
    scores: HostArray,
) -> HostArray:
    """Write the means of the holes in `groups` to Z, and give the sum of their regressions.

    The sum is weighted, and has a row for each column of the table, as `loadings` has.
    """
    total = np.zeros_like(loadings)
    for group, adder in groups:
        G = group.fill(Z, loadings, scores)
        total += adder @ G.reshape(-1, G.shape[2])
    return total


def _adder(group: holes.Holes, weights: HostArray, width: int) -> csc_array:
    """Make the sparse matrix that adds up values of a group's holes, by column and with weights.

    It has a row for each of the table's `width` columns, and a column for each hole.
    """
    columns = group.columns.ravel()
    entries = np.repeat(weights[group.rows], group.columns.shape[1])
    return csc_array((entries, columns, np.arange(len(columns) + 1)), (width, len(columns)))
