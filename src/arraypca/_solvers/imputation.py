"""PCA of a table with missing cells, by regularised iterative PCA (Josse and Husson, 2012).

Each round fills the holes with their means under a probabilistic PCA, in which a component counts
for less the nearer it is to the noise, and then fits that PCA again. Means vary less than the
values that they stand for, so the covariance of the holes about them is added too, as in the EM
algorithm. Without that, a fifth of the cells missing would shrink a small variance by as much.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

from .._backend import factorisations, linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, HostArray, Space
from .._cached import cached_property
from .._data import Dataset
from .._execute import threads
from .._execute.executor import Executor
from .._execute.finite import not_finite
from .._kernels import reductions
from .._promise import warn
from .._stats import holes
from .._stats.columns import ColumnSums, describe, power_of_two
from .._stats.counts import degrees_of_freedom
from .._stats.standardizer import Standardizer, or_one
from .spectrum import Request, Spectrum

_SPARE_RANK = 10  # components beyond those that are kept, which also help to predict the holes
_SETTLED = 1e-4  # the relative change of a variance in one round
_MOST_ROUNDS = 1000
_RIDGE = 0.25
_WIDEST_WHOLE = 512  # columns, of which every variance is found in the end
_COST_OF_A_LOADING = 500  # multiplications that take as long as one of a hole does in a round
_ORDINARY_SIZES = 2.0**-20, 2.0**30  # whose squares are far inside the range of float32


@dataclass(frozen=True)
class _Covariance:
    """That of the filled rows Z, plus that of the holes. It is p by p, and acts as a product.

    Of the holes' covariance, it has the diagonal, and how the rest acts on the rows of `basis`.
    """

    Z: HostArray
    """Centred, and scaled so that `Z.T @ Z` is their covariance."""
    hole_variances: HostArray
    basis: HostArray
    action: HostArray

    def apply(self, rows: HostArray) -> HostArray:
        inside = rows @ self.basis.T
        outside = rows @ self.action.T - inside @ (self.action @ self.basis.T)
        of_holes = rows * self.hole_variances + inside @ self.action + outside @ self.basis
        tall = len(self.Z) > self.Z.shape[1] and 4 * len(rows) > self.Z.shape[1]
        return of_holes + (rows @ self._of_rows if tall else rows @ self.Z.T @ self.Z)

    @cached_property
    def _of_rows(self) -> HostArray:
        return self.Z.T @ self.Z

    def diagonal(self) -> HostArray:
        twice_counted = (self.action @ self.basis.T) @ self.basis
        of_action = (self.basis * (2 * self.action - twice_counted)).sum(axis=0)
        return linalg.column_squares(self.Z, HOST) + self.hole_variances + of_action

    def improved(self, vectors: HostArray, gain: HostArray) -> tuple[HostArray, HostArray]:
        """The leading eigenpairs in units of `1 / gain`, by two Krylov steps from `vectors`."""
        count, width = vectors.shape
        space = np.eye(width) if 3 * count >= width else vectors
        while len(space) < min(3 * count, width):
            newest = self.apply(space[-count:] * gain) * gain
            space = factorisations.orthonormal_rows(np.concatenate([space, newest]))
        values, mixing = np.linalg.eigh(self.apply(space * gain) * gain @ space.T)
        return np.maximum(values[::-1][:count], 0), mixing.T[::-1][:count] @ space


def has_holes(executor: Executor, data: Dataset, space: Space) -> bool:
    """Whether a row of any weight has a NaN."""
    kernel = reductions.extremes(weighted=data.weights is not None)
    return bool(np.isnan(HOST.put(executor.fold(data, kernel, space)[0])).any())


def imputed(data: Dataset, request: Request, center: bool, standardize: bool) -> Spectrum:
    """For a dense matrix in memory, of which this holds a few copies in float64."""
    values = np.array(HOST.put(data.X), order="C")
    weights = np.ones(len(values)) if data.weights is None else data.weights
    for row, column in np.argwhere(np.isinf(values) & (weights > 0)[:, None])[:1]:
        raise not_finite(data.cell(row, column), np.inf)
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    absent, count, (n, p) = np.isnan(values), data.total_weight, values.shape
    for column in np.flatnonzero(absent.all(axis=0))[:1]:
        raise ValueError(
            f"Every cell of X is missing in {data.column(column)}, so there is nothing to impute "
            "them from. Drop that column."
        )
    start, spreads = _centre_in_place(values, absent, weights, center)
    absent &= spreads > 0  # the holes of a constant column are known

    kept = request.rank if isinstance(request.rank, int) else min(n, p)
    rows = int(weights @ (~absent).mean(axis=1))  # as many complete ones would have these cells
    rank = min(kept + _SPARE_RANK, p, max(min(kept, rows // 2), rows // 3, 1))
    # A model of full rank gives the same answer in any units, so it takes the best conditioned.
    alike = (spreads * or_one(start.unit)).max() / or_one(start.unit)
    units = np.where(spreads > 0, spreads if standardize or rank == p else alike, 1)
    values /= units
    covariance, mean = _iterate(values, absent, weights, rank, min(kept, rank), center)

    offset, dof = mean * units, degrees_of_freedom(count, data.weight_squares)
    squares = np.maximum(covariance.diagonal(), 0) * (spreads > 0) * units**2 * dof
    centred = start.shifted(offset, HOST)
    sums = ColumnSums(centred, count, data.weight_squares, p + 1, np.zeros(p), squares)
    columns = describe(sums, data.home, data.stored_eps, standardize)
    gain = units * or_one(columns.standardizer.gain)
    variances, components = _leading(
        covariance, p if p <= _WIDEST_WHOLE else min(kept + _SPARE_RANK, p), gain
    )
    # A component is fitted to the known cells alone, and so takes in more of their noise.
    known = weights @ ~absent
    excess = covariance.hole_variances * gain**2 @ (1 / known) * (1 - rank / p)
    variances[:rank] = np.maximum(variances[:rank] - excess, variances[rank:].max(initial=0))
    kept = request.count(variances, columns)
    rest = variances[kept:] if len(variances) == p else None
    discarded = columns.total - variances[:kept].sum() if rank < p else variances[kept:].sum()
    errors = np.full(kept, 4 * DOUBLE_EPS * variances[0])
    return Spectrum.clipped(
        columns, variances[:kept], components[:kept], errors, float(discarded), rest=rest
    )


def _centre_in_place(
    values: HostArray, absent: HostArray, weights: HostArray, center: bool
) -> tuple[Standardizer, HostArray]:
    """Leave zeros in the holes. Returns what was done, and the deviations of the known cells."""
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    size, unit, shift = np.maximum(-low, high), None, None
    if size.max() > _ORDINARY_SIZES[1] or size[size > 0].min(initial=1) < _ORDINARY_SIZES[0]:
        unit = power_of_two(size, HOST)
        values /= unit
    values[absent], known = 0, weights @ ~absent
    if center:
        shift = np.where(low == high, low / or_one(unit), weights @ values / known)
        np.subtract(values, shift, out=values, where=~absent)
    return Standardizer(unit, shift), np.sqrt(weights @ np.square(values) / known)


def _iterate(
    Z: HostArray, absent: HostArray, weights: HostArray, rank: int, watched: int, center: bool
) -> tuple[_Covariance, HostArray]:
    """Fill Z until the first `watched` variances settle. Returns its covariance and its mean."""
    p, count = Z.shape[1], weights.sum()
    roots = np.sqrt(weights / degrees_of_freedom(count, weights @ weights))[:, None]
    groups = [(group, _adder(group, weights / count, p)) for group in holes.grouped(absent, rank)]
    workers = threads.useful_threads(_COST_OF_A_LOADING * rank * absent.sum(), multiplies=False)
    missing, mean, ones = weights @ absent / count, np.zeros(p), np.ones(p)

    of_means = linalg.column_squares(Z * roots, HOST) * missing / (1 - missing)
    covariance = _Covariance(Z * roots, of_means, np.zeros((0, p)), np.zeros((0, p)))
    variances, basis = _leading(covariance, rank, ones, tolerance=1e-2)
    for _ in range(_MOST_ROUNDS):
        if not (groups and variances[0] > 0):
            break
        noise, strengths = _regularised(covariance, variances, missing, count)
        loadings = np.ascontiguousarray(basis.T * strengths)
        Z[absent] = 0
        shares = [iter(groups[worker::workers]) for worker in range(workers)]
        action = sum(threads.in_parallel(_fill, shares, Z, loadings, linalg.matmul(Z, loadings)))
        # The sum of the regressions is the holes' covariance times the loadings, over the noise.
        hole_variances = noise * (missing + (action * loadings).sum(axis=1))
        action = (noise * action / strengths).T - basis * hole_variances
        if center:
            Z -= (moved := weights @ Z / count)
            mean += moved
        covariance = _Covariance(Z * roots, hole_variances, basis, action)
        earlier, (variances, basis) = variances, covariance.improved(basis, ones)
        if _have_settled(earlier[:watched], variances[:watched], _SETTLED):
            break
    else:
        warn(
            f"missing='impute' had not converged after {_MOST_ROUNDS} rounds. Drop the columns or "
            "the rows that lack most of their cells, or keep fewer components."
        )
    return covariance, mean


def _fill(
    groups: Iterator[tuple[holes.Holes, csc_array]],
    Z: HostArray,
    loadings: HostArray,
    scores: HostArray,
) -> HostArray:
    """Write the means of these holes to Z. Returns the weighted sum of their regressions."""
    total = np.zeros_like(loadings)
    for group, adder in groups:
        G = group.fill(Z, loadings, scores)
        total += adder @ G.reshape(-1, G.shape[2])
    return total


def _regularised(
    covariance: _Covariance, variances: HostArray, missing: HostArray, count: float
) -> tuple[float, HostArray]:
    """The noise of the model that predicts the holes, and `sqrt(1 - noise / variance)` for each.

    With few rows for its rank, a model could find a direction in which the known cells happen to
    have no variance, and be sure of it. A ridge stops that. It is in proportion to the variance of
    a hole, so it vanishes where the holes really can be predicted.
    """
    rank, width = len(variances), len(missing)
    ridge = _RIDGE * rank / count * covariance.hole_variances.sum() / missing.sum()
    ridge += holes.LEAST_NOISE * variances[0]
    if rank == width:  # for which any noise below the last variance is the same model
        noise = variances[-1] / 2
    else:
        noise = max(covariance.diagonal().sum() - variances.sum(), 0) / (width - rank)
    shares = 1 - (noise + ridge) / (variances + ridge)
    return float(noise + ridge), np.sqrt(np.maximum(shares, 1e-6))  # which are divided by


def _adder(group: holes.Holes, weights: HostArray, width: int) -> csc_array:
    """The matrix that takes something for each hole to its weighted sum for each column."""
    columns = group.columns.ravel()
    entries = np.repeat(weights[group.rows], group.columns.shape[1])
    return csc_array((entries, columns, np.arange(len(columns) + 1)), (width, len(columns)))


def _leading(
    covariance: _Covariance, count: int, gain: HostArray, tolerance: float = _SETTLED / 100
) -> tuple[HostArray, HostArray]:
    start = np.random.default_rng(0).standard_normal((count, len(gain)))
    start[: len(covariance.basis)] = covariance.basis[:count] * gain
    variances, vectors = covariance.improved(factorisations.orthonormal_rows(start), gain)
    for _ in range(_MOST_ROUNDS if 3 * count < len(gain) else 0):
        earlier, (variances, vectors) = variances, covariance.improved(vectors, gain)
        if _have_settled(earlier, variances, tolerance):
            break
    return variances, vectors


def _have_settled(earlier: HostArray, later: HostArray, tolerance: float) -> bool:
    floor = 10 * holes.LEAST_NOISE * later[0]
    return bool((np.abs(later - earlier) <= tolerance * later + floor).all())
