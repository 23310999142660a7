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
# A sum of squares that shrinks this much when it is corrected to the mean has lost ten bits. The
# shift was then about 32 standard deviations off.
_WORST_CANCELLATION = 1024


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
        return bool(np.count_nonzero(self.shifted_squares > _WORST_CANCELLATION * self.squares))

    def nearer(self, space: Space) -> Standardizer:
        """Give a standardizer whose shift is the measured mean, for a second, more accurate pass.

        The shift is rounded to the precision of `space`. What that drops is kept as a remainder
        only if the first pass had one, since only 64-bit integers and the like need it.
        """
        centred = self.standardizer.shifted(self.offset, space)
        return centred.without_remainder if self.standardizer.remainder is None else centred


@dataclass(frozen=True)
class ColumnStats:
    """The columns' means, scales and variances after one pass. Variances are in working units.

    Working units are the input's, or standard deviations when standardizing, divided by
    `magnitude`: a power of two, which is 1 unless variances would overflow or underflow. So a
    value x is `(x - mean) / units` in working units, where `units = scale * magnitude`. The
    standardizer gets there in two steps: its `gain / unit` is `1 / units`.

    Take two columns whose deviations are 2**600 and 2**598, and which a pass divided by a `unit` of
    that size each. Without standardizing, `scale` is 1, `magnitude` is 2**600 and the gains are 1
    and 1/4. With it, `scale` is those deviations, and `magnitude` and the gains are 1.
    """

    count: float
    """The sum of the rows' weights, which without weights is their number."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    standardizer: Standardizer
    """The standardizer that centres the rows and puts them in working units."""
    scale: HostArray
    """Each column's standard deviation in the input's units if it is standardized, or else 1."""
    magnitude: float
    """The power of two by which all columns are divided, after `scale`."""
    variances: HostArray
    """Each column's sum of squares about its mean, over `dof`."""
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
        """An equivalent standardizer that spares most sparse columns from being shifted.

        Each mean that is within one standard deviation of zero moves from the shift to the
        remainder. A sparse product can leave the remainder out, and correct its result afterwards.
        If the rows are not centred, this is the usual standardizer.
        """
        standardizer = self.standardizer
        if standardizer.shift is None:
            return standardizer
        spared_means = standardizer.shift * (
            np.abs(standardizer.shift * or_one(standardizer.gain)) <= np.sqrt(self.variances)
        )
        return replace(
            standardizer,
            shift=standardizer.shift - spared_means,
            remainder=or_zero(standardizer.remainder) + spared_means,
        )

    @property
    def mean(self) -> HostArray:
        """Each column's mean in the input's units, rounded to the results' precision.

        It is the standardizer's shift, without the remainder that this rounding dropped. It is
        zeros if the rows are not centred.
        """
        shift, unit = self.standardizer.shift, self.standardizer.unit
        return np.zeros(len(self.scale)) if shift is None else shift * or_one(unit)


def describe(sums: ColumnSums, space: Space, stored_eps: float, standardize: bool) -> ColumnStats:
    """Turn the sums of one pass into the columns' means, scales and variances.

    The result's standardizer centres the rows by a shift that is exact in the precision of `space`.
    `stored_eps` is the machine epsilon of the type in which the values are stored, or 0 for
    integers. With `standardize`, each column that varies by more than such rounding is scaled to a
    standard deviation of one.
    """
    centred = sums.standardizer.shifted(sums.offset, space)
    deviation = np.sqrt(sums.squares / sums.count)
    unit = centred.unit
    rounding_deviation = _rounding_deviation(centred, deviation, stored_eps)
    is_varying = deviation > 0

    scale = np.ones(len(deviation))
    gain = unit  # which undoes the division by each column's own unit, so that columns compare
    magnitude = 1.0
    if standardize:
        is_scaled = deviation > rounding_deviation
        scale = np.where(is_scaled, deviation * or_one(unit), 1.0)
        gain = np.where(is_scaled, 1 / deviation, or_one(unit))
    if gain is not None:
        if unit is not None:  # the input's units are out of range, so all columns share a divisor
            magnitude = float(power_of_two((deviation * gain).max(), space))
            gain = np.minimum(gain / magnitude, space.finfo.max)
        centred = replace(centred, gain=gain)
        deviation = deviation * gain
        rounding_deviation = rounding_deviation * gain

    bias_correction = sums.count / degrees_of_freedom(sums.count, sums.weight_squares)
    return ColumnStats(
        sums.count,
        sums.weight_squares,
        centred,
        scale,
        magnitude,
        variances=deviation**2 * bias_correction,
        rounding=np.where(is_varying, rounding_deviation**2 * bias_correction, 0.0),
        max_rank=min(sums.n_rows - (centred.shift is not None), int(np.count_nonzero(is_varying))),
    )


def _rounding_deviation(
    centred: Standardizer, deviation: HostArray, stored_eps: float
) -> HostArray:
    """Give the largest standard deviation that rounding alone could have given each column.

    `centred` subtracts the columns' means, and `deviation` has their standard deviations. Those and
    the result are in the units of `x / centred.unit`. `stored_eps` is the machine epsilon of the
    stored type, or 0 for integers. float32 and float64 values were computed in their own type, and
    so carry a few roundings: they are allowed a whole eps of their root mean square.
    """
    if stored_eps >= _FINEST_16_BIT_EPS:
        return _rounding_of_16_bits(centred, deviation, stored_eps)
    shift = or_zero(centred.shift)
    if stored_eps > DOUBLE_EPS:  # float32, whose squares cannot overflow. This is far quicker
        return stored_eps * np.sqrt(shift * shift + deviation * deviation)
    return np.hypot(stored_eps * shift, max(stored_eps, DOUBLE_EPS) * deviation)


def _rounding_of_16_bits(centred: Standardizer, deviation: HostArray, eps: float) -> HostArray:
    """Give the largest standard deviation that rounding to 16 bits could have given each column.

    `centred` subtracts the columns' means, `deviation` has their standard deviations, and `eps` is
    that of float16 or bfloat16. Such values are rounded once, by at most half the gap between
    floats. A whole eps would hide real data, such as a few years in float16.
    """
    shift = or_zero(centred.shift)
    size = np.abs(shift)
    half_gap = np.maximum(_gap_near(size + deviation, eps), eps * deviation) / 2
    # A rounded constant takes only the two floats around its mean. If the mean is `above` the
    # lower one, such a column has the variance `above * (gap - above)`.
    gap = _gap_near(size, eps)
    above = (size % gap + np.sign(shift) * or_zero(centred.remainder)) % gap
    two_values = np.sqrt(above * (gap - above)) * 1.001  # with room for the error of the sums
    # More variance than that takes a third value, and shows that part of the spread is real. So
    # at most half of the variance is then put down to rounding.
    return np.where(deviation > two_values, np.minimum(half_gap, deviation / 2**0.5), two_values)


def _gap_near(size: HostArray, eps: float) -> HostArray:
    """Give the gap between neighbouring floats near `size`, in a type with this `eps`."""
    return np.where(size > 0, np.ldexp(eps / 2, np.frexp(size)[1]), np.finfo(float).tiny)


def power_of_two(size: HostArray, space: Space) -> HostArray:
    """Round each `size` down to a power of two that is a normal number in `space`. Zero gives 1."""
    finfo = space.finfo
    _, exponent = np.frexp(np.clip(size, float(finfo.tiny), float(finfo.max)))
    return np.where(size > 0, np.ldexp(0.5, exponent), 1.0)


def has_small_mean(columns: ColumnStats) -> bool:
    """Tell whether every column's mean is within 8 standard deviations of zero.

    A product may then skip centring, and be corrected afterwards. The answer is always False if the
    values are so large or small that the standardizer divides them by a unit.
    """
    standardizer = columns.standardizer
    if standardizer.unit is not None:
        return False
    sizes = np.abs(or_zero(standardizer.shift) * or_one(standardizer.gain))
    return bool((sizes <= _LARGEST_MEAN_LEFT_IN * np.sqrt(columns.variances)).all())
