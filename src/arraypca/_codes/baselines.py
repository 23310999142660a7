"""What people would use in place of our codes, for `arraypca evaluate` to measure beside them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend.space import HostArray, Space
from .geometry import directions_of, normalised


class Baseline(NamedTuple):
    """Its functions take rows, of unit length for cosine, and give the vectors to compare."""

    name: str
    n_bytes: int
    rows: Callable[[HostArray], HostArray]
    queries: Callable[[HostArray], HostArray]


def sign_bits(width: int) -> Baseline:
    """Rows and queries alike, so that rows are ranked by the Hamming distance."""

    def signs(rows: HostArray) -> HostArray:
        return np.where(rows > 0, np.float32(1), np.float32(-1))

    return Baseline("sign bits", -(-width // 8), signs, signs)


def truncation(width: int, metric: str) -> Baseline:
    """The first so many columns, in float32."""

    def first(rows: HostArray) -> HostArray:
        return normalised(rows[:, :width]) if metric == "cosine" else rows[:, :width]

    return Baseline("truncation", 4 * width, first, first)


def scalar_int8(sample: HostArray, metric: str) -> Baseline:
    """256 even levels across each column's range in the sample. Queries stay as they are."""
    sample = directions_of(sample, Space.of(sample)) if metric == "cosine" else sample
    low, steps = sample.min(axis=0), np.ptp(sample, axis=0) / 255

    def rounded(rows: HostArray) -> HostArray:
        levels = np.rint((rows - low) / np.where(steps > 0, steps, 1))
        return np.clip(levels, 0, 255) * steps + low

    return Baseline("scalar int8", sample.shape[1], rounded, np.asarray)
