"""Gather the results of many blocks, whether or not a library has float64 or mutable arrays."""

from typing import NamedTuple

from .space import HOST, Array, Space


class Total:
    """A running sum, as precise as float64, that stays on the device until it is asked for."""

    def __init__(self, work: Space, *shape: int) -> None:
        self._work, self._high = work, work.widest.zeros(*shape)
        self._low = None if work.has_double else work.zeros(*shape)

    def add(self, term: Array) -> None:
        if self._low is None:
            self._high += term
            return
        high = self._high + term  # Knuth's two-sum, which recovers what this addition rounds away
        taken = high - self._high
        self._low += (self._high - (high - taken)) + (term - taken)
        self._high = high

    def value(self) -> Array:
        return self._high if self._low is None else HOST.put(self._high) + HOST.put(self._low)


class Stack:
    """Rows that grow by a block at a time, in room that doubles where arrays can be written to."""

    def __init__(self, rows: Array) -> None:
        self.rows = self._room = rows
        self._space = Space.of(rows)

    def append(self, block: Array) -> None:
        if not self._space.library.mutable:
            self.rows = self._space.xp.concat([self.rows, block])
            return
        start, stop = self.rows.shape[0], self.rows.shape[0] + block.shape[0]
        if stop > self._room.shape[0]:
            self._room = self._space.empty(2 * stop, block.shape[1])
            self._room[:start, :] = self.rows
        self._room[start:stop, :] = block
        self.rows = self._room[:stop, :]


class Target(NamedTuple):
    """Where a result goes: into `out`, or else into a new array."""

    space: Space
    out: Array | None = None
    dtype: str | None = None
    """The name of its type, if that is not the space's. Blocks then come as NumPy arrays of it."""

    def put(self, values: Array) -> Array:
        space = self.space
        if self.dtype is None:
            return space.put(values)
        return values if space.is_numpy else space.xp.asarray(values, device=space.library.device)


class Rows:
    """A matrix of known shape that is written a block of rows at a time."""

    def __init__(self, target: Target, length: int, width: int) -> None:
        self._target, self._later, library = target, dict[int, Array](), target.space.library
        self._rows: Array = target.out
        if target.out is None:
            dtype = getattr(library.xp, target.dtype) if target.dtype else target.space.dtype
            shape = length * library.mutable, width
            with library.active():
                self._rows = library.xp.empty(shape, dtype=dtype, device=library.device)

    def write(self, rows: slice, values: Array) -> None:
        values, library = self._target.put(values), self._target.space.library
        if not library.mutable:
            self._later[rows.start] = values
            return
        with library.active():  # it may not be the device that computes
            self._rows[rows, :] = values

    def value(self) -> Array:
        parts = [self._later[start] for start in sorted(self._later)]
        return self._target.space.xp.concat(parts) if parts else self._rows
