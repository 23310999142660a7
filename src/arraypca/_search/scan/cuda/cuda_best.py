"""Keep each query's best k rows as `best.SortedBest` does, but with no sort on the GPU."""

import numpy as np

from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, Space, to_numpy
from ..tiles import LANES
from . import cuda_select
from .cuda_code import kernel, matrix_structure
from .cuda_select import empty_entries


class CudaBest:
    """Keeps each query's best k rows in any order, and has the host order them at the end."""

    queries_at_once = 1024

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        self._space = space
        self._k = k
        self._entries: Array | None = None

    def offer(self, scores: Array, first_row: int) -> None:
        """Merge a block's scores, of shape (rows, queries), into each query's best k.

        The scores are float32 or float64, and the block's rows are numbered from `first_row`.
        """
        height, n_queries = scores.shape
        given = matrix_structure(scores), height
        n_tiles = -(-height // LANES)
        peaks = empty_entries(n_queries, n_tiles)
        launch(kernel("enter_tiles"), n_queries * n_tiles, *given, n_tiles, peaks)

        # The best k rows lie in the k tiles with the best peaks.
        chosen = cuda_select.best(peaks, self._k) if self._k < n_tiles else peaks
        entries = empty_entries(n_queries, LANES * chosen.shape[1])
        arguments = *given, first_row, chosen, chosen.shape[1], entries
        launch(kernel("enter_rows"), n_queries * entries.shape[1], *arguments)
        self._entries = cuda_select.best(entries, self._k, earlier=self._entries)

    def result(self) -> tuple[Array, Array]:
        """Give the best scores and their row numbers, each of shape (n_queries, k), best first.

        At least k rows must have been offered.
        """
        entries = to_numpy(self._entries)
        scores = cuda_select.double_scores(entries[:, :, 0])
        rows = entries[:, :, 1].astype(np.int64)
        order = np.arange(len(rows))[:, None], np.lexsort((rows, -scores))
        return self._space.put(scores[order]), self._space.device.from_numpy(rows[order])
