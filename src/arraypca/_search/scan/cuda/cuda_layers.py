"""The scan of codes in layers on a GPU: a kernel for each layer, a product, and the selection.

Such rows may differ by less than float32 can score, so they are added up and multiplied in float64.
"""

from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, HostArray, Space
from ..tiles import LANES
from . import cuda_select
from .cuda_code import empty, kernel
from .cuda_scan import CudaScan, Hits
from .cuda_select import SELECTION_BYTES, empty_entries


class CudaLayeredScan(CudaScan):
    """Scores every row of a code that has several layers, exactly and in float64.

    In its tiles, each layer's bytes have that layer's arrangement. The queries' coordinates must be
    float64. A float64 score fills an entry's key, so here the number is `serial << 32 | scan slot`,
    which lets the older row win a tie.
    """

    @property
    def has_bounds(self) -> bool:
        """Whether `best_by_bound` can be used: never, as float16 could not tell such rows apart."""
        return False

    def read(self, entries: HostArray) -> Hits:
        """Unpack downloaded entries into the rows' float64 scores, serials and scan slots.

        `entries` is uint64 of shape (queries, count, 2). Each has a key, which is a recoded score
        or 0 for no row, and then `serial << 32` plus the row's slot counted through all the
        segments' tiles. The results keep the entries' order.
        """
        keys = entries[:, :, 0]
        serials, scan_slots = divmod(entries[:, :, 1], 2**32)
        return Hits(keys == 0, cuda_select.double_scores(keys), serials, scan_slots)

    def _bytes_to_score_a_row(self) -> int:
        """Estimate the bytes of GPU memory that scoring one row takes, with all the queries.

        That is the decoded row and its squared length in float64, and for each query a float64
        product and an entry to select from.
        """
        n_queries, n_coordinates = self._queries.coordinates.shape
        decoded_and_squares = 8 * (n_coordinates + 1)
        return int(decoded_and_squares + (8 + SELECTION_BYTES) * n_queries)

    def _scored_tiles(self, tiles: range) -> Array:
        """Add up the decoded layers of these tiles' rows, and score the sums for each query.

        The tiles are numbered through all the segments. Returns entries on the GPU, as uint64 of
        shape (queries, 64 * len(tiles), 2). Each has a key that holds the float64 score, and then
        `serial << 32 | scan slot`. Both are 0 for an empty lane, and for a row that the query's
        filter or probe leaves out.
        """
        coordinates = self._queries.coordinates
        n_queries, n_coordinates = coordinates.shape
        n_rows = LANES * len(tiles)
        start_and_count = LANES * tiles.start, n_rows
        decoded = empty("float64", n_coordinates, n_rows)
        squares = empty("float64", n_rows)
        for layer in self._layers:
            given = layer.argument, self._rows, *start_and_count
            launch(kernel("add_layer"), n_rows, *given, decoded, squares)

        products = Space.of(coordinates).device.matmul(coordinates, decoded)
        scored = empty_entries(n_queries, n_rows)
        arguments = *self._layer_rows_queries, *start_and_count, products, squares, scored
        launch(kernel("score_sums"), n_queries * n_rows, *arguments)
        return scored
