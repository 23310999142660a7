"""Common ways to quantise embeddings, which `arraypca evaluate` measures beside our codes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend.space import HostArray, Space
from .codes.geometry import directions_of


class Baseline(NamedTuple):
    """A way to compress rows into `n_bytes` each, given as the vectors that a search compares.

    `rows` converts a matrix of stored rows to those vectors, and `queries` converts a matrix of
    queries. For cosine, both are given rows of unit length.
    """

    name: str
    n_bytes: int
    rows: Callable[[HostArray], HostArray]
    queries: Callable[[HostArray], HostArray]


def sign_bits(width: int, n_columns: int) -> Baseline:
    """Make the baseline that keeps only the signs of the first `width` of `n_columns` columns.

    A baseline is a common way to compress rows, to compare our codes with. This one takes a bit for
    each column kept. It turns rows and queries alike into 1 (if positive) and -1, so the rows are
    ordered by their Hamming distance.
    """

    def signs(rows: HostArray) -> HostArray:
        return np.where(rows[:, :width] > 0, np.float32(1), np.float32(-1))

    name = "sign bits" if width == n_columns else "truncated sign bits"
    return Baseline(name, math.ceil(width / 8), signs, signs)


def scalar_int8(width: int, sample: HostArray, metric: str) -> Baseline:
    """Make the baseline that rounds each of the first `width` columns to 256 evenly spaced levels.

    A baseline is a common way to compress rows, to compare our codes with. This one takes `width`
    bytes a row. The levels span the column's range in `sample`, a matrix of some rows, and other
    values are clipped. If `metric` is "cosine", those columns of a row are first scaled to unit
    length. Queries are cut and scaled too, but not rounded.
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
