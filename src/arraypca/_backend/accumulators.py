"""Gather many results, whether or not a library has float64 or arrays that can be written to."""

from .cuda import cuda_kernels, cuda_totals
from .space import HOST, Array, Space


def joined_scatters(first: Array, second: Array, between: Array) -> Array:
    """Give the scatter of two sets of rows: `first + second + outer(between, between)`.

    `first` and `second` are each set's scatter about its own mean. For sets of m and n rows,
    `between` is the difference of the means times `sqrt(m * n / (m + n))`. All are on one device,
    and the result is a new matrix there.
    """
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
        self._high: Array = None  # the rounded sum, or None before the first term
        self._low: Array = 0.0  # what its additions rounded away, on a device without float64

    def add(self, term: Array) -> None:
        """Add an array to the sum. All terms have one shape, and are on the sum's device.

        The caller must not use `term` again, since the first may become the sum's own memory.
        """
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
        self.rows = self._buffer = rows
        self._space = Space.of(rows)

    def append(self, block: Array) -> None:
        """Add the rows of `block` below those of `self.rows`, which then refers to them all.

        `block` has the same width, device and type. Its values are copied.
        """
        if not self._space.device.mutable:
            self.rows = self._space.xp.concat([self.rows, block])
            return
        start = self.rows.shape[0]
        stop = self.rows.shape[0] + block.shape[0]
        if stop > self._buffer.shape[0]:
            self._buffer = self._space.empty(2 * stop, block.shape[1])
            self._buffer[:start, :] = self.rows
        self._buffer[start:stop, :] = block
        self.rows = self._buffer[:stop, :]
