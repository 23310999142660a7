"""Rearrange codes that are on a GPU into tiles, for an index on the host or for one search."""

import numpy as np

from ...._backend import memory
from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, HostArray, Space
from ..tiles import LANES, Arrangement
from .cuda_code import CudaCode, empty, kernel, resident
from .cuda_scan import CudaSegment

_EXTRA_BYTES = 4 + 2  # for each row: its number as int32, and its scale as uint16


def room_for_codes(n_rows: int, width: int, space: Space) -> Array:
    """Make an empty array of codes: on the GPU if half of its free memory can hold their tiles too.

    Otherwise it is on the host.
    """
    if not memory.fits(2 * n_rows * (2 * width + _EXTRA_BYTES), space):
        return np.empty((n_rows, width), np.uint8)
    with space.device.active():
        return empty("uint8", n_rows, width)


def fill(
    code: CudaCode,
    arrangement: Arrangement,
    codes: Array,
    order: HostArray,
    tiles: HostArray,
    scales: HostArray,
) -> None:
    """Arrange codes into tiles on the current GPU, and download them into `tiles` and `scales`.

    `codes` is on that GPU, in C order. Slot i gets its row `order[i]`.
    """
    filled_tiles = empty("uint8", *tiles.shape)
    filled_scales = empty("uint16", len(scales))
    rows = codes, resident(order, "int32"), len(order), len(scales)
    sources = resident(arrangement.sources, "int32")
    arguments = code.argument, *rows, sources, filled_tiles, filled_scales
    launch(kernel("fill_tiles"), len(scales), *arguments)
    filled_tiles.get(out=tiles)
    filled_scales.get(out=scales)


def as_segment(code: CudaCode, sources: Array, codes: Array, first_serial: int) -> CudaSegment:
    """Make a segment on the current GPU from `codes` that are there, without sorting them.

    `sources` is as in `Arrangement`, for all the layers, as int32 on that GPU. The rows get serials
    from `first_serial` on.
    """
    xp = Space.of(codes).xp
    n_tiles = -(-len(codes) // LANES)
    tiles = empty("uint8", n_tiles, code.row_bytes, LANES)
    rows = xp.ascontiguousarray(codes), None, len(codes), LANES * n_tiles
    launch(kernel("fill_tiles"), LANES * n_tiles, code.argument, *rows, sources, tiles, None)
    return CudaSegment(tiles, xp.arange(first_serial, first_serial + len(codes), dtype=xp.uint32))
