"""An exact summary of some rows, which merges with another into that of all their rows."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend import factorisations, linalg
from .._backend.space import HOST, HostArray, Space
from .columns import ColumnSums, power_of_two
from .standardizer import Standardizer, unless_all


@dataclass(frozen=True)
class Summary:
    """The mean is `(shift + remainder) * unit`, and `matrix` is about that mean, in `unit`s."""

    count: float
    """The sum of the rows' weights."""
    weight_squares: float
    """The sum of the squares of the rows' weights."""
    n_rows: int
    low: HostArray
    high: HostArray
    unit: HostArray
    shift: HostArray
    remainder: HostArray
    matrix: HostArray
    is_factor: bool
    """Whether the sums of products are `matrix.T @ matrix`, or `matrix` itself."""

    def __add__(self, other: "Summary") -> "Summary":
        """By the update of Chan, Golub and LeVeque (1983)."""
        count, n_rows = self.count + other.count, self.n_rows + other.n_rows
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        unit, is_factor = unit_for(low, high, HOST), self.is_factor and other.is_factor
        first, second = self.in_units(unit), other.in_units(unit)

        apart = (second.shift - first.shift) + (second.remainder - first.remainder)
        between = apart * math.sqrt(first.count * second.count / count)
        parts = [first.matrix, second.matrix, between[None]]
        if is_factor and sum(map(len, parts)) < len(unit):
            matrix: Any = np.linalg.qr(np.concatenate(parts), mode="r")
        elif is_factor:
            matrix = factorisations.triangle(parts, len(unit), HOST)
        else:
            matrix = first.scatter + second.scatter
            matrix += np.outer(between, between)

        # Move from the larger part's mean, and keep what the new shift cannot hold.
        start, share = (
            (first, second.count) if first.count >= second.count else (second, -first.count)
        )
        offset = start.remainder + apart * (share / count)
        shift = start.shift + offset
        remainder = (start.shift - shift) + offset
        weight_squares = self.weight_squares + other.weight_squares
        return Summary(
            count, weight_squares, n_rows, low, high, unit, shift, remainder, matrix, is_factor
        )

    def in_units(self, unit: HostArray) -> "Summary":
        """The same rows, in other powers of two."""
        if (unit == self.unit).all():
            return self
        ratio = self.unit / unit
        matrix = self.matrix * ratio if self.is_factor else self.matrix * ratio * ratio[:, None]
        shift, remainder = self.shift * ratio, self.remainder * ratio
        return replace(self, unit=unit, shift=shift, remainder=remainder, matrix=matrix)

    def column_sums(self, center: bool) -> ColumnSums:
        """As a pass about the exact mean would find them."""
        origin = (self.shift, self.remainder) if center else ()
        standardizer = Standardizer(unless_all(1, self.unit), *origin)
        matrix = self.matrix
        squares = linalg.column_squares(matrix, HOST) if self.is_factor else np.diagonal(matrix)
        offset = np.zeros_like(squares)
        return ColumnSums(
            standardizer, self.count, self.weight_squares, self.n_rows, offset, squares
        )

    @property
    def scatter(self) -> HostArray:
        """The sums of products."""
        return self.matrix.T @ self.matrix if self.is_factor else self.matrix


def unit_for(low: HostArray, high: HostArray, space: Space) -> HostArray:
    """One for a column of ordinary size. For any other, a power of two near its size."""
    size = np.maximum(-low, high)
    return np.where((size > 2.0**-16) & (size < 2.0**32), 1, power_of_two(size, space))
