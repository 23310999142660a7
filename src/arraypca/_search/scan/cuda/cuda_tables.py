"""A packed code's tables on one GPU, and the tiles that CuPy's kernels read with them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ...._backend.space import Array, HostArray, Space, to_numpy
from ...._cached import cached_property
from ...store.segment import SLOTS_AT_ONCE, Segment
from .. import tiles
from ..tiled_layer import TiledLayer
from . import cuda_tiles
from .cuda_code import CudaCode, resident
from .cuda_scan import CudaSegment


class CudaTables:
    """The tables of each layer on the GPU of `space`, which must be current for every method.

    The tiles of a `Segment` have only the first layer arranged. Those on a GPU have them all.
    """

    def __init__(self, layers: Sequence[TiledLayer], space: Space) -> None:
        ends = list(accumulate((layer.code.width for layer in layers), initial=0))
        self._space = space
        self._spans = list(zip(layers, (slice(*pair) for pair in pairwise(ends)), strict=True))
        self.layers = [
            CudaCode(layer.tables, layer.order, span.start, ends[-1]) for layer, span in self._spans
        ]

    def copy_of(self, segment: Segment) -> CudaSegment:
        """Give the GPU's copy of a segment, which lasts as long as the segment does."""
        key = "tiles", self._space.device
        if key not in segment.memo:
            arranged = self._with_later_layers_arranged(segment.tiles)
            segment.memo[key] = CudaSegment.upload(arranged, segment.serials)
        copy: CudaSegment = segment.memo[key]
        return copy

    def segment_of(self, codes: Array, first_serial: int) -> CudaSegment:
        """Make a GPU segment for one search from codes on any device, without sorting them."""
        if not self._space.holds(codes):
            codes = self._space.device.from_numpy(to_numpy(codes))
        return cuda_tiles.as_segment(self.layers[0], self._sources, codes, first_serial)

    @cached_property
    def _sources(self) -> Array:
        """For each bit of a tile's row, its source bit in the whole code, as int32 on the GPU."""
        sources = [layer.arrangement.sources + 8 * span.start for layer, span in self._spans]
        return resident(np.concatenate(sources), "int32")

    def _with_later_layers_arranged(self, stored: HostArray) -> HostArray:
        """Give a segment's tiles with the bits of every layer in a tile's order, as kernels need.

        The `stored` tiles have only the first layer arranged, and are left as they are.
        """
        if len(self._spans) == 1:
            return stored
        arranged = np.array(stored)
        n_slots = tiles.LANES * len(stored)
        for start in range(0, n_slots, SLOTS_AT_ONCE):
            rows = tiles.rows_of(stored, np.arange(start, min(start + SLOTS_AT_ONCE, n_slots)))
            for layer, span in self._spans[1:]:
                tiles.fill(arranged[:, span], start, layer.arrangement.for_tiles(rows[:, span]))
        return arranged
