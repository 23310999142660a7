"""Run EM to its fixed point, with the leaps of SQUAREM (Varadhan and Roland, 2008)."""

from collections.abc import Callable

import numpy as np

from ..._backend.space import HostArray
from ..._promise import warn

_MOST_ROUNDS = 3000
_ROUNDS_PER_LEAP = 3
_GROWTH = 4  # of the limit on a leap, each time that it is reached, as in the paper
_LEAST_TOLERANCE = 1e-3  # below which no estimate from an incomplete table is of more use
_MOST_TOLERANCE = 3e-2  # which is the tolerance for about ten holes


def fixed_point(
    improve: Callable[[HostArray], HostArray],
    start: HostArray,
    distance: Callable[[HostArray, HostArray], float],
    holes: float,
) -> HostArray:
    """Improve a vector of parameters in standard units, until a whole leap hardly moves it.

    Chance moves the mean of a column's `holes` by `1 / sqrt(holes)`, whatever the model. A change
    of a tenth of that is too small to matter.
    """
    settled = np.clip(0.1 / np.sqrt(holes), _LEAST_TOLERANCE, _MOST_TOLERANCE)
    current = improve(start)
    limit = _GROWTH
    for _ in range(_MOST_ROUNDS // _ROUNDS_PER_LEAP):
        once = improve(current)
        twice = improve(once)
        step = once - current
        bend = twice - once - step
        length = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) or 1), 1, limit)
        if length < limit and distance(current, twice) * length <= settled:
            return twice

        leap = current + 2 * length * step + length**2 * bend
        landed = improve(leap)
        if not np.linalg.norm(landed - leap) <= 1 + np.linalg.norm(step):  # it went astray
            current = twice
            limit = _GROWTH
            continue
        if distance(current, landed) <= settled:
            return landed
        current = landed
        if length == limit:
            limit *= _GROWTH
    warn(
        f"missing='impute' had not converged after {_MOST_ROUNDS} rounds. Drop the columns or "
        "the rows that lack most of their cells."
    )
    return current
