"""Rearrange codes that are on a GPU into tiles, for an index on the host or for one search."""

import numpy as np

from ...._backend import memory
from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, HostArray, Space
from ..tiles import LANES, Arrangement
from .cuda_code import CudaLayer, empty, kernel, uploaded
from .cuda_scan import CudaSegment

_EXTRA_BYTES = 4 + 2  # for each row: its cell of `row_of_slot` as int32, and its scale as uint16


def empty_codes(n_rows: int, row_bytes: int, space: Space) -> Array:
    """Make an uninitialised uint8 array of shape (n_rows, row_bytes), for new rows' codes.

    It is on the GPU of `space` if the codes, and the tiles that `fill` will make of them, take at
    most half of its free memory. Otherwise it is NumPy's.
    """
    bytes_of_codes = bytes_of_tiles = n_rows * row_bytes
    needed = bytes_of_codes + bytes_of_tiles + n_rows * _EXTRA_BYTES
    if not memory.fits(2 * needed, space):  # so that half stays free
        return np.empty((n_rows, row_bytes), np.uint8)
    with space.device.active():
        return empty("uint8", n_rows, row_bytes)


def fill(
    first_layer: CudaLayer,
    arrangement: Arrangement,
    codes: Array,
    row_of_slot: HostArray,
    tiles: HostArray,
    scales: HostArray,
) -> None:
    """Arrange codes into tiles on the current GPU, and download them into `tiles` and `scales`.

    `codes` is C-ordered uint8 on that GPU, with a row for each code. Slot i gets the code
    `row_of_slot[i]`. `arrangement` says where each bit goes, and must span all the bytes of a code,
    since the kernel does not check. The tables of `first_layer` decode each row, to find its scale.

    `tiles` is uint8 of shape (tiles, bytes of a code, 64), and `scales` is uint16 of shape
    (64 * tiles,), with a cell for each slot. Both get zeros after the last row.
    """
    filled_tiles = empty("uint8", *tiles.shape)
    filled_scales = empty("uint16", len(scales))
    rows = codes, uploaded(row_of_slot, "int32"), len(row_of_slot), len(scales)
    sources = uploaded(arrangement.sources, "int32")
    arguments = first_layer.argument, *rows, sources, filled_tiles, filled_scales
    launch(kernel("fill_tiles"), len(scales), *arguments)
    filled_tiles.get(out=tiles)
    filled_scales.get(out=scales)


def as_segment(
    first_layer: CudaLayer, sources: Array, codes: Array, first_serial: int
) -> CudaSegment:
    """Arrange packed codes into the tiles of a new `CudaSegment`, on the current GPU.

    `codes` is uint8 on that GPU, with a row for each code. The rows are not sorted by centroid: row
    i takes slot i, and gets the serial `first_serial + i`. Bit b of a tile's row is copied from bit
    `sources[b]` of the code, so `sources` has an int32 on that GPU for each bit of all the layers.
    The code's `first_layer` gives the bytes of a row.
    """
    xp = Space.of(codes).xp
    n_tiles = -(-len(codes) // LANES)
    tiles = empty("uint8", n_tiles, first_layer.row_bytes, LANES)
    rows = xp.ascontiguousarray(codes), None, len(codes), LANES * n_tiles
    launch(kernel("fill_tiles"), LANES * n_tiles, first_layer.argument, *rows, sources, tiles, None)
    return CudaSegment(tiles, xp.arange(first_serial, first_serial + len(codes), dtype=xp.uint32))
