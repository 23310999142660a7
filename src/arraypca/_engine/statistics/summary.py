"""An exact summary of some rows, which can be merged with a summary of other rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.accumulators import joined_scatters
from ..._backend.cpu import triangles
from ..._backend.cuda import resident
from ..._backend.space import HOST, Array, HostArray, Space
from .columns import ColumnSums, power_of_two
from .standardizer import Standardizer, unless_all

# A column between these sizes needs no unit, even in float32, whose normal numbers run from 2**-126
# to 2**128. At one end, a spread of one eps (2**-23) still has a square of 2**-78. At the other,
# squares of 2**64 leave room to add up any number of rows.
_SMALLEST_ORDINARY = 2.0**-16
_LARGEST_ORDINARY = 2.0**32


@dataclass(frozen=True)
class Summary:
    """The count, range, mean and scatter of some rows, from which PCA can be fitted without them.

    The mean is `(shift + remainder) * unit`. `matrix` is the scatter about that mean, or a factor
    of it, with each column divided by its `unit`. `low` and `high` bound each column's values. If
    the rows were summarized without centring, the mean is taken to be zero throughout.
    """

    count: float
    """The sum of the rows' weights, which without weights is their number."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    n_rows: int
    """The number of rows whose weight is above zero."""
    low: HostArray
    high: HostArray
    unit: HostArray
    """For each column, a power of two that keeps its squares in range. It is usually 1."""
    shift: HostArray
    remainder: HostArray
    """The part of each column's mean that `shift` has too few digits to hold."""
    matrix: Array
    """The scatter or its factor in float64, on the host or on the GPU that made it. Read-only."""
    is_factor: bool
    """True if the scatter is `matrix.T @ matrix`, and False if it is `matrix` itself."""

    def __add__(self, other: "Summary") -> "Summary":
        """Merge two summaries by the update of Chan, Golub and LeVeque (1983).

        The work is done on a GPU if either matrix is on one.
        """
        space = resident.meeting_space(self.matrix, other.matrix)
        with resident.completing(space.device):
            return self.moved_to(space)._merged_with(other.moved_to(space))

    def _merged_with(self, other: "Summary") -> "Summary":
        """Give the summary of this one's rows and `other`'s together. Neither is changed.

        The two matrices must be in the same space. The result holds a factor of the scatter if both
        do, and otherwise the scatter itself.
        """
        count = self.count + other.count
        n_rows = self.n_rows + other.n_rows
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        unit = unit_for(low, high, HOST)
        is_factor = self.is_factor and other.is_factor
        first, second = self.in_units(unit), other.in_units(unit)

        mean_difference = (second.shift - first.shift) + (second.remainder - first.remainder)
        between = mean_difference * math.sqrt(first.count * second.count / count)
        between = self.space.put(between)
        if is_factor:
            matrix = _joined_factors([first.matrix, second.matrix, between[None]], self.space)
        elif second.is_factor:
            rows = self.space.xp.concat([second.matrix, between[None]])
            matrix = rows.T @ rows
            matrix += first.scatter
        else:
            matrix = joined_scatters(first.scatter, second.scatter, between)

        # Move from the larger part's mean, and keep what the new shift cannot hold.
        larger, signed_count = (
            (first, second.count) if first.count >= second.count else (second, -first.count)
        )
        offset = larger.remainder + mean_difference * (signed_count / count)
        shift = larger.shift + offset
        remainder = (larger.shift - shift) + offset
        weight_squares = self.weight_squares + other.weight_squares
        return Summary(
            count, weight_squares, n_rows, low, high, unit, shift, remainder, matrix, is_factor
        )

    @property
    def space(self) -> Space:
        """The space of the matrix."""
        return Space.of(self.matrix)

    def moved_to(self, space: Space) -> "Summary":
        """Give the same summary, with its matrix in a float64 `space`."""
        return self if space is self.space else replace(self, matrix=space.put(self.matrix))

    def in_units(self, unit: HostArray) -> "Summary":
        """Give a summary of the same rows, in which each column is divided by its entry of `unit`.

        `unit` holds powers of two, and replaces the summary's own. The mean and the matrix are
        rescaled.
        """
        if (unit == self.unit).all():
            return self
        ratio = self.unit / unit
        multipliers = self.space.put(ratio)
        matrix = self.matrix * multipliers
        if not self.is_factor:
            matrix *= multipliers[:, None]
        shift, remainder = self.shift * ratio, self.remainder * ratio
        return replace(self, unit=unit, shift=shift, remainder=remainder, matrix=matrix)

    def column_sums(self, center: bool) -> ColumnSums:
        """Give the rows' counts and each column's sum of squares, as a pass would measure them.

        The squares are the scatter's diagonal, with each column divided by its `unit`. `center`
        must say whether the rows were centred when they were summarized. If so, the squares are
        about the mean, which the result's standardizer subtracts. If not, they are about zero, and
        the result holds no mean. Its `offset` is zeros either way.
        """
        origin = (self.shift, self.remainder) if center else ()
        standardizer = Standardizer(unless_all(1, self.unit), *origin)
        if self.is_factor:
            squares = HOST.put(linalg.column_squares(self.matrix, self.space))
        else:
            squares = linalg.host_diagonal(self.matrix)
        offset = np.zeros_like(squares)
        return ColumnSums(
            standardizer, self.count, self.weight_squares, self.n_rows, offset, squares
        )

    @property
    def scatter(self) -> Array:
        """The columns' sums of products, which are multiplied out if `matrix` is a factor."""
        return self.matrix.T @ self.matrix if self.is_factor else self.matrix

    @property
    def squared(self) -> "Summary":
        """A copy of the summary that holds the scatter itself, in place of any factor."""
        return replace(self, matrix=self.scatter, is_factor=False)


def _joined_factors(parts: list[Array], space: Space) -> Array:
    """Stack the matrices `parts`, and give the upper triangular R of their QR decomposition.

    So `R.T @ R` is the sum of each `part.T @ part`. The parts are in `space`, as R is, and have
    equally many columns. If they have fewer rows than columns in all, so has R, and they must then
    be on the host.
    """
    width = parts[0].shape[1]
    if sum(map(len, parts)) < width:
        return np.linalg.qr(np.concatenate(parts), mode="r")
    if space.is_gpu:  # where each part would take a factorisation of its own
        parts = [space.xp.concat(parts)]
    elif triangles.is_triangle(parts[0]):
        return triangles.with_rows(parts[0], parts[1:])
    return factorisations.triangle(parts, width, space)


def unit_for(low: HostArray, high: HostArray, space: Space) -> HostArray:
    """Choose a divisor for each column that keeps its squares in range.

    `low` and `high` are the columns' least and greatest values. The divisor is 1 for a column of
    ordinary size, from 2**-16 to 2**32. Otherwise it is a power of two near the column's largest
    absolute value, and a normal number in the precision of `space`.
    """
    size = np.maximum(-low, high)
    is_ordinary = (size > _SMALLEST_ORDINARY) & (size < _LARGEST_ORDINARY)
    return np.where(is_ordinary, 1, power_of_two(size, space))
