"""The dataset of rows on disk."""

from collections.abc import Iterable, Iterator
from itertools import tee

import numpy as np

from .._backend.cuda import Window
from .._backend.precision import stored_eps
from .._backend.space import Array, HostArray
from .._files.matrix import FileMatrix
from .dataset import SAMPLED_ROWS, Dataset


class FileDataset(Dataset):
    """The result of `open_matrix`, in any format."""

    has_columns = False
    on_disk = True
    X: FileMatrix

    def __init__(self, X: FileMatrix) -> None:
        super().__init__(X, like=np.empty(0, X.dtype))
        self.names = X.names

    @property
    def ids(self) -> HostArray | None:
        return self.X.ids

    @property
    def stored_eps(self) -> float:
        return max(map(stored_eps, self.X.shards))

    def take_as_stored(self, rows: HostArray) -> Array:
        return self.X.take(rows)

    def place(self, row: int) -> str:
        return self.X.place(row)

    def _spread_rows(self) -> HostArray:
        """From the top of a few shards, since some formats are slow to seek in."""
        starts = self.X.starts[: -1 : max(len(self.X.shards) // 8, 1)]
        rows = np.unique(starts[:, None] + np.arange(SAMPLED_ROWS // len(starts)))
        return self.X.take(rows[rows < self.shape[0]])

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        windows, wanted = tee(windows)
        for values, window in zip(self.X.read(wanted), windows, strict=True):
            yield window, values
