"""Each column's mean and spread, the degrees of freedom, and the units that solvers work in."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HostArray, Space
from ..._cached import cached_property
from .counts import degrees_of_freedom, effective_rows
from .standardizer import Standardizer, or_one, or_zero

_FINEST_16_BIT_EPS = 2.0**-10


@dataclass(frozen=True)
class ColumnSums:
    """What one pass found, through a standardizer whose shift is only near the mean."""

    standardizer: Standardizer
    count: float
    """The sum of the rows' weights, which without weights is their number."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    n_rows: int
    """How many rows have any weight."""
    offset: HostArray
    """The mean of the rows as the standardizer gives them. Zeros when not centring."""
    shifted_squares: HostArray
    """Sums of squares of those rows. Zero only for a constant column, or on underflow."""

    @cached_property
    def squares(self) -> HostArray:
        """Sums of squares about the mean."""
        return np.maximum(self.shifted_squares - self.count * self.offset**2, 0)

    @property
    def cancelled(self) -> bool:
        """Whether the shift was so far from the mean that correcting for it cost three digits."""
        return bool(np.count_nonzero(self.shifted_squares > 1024 * self.squares))

    def nearer(self, space: Space) -> Standardizer:
        """A standardizer to measure again with. Only long integers need its remainder."""
        centred = self.standardizer.shifted(self.offset, space)
        return centred.without_remainder if self.standardizer.remainder is None else centred


@dataclass(frozen=True)
class ColumnStats:
    """What is known of the columns after one pass. Variances are in working units.

    Working units are the input's, or standard deviations when standardizing, divided by
    `magnitude`: a power of two, which is 1 unless variances would overflow or underflow.
    """

    count: float
    """The sum of the rows' weights."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    standardizer: Standardizer
    """Gives centred rows in working units."""
    scale: HostArray
    magnitude: float
    variances: HostArray
    rounding: HostArray
    """The variance that storing each column's values may have added to it."""
    max_rank: int

    @property
    def dof(self) -> float:
        return degrees_of_freedom(self.count, self.weight_squares)

    @property
    def effective_rows(self) -> float:
        """The number of rows that limits and likelihoods take."""
        return effective_rows(self.count, self.weight_squares)

    @cached_property
    def total(self) -> float:
        return float(self.variances.sum())

    @property
    def units(self) -> HostArray:
        """The size of each column's working unit, in the input's."""
        return self.scale * self.magnitude

    @cached_property
    def sparing(self) -> Standardizer:
        """`standardizer`, with each mean that is within a deviation of zero left as a remainder.

        Products that leave out the remainder then need no shift for most sparse matrices.
        """
        found = self.standardizer
        if found.shift is None:
            return found
        small = found.shift * (np.abs(found.shift * or_one(found.gain)) <= np.sqrt(self.variances))
        return replace(found, shift=found.shift - small, remainder=or_zero(found.remainder) + small)

    @property
    def mean(self) -> HostArray:
        """In the input's units, and exact in the type of the results."""
        shift, unit = self.standardizer.shift, self.standardizer.unit
        return np.zeros(len(self.scale)) if shift is None else shift * or_one(unit)


def describe(sums: ColumnSums, space: Space, stored_eps: float, standardize: bool) -> ColumnStats:
    """The statistics that follow from `sums`, with an exact standardizer for results in `space`."""
    centred = sums.standardizer.shifted(sums.offset, space)
    deviation, unit = np.sqrt(sums.squares / sums.count), centred.unit
    rounding, varying = _rounding(centred, deviation, stored_eps), deviation > 0

    scale, gain, magnitude = np.ones(len(deviation)), unit, 1.0
    if standardize:
        scaled = deviation > rounding
        scale = np.where(scaled, deviation * or_one(unit), 1.0)
        gain = np.where(scaled, 1 / deviation, or_one(unit))
    if gain is not None:
        if unit is not None:
            magnitude = float(power_of_two((deviation * gain).max(), space))
            gain = np.minimum(gain / magnitude, space.finfo.max)
        centred, deviation, rounding = (
            replace(centred, gain=gain),
            deviation * gain,
            rounding * gain,
        )

    unbiased = sums.count / degrees_of_freedom(sums.count, sums.weight_squares)
    return ColumnStats(
        sums.count,
        sums.weight_squares,
        centred,
        scale,
        magnitude,
        variances=deviation**2 * unbiased,
        rounding=np.where(varying, rounding**2 * unbiased, 0.0),
        max_rank=min(sums.n_rows - (centred.shift is not None), int(np.count_nonzero(varying))),
    )


def _rounding(centred: Standardizer, deviation: HostArray, stored_eps: float) -> HostArray:
    """The largest deviation that rounding alone could have given each column.

    float32 and float64 values are computed in their own type, and so carry a few roundings: allow a
    whole eps. 16-bit values are rounded once, and are so coarse that such an allowance would hide
    real data, such as a few years in float16.
    """
    shift = or_zero(centred.shift)
    if DOUBLE_EPS < stored_eps < _FINEST_16_BIT_EPS:  # float32's squares are safe, and far quicker
        return stored_eps * np.sqrt(shift * shift + deviation * deviation)
    if stored_eps < _FINEST_16_BIT_EPS:
        return np.hypot(stored_eps * shift, max(stored_eps, DOUBLE_EPS) * deviation)
    size = np.abs(shift)
    half_step = np.maximum(_step(size + deviation, stored_eps), stored_eps * deviation) / 2
    # A rounded constant takes only the two values around its mean. Any third adds variance, and
    # shows that at least part of the column's spread is real.
    step = _step(size, stored_eps)
    above = (size % step + np.sign(shift) * or_zero(centred.remainder)) % step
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
