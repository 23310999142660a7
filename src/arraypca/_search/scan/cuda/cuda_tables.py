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
from .cuda_code import CudaLayer, uploaded
from .cuda_scan import CudaSegment


class CudaTables:
    """Holds each layer's decoding tables on one GPU, and puts codes there as tiles.

    The GPU is that of `space`, and must be current for every method. To arrange a layer is to move
    its bits from a code's order into a tile's, plane by plane. The tiles of a `Segment` have only
    the first layer arranged. Those on a GPU have them all.
    """

    def __init__(self, layers: Sequence[TiledLayer], space: Space) -> None:
        bytes_of_layers = [layer.code.width for layer in layers]
        ends = list(accumulate(bytes_of_layers, initial=0))
        self._space = space
        spans = [slice(*pair) for pair in pairwise(ends)]
        self._spans = list(zip(layers, spans, strict=True))
        """Each layer, with the slice of a row's bytes that it takes."""
        self.layers = [
            CudaLayer(layer.tables, layer.order, span.start, ends[-1])
            for layer, span in self._spans
        ]

    def copy_of(self, segment: Segment) -> CudaSegment:
        """Give the GPU's copy of a segment's tiles and serials, uploading them on first use.

        The copy has the bits of every layer in a tile's order, and lasts as long as the segment
        does.
        """
        key = "tiles", self._space.device
        if key not in segment.memo:
            arranged = self._with_later_layers_arranged(segment.tiles)
            segment.memo[key] = CudaSegment.upload(arranged, segment.serials)
        copy: CudaSegment = segment.memo[key]
        return copy

    def segment_of(self, codes: Array, first_serial: int) -> CudaSegment:
        """Arrange packed codes into tiles on the GPU, as a temporary segment for one search.

        `codes` is uint8 with a row for each code, on any device. The rows are not sorted by
        centroid: row i takes slot i, and gets the serial `first_serial + i`.
        """
        if not self._space.holds(codes):
            codes = self._space.device.from_numpy(to_numpy(codes))
        return cuda_tiles.as_segment(self.layers[0], self._sources, codes, first_serial)

    @cached_property
    def _sources(self) -> Array:
        """For each bit of a tile's row, the bit of the code that it is copied from.

        It is int32 on the GPU, and covers all the layers. Bits count from the first byte's lowest.
        """
        sources = [layer.arrangement.sources + 8 * span.start for layer, span in self._spans]
        return uploaded(np.concatenate(sources), "int32")

    def _with_later_layers_arranged(self, stored: HostArray) -> HostArray:
        """Give a segment's tiles with the bits of every layer in a tile's order, as kernels need.

        `stored` is uint8 of shape (tiles, bytes of a row, 64). Its first layer is in that order,
        plane by plane, but the later layers are as they were encoded. The result is a copy of the
        same shape, or `stored` itself if the code has only one layer.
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
