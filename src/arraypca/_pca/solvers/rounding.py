"""The one bound on how far a scatter's rounding can move its eigenvalues.

An entry (i, j) of a scatter C is rounded in proportion to sqrt(C_ii C_jj), so the variance along v
is off in proportion to its load, `sum(v_i^2 C_ii)`. The textbook `eps * C_max` is far too large
when the columns have different units. A column here is one of the scatter's, so in a Gram matrix it
stands for a row of the data.

Rounding has two parts. Drift leans one way, as a long sum's does, and grows with the load. Jitter
comes from values that were rounded at random, and grows only as a root.

For a variance w along v, in a scatter of `size` rows, the bound adds these:

| Term | Why |
|---|---|
| `drift * (w + load)` | A lean that all entries share scales w. One of the diagonal adds load |
| `FACTORING_ERROR * first` | The eigensolver's own rounding |
| `DEVIATIONS * sqrt(w * J)` | The jitter, to first order. J is `sum(v_i^2 C_ii jitter_i)` |
| `_crowding * sqrt(w * J)` | Jitter pushes nearly equal eigenvalues apart |
| `size * J` | Each distant eigenvalue adds up to about J, to second order |

The jitter's terms come from noise of variance `s_i^2` in each value of column i. That gives `C_ii`
an error of variance `4 C_ii s_i^2`, which is `jitter_i C_ii^2` by definition. It gives w an error
of variance `4 w sum(v_i^2 s_i^2)`, which is then `w * J`. The drift's term is a model, and not the
worst case, in which each entry would lean whichever way harms v the most.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._backend import linalg
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, Array, HostArray, Space

DEVIATIONS = 6
"""By Hoeffding's inequality, jitter exceeds so many of its deviations with a chance of 3e-8."""

FACTORING_ERROR = 4 * DOUBLE_EPS
"""The error that `eigh` or an SVD leaves in each value, as a share of the first."""


class Check(NamedTuple):
    """A further pass that would measure a scatter's drift, which is rarely near the worst."""

    least_drift: float
    """The smallest drift that the pass could find."""
    measure_drift: Callable[[], float]
    """Makes the pass, and gives the drift to allow."""


@dataclass(frozen=True)
class Rounding:
    """How a rung's products were rounded. It is all that the bound knows of the rung."""

    drift: float
    """The most that an entry can lean one way, over `sqrt(C_ii C_jj)`."""
    jitter: HostArray | None = None
    """For each column, the variance of the relative error that random rounding gives `C_ii`. It is
    None if no values were rounded at random."""
    check: Check | None = None
    """The pass that could find a smaller drift, or None if there is none."""

    @property
    def least_drift(self) -> float:
        """The smallest drift that a check could find, or `drift` if there is no check."""
        return self.drift if self.check is None else self.check.least_drift


class Loads(NamedTuple):
    """The sizes that the errors along some unit vectors scale with, or limits on those sizes."""

    load: HostArray | float
    """The load `sum(v**2 * diagonal)` of each vector v, which its drift scales with."""
    jitter: HostArray | float
    """The sum `sum(v**2 * diagonal * jitter)` for each vector v, which gives its jitter."""
    offset: HostArray | float = 0.0
    """The square of v's dot product with the scatter's `offset`. The products held that much more
    variance along v, until they were corrected to the mean."""


class Exposure(NamedTuple):
    """The loads that say how much of a scatter's rounding reaches each of its eigenvalues."""

    leading: Loads
    """The loads of the kept eigenvectors, with an entry for each or one limit for them all."""
    worst_other: Loads
    """The largest loads that any unit vector orthogonal to the kept ones can have."""
    outside: float
    """The sum of the loads over an orthonormal basis of the discarded directions."""

    @staticmethod
    def at_most(
        vectors: Array, diagonal: HostArray, offset: HostArray, rounding: Rounding
    ) -> "Exposure":
        """Give cheap upper limits on the loads, taking every vector's to be the worst column's.

        `vectors` are a scatter's kept eigenvectors, as rows. `diagonal` is its diagonal, and
        `offset` is the mean less the origin of its products. The limits often suffice, and take far
        less work than `of`. The limit on the offset along a vector is its whole squared length. If
        `rounding` has jitter, that is computed for each vector instead.
        """
        jitter = 0 if rounding.jitter is None else (diagonal * rounding.jitter).max()
        worst_other = Loads(diagonal.max(), jitter)
        # The whole offset is a small share of the total variance, but not of the last one kept.
        along = float(offset @ offset) if rounding.jitter is None else _times(vectors, offset) ** 2
        return Exposure(worst_other._replace(offset=along), worst_other, diagonal.sum())

    @staticmethod
    def of(
        vectors: Array, diagonal: HostArray, offset: HostArray, rounding: Rounding
    ) -> "Exposure":
        """Compute each kept eigenvector's loads, and limits on those of the other directions.

        `vectors` are a scatter's kept eigenvectors, as rows. `diagonal` is its diagonal, and
        `offset` is the mean less the origin of its products. The work is done on the device of
        `vectors`.
        """
        space = Space.of(vectors)
        squares = vectors * vectors
        jitter = None if rounding.jitter is None else diagonal * rounding.jitter
        along_jitter = 0 if jitter is None else _times(squares, jitter)
        leading = Loads(_times(squares, diagonal), along_jitter, _times(vectors, offset) ** 2)
        if vectors.shape[0] == vectors.shape[1]:
            return Exposure(leading, Loads(0, 0), 0)
        # A unit vector orthogonal to the kept ones has at most these squares as its entries.
        largest_squares = np.maximum(1 - HOST.put(linalg.column_sums(squares, space)), 0)
        other_jitter = 0 if jitter is None else _largest_load(largest_squares, jitter)
        return Exposure(
            leading,
            Loads(_largest_load(largest_squares, diagonal), other_jitter),
            largest_squares @ diagonal,
        )


def bound(
    values: HostArray,
    count: int,
    size: int,
    discarded: float,
    exposure: Exposure,
    rounding: Rounding,
    by_factor: bool = False,
) -> tuple[HostArray, float]:
    """Bound how far rounding has moved a scatter's first `count` eigenvalues, and the others' sum.

    It gives an array of the `count` absolute errors, and the absolute error of `discarded`, which
    is that sum. The last of the array allows for a larger value having been pushed below it.

    `values` are the known eigenvalues, descending, of a scatter with `size` rows. `exposure` has
    the loads of its eigenvectors. If `by_factor`, the values are the squared singular values of its
    Cholesky factor, whose errors shrink with their roots.
    """
    factoring = FACTORING_ERROR * abs(values[0])

    def drift_and_jitter(variances: HostArray, loads: Loads) -> tuple[HostArray, HostArray]:
        """Bound the error of each variance from drift, and that from jitter."""
        sizes = np.abs(variances) + loads.offset
        drift = rounding.drift * (sizes + loads.load)
        if by_factor:  # Cholesky's own rounding is a drift, of at most half an eps for each row
            drift += size * DOUBLE_EPS * loads.load
            # A singular value s that is off by e gives a variance that is off by 2 e s + e**2.
            drift += 2 * math.sqrt(FACTORING_ERROR * factoring) * np.sqrt(sizes)
            drift += FACTORING_ERROR * factoring
        else:
            drift += factoring
        if rounding.jitter is None:
            return drift, np.zeros(len(variances))
        deviations = np.sqrt(sizes * loads.jitter)
        multiple = DEVIATIONS + _crowding(values, variances, deviations, size)
        # The last term is the second-order push of all the distant values.
        return drift, multiple * deviations + size * loads.jitter

    drift, jitter = drift_and_jitter(values[:count], exposure.leading)
    errors = drift + jitter
    if count < len(values):  # rounding may have pushed a larger variance out of the leading ones
        drift, other_jitter = drift_and_jitter(values[count : count + 1], exposure.worst_other)
        errors[-1] = max(errors[-1], values[count] + drift[0] + other_jitter[0] - values[count - 1])
    # The trace has no jitter, so what the kept variances gain by that, the others lose.
    discarded_error = math.sqrt(jitter @ jitter)
    if rounding.jitter is not None and count < len(values):
        own = _own_jitter_of_discarded(values[: count + 1], jitter, size, discarded, exposure)
        discarded_error = min(discarded_error, own)
    discarded_error += factoring * math.sqrt(size - count)
    return errors, discarded_error + rounding.drift * (exposure.outside + abs(discarded))


def _own_jitter_of_discarded(
    values: HostArray, jitter: HostArray, size: int, discarded: float, exposure: Exposure
) -> float:
    """Bound the error that jitter gives the discarded variance, from that variance's own size.

    If `discarded` is small, this is tighter than adding up the kept variances' errors. `values` are
    the kept variances and then the next one, of a scatter of `size` rows. `jitter` holds the errors
    that jitter gives the kept ones, and `exposure` has the loads.
    """
    kept = values[:-1]
    next_variance = abs(values[-1])
    load = float(exposure.worst_other.jitter)
    # The columns' corrections can add as much again to the jitter of the products.
    first_order = 2 * DEVIATIONS * math.sqrt(abs(discarded) * load)
    # A kept variance that is twice the next or more only moves the others, to second order.
    # Each moves by its squared coupling over the gap. Take a kept variance w whose load of jitter
    # is J, and another w' with J'. Their coupling's mean square is `(w * J' + w' * J) / 4`, and the
    # gap is at least w / 2. So the mean move is at most `(J' + J * w' / w) / 2`. Four times that is
    # allowed, for each of the `size` directions.
    is_far = kept > 2 * next_variance
    shares = next_variance / np.where(is_far, kept, np.inf)
    second_order = 2 * size * (load + shares * exposure.leading.jitter)
    near = jitter[~is_far]
    return first_order + float(second_order[is_far].sum()) + math.sqrt(near @ near)


def _times(matrix: Array, vector: HostArray) -> HostArray:
    """Give `matrix @ vector` on the host, computing it on the matrix's device."""
    if not vector.any():
        return np.zeros(matrix.shape[0])
    column = Space.of(matrix).put(vector[:, None])
    return HOST.put(linalg.matmul_between_passes(matrix, column))[:, 0]


def _crowding(values: HostArray, variances: HostArray, deviations: HostArray, size: int) -> Array:
    """Count the further standard deviations of jitter to allow each variance for close neighbours.

    The count is 0 for a variance that stands alone. `values` are all the known eigenvalues,
    descending, of a scatter of `size` rows. `deviations` are the standard deviations of the jitter
    of `variances`. Jitter spreads m equal eigenvalues over a semicircle, whose radius is 2 sqrt(m)
    deviations.
    """
    ascending = values[::-1]
    crowd = np.full(len(variances), size)
    for _ in range(3):  # toward the most values that lie within their own semicircle
        diameter = 4 * deviations * np.sqrt(crowd)
        below = ascending.searchsorted(variances - diameter)
        crowd = np.maximum(ascending.searchsorted(variances + diameter, "right") - below, 1)
        if crowd.max() == 1:
            break
    return 2 * (np.sqrt(crowd) - 1)


def _largest_load(largest_squares: HostArray, diagonal: HostArray) -> float:
    """Give the greatest `sum(v**2 * diagonal)` of a unit vector with `v**2 <= largest_squares`."""
    order = np.argsort(-diagonal)
    filled = np.minimum(np.cumsum(largest_squares[order]), 1)
    return float(filled @ diagonal[order] - filled[:-1] @ diagonal[order[1:]])


def least_provable_variance(tolerance: float, diagonal: HostArray, rounding: Rounding) -> float:
    """Give a variance below which a scatter's error bound is sure to exceed `tolerance` times it.

    The scatter has this `diagonal` and this `rounding`. The result is inf if the drift alone uses
    up the tolerance, and otherwise 0 if no column varies. The drift is taken to be the least that a
    check could find.

    No load is less than the least column's, so a variance of `1 / x**2` has a relative error of at
    least `drift + a * x**2 + b * x`.
    """
    varying = diagonal > 0
    spare_tolerance = tolerance - rounding.least_drift
    if not spare_tolerance > 0:
        return math.inf
    if not varying.any():
        return 0.0
    a = rounding.least_drift * diagonal[varying].min()
    b = 0.0
    if rounding.jitter is not None:
        b = DEVIATIONS * math.sqrt((diagonal * rounding.jitter)[varying].min())
    return ((b + math.sqrt(b * b + 4 * a * spare_tolerance)) / (2 * spare_tolerance)) ** 2
