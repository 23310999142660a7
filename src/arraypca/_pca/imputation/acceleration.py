"""Run EM to its fixed point, with the leaps of SQUAREM (Varadhan and Roland, 2008).

A round is one E step and one M step. A leap extrapolates along the path of two rounds, to about
where many more would have led.
"""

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
# A leap has gone astray if the round after it moves the parameters further than the round before it
# did, by more than this. They are in standard units, so it allows a whole standard deviation. Much
# less would drop good leaps as the rounds get short, and much more would keep wild ones.
_LEAP_SLACK = 1
# Chance moves the mean of m holes by `1 / sqrt(m)` in standard units, whatever the model. The
# tolerance is this share of that, as so small a change does not matter.
_SHARE_OF_CHANCE = 0.1
# A tolerance below this makes no estimate from an incomplete table more useful.
_LEAST_TOLERANCE = 1e-3
# The loosest tolerance, which is that for about ten holes: 0.1 / sqrt(10).
_MOST_TOLERANCE = 3e-2


def fixed_point(
    improve: Callable[[HostArray], HostArray],
    start: HostArray,
    distance: Callable[[HostArray, HostArray], float],
    most_holes: float,
) -> HostArray:
    """Run EM from the parameter vector `start` until it settles, and give the final vector.

    `improve` takes one round of EM, from a vector to the next. Rounds are sped up by extrapolation.
    `distance(earlier, later)` measures the change between two vectors, as a share of a standard
    deviation or of a variance.

    `most_holes` is the number of holes in the column that has the most, and sets the tolerance on
    that distance: `0.1 / sqrt(most_holes)`, kept between 0.001 and 0.03. If `_MOST_ROUNDS` rounds
    do not reach it, this gives an AccuracyWarning and returns the last vector.
    """
    tolerance = _SHARE_OF_CHANCE / np.sqrt(max(most_holes, 1))
    tolerance = np.clip(tolerance, _LEAST_TOLERANCE, _MOST_TOLERANCE)
    current = improve(start)
    limit = _GROWTH
    for _ in range(_MOST_ROUNDS // _ROUNDS_PER_LEAP):
        once = improve(current)
        twice = improve(once)
        step = once - current
        bend = twice - once - step
        length = np.clip(np.linalg.norm(step) / (np.linalg.norm(bend) or 1), 1, limit)
        # If each round's step is r times the last, `length` is 1 / (1 - r), and so the product is
        # about the way that is left, or more. A length cut to the limit would understate it.
        if length < limit and distance(current, twice) * length <= tolerance:
            return twice

        leap = current + 2 * length * step + length**2 * bend
        landed = improve(leap)
        if not np.linalg.norm(landed - leap) <= _LEAP_SLACK + np.linalg.norm(step):  # or is NaN
            current = twice
            limit = _GROWTH
            continue
        # A leap aims to cover all the way that is left, so a short one also counts as settled.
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
