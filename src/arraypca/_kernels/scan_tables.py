"""What the compiled scan is given. Nothing here needs numba.

The coordinates after the first are called the rest. Here they are in the order of their fields, and
those without bits come last.
"""

from typing import NamedTuple

import numpy as np

from .._backend.space import HostArray
from .stages import Stage

SCALE_UNIT, MOST_SCALE = 2**14, 2**16 - 1
"""A row's scale is stored in 16 bits, in units of 1 / SCALE_UNIT."""

LEAST_SQUARES = 1e-12
"""The squared length of a centroid plus a residual counts as no less than this."""

ROUNDING_OF_A_BOUND = 2e-6
"""The relative error of a bound's few dozen operations in float32."""

WIDTH_STEP = 32
"""Centroids and spreads are padded with zeros, and queries with anything, to a multiple of this."""

NOBODY = np.iinfo(np.int64).max
"""The rank of a place among the best that no row has taken, or that only holds up a threshold."""

NEVER, FIRST, LATER = range(3)
"""When a query scans a list. Its likeliest come first, so that few later rows are worth scoring."""


class Code(NamedTuple):
    """A packed code's tables. Those of floats are float32."""

    width: int
    halved: float
    """What a squared length takes off a score: a half for L2, and otherwise nothing."""
    angle_step: float
    directions: HostArray
    """The cosine and the sine of each angle, which are both 0 for a zero row."""
    gains: HostArray
    lengths: HostArray
    """That of each step. For cosine there are none."""
    centroids: HostArray
    spread: HostArray
    levels: HostArray
    bits: HostArray
    planes: HostArray
    """See `tiles.plane_sizes`."""
    stages: tuple[Stage, Stage]
    """The coarse one and the fine."""


class Rows(NamedTuple):
    """Rows in the order of their centroids."""

    tiles: HostArray
    scales: HostArray
    starts: HostArray
    """The first slot of each centroid's list, and then the number of slots."""
    excluded: HostArray
    """A bit for each slot."""
    serials: HostArray
    """A uint32 for each slot. Of two rows that tie, the one with the lower is the better."""
    offset: int
    """What to add to a slot, to tell it from those of other `Rows` in the same search."""


class Asked(NamedTuple):
    """Some queries."""

    first: HostArray
    rest: HostArray
    residuals: HostArray
    """The direction of each rest, less its likeliest centroid."""
    centroids: HostArray
    """Their products with each centroid, with a margin for the rounding of a row's scale."""
    rounding: HostArray
    """The margin for float32's rounding, for a row of unit length."""
    order: HostArray
    """When each query scans each list, as uint8."""


class Best(NamedTuple):
    """For each query, a heap of the best rows so far, with the worst first."""

    scores: HostArray
    ranks: HostArray
    """Each row's serial times 2^32, plus its slot with the offset."""
