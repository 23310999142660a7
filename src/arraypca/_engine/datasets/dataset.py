"""The dataset of a dense array. The other datasets say only how they differ from it."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from ..._backend.cpu import cache_lines
from ..._backend.cuda import gpus
from ..._backend.cuda.gpus import Window
from ..._backend.devices import as_view
from ..._backend.precision import stored_eps, type_name
from ..._backend.space import Array, HostArray, Space, space_on, to_numpy
from ..kernels.kernel import Block
from .weights import Weights

SAMPLED_ROWS = 256


class Dataset:
    """A matrix that gives raw blocks, with their places and their rows' weights."""

    has_columns = True
    """Whether it offers blocks of columns, as the Gram matrix needs."""
    is_local = True
    """Whether its rows may be brought into this process."""
    on_disk = False
    density: float | None = None
    """The share of the cells that a sparse matrix stores. None if its blocks are dense."""
    compiled = False
    """Whether its sparse blocks are to be multiplied by compiled loops."""
    names: Sequence[Any] | None = None
    """Those of a table's columns."""
    first_row = 0
    """Where its rows start, if it is one chunk of a larger matrix."""
    _stored_eps: float | None = None
    _weights: Weights | None = None
    _uploader: gpus.Uploader | None = None
    _row_names: HostArray | None = None

    def __init__(self, X: Any, like: Array | None = None) -> None:
        """`like` is an array of the type and on the device of `X`, if that is not an array."""
        self.shape, self._like = tuple(X.shape), X if like is None else like
        self.home = Space.of(self._like)
        """The space in which results come back."""
        self.X, self.device = as_view(X, self.home.device)
        """`device` is where its blocks are: for torch or JAX, NumPy or CuPy if it can be."""

    @property
    def is_viewed_as_cupy(self) -> bool:
        """Whether its blocks are CuPy's views of another library's memory."""
        return self.home.is_gpu and self.device is not self.home.device

    @property
    def space(self) -> Space:
        """The precision of its results, on the device where its blocks are."""
        return space_on(self.device, self.home.precision)

    @property
    def ids(self) -> HostArray | None:
        """Those of its rows, if they are a file's and it has an id column."""
        return None

    @property
    def stored_eps(self) -> float:
        """How much storing may have rounded the values, relative to their size."""
        return stored_eps(self._like) if self._stored_eps is None else self._stored_eps

    @property
    def type_name(self) -> str:
        """That of its values, as they are stored."""
        return type_name(self._like)

    @property
    def is_float32_by_rows(self) -> bool:
        """Whether it is a float32 array on the host, with one row after another in memory."""
        return self.type_name == "float32" and cache_lines.is_by_rows(self.X)

    @property
    def total_weight(self) -> float:
        """The sum of the rows' weights, which without weights is their number."""
        return self.shape[0] if self._weights is None else self._weights.total

    @property
    def weight_squares(self) -> float:
        """The sum of the squares of the rows' weights, which without weights is their number."""
        return self.shape[0] if self._weights is None else self._weights.squares

    @property
    def n_rows(self) -> int:
        """How many rows have any weight."""
        return self.shape[0] if self._weights is None else self._weights.n_rows

    @property
    def weights(self) -> HostArray | None:
        """One weight for each row, if the rows have any."""
        return None if self._weights is None else self._weights.values

    @property
    def n_bytes(self) -> int:
        """What its cells take as they are stored, if they are dense."""
        return self.shape[0] * self.shape[1] * self._host_dtype.itemsize

    @property
    def stays_on_gpu(self) -> bool:
        """Whether its blocks are on a GPU for good, and not only until the next is sent."""
        if self._uploader is not None:
            return self._uploader.whole is not None
        return self.device.gpu_index is not None

    def counted(self) -> "Dataset":
        """With the number of rows known."""
        return self

    def stored_as(self, eps: float) -> Self:
        """The same rows, which are a copy of values that were stored with that rounding."""
        return self._with(_stored_eps=eps)

    def with_row_names(self, ids: HostArray) -> Self:
        """Give the same rows, which a message is to call by these ids."""
        return self._with(_row_names=ids)

    def for_many_passes(self) -> Self:
        """The same rows, ready to be multiplied again and again."""
        return self

    def in_dense_blocks(self) -> Self:
        """The same rows, for a kernel that has no use for sparse blocks."""
        return self

    def in_stored_order(self) -> Self:
        """Give the same rows, for a kernel whose sparse blocks need not be canonical."""
        return self

    def weighted(self, weights: HostArray | None) -> Self:
        """The same rows, with a weight for each."""
        return self if weights is None else self._with(_weights=Weights(weights))

    def only_rows(self, rows: HostArray) -> Self:
        """A copy of these rows of a dense array, which ascend, with their weights."""
        with self.device.active():
            some = self._with(X=self.take_as_stored(rows), shape=(len(rows), self.shape[1]))
        return some.weighted(None if self.weights is None else self.weights[rows])

    def within_reach(self, space: Space) -> Self:
        """The same rows, whose blocks `space` can take. It can take a dense one from anywhere."""
        return self

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """The same host rows, to be read from CuPy's `space`, and to stay there if `keep`."""
        if self.type_name == "longdouble":  # which a GPU lacks, so the host splits each block
            return self
        return self._with(_uploader=gpus.Uploader(self.shape, self._host_dtype, keep))

    def blocks(self, start: int, stop: int, height: int, transposed: bool) -> Iterator[Block]:
        """The rows from `start` to `stop`, or those columns if `transposed`, `height` at a time."""
        across, scratch = slice(0, self.shape[not transposed]), dict[str, Any]()
        alone = stop - start == self.shape[transposed]
        order = -1 if transposed else 1
        windows: Any = (
            (slice(first, min(first + height, stop)), across)[::order]
            for first in range(start, stop, height)
        )
        if self._uploader is None:
            parts = self._read(windows)
        elif (whole := self._uploader.whole) is None:
            parts = self._uploader.send((at, to_numpy(part)) for at, part in self._read(windows))
        else:
            parts = ((window, whole[window]) for window in windows)
        for (rows, columns), values in parts:
            weights = None if self.weights is None else self.weights[rows]
            if self.first_row:
                rows = slice(rows.start + self.first_row, rows.stop + self.first_row)
            yield Block(values, rows, columns, weights, transposed, alone, scratch, self.compiled)

    def take(self, rows: HostArray) -> HostArray:
        """These rows, which ascend, as a dense NumPy array of the results' type."""
        with self.device.active():
            return self.home.host.put(self.take_as_stored(rows))

    def take_as_stored(self, rows: HostArray) -> Array:
        """These rows, which ascend, as a dense array of the stored type."""
        return self.device.take(self.X, rows)

    def sample(self) -> Array:
        """A few rows as they are stored, whose centre is near that of all the weighted rows."""
        if self._weights is None:
            return self._spread_rows()
        return self.take_as_stored(self._weights.evenly_spread(self._sample_size))

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self._row_names is not None:
            return f"the row of the id {self._row_names.item(row)!r}"
        return f"row {row}"

    def cell(self, row: int, column: int) -> str:
        return f"{self.place(row)}, {self.column(column)}"

    def column(self, index: int) -> str:
        """Which a column is, for a message."""
        return f"column {index}" + ("" if self.names is None else f" ({self.names[index]!r})")

    @property
    def _host_dtype(self) -> np.dtype[Any]:
        return to_numpy(self._like[:0, ...]).dtype

    @property
    def _sample_size(self) -> int:
        return min(SAMPLED_ROWS, self.shape[0] // 16 + 1)

    def _spread_rows(self) -> Array:
        return self.X[:: max(self.shape[0] // SAMPLED_ROWS, 16), :]

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        """Each window, with its values. They need last only until the next is asked for."""
        for window in windows:
            yield window, self.X[window]

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed
