"""The scan of packed codes in tiles on a GPU. `cuda_select` describes the entries that it gives.

A row's exact score takes a thread, which decodes it. That suits a query or two. For more, each
residual is decoded once, to float16, and the tensor cores multiply. That product, its centroid's in
float32 and their worst errors make a bound. Only rows with the highest bounds need exact scores.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...._backend.cuda import cublas
from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, HostArray
from ..tiles import LANES
from . import cuda_select
from .cuda_code import CudaCode, address, empty, kernel, resident, structure
from .cuda_queries import CudaQueries
from .cuda_select import SELECTION_BYTES, empty_entries

_ROW_TERMS_BYTES = 32  # the size of a `RowTerms` of cuda_scan.cu

# The worst errors of a product of two vectors in float16, over the product of their lengths.
_ERROR_OF_ROUNDING = 2 * 2.0**-11  # both vectors are rounded
_ERROR_OF_A_TERM = 2 * 2.0**-23  # a tensor core truncates, and this allows it two bits a term
_ERROR_OF_A_SUBNORMAL = 2.0**-25  # which is not relative to the residual's length

# A float32 product adds up eight terms at a time, and then those sums. Each step rounds once.
_ERROR_OF_A_STEP = 2.0**-24
_FIXED_STEPS = 8 + 8  # within eight terms, and in joining the product to a score or a bound


class CudaSegment(NamedTuple):
    """All that a GPU keeps of a segment."""

    tiles: Array
    serials: Array
    """Each slot's serial, which settles ties."""

    @classmethod
    def upload(cls, tiles: HostArray, serials: HostArray) -> "CudaSegment":
        """Copy a segment's tiles and serials to the current GPU."""
        return cls(resident(tiles, "uint8"), resident(serials, "uint32"))


def first_rows(segments: Sequence[CudaSegment]) -> HostArray:
    """Give the number by which a scan knows each segment's first row."""
    return LANES * np.cumsum([0] + [len(segment.tiles) for segment in segments[:-1]])


class Hits(NamedTuple):
    """A scan's entries, read on the host. Where `is_vacant`, the other values mean nothing."""

    is_vacant: HostArray
    scores: HostArray
    serials: HostArray
    numbers: HostArray
    """The rows' numbers among the tiles of all the segments, as `first_rows` counts them."""


class CudaScan:
    """Scores the rows of some segments for some queries, on the current GPU.

    `layers` has the code's one layer. `cuda_layers` scans a code that has more.

    `excluded` has a row of bits for each filter, over the tiles of all the segments, and `filters`
    says which row is each query's. Decoded rows and their scores take at most `room` bytes at once.
    """

    def __init__(
        self,
        layers: Sequence[CudaCode],
        segments: Sequence[CudaSegment],
        queries: CudaQueries,
        excluded: HostArray,
        filters: HostArray,
        room: int,
    ) -> None:
        self._layers = layers
        self._code = layers[0]
        self._queries = queries
        self._room = room
        self._n_tiles = excluded.shape[1]
        table = [
            (first, len(segment.serials), address(segment.tiles), address(segment.serials))
            for first, segment in zip(first_rows(segments), segments, strict=True)
        ]
        self._table = resident(np.array(table), "int64")
        self._excluded = resident(excluded, "uint64")
        self._filters = resident(filters, "int64")
        self._rows = structure(
            address(self._table),
            len(segments),
            self._n_tiles,
            address(self._excluded),
            address(self._filters),
        )
        self._common = self._code.argument, self._rows, queries.argument

    @property
    def has_bounds(self) -> bool:
        """Whether `best_by_bound` can be used. Rows of one coordinate leave nothing to multiply."""
        return self._code.width > 0

    def read(self, entries: HostArray) -> Hits:
        """Unpack this scan's entries, once they are on the host, into scores, serials and rows."""
        keys = entries[:, :, 0]
        scores, serials = cuda_select.scores_and_serials(keys)
        return Hits(keys == 0, scores, serials, entries[:, :, 1])

    def best_by_score(self, k: int) -> Array:
        """Score every row exactly, and give the entries of each query's best k, in any order."""
        best = None
        for tiles in self._runs_of_tiles(self._bytes_to_score_a_row()):
            scored = self._scored_tiles(tiles)
            best = cuda_select.best(scored, k, earlier=best)
            del scored  # before the next run takes its memory
        return best

    def best_by_bound(self, count: int) -> Array:
        """Bound every row, and give the entries of each query's `count` highest, in any order."""
        decoded_bytes = 2 * self._code.width + _ROW_TERMS_BYTES
        query_bytes = (4 + 1) * len(self._queries.directions)  # a product, and a share of the peaks
        of_centroids = self._products_of_centroids()
        best = None
        for tiles in self._runs_of_tiles(decoded_bytes + query_bytes):
            best = cuda_select.best(self._bounded(tiles, of_centroids, count), count, earlier=best)
        return best

    def rescored(self, listed: Array) -> Array:
        """Give new entries for the `listed` rows, with exact scores instead of bounds."""
        return self._scored(listed, 0, listed.shape[1])

    def _runs_of_tiles(self, bytes_for_a_row: int) -> Iterator[range]:
        """Cut the tiles into the fewest runs that fit the room, of nearly equal lengths."""
        longest = max(self._room // (LANES * bytes_for_a_row), 1)
        n_runs = -(-self._n_tiles // longest)
        length = -(-self._n_tiles // n_runs)
        for start in range(0, self._n_tiles, length):
            yield range(start, min(start + length, self._n_tiles))

    def _bytes_to_score_a_row(self) -> int:
        """Estimate the memory that `best_by_score` takes for one row, with all the queries."""
        return SELECTION_BYTES * self._queries.n_queries

    def _scored_tiles(self, tiles: range) -> Array:
        """Score every row of these tiles exactly for each query, and give the entries."""
        return self._scored(None, LANES * tiles.start, LANES * len(tiles))

    def _scored(self, listed: Array | None, first_row: int, count: int) -> Array:
        """Score `count` rows exactly for each query, and give the entries.

        The rows are those of the `listed` entries, or if that is None, those from `first_row` on.
        """
        scored = empty_entries(self._queries.n_queries, count)
        arguments = *self._common, listed, first_row, count, scored
        launch(kernel("score_rows"), len(scored) * count, *arguments)
        return scored

    def _bounded(self, tiles: range, of_centroids: Array, count: int) -> Array:
        """Give entries with bounds for the rows in each query's `count` most promising `tiles`.

        The tiles with the highest peaks must hold the query's `count` highest bounds.
        `of_centroids` is the result of `_products_of_centroids`.
        """
        n_queries = self._queries.n_queries
        terms, values = self._products(tiles)
        of_residuals = address(terms), address(values), values.shape[1]
        products = structure(tiles.start, len(tiles), *of_residuals, address(of_centroids))
        peaks = empty_entries(n_queries, len(tiles))
        launch(kernel("bound_tiles"), n_queries * len(tiles), *self._common, products, peaks)

        chosen = cuda_select.best(peaks, count) if count < len(tiles) else peaks
        bounded = empty_entries(n_queries, LANES * chosen.shape[1])
        arguments = *self._common, products, chosen, chosen.shape[1], bounded
        launch(kernel("bound_rows"), n_queries * bounded.shape[1], *arguments)
        return bounded

    def _products_of_centroids(self) -> Array:
        """Multiply each centroid with each query's rest. The result's shape is (lists, queries)."""
        products = empty("float32", self._code.n_lists, self._queries.n_queries)
        arguments = self._code.argument, self._queries.argument, products
        launch(kernel("multiply_centroids"), products.size, *arguments)
        return products

    def _products(self, tiles: range) -> tuple[Array, Array]:
        """Decode these tiles' residuals to float16, and multiply them with the queries' directions.

        Returns each row's `RowTerms` of cuda_scan.cu, and the float32 products, by row and then
        query.
        """
        width = self._code.width
        n_rows = LANES * len(tiles)
        decoded = empty("float16", width, n_rows)
        terms = empty("uint8", n_rows, _ROW_TERMS_BYTES)
        errors = structure(
            _ERROR_OF_ROUNDING + width * _ERROR_OF_A_TERM,
            (_FIXED_STEPS + width // 8) * _ERROR_OF_A_STEP,
            width**0.5 * _ERROR_OF_A_SUBNORMAL,
        )
        given = self._code.argument, self._rows, LANES * tiles.start, n_rows, errors
        launch(kernel("decode_rows"), n_rows, *given, decoded, terms)

        directions = self._queries.directions
        values = empty("float32", n_rows, len(directions))
        return terms, cublas.multiply_runs(decoded, directions.T, 1, values)
