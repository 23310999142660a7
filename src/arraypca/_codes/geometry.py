"""The principal coordinates in which a metric's neighbours are kept best."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._backend import linalg
from .._backend.precision import FLOAT32
from .._backend.space import HOST, HOST_SINGLE, Array, HostArray, Space, space_on
from .._data import Dataset
from .._execute.executor import LOCAL, Executor
from .._execute.jobs import run
from .._promise import Promise
from .._solvers.centred import CentredMatrix
from .._solvers.choice import solve
from .._solvers.spectrum import Request
from .._stats.columns import power_of_two
from .._stats.standardizer import Standardizer, unless_all

METRICS = ("cosine", "ip", "l2")

_LARGE = 16
_ENOUGH = Promise(tolerance=1e-2, floor=1e-6)  # variances only order and weigh the coordinates


@dataclass(frozen=True)
class Geometry:
    """A row x has the coordinates `components @ (x / unit - mean)`.

    Only distances survive a change of origin, so the mean is zero for the other metrics.
    """

    metric: str
    unit: float
    """A power of two near a row's length, which keeps float32 in range."""
    mean: HostArray
    components: HostArray

    @staticmethod
    def fit(sample: HostArray, metric: str, count: int, space: Space) -> "Geometry":
        mean = _robust_mean(sample) if metric == "l2" else np.zeros(sample.shape[1])
        rows = sample - mean.astype(sample.dtype)
        peaks = np.maximum(rows.max(axis=1), -rows.min(axis=1))
        unit = float(power_of_two(np.median(peaks[peaks > 0]) if peaks.any() else peaks[0], HOST))
        if metric == "cosine":  # by the peak first, so that no square overflows
            rows /= np.where(peaks > 0, peaks, 1)[:, None]
            rows /= np.maximum(lengths_of(rows), 1)[:, None]
        else:  # a few huge rows must not take over the components, so they count as merely large
            rows /= np.maximum(peaks / _LARGE, unit)[:, None]
        single = space_on(space.device, FLOAT32)

        def directions(executor: Executor, data: Dataset) -> HostArray:
            Z = CentredMatrix(executor, data, single, center=False, standardize=False)
            _, spectrum = solve(Z, Request(count, _ENOUGH), "auto", quiet=True)
            return np.ascontiguousarray(spectrum.components, np.float32)  # as it will be loaded

        components = run(directions, LOCAL, Dataset(HOST_SINGLE.put(rows)), single, rereads=True)
        return Geometry(metric, unit, mean / unit, components)

    def standardizer(self, work: Space) -> Standardizer:
        unit = unless_all(1, np.full_like(self.mean, self.unit))
        return Standardizer(unit, unless_all(0, self.mean)).shifted(0, work)

    def locator(self, work: Space) -> Callable[[Array], tuple[HostArray, HostArray]]:
        """From a standardized block to its coordinates and its rows' full lengths."""
        basis = work.put(self.components).T

        def locate(block: Array) -> tuple[HostArray, HostArray]:
            lengths = np.sqrt(work.host.put(linalg.column_squares(block.T, work)))
            if not np.isfinite(lengths).all():
                raise OutOfRange
            coordinates = work.host.put(linalg.matmul(block, basis))
            if self.metric == "cosine":
                coordinates, lengths = divided(coordinates, lengths), np.sign(lengths)
            if lengths.max(initial=0) > 2.0**60:
                raise OutOfRange
            return HOST_SINGLE.put(coordinates), HOST_SINGLE.put(lengths)

        return locate

    def locate(self, rows: HostArray) -> tuple[HostArray, HostArray]:
        return self.locator(HOST)(HOST.put(rows) / self.unit - self.mean)

    def restore(self, coordinates: HostArray) -> HostArray:
        """Rows, which for cosine stand for the normalised ones."""
        rows = linalg.matmul(coordinates[:, : len(self.components)], self.components)
        return rows if self.metric == "cosine" else (rows + self.mean) * self.unit


def _robust_mean(rows: HostArray) -> HostArray:
    """That of the rows which are not far beyond the others."""
    some = HOST.put(rows[: max(2**22 // rows.shape[1], 64)])
    distances = np.abs(some - np.median(some[:255], axis=0)).max(axis=1)
    near = distances <= max(_LARGE * np.median(distances), distances.min())
    return some[near].mean(axis=0)


class OutOfRange(OverflowError, ValueError):
    """A row is not finite, or is too long. Whoever can look at the data tells which."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "A row is over 1e18 times as long as those of the fit, which is more than a code can "
            "hold. Drop it, or fit on rows like it."
        )


def lengths_of(rows: HostArray) -> HostArray:
    return np.sqrt(linalg.column_squares(rows.T, HOST))


def divided(rows: HostArray, lengths: HostArray) -> HostArray:
    """Each row over its length. Zero rows stay zero."""
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def normalised(rows: HostArray) -> HostArray:
    return divided(rows, lengths_of(rows))
