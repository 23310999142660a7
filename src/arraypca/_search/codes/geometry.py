"""The principal coordinates in which a metric's neighbours are kept best.

To *locate* a row is to find its coordinates and its length. That length is the whole standardized
row's, including what the components leave out. A row's *peak* is the largest magnitude among its
values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.cpu import threads
from ..._backend.space import HOST, HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import LOCAL, Executor
from ..._engine.executors.jobs import run_job
from ..._engine.kernels.rows import checksum, zeroed_unless
from ..._engine.statistics.columns import power_of_two
from ..._engine.statistics.standardizer import Standardizer, unless_all
from ..._pca.solvers.centred import CentredMatrix
from ..._pca.solvers.choice import climb, suitable_plans
from ..._pca.solvers.spectrum import Request
from ..._promise import Promise

METRICS = ("cosine", "ip", "l2")

# A row that is over this many times the usual size is an outlier. It is scaled down before the
# components are fitted, and is left out of the mean. A much smaller factor would treat ordinary
# rows so, and a much larger one would let one row decide a component.
_LARGE = 16
# The mean is taken over this many cells, which are 32 MB in float64, but over 64 rows at least.
_CELLS_FOR_MEAN = 2**22
# Outliers are judged from the median of this many rows. A rough centre will do, and a median is
# slow.
_ROWS_FOR_MEDIAN = 255
# Rows are located this many at a time, which bounds the memory of their float64 copies.
_LOCATED_AT_ONCE = 2048
# A loose accuracy is enough, as the variances are not kept, and a code measures its own spreads.
_ENOUGH = Promise(tolerance=1e-2, floor=1e-6)


class Located(NamedTuple):
    """The coordinates and the lengths of some rows in a geometry, in float32."""

    coordinates: Array
    """The coordinates, of shape (rows, components)."""
    lengths: Array
    """Each whole row's length in `unit`s, including what the components leave out. For cosine it is
    1, or 0 for a row of zeros."""
    check: Array
    """A scalar that is not finite if some row had a NaN or an infinity, or was too long."""


@dataclass(frozen=True)
class Geometry:
    """The map from a row x to its principal coordinates, `components @ (x / unit - mean)`.

    Only distances survive a change of origin, so the mean is zero for the metrics other than L2.
    For cosine, x is normalised instead of being divided by `unit`.
    """

    metric: str
    unit: float
    """A power of two near the median of the rows' peaks, which keeps float32 in range."""
    mean: HostArray
    """The origin, in `unit`s, with an entry for each of the input's columns."""
    components: HostArray
    """The principal components, as float32 rows over the input's columns."""
    _bases: Memo[Space, Array] = field(default_factory=Memo, init=False, repr=False)

    @staticmethod
    def fit(sample: Array, metric: str, count: int, space: Space) -> "Geometry":
        """Fit a geometry of `count` principal components to a `sample` of raw rows.

        The rows are centred only for L2, and normalised for cosine. For the other metrics, huge
        rows are scaled down so that they cannot take over the components. Those are found in
        `space`. The `sample` is on that device, or on the host.
        """
        home = Space.of(sample)
        xp = home.xp
        mean = _robust_mean(sample) if metric == "l2" else np.zeros(sample.shape[1])
        rows = sample - home.put(mean)
        peaks = xp.maximum(xp.max(rows, axis=1), -xp.min(rows, axis=1))
        unit = _unit_for(to_numpy(peaks))
        if metric == "cosine":  # by the peak first, so that no square overflows
            rows /= xp.where(peaks > 0, peaks, 1)[:, None]
            rows /= xp.maximum(lengths_of(rows), 1)[:, None]
        else:  # a few huge rows must not take over the components, so they count as merely large
            rows /= xp.maximum(peaks / _LARGE, unit)[:, None]
        single = space.float32

        def directions(executor: Executor, data: Dataset) -> HostArray:
            """Find the leading components of the scaled sample, without centring it again."""
            Z = CentredMatrix(executor, data, single, center=False, standardize=False)
            request = Request(count, _ENOUGH)
            _, spectrum = climb(suitable_plans(Z, request, "auto"), Z, request)
            return np.ascontiguousarray(HOST_SINGLE.put(spectrum.components))  # as it will load

        components = run_job(
            directions, LOCAL, Dataset(home.float32.put(rows)), single, rereads=True
        )
        return Geometry(metric, unit, mean / unit, components)

    def completed(self, space: Space) -> "Geometry":
        """Give a geometry whose components are extended to an orthonormal basis of all the columns.

        The new directions are random, and follow the fitted ones. The work is done in `space`.
        """
        count, width = self.components.shape
        others = np.random.default_rng(0).standard_normal((width - count, width))
        every = space.float64.put(np.concatenate([self.components, others]))
        components = np.ascontiguousarray(HOST_SINGLE.put(factorisations.orthonormal_rows(every)))
        return Geometry(self.metric, self.unit, self.mean, components)

    @property
    def longest(self) -> float:
        """The length, in `unit`s, from which a row is refused: its square must fit in float32."""
        return math.inf if self.metric == "cosine" else 2.0**60

    def standardizer(self, work: Space) -> Standardizer:
        """Make the standardizer that turns a row x into `x / unit - mean`, in the space `work`."""
        unit = unless_all(1, np.full_like(self.mean, self.unit))
        return Standardizer(unit, unless_all(0, self.mean)).shifted(0, work)

    def locator(self, work: Space) -> Callable[[Array, Array], Located]:
        """Make the function that finds the coordinates and the lengths of a block's rows.

        The function takes the same dense rows twice: as `x / unit - mean` in the space `work`, and
        as they were stored. Cosine needs the latter if the former overflowed or underflowed.

        It gives a `Located`: the float32 coordinates and lengths, and a scalar `check`. For cosine,
        both are those of the normalised rows. A row that is not finite or is too long gets zeros,
        and leaves `check` not finite.
        """
        if work not in self._bases:
            uploaded = work.put(self.components).T
            work.device.wait()  # so that any stream may read it
            self._bases[work] = uploaded
        basis = self._bases[work]
        xp = work.xp

        def locate(block: Array, stored: Array) -> Located:
            if self.metric == "cosine":
                block, lengths = _rescaled_if_extreme(block, stored, self.unit)
            else:
                lengths = lengths_of(block)
            coordinates = linalg.matmul(block, basis)
            is_in_range = lengths < self.longest
            # Zeros stand in for a bad row until the check is read, as they are safe to index with.
            coordinates = zeroed_unless(is_in_range, coordinates, work)
            check = checksum(xp.where(is_in_range, lengths, math.nan), work)
            lengths = xp.where(is_in_range, lengths, 0.0)
            if self.metric == "cosine":
                coordinates /= xp.where(lengths > 0, lengths, 1.0)[:, None]
                lengths = work.put(lengths > 0)
            return Located(work.float32.put(coordinates), work.float32.put(lengths), check)

        return locate

    def locate(self, rows: Array, space: Space = HOST) -> tuple[Array, Array]:
        """Give the coordinates, of shape (rows, components), and the lengths of a few raw rows.

        A length is that of `x / unit - mean`, including what the components leave out. For cosine
        the rows are normalised, so it is 1, or 0 for a zero row. Both results are float32 on the
        device of `space`, but are computed in its best precision. A row that is not finite, or is
        too long, raises `OutOfRange`.
        """
        work = space.ladder[-1]
        standardized = work.put(rows) / self.unit - work.put(self.mean)
        coordinates, lengths, check = self.locator(work)(standardized, rows)
        if not math.isfinite(check):
            raise OutOfRange
        return coordinates, lengths

    def locate_many(self, rows: Array, space: Space) -> tuple[Array, Array]:
        """Give the float32 coordinates and lengths of many raw rows, on the device of `space`.

        A length is that of the whole standardized row, or for cosine of the normalised one. This
        calls `locate` on a few thousand rows at a time, to bound the memory, and on the host it
        uses every core.
        """

        def of_run(run: slice) -> list[tuple[Array, Array]]:
            some = rows[run, :]
            blocks = threads.even_slices(len(some), math.ceil(len(some) / _LOCATED_AT_ONCE))
            return [self.locate(some[block, :], space) for block in blocks]

        # This puts the basis on the device once, for all the workers.
        self.locator(space.ladder[-1])
        flops = 4 * len(rows) * self.components.size  # as float64 takes twice float32's time
        runs = threads.on_slices(of_run, len(rows), flops if space.device.needs_workers else 0)
        coordinates, lengths = zip(*chain.from_iterable(runs), strict=True)
        return space.xp.concat(coordinates), space.xp.concat(lengths)

    def locate_queries(self, queries: HostArray) -> tuple[HostArray, HostArray]:
        """Give the float32 coordinates and lengths of raw queries on the host, quickly.

        A length is that of the whole standardized query, or for cosine of the normalised one. A
        query that is not finite, or is too long, raises `OutOfRange`.

        The product is in float32, which is twice as fast as `locate`'s. The function makes few
        calls, since their overhead is most of the time that one query takes here.
        """
        if self.metric == "cosine":
            rows = directions_of(queries, HOST)
        else:
            rows = HOST.put(queries) / self.unit - self.mean
        rows = HOST_SINGLE.put(rows)
        lengths = lengths_of(rows)
        if not (lengths < self.longest).all():
            raise OutOfRange
        return linalg.matmul(rows, self.components.T), lengths

    def restorer(self, space: Space) -> Callable[[Array], Array]:
        """Make the function that turns coordinates in `space` back into rows, in the input's units.

        For cosine, the results stand for the normalised rows. The function ignores any columns
        beyond the number of components.
        """
        basis = space.put(self.components)
        mean = space.put(self.mean * self.unit)

        def restore(coordinates: Array) -> Array:
            # This cuts off the column in which plain vectors for L2 keep the left-out length.
            rows = linalg.matmul(coordinates[:, : basis.shape[0]], basis)
            return rows if self.metric == "cosine" else rows * self.unit + mean

        return restore


def _unit_for(peaks: HostArray) -> float:
    """Round the median of the positive `peaks` down to a power of two. Give 1 if all are zero.

    A peak is the largest magnitude in one row.
    """
    return float(power_of_two(np.median(peaks[peaks > 0]), HOST)) if peaks.any() else 1.0


def _robust_mean(rows: Array) -> HostArray:
    """Estimate the mean row without outliers, in float64 on the host.

    Only the first rows are read, up to about four million cells. A row is an outlier if it is over
    16 times as far from the columns' medians as the median row is. A distance here is the largest
    difference in any column.
    """
    space = Space.of(rows).float64
    xp = space.xp
    some = space.put(rows[: max(_CELLS_FOR_MEAN // rows.shape[1], 64)])
    middle = space.put(np.median(to_numpy(some[:_ROWS_FOR_MEDIAN]), axis=0))
    distances = to_numpy(xp.max(xp.abs(some - middle), axis=1))
    near = distances <= max(_LARGE * np.median(distances), distances.min())
    return to_numpy(xp.mean(space.device.take(some, np.flatnonzero(near)), axis=0))


class OutOfRange(ValueError):
    """The error for a row that is not finite, or is too long to encode.

    Its message assumes a long row. A caller that can read the data looks for a NaN or an infinity
    first, and reports that instead.
    """

    def __init__(self, *_: object) -> None:
        super().__init__(
            "A row is over 1e18 times as long as those of the fit, which is more than a code can "
            "hold. Drop it, or fit on rows like it."
        )


def lengths_of(rows: Array) -> Array:
    """Give the Euclidean length of each row."""
    space = Space.of(rows)
    return space.xp.sqrt(linalg.row_squares(rows, space))


def mean_squares(rows: Array) -> HostArray:
    """Give the mean square of each column, on the host."""
    return to_numpy(Space.of(rows).xp.mean(rows**2, axis=0))


def divided(rows: Array, lengths: Array) -> Array:
    """Divide each row by its entry of `lengths`. A row whose entry is zero stays as it is."""
    return rows / Space.of(rows).xp.where(lengths > 0, lengths, 1.0)[:, None]


def normalised(rows: Array) -> Array:
    """Divide each row by its length, and leave a row of zeros as it is.

    The rows' squares must not overflow or underflow. `directions_of` has no such limit.
    """
    return divided(rows, lengths_of(rows))


def directions_of(rows: Array, space: Space) -> Array:
    """Scale rows to unit length, in `space`, even if their squares would overflow or underflow."""
    return divided(*_rescaled_if_extreme(space.put(rows), rows, 1.0))


def shortest_measurable(space: Space, unit: float) -> float:
    """Give the least length of `row / unit` that underflow in `space` cannot make inaccurate.

    Both the squares of that quotient and the row's own values must be well above the least normal
    number, since a GPU takes anything less for zero.
    """
    tiny = float(space.finfo.tiny)
    return max(math.sqrt(tiny), tiny / unit) / space.eps


def _rescaled_if_extreme(rows: Array, stored: Array, unit: float) -> tuple[Array, Array]:
    """Give `rows`, with any that are too long or short to square rescaled, and their new lengths.

    `rows` is `stored / unit`, which may itself have overflowed or underflowed. So such a row is
    made again, as its row of `stored` over that row's largest magnitude. It keeps only its
    direction. The other rows, and rows of zeros, stay as they are.
    """
    space = Space.of(rows)
    lengths = lengths_of(rows)
    in_range = (lengths > shortest_measurable(space, unit)) & (lengths < math.inf)
    if space.xp.all(in_range):
        return rows, lengths
    is_ordinary = to_numpy(in_range)
    home = Space.of(stored).device
    with home.active():
        extreme = HOST.put(home.take(stored, np.flatnonzero(~is_ordinary)))
    if not extreme.any() and space.xp.all(space.xp.isfinite(lengths)):  # they are only zero rows
        return rows, lengths
    with np.errstate(invalid="ignore"):  # an infinity becomes a NaN, which the caller finds
        rescaled = space.put(divided(extreme, np.abs(extreme).max(axis=1)))
    positions = np.maximum(np.cumsum(~is_ordinary) - 1, 0)
    rows = space.xp.where(in_range[:, None], rows, space.device.take(rescaled, positions))
    return rows, lengths_of(rows)
