"""Packed codes: a row's direction, and its length if the metric needs it, in so many bytes.

Real embeddings share one dominant direction, so the angle to it is stored on its own. What is left
is called the *rest*: the coordinates after the first. Scaled to unit length, it is stored as the
nearest of 256 centroids, plus a residual that the trellis codes. `docs/formats.md` has the layout.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._backend import forks, linalg
from ..._backend.cpu import extras, threads
from ..._backend.space import HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from ..._cached import cached_property
from ..scan import scan_tables, stages, tiles
from ..scan.neighbours import Scorer
from . import bits, code_header, cuda_encoding, trellis
from .code_header import ANGLE, ANGLE_STEP, CENTROID, GAIN, LENGTH, ZERO_ROW
from .geometry import divided, lengths_of, mean_squares, normalised

_LENGTH_STEPS = LENGTH.mask + 1
_USUAL_LENGTH = _LENGTH_STEPS // 2  # the step of the usual length
_LONGEST_LOG = 42.0  # lengths are coded up to e^42 times the usual one, and down to 1 / e^42
# Adding one cell in a sparse product takes 0.5 ns, as long as this many dense operations.
_COST_OF_A_SPARSE_SUM = 50
_HEADROOM = 4  # spreads are stored this much larger, so that a gain can be 15 times the usual one


def fewest_bytes(metric: str) -> int:
    """Give the size of the smallest code, which has one byte more than its header takes."""
    return math.ceil(code_header.size(metric) / 8) + 1


@dataclass(frozen=True)
class Packed:
    """One layer of packed code: the fitted tables that turn coordinates into bytes and back.

    A row's code is a header (centroid, angle, gain and perhaps length), followed by one field of a
    few bits for each coded coordinate of its residual.
    """

    metric: str
    centroids: HostArray
    """Up to 256 centroids, one in each row, over the coordinates after the first."""
    coded: HostArray
    """The coordinates that are given bits, most important first. 0 means the second coordinate."""
    bits: HostArray
    """How many bits each coded coordinate has."""
    spread: HostArray
    """The scale of each coded coordinate's residual: its root mean square, times `_HEADROOM`."""
    importance: HostArray
    """The weight of each coded coordinate's squared error. The largest is 1."""
    levels: HostArray
    """The quantiser's levels, laid out as in `trellis.gaussian_levels`."""
    log_length: float
    """The median of the logarithms of the rows' lengths."""
    log_length_spread: float
    """The mean distance of those logarithms from their median."""
    _coders: Memo[Space, "_Coder"] = field(default_factory=Memo, init=False, repr=False)
    _cuda_encoders: Memo[Space, cuda_encoding.LayerEncoder] = field(
        default_factory=Memo, init=False, repr=False
    )

    dtype: ClassVar[str] = "uint8"

    @staticmethod
    def fit(
        metric: str,
        n_bytes: int,
        centroids: HostArray,
        fresh: Array,
        lengths: HostArray,
        evenly: bool = False,
    ) -> "Packed":
        """Fit a layer of at most `n_bytes` around these centroids, sharing out its bits.

        `fresh` has the coordinates of rows that were held out of every fit, so their residuals
        spread as those of later rows will. `lengths` has some rows' lengths, to which the scale of
        stored lengths is fitted. With `evenly`, every coordinate's spread has a floor, so that an
        outlier can be coded in any of them.
        """
        space = Space.of(fresh)
        rest = normalised(fresh[:, 1:])
        table = space.put(centroids)
        squares = mean_squares(rest - space.device.lookup(table, _nearest(rest, table)))
        floor = squares.sum() / (4 * len(squares) + 1) if evenly else 0.0
        spread = np.sqrt(np.maximum(squares, max(floor, 1e-8)))
        importance = spread**2 * np.sqrt(mean_squares(rest) + 1e-8 + floor)
        allotted = trellis.allot(importance, 8 * n_bytes - code_header.size(metric))
        coded = np.argsort(-importance, kind="stable")[: np.count_nonzero(allotted)]

        logs = np.log(lengths[lengths > 0]) if lengths.any() else np.zeros(1)
        usual = float(np.median(logs))
        return Packed(
            metric,
            centroids,
            coded,
            allotted[coded],
            spread[coded] * _HEADROOM,
            importance[coded] / importance.max(initial=1e-30),
            trellis.gaussian_levels(),
            usual,
            max(float(np.abs(logs - usual).mean()), 1e-3),
        )

    @cached_property
    def width(self) -> int:
        """The number of bytes in a row's code."""
        return bits.size(self.field_widths)

    @property
    def header_bits(self) -> int:
        return code_header.size(self.metric)

    @property
    def field_widths(self) -> HostArray:
        """The number of bits in each piece of the header, and then in each coded coordinate."""
        return np.concatenate([code_header.piece_widths(self.metric), self.bits])

    @property
    def layers(self) -> tuple["Packed", ...]:
        """A tuple of this one layer, so that callers can treat `Packed` and `Layered` alike."""
        return (self,)

    def encode(self, coordinates: Array, lengths: Array, compiled: bool = False) -> Array:
        """Give uint8 codes of shape (rows, width), from rows' coordinates and whole lengths.

        `compiled` says that there is enough work to repay loading numba.
        """
        if (space := Space.of(coordinates)).has_kernels:
            return self.for_cuda(space).encode(coordinates, lengths)
        return self._coder(coordinates).encode(coordinates, lengths, compiled)

    def encode_queries(self, coordinates: Array) -> Array:
        """Give the queries' coordinates unchanged, since queries are never quantised."""
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Decode codes that have been cast to float32, and give the rows' coordinates."""
        return self._coder(codes).decode(codes)

    def scorer(self, queries: Array) -> Scorer:
        """Make the `Scorer` that compares blocks of codes with these queries' coordinates."""
        return self._coder(queries).scorer(queries)

    def direction_squares(self, codes: HostArray) -> HostArray:
        """Give for each code the squared length of its centroid plus its decoded residual."""
        return self._coder(HOST_SINGLE.empty(0)).parts(codes).squares

    def for_scan(self, order: HostArray, centroids: HostArray) -> scan_tables.Code:
        """Make the tables by which the compiled scan reads this layer.

        `order` lists the coordinates after the first as the scan takes them: the coded ones, the
        others, and then padding. `centroids` has its columns in that order.
        """
        return self._coder(HOST_SINGLE.empty(0)).for_scan(order, centroids)

    def for_cuda(self, space: Space) -> cuda_encoding.LayerEncoder:
        """Give CuPy's encoder of this layer on the GPU of `space`, uploading its tables once."""
        if (single := space.float32) not in self._cuda_encoders:
            self._cuda_encoders[single] = self._coder(HOST_SINGLE.empty(0)).for_cuda(single)
        return self._cuda_encoders[single]

    def _coder(self, like: Array) -> "_Coder":
        """Give this layer's `_Coder` for the device that holds the array `like`, making it once."""
        if (space := Space.of(like).float32) not in self._coders:
            self._coders[space] = _Coder(self, space)
        return self._coders[space]


class _Parts(NamedTuple):
    """The decoded parts of some codes, from which their coordinates or their scores follow.

    A row's coordinates are `first`, followed by `factor * (centroid + residuals)`.
    """

    nearest: Array
    """The number of each row's centroid."""
    residuals: Array
    """The residuals, of shape (coded coordinates, rows)."""
    first: Array
    factor: Array
    lengths: Array
    squares: Array
    """The squared length of each row's centroid plus its residuals."""


class _Coder:
    """A code's tables on one device, and the arithmetic that uses them."""

    def __init__(self, code: Packed, space: Space) -> None:
        self._code = code
        self._space = space
        put = space.device.from_numpy
        self._centroids = space.put(code.centroids)
        self._spread = space.put(code.spread[:, None])
        self._coded = put(code.coded.astype(np.int32))
        self._coded_centroids = space.put(np.ascontiguousarray(code.centroids.T[code.coded]))
        self._centroid_squares = space.put(lengths_of(code.centroids) ** 2)
        # This maps each coordinate to its row of the residuals. One that has no bits maps to the
        # row of zeros that `decode` appends.
        residual_rows = np.full(code.centroids.shape[1], len(code.coded), np.int32)
        residual_rows[code.coded] = np.arange(len(code.coded))
        self._places = put(residual_rows)
        self._fields = bits.Fields(code.field_widths, space)
        self._trellis = trellis.Trellis(code.levels, code.bits, code.importance, space)
        self._length_step = math.asinh(_LONGEST_LOG / code.log_length_spread) / _USUAL_LENGTH
        space.device.wait()  # so that any stream may read the tables

    def encode(self, coordinates: Array, lengths: Array, compiled: bool) -> Array:
        """Give the codes of rows, from their coordinates and their whole lengths.

        The headers are found in the array API. So are the residuals' fields, unless `compiled` is
        true and numba can run here.
        """
        space = self._space
        xp = self._space.xp
        rest = coordinates[:, 1:]
        sines = lengths_of(rest)
        angles = xp.round(xp.atan2(sines, coordinates[:, 0]) / ANGLE_STEP)
        angles = space.cast(xp.where(lengths == 0, float(ZERO_ROW), angles), "int16")
        products = divided(linalg.matmul(rest, self._centroids.T), sines)
        products -= self._centroid_squares / 2
        nearest = xp.argmax(products, axis=1)
        values = {CENTROID: space.cast(nearest, "int16"), ANGLE: angles}
        if self._code.metric != "cosine":
            values[LENGTH] = self._encode_lengths(lengths)
        if compiled and extras.can_compile_for(space):
            with forks.postponed():
                from . import trellis_loop

            codes = np.empty((len(sines), self._code.width), np.uint8)
            rows = linalg.contiguous(coordinates)
            values[GAIN] = np.zeros_like(angles)  # which the loop finds with the residual
            pieces = np.stack(code_header.pieces_of(values))
            trellis_loop.encode(self._for_loop, rows, sines, pieces, codes)
            return codes
        coded = space.device.lookup(divided(rest, sines).T, self._coded)
        residuals = (coded - self._centroids_of(nearest)) / self._spread
        gains = self._trellis.gains(residuals)
        values[GAIN] = space.cast(gains, "int16")
        fields = self._trellis.encode(residuals / trellis.gain_of(gains))
        return self._fields.pack(xp.concat([xp.stack(code_header.pieces_of(values)), fields]))

    def decode(self, codes: Array) -> Array:
        """Give the coordinates that these codes stand for, with a row for each code."""
        space = self._space
        lookup = self._space.device.lookup
        nearest, residuals, first, factor, *_ = self.parts(codes)
        padded = space.xp.concat([residuals, space.zeros(1, codes.shape[0])])
        rest = lookup(self._centroids, nearest) + lookup(padded, self._places).T
        return space.xp.concat([first[:, None], rest * factor[:, None]], axis=1)

    def scorer(self, queries: Array) -> Scorer:
        """Make the `Scorer` that compares blocks of codes with these queries' coordinates.

        Its scores are those of the decoded rows. It saves work by looking up each centroid's
        product with each query, and multiplying only the coded coordinates.
        """
        space = self._space
        xp = self._space.xp
        lookup = self._space.device.lookup
        centroid_products = linalg.matmul(self._centroids, queries[:, 1:].T)
        length_weights = space.ones(1, queries.shape[0]) * (
            -0.5 if self._code.metric == "l2" else 0.0
        )
        query_terms = xp.concat(
            [lookup(queries.T, self._coded + 1), queries[:, :1].T, length_weights]
        )

        def prepare(codes: Array) -> tuple[Callable[[slice], Array], Array]:
            nearest, residuals, first, factor, lengths, _ = self.parts(codes)
            rows = xp.concat([residuals * factor, first[None, :], lengths[None, :] ** 2]).T

            def score(some: slice) -> Array:
                scores = lookup(centroid_products[:, some], nearest)
                scores *= factor[:, None]
                scores += linalg.matmul(rows, query_terms[:, some])
                return scores

            return score, lengths

        return prepare

    def for_scan(self, order: HostArray, centroids: HostArray) -> scan_tables.Code:
        """Make the compiled scan's tables, as `Packed.for_scan` describes, on the host."""
        code = self._code
        meanings = self._header_values()
        spread = code.spread.astype(np.float32)
        return scan_tables.Code(
            width=code.width,
            halved=0.5 if code.metric == "l2" else 0.0,
            directions=meanings.directions,
            gains=meanings.gains,
            lengths=meanings.lengths,
            order=order.astype(np.uint32),
            centroids=centroids,
            spread=np.pad(spread, (0, centroids.shape[1] - len(code.coded))),
            levels=code.levels,
            bits=code.bits.astype(np.uint8),
            planes=tiles.plane_sizes(code.bits),
            stages=stages.for_code(code.levels, code.bits, spread, code.centroids.shape[1]),
        )

    def for_cuda(self, space: Space) -> cuda_encoding.LayerEncoder:
        """Upload the tables of this coder, which is the host's, to the GPU of `space`."""
        meanings = self._header_values()
        return cuda_encoding.LayerEncoder(self._for_loop, self._code.levels, meanings, space)

    def parts(self, codes: Array) -> _Parts:
        """Unpack codes, and decode each one's centroid number, residuals, angle and length."""
        space = self._space
        xp = self._space.xp
        n_pieces = len(code_header.piece_widths(self._code.metric))
        fields = self._fields.unpack(codes)
        nearest = linalg.clip(
            code_header.value_of(CENTROID, fields), 0, self._centroids.shape[0] - 1
        )
        angles = space.put(code_header.value_of(ANGLE, fields))
        levels = self._trellis.decode(fields[n_pieces:, :]) if fields.shape[0] > n_pieces else 0.0
        gains = trellis.gain_of(space.put(code_header.value_of(GAIN, fields)))
        residuals = levels * gains * self._spread
        crossed = 2 * self._centroids_of(nearest) + residuals
        squares = space.device.lookup(self._centroid_squares, nearest) + linalg.column_dots(
            crossed, residuals, space
        )

        lengths = space.put(angles != ZERO_ROW)
        if self._code.metric != "cosine":
            lengths = lengths * self._decode_lengths(code_header.value_of(LENGTH, fields))
        radians = angles * ANGLE_STEP
        factor = lengths * xp.sin(radians) / xp.sqrt(linalg.clip(squares, 1e-12, math.inf))
        return _Parts(nearest, residuals, lengths * xp.cos(radians), factor, lengths, squares)

    @cached_property
    def _for_loop(self) -> trellis.Tables:
        """The tables for the compiled encoders. This coder must be the host's."""
        code = self._code
        spread = self._spread.ravel()
        centroids = self._coded_centroids.T
        return self._trellis.tables(code.coded + 1, centroids, spread, code.field_widths)

    def _header_values(self) -> cuda_encoding.Header:
        """Decode every value that a header can hold. This coder must be the host's."""
        code = self._code
        radians = np.arange(ZERO_ROW + 1, dtype=np.float32) * ANGLE_STEP
        directions = np.stack([np.cos(radians), np.sin(radians)], axis=1)
        directions[ZERO_ROW] = 0
        length_steps = np.arange(0 if code.metric == "cosine" else _LENGTH_STEPS)
        with np.errstate(over="ignore"):  # no row has the longest
            lengths = self._decode_lengths(length_steps)
        return cuda_encoding.Header(
            centroids=code.centroids,
            centroid_squares=self._centroid_squares,
            directions=directions,
            gains=trellis.gain_of(np.arange(trellis.LARGEST_GAIN + 1, dtype=np.float32)),
            lengths=lengths,
            log_length=code.log_length,
            log_length_spread=code.log_length_spread,
            length_step=self._length_step,
        )

    def _centroids_of(self, nearest: Array) -> Array:
        """Give the coded coordinates of the centroids with these numbers, a column for each."""
        return self._space.xp.take(
            self._coded_centroids, self._space.cast(nearest, "int32"), axis=1
        )

    def _encode_lengths(self, lengths: Array) -> Array:
        """Quantise rows' lengths to the header's 12-bit steps, as int16.

        The steps are fine near the usual length. Far from it they are coarse, but leave no gap.
        """
        code = self._code
        xp = self._space.xp
        companded = xp.asinh((xp.log(lengths) - code.log_length) / code.log_length_spread)
        steps = xp.round(companded / self._length_step) + _USUAL_LENGTH
        return self._space.cast(linalg.clip(steps, 0.0, _LENGTH_STEPS - 1.0), "int16")

    def _decode_lengths(self, steps: Array) -> Array:
        """Give the lengths that the header's steps stand for. This undoes `_encode_lengths`."""
        code = self._code
        xp = self._space.xp
        companded = (self._space.put(steps) - _USUAL_LENGTH) * self._length_step
        return xp.exp(code.log_length + xp.sinh(companded) * code.log_length_spread)


def _nearest(rows: Array, centroids: Array) -> Array:
    """Find the index of the centroid that is nearest to each row."""
    space = Space.of(rows)
    half_squares = lengths_of(centroids) ** 2 / 2

    def of_run(run: slice) -> Array:
        closeness = linalg.matmul(rows[run, :], centroids.T)
        closeness -= half_squares
        return space.xp.argmax(closeness, axis=1)

    if not space.device.needs_workers:
        return of_run(slice(None))
    return np.concatenate(threads.on_runs(of_run, len(rows), 2 * rows.size * len(centroids)))


def _sums_by_centroid(rows: Array, nearest: Array, count: int) -> HostArray:
    """Sum the rows of each of `count` centroids, given each row's centroid number in `nearest`.

    The result is on the host, and has a row for each centroid.
    """
    space = Space.of(rows)
    # On a GPU a dense product is quick, and adds in the same order on every run.
    if space.is_gpu:
        members = space.put(space.xp.arange(count, device=space.device.place)[:, None] == nearest)
        return to_numpy(linalg.matmul(members, rows))
    n = len(rows)
    members = csr_array((np.ones(n, np.float32), (nearest, np.arange(n))), shape=(count, n))
    flops = _COST_OF_A_SPARSE_SUM * rows.size
    return np.concatenate(threads.on_runs(lambda run: members[run] @ rows, count, flops))


def centroids_of(coordinates: Array) -> HostArray:
    """Find up to 256 centroids by k-means, in the coordinates after the first.

    It takes six of Lloyd's iterations from random rows. More gain nothing.
    """
    space = Space.of(coordinates)
    rows = normalised(coordinates[:, 1:])
    n = len(rows)
    count = min(max(len(rows) // 16, 1), CENTROID.mask + 1)
    chosen = np.random.default_rng(0).choice(n, count, replace=False)
    centroids = to_numpy(space.device.take(rows, chosen))
    for _ in range(6):
        nearest = _nearest(rows, space.put(centroids))
        sums = _sums_by_centroid(rows, nearest, count)
        sizes = np.maximum(np.bincount(to_numpy(nearest), minlength=count), 1).astype(np.float32)
        # A small cluster overfits less if its centroid is shrunk towards zero. It is shrunk as if
        # it had `scatter` more rows, all zero: that is the rows' mean squared distance from their
        # centroids.
        scatter = max(1 - float(np.sum(lengths_of(sums) ** 2 / sizes)) / n, 0)
        centroids = sums / (sizes + scatter)[:, None]
    return centroids
