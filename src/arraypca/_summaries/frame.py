"""The change of origin and units through which a matrix is read."""

from dataclasses import dataclass, replace

import numpy as np

from .._backend.space import HostArray, Space, Step


@dataclass(frozen=True)
class Frame:
    """Reads a row x as `(x / unit - shift - remainder) * weight`, with one of each per column.

    `unit` is a power of two that keeps squares in range. `shift` is exact in the type of the
    results, so that subtracting it loses nothing however large the offset is, and `remainder` is
    what that type could not hold of the mean.
    """

    unit: HostArray
    shift: HostArray
    remainder: HostArray
    weight: HostArray

    @staticmethod
    def shifted(unit: HostArray, shift: HostArray) -> "Frame":
        return Frame(unit, shift, np.zeros_like(shift), np.ones_like(shift))

    @staticmethod
    def identity(width: int) -> "Frame":
        return Frame.shifted(np.ones(width), np.zeros(width))

    def rounded(self, space: Space) -> "Frame":
        """The same frame, with a shift that is exact in `space`."""
        shift = space.host.put(self.shift).astype(np.float64)
        return replace(self, shift=shift, remainder=(self.shift - shift) + self.remainder)

    @property
    def coarse(self) -> "Frame":
        """Without the remainder, for which a product is cheaper to correct than a block."""
        return replace(self, remainder=np.zeros_like(self.remainder))

    @property
    def leftover(self) -> HostArray:
        """What `coarse` leaves in each row."""
        return self.remainder * self.weight

    @property
    def steps(self) -> list[Step]:
        """The operations that change anything."""
        steps: list[tuple[Step, float]] = [
            (("divide", self.unit), 1),
            (("subtract", self.shift), 0),
            (("subtract", self.remainder), 0),
            (("multiply", self.weight), 1),
        ]
        return [step for step, neutral in steps if (step[1] != neutral).any()]
