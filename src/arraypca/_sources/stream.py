"""Rows that are seen once, and summed up exactly on the host.

A stream cannot be read again if its answer turns out too coarse, so it takes the safe route at
once: float64 products for narrower rows, and merged QR factors for float64 rows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._backend import linalg
from .._backend.space import DOUBLE_EPS, HOST, HostArray, Space
from .._summaries.frame import Frame
from .._summaries.moments import Columns, Moments, describe, power_of_two
from . import passes
from .container import Container
from .source import Scatter
from .survey import finite_range, near_the_mean


@dataclass(frozen=True)
class Stream:
    """The mean is `(shift + remainder) * unit`, and `matrix` is about that mean, in `unit`s."""

    count: int
    low: HostArray
    high: HostArray
    unit: HostArray
    shift: HostArray
    remainder: HostArray
    matrix: HostArray
    is_factor: bool
    """Whether the sums of products are `matrix.T @ matrix`, or `matrix` itself."""

    @staticmethod
    def of(rows: Container, space: Space, *, center: bool, is_factor: bool) -> "Stream":
        work = space.precise
        low, high = finite_range(rows, space)
        unit = _unit(low, high, HOST)
        frame = near_the_mean(rows, unit, work, center)
        measure = passes.factor if is_factor else passes.scatter
        moments, matrix = measure(rows, frame, work, center)
        if moments.cancelled:
            frame = moments.nearer_frame(HOST)
            moments, matrix = measure(rows, frame, work, center)
        count, offset = moments.count, moments.offset
        if not is_factor:
            matrix = linalg.downdate(matrix, offset * math.sqrt(count))
        remainder = frame.remainder + offset
        return Stream(count, low, high, unit, frame.shift, remainder, HOST.put(matrix), is_factor)

    def __add__(self, other: "Stream") -> "Stream":
        """By the update of Chan, Golub and LeVeque (1983)."""
        count = self.count + other.count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        unit, is_factor = _unit(low, high, HOST), self.is_factor and other.is_factor
        first, second = self._in_units(unit), other._in_units(unit)

        apart = (second.shift - first.shift) + (second.remainder - first.remainder)
        between = apart * math.sqrt(first.count * second.count / count)
        if is_factor:
            matrix = linalg.triangle([first.matrix, second.matrix, between[None]], len(unit), HOST)
        else:
            matrix = first._scatter() + second._scatter()
            matrix += np.outer(between, between)

        # Move from the larger part's mean, and keep what the new shift cannot hold.
        start, share = (
            (first, second.count) if first.count >= second.count else (second, -first.count)
        )
        offset = start.remainder + apart * (share / count)
        shift = start.shift + offset
        return Stream(
            count, low, high, unit, shift, (start.shift - shift) + offset, matrix, is_factor
        )

    def _scatter(self) -> HostArray:
        return self.matrix.T @ self.matrix if self.is_factor else self.matrix

    def _in_units(self, unit: HostArray) -> "Stream":
        if (unit == self.unit).all():
            return self
        ratio = self.unit / unit
        matrix = self.matrix * ratio if self.is_factor else self.matrix * ratio * ratio[:, None]
        return replace(
            self,
            unit=unit,
            shift=self.shift * ratio,
            remainder=self.remainder * ratio,
            matrix=matrix,
        )


class StreamSource:
    """The one operation that a stream offers a solver."""

    def __init__(
        self, stream: Stream, home: Space, stored_eps: float, *, center: bool, standardize: bool
    ) -> None:
        constant = (stream.low == stream.high) & center
        self._stream = stream = stream._in_units(
            np.where(constant, 1, _unit(stream.low, stream.high, home))
        )
        matrix = stream.matrix
        squares = linalg.column_squares(matrix, HOST) if stream.is_factor else np.diagonal(matrix)
        frame = replace(Frame.shifted(stream.unit, stream.shift), remainder=stream.remainder)
        moments = Moments(frame, stream.count, np.zeros_like(squares), squares)
        self.columns: Columns = describe(
            moments, home, stored_eps, center=center, standardize=standardize
        )
        self.column_variances = moments.squares / stream.count * stream.unit * stream.unit
        self._weight = self.columns.frame.weight / math.sqrt(stream.count - 1)

    def covariance(self, work: Space) -> Scatter:
        matrix = linalg.scale(self._stream.matrix.copy(), self._weight)
        drift, variances = 16 * DOUBLE_EPS, self.columns.variances
        return Scatter(matrix, variances, np.zeros_like(variances), drift, lambda: drift)

    def factor(self, work: Space) -> HostArray:
        return self._stream.matrix * self._weight


def _unit(low: HostArray, high: HostArray, space: Space) -> HostArray:
    """One for a column of ordinary size. For any other, a power of two near its size."""
    size = np.maximum(-low, high)
    return np.where((size > 2.0**-16) & (size < 2.0**32), 1, power_of_two(size, space))
