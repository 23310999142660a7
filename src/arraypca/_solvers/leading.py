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

from .._backend import factorisations, linalg
from .._backend.space import HOST, Array, HostArray, Space

# One direction may grow this much beside another in a filter, before rounding would hide the other.
_MOST_GROWTH = 1e-3  # over the eps of the products
_LEAST_RESIDUAL = 1e-14  # of the first value, which is about what float64 products leave
_MOST_SKEW = 1e-11  # of an eigenvector's squared length from 1
_OVERSHOOT = 4  # a filter aims so far below the target, as another round costs several products
_UNLUCKY = 100  # a random row has a share this far below the usual one once in as many tries


class Eigenpairs(NamedTuple):
    """Leading eigenvalues in descending order, and their eigenvectors as rows."""

    values: HostArray
    vectors: Array
    """At least those that were wanted. Any others are a start for a later search."""
    errors: HostArray
    """How far each wanted value may be from the matrix's own. Its length is their number."""


@dataclass(frozen=True)
class Goal:
    """What an iteration is to find, and the work that it may spend on that."""

    count: int
    width: int
    """The rows in the block. Those beyond `count` speed the others up."""
    tolerance: float
    """The largest residual, over the last wanted value."""
    patience: float
    """It gives up as soon as more than so many products seem to be needed."""
    round_cost: float
    """The time that a round takes apart from its filter, in products."""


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
        space = Space.of(matrix)

        def apply(rows: Array) -> Array:
            return linalg.matmul(rows, matrix)

        return Symmetric(apply, matrix.shape[0], trace, space, space.eps)


def from_random_start(matrix: Symmetric, goal: Goal, seed: int) -> Eigenpairs | None:
    """Find the leading eigenpairs, or return None if the spectrum is too flat or too steep."""
    if not matrix.trace > 0:
        return None
    rows = matrix.space.random(goal.width, matrix.size, seed=seed)
    for _ in range(2):
        rows = matrix.apply(rows) / float(matrix.trace)
    # A larger value that is hiding leaves a residual of only its share in the rows.
    hiding = _UNLUCKY * math.sqrt(matrix.size)
    return _iterate(matrix, rows, goal, used=2, hiding=hiding)


def from_earlier_answer(matrix: Array, trace: float, start: Array, goal: Goal) -> Eigenpairs | None:
    """Find the leading eigenpairs from rows near them, or return None if that cannot be proved."""
    symmetric = Symmetric.of(matrix, trace)
    space, size = symmetric.space, symmetric.size
    rows = space.put(start[: min(goal.width, start.shape[0]), :])
    if missing := goal.width - rows.shape[0]:
        rows = space.xp.concat([rows, symmetric.apply(space.random(missing, size))])
    if not trace > 0 or (found := _iterate(symmetric, rows, goal, used=0, hiding=1)) is None:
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


@dataclass(frozen=True)
class _Look:
    """An orthonormal basis, its product with the matrix, and what they show of the spectrum."""

    basis: Array
    image: Array
    projection: Array
    """The matrix within the basis."""
    outside: Array
    """The part of the image that is outside the basis."""
    values: HostArray
    """The variance along each row, in descending order."""
    residuals: HostArray
    """The lengths of the rows of `outside`, in that order."""

    @staticmethod
    def at(basis: Array, matrix: Symmetric) -> "_Look":
        image = matrix.apply(basis)
        projection = linalg.matmul(image, basis.T)
        outside = image - linalg.matmul(projection, basis)
        squares = HOST.put(linalg.row_squares(outside, matrix.space))
        values = HOST.put(linalg.diagonal(projection))
        order = np.argsort(-values)
        return _Look(basis, image, projection, outside, values[order], np.sqrt(squares[order]))

    def rotated(self, space: Space) -> "_Look":
        """Turn the basis into the best eigenvectors that it spans. Only the image stays behind."""
        symmetric = linalg.weighted_sum((0.5, self.projection), (0.5, self.projection.T))
        values, rotation = factorisations.eigenpairs(symmetric)
        rotation = linalg.contiguous(rotation)
        outside = linalg.matmul(rotation, self.outside)
        residuals = np.sqrt(HOST.put(linalg.row_squares(outside, space)))
        basis = linalg.matmul(rotation, self.basis)
        return replace(self, basis=basis, outside=outside, values=values, residuals=residuals)

    @property
    def cut(self) -> float:
        """The value up to which a filter damps. The block is taken to hold all that is above it."""
        return float(max(self.values[-1], _LEAST_RESIDUAL * self.values[0]))

    def rate(self, value: float) -> float:
        """Give the log of the factor by which each degree of a filter makes this value grow."""
        return math.acosh(max(2 * value / self.cut - 1, 1))


def _iterate(
    matrix: Symmetric, rows: Array, goal: Goal, used: int, hiding: float
) -> Eigenpairs | None:
    """Filter `rows`, which have had `used` products, until they converge or patience runs out.

    A hidden direction may start with a share of only 1 / `hiding` in them.
    """
    count, space, spent = goal.count, matrix.space, 0.0
    while True:
        look = _Look.at(factorisations.roughly_orthonormal_rows(rows), matrix)
        if not (np.isfinite(look.residuals).all() and look.values[0] > 0):
            return None
        slowest = look.rate(look.values[count - 1])
        searched = used * slowest >= math.log(hiding)
        doubt = 1 if searched else hiding
        aim = _aim(look.values[:count], matrix, goal)
        basis, image = look.basis, look.image
        if doubt * look.residuals[:count].max() <= aim / 2:
            look = look.rotated(space)
            skew = np.abs(HOST.put(linalg.row_squares(look.basis, space))[:count] - 1)
            if doubt * look.residuals[:count].max() <= aim and skew.max() <= _MOST_SKEW:
                is_random = searched and hiding > 1
                errors = _errors(look, count) if is_random else doubt * look.residuals[:count]
                return Eigenpairs(look.values, look.basis, errors + skew * abs(look.values[:count]))
            basis = look.basis
            image = look.outside + space.put(look.values)[:, None] * basis
        if not slowest:
            return None

        excess = max(look.residuals[:count].max() / aim, 1)
        needed = max(math.log(2 * _OVERSHOOT * excess), math.log(hiding) - used * slowest) / slowest
        fastest = look.rate(look.values[0] + look.residuals.max())
        longest = max(int(math.log(_MOST_GROWTH / matrix.eps) / fastest), 1)
        foreseen = needed + math.ceil(needed / longest) * goal.round_cost
        if foreseen > goal.patience or spent > 2 * goal.patience:
            return None
        # Early on, the cut is too low for a long filter to pay.
        degree = min(math.ceil(needed), longest, 2 * used if hiding > 1 else longest)
        rows = _filtered(matrix, basis, image, look.cut, degree)
        used += degree
        spent += degree + goal.round_cost


def _aim(values: HostArray, matrix: Symmetric, goal: Goal) -> float:
    """Give the largest residual that leaves these values, and the sum of the others, accurate."""
    others = (matrix.trace - values.sum()) / len(values) if len(values) < matrix.size else math.inf
    return float(max(goal.tolerance * min(values[-1], others), _LEAST_RESIDUAL * values[0]))


def _errors(look: _Look, count: int) -> HostArray:
    """Bound each value's error: by its residual, or by the residuals' squares over its gap.

    The gap is to the values outside the block, which are taken to reach halfway from the cut.
    """
    residuals = look.residuals[:count]
    gaps = np.maximum(look.values[:count] - look.cut, look.cut * 1e-16) / 2
    return np.minimum(residuals, (residuals @ residuals) / gaps)


def _filtered(matrix: Symmetric, basis: Array, image: Array, cut: float, degree: int) -> Array:
    """Multiply `basis` by the polynomial that is within 1 up to `cut`, and then grows fastest."""
    previous, current = basis, linalg.weighted_sum((2 / cut, image), (-1, basis))
    for _ in range(degree - 1):
        terms = (4 / cut, matrix.apply(current)), (-2, current), (-1, previous)
        previous, current = current, linalg.weighted_sum(*terms)
    return current
