"""The leading eigenpairs of a positive semi-definite matrix, from products with it alone.

It is subspace iteration with Chebyshev filters (Zhou, Saad, Tiago and Chelikowsky, 2006). Each
round multiplies a block of rows by a polynomial of the matrix, and makes them orthonormal in order.
Rows then converge in order, so only the last round needs an `eigh`, of the block's width.

Small residuals show that some eigenpairs were found, but not that they are the leading ones. From a
random start, the filters must have been long enough to bring out any larger value. From an earlier
answer, to which a new direction can be quite orthogonal, a Cholesky factorisation proves it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.space import Array, HostArray, Space
from ..._cached import cached_property

# In a filter, one direction may outgrow another by this over the eps of the products. Any more, and
# rounding would hide the other.
_MOST_GROWTH = 1e-3
# The least residual to aim for, over the first value. It is about what float64 products leave.
_LEAST_RESIDUAL = 1e-14
# The most by which an eigenvector's squared length may differ from 1.
_MOST_SKEW = 1e-11
# The skew that is allowed in a basis that will be filtered again.
_PASSING_SKEW = 1e-7
# A filter aims this many times below the target, as another round costs several products.
_OVERSHOOT = 4
# A random row's share of a direction is this many times below the usual once in as many tries.
_UNLUCKY = 100


class Eigenpairs(NamedTuple):
    """Leading eigenvalues in descending order, and their eigenvectors as rows."""

    values: HostArray
    vectors: Array
    """At least the wanted eigenvectors. Any further rows are a start for a later search."""
    errors: HostArray
    """How far each wanted value may be from the true one. There is one for each wanted pair."""


@dataclass(frozen=True)
class Goal:
    """What an iteration is to find, and the work that it may spend on that."""

    count: int
    """The number of eigenpairs that are wanted."""
    width: int
    """The rows in the block. Those beyond `count` speed the others up."""
    tolerance: float
    """The largest residual, over the last wanted value."""
    patience: float
    """The iteration gives up as soon as more than so many products seem to be needed."""
    round_cost: float
    """The time that a round takes apart from its filter, in products."""
    least: float = 0
    """If the last wanted value seems below this, it stops with errors as large as the first."""


class Symmetric(NamedTuple):
    """A positive semi-definite matrix, as a function from `rows` to `rows @ matrix`."""

    apply: Callable[[Array], Array]
    size: int
    trace: float
    space: Space
    """The float64 space of the rows."""
    eps: float
    """The precision of the products."""

    @staticmethod
    def of(matrix: Array, trace: float) -> "Symmetric":
        """Wrap a matrix that is held in memory."""
        space = Space.of(matrix)

        def apply(rows: Array) -> Array:
            return linalg.matmul(rows, matrix)

        return Symmetric(apply, matrix.shape[0], trace, space, space.eps)


def block_width(count: int) -> int:
    """Choose the rows in a block for `count` eigenpairs: half as many again, and at least 24 more.

    The number is rounded up to a multiple of 32, which suits a GPU.
    """
    return 32 * math.ceil((count + max(count // 2, 24)) / 32)


def from_random_start(matrix: Symmetric, goal: Goal, seed: int) -> Eigenpairs | None:
    """Find the leading eigenpairs, or return None if the spectrum is too flat or too steep."""
    if not matrix.trace > 0:
        return None
    start = matrix.space.random(goal.width, matrix.size, seed=seed)
    first_image = matrix.apply(start) / float(matrix.trace)
    look = _Look.after(matrix.apply(first_image) / float(matrix.trace), matrix)
    used = 2
    # Two products in a row can push the last wanted direction under the rounding of the first.
    first, last = look.values[look.order[[0, goal.count - 1]]]
    if not last > first * math.sqrt(matrix.space.eps / _MOST_GROWTH):
        look = _Look.after(first_image, matrix)
        used = 1
    # A larger value that is hiding leaves a residual of only its share in the rows.
    return _iterate(matrix, look, goal, used, hiding=_UNLUCKY * math.sqrt(matrix.size))


def from_earlier_answer(matrix: Array, trace: float, start: Array, goal: Goal) -> Eigenpairs | None:
    """Find the leading eigenpairs from rows near them, or return None if that cannot be proved."""
    symmetric = Symmetric.of(matrix, trace)
    space = symmetric.space
    size = symmetric.size
    rows = space.put(start[: min(goal.width, start.shape[0]), :])
    if missing := goal.width - rows.shape[0]:
        rows = space.xp.concat([rows, symmetric.apply(space.random(missing, size))])
    found = _iterate(
        symmetric, _Look.after(1 * rows, symmetric, is_last=True), goal, used=0, hiding=1
    )
    if found is None:
        return None

    # No other eigenvalue is above the last wanted one, by more than the margin, if the wanted
    # pairs' part of the matrix can be taken out to leave less than that.
    values, vectors = found.values[: goal.count], found.vectors[: goal.count, :]
    margin = max(goal.tolerance * values[-1], _LEAST_RESIDUAL * values[0])
    slack = linalg.matmul(vectors.T * space.put(values), vectors)
    slack -= matrix
    slack = linalg.add_to_diagonal(slack, float(values[-1] + margin))
    if not factorisations.is_positive_definite(slack):
        return None
    errors = found.errors.copy()
    errors[-1] += margin
    return found._replace(errors=errors)


def confirmed(matrix: Symmetric, basis: Array, count: int) -> Eigenpairs:
    """Give the first `count` eigenpairs within a `basis` from a nearby matrix, with their errors.

    That takes one product. The two matrices must differ by far less than the gap from the last
    wanted value to the last of the `basis`, so that nothing can have come in from outside it.
    """
    look = _Look.at(basis, matrix).rotated()
    return look.eigenpairs(_squared_errors(look, count))


@dataclass(frozen=True)
class _Look:
    """An orthonormal basis, its product with the matrix, and what they show of the spectrum."""

    basis: Array
    image: Array
    projection: Array
    """The matrix within the basis. It is None once that is diagonal."""
    outside: Array
    """The part of the image that is outside the basis."""
    values: HostArray
    """The variance along each row. Rows converge in order, so these descend, or nearly."""
    residuals: HostArray
    """The lengths of the rows of `outside`."""

    @staticmethod
    def at(basis: Array, matrix: Symmetric) -> "_Look":
        """Multiply an orthonormal basis by the matrix, and find its values and residuals."""
        image = matrix.apply(basis)
        projection = linalg.matmul(image, basis.T)
        outside = linalg.weighted_sum((1, image), (-1, linalg.matmul(projection, basis)))
        values, squares = linalg.diagonal_and_squares(projection, outside)
        return _Look(basis, image, projection, outside, values, np.sqrt(squares))

    @staticmethod
    def after(rows: Array, matrix: Symmetric, is_last: bool = False) -> "_Look":
        """Make the rows orthonormal, multiply them by the matrix, and find values and residuals.

        The rows are only roughly orthonormal, unless `is_last` says that this may be the last
        round.
        """
        skew = _MOST_SKEW / 10 if is_last else _PASSING_SKEW
        return _Look.at(factorisations.roughly_orthonormal_rows(rows, skew), matrix)

    def rotated(self) -> "_Look":
        """Turn the basis into the best eigenvectors that it spans. The image is left out."""
        values, rotation = factorisations.eigenpairs(self.projection)
        basis, outside = linalg.matmul(rotation, self.basis), linalg.matmul(rotation, self.outside)
        return _Look(basis, None, None, outside, values, _lengths(outside))

    def with_image(self) -> "_Look":
        """Give a rotated basis its image back, with no product."""
        values = Space.of(self.basis).put(self.values)
        return replace(self, image=self.outside + values[:, None] * self.basis)

    def eigenpairs(self, errors: HostArray) -> Eigenpairs:
        """Give the values and the basis as `Eigenpairs`, with one wanted pair for each error.

        Each error is increased by what its vector's length is off by.
        """
        count = len(errors)
        return Eigenpairs(self.values, self.basis, errors + abs(self.skews * self.values)[:count])

    @cached_property
    def skews(self) -> HostArray:
        """How far each row's squared length is from 1, as the basis is only roughly orthonormal."""
        return np.abs(_lengths(self.basis) ** 2 - 1)

    @cached_property
    def order(self) -> HostArray:
        """The indices that sort the rows by descending value."""
        return np.argsort(-self.values, kind="stable")

    @cached_property
    def cut(self) -> float:
        """The value up to which a filter damps. The block is taken to hold all that is above it."""
        return float(max(self.values.min(), _LEAST_RESIDUAL * self.values.max()))

    def worst_residual(self, count: int) -> float:
        """Give the largest residual among the `count` rows that have the largest values."""
        return float(self.residuals[self.order[:count]].max())

    def rate(self, value: float) -> float:
        """Give the log of the factor by which each degree of a filter makes this value grow."""
        return math.acosh(max(2 * value / self.cut - 1, 1))


def _iterate(
    matrix: Symmetric, look: _Look, goal: Goal, used: int, hiding: float
) -> Eigenpairs | None:
    """Filter a basis until its leading eigenpairs converge, or give None if that is too slow.

    The basis has had `used` products already. A direction that it has missed so far may start with
    a share of only 1 / `hiding` in its rows.
    """
    count = goal.count
    spent = 0.0
    while True:
        wanted = look.values[look.order[:count]]
        if not (np.isfinite(look.residuals).all() and wanted[0] > 0):
            return None
        if wanted[-1] < goal.least:
            return Eigenpairs(look.values[look.order], look.basis, np.full(count, wanted[0]))

        slowest_rate = look.rate(wanted[-1])
        aim = _aim(wanted, matrix, goal)
        unsearched = math.log(hiding) - used * slowest_rate
        doubt = hiding if unsearched > 0 else 1
        if doubt * look.worst_residual(count) <= aim / 2:
            if look.skews.max() > _MOST_SKEW / 10:  # as it was not expected to be the last
                look = _Look.after(look.basis, matrix, is_last=True)
            look = look.rotated()
            if doubt * look.worst_residual(count) <= aim and look.skews.max() <= _MOST_SKEW:
                if hiding > doubt:  # the search has shown that there is a gap
                    return look.eigenpairs(_squared_errors(look, count))
                return look.eigenpairs(doubt * look.residuals[:count])
            look = look.with_image()
        if not slowest_rate:
            return None

        excess = max(look.worst_residual(count) / aim, 1)
        needed = max(math.log(2 * _OVERSHOOT * excess), unsearched) / slowest_rate
        locked, longest = _locking(look, needed, aim, matrix.eps)
        foreseen = needed + math.ceil(needed / longest) * goal.round_cost
        if foreseen > goal.patience or spent + foreseen > 2 * goal.patience:
            return None
        # Soon after a random start, the cut is too low for a long filter to pay.
        degree = min(math.ceil(needed), longest, 2 * used if hiding > 1 else longest)
        look = _Look.after(_filtered(matrix, look, locked, degree), matrix, degree >= needed)
        used += degree
        spent += degree + goal.round_cost


def _aim(values: HostArray, matrix: Symmetric, goal: Goal) -> float:
    """Give the largest residual that leaves these values, and the sum of the others, accurate."""
    others = (matrix.trace - values.sum()) / len(values) if len(values) < matrix.size else math.inf
    return float(max(goal.tolerance * min(values[-1], others), _LEAST_RESIDUAL * values[0]))


def _locking(look: _Look, needed: float, aim: float, eps: float) -> tuple[int, int]:
    """Count the leading rows to leave out of a filter, and give the highest degree it may have.

    `needed` is the total degree that convergence seems to need, and `aim` the residual to reach.

    The largest value in a filter limits its degree. Leaving out rows that have converged takes two
    more thin products at each step, so it is done only where it saves several rounds.
    """

    def longest(locked: int) -> int:
        """Give the highest safe degree of a filter that leaves out the first `locked` rows."""
        fastest = look.rate(look.values[locked:].max() + look.residuals[locked:].max())
        return max(int(math.log(_MOST_GROWTH / eps) / max(fastest, 0.1)), 1)

    converged = int(np.argmin(look.residuals <= aim / _OVERSHOOT))
    pays = needed > 2 * longest(0) and longest(converged) >= 2 * longest(0)
    return (converged, longest(converged)) if pays else (0, longest(0))


def _filtered(matrix: Symmetric, look: _Look, locked: int, degree: int) -> Array:
    """Multiply the basis by a Chebyshev polynomial of the matrix that damps values up to the cut.

    The first `locked` rows stay as they are, and are taken out of the matrix.
    """

    def apply(rows: Array) -> Array:
        if locked:
            fixed = look.basis[:locked, :]
            rows = rows - linalg.matmul(linalg.matmul(rows, fixed.T), fixed)
        return matrix.apply(rows)

    previous = look.basis[locked:, :]
    image = look.image[locked:, :]
    current = linalg.weighted_sum((2 / look.cut, image), (-1, previous))
    for _ in range(degree - 1):
        terms = (4 / look.cut, apply(current)), (-2, current), (-1, previous)
        previous, current = current, linalg.weighted_sum(*terms)
    return matrix.space.xp.concat([look.basis[:locked, :], current]) if locked else current


def _squared_errors(look: _Look, count: int) -> HostArray:
    """Bound the errors of a rotated basis's values by their squared residuals over their gaps.

    The values outside the block are taken to reach halfway from the cut to each. Values that are
    closer together than these errors can each be off by their sum.
    """
    values, residuals = look.values[:count], look.residuals[:count]
    gaps = np.maximum((values - look.cut) / 2, residuals + np.finfo(float).tiny)
    own = residuals * (residuals / gaps)
    reach = 2 * own.sum()
    running = np.concatenate([[0], np.cumsum(own)])
    first = np.searchsorted(-values, -values - reach)
    stop = np.searchsorted(-values, -values + reach, "right")
    return np.maximum(running[stop] - running[first], own)


def _lengths(rows: Array) -> HostArray:
    return np.sqrt(linalg.host_row_squares(rows))
