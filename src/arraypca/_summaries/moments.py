"""Each column's mean and spread, and the units that solvers work in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._backend.space import HostArray, Space
from .frame import Frame


@dataclass(frozen=True)
class Moments:
    """Sums over `count` rows, read through a frame whose shift is only near the mean."""

    frame: Frame
    count: int
    offset: HostArray
    """The mean less the frame's shift. Zeros when not centring."""
    shifted_squares: HostArray
    """Sums of squares about the shift. Zero only for a constant column, or on underflow."""

    @cached_property
    def squares(self) -> HostArray:
        """Sums of squares about the mean."""
        return np.maximum(self.shifted_squares - self.count * self.offset**2, 0)

    @property
    def cancelled(self) -> bool:
        """Whether the shift was so far from the mean that correcting for it cost three digits."""
        return bool((self.shifted_squares > 1024 * self.squares).any())

    def rounded_mean(self, space: Space) -> HostArray:
        return space.host.put(self.frame.shift + self.offset).astype(np.float64)


@dataclass(frozen=True)
class Columns:
    """What is known of the columns after one pass. Variances are in working units.

    Working units are the input's, or standard deviations when standardizing, divided by
    `magnitude`: a power of two, which is 1 unless variances would overflow or underflow.
    """

    count: int
    frame: Frame
    """Gives centred rows in working units."""
    scale: HostArray
    magnitude: float
    variances: HostArray
    rounding: HostArray
    """The variance that storing each column's values may have added to it."""
    max_rank: int

    @cached_property
    def total(self) -> float:
        return float(self.variances.sum())

    @property
    def units(self) -> HostArray:
        """The size of each column's working unit, in the input's."""
        return self.scale * self.magnitude


def describe(
    moments: Moments, space: Space, stored_eps: float, *, center: bool, standardize: bool
) -> Columns:
    """Choose the exact frame for results in `space`."""
    count, unit = moments.count, moments.frame.unit
    shift = moments.rounded_mean(space)
    remainder = (moments.frame.shift - shift) + moments.offset
    deviation = np.sqrt(moments.squares / count)
    varying = deviation > 0

    scaled = (deviation > stored_eps * np.abs(shift)) & standardize
    scale = np.where(scaled, deviation * unit, 1.0)
    weight = np.where(scaled, 1 / deviation, unit)
    magnitude = 1.0
    if (unit != 1).any():
        magnitude = float(power_of_two((deviation * weight).max(), space))
        weight = np.minimum(weight / magnitude, space.finfo.max)

    stored = stored_eps * np.hypot(shift, deviation) * weight
    return Columns(
        count,
        Frame(unit, shift, remainder, weight),
        scale,
        magnitude,
        variances=(deviation * weight) ** 2 * (count / (count - 1)),
        rounding=np.where(varying, stored**2, 0),
        max_rank=min(count - center, int(varying.sum())),
    )


def power_of_two(size: HostArray, space: Space) -> HostArray:
    """A power of two near `size` that is a normal number in `space`. One for zero."""
    finfo = space.finfo
    _, exponent = np.frexp(np.clip(size, float(finfo.tiny), float(finfo.max)))
    return np.where(size > 0, np.ldexp(0.5, exponent), 1.0)
