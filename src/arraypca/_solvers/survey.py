"""The first pass over the data, from an origin and in units that keep its sums accurate.

The pass is optimistic. Its own results show whether the data is finite and in range, so ordinary
data is read once, and only hard or bad data is read again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backend import extras, linalg
from .._backend.devices import to_numpy_together
from .._backend.space import HOST, Array, HostArray, Space
from .._data import Dataset
from .._execute.executor import Executor
from .._execute.finite import finite_range
from .._kernels import int8, reductions
from .._kernels.standardize import is_near_zero, near_mean, round_near_mean
from .._stats.columns import ColumnSums, power_of_two
from .._stats.standardizer import Standardizer

_WORTH_NOT_COPYING = 20_000  # cells
_NARROWEST_FOR_INT8, _WORTH_INT8 = 64, 2e8  # columns, and multiplications


class Measurement(NamedTuple):
    """The columns' sums, and the matrix that the same pass made, if it made one."""

    sums: ColumnSums
    matrix: Array = None
    diagonal: HostArray | None = None
    """That of a scatter, if the sums of squares were taken apart from it and so can check it."""
    noise: HostArray | None = None
    """If its values were rounded to int8, the most variance that this added to each column."""


@dataclass(frozen=True)
class Survey:
    """The passes that find the columns' sums, with products in the space `work`."""

    executor: Executor
    data: Dataset
    work: Space
    checked: bool = False
    """Whether a scatter also takes the sums of squares apart from its products."""

    def sums(self, standardizer: Standardizer) -> Measurement:
        totals = self.executor.fold(self.data, reductions.squares(standardizer), self.work)
        return Measurement(self._column_sums(standardizer, *to_numpy_together(*totals)))

    def scatter(self, standardizer: Standardizer) -> Measurement:
        """With the p x p sums of products about the standardizer's origin."""
        kernel = reductions.scatter(standardizer, width := self.data.shape[1], self.checked)
        if standardizer.unit is None and (kind := exact_int8_type(self.data, self.work)):
            kernel = int8.exact_scatter(standardizer, width, unsigned=kind == "uint8")
        products, *totals = self.executor.fold(self.data, kernel, self.work)
        diagonal, sums, *exact = to_numpy_together(linalg.diagonal(products), *totals)
        found = self._column_sums(standardizer, sums, exact[0] if exact else diagonal)
        return Measurement(found, products, diagonal if exact else None)

    def rounded_scatter(self, standardizer: Standardizer) -> Measurement:
        """As `scatter`, from values that are rounded to int8."""
        if standardizer.unit is not None or standardizer.remainder is not None:
            return self.scatter(standardizer)
        kernel = int8.rounded_scatter(standardizer, self.data.shape[1])
        products, sums, noise = self.executor.fold(self.data, kernel, self.work)
        found = self._column_sums(standardizer, sums, linalg.diagonal(products))
        return Measurement(found, products, noise=noise)

    def factor(self, standardizer: Standardizer) -> Measurement:
        """With a matrix R such that `R.T @ R` is the sums of products about the mean."""
        kernel = reductions.bordered_triangle(standardizer, self.data.shape[1])
        (R,) = self.executor.fold(self.data, kernel, self.work)
        sums, shifted = R[0, 0] * R[0, 1:], R[:, 1:]
        found = self._column_sums(
            standardizer, sums, linalg.column_squares(shifted, self.work.float64)
        )
        return Measurement(found, shifted if standardizer.shift is None else R[1:, 1:])

    def measure_safely(
        self,
        measure: Callable[[Standardizer], Measurement],
        space: Space,
        center: bool,
        standardize: bool,
    ) -> Measurement:
        """One of those passes, in units in which results in `space` neither overflow nor vanish."""
        found = measure(self.start(None, space, center, may_skip_shift=measure == self.scatter))
        if not _in_range(found.sums, slice(None), space, standardize):
            low, high = finite_range(self.executor, self.data, space)
            size = np.maximum(-low, high)
            varying = high > low if center else size > 0
            if not _in_range(found.sums, varying, space, standardize):
                unit = np.where(varying, power_of_two(size, space), 1.0)
                found = measure(self.start(unit, space, center))
        return again_if_cancelled(measure, found, space)

    def start(
        self, unit: HostArray | None, space: Space, center: bool, may_skip_shift: bool = False
    ) -> Standardizer:
        """A standardizer to begin with, whose origin is the centre of a few rows."""
        if not center:
            return Standardizer(unit)
        sample, (n, p) = self.data.sample(), self.data.shape
        if self.work is space.tensor_cores and unit is None and self.data.stored_eps:
            return round_near_mean(sample, space)
        # float64 can spare the four bits that a small mean costs, and then blocks need no copy.
        if (
            may_skip_shift
            and self.work.double
            and n * p >= _WORTH_NOT_COPYING
            and is_near_zero(sample, space)
        ):
            return Standardizer(unit, np.zeros(p))
        return near_mean(sample, unit, space, robust=self.data.density is not None)

    def _column_sums(self, standardizer: Standardizer, sums: Array, squares: Array) -> ColumnSums:
        data, count = self.data, self.data.total_weight
        offset = np.zeros(data.shape[1]) if standardizer.shift is None else HOST.put(sums) / count
        return ColumnSums(standardizer, count, data.n_rows, offset, HOST.put(squares))


def suits_int8(data: Dataset, work: Space) -> bool:
    """Whether the covariance of these rows would be quicker from int8 products."""
    n, p = data.shape
    plain = data.is_local and data.density is None and data.weights is None
    return (
        plain
        and p >= _NARROWEST_FOR_INT8
        and n * p * p >= _WORTH_INT8
        and extras.has_quick_int8(work)
    )


def exact_int8_type(data: Dataset, work: Space) -> str | None:
    """The type of these rows, if it is of 8 bits and they suit int8 products."""
    name = data.type_name
    return name if name in ("int8", "uint8", "bool") and suits_int8(data, work) else None


def again_if_cancelled(
    measure: Callable[[Standardizer], Measurement], found: Measurement, space: Space
) -> Measurement:
    """`found`, unless its origin was too far from the mean, which it has now shown."""
    return measure(found.sums.nearer(space)) if found.sums.cancelled else found


def _in_range(
    sums: ColumnSums, varying: HostArray | slice, space: Space, standardize: bool
) -> bool:
    """Whether the variances that matter leave room for long sums above and small ones below."""
    limit, squares = 2.0 ** (400 if space.double else 80), sums.shifted_squares
    if not (largest := squares.max()) < limit * sums.count:  # or is NaN
        return False
    if not isinstance(varying, slice) and not varying.any():
        return True
    return bool((squares[varying].min() if standardize else largest) > sums.count / limit)
