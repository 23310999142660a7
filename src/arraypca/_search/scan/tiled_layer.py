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
        """The numbers of the coordinates after the first, in the order in which a scan takes them.

        Those that have fields come first, in the fields' order, and then those without bits. The
        numbers start at 1. Zeros pad the list to a multiple of `WIDTH_STEP`.
        """
        every = np.arange(self.code.centroids.shape[1])
        ordered = np.r_[self.code.coded, np.delete(every, self.code.coded)]
        return np.pad(ordered + 1, (0, -len(every) % scan_tables.WIDTH_STEP))

    @cached_property
    def centroids(self) -> HostArray:
        """A float32 row for each centroid, with its coordinates in `order`, padded with 0."""
        whole = np.pad(self.code.centroids, ((0, 0), (1, 0)))
        return np.ascontiguousarray(whole[:, self.order], np.float32)

    @cached_property
    def tables(self) -> scan_tables.LayerTables:
        """The tables with which a scan decodes and bounds this layer."""
        return self.code.for_scan(self.order, self.centroids)

    @cached_property
    def arrangement(self) -> tiles.Arrangement:
        """The permutation of bits between a code and a tile's row, over this layer's own bytes.

        A GPU arranges every layer so. A segment's tiles have only the first layer arranged.
        """
        return tiles.Arrangement(self.code.header_bits, self.code.bits, self.code.width)
