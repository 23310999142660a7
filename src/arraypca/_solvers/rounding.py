"""The one bound on how far a scatter's rounding can move its eigenvalues.

An entry (i, j) of a scatter C is rounded in proportion to sqrt(C_ii C_jj), so the variance along v
is off in proportion to its load, `sum(v_i^2 C_ii)`. The textbook `eps * C_max` is far too gloomy
when the columns have different units.

Rounding has two parts. Drift leans one way, as a long sum's does, and grows with the load. Jitter
comes from values that were rounded at random, and grows only as a root.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backend import linalg
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, Array, HostArray, Space

DEVIATIONS = 6
"""By Hoeffding's inequality, jitter exceeds so many of its deviations with a chance of 3e-8."""


class Check(NamedTuple):
    """A further pass that would measure a scatter's drift, which is rarely near the worst."""

    least_drift: float
    """The best that it could find."""
    measure_drift: Callable[[], float]


@dataclass(frozen=True)
class Rounding:
    """How a rung's products were rounded. It is all that the bound knows of the rung."""

    drift: float
    """The most that an entry can lean one way, over `sqrt(C_ii C_jj)`."""
    jitter: HostArray | None = None
    """For each column, the variance of the relative error that random rounding gives `C_ii`."""
    replaces_diagonal: bool = False
    """Whether exact squares replaced the diagonal, whose jitter then no longer cancels the rest."""
    check: Check | None = None

    @property
    def least_drift(self) -> float:
        return self.drift if self.check is None else self.check.least_drift


class Loads(NamedTuple):
    """The sizes that the errors along some unit vectors scale with."""

    diagonal: HostArray
    """`sum(v**2 * diagonal)` for each vector v, and last for the worst vector outside them."""
    jitter: HostArray
    """The same sums of `diagonal * jitter`."""
    offset: HostArray
    """The variance along each vector that was taken off after the products, for their origin."""
    outside: float
    """The sum of the first of these over a basis of all that is outside the vectors."""

    @staticmethod
    def at_most(count: int, diagonal: HostArray, offset: HostArray, rounding: Rounding) -> "Loads":
        """Give loads that no vectors could exceed. They often do, and need no work on a device."""
        jitter = 0 if rounding.jitter is None else (diagonal * rounding.jitter).max()
        ones = np.ones(count + 1)
        return Loads(ones * diagonal.max(), ones * jitter, ones * (offset @ offset), diagonal.sum())

    @staticmethod
    def along(
        vectors: Array, diagonal: HostArray, offset: HostArray, rounding: Rounding
    ) -> "Loads":
        """Compute the loads where the vectors are."""
        space = Space.of(vectors)
        sizes = np.stack([diagonal, diagonal * (0 if rounding.jitter is None else rounding.jitter)])
        squares = vectors * vectors
        inside = HOST.put(linalg.matmul_between_passes(squares, space.put(sizes).T)).T
        room = np.maximum(1 - HOST.put(linalg.column_sums(squares, space)), 0)
        offsets = HOST.put(linalg.matmul(vectors, space.put(offset[:, None])))[:, 0]
        return Loads(
            np.append(inside[0], _largest_load(room, sizes[0])),
            np.append(inside[1], _largest_load(room, sizes[1]) if sizes[1].any() else 0),
            np.append(offsets**2, 0),
            float(room @ diagonal),
        )


def bound(
    values: HostArray, size: int, discarded: float, loads: Loads, rounding: Rounding
) -> tuple[HostArray, float]:
    """Bound the error of each variance that has a load, and that of the `discarded` variance.

    `values` are the known eigenvalues of a scatter with `size` rows.
    """
    count = len(loads.diagonal) - 1
    # The last entry of each array is for the first value that is left out, if there is one.
    variances = np.abs(np.append(values[:count], values[count] if count < len(values) else 0))
    factoring = 4 * DOUBLE_EPS * variances[0]
    errors = rounding.drift * (loads.diagonal + loads.offset + variances) + factoring
    discarded_error = rounding.drift * (loads.outside + abs(discarded))
    discarded_error += factoring * math.sqrt(size - count)
    if rounding.jitter is not None:
        uncancelled = variances + loads.offset + rounding.replaces_diagonal * loads.diagonal
        deviations = np.sqrt(uncancelled * loads.jitter)
        jitter = deviations * (DEVIATIONS + _crowding(values, variances, deviations, size))
        jitter += size * loads.jitter  # the second-order push of all the distant values
        errors += jitter
        # The trace is exact, so what the kept variances gain, the others lose.
        discarded_error += np.linalg.norm(jitter[:-1])
    if count < len(values):  # rounding may have pushed a larger variance out of the leading ones
        errors[-2] = max(errors[-2], values[count] + errors[-1] - values[count - 1])
    return errors[:-1], float(discarded_error)


def _crowding(values: HostArray, variances: HostArray, deviations: HostArray, size: int) -> Array:
    """Say how many more deviations each variance can be off by, for having close neighbours.

    Jitter spreads m equal eigenvalues over a semicircle, whose radius is 2 sqrt(m) deviations.
    """
    ascending, crowd = values[::-1], np.full(len(variances), size)
    for _ in range(3):  # toward the most values that lie within their own semicircle
        diameter = 4 * deviations * np.sqrt(crowd)
        below = ascending.searchsorted(variances - diameter)
        crowd = np.maximum(ascending.searchsorted(variances + diameter, "right") - below, 1)
    return 2 * (np.sqrt(crowd) - 1)


def _largest_load(room: HostArray, diagonal: HostArray) -> float:
    """The greatest `sum(v**2 * diagonal)` of a unit vector v whose squares are at most `room`."""
    order = np.argsort(-diagonal)
    filled = np.minimum(np.cumsum(room[order]), 1)
    return float(filled @ diagonal[order] - filled[:-1] @ diagonal[order[1:]])


def least_error(ceiling: float, diagonal: HostArray, rounding: Rounding) -> float:
    """Give the least relative error that `bound` could find for a variance below `ceiling`."""
    varying = diagonal > 0
    error = rounding.least_drift * (1 + diagonal[varying].min() / ceiling)
    if rounding.jitter is not None:
        error += DEVIATIONS * math.sqrt((diagonal * rounding.jitter)[varying].min() / ceiling)
    return float(error)
