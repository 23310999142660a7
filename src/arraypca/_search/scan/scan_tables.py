"""The types and constants of the compiled scan's arguments. Nothing here needs numba.

The coordinates after the first are called the rest. A field is the bits that a code spends on one
coordinate of the rest. Here the rest is in the order of its fields, and coordinates without bits
come last. A list is the rows that have one centroid.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.space import HostArray
from .stages import Stage

SCALE_UNIT = 2**14
"""The stored value of a scale of 1, which leaves room in 16 bits for scales up to 4.

A row's scale is one over the length of its centroid plus its residual, and is usually near 1.
"""

MOST_SCALE = 2**16 - 1
"""The largest stored scale. Any larger one is stored as this too."""

LEAST_SQUARES = 1e-12
"""The squared length of a centroid plus a residual counts as no less than this."""

ROUNDING_OF_A_BOUND = 2e-6
"""The relative error of a bound's few dozen operations in float32."""

WIDTH_STEP = 32
"""Centroids and spreads are padded with zeros, and queries with anything, to a multiple of this.

This many fields are decoded at a time, as one vector of bytes.
"""

GROUP = 4
"""How many queries share the work of reading a tile's nibbles."""

VACANT = np.iinfo(np.int64).max
"""The handle of an entry among a query's best that is no hit. It loses every tie.

The entry is vacant, or it only holds up the threshold, for a row that another worker reports.
"""


class LayerTables(NamedTuple):
    """The tables with which a scan decodes and bounds the rows of one layer of packed code.

    It holds no rows. Its floats are float32.
    """

    width: int
    """The bytes of a row's code in this layer."""
    share_of_squares: float
    """The share of a row's squared length that is taken off its score: 0.5 for L2, and else 0."""
    directions: HostArray
    """The cosine and the sine for each value of a header's angle, or two zeros for a zero row."""
    gains: HostArray
    """The factor on the residual that each value of a header's gain stands for."""
    lengths: HostArray
    """The row's length that each value of a header's length stands for. Empty for cosine."""
    order: HostArray
    """The component of each coordinate of the rest, as uint32. It is 0 for the padding."""
    centroids: HostArray
    """A row for each centroid, with its coordinates in `order`."""
    spread: HostArray
    """The factor on each field's level, which is 0 for a coordinate without bits."""
    levels: HostArray
    """The table of levels for every width. Those for b bits are at `[2 << b : 4 << b]`, rising."""
    bits: HostArray
    """Each field's width, which is how many bits it has."""
    planes: HostArray
    """How many fields have each stored plane, from the highest plane down to plane 2."""
    stages: tuple[Stage, Stage, Stage]
    """The coarse, the middle and the fine estimate."""


class Rows(NamedTuple):
    """The arrays of one segment that a scan reads. Its rows are sorted by centroid."""

    tiles: HostArray
    """The codes, as uint8 of shape (tiles, width, LANES)."""
    scales: HostArray
    """Each slot's scale, as uint16. See `SCALE_UNIT`."""
    starts: HostArray
    """The first slot of each centroid's list, and then the number of slots."""
    excluded: HostArray
    """A uint64 for each tile, with a bit set for each slot that the search must skip."""
    serials: HostArray
    """Each slot's serial, as uint32 below 2^31. Of two rows that tie, the lower serial wins."""
    offset: int
    """The number to add to a slot to get its place among all the segments of the search."""


class Queries(NamedTuple):
    """Some queries, in float32, and how many of the centroids' lists they scan."""

    coordinates: HostArray
    """A row for each query, with all its coordinates in the order of the components."""
    products: HostArray
    """The product of each query's rest with each centroid, in the shape (queries, centroids)."""
    n_probed: int
    """How many lists a query scans: those of its highest products, and any that tie with them."""


class Assignment(NamedTuple):
    """The tiles that one worker takes, when several scan a segment for the same queries.

    The tiles are dealt out in turn among `n_workers`, of which this is number `worker`, from 0.
    """

    worker: int
    n_workers: int


class Best(NamedTuple):
    """For each query, a heap of its best rows so far, worst first, in arrays of (queries, k)."""

    scores: HostArray
    """Each row's exact score. Column 0 has the worst, which is the query's threshold."""
    handles: HostArray
    """Each row's serial times 2^32 plus its place, or `VACANT`."""
