"""Cast, shift and scale blocks of a matrix, column by column, without touching the matrix."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Literal

import numpy as np

from . import integers
from .space import Array, HostArray, Reader, Space, Step, Window, read, to_numpy

TILE = 64
"""NumPy's inner loop is slow on short rows, so this many are taken as one where possible."""
_WIDEST_WORTH_TILING = 128


def prepared_blocks(
    X: Array | Reader, windows: Iterable[Window], steps: Sequence[Step], work: Space
) -> Iterator[Array]:
    """Each window of `X`, in `work`, after `steps`: for reading, until the next is asked for."""
    operands = [(name, work.put(vector)) for name, vector in steps]
    windows, wanted = tee(windows)
    parts = zip(read(X, wanted), (columns for _, columns in windows), strict=True)
    if integers.must_split(X, steps, work):
        return _in_two_parts(parts, operands, work)
    return (_in_place if work.is_numpy else _portable)(parts, operands, work)


def _portable(
    parts: Iterable[tuple[Array, slice]], operands: Sequence[tuple[str, Array]], work: Space
) -> Iterator[Array]:
    for block, columns in parts:
        # The first step widens float32 by itself, which saves a trip through memory.
        if not (operands and work.holds(block) and block.dtype == work.xp.float32):
            block = work.put(block)
        for name, vector in operands:
            block = getattr(work.xp, name)(block, vector[columns])
        yield block


def _in_two_parts(
    parts: Iterable[tuple[Array, slice]], operands: Sequence[tuple[str, Array]], work: Space
) -> Iterator[Array]:
    """Shift long integers before they are rounded: their low digits join after the subtraction."""
    for part, columns in parts:
        block, low = integers.split(part, work)
        for name, vector in operands:
            block = getattr(work.xp, name)(block, vector[columns])
            if name == "divide":
                low = low / vector[columns]
            elif low is not None:
                block, low = block + low, None
        yield block


def _in_place(
    parts: Iterable[tuple[Array, slice]], operands: Sequence[tuple[str, Array]], work: Space
) -> Iterator[HostArray]:
    """Write every block into one buffer, which stays in cache, in the layout that it came in."""
    buffer, tiled = np.empty(0, work.dtype), list[tuple[str, HostArray]]()
    for part, columns in parts:
        values = to_numpy(part)
        (height, width), flags = values.shape, values.flags
        if not operands and values.dtype == work.dtype and flags.forc and flags.aligned:
            yield values
            continue
        if buffer.size < values.size:
            buffer = np.empty(values.size, work.dtype)
        order: Literal["C", "F"] = "F" if by_columns(values) else "C"
        block = buffer[: values.size].reshape(values.shape, order=order)
        narrow = bool(operands) and width == len(operands[0][1]) <= _WIDEST_WORTH_TILING
        if narrow and flags.c_contiguous and order == "C" and height % TILE == 0:
            tiled = tiled or [(name, np.tile(vector, TILE)) for name, vector in operands]
            _apply(values.reshape(-1, TILE * width), tiled, block.reshape(-1, TILE * width))
        else:
            _apply(values, [(name, vector[columns]) for name, vector in operands], block)
        yield block


def by_columns(values: HostArray) -> bool:
    return abs(values.strides[0]) < abs(values.strides[1])


def _apply(values: HostArray, operands: Sequence[tuple[str, Array]], out: HostArray) -> None:
    if values.dtype != out.dtype or not operands:
        out[...] = values
        values = out
    for name, vector in operands:
        values = getattr(np, name)(values, vector, out=out)
