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
"""The rank of an entry among the best that is vacant, or that only holds up a threshold."""


class Code(NamedTuple):
    """The tables with which a scan decodes and bounds a packed code. Its floats are float32."""

    width: int
    """The bytes of a row."""
    halved: float
    """The share of a row's squared length that is taken off its score: 0.5 for L2, and else 0."""
    directions: HostArray
    """The cosine and the sine of each angle, which are both 0 for a zero row."""
    gains: HostArray
    """The factor on the residual that each value of a header's gain stands for."""
    lengths: HostArray
    """The length that each step stands for. For cosine there are none."""
    order: HostArray
    """The component of each coordinate of the rest, as uint32. It is 0 for the padding."""
    centroids: HostArray
    """A row for each centroid, with its coordinates in `order`."""
    spread: HostArray
    """The factor on each field's level, which is 0 for a coordinate without bits."""
    levels: HostArray
    """The values that fields stand for. Those for b bits are at `[2 << b : 4 << b]`."""
    bits: HostArray
    """How many bits each field has."""
    planes: HostArray
    """How many fields have each bit of an index, as `tiles.plane_sizes` counts them."""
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
    """Each slot's serial, as uint32. Of two rows that tie, the lower serial is the better."""
    offset: int
    """The number to add to a slot to get its place among all the segments of the search."""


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
    """For each query, a heap of the k best rows so far, with the worst first."""

    scores: HostArray
    ranks: HostArray
    """Each row's serial times 2^32, plus its slot with the offset."""
