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
from ..scan.neighbours import Preparer
from . import bits, code_header, cuda_launchers, trellis
from .code_header import ANGLE, ANGLE_STEP, CENTROID, GAIN, LENGTH, ZERO_ROW, HeaderTables
from .geometry import divided, lengths_of, mean_squares, normalised

_LENGTH_STEPS = LENGTH.mask + 1
_USUAL_LENGTH = _LENGTH_STEPS // 2  # the step of the usual length
# Lengths are coded up to e^42 times the usual one, and down to 1 / e^42. That is just over 2^60,
# the length from which `Geometry` refuses a row.
_LONGEST_LOG = 42.0
# The least `log_length_spread`. Rows of equal lengths would otherwise give 0, which is a divisor.
_LEAST_LOG_SPREAD = 1e-3
# The least mean square of a coordinate of unit vectors. A constant coordinate would otherwise have
# a spread of 0, which is a divisor too.
_LEAST_MEAN_SQUARE = 1e-8
# Spreads are stored this much larger, so that the usual gain is 1/4. Stored gains run from 2^-6 to
# 2^(15/8), which is then from 1/16 of the usual one to nearly 15 times it.
_HEADROOM = 4

# A centroid is fitted for each so many rows, up to 256. With fewer, centroids would follow the
# sample's noise. With more, a small sample would give few lists for a search to skip.
_ROWS_A_CENTROID = 16
_LLOYD_ITERATIONS = 6  # more gain nothing
# Adding one cell in a sparse product takes 0.5 ns, as long as this many dense operations.
_COST_OF_A_SPARSE_SUM = 50


def fewest_bytes(metric: str) -> int:
    """Count the bytes of the smallest packed code, which is one more than its header takes."""
    return math.ceil(code_header.size(metric) / 8) + 1


@dataclass(frozen=True)
class Packed:
    """One layer of packed code: the fitted tables that turn coordinates into bytes and back.

    A row's code is a header (centroid, angle, gain and perhaps length), followed by one field of a
    few bits for each coded coordinate of its residual.
    """

    metric: str
    """One of "cosine", "ip" or "l2". A header has a length unless it is "cosine"."""
    centroids: HostArray
    """Up to 256 centroids, one in each row, over the coordinates after the first."""
    coded: HostArray
    """The columns of `centroids` that are given bits, most important first. These *coded
    coordinates* count within the rest, so 0 is a row's second coordinate."""
    bits: HostArray
    """How many bits each coded coordinate has."""
    spread: HostArray
    """The scale of each coded coordinate's residual: its root mean square, times `_HEADROOM`."""
    importance: HostArray
    """The weight of each coded coordinate's squared error. The largest is 1."""
    levels: HostArray
    """The values that fields can stand for, laid out as in `trellis.gaussian_levels`."""
    log_length: float
    """The median of the logarithms of the rows' lengths."""
    log_length_spread: float
    """The mean distance of those logarithms from their median."""
    _coders: Memo[Space, "_Coder"] = field(default_factory=Memo, init=False, repr=False)
    _cuda_encoders: Memo[Space, cuda_launchers.LayerEncoder] = field(
        default_factory=Memo, init=False, repr=False
    )

    dtype: ClassVar[str] = "uint8"

    @staticmethod
    def fit(
        metric: str,
        n_bytes: int,
        centroids: HostArray,
        held_out: Array,
        lengths: HostArray,
        evenly: bool = False,
    ) -> "Packed":
        """Fit a layer of at most `n_bytes` a row around these centroids, and share out its bits.

        `centroids` has a row for each, over the coordinates after the first. `held_out` has the
        coordinates of rows that the centroids were not fitted to, if the sample could spare any.
        Their residuals spread as those of later rows will, and decide each coordinate's bits.
        `lengths` has some rows' lengths, to which the scale of stored lengths is fitted. With
        `evenly`, no coordinate's spread is much below half of the typical one, so that an outlier
        can be coded in any of them.
        """
        space = Space.of(held_out)
        rest = normalised(held_out[:, 1:])
        table = space.put(centroids)
        squares = mean_squares(rest - space.device.lookup(table, _nearest(rest, table)))
        # This is about a quarter of the mean. A higher floor takes bits from the usual errors.
        # The 1 keeps the divisor above 0 where there is only one component, and so no rest.
        floor = squares.sum() / (4 * len(squares) + 1) if evenly else 0.0
        spread = np.sqrt(np.maximum(squares, max(floor, _LEAST_MEAN_SQUARE)))
        # A coordinate's squared error is in proportion to `spread**2`, which is the weight that
        # would restore rows best. In a score it is multiplied by the query's squared coordinate,
        # which for queries like the rows suggests `spread**2 * mean_squares(rest)`. The importance
        # is a compromise: the geometric mean of the two.
        importance = spread**2 * np.sqrt(mean_squares(rest) + _LEAST_MEAN_SQUARE + floor)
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
            max(float(np.abs(logs - usual).mean()), _LEAST_LOG_SPREAD),
        )

    @cached_property
    def width(self) -> int:
        """The number of bytes in a row's code."""
        return bits.size(self.bit_widths)

    @property
    def header_bits(self) -> int:
        """The number of bits in a code's header."""
        return code_header.size(self.metric)

    @property
    def bit_widths(self) -> HostArray:
        """The number of bits in each piece of the header, and then in each coded coordinate."""
        return np.concatenate([code_header.piece_widths(self.metric), self.bits])

    @property
    def layers(self) -> tuple["Packed", ...]:
        """A tuple of this one layer, so that callers can treat `Packed` and `Layered` alike."""
        return (self,)

    def encode(self, coordinates: Array, lengths: Array, compiled: bool = False) -> Array:
        """Give uint8 codes of shape (rows, width) for `coordinates` of shape (rows, components).

        `lengths` has each row's length, including what the components leave out. `compiled` says
        that there is enough work to repay loading numba.
        """
        if (space := Space.of(coordinates)).has_kernels:
            return self.for_cuda(space).encode(coordinates, lengths)
        return self._coder(coordinates).encode(coordinates, lengths, compiled)

    def encode_queries(self, coordinates: Array) -> Array:
        """Give the queries' coordinates unchanged, since queries are never quantised."""
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Give the float32 coordinates, of shape (rows, components), that some codes stand for.

        `codes` has the shape (rows, width), and its bytes have been cast to a float type. For
        cosine, each decoded row has a length of 1, or of 0 for a row of zeros. Otherwise it has the
        row's whole length, so it is stretched if the components left some of that out.
        """
        return self._coder(codes).decode(codes)

    def preparer(self, queries: Array) -> Preparer:
        """Make the function that prepares a block of codes to be scored for these queries.

        `queries` has their coordinates. The function gives `score` and the decoded rows' lengths.
        `score` takes a slice of the queries, and gives scores of shape (rows, queries).
        """
        return self._coder(queries).preparer(queries)

    def direction_squares(self, codes: HostArray) -> HostArray:
        """Give for each code the squared length of its centroid plus its decoded residual."""
        return self._coder(HOST_SINGLE.empty(0)).unpack(codes).squares

    def for_scan(self, order: HostArray, centroids: HostArray) -> scan_tables.LayerTables:
        """Make the tables by which the compiled scan reads this layer.

        `order` has the component of each coordinate after the first, as the scan takes them: the
        coded ones, the others, and then zeros as padding. `centroids` has its columns in that
        order.
        """
        return self._coder(HOST_SINGLE.empty(0)).for_scan(order, centroids)

    def for_cuda(self, space: Space) -> cuda_launchers.LayerEncoder:
        """Give the object that encodes this layer with a CUDA kernel, on the GPU of `space`.

        It is made on the first call for each GPU, which uploads the layer's tables, and then kept.
        """
        if (single := space.float32) not in self._cuda_encoders:
            self._cuda_encoders[single] = self._coder(HOST_SINGLE.empty(0)).for_cuda(single)
        return self._cuda_encoders[single]

    def _coder(self, like: Array) -> "_Coder":
        """Give this layer's tables and arithmetic on the device that holds the array `like`.

        The `_Coder` works in float32. It is made on the first call for each device, and then kept.
        """
        if (space := Space.of(like).float32) not in self._coders:
            self._coders[space] = _Coder(self, space)
        return self._coders[space]


class _Unpacked(NamedTuple):
    """The decoded contents of some codes, from which their coordinates or their scores follow.

    A row's coordinates are `first`, followed by `factor * (centroid + residuals)`.
    """

    nearest: Array
    """The number of each row's centroid."""
    residuals: Array
    """The residuals, of shape (coded coordinates, rows)."""
    first: Array
    """Each row's first coordinate."""
    factor: Array
    """What stretches each row's centroid plus residuals to the length of its rest."""
    lengths: Array
    """Each row's length. For cosine it is 1, or 0 for a zero row."""
    squares: Array
    """The squared length of each row's centroid plus its residuals."""


class _Coder:
    """One packed layer's tables on one device, and the arithmetic that uses them."""

    def __init__(self, layer: Packed, space: Space) -> None:
        self._layer = layer
        self._space = space
        put = space.device.from_numpy
        self._centroids = space.put(layer.centroids)
        self._spread = space.put(layer.spread[:, None])
        self._coded = put(layer.coded.astype(np.int32))
        self._coded_centroids = space.put(np.ascontiguousarray(layer.centroids.T[layer.coded]))
        self._centroid_squares = space.put(lengths_of(layer.centroids) ** 2)
        # This maps each coordinate to its row of the residuals. One that has no bits maps to the
        # row of zeros that `decode` appends.
        residual_rows = np.full(layer.centroids.shape[1], len(layer.coded), np.int32)
        residual_rows[layer.coded] = np.arange(len(layer.coded))
        self._residual_rows = put(residual_rows)
        self._packer = bits.BitPacker(layer.bit_widths, space)
        self._trellis = trellis.Trellis(layer.levels, layer.bits, layer.importance, space)
        self._length_spacing = math.asinh(_LONGEST_LOG / layer.log_length_spread) / _USUAL_LENGTH
        space.device.wait()  # so that any stream may read the tables

    def encode(self, coordinates: Array, lengths: Array, compiled: bool) -> Array:
        """Give uint8 codes of shape (rows, bytes) for `coordinates` of shape (rows, components).

        `lengths` has each row's length, including what the components leave out. The work is done
        in the array API, except that numba's loop codes the residuals if `compiled` is true and it
        can run here.
        """
        space = self._space
        xp = self._space.xp
        rest = coordinates[:, 1:]
        rest_lengths = lengths_of(rest)
        angles = xp.round(xp.atan2(rest_lengths, coordinates[:, 0]) / ANGLE_STEP)
        angles = space.cast(xp.where(lengths == 0, float(ZERO_ROW), angles), "int16")
        # The nearest centroid c to a direction d has the largest `d @ c - c @ c / 2`.
        products = divided(linalg.matmul(rest, self._centroids.T), rest_lengths)
        products -= self._centroid_squares / 2
        nearest = xp.argmax(products, axis=1)
        values = {CENTROID: space.cast(nearest, "int16"), ANGLE: angles}
        if self._layer.metric != "cosine":
            values[LENGTH] = self._encode_lengths(lengths)
        if compiled and extras.can_compile_for(space):
            with forks.postponed():
                from . import trellis_loop

            codes = np.empty((len(rest_lengths), self._layer.width), np.uint8)
            rows = linalg.contiguous(coordinates)
            values[GAIN] = np.zeros_like(angles)  # which the loop finds with the residual
            pieces = np.stack(code_header.pieces_of(values))
            trellis_loop.encode(self._encoder_tables, rows, rest_lengths, pieces, codes)
            return codes
        coded = space.device.lookup(divided(rest, rest_lengths).T, self._coded)
        residuals = (coded - self._coded_centroids_at(nearest)) / self._spread
        gain_steps = self._trellis.gain_steps(residuals)
        values[GAIN] = space.cast(gain_steps, "int16")
        fields = self._trellis.encode(residuals / trellis.gain_of(gain_steps))
        return self._packer.pack(xp.concat([xp.stack(code_header.pieces_of(values)), fields]))

    def decode(self, codes: Array) -> Array:
        """Give the coordinates, of shape (rows, components), that codes (rows, bytes) stand for."""
        space = self._space
        lookup = self._space.device.lookup
        nearest, residuals, first, factor, *_ = self.unpack(codes)
        padded = space.xp.concat([residuals, space.zeros(1, codes.shape[0])])
        rest = lookup(self._centroids, nearest) + lookup(padded, self._residual_rows).T
        return space.xp.concat([first[:, None], rest * factor[:, None]], axis=1)

    def preparer(self, queries: Array) -> Preparer:
        """Make the function that prepares a block of codes to be scored for these queries.

        `queries` has their coordinates, a row for each. The function takes codes of shape (rows,
        bytes), and gives a second function, `score`, and the decoded rows' lengths. `score` takes a
        slice of the queries, and gives scores of shape (rows, queries).

        The score of query q and decoded row v is `q @ v`, less `v @ v / 2` for L2. Work is saved by
        looking up each centroid's product with each query, and multiplying only the coded
        coordinates.
        """
        space = self._space
        xp = self._space.xp
        lookup = self._space.device.lookup
        centroid_products = linalg.matmul(self._centroids, queries[:, 1:].T)
        length_weights = space.ones(1, queries.shape[0]) * (
            -0.5 if self._layer.metric == "l2" else 0.0
        )
        query_terms = xp.concat(
            [lookup(queries.T, self._coded + 1), queries[:, :1].T, length_weights]
        )

        def prepare(codes: Array) -> tuple[Callable[[slice], Array], Array]:
            """Unpack a block of codes once for all the queries. Give `score` and the lengths."""
            nearest, residuals, first, factor, lengths, _ = self.unpack(codes)
            rows = xp.concat([residuals * factor, first[None, :], lengths[None, :] ** 2]).T

            def score(some: slice) -> Array:
                """Score the block for a slice of the queries, in the shape (rows, queries)."""
                scores = lookup(centroid_products[:, some], nearest)
                scores *= factor[:, None]
                scores += linalg.matmul(rows, query_terms[:, some])
                return scores

            return score, lengths

        return prepare

    def for_scan(self, order: HostArray, centroids: HostArray) -> scan_tables.LayerTables:
        """Make the NumPy tables by which the compiled scan decodes and bounds this layer's codes.

        `order` has the component of each coordinate after the first, as the scan takes them: the
        coded ones, the others, and then zeros as padding. `centroids` has a row for each centroid,
        with its columns in that order. This coder must be the host's.
        """
        layer = self._layer
        header = self._header_tables()
        spread = layer.spread.astype(np.float32)
        return scan_tables.LayerTables(
            width=layer.width,
            share_of_squares=0.5 if layer.metric == "l2" else 0.0,
            directions=header.directions,
            gains=header.gains,
            lengths=header.lengths,
            order=order.astype(np.uint32),
            centroids=centroids,
            spread=np.pad(spread, (0, centroids.shape[1] - len(layer.coded))),
            levels=layer.levels,
            bits=layer.bits.astype(np.uint8),
            planes=tiles.plane_sizes(layer.bits),
            stages=stages.for_code(layer.levels, layer.bits, spread, layer.centroids.shape[1]),
        )

    def for_cuda(self, space: Space) -> cuda_launchers.LayerEncoder:
        """Make this layer's encoder for the GPU of `space`. This coder must be the host's."""
        header = self._header_tables()
        return cuda_launchers.LayerEncoder(self._encoder_tables, self._layer.levels, header, space)

    def unpack(self, codes: Array) -> _Unpacked:
        """Decode codes of shape (rows, bytes) into the terms from which their coordinates follow.

        A row's coordinates are `first`, followed by `factor * (centroid + residuals)`. The named
        tuple has the centroids' numbers (`nearest`), the `residuals` of shape (coded coordinates,
        rows), `first`, `factor`, the rows' `lengths`, and the squared length of each centroid plus
        residuals (`squares`).
        """
        space = self._space
        xp = self._space.xp
        n_pieces = len(code_header.piece_widths(self._layer.metric))
        integers = self._packer.unpack(codes)
        nearest = linalg.clip(
            code_header.value_of(CENTROID, integers), 0, self._centroids.shape[0] - 1
        )
        angles = space.put(code_header.value_of(ANGLE, integers))
        has_fields = integers.shape[0] > n_pieces
        levels = self._trellis.decode(integers[n_pieces:, :]) if has_fields else 0.0
        gains = trellis.gain_of(space.put(code_header.value_of(GAIN, integers)))
        residuals = levels * gains * self._spread
        # |centroid + residual|^2 is |centroid|^2 + (2 centroid + residual) @ residual.
        crossed = 2 * self._coded_centroids_at(nearest) + residuals
        squares = space.device.lookup(self._centroid_squares, nearest) + linalg.column_dots(
            crossed, residuals, space
        )

        lengths = space.put(angles != ZERO_ROW)
        if self._layer.metric != "cosine":
            lengths = lengths * self._decode_lengths(code_header.value_of(LENGTH, integers))
        radians = angles * ANGLE_STEP
        factor = lengths * xp.sin(radians) / xp.sqrt(linalg.clip(squares, 1e-12, math.inf))
        return _Unpacked(nearest, residuals, lengths * xp.cos(radians), factor, lengths, squares)

    @cached_property
    def _encoder_tables(self) -> trellis.Tables:
        """The arrays with which numba's loop and the CUDA kernel quantise and pack residuals.

        They are the trellis's tables, with this layer's centroids, spreads and widths in bits. This
        coder must be the host's.
        """
        layer = self._layer
        spread = self._spread.ravel()
        centroids = self._coded_centroids.T
        return self._trellis.tables(layer.coded + 1, centroids, spread, layer.bit_widths)

    def _header_tables(self) -> HeaderTables:
        """Tabulate the centroid, angle, gain and length that each value in a header stands for.

        An angle is given as its cosine and its sine. The result also has the constants by which
        lengths are encoded. This coder must be the host's.
        """
        layer = self._layer
        radians = np.arange(ZERO_ROW + 1, dtype=np.float32) * ANGLE_STEP
        directions = np.stack([np.cos(radians), np.sin(radians)], axis=1)
        directions[ZERO_ROW] = 0
        length_steps = np.arange(0 if layer.metric == "cosine" else _LENGTH_STEPS)
        with np.errstate(over="ignore"):  # no row has the longest
            lengths = self._decode_lengths(length_steps)
        return HeaderTables(
            centroids=layer.centroids,
            centroid_squares=self._centroid_squares,
            directions=directions,
            gains=trellis.gain_of(np.arange(trellis.LARGEST_GAIN + 1, dtype=np.float32)),
            lengths=lengths,
            log_length=layer.log_length,
            log_length_spread=layer.log_length_spread,
            length_spacing=self._length_spacing,
        )

    def _coded_centroids_at(self, nearest: Array) -> Array:
        """Look up the centroids whose numbers are in `nearest`, in the coordinates that have bits.

        The result has the shape (coded coordinates, len(nearest)).
        """
        return self._space.xp.take(
            self._coded_centroids, self._space.cast(nearest, "int32"), axis=1
        )

    def _encode_lengths(self, lengths: Array) -> Array:
        """Quantise rows' lengths to the 12-bit integers that their headers store, as int16.

        The scale is logarithmic, and 2,048 stands for the fit's median length. It is fine near that
        length, and coarser far from it. A length beyond either end, such as zero, is clipped to
        that end. The caller silences NumPy's warning about the logarithm of zero.
        """
        layer = self._layer
        xp = self._space.xp
        companded = xp.asinh((xp.log(lengths) - layer.log_length) / layer.log_length_spread)
        steps = xp.round(companded / self._length_spacing) + _USUAL_LENGTH
        return self._space.cast(linalg.clip(steps, 0.0, _LENGTH_STEPS - 1.0), "int16")

    def _decode_lengths(self, steps: Array) -> Array:
        """Give the rows' lengths that the 12-bit integers `steps` in their headers stand for.

        This undoes `_encode_lengths`, so they are in the units of the coordinates, not of the raw
        rows.
        """
        layer = self._layer
        xp = self._space.xp
        companded = (self._space.put(steps) - _USUAL_LENGTH) * self._length_spacing
        return xp.exp(layer.log_length + xp.sinh(companded) * layer.log_length_spread)


def _nearest(rows: Array, centroids: Array) -> Array:
    """Give for each row the index of the nearest row of `centroids`, by Euclidean distance."""
    space = Space.of(rows)
    half_squares = lengths_of(centroids) ** 2 / 2

    def of_run(run: slice) -> Array:
        closeness = linalg.matmul(rows[run, :], centroids.T)
        closeness -= half_squares
        return space.xp.argmax(closeness, axis=1)

    if not space.device.needs_workers:
        return of_run(slice(None))
    return np.concatenate(threads.on_slices(of_run, len(rows), 2 * rows.size * len(centroids)))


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
    return np.concatenate(threads.on_slices(lambda run: members[run] @ rows, count, flops))


def fit_centroids(coordinates: Array) -> HostArray:
    """Find up to 256 centroids by k-means, for the directions of the coordinates after the first.

    `coordinates` has the shape (rows, components). The result is on the host, and has a row for
    each centroid and one column fewer. It takes six of Lloyd's iterations from random rows.
    """
    space = Space.of(coordinates)
    rows = normalised(coordinates[:, 1:])
    n = len(rows)
    count = min(max(len(rows) // _ROWS_A_CENTROID, 1), CENTROID.mask + 1)
    chosen = np.random.default_rng(0).choice(n, count, replace=False)
    centroids = to_numpy(space.device.take(rows, chosen))
    for _ in range(_LLOYD_ITERATIONS):
        nearest = _nearest(rows, space.put(centroids))
        sums = _sums_by_centroid(rows, nearest, count)
        sizes = np.maximum(np.bincount(to_numpy(nearest), minlength=count), 1).astype(np.float32)
        # A small cluster overfits less if its centroid is shrunk towards zero. It is shrunk as if
        # it had `variance` more rows, all zero: that is the rows' mean squared distance from their
        # centroids.
        variance = max(1 - float(np.sum(lengths_of(sums) ** 2 / sizes)) / n, 0)
        centroids = sums / (sizes + variance)[:, None]
    return centroids
