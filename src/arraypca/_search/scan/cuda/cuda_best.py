"""Keep each query's best k rows of a GPU's matrices of scores, with no sort on the GPU."""

import numpy as np

from ...._backend.cuda.cuda_kernels import launch
from ...._backend.space import Array, Space, to_numpy
from ..tiles import LANES
from . import cuda_select
from .cuda_code import kernel, matrix_structure
from .cuda_select import empty_entries


class CudaBest:
    """Keeps each query's best k rows in any order, and has the host order them at the end.

    `neighbours.scan` uses it with CuPy, for the scores that array calls make, such as those of
    plain vectors. `best_for`, in ../best.py, chooses between it and that file's classes.
    """

    queries_at_once = 1024
    """The most queries that one instance should take.

    More would make a block's scores larger, and fewer would take more launches.
    """

    def __init__(self, space: Space, n_queries: int, k: int) -> None:
        """Start with no rows. `n_queries` is unused: `best_for`'s other classes need it."""
        self._space = space
        self._k = k
        self._entries: Array | None = None

    def offer(self, scores: Array, first_row: int) -> None:
        """Merge a block's scores, of shape (rows, queries), into each query's best k.

        The scores are a float32 or float64 CuPy array, and higher is better. The block's rows are
        numbered from `first_row`. Of equal scores, the lower row wins.
        """
        height, n_queries = scores.shape
        matrix = matrix_structure(scores), height
        n_tiles = -(-height // LANES)
        best_of_tiles = empty_entries(n_queries, n_tiles)
        launch(kernel("enter_tiles"), n_queries * n_tiles, *matrix, n_tiles, best_of_tiles)

        # The best k rows lie in the k tiles whose own best rows score highest.
        chosen = cuda_select.best(best_of_tiles, self._k) if self._k < n_tiles else best_of_tiles
        entries = empty_entries(n_queries, LANES * chosen.shape[1])
        arguments = *matrix, first_row, chosen, chosen.shape[1], entries
        launch(kernel("enter_rows"), n_queries * entries.shape[1], *arguments)
        self._entries = cuda_select.best(entries, self._k, earlier=self._entries)

    def result(self) -> tuple[Array, Array]:
        """Give the best scores and their row numbers, each of shape (queries, k), best first.

        Both are on the GPU: the scores in the space's precision, and the rows as int64. At least k
        rows must have been offered.
        """
        entries = to_numpy(self._entries)
        scores = cuda_select.double_scores(entries[:, :, 0])
        rows = entries[:, :, 1].astype(np.int64)
        order = np.arange(len(rows))[:, None], np.lexsort((rows, -scores))
        return self._space.put(scores[order]), self._space.device.from_numpy(rows[order])
