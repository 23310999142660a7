"""A sparse matrix: dense a block at a time for a scatter, and never for a product."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._backend import integers, sparse
from .._backend.space import HOST, Array, HostArray, Space, Window
from .._backend.sparse import SparseBlock, SparseReader
from .._summaries.frame import Frame
from .blocks import Blocks, Use, drift
from .container import Container

_LONGEST_SINGLE_RUN = 1024  # a sparse product adds up each column of a block in one run


class SparseContainer(Container):
    def __init__(self, X: Any) -> None:
        X = sparse.canonical(X)
        super().__init__(X, like=X.data)
        self.density = X.nnz / max(X.shape[0] * X.shape[1], 1)
        self._fed = SparseReader(X)
        self._too_long = integers.beyond_double(X.data)  # for sparse products, and for CuPy

    def blocks(
        self, frame: Frame, work: Space, use: Use = "values", transposed: bool = False
    ) -> Blocks:
        if "products" not in use or self._too_long:
            return Blocks(self._fed, frame, work, transposed, use)
        blocks = _SparseBlocks(self._fed, frame, work, transposed, keep=self.resident)
        return blocks if blocks.height <= _LONGEST_SINGLE_RUN else replace(blocks, work=work.widest)

    def take(self, rows: HostArray) -> HostArray:
        with self.home.library.active():
            return self.home.host.put(self.X[self.home.xp.asarray(rows)].toarray())

    def _feed(self, space: Space, resident: bool) -> SparseReader:
        return SparseReader(self.X if self._too_long else sparse.moved(self.X, space))

    def _centre(self, sample: Array, space: Space) -> HostArray:
        """A median, since the few large entries of a sparse column would throw a mean off."""
        return np.median(HOST.put(sample), axis=0)

    def _sample(self) -> Array:
        with self.home.library.active():
            rows = self.home.xp.asarray(np.linspace(0, self.shape[0] - 1, 15).astype(int))
            return self.X[rows].toarray()

    def _column(self, column: int) -> HostArray:
        return HOST.put(self.X[:, column : column + 1].toarray())[:, 0]


@dataclass(frozen=True)
class _SparseBlocks(Blocks):
    X: SparseReader
    keep: bool = False
    """Whether to keep the prepared blocks for later passes."""
    _kept: dict[int, SparseBlock] = field(default_factory=dict)

    @property
    def height(self) -> int:
        """Enough entries to outweigh the dense result that each block adds to a total."""
        entries = 2**24 if self.work.is_gpu else max(2**17, 8 * self.width)
        rows = min(entries * self.length // max(self.X.X.nnz, 1), 2**16)
        return max(rows, min(_LONGEST_SINGLE_RUN, 2**24 // max(self.width, 1)), 16)

    @property
    def drift(self) -> float:
        return 2 * drift(min(self.height, self.length), self.work)

    def _prepared(self, windows: Iterable[Window]) -> Iterator[SparseBlock]:
        for window in windows:
            start = window[self.transposed].start
            block = self._kept.get(start)
            if block is None:
                steps = [(name, vector[window[1]]) for name, vector in self.frame.steps]
                block = SparseBlock.of(self.X.part(window), steps, self.work)
            if self.keep:
                self._kept[start] = block
            yield block
