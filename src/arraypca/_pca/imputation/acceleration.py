"""Run EM to its fixed point, with the leaps of SQUAREM (Varadhan and Roland, 2008)."""

from collections.abc import Callable

import numpy as np

from ..._backend.space import HostArray
from ..._promise import warn

# After this many rounds of EM, the fit warns and gives what it has.
_MOST_ROUNDS = 3000
# A leap takes two rounds to find its direction, and one more from where it lands.
_ROUNDS_PER_LEAP = 3
# The limit on a leap's length grows by this factor each time that it is reached, as in the paper.
_GROWTH = 4
# A tolerance below this makes no estimate from an incomplete table more useful.
_LEAST_TOLERANCE = 1e-3
# The loosest tolerance, which is that for about ten holes: 0.1 / sqrt(10).
_MOST_TOLERANCE = 3e-2


def fixed_point(
    improve: Callable[[HostArray], HostArray],
    start: HostArray,
    distance: Callable[[HostArray, HostArray], float],
    holes: float,
) -> HostArray:
    """Improve a vector of parameters from `start` until a whole leap hardly moves it, and give it.

    `improve` takes one round of EM. `distance` measures the change between two vectors, in standard
    units. `holes` is the number of holes in the column that has the most. It warns if the vector
    does not settle.

    Chance moves the mean of a column's `holes` by `1 / sqrt(holes)`, whatever the model. A change
    of a tenth of that is too small to matter.
    """
    tolerance = np.clip(0.1 / np.sqrt(holes), _LEAST_TOLERANCE, _MOST_TOLERANCE)
    current = improve(start)
    limit = _GROWTH
    for _ in range(_MOST_ROUNDS // _ROUNDS_PER_LEAP):
        once = improve(current)
        twice = improve(once)
        step = once - current
        bend = twice - once - step
        length = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) or 1), 1, limit)
        if length < limit and distance(current, twice) * length <= tolerance:
            return twice

        leap = current + 2 * length * step + length**2 * bend
        landed = improve(leap)
        if not np.linalg.norm(landed - leap) <= 1 + np.linalg.norm(step):  # it went astray
            current = twice
            limit = _GROWTH
            continue
        if distance(current, landed) <= tolerance:
            return landed
        current = landed
        if length == limit:
            limit *= _GROWTH
    warn(
        f"missing='impute' had not converged after {_MOST_ROUNDS} rounds. Drop the columns or "
        "the rows that lack most of their cells."
    )
    return current
