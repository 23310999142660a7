"""Gather many results, whether or not a library has float64 or arrays that can be written to."""

from .cuda import cuda_kernels, cuda_totals
from .space import HOST, Array, Space


def joined_scatters(first: Array, second: Array, between: Array) -> Array:
    """Merge two scatters into a new matrix, `first + second + outer(between, between)`."""
    if cuda_kernels.is_cupy(first):
        return cuda_totals.joined_scatters(first, second, between)
    total = first + second
    total += between[:, None] * between
    return total


class Total:
    """A running sum of at least one array, as precise as float64, that is kept on the device.

    A device without float64 keeps a second float32 array for what the additions round away.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._high: Array = None
        self._low: Array = 0.0

    def add(self, term: Array) -> None:
        """Add `term`, which the caller must not use again."""
        if self._high is None:
            self._high = self._space.float64.put(term) if self._space.has_double else term
        elif self._space.has_double:
            self._high += term
        else:  # Knuth's two-sum, which recovers what this addition rounds away
            high = self._high + term
            taken = high - self._high
            self._low = self._low + ((self._high - (high - taken)) + (term - taken))
            self._high = high

    def value(self) -> Array:
        """Give the sum in float64: on the device, or on the host if the device has no float64."""
        if self._space.has_double:
            return self._high
        return HOST.put(self._high) + (0 if isinstance(self._low, float) else HOST.put(self._low))


class Stack:
    """A matrix, `rows`, that grows by a block of rows at a time.

    Where arrays can be written to, its buffer doubles when full, so that rows are seldom copied.
    """

    def __init__(self, rows: Array) -> None:
        self.rows = self._room = rows
        self._space = Space.of(rows)

    def append(self, block: Array) -> None:
        if not self._space.device.mutable:
            self.rows = self._space.xp.concat([self.rows, block])
            return
        start = self.rows.shape[0]
        stop = self.rows.shape[0] + block.shape[0]
        if stop > self._room.shape[0]:
            self._room = self._space.empty(2 * stop, block.shape[1])
            self._room[:start, :] = self.rows
        self._room[start:stop, :] = block
        self.rows = self._room[:stop, :]
