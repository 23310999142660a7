"""Rows on disk."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from .._backend.collectors import Target
from .._backend.space import HOST, HostArray, Space, stored_eps
from .._files.matrix import FileMatrix
from .._summaries.frame import Frame
from .blocks import Blocks, Use
from .container import SAMPLED_ROWS, Container

_QUIET_SECONDS = 1


@contextmanager
def progress(rows: int) -> Iterator[Callable[[int], object]]:
    """A bar on standard error, if that is a terminal and the pass turns out to be long."""
    with tqdm(
        total=rows, unit=" rows", unit_scale=True, delay=_QUIET_SECONDS, leave=False, disable=None
    ) as bar:
        yield bar.update


class FileContainer(Container):
    has_columns = False
    X: FileMatrix

    def __init__(self, X: FileMatrix) -> None:
        super().__init__(X)
        self.stored_eps, self.names = max(map(stored_eps, X.shards)), X.names

    def blocks(
        self, frame: Frame, work: Space, use: Use = "values", transposed: bool = False
    ) -> Blocks:
        return replace(super().blocks(frame, work, use), progress=progress)

    def place(self, row: int) -> str:
        return self.X.place(row)

    def take(self, rows: HostArray) -> HostArray:
        return self.home.put(self.X.take(rows))

    def _sample(self) -> HostArray:
        """From the top of a few shards, since some formats are slow to seek in."""
        starts = self.X.starts[: -1 : max(len(self.X.shards) // 8, 1)]
        rows = np.unique(starts[:, None] + np.arange(SAMPLED_ROWS // len(starts)))
        return self.X.take(rows[rows < self.shape[0]])

    def _column(self, column: int) -> HostArray:
        blocks = Blocks(self.X, Frame.identity(self.shape[1]), self.home)
        return blocks.map(lambda block: block[:, column : column + 1], 1, Target(HOST)).values[:, 0]
