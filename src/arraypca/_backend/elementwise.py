"""Cast, shift and scale blocks of a matrix, column by column, without touching the matrix."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from typing import Literal, TypeAlias

import numpy as np

from .cuda import Uploaded
from .space import Array, HostArray, Space, Window

Step: TypeAlias = tuple[Literal["divide", "subtract", "multiply"], HostArray]
"""An operation, and its right operand for each column."""

TILE = 64
"""NumPy's inner loop is slow on short rows, so this many are taken as one where possible."""
_WIDEST_WORTH_TILING = 128


def prepared_blocks(
    X: Array, windows: Iterable[Window], steps: Sequence[Step], work: Space
) -> Iterator[Array]:
    """Each window of `X`, in `work`, after `steps`: for reading, until the next is asked for."""
    operands = [(name, work.put(vector)) for name, vector in steps]
    if work.is_numpy and isinstance(X, np.ndarray):
        return _in_place(X, windows, operands, work)
    return _portable(X, windows, operands, work)


def _portable(
    X: Array, windows: Iterable[Window], operands: Sequence[tuple[str, Array]], work: Space
) -> Iterator[Array]:
    windows, wanted = tee(windows)
    blocks = X.read(wanted) if isinstance(X, Uploaded) else (X[window] for window in wanted)
    for block, (_, columns) in zip(blocks, windows, strict=True):
        # The first step widens float32 by itself, which saves a trip through memory.
        if not (operands and work.holds(block) and block.dtype == work.xp.float32):
            block = work.put(block)
        for name, vector in operands:
            block = getattr(work.xp, name)(block, vector[columns])
        yield block


def _in_place(
    X: HostArray, windows: Iterable[Window], operands: Sequence[tuple[str, Array]], work: Space
) -> Iterator[HostArray]:
    """Write every block into one buffer, which stays in cache, in the layout of `X`."""
    order: Literal["C", "F"] = "F" if abs(X.strides[0]) < abs(X.strides[1]) else "C"
    buffer = np.empty(0, work.dtype)
    narrow = X.flags.c_contiguous and X.shape[1] <= _WIDEST_WORTH_TILING and len(X) >= TILE**2
    tiled = [(name, np.tile(vector, TILE)) for name, vector in operands if narrow]
    for rows, columns in windows:
        window = X[rows, columns]
        if not operands and window.dtype == work.dtype and window.flags.forc and X.flags.aligned:
            yield window
            continue
        if buffer.size < window.size:
            buffer = np.empty(window.size, work.dtype)
        block = buffer[: window.size].reshape(window.shape, order=order)
        if tiled and window.shape[1] == X.shape[1] and len(window) % TILE == 0:
            wide = (-1, TILE * X.shape[1])
            _apply(window.reshape(wide), tiled, block.reshape(wide))
        else:
            _apply(window, [(name, vector[columns]) for name, vector in operands], block)
        yield block


def _apply(values: HostArray, operands: Sequence[tuple[str, Array]], out: HostArray) -> None:
    if values.dtype != out.dtype or not operands:
        out[...] = values
        values = out
    for name, vector in operands:
        values = getattr(np, name)(values, vector, out=out)
