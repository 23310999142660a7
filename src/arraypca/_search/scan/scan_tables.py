"""What the compiled scan is given. Nothing here needs numba.

The coordinates after the first are called the rest. Here they are in the order of their fields, and
those without bits come last.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.space import HostArray
from .stages import Stage

SCALE_UNIT = 2**14
MOST_SCALE = 2**16 - 1
"""A row's scale is one over the length of its centroid plus its residual. It is stored in 16 bits,
in units of 1 / SCALE_UNIT."""

LEAST_SQUARES = 1e-12
"""The squared length of a centroid plus a residual counts as no less than this."""

ROUNDING_OF_A_BOUND = 2e-6
"""The relative error of a bound's few dozen operations in float32."""

WIDTH_STEP = 32
"""Centroids and spreads are padded with zeros, and queries with anything, to a multiple of this."""

GROUP = 4
"""How many queries share the work of reading a tile's nibbles."""

NOBODY = np.iinfo(np.int64).max
"""The rank of a place among the best that no row has taken, or that only holds up a threshold."""


class Code(NamedTuple):
    """A packed code's tables. Its floats are float32."""

    width: int
    """The bytes of a row."""
    halved: float
    """What a squared length takes off a score: a half for L2, and otherwise nothing."""
    directions: HostArray
    """The cosine and the sine of each angle, which are both 0 for a zero row."""
    gains: HostArray
    lengths: HostArray
    """The length that each step stands for. For cosine there are none."""
    order: HostArray
    """The component of each coordinate of the rest, as uint32. It is 0 for the padding."""
    centroids: HostArray
    spread: HostArray
    levels: HostArray
    bits: HostArray
    planes: HostArray
    """See `tiles.plane_sizes`."""
    stages: tuple[Stage, Stage, Stage]
    """The coarse, the middle and the fine estimate."""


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


class Queries(NamedTuple):
    """Some queries, in float32."""

    coordinates: HostArray
    """A row for each query, in the order of the components."""
    products: HostArray
    """Each query's product with each centroid."""
    n_probed: int
    """How many lists a query scans: those of its highest products, and any that tie with them."""


class Share(NamedTuple):
    """One worker's part of the rows, when several scan them for the same queries."""

    worker: int
    n_workers: int


class Best(NamedTuple):
    """For each query, a heap of the best rows so far, with the worst first."""

    scores: HostArray
    ranks: HostArray
    """Each row's serial times 2^32, plus its slot with the offset."""
