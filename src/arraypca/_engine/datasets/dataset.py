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
from ..kernels.kernel import Block, Scratch
from .weights import Weights

# About how many rows are sampled, to estimate the mean before a pass. The mean of 256 random rows
# is off by about 1/16 of a standard deviation, which is near enough for a first shift.
SAMPLED_ROWS = 256
_ROWS_PER_SAMPLED_ROW = 16  # at least, so that sampling a small matrix costs little beside a pass


class Dataset:
    """A matrix that gives raw blocks, with their positions and their rows' weights.

    A method that returns a dataset leaves this one unchanged, and shares its values if it can.

    For a float32 torch tensor on the CPU, `home` is torch's float32, in which results come back.
    `X` is NumPy's view of the tensor, so `device` is NumPy, and `space` is NumPy's float32.
    """

    has_columns = True
    """Whether the dataset offers blocks of columns, as the Gram matrix needs."""
    is_local = True
    """Whether its rows may be brought into this process."""
    on_disk = False
    """Whether its rows are read from files on each pass."""
    density: float | None = None
    """The fraction of the cells that a sparse matrix stores, which for a Dask array is a guess.

    It is None whenever the blocks are dense, even if they are cut from a sparse matrix.
    """
    compiled = False
    """Whether its sparse blocks are to be multiplied by compiled loops."""
    names: Sequence[Any] | None = None
    """The names of the columns, if X is a table."""
    first_row = 0
    """The number of its first row in the whole matrix, if the dataset is one chunk of that.

    It is added to the positions of the blocks, but `take` counts from the chunk's own top.
    """
    _stored_eps: float | None = None
    _weights: Weights | None = None
    _uploader: gpus.Uploader | None = None
    _row_names: HostArray | None = None

    def __init__(self, X: Any, like: Array | None = None) -> None:
        """Wrap `X`. If it is not an array, `like` is an array of its type and on its device."""
        self.shape = tuple(X.shape)
        self._like = X if like is None else like  # tells the stored type
        self.home = Space.of(self._like)
        """The space in which results come back."""
        # `device` is where `X` is read. torch and JAX are viewed as NumPy or CuPy if possible.
        self.X, self.device = as_view(X, self.home.device)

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
        """The rows' ids if they come from a file with an id column, and otherwise None."""
        return None

    @property
    def stored_eps(self) -> float:
        """The machine epsilon of the type in which the values were stored. It is 0 for integers."""
        return stored_eps(self._like) if self._stored_eps is None else self._stored_eps

    @property
    def type_name(self) -> str:
        """The name of the type in which the values are stored, such as "float32"."""
        return type_name(self._like)

    @property
    def is_float32_by_rows(self) -> bool:
        """Whether its blocks are float32, and `X` is a NumPy array with one row after another.

        This is for predicting a pass's time. It does not say that `X` holds the blocks' values.
        """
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
        """The number of rows whose weight is above zero. Only `shape[0]` counts every row."""
        return self.shape[0] if self._weights is None else self._weights.n_rows

    @property
    def weights(self) -> HostArray | None:
        """One weight for each row, if the rows have any."""
        return None if self._weights is None else self._weights.values

    @property
    def n_bytes(self) -> int:
        """The size in bytes of the whole matrix, if it were dense and of the stored type."""
        return self.shape[0] * self.shape[1] * self._host_dtype.itemsize

    @property
    def stays_on_gpu(self) -> bool:
        """Whether the whole matrix is held on a GPU, so that a pass needs no upload.

        It is False for a sparse matrix of the host, even after `on_gpu` has uploaded it.
        """
        if self._uploader is not None:
            return self._uploader.whole is not None
        return self.device.gpu_index is not None

    def counted(self) -> "Dataset":
        """Give a dataset whose number of rows is known. Only a Dask array may have to count.

        Call this before adding weights or names, which a dataset that had to count does not keep.
        """
        return self

    def stored_as(self, eps: float) -> Self:
        """Give a dataset whose `stored_eps` is `eps`, for values that once had a coarser type.

        This is only for rows in memory. A dataset of files goes on giving the eps of their types.
        """
        return self._with(_stored_eps=eps)

    def with_row_names(self, ids: HostArray) -> Self:
        """Give a dataset whose error messages name rows by these ids, and not by their numbers.

        The rows of files are still named by their file and their position in it.
        """
        return self._with(_row_names=ids)

    def for_many_passes(self) -> Self:
        """Give a dataset that suits repeated products. A large sparse one uses compiled loops."""
        return self

    def in_dense_blocks(self) -> Self:
        """Give a dataset for a kernel that needs dense blocks. A GPU's sparse rows become dense."""
        return self

    def in_stored_order(self) -> Self:
        """Give a dataset whose sparse blocks may have unsorted or repeated entries."""
        return self

    def weighted(self, weights: HostArray | None) -> Self:
        """Give a dataset with one of these weights for each row, or this dataset if None."""
        return self if weights is None else self._with(_weights=Weights(weights))

    def only_rows(self, rows: HostArray) -> Self:
        """Copy the rows with these ascending numbers, and their weights, to a new dataset.

        This is only for a plain `Dataset` of a dense array, and not for its subclasses. Its rows
        must have no names, as those are not cut down to match.
        """
        with self.device.active():
            subset = self._with(X=self.take_as_stored(rows), shape=(len(rows), self.shape[1]))
        return subset.weighted(None if self.weights is None else self.weights[rows])

    def within_reach(self, space: Space) -> Self:
        """Give a dataset whose blocks a kernel in `space` can read. Dense ones need no change."""
        return self

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """Give a dataset that uploads its host blocks to the GPU of `space` as they are read.

        With `keep`, the rows stay on the GPU for later passes. For long doubles, which a GPU lacks,
        this dataset is returned unchanged.
        """
        if self.type_name == "longdouble":  # which a GPU lacks, so the host splits each block
            return self
        return self._with(_uploader=gpus.Uploader(self.shape, self._host_dtype, keep))

    def blocks(self, start: int, stop: int, height: int, transposed: bool) -> Iterator[Block]:
        """Yield the rows from `start` up to `stop`, in blocks of up to `height` rows.

        If `transposed`, those numbers count columns, and each block has all the rows. Its values
        are not transposed. They may be overwritten once the next block is asked for. The blocks of
        one call share their scratch buffers, so each worker makes a call of its own.
        """
        length, width = self.shape[::-1] if transposed else self.shape
        across = slice(0, width)
        scratch = Scratch()
        alone = stop - start == length
        order = -1 if transposed else 1  # a window has its rows first, and then its columns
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
        """Give the rows with these ascending numbers, as a dense NumPy array of floats.

        They have the precision of the dataset's results: float32 or float64.
        """
        with self.device.active():
            return self.home.host.put(self.take_as_stored(rows))

    def take_as_stored(self, rows: HostArray) -> Array:
        """Give the rows with these ascending numbers, dense, of the stored type, on `device`."""
        return self.device.take(self.X, rows)

    def sample(self) -> Array:
        """Give up to a few hundred rows, dense and of the stored type, to estimate the mean from.

        They are evenly spaced. If the rows have weights, each is taken in proportion to its weight,
        so a heavy row may repeat, and the sample's plain mean estimates the weighted one.
        """
        if self._weights is None:
            return self._spread_rows()
        return self.take_as_stored(self._weights.evenly_spread(self._sample_size))

    def place(self, row: int) -> str:
        """Name row number `row` for an error message: "row 7", or by its id if rows have names."""
        if self._row_names is not None:
            return f"the row of the id {self._row_names.item(row)!r}"
        return f"row {row}"

    def cell(self, row: int, column: int) -> str:
        """Name a cell for an error message, as in "row 7, column 2"."""
        return f"{self.place(row)}, {self.column(column)}"

    def column(self, index: int) -> str:
        """Name a column for an error message, by its number and by its name if it has one."""
        return f"column {index}" + ("" if self.names is None else f" ({self.names[index]!r})")

    @property
    def _host_dtype(self) -> np.dtype[Any]:
        """The NumPy type that its stored values have once they are brought to the host."""
        return to_numpy(self._like[:0, ...]).dtype

    @property
    def _sample_size(self) -> int:
        """The number of rows to sample if they have weights."""
        return min(SAMPLED_ROWS, self.shape[0] // _ROWS_PER_SAMPLED_ROW + 1)

    def _spread_rows(self) -> Array:
        """Give a sample of evenly spaced rows, for a dataset that has no weights."""
        return self.X[:: max(self.shape[0] // SAMPLED_ROWS, _ROWS_PER_SAMPLED_ROW), :]

    def _read(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Array]]:
        """Yield a `(window, values)` pair for each window: a slice of rows and one of columns.

        The values are as stored, and need last only until the next pair is asked for.
        """
        for window in windows:
            yield window, self.X[window]

    def _with(self, **changes: Any) -> Self:
        """Give a shallow copy of the dataset, with these attributes changed."""
        changed = copy(self)
        vars(changed).update(changes)
        return changed
