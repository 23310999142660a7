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
    """Scores every row exactly. In its tiles, each layer's bytes have that layer's arrangement.

    The queries' coordinates must be float64.
    """

    @property
    def has_bounds(self) -> bool:
        """Whether `best_by_bound` can be used: never, as float16 could not tell such rows apart."""
        return False

    def read(self, entries: HostArray) -> Hits:
        """Unpack this scan's entries, whose keys are float64 scores, once they are on the host."""
        keys = entries[:, :, 0]
        serials, numbers = divmod(entries[:, :, 1], 2**32)
        return Hits(keys == 0, cuda_select.double_scores(keys), serials, numbers)

    def _bytes_to_score_a_row(self) -> int:
        n_queries, n_coordinates = self._queries.coordinates.shape
        decoded_and_squares = 8 * (n_coordinates + 1)
        return int(decoded_and_squares + (8 + SELECTION_BYTES) * n_queries)

    def _scored_tiles(self, tiles: range) -> Array:
        """Decode all layers of these tiles' rows, and give each query's exactly scored entries."""
        coordinates = self._queries.coordinates
        n_queries, n_coordinates = coordinates.shape
        n_rows = LANES * len(tiles)
        run = LANES * tiles.start, n_rows
        decoded = empty("float64", n_coordinates, n_rows)
        squares = empty("float64", n_rows)
        for layer in self._layers:
            launch(kernel("add_layer"), n_rows, layer.argument, self._rows, *run, decoded, squares)

        products = Space.of(coordinates).device.matmul(coordinates, decoded)
        scored = empty_entries(n_queries, n_rows)
        arguments = *self._common, *run, products, squares, scored
        launch(kernel("score_sums"), n_queries * n_rows, *arguments)
        return scored
