"""The leading eigenpairs of a positive semi-definite matrix, from products with it alone.

It is subspace iteration with Chebyshev filters (Zhou, Saad, Tiago and Chelikowsky, 2006). Each
round multiplies a block of rows by a polynomial of the matrix, and makes them orthonormal in order.
Rows then converge in order, so only the last round needs an `eigh`, of the block's width. The
polynomial is the filter. It stays within 1 in size up to the cut, which is about the block's
smallest value, and grows fast above it. Each degree of it takes one product.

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
_MOST_LENGTH_ERROR = 1e-11
# How far from orthonormal a basis may be, if it will be filtered again.
_PASSING_SKEW = 1e-7
# A filter aims this many times below the target, as another round costs several products.
_OVERSHOOT = 4
# A filter's degree is chosen as if its rate were at least this. That caps it at about 300 in
# float64, where a flat spectrum would otherwise leave it unlimited.
_SLOWEST_RATE = 0.1
# A random row's share of a direction is this many times below the usual once in as many tries.
_UNLUCKY = 100


class Eigenpairs(NamedTuple):
    """Leading eigenvalues in descending order, and their eigenvectors as rows."""

    values: HostArray
    vectors: Array
    """At least the wanted eigenvectors. Any further rows are a start for a later search."""
    errors: HostArray
    """How far each wanted value may be from the true one. There is one for each wanted pair."""

    @staticmethod
    def exact(values: HostArray, vectors: Array, n_wanted: int) -> "Eigenpairs":
        """Wrap a direct method's eigenpairs, with errors of zero for the first `n_wanted`."""
        return Eigenpairs(values, vectors, np.zeros(n_wanted))

    @property
    def n_wanted(self) -> int:
        """The number of leading pairs that were asked for. There may be more values and vectors."""
        return len(self.errors)


@dataclass(frozen=True)
class Goal:
    """What an iteration is to find, and the work that it may spend on that."""

    count: int
    """The number of eigenpairs that are wanted."""
    width: int
    """The rows in the block. Those beyond `count` speed the others up."""
    tolerance: float
    """The largest residual that is accepted, as a share of the last wanted eigenvalue."""
    patience: float
    """The iteration gives up once over this many further products seem to be needed, or over twice
    as many in all."""
    round_cost: float
    """The time that a round takes apart from its filter, in products."""
    least_variance: float = 0
    """If the last wanted value seems to be below this, the iteration stops at once, and gives
    errors as large as the first value."""


class Symmetric(NamedTuple):
    """A positive semi-definite matrix, as a function from `rows` to `rows @ matrix`."""

    apply: Callable[[Array], Array]
    size: int
    trace: float
    space: Space
    """The float64 space of the rows."""
    eps: float
    """The machine epsilon of the products."""

    @staticmethod
    def of(matrix: Array, trace: float) -> "Symmetric":
        """Wrap a float64 matrix that is held in memory, and whose `trace` is known."""
        space = Space.of(matrix)

        def apply(rows: Array) -> Array:
            return linalg.matmul(rows, matrix)

        return Symmetric(apply, matrix.shape[0], trace, space, space.eps)


def subspace_width(count: int) -> int:
    """Choose how many vectors a subspace iteration multiplies, to find `count` eigenpairs.

    It is half as many again and at least 24 more, rounded up to a multiple of 32 to suit a GPU.
    More vectors converge in fewer products, but make each one slower.
    """
    return 32 * math.ceil((count + max(count // 2, 24)) / 32)


def from_random_start(matrix: Symmetric, goal: Goal, seed: int) -> Eigenpairs | None:
    """Find the leading eigenpairs that `goal` asks for, by subspace iteration from random rows.

    It gives None if that would take more products than the goal allows, as on a very flat or very
    steep spectrum, or if the matrix is zero. The result has `goal.width` pairs, which must be at
    most the matrix's size, and errors for the first `goal.count`. If the last of those seems below
    `goal.least_variance`, it stops early, with errors as large as the first value.
    """
    if not matrix.trace > 0:
        return None
    start = matrix.space.random(goal.width, matrix.size, seed=seed)
    first_image = matrix.apply(start) / float(matrix.trace)
    subspace = _Subspace.spanned_by(matrix.apply(first_image) / float(matrix.trace), matrix)
    n_products = 2
    # Two products in a row can push the last wanted direction under the rounding of the first.
    first, last = subspace.values[subspace.order[[0, goal.count - 1]]]
    if not last > first * math.sqrt(matrix.space.eps / _MOST_GROWTH):
        subspace = _Subspace.spanned_by(first_image, matrix)
        n_products = 1
    # A larger value that was missed leaves a residual of only its share in the rows.
    return _iterate(matrix, subspace, goal, n_products, handicap=_UNLUCKY * math.sqrt(matrix.size))


def from_earlier_answer(matrix: Array, trace: float, start: Array, goal: Goal) -> Eigenpairs | None:
    """Find the leading eigenpairs that `goal` asks for, by subspace iteration from `start`.

    `start` holds approximate eigenvectors as rows, and `trace` is the matrix's. It gives None if
    the iteration is too slow, or if a Cholesky factorisation cannot prove that no larger eigenvalue
    was missed. `start` is cut to `goal.width` rows, or filled up with random ones. The result has
    that many pairs, and errors for the first `goal.count`. Those are as large as the first value if
    the iteration stopped early, for `goal.least_variance`.
    """
    symmetric = Symmetric.of(matrix, trace)
    space = symmetric.space
    size = symmetric.size
    rows = space.put(start[: min(goal.width, start.shape[0]), :])
    if missing := goal.width - rows.shape[0]:
        rows = space.xp.concat([rows, symmetric.apply(space.random(missing, size))])
    found = _iterate(
        symmetric,
        _Subspace.spanned_by(1 * rows, symmetric, is_last=True),
        goal,
        n_products=0,
        handicap=1,
    )
    if found is None:
        return None

    # No other eigenvalue is above the last wanted one, by more than the margin, if the wanted
    # pairs' part of the matrix can be taken out to leave less than that.
    values, vectors = found.values[: goal.count], found.vectors[: goal.count, :]
    margin = max(goal.tolerance * values[-1], _LEAST_RESIDUAL * values[0])
    difference = linalg.matmul(vectors.T * space.put(values), vectors)
    difference -= matrix
    difference = linalg.add_to_diagonal(difference, float(values[-1] + margin))
    if not factorisations.is_positive_definite(difference):
        return None
    errors = found.errors.copy()
    errors[-1] += margin
    return found._replace(errors=errors)


def within_basis(matrix: Symmetric, basis: Array, count: int) -> Eigenpairs:
    """Give the best eigenpairs in the span of `basis`, with errors for the first `count`.

    `basis` holds a nearby matrix's leading eigenvectors as orthonormal rows, and the result has a
    pair for each row. It takes one product. The two matrices must differ by far less than the gap
    from the last wanted value to the last of the `basis`, so that no larger value lies outside it.
    """
    subspace = _Subspace.of(basis, matrix).rotated()
    return subspace.eigenpairs(_squared_errors(subspace, count))


@dataclass(frozen=True)
class _Subspace:
    """One state of the iteration: an orthonormal basis, and its product with the matrix."""

    basis: Array
    image: Array
    """`basis @ matrix`. It is None after `rotated`, until `with_image`."""
    projection: Array
    """`basis @ matrix @ basis.T`. It is None after `rotated`, which makes it diagonal."""
    outside: Array
    """The part of the image that is outside the basis."""
    values: HostArray
    """The variance along each row. Rows converge in order, so these descend, or nearly."""
    residuals: HostArray
    """The lengths of the rows of `outside`."""

    @staticmethod
    def of(basis: Array, matrix: Symmetric) -> "_Subspace":
        """Multiply the orthonormal rows of `basis` by the matrix, and give the resulting state.

        That includes the variance along each row, and the length of the part of its product that
        lies outside the basis.
        """
        image = matrix.apply(basis)
        projection = linalg.matmul(image, basis.T)
        outside = linalg.weighted_sum((1, image), (-1, linalg.matmul(projection, basis)))
        values, squares = linalg.diagonal_and_squares(projection, outside)
        return _Subspace(basis, image, projection, outside, values, np.sqrt(squares))

    @staticmethod
    def spanned_by(rows: Array, matrix: Symmetric, is_last: bool = False) -> "_Subspace":
        """Make `rows` orthonormal, multiply them by the matrix, and give the resulting state.

        The rows are orthonormal only to about 1e-7, or to 1e-12 if `is_last` says that this may be
        the iteration's last round. `rows` may be overwritten.
        """
        skew = _MOST_LENGTH_ERROR / 10 if is_last else _PASSING_SKEW
        return _Subspace.of(factorisations.roughly_orthonormal_rows(rows, skew), matrix)

    def rotated(self) -> "_Subspace":
        """Give a state whose basis is the best eigenvectors that this one spans, in order.

        It takes no product. The result's `image` and `projection` are None, so it cannot be rotated
        again, and needs `with_image` before it is filtered.
        """
        values, rotation = factorisations.eigenpairs(self.projection)
        basis, outside = linalg.matmul(rotation, self.basis), linalg.matmul(rotation, self.outside)
        return _Subspace(basis, None, None, outside, values, _lengths(outside))

    def with_image(self) -> "_Subspace":
        """Give a copy of a `rotated` state with `basis @ matrix` rebuilt, without a product."""
        values = Space.of(self.basis).put(self.values)
        return replace(self, image=self.outside + values[:, None] * self.basis)

    def eigenpairs(self, errors: HostArray) -> Eigenpairs:
        """Give a `rotated` state's values and basis as `Eigenpairs`.

        `errors` bound the errors of the wanted values, which come first. Each is increased by the
        error that comes from its vector's length not being exactly 1.
        """
        count = len(errors)
        return Eigenpairs(
            self.values, self.basis, errors + abs(self.length_errors * self.values)[:count]
        )

    @cached_property
    def length_errors(self) -> HostArray:
        """How far each row's squared length is from 1, as the basis is only roughly orthonormal."""
        return np.abs(_lengths(self.basis) ** 2 - 1)

    @cached_property
    def order(self) -> HostArray:
        """The indices that sort the rows by descending value."""
        return np.argsort(-self.values, kind="stable")

    @cached_property
    def cut(self) -> float:
        """The eigenvalue below which a filter damps: the rows' least variance, kept above 0."""
        return float(max(self.values.min(), _LEAST_RESIDUAL * self.values.max()))

    def worst_residual(self, count: int) -> float:
        """Give the largest residual among the `count` rows that have the largest values."""
        return float(self.residuals[self.order[:count]].max())

    def rate(self, value: float) -> float:
        """Give the log of the growth of an eigenvector with this eigenvalue, per filter degree.

        It is 0 for a value at or below `cut`, the least variance along the basis's rows.
        """
        return math.acosh(max(2 * value / self.cut - 1, 1))


def _iterate(
    matrix: Symmetric, subspace: _Subspace, goal: Goal, n_products: int, handicap: float
) -> Eigenpairs | None:
    """Run subspace iteration from `subspace`, until the eigenpairs that `goal` wants converge.

    Each round applies a Chebyshev polynomial of the matrix. It gives None if that would exceed the
    goal's patience or cannot progress. If the last wanted value seems below `goal.least_variance`,
    it stops early with errors as large as the first value.

    The basis has been multiplied `n_products` times already. A leading eigenvector may have begun
    with a share of only 1 / `handicap` in the rows, and must be given time to grow. A `handicap` of
    1 leaves it to the caller to prove that none was missed.
    """
    count = goal.count
    is_random_start = handicap > 1
    spent = 0.0  # in products, with the other work of the rounds
    while True:
        wanted = subspace.values[subspace.order[:count]]
        if not (np.isfinite(subspace.residuals).all() and wanted[0] > 0):
            return None
        if wanted[-1] < goal.least_variance:
            # These errors fail the promise. The basis is only a later start, so it is not sorted.
            return Eigenpairs(
                subspace.values[subspace.order], subspace.basis, np.full(count, wanted[0])
            )

        slowest_rate = subspace.rate(wanted[-1])
        residual_limit = _residual_limit(wanted, matrix, goal)
        # The log of the growth that a missed direction still needs, before it would show itself.
        growth_to_go = math.log(handicap) - n_products * slowest_rate
        may_have_missed_one = growth_to_go > 0
        inflation = handicap if may_have_missed_one else 1  # of the residuals, to allow for that
        # Rotating takes an `eigh` and mixes the residuals, so it waits for half the limit.
        if inflation * subspace.worst_residual(count) <= residual_limit / 2:
            subspace = _as_eigenvectors(subspace, matrix)
            if _has_converged(subspace, count, inflation, residual_limit):
                if is_random_start and not may_have_missed_one:  # so the gap is known
                    return subspace.eigenpairs(_squared_errors(subspace, count))
                return subspace.eigenpairs(inflation * subspace.residuals[:count])
            subspace = subspace.with_image()
        if not slowest_rate:
            return None

        excess = subspace.worst_residual(count) / residual_limit
        degree_to_go = _degree_to_go(excess, growth_to_go, slowest_rate)
        locked, highest_degree = _choose_locking(subspace, degree_to_go, residual_limit, matrix.eps)
        if _exceeds_patience(goal, spent, degree_to_go, highest_degree):
            return None
        degree = min(math.ceil(degree_to_go), highest_degree)
        if is_random_start:  # soon after which the cut is too low for a long filter to pay
            degree = min(degree, 2 * n_products)
        is_last = degree >= degree_to_go
        subspace = _Subspace.spanned_by(
            _filtered(matrix, subspace, locked, degree), matrix, is_last
        )
        n_products += degree
        spent += degree + goal.round_cost


def _degree_to_go(excess: float, growth_to_go: float, slowest_rate: float) -> float:
    """Estimate the sum of the degrees of all the filters that the iteration still needs.

    They must shrink the worst residual, which is `excess` times its limit, to well below that
    limit. They must also grow a missed eigenvector by the factor `exp(growth_to_go)`. Each degree
    gains the factor `exp(slowest_rate)`, and that rate must be above 0.
    """
    growth_to_converge = math.log(2 * _OVERSHOOT * max(excess, 1))
    return max(growth_to_converge, growth_to_go) / slowest_rate


def _exceeds_patience(goal: Goal, spent: float, degree_to_go: float, highest_degree: int) -> bool:
    """Tell whether an iteration that has `spent` the time of so many products should give up.

    It still needs filters whose degrees add up to `degree_to_go`, in rounds of at most
    `highest_degree` each. Those may take the goal's patience, and all the work twice that.
    """
    foreseen = degree_to_go + math.ceil(degree_to_go / highest_degree) * goal.round_cost
    return foreseen > goal.patience or spent + foreseen > 2 * goal.patience


def _has_converged(
    subspace: _Subspace, count: int, inflation: float, residual_limit: float
) -> bool:
    """Tell whether the first `count` rows of a `rotated` subspace will do as eigenvectors.

    Their residuals, times `inflation`, must be within `residual_limit`. Every row's squared length
    must also be within 1e-11 of 1.
    """
    is_close = inflation * subspace.worst_residual(count) <= residual_limit
    return bool(is_close and subspace.length_errors.max() <= _MOST_LENGTH_ERROR)


def _as_eigenvectors(subspace: _Subspace, matrix: Symmetric) -> _Subspace:
    """Rotate a basis into the best eigenvectors that it spans. The result has no `image`.

    If the basis is only roughly orthonormal, that is mended first, which takes one more product.
    """
    if subspace.length_errors.max() > _MOST_LENGTH_ERROR / 10:
        subspace = _Subspace.spanned_by(subspace.basis, matrix, is_last=True)
    return subspace.rotated()


def _residual_limit(values: HostArray, matrix: Symmetric, goal: Goal) -> float:
    """Give the length of residual at which the wanted eigenvalues, `values`, have converged.

    It is the goal's tolerance times the last of them, or times the sum of all the other eigenvalues
    over `len(values)` if that is less. It is at least 1e-14 of the first, as rounding leaves that.
    """
    others = (matrix.trace - values.sum()) / len(values) if len(values) < matrix.size else math.inf
    return float(max(goal.tolerance * min(values[-1], others), _LEAST_RESIDUAL * values[0]))


def _choose_locking(
    subspace: _Subspace, degree_to_go: float, residual_limit: float, eps: float
) -> tuple[int, int]:
    """Choose how many converged leading rows to hold fixed in the next polynomial filter.

    It gives that number, which may be 0, and the highest degree that the filter may then have.
    `degree_to_go` is the total degree that convergence seems to need, `residual_limit` is the
    residual to reach, and `eps` is the machine epsilon of the products.

    The largest value in a filter limits its degree, as its growth would drown the others in
    rounding. Holding rows fixed takes two more thin products at each step, so it is done only where
    it saves several rounds.
    """

    def highest_degree(locked: int) -> int:
        """Give the highest safe degree of a filter that leaves out the first `locked` rows."""
        fastest = subspace.rate(subspace.values[locked:].max() + subspace.residuals[locked:].max())
        return max(int(math.log(_MOST_GROWTH / eps) / max(fastest, _SLOWEST_RATE)), 1)

    # The number of rows before the first that has not converged, or 0 if they all have.
    converged = int(np.argmin(subspace.residuals <= residual_limit / _OVERSHOOT))
    unlocked_degree = highest_degree(0)
    pays = degree_to_go > 2 * unlocked_degree and highest_degree(converged) >= 2 * unlocked_degree
    return (converged, highest_degree(converged)) if pays else (0, unlocked_degree)


def _filtered(matrix: Symmetric, subspace: _Subspace, locked: int, degree: int) -> Array:
    """Give the rows of `subspace.basis` times a Chebyshev polynomial of the matrix.

    The polynomial has this `degree`. It magnifies the eigenvectors whose values are above
    `subspace.cut`, the least variance along the rows. The results are not orthonormal. The first
    `locked` rows are returned unchanged, and are projected out of the others before each product.
    `subspace.image` must not be None, as it serves for the first product.
    """

    def apply(rows: Array) -> Array:
        if locked:
            fixed = subspace.basis[:locked, :]
            rows = rows - linalg.matmul(linalg.matmul(rows, fixed.T), fixed)
        return matrix.apply(rows)

    previous = subspace.basis[locked:, :]
    image = subspace.image[locked:, :]
    current = linalg.weighted_sum((2 / subspace.cut, image), (-1, previous))
    for _ in range(degree - 1):
        terms = (4 / subspace.cut, apply(current)), (-2, current), (-1, previous)
        previous, current = current, linalg.weighted_sum(*terms)
    return matrix.space.xp.concat([subspace.basis[:locked, :], current]) if locked else current


def _squared_errors(subspace: _Subspace, count: int) -> HostArray:
    """Bound the absolute errors of the first `count` eigenvalues of a `rotated` subspace.

    Each is its squared residual over its gap to the eigenvalues outside the basis. Those are taken
    to reach halfway up to it from the basis's least value. Values that are closer together than
    these errors can each be off by their sum.
    """
    values, residuals = subspace.values[:count], subspace.residuals[:count]
    gaps = np.maximum((values - subspace.cut) / 2, residuals + np.finfo(float).tiny)
    own = residuals * (residuals / gaps)
    reach = 2 * own.sum()
    running = np.concatenate([[0], np.cumsum(own)])
    first = np.searchsorted(-values, -values - reach)
    stop = np.searchsorted(-values, -values + reach, "right")
    return np.maximum(running[stop] - running[first], own)


def _lengths(rows: Array) -> HostArray:
    """Give the Euclidean length of each row, on the host."""
    return np.sqrt(linalg.host_row_squares(rows))
