"""The scan of packed codes in tiles on a GPU.

A row's exact score takes a thread, which decodes it. That suits a query or two. For more, each
residual is decoded once, to float16, and the tensor cores multiply. That product, its centroid's in
float32 and their worst errors make a bound. Only rows with the highest bounds need exact scores.

The segments' tiles are numbered in one sequence, and a row's scan slot is 64 times its tile's
number, plus its lane. Unlike a place, it counts the empty lanes at the end of each segment.

A scan gives entries, which `cuda_select` describes. A row's key holds its float32 score or bound
and its serial, and its number is its scan slot.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._backend.cuda import cublas
from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, HostArray
from ..tiles import LANES
from . import cuda_select
from .cuda_code import CudaLayer, address, empty, kernel, structure, uploaded
from .cuda_queries import CudaQueries
from .cuda_select import SELECTION_BYTES, empty_entries

_ROW_TERMS_BYTES = 32  # the size of a `RowTerms` of cuda_scan.cu

# A bound has two margins. `ROUNDING_OF_A_BOUND` covers what does not shrink with the rests: the
# product of the first coordinates, the term for L2, and adding those up. The margin for the product
# of the rests is the sum of the worst errors below. Each is a share of the sum of the magnitudes of
# that product's terms, and so, by Cauchy-Schwarz, of the product of the two vectors' lengths.
#
# First, the float16 product of a residual with a query's direction. Rounding to float16's 11 bits
# changes a value by up to 2^-11 of itself, and both vectors are rounded.
_ERROR_OF_ROUNDING = 2 * 2.0**-11
# A tensor core truncates its float32 sum, so each term may cost a whole unit in the last place,
# which is up to 2^-23 of the sum. Twice that is allowed, as cards differ in how they round.
_ERROR_OF_A_TERM = 2 * 2.0**-23
# Below 2^-14, float16's values are 2^-24 apart, so a coordinate of the residual may be off by half
# of that however small it is. This error alone is absolute. The magnitudes of a direction add up to
# at most the root of `padded_width`, which is therefore the factor on it.
_ERROR_OF_A_SUBNORMAL = 2.0**-25

# Second, the float32 products of a query's rest: with the centroid in a bound, and with the whole
# row in the exact score that the bound must cover. Each operation on a term's way rounds once.
_ERROR_OF_A_STEP = 2.0**-24
# A product adds up eight terms at a time, and then those `padded_width / 8` sums. So a term passes
# through that many additions, after one multiplication and up to seven additions among its eight.
# Eight more steps are allowed for the handful that turn the product into a score or a bound.
_FIXED_STEPS = 8 + 8


class CudaSegment(NamedTuple):
    """All that a GPU keeps of a segment."""

    tiles: Array
    """The codes, as uint8 of shape (tiles, bytes of a row, 64), with every layer arranged."""
    serials: Array
    """Each slot's serial, as uint32, which settles ties."""

    @classmethod
    def upload(cls, tiles: HostArray, serials: HostArray) -> "CudaSegment":
        """Copy a segment's tiles and serials to the current GPU."""
        return cls(uploaded(tiles, "uint8"), uploaded(serials, "uint32"))


def first_scan_slots(segments: Sequence[CudaSegment]) -> HostArray:
    """Give each segment's first scan slot, which is 64 times the tiles of the segments before it.

    Segments of 100, 3 and 70 rows have 2, 1 and 2 tiles, and so give [0, 128, 192].
    """
    return LANES * np.cumsum([0] + [len(segment.tiles) for segment in segments[:-1]])


class Hits(NamedTuple):
    """A scan's entries, unpacked on the host into arrays of shape (queries, count), in any order.

    Where `is_vacant`, the other values mean nothing.
    """

    is_vacant: HostArray
    """True where an entry stands for no row."""
    scores: HostArray
    """The scan's scores, which `Codec.in_metric` has yet to convert."""
    serials: HostArray
    scan_slots: HostArray
    """Each row's slot, counted through the whole tiles of all the segments in turn."""


class CudaScan:
    """Scores the rows of some segments for some queries, on the current GPU.

    `layers` has the code's one layer. `CudaLayeredScan` scans a code that has more. The segments
    must have at least one tile among them.

    `excluded` is uint64 of shape (filters, tiles of all the segments), with a bit set for each row
    that a filter excludes. `filter_of_query` says which of those filters is each query's. A query
    may choose the rows that pass its filter and are in the lists that it probes.

    Decoded rows and their scores take at most `room` bytes at once, unless one tile's take more.
    """

    def __init__(
        self,
        layers: Sequence[CudaLayer],
        segments: Sequence[CudaSegment],
        queries: CudaQueries,
        excluded: HostArray,
        filter_of_query: HostArray,
        room: int,
    ) -> None:
        self._layers = layers
        self._first_layer = layers[0]
        self._queries = queries
        self._room = room
        self._n_tiles = excluded.shape[1]
        table = [
            (first, len(segment.serials), address(segment.tiles), address(segment.serials))
            for first, segment in zip(first_scan_slots(segments), segments, strict=True)
        ]
        self._segment_table = uploaded(np.array(table), "int64")
        self._excluded = uploaded(excluded, "uint64")
        self._filter_of_query = uploaded(filter_of_query, "int64")
        self._rows = structure(  # the `Rows` of cuda_scan.cu
            address(self._segment_table),
            len(segments),
            self._n_tiles,
            address(self._excluded),
            address(self._filter_of_query),
        )
        self._layer_rows_queries = self._first_layer.argument, self._rows, queries.argument
        """The first three arguments of the kernels that score or bound rows."""

    @property
    def has_bounds(self) -> bool:
        """Whether `best_by_bound` can be used. Rows of one coordinate leave nothing to multiply."""
        return self._first_layer.padded_width > 0

    def read(self, entries: HostArray) -> Hits:
        """Unpack downloaded entries into the rows' float32 scores, serials and scan slots.

        `entries` is uint64 of shape (queries, count, 2). Each has a key, which packs a score and a
        serial or is 0 for no row, and then the row's slot counted through all the segments' tiles.
        The results keep the entries' order.
        """
        keys = entries[:, :, 0]
        scores, serials = cuda_select.scores_and_serials(keys)
        return Hits(keys == 0, scores, serials, entries[:, :, 1])

    def best_by_score(self, k: int) -> Array:
        """Score every row exactly, and give each query's best k of those that it may choose.

        Returns entries on the GPU, of shape (queries, k, 2) and in any order, which `read` unpacks
        once they are downloaded. If a query has too few rows, entries with the key 0 pad them.
        """
        best = None
        for tiles in self._tile_ranges(self._bytes_to_score_a_row()):
            scored = self._scored_tiles(tiles)
            best = cuda_select.best(scored, k, earlier=best)
            del scored  # before the next range takes its memory
        return best

    def best_by_bound(self, count: int) -> Array:
        """Make each query's short list: the `count` rows with the highest bounds on their scores.

        The bounds come from products in float16. Only rows that pass the query's filter and are in
        its probed lists compete. Returns entries on the GPU, of shape (queries, count, 2) and in
        any order. Each has a key that holds the bound, or 0 for no row, and the row's scan slot.
        """
        decoded_bytes = 2 * self._first_layer.padded_width + _ROW_TERMS_BYTES  # 2 for float16
        # For each query: a float32 product, and at most a byte of the one entry for the row's tile.
        query_bytes = (4 + 1) * len(self._queries.directions)
        of_centroids = self._products_of_centroids()
        best = None
        for tiles in self._tile_ranges(decoded_bytes + query_bytes):
            best = cuda_select.best(self._bounded(tiles, of_centroids, count), count, earlier=best)
        return best

    def rescored(self, short_lists: Array) -> Array:
        """Give a copy of `best_by_bound`'s entries, with exact scores instead of the bounds."""
        return self._scored(short_lists, 0, short_lists.shape[1])

    def _tile_ranges(self, bytes_for_a_row: int) -> Iterator[range]:
        """Cut the tiles of all the segments into ranges that fit the scan's memory, and yield them.

        Each row of a range takes `bytes_for_a_row`. The ranges are as few as fit and of nearly
        equal lengths, and each has at least one tile.
        """
        longest = max(self._room // (LANES * bytes_for_a_row), 1)
        n_ranges = -(-self._n_tiles // longest)
        length = -(-self._n_tiles // n_ranges)
        for start in range(0, self._n_tiles, length):
            yield range(start, min(start + length, self._n_tiles))

    def _bytes_to_score_a_row(self) -> int:
        """Estimate the bytes that `best_by_score` takes for one row, with all the queries."""
        return SELECTION_BYTES * self._queries.n_queries

    def _scored_tiles(self, tiles: range) -> Array:
        """Score every row of these tiles exactly, for each query.

        The tiles are numbered through all the segments. Returns entries on the GPU, of shape
        (queries, 64 * len(tiles), 2), whose key is 0 where the query may not choose the row.
        """
        return self._scored(None, LANES * tiles.start, LANES * len(tiles))

    def _scored(self, short_lists: Array | None, first_scan_slot: int, count: int) -> Array:
        """Decode `count` rows for each query, and score them exactly in float32.

        `short_lists` has entries of shape (queries, count, 2), which name each query's own rows. If
        it is None, every query takes the consecutive rows from `first_scan_slot` on, which counts
        slots through the tiles of all the segments.

        Returns new entries of that shape, on the GPU. Each has a key that packs the score and the
        serial, and then the scan slot. Both are 0 if there is no row, or the query may not choose
        it.
        """
        scored = empty_entries(self._queries.n_queries, count)
        arguments = *self._layer_rows_queries, short_lists, first_scan_slot, count, scored
        launch(kernel("score_rows"), len(scored) * count, *arguments)
        return scored

    def _bounded(self, tiles: range, of_centroids: Array, count: int) -> Array:
        """Bound the scores in `tiles`, and keep the rows of each query's best `count` tiles.

        A tile is as good as its highest bound, so the kept tiles hold the query's `count` highest
        bounds. `tiles` is numbered through all the segments. `of_centroids` has each centroid's
        product with each query's rest, in the shape (lists, queries).

        Returns entries on the GPU, of shape (queries, 64 * min(count, len(tiles)), 2). Each has a
        key that holds the row's bound, or 0 if the query may not choose it, and the row's scan
        slot.
        """
        n_queries = self._queries.n_queries
        row_terms, values = self._products_of_residuals(tiles)
        products = structure(  # the `Products` of cuda_scan.cu
            tiles.start,
            len(tiles),
            address(row_terms),
            address(values),
            values.shape[1],  # row_step
            address(of_centroids),
        )
        best_of_tiles = empty_entries(n_queries, len(tiles))
        launch(
            kernel("bound_tiles"),
            n_queries * len(tiles),
            *self._layer_rows_queries,
            products,
            best_of_tiles,
        )

        chosen = cuda_select.best(best_of_tiles, count) if count < len(tiles) else best_of_tiles
        bounded = empty_entries(n_queries, LANES * chosen.shape[1])
        arguments = *self._layer_rows_queries, products, chosen, chosen.shape[1], bounded
        launch(kernel("bound_rows"), n_queries * bounded.shape[1], *arguments)
        return bounded

    def _products_of_centroids(self) -> Array:
        """Give each centroid's product with each query's rest, as float32 of (lists, queries)."""
        products = empty("float32", self._first_layer.n_lists, self._queries.n_queries)
        arguments = self._first_layer.argument, self._queries.argument, products
        launch(kernel("multiply_centroids"), products.size, *arguments)
        return products

    def _products_of_residuals(self, tiles: range) -> tuple[Array, Array]:
        """Decode these tiles' residuals to float16, and multiply them with the queries' directions.

        The tiles are numbered through all the segments, and a direction is a query's rest over its
        length. Returns two GPU arrays, with a row for each of the tiles' rows. The first has the 32
        bytes of a `RowTerms` of cuda_scan.cu: the coefficients and margins that turn a product into
        a bound on the score. The second has the float32 products, with a column for each query and
        then padding up to a multiple of eight.
        """
        padded_width = self._first_layer.padded_width
        n_rows = LANES * len(tiles)
        decoded = empty("float16", padded_width, n_rows)
        row_terms = empty("uint8", n_rows, _ROW_TERMS_BYTES)
        errors = structure(  # the `Errors` of cuda_scan.cu
            _ERROR_OF_ROUNDING + padded_width * _ERROR_OF_A_TERM,
            (_FIXED_STEPS + padded_width // 8) * _ERROR_OF_A_STEP,
            padded_width**0.5 * _ERROR_OF_A_SUBNORMAL,
        )
        given = self._first_layer.argument, self._rows, LANES * tiles.start, n_rows, errors
        launch(kernel("decode_rows"), n_rows, *given, decoded, row_terms)

        directions = self._queries.directions
        values = empty("float32", n_rows, len(directions))
        # This is `decoded.T @ directions.T`: (rows, padded_width) times (padded_width, queries).
        return row_terms, cublas.multiply_runs(decoded, directions.T, runs=1, out=values)
