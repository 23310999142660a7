"""What people would use in place of our codes, for `arraypca evaluate` to measure beside them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend.space import HostArray, Space
from .codes.geometry import directions_of


class Baseline(NamedTuple):
    """Its functions take rows, of unit length for cosine, and give the vectors to compare."""

    name: str
    n_bytes: int
    rows: Callable[[HostArray], HostArray]
    queries: Callable[[HostArray], HostArray]


def sign_bits(width: int, n_columns: int) -> Baseline:
    """Keep the sign of each of the first `width` columns, in rows and queries alike.

    The rows are then ranked by their Hamming distance.
    """

    def signs(rows: HostArray) -> HostArray:
        return np.where(rows[:, :width] > 0, np.float32(1), np.float32(-1))

    name = "sign bits" if width == n_columns else "truncated sign bits"
    return Baseline(name, math.ceil(width / 8), signs, signs)


def scalar_int8(width: int, sample: HostArray, metric: str) -> Baseline:
    """Round each of the first `width` columns to 256 even levels across its range in the sample.

    For cosine, those columns are first scaled to unit length. Queries are not rounded.
    """

    def truncated(rows: HostArray) -> HostArray:
        first = rows[:, :width]
        return directions_of(first, Space.of(first)) if metric == "cosine" else first

    calibration = truncated(sample)
    low = calibration.min(axis=0)
    steps = np.ptp(calibration, axis=0) / 255

    def rounded(rows: HostArray) -> HostArray:
        levels = np.rint((truncated(rows) - low) / np.where(steps > 0, steps, 1))
        return np.clip(levels, 0, 255) * steps + low

    name = "scalar int8" if width == sample.shape[1] else "truncated int8"
    return Baseline(name, width, rounded, truncated)
