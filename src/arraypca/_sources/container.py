"""What holds the rows. This is the one for an array; the others say how they differ."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._backend import integers, jobs
from .._backend.elementwise import prepared_blocks
from .._backend.space import HOST, Array, HostArray, Reader, Space, stored_eps
from .._summaries.frame import Frame
from .blocks import Blocks, Use

SAMPLED_ROWS = 256


class Container:
    has_columns = True
    """Whether it offers blocks of columns, as the Gram matrix needs."""
    is_local = True
    """Whether its rows may be brought into this process."""
    density: float | None = None
    """The share of the cells that a sparse matrix stores."""
    names: Sequence[Any] | None = None
    """Those of a table's columns."""

    def __init__(self, X: Any, like: Array | Reader | None = None) -> None:
        self.X, self.shape, like = X, tuple(X.shape), X if like is None else like
        self.home, self.stored_eps = Space.of(like), stored_eps(like)
        self._fed, self.resident = X, False

    def counted(self) -> "Container":
        """With the number of rows known."""
        return self

    def workspace(self, home: Space, device: Any) -> Space:
        return jobs.workspace(home, device)

    def on(self, space: Space, *, resident: bool) -> Self:
        """The same rows, set up to be read from `space`, many times over if `resident`."""
        moved = copy(self)
        moved._fed, moved.resident = self._feed(space, resident), resident
        return moved

    def blocks(
        self, frame: Frame, work: Space, use: Use = "values", transposed: bool = False
    ) -> Blocks:
        return Blocks(self._fed, frame, work, transposed, use)

    def near_mean(self, unit: HostArray, space: Space) -> Frame:
        """A frame about the centre of some rows: exact in `space`, and for a constant column."""
        sample = self._sample()
        frame = Frame.shifted(unit, self._centre(space.put(sample) / space.put(unit), space))
        if not integers.must_split(sample, frame.steps, space):
            return frame
        everything = slice(0, sample.shape[0]), slice(0, sample.shape[1])
        (shifted,) = prepared_blocks(sample, [everything], frame.steps, space)
        return replace(frame, remainder=self._centre(shifted, space))

    def first_not_finite(self, column: int) -> tuple[int, float]:
        """The row and the value of a NaN or an infinity in `column`, or else the first row's."""
        values = self._column(column)
        row = int(np.isfinite(values).argmin())
        return row, values[row]

    def place(self, row: int) -> str:
        return f"row {row}"

    def take(self, rows: HostArray) -> HostArray:
        """These rows, in ascending order, as a dense NumPy array."""
        library = self.home.library
        with library.active():
            if self.home.is_numpy or not len(rows):
                return self.home.host.put(self.X[rows] if len(rows) else self.X[:0, :])
            index = library.xp.asarray(rows, device=library.device)
            return self.home.host.put(library.xp.take(self.X, index, axis=0))

    def _feed(self, space: Space, resident: bool) -> Any:
        return jobs.feed(self.X, space, resident=resident)

    def _centre(self, sample: Array, space: Space) -> HostArray:
        first = sample[0, :]
        return HOST.put(first + space.xp.mean(sample - first, axis=0))

    def _sample(self) -> Array:
        return self.X[:: max(self.shape[0] // SAMPLED_ROWS, 16), :]

    def _column(self, column: int) -> HostArray:
        return HOST.put(self.X[:, column])
