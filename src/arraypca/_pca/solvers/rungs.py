"""The rungs of the ladder: the ways to multiply out a scatter, from the quickest to the finest.

Each has one function, `multiply`, which gives the products and a description of their rounding.
`rounding.bound` turns that description into errors, and needs to know no more of the rung.

A column here is one of the scatter's. In a transposed pass, which makes the Gram matrix, that is a
row of the data. No rung checks that it suits its pass: `plain_rung` and `costs` see to that.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import extras
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.kernels import reductions
from ..._engine.kernels.kernel import DENSE, Reduction, Totals
from ..._engine.statistics.columns import power_of_two
from ..._engine.statistics.standardizer import Standardizer, or_one
from ..products import int8, int16, int16_steps, sampling
from .rounding import Check, Rounding

# `ExactBytes` needs at least this many columns and this many multiplications. A smaller scatter
# has too few products for quicker ones to matter.
_NARROWEST_FOR_INT8 = 64
_WORTH_INT8 = 2e8

# The drift that rounding the standardized values gives, in eps, however short the sums are.
_STANDARDIZING_DRIFT_IN_EPS = 8
# The error allowed, in eps, for reference sums of squares that were themselves added in float32.
# Both are judgements: less might trust a drift that the reference shares, and more would send more
# fits on to float64.
_REFERENCE_ERROR_IN_EPS = 16

HALF_NOISE = 2.0**-20 / 6
"""The mean variance that rounding to float16 at random gives to values just above 1."""
# That mean is a sixth of a step squared. For a value halfway between two steps it is a quarter.
_WORST_HALF_NOISE = 1.5 * HALF_NOISE

_HALF_PEAK = 16  # a sample's largest size is scaled to this, which leaves room for 2,000 times it
# A column whose largest size is between these two keeps all of float16's digits.
_HALF_PEAKS = (2.0**-6, 2.0**15)
# At most this many columns are sampled to choose the scale of a Gram matrix.
_SAMPLED_COLUMNS = 1024
# A diagonal with this relative error is not trusted. It is twice what rounding alone can do to a
# square.
_WORST_HALF_ERROR = 4e-3


class Pass(NamedTuple):
    """A reading of the data that is yet to be made: who makes it, of what, and in what units.

    If `transposed` it goes along the columns, for a Gram matrix.
    """

    executor: Executor
    data: Dataset
    standardizer: Standardizer
    transposed: bool = False

    @property
    def size(self) -> int:
        """The number of rows of the pass's scatter: p, or n if it is transposed."""
        return self.data.shape[not self.transposed]

    def fold(self, kernel: Reduction, work: Space) -> Totals:
        """Make the pass with this kernel, in the space `work`, and give its totals."""
        return self.executor.fold(self.data, kernel, work, self.transposed)


class Products(NamedTuple):
    """A rung's result: a scatter that still needs its `correction`, and the columns' sums.

    The sums of products of the standardized rows are `matrix * outer(correction, correction)`. The
    caller applies that along with its own scaling. `sums` and `squares` need no correction.
    """

    matrix: Array
    sums: HostArray
    """The sum of each standardized column, or of each row in a transposed pass. It means nothing
    if a pass is both transposed and weighted."""
    squares: HostArray
    """The diagonal, or the sums of squares if those were taken apart and more exactly."""
    rounding: Rounding
    correction: HostArray | float = 1.0
    """The factor that each row and each column of `matrix` must still be multiplied by."""


@dataclass(frozen=True)
class Rung(ABC):
    """One way to multiply, for blocks that are standardized in the space `work`."""

    work: Space
    speed: ClassVar[float] = 1
    """The rate of the rung's products, over that of plain ones in `work`."""
    rounds_values: ClassVar[bool] = False
    """Whether the rung multiplies coarser values than those of `work`."""

    @abstractmethod
    def multiply(self, reading: Pass) -> Products:
        """Make the pass `reading`, and give the scatter, its columns' sums and its rounding."""


@dataclass(frozen=True)
class Floats(Rung):
    """Plain float32 or float64 products."""

    measures_drift: bool = False
    """Whether to measure the drift on the way, which costs far less than a pass of its own."""

    def multiply(self, reading: Pass) -> Products:
        """Make the pass `reading` with plain products in `work`, and give the scatter and its sums.

        The `Products` hold the sums of products of the standardized rows, which need no correction,
        each column's sum and sum of squares, and the drift. That is measured if `measures_drift`,
        or if CuPy's fused kernel reads the rows. Otherwise it is the worst case, and in float32
        comes with a `Check` that can measure it. The pass may be sparse, weighted or transposed.
        """
        work = self.work
        kernel = reductions.scatter(reading.standardizer, reading.size, self.measures_drift)
        matrix, sums, *exact = reading.fold(kernel, work)
        worst = reading.executor.blocking(reading.data, DENSE, work, reading.transposed).drift
        squares = HOST.put(exact[0]) if exact else linalg.host_diagonal(matrix)

        def measure_drift() -> float:
            """Take the sums of squares in a finer pass, and give the drift that they show."""
            kernel = reductions.squares(reading.standardizer, by_columns=reading.transposed)
            return self._drift_seen(squares, HOST.put(reading.fold(kernel, work.ladder[-1])[1]))

        if exact:  # on the host, those squares are themselves short float32 sums
            seen = self._drift_seen(linalg.host_diagonal(matrix), squares)
            reference_error = 0 if work.is_gpu else _REFERENCE_ERROR_IN_EPS * work.eps
            rounding = Rounding(min(worst, seen + reference_error))
        elif work.double:
            rounding = Rounding(worst)
        else:
            rounding = Rounding(worst, check=Check(self._least_drift, measure_drift))
        return Products(matrix, HOST.put(sums), squares, rounding)

    def _drift_seen(self, diagonal: HostArray, squares: HostArray) -> float:
        """Give the drift to allow for a scatter, by comparing its `diagonal` with exact `squares`.

        The diagonal is a sample of the entries, and its sums have one sign, which makes them drift
        the most. Four times its worst error covers the rest.
        """
        return self._least_drift + 4 * float(np.abs(_relative_errors(diagonal, squares)).max())

    @property
    def _least_drift(self) -> float:
        """The drift that no measurement can rule out.

        It is the rounding of the standardized values. On a device without float64, it includes that
        of the sums of squares against which the drift is measured.
        """
        reference_error = 0 if self.work.has_double else _REFERENCE_ERROR_IN_EPS
        return (_STANDARDIZING_DRIFT_IN_EPS + reference_error) * self.work.eps


@dataclass(frozen=True)
class TensorCores(Rung):
    """float16 products on tensor cores, of values that are rounded up or down at random.

    How the cores truncate their sums differs from card to card, so each pass measures it, by
    comparing the diagonal with the exact sums of squares.
    """

    speed = 8  # as an H100 measured, in runs of 1,024 rows
    rounds_values = True

    def multiply(self, reading: Pass) -> Products:
        """Make the pass `reading` in float16, and give the scatter, its sums and its rounding.

        The rows must be multiplied on a GPU with tensor cores, and `work` must be float32. The pass
        may be weighted or transposed.

        Each column is first scaled into float16's range, as judged from a sample. If that misjudged
        a column, the pass is repeated once. The matrix of the `Products` is left scaled, and the
        caller must apply their `correction` to its rows and columns. Their sums and sums of squares
        are of the standardized columns, neither scaled nor rounded. If the diagonal shows that the
        products went wrong, nothing is raised, but the drift is 1.
        """
        scale = self._scale_from_sample(reading)
        matrix, sums, squares, peaks = self._scaled_pass(reading, scale)
        sizes = peaks.max(keepdims=True) if reading.transposed else peaks
        misjudged = (sizes > 0) & ((sizes < _HALF_PEAKS[0]) | (sizes > _HALF_PEAKS[1]))
        if misjudged.any() and np.isfinite(squares).all():
            del matrix
            scale = scale * self._scale_for(sizes)
            matrix, sums, squares, peaks = self._scaled_pass(reading, scale)

        errors = _relative_errors(linalg.host_diagonal(matrix), squares)
        rounding = self._rounding(errors, peaks, squares)
        correction = _correction(errors) / scale
        return Products(matrix, sums / scale, squares / scale / scale, rounding, correction)

    def _scaled_pass(self, reading: Pass, scale: HostArray) -> tuple[Array, ...]:
        """Make the float16 pass `reading`, on standardized values that are multiplied by `scale`.

        `scale` has a factor for each column, or one for all. It gives four arrays, all of the
        scaled values: the scatter on the device, and on the host each column's sum, sum of squares
        and largest absolute value. In a transposed pass those three are for each row.
        """
        gain = or_one(reading.standardizer.gain) * scale * np.ones(reading.data.shape[1])
        kernel = reductions.half_scatter(reading.standardizer.with_gain(gain), reading.size)
        matrix, *totals = reading.fold(kernel, self.work)
        return matrix, *map(HOST.put, totals)

    def _scale_from_sample(self, reading: Pass) -> HostArray:
        """Choose, from a sample, powers of two that should scale the values into float16's range.

        There is a factor for each standardized column, or an array of one for them all. A Gram
        matrix always gets one, as it adds its columns together.
        """
        data = reading.data
        sampled_columns = slice(
            None, None, data.shape[1] // _SAMPLED_COLUMNS + 1 if reading.transposed else 1
        )
        standardizer = reading.standardizer.of_columns(sampled_columns)
        reach = sampling.reach(data.sample()[:, sampled_columns], standardizer.unit, self.work)
        reach = reach * or_one(standardizer.gain) * (data.total_weight / data.n_rows) ** 0.5
        if reading.transposed or not reach.any():
            return self._scale_for(reach.max(keepdims=True))
        if data.density is None and reach.all():
            return self._scale_for(reach)
        # A few rows say little of a column that is mostly zeros.
        usual = np.median(reach[reach > 0])
        is_known = reach > (0 if data.density is None else usual)
        return self._scale_for(np.where(is_known, reach, usual))

    def _scale_for(self, peaks: HostArray) -> HostArray:
        """Give the powers of two that bring these largest absolute values near 16, or 1 for a 0."""
        return np.where(peaks > 0, _HALF_PEAK / power_of_two(peaks, self.work), 1)

    def _rounding(self, errors: HostArray, peaks: HostArray, squares: HostArray) -> Rounding:
        """Work out a float16 scatter's drift and jitter, from its diagonal's relative `errors`.

        `peaks` and `squares` are each column's largest absolute value and exact sum of squares. If
        an error is more than rounding can explain, the drift is 1, so that no answer is trusted.

        The errors' median is the cores' truncation, which leans one way. The rounded values' noise
        adds to the diagonal however many rows there are, so it is drift too.

        The spread about that median is jitter. That understates the jitter of a component whose
        variance lies in a few rows, as an outlier's does, since so few errors do not average out.
        At worst those rows hold each column's peak. `HALF_NOISE` times the peak's share of the
        squares covers four deviations of even that case.
        """
        varying = squares > 0
        if not (varying.any() and np.abs(errors).max() < _WORST_HALF_ERROR):
            return Rounding(drift=1.0 if varying.any() else 0.0)
        bias = float(np.median(errors[varying]))
        at_worst = HALF_NOISE * peaks**2 / np.where(varying, squares, 1)
        jitter = np.maximum((errors - bias) ** 2, at_worst)
        return Rounding(abs(bias) + _WORST_HALF_NOISE + 2 * self.work.eps, jitter)


@dataclass(frozen=True)
class ExactBytes(Rung):
    """Exact products, for rows of int8, uint8 or bool on the host."""

    speed = 2  # as float32 products are. Integer ones are quicker still

    def multiply(self, reading: Pass) -> Products:
        """Make the pass `reading` with exact products of bytes, and give the scatter and its sums.

        The rows must be int8, uint8 or bool, dense, unweighted and on the host. The pass must not
        be transposed, and its standardizer must have no gain. None of that is checked.

        The `Products` hold the sums of products of the standardized rows, which need no correction,
        each column's sum and sum of squares, and the drift of adding up the blocks. If the
        standardizer divides by a unit, it takes plain floating-point products instead.
        """
        if reading.standardizer.unit is not None:
            return Floats(self.work).multiply(reading)
        unsigned = reading.data.type_name == "uint8"
        kernel = int8.exact_scatter(
            reading.standardizer, reading.size, unsigned, extras.has_quick_int8()
        )
        matrix, sums = reading.fold(kernel, self.work)
        drift = reading.executor.blocking(reading.data, DENSE, self.work).drift
        return Products(matrix, sums, linalg.diagonal(matrix), Rounding(drift))


@dataclass(frozen=True)
class RoundedIntegers(Rung):
    """Exact products on the host, of values that are rounded to 16-bit integers at random."""

    speed = 1.6  # over float32 products: 1.5 as measured with AVX2, and more with VNNI
    rounds_values = True

    def multiply(self, reading: Pass) -> Products:
        """Make the pass `reading` in 16-bit integers, and give the scatter, sums and rounding.

        It needs numba, a NumPy `work`, and a scatter of at least `int16_steps.NARROWEST` rows. The
        pass may be weighted or transposed.

        The caller must apply the `correction` of the `Products` to their matrix's rows and columns,
        which makes its diagonal the sums of squares. Those and the sums are of the standardized
        columns before rounding. If `work` is float64 and the values turn out to be beyond float32's
        range, or all zero, the pass is made again with plain products.
        """
        kernel = int16.rounded_scatter(reading.standardizer, reading.size)
        matrix, sums, squares, coarsest = reading.fold(kernel, self.work)
        if self.work.double and not int16.is_in_range(squares):
            return Floats(self.work).multiply(reading)
        # A rounding's variance is at most a quarter of a step squared. A square doubles the error.
        jitter = coarsest**2 / np.where(squares > 0, squares, np.inf)
        errors = _relative_errors(linalg.diagonal(matrix), squares)
        rounding = Rounding(int16_steps.DRIFT, jitter)
        return Products(matrix, sums, squares, rounding, _correction(errors))


def plain_rung(data: Dataset, work: Space) -> Rung:
    """Give the quickest rung for the covariance of `data` that is as precise as `work`.

    That is `ExactBytes` for a large, dense, unweighted table of bytes on the host, and otherwise
    `Floats`. The first cannot make a Gram matrix, nor apply a standardizer's gain.
    """
    return ExactBytes(work) if _suits_int8(data, work) else Floats(work)


def _suits_int8(data: Dataset, work: Space) -> bool:
    """Tell whether these rows are bytes whose covariance would be quicker from `ExactBytes`.

    They must be int8, uint8 or bool, dense, unweighted, and multiplied on this host. They must have
    at least 64 columns, and `n * p * p` must be at least 2e8.
    """
    if data.type_name not in ("int8", "uint8", "bool"):
        return False
    n, p = data.shape
    plain = (
        work.device.needs_workers
        and data.is_local
        and data.density is None
        and data.weights is None
    )
    large = p >= _NARROWEST_FOR_INT8 and n * p * p >= _WORTH_INT8
    return plain and large


def _correction(errors: HostArray) -> HostArray:
    """Give the factors on a scatter's rows and columns that undo its diagonal's relative `errors`.

    The factor is 1 where an error is 100% or more.

    Setting the diagonal alone would spoil a small variance, whose errors cancel across the entries.
    """
    return 1 / np.sqrt(1 + np.where(np.abs(errors) < 1, errors, 0))


def _relative_errors(found: HostArray, exact: HostArray) -> HostArray:
    """Give `found / exact - 1`, or zero where `exact` is zero."""
    return np.divide(found, exact, out=np.ones_like(exact), where=exact > 0) - 1
