"""Each column's mean and spread, the degrees of freedom, and the units that solvers work in."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HostArray, Space
from ..._cached import cached_property
from .counts import degrees_of_freedom, effective_rows
from .standardizer import Standardizer, or_one, or_zero

_FINEST_16_BIT_EPS = 2.0**-10  # float16's eps. bfloat16's is larger
# In standard deviations of the column. A mean of 8 = 2**3 costs each term of a product three bits.
_LARGEST_MEAN_LEFT_IN = 8


@dataclass(frozen=True)
class ColumnSums:
    """Each column's mean and sum of squares, as one pass over the rows measured them.

    The pass read the rows through `standardizer`, whose shift may be only near the true mean.
    """

    standardizer: Standardizer
    count: float
    """The sum of the rows' weights, which without weights is their number."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    n_rows: int
    """The number of rows whose weight is above zero."""
    offset: HostArray
    """The mean of the rows as the standardizer gives them. Zeros when not centring."""
    shifted_squares: HostArray
    """Each column's sum of squares about the shift. It is zero only if constant, or on underflow.
    """

    @cached_property
    def squares(self) -> HostArray:
        """Each column's sum of squares about its mean."""
        return np.maximum(self.shifted_squares - self.count * self.offset**2, 0)

    @property
    def cancelled(self) -> bool:
        """Whether the shift was so far from the mean that correcting for it cost three digits."""
        return bool(np.count_nonzero(self.shifted_squares > 1024 * self.squares))

    def nearer(self, space: Space) -> Standardizer:
        """Give a standardizer that is centred on the measured mean, for a second pass.

        It has a remainder only if the first one had, since only long integers need one.
        """
        centred = self.standardizer.shifted(self.offset, space)
        return centred.without_remainder if self.standardizer.remainder is None else centred


@dataclass(frozen=True)
class ColumnStats:
    """The columns' means, scales and variances after one pass. Variances are in working units.

    Working units are the input's, or standard deviations when standardizing, divided by
    `magnitude`: a power of two, which is 1 unless variances would overflow or underflow.
    """

    count: float
    """The sum of the rows' weights."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    standardizer: Standardizer
    """The standardizer that centres the rows and puts them in working units."""
    scale: HostArray
    """Each column's standard deviation in the input's units if it is standardized, or else 1."""
    magnitude: float
    variances: HostArray
    rounding: HostArray
    """The variance that storing each column's values may have added to it."""
    max_rank: int
    """The highest rank that the centred rows can have, given the rows and the varying columns."""

    @property
    def dof(self) -> float:
        """The degrees of freedom, which divide a sum of squares to give a variance."""
        return degrees_of_freedom(self.count, self.weight_squares)

    @property
    def effective_rows(self) -> float:
        """The sample size that the weighted rows stand for, in outlier limits and likelihoods."""
        return effective_rows(self.count, self.weight_squares)

    @cached_property
    def total(self) -> float:
        """The total variance of all the columns, in working units."""
        return float(self.variances.sum())

    @property
    def units(self) -> HostArray:
        """The size of each column's working unit, in the input's units."""
        return self.scale * self.magnitude

    @cached_property
    def sparing(self) -> Standardizer:
        """An equivalent standardizer that moves the small means from its shift to its remainder.

        A mean is small if it is within one standard deviation of zero. Products that leave out the
        remainder then need no shift for most sparse matrices.
        """
        standardizer = self.standardizer
        if standardizer.shift is None:
            return standardizer
        small_means = standardizer.shift * (
            np.abs(standardizer.shift * or_one(standardizer.gain)) <= np.sqrt(self.variances)
        )
        return replace(
            standardizer,
            shift=standardizer.shift - small_means,
            remainder=or_zero(standardizer.remainder) + small_means,
        )

    @property
    def mean(self) -> HostArray:
        """Each column's mean in the input's units, which is exact in the type of the results."""
        shift, unit = self.standardizer.shift, self.standardizer.unit
        return np.zeros(len(self.scale)) if shift is None else shift * or_one(unit)


def describe(sums: ColumnSums, space: Space, stored_eps: float, standardize: bool) -> ColumnStats:
    """Turn the sums of one pass into the columns' means, scales and variances.

    The result's standardizer has a shift that is exact in `space`. `stored_eps` is the relative
    rounding of the values as they are stored. With `standardize`, each column that varies by more
    than that rounding is scaled to a standard deviation of one.
    """
    centred = sums.standardizer.shifted(sums.offset, space)
    deviation = np.sqrt(sums.squares / sums.count)
    unit = centred.unit
    rounding = _rounding(centred, deviation, stored_eps)
    is_varying = deviation > 0

    scale = np.ones(len(deviation))
    gain = unit
    magnitude = 1.0
    if standardize:
        is_scaled = deviation > rounding
        scale = np.where(is_scaled, deviation * or_one(unit), 1.0)
        gain = np.where(is_scaled, 1 / deviation, or_one(unit))
    if gain is not None:
        if unit is not None:
            magnitude = float(power_of_two((deviation * gain).max(), space))
            gain = np.minimum(gain / magnitude, space.finfo.max)
        centred = replace(centred, gain=gain)
        deviation = deviation * gain
        rounding = rounding * gain

    bias_correction = sums.count / degrees_of_freedom(sums.count, sums.weight_squares)
    return ColumnStats(
        sums.count,
        sums.weight_squares,
        centred,
        scale,
        magnitude,
        variances=deviation**2 * bias_correction,
        rounding=np.where(is_varying, rounding**2 * bias_correction, 0.0),
        max_rank=min(sums.n_rows - (centred.shift is not None), int(np.count_nonzero(is_varying))),
    )


def _rounding(centred: Standardizer, deviation: HostArray, stored_eps: float) -> HostArray:
    """Give the largest standard deviation that rounding alone could have given each column.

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
    """Give the gap between neighbouring floats near `size`, in a type with this `eps`."""
    return np.where(size > 0, np.ldexp(eps / 2, np.frexp(size)[1]), np.finfo(float).tiny)


def power_of_two(size: HostArray, space: Space) -> HostArray:
    """Round each `size` down to a power of two that is a normal number in `space`. Zero gives 1."""
    finfo = space.finfo
    _, exponent = np.frexp(np.clip(size, float(finfo.tiny), float(finfo.max)))
    return np.where(size > 0, np.ldexp(0.5, exponent), 1.0)


def has_small_mean(columns: ColumnStats) -> bool:
    """Tell whether every column's mean is within a few standard deviations of zero.

    The answer is also False if the values are so large or small that they need a unit.
    """
    standardizer = columns.standardizer
    if standardizer.unit is not None:
        return False
    sizes = np.abs(or_zero(standardizer.shift) * or_one(standardizer.gain))
    return bool((sizes <= _LARGEST_MEAN_LEFT_IN * np.sqrt(columns.variances)).all())
