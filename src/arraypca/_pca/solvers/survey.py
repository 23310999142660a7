"""The first pass over the data, from an origin and in units that keep its sums accurate.

The pass is optimistic. Its own results show whether the data is finite and in range, so ordinary
data is read once, and only hard or bad data is read again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from ..._backend import linalg
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import finite_range
from ..._engine.kernels import reductions
from ..._engine.statistics.columns import ColumnSums, power_of_two
from ..._engine.statistics.standardizer import Standardizer
from ..products.sampling import is_near_zero, near_mean
from .rungs import Pass, Products, Rung

# From this many cells on, an origin of zero is tried, which saves copying the blocks.
_WORTH_NOT_COPYING = 20_000

Found = TypeVar("Found")
Measure: TypeAlias = Callable[[Pass], tuple[ColumnSums, Found]]
"""A pass that gives the columns' sums, and whatever else it makes."""


def measure_sums(work: Space, reading: Pass) -> tuple[ColumnSums, None]:
    """Find the columns' sums and sums of squares by making the pass `reading` in `work`.

    The pass must not be transposed. The sums are weighted, and are of the values as its
    standardizer gives them. The second result is None, as this pass makes nothing else.
    """
    sums, squares = reading.fold(reductions.squares(reading.standardizer), work)
    return _column_sums(reading, sums, squares), None


def measure_scatter(rung: Rung, reading: Pass) -> tuple[ColumnSums, Products]:
    """Make the pass `reading` with a rung, and give the columns' sums and its p x p `Products`.

    The products are about the shift of the pass's standardizer, which is only near the mean. The
    pass must not be transposed.
    """
    products = rung.multiply(reading)
    return _column_sums(reading, products.sums, products.squares), products


def measure_factor(work: Space, reading: Pass) -> tuple[ColumnSums, Array]:
    """Make the pass `reading` in `work`, and give the columns' sums and a QR factor R.

    `R.T @ R` is the p x p sums of products about the mean, or about zero if the pass's standardizer
    has no shift. R is a p x p triangle in the first case, and has one more row in the second. The
    pass must not be transposed.
    """
    (R,) = reading.fold(reductions.bordered_triangle(reading.standardizer, reading.size), work)
    shifted = R[:, 1:]
    sums = _column_sums(reading, R[0, 0] * R[0, 1:], linalg.column_squares(shifted, work.float64))
    return sums, shifted if reading.standardizer.shift is None else R[1:, 1:]


def _column_sums(reading: Pass, sums: Array, squares: Array) -> ColumnSums:
    """Make `ColumnSums` on the host from the totals of the pass `reading`.

    `sums` and `squares` are each column's weighted sum and sum of squares, of the values as the
    pass's standardizer gives them. If that has no shift, the fit does not centre: `sums` is then
    ignored, and the mean is taken to be zero.
    """
    standardizer = reading.standardizer
    data = reading.data
    count = data.total_weight
    offset = np.zeros(reading.size) if standardizer.shift is None else HOST.put(sums) / count
    return ColumnSums(
        standardizer, count, data.weight_squares, data.n_rows, offset, HOST.put(squares)
    )


@dataclass(frozen=True)
class Survey:
    """The first pass, which chooses an origin and units, and is repeated if they were wrong."""

    executor: Executor
    data: Dataset
    space: Space
    """The device that computes, and the precision of the results."""
    center: bool
    standardize: bool

    def origin(self, unit: HostArray | None = None) -> Standardizer:
        """Give the first pass a standardizer, which subtracts the centre of a sample of rows.

        It subtracts nothing if the fit does not centre. `unit` is a divisor for each column, or
        None for no division.
        """
        if not self.center:
            return Standardizer(unit)
        return near_mean(self.data.sample(), unit, self.space, robust=self.data.density is not None)

    def origin_for(self, rung: Rung) -> Standardizer:
        """Give the standardizer for the first pass of this rung, with a shift of zero if it may.

        That is for a NumPy table of at least 20,000 cells whose sampled means are small, and a
        float64 rung, which can spare the four bits that they cost. Its blocks then need no copy.
        Otherwise the shift is the centre of a sample of rows, or None if the fit does not centre.
        """
        n, p = self.data.shape
        if not (self.center and rung.work.double and n * p >= _WORTH_NOT_COPYING):
            return self.origin()
        if is_near_zero(sample := self.data.sample(), self.space):
            return Standardizer(shift=np.zeros(p))
        return near_mean(sample, None, self.space, robust=self.data.density is not None)

    def in_range(self, measure: Measure[Found], origin: Standardizer) -> tuple[ColumnSums, Found]:
        """Make a pass by calling `measure`, reading the rows through the standardizer `origin`.

        It gives what `measure` does: the columns' sums, and whatever else that makes. The pass is
        repeated in other units if its squares overflow or vanish, and from a nearer origin if they
        cancel. Data that is not finite raises an error.
        """
        sums, found = measure(Pass(self.executor, self.data, origin))
        if not self._is_in_range(sums, slice(None)):
            low, high = finite_range(self.executor, self.data, self.space)
            size = np.maximum(-low, high)
            varying = high > low if self.center else size > 0
            if not self._is_in_range(sums, varying):
                unit = np.where(varying, power_of_two(size, self.space), 1.0)
                sums, found = measure(Pass(self.executor, self.data, self.origin(unit)))
        return self.repeat_if_cancelled(measure, sums, found)

    def repeat_if_cancelled(
        self, measure: Measure[Found], sums: ColumnSums, found: Found
    ) -> tuple[ColumnSums, Found]:
        """Repeat the pass `measure` from the true mean, if its origin was too far from that.

        `sums` and `found` are the results of its first run, and are returned if they will do.
        Otherwise those of the second run are.
        """
        if not sums.cancelled:
            return sums, found
        return measure(Pass(self.executor, self.data, sums.nearer(self.space)))

    def _is_in_range(self, sums: ColumnSums, varying: HostArray | slice) -> bool:
        """Tell whether the sums of squares are far from both overflow and underflow.

        `varying` selects the columns that are not constant, as only their squares can be too small.
        If the fit standardizes, each of those must be large enough. Otherwise only the largest sum
        must be. A NaN gives False.
        """
        # A product of two such squares is in range in float64. In float32, whose range ends at
        # 2**128, a long sum of them is.
        limit = 2.0 ** (400 if self.space.double else 80)
        squares = sums.shifted_squares
        if not (largest := squares.max()) < limit * sums.count:  # or is NaN
            return False
        if not isinstance(varying, slice) and not varying.any():
            return True
        return bool((squares[varying].min() if self.standardize else largest) > sums.count / limit)
