"""Each column's mean and spread, and the units that solvers work in."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._backend.space import DOUBLE_EPS, HostArray, Space
from .frame import Frame

_FINEST_16_BIT_EPS = 2.0**-10


@dataclass(frozen=True)
class Moments:
    """Sums over `count` rows, read through a frame whose shift is only near the mean."""

    frame: Frame
    count: int
    offset: HostArray
    """The mean of the rows as the frame gives them. Zeros when not centring."""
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

    def centred_frame(self, space: Space) -> Frame:
        """The frame about the mean, with a shift that is exact in `space`."""
        frame, rest = self.frame, self.frame.remainder + self.offset
        shift = space.host.put(frame.shift + rest).astype(np.float64)
        return replace(frame, shift=shift, remainder=(frame.shift - shift) + rest)

    def nearer_frame(self, space: Space) -> Frame:
        """A frame to measure again in. Only long integers need to have its remainder taken off."""
        frame = self.centred_frame(space)
        return frame if self.frame.remainder.any() else frame.coarse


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
    count, frame, unit = moments.count, moments.centred_frame(space), moments.frame.unit
    deviation = np.sqrt(moments.squares / count)
    varying = deviation > 0

    rounding = _rounding(frame, deviation, stored_eps)
    scaled = (deviation > rounding) & standardize
    scale = np.where(scaled, deviation * unit, 1.0)
    weight = np.where(scaled, 1 / deviation, unit)
    magnitude = 1.0
    if (unit != 1).any():
        magnitude = float(power_of_two((deviation * weight).max(), space))
        weight = np.minimum(weight / magnitude, space.finfo.max)

    return Columns(
        count,
        replace(frame, weight=weight),
        scale,
        magnitude,
        variances=(deviation * weight) ** 2 * (count / (count - 1)),
        rounding=np.where(varying, (rounding * weight) ** 2 * (count / (count - 1)), 0),
        max_rank=min(count - center, int(varying.sum())),
    )


def _rounding(frame: Frame, deviation: HostArray, stored_eps: float) -> HostArray:
    """The largest deviation that rounding alone could have given each column.

    float32 and float64 values are computed in their own type, and so carry a few roundings: allow a
    whole eps. 16-bit values are rounded once, and are so coarse that such an allowance would hide
    real data, such as a few years in float16.
    """
    size = np.abs(frame.shift)
    if stored_eps < _FINEST_16_BIT_EPS:
        return np.hypot(stored_eps * size, max(stored_eps, DOUBLE_EPS) * deviation)
    half_step = np.maximum(_step(size + deviation, stored_eps), stored_eps * deviation) / 2
    # A rounded constant takes only the two values around its mean. Any third adds variance, and
    # shows that at least part of the column's spread is real.
    step = _step(size, stored_eps)
    above = (size % step + np.sign(frame.shift) * frame.remainder) % step
    two_values = np.sqrt(above * (step - above)) * 1.001  # with room for the error of the sums
    return np.where(deviation > two_values, np.minimum(half_step, deviation / 2**0.5), two_values)


def _step(size: HostArray, eps: float) -> HostArray:
    """The distance between neighbouring values of this size."""
    return np.where(size > 0, np.ldexp(eps / 2, np.frexp(size)[1]), np.finfo(float).tiny)


def power_of_two(size: HostArray, space: Space) -> HostArray:
    """A power of two near `size` that is a normal number in `space`. One for zero."""
    finfo = space.finfo
    _, exponent = np.frexp(np.clip(size, float(finfo.tiny), float(finfo.max)))
    return np.where(size > 0, np.ldexp(0.5, exponent), 1.0)
