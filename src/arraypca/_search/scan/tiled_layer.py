"""What a scan needs to know of one layer of a packed code."""

import numpy as np

from ..._backend.space import HostArray
from ..._cached import cached_property
from ..codes.packed import Packed
from . import scan_tables, tiles


class TiledLayer:
    """A layer's order of coordinates, its tables and its arrangement, each made when first used."""

    def __init__(self, code: Packed) -> None:
        self.code = code

    @cached_property
    def order(self) -> HostArray:
        """The coordinates after the first: those with bits by field, the others, then zeros."""
        every = np.arange(self.code.centroids.shape[1])
        ordered = np.r_[self.code.coded, np.delete(every, self.code.coded)]
        return np.pad(ordered + 1, (0, -len(every) % scan_tables.WIDTH_STEP))

    @cached_property
    def centroids(self) -> HostArray:
        """The centroids, with their coordinates in `order`."""
        whole = np.pad(self.code.centroids, ((0, 0), (1, 0)))
        return np.ascontiguousarray(whole[:, self.order], np.float32)

    @cached_property
    def tables(self) -> scan_tables.Code:
        """The tables with which a scan decodes and bounds this layer."""
        return self.code.for_scan(self.order, self.centroids)

    @cached_property
    def arrangement(self) -> tiles.Arrangement:
        """The arrangement of this layer's own bytes."""
        return tiles.Arrangement(self.code.header_bits, self.code.bits, self.code.width)
