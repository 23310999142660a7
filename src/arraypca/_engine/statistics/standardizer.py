"""The change of origin and units through which a matrix is read."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from ..._backend.space import Array, HostArray, Memo, Space
from ..._cached import cached_property

Step: TypeAlias = tuple[Literal["divide", "subtract", "multiply"], Array]
"""An operation on a matrix, and its right operand for each column."""


@dataclass(frozen=True)
class Standardizer:
    """A rule that reads a row x as `(x / unit - shift - remainder) * gain`, column by column.

    `unit` is a power of two that keeps squares in range. `shift` is exact in the type of the
    results, so that subtracting it loses nothing however large the offset is, and `remainder` is
    what that type could not hold of the mean. A part that is None changes nothing.
    """

    unit: HostArray | None = None
    shift: HostArray | None = None
    remainder: HostArray | None = None
    gain: HostArray | None = None
    _operands: Memo[Space, list[Step]] = field(default_factory=Memo, init=False, repr=False)

    @cached_property
    def steps(self) -> list[Step]:
        """The `(operation, vector)` pairs to apply in order, such as `("subtract", shift)`.

        Each vector is on the host, and has an entry for each column. A part that is None is left
        out, as is a shift of zeros.
        """
        steps: list[Step] = [
            ("divide", self.unit),
            ("subtract", None if self.shift is None else unless_all(0, self.shift)),
            ("subtract", self.remainder),
            ("multiply", self.gain),
        ]
        return [step for step in steps if step[1] is not None]

    def operands(self, space: Space) -> list[Step]:
        """Give the `(operation, vector)` pairs that standardize a row, with the vectors in `space`.

        Each operation is "divide", "subtract" or "multiply", and they are applied in order. The
        vectors are copied to `space` only once.
        """
        if space not in self._operands:
            self._operands[space] = [(name, space.put(vector)) for name, vector in self.steps]
        return self._operands[space]

    @cached_property
    def largest_shift(self) -> float:
        """The largest absolute shift of any column, in the input's units."""
        return float(np.abs(or_zero(self.shift) * or_one(self.unit)).max(initial=0))

    def shifted(self, offset: HostArray | float, space: Space) -> "Standardizer":
        """Give a standardizer that subtracts `offset` more, with a shift that is exact in `space`.

        `offset` is a number or has one for each column, in the shift's units: those of `x / unit`.
        What the precision of `space` cannot hold goes to the remainder. A standardizer with no
        shift does not centre, and is returned unchanged.
        """
        if self.shift is None:
            return self
        rest = or_zero(self.remainder) + offset
        shift = space.host.put(self.shift + rest).astype(np.float64, copy=False)
        return Standardizer(self.unit, shift, (self.shift - shift) + rest, self.gain)

    def with_gain(self, gain: HostArray) -> "Standardizer":
        """Give a copy whose gain is replaced by `gain`."""
        return Standardizer(self.unit, self.shift, self.remainder, gain)

    def of_columns(self, columns: HostArray | slice) -> "Standardizer":
        """Give the standardizer for only these columns."""
        parts = self.unit, self.shift, self.remainder, self.gain
        return Standardizer(*(None if part is None else part[columns] for part in parts))

    @property
    def only_shifts(self) -> bool:
        """Whether the standardizer has no unit, remainder or gain."""
        return self.unit is None and self.remainder is None and self.gain is None

    @property
    def without_remainder(self) -> "Standardizer":
        """A copy with no remainder, since a product is cheaper to correct than each block is."""
        return replace(self, remainder=None)


def or_zero(part: HostArray | None) -> HostArray:
    """Give a standardizer's shift or remainder, or zero if it is None."""
    return _ZERO if part is None else part


def or_one(part: HostArray | None) -> HostArray:
    """Give a standardizer's unit or gain, or one if it is None."""
    return _ONE if part is None else part


def unless_all(neutral: float, part: HostArray) -> HostArray | None:
    """Give `part`, or None if all its values equal `neutral` and so would change nothing."""
    return part if np.count_nonzero(part != neutral) else None


AS_STORED = Standardizer()
"""The standardizer that changes nothing."""

_ZERO, _ONE = np.zeros(()), np.ones(())
