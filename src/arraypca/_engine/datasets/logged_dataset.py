"""The dataset of log(1 + X), for any dataset of X. The logarithms are taken block by block."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from ..._backend import sparse
from ..._backend.space import Array, HostArray, Space, to_numpy
from ..kernels.kernel import Block
from .dask_dataset import DaskDataset
from .dataset import Dataset

CellNamer = Callable[[int, int], str]
"""A function that names a cell of X for a message, given its row and column in a part of X."""


def logged(data: Dataset) -> Dataset:
    """Give the dataset of log(1 + x) for each value x of `data`, with its weights and names.

    The logarithms are floats in the precision of the results. They are taken only as rows are read,
    and a value of -1 or less then raises an error. A Dask array gives another Dask dataset, whose
    rows are counted first if their number is unknown.
    """
    if not isinstance(data, DaskDataset):
        return LoggedDataset(data)
    raw = data.counted().X
    chunks = DaskDataset(raw.map_blocks(_log_chunk, meta=raw._meta.astype(data.home.host_dtype)))
    chunks.names = data.names
    return chunks.weighted(data.weights)


class LoggedDataset(Dataset):
    """The dataset of log(1 + x) for each value x of the dataset `raw`.

    `raw` reads, uploads and keeps the rows as they are stored, and `X` is still its matrix. Every
    method that gives rows gives logarithms, even `take_as_stored`. It serves fits and maps only:
    `ids`, `with_row_names` and `only_rows` do not reach `raw`.
    """

    def __init__(self, raw: Dataset) -> None:
        # `Dataset.__init__` would find a home and a device again, from an X that is already a view.
        self.raw = raw
        self.X = raw.X
        self.shape = raw.shape
        self.home = raw.home
        self.device = raw.device
        self.has_columns = raw.has_columns
        self.on_disk = raw.on_disk
        self.density = raw.density  # as log(1 + 0) is 0
        self.compiled = raw.compiled
        self.names = raw.names
        self._like = raw.home.host.empty(0)
        self._weights = raw._weights

    @property
    def n_bytes(self) -> int:
        """The size in bytes of the raw matrix if it were dense, since that is what is uploaded."""
        return self.raw.n_bytes

    @property
    def stays_on_gpu(self) -> bool:
        """Whether the whole raw matrix is held on a GPU."""
        return self.raw.stays_on_gpu

    def for_many_passes(self) -> Self:
        """Give the same logarithms, from a raw dataset that suits repeated products."""
        return type(self)(self.raw.for_many_passes())

    def in_dense_blocks(self) -> Self:
        """Give the same logarithms, in dense blocks if the raw rows are sparse and on a GPU."""
        return type(self)(self.raw.in_dense_blocks())

    def weighted(self, weights: HostArray | None) -> Self:
        """Give the same logarithms, with these weights for the rows. None changes nothing."""
        return type(self)(self.raw.weighted(weights))

    def within_reach(self, space: Space) -> Self:
        """Give the same logarithms, from raw blocks that a kernel in `space` can read."""
        return type(self)(self.raw.within_reach(space))

    def on_gpu(self, space: Space, keep: bool) -> Self:
        """Give the same logarithms, taken on the GPU of `space`. `keep` leaves raw rows there."""
        return type(self)(self.raw.on_gpu(space, keep))

    def blocks(self, start: int, stop: int, height: int, transposed: bool) -> Iterator[Block]:
        """Yield log(1 + x) of rows `start` up to `stop`, or columns if `transposed`, in blocks.

        Each block has up to `height` of them. A value of -1 or less raises an error.
        """
        return map(self._log_block, self.raw.blocks(start, stop, height, transposed))

    def take_as_stored(self, rows: HostArray) -> Array:
        """Give log(1 + x) of the rows with these ascending numbers, dense and on their device.

        A value of -1 or less raises an error.
        """
        values = self.raw.take_as_stored(rows)
        return _checked_log(values, lambda row, column: self.cell(int(rows[row]), column))

    def sample(self) -> Array:
        """Give log(1 + x) of a few rows, as a dense array from which to estimate the mean.

        They are not checked. A value with no logarithm gives a result that is not finite, and a
        pass then says where it is.
        """
        values = self.raw.sample()
        space = Space.of(values)
        return space.xp.log1p(space.put(values))

    def place(self, row: int) -> str:
        """Name row number `row` for an error message: by its number, its id or its file."""
        return self.raw.place(row)

    def copied(self) -> Dataset:
        """Compute all the logarithms, and give a dense dataset of them with the same weights.

        Its `X` holds the logarithms themselves, and its columns keep their names.
        """
        whole = Dataset(self.take_as_stored(np.arange(self.shape[0])))
        whole.names = self.names
        return whole.weighted(self.weights)

    def _log_block(self, block: Block) -> Block:
        """Give a new block with log(1 + x) for each value x, or raise for a value of -1 or less."""

        def name_cell(row: int, column: int) -> str:
            return self.cell(block.rows.start + row, block.columns.start + column)

        return block._replace(values=_checked_log(block.values, name_cell))


def _log_chunk(values: Array, block_info: Any = None) -> Array:
    """Give log(1 + values) for one chunk of a Dask array, or raise for a value of -1 or less.

    Dask's `map_blocks` fills in `block_info`, from which the error finds the cell's place in the
    whole array.
    """
    (top, _), (left, _) = block_info[0]["array-location"]
    return _checked_log(values, lambda row, column: f"row {top + row}, column {left + column}")


def _checked_log(values: Array, name_cell: CellNamer) -> Array:
    """Give log(1 + values) for a dense or a sparse matrix, or raise for a value of -1 or less.

    A sparse matrix stays sparse, and a NaN stays a NaN. The error names the cell by `name_cell(row,
    column)`, which is given its position in `values`.
    """
    if not sparse.is_sparse(values):
        return _log_cells(values, name_cell)
    matrix = sparse.canonical(values)  # repeated entries must be added up before the logarithm
    entries = _log_cells(matrix.data, partial(_name_entry, matrix, name_cell))
    return sparse.with_values(matrix, entries)


def _name_entry(matrix: Any, name_cell: CellNamer, entry: int) -> str:
    """Give `name_cell(row, column)` for the CSR matrix's cell that holds `matrix.data[entry]`."""
    row = np.searchsorted(to_numpy(matrix.indptr), entry, side="right") - 1
    return name_cell(int(row), int(matrix.indices[entry]))


def _log_cells(cells: Array, name_cell: Callable[..., str]) -> Array:
    """Give log(1 + cells) for a dense array, or raise an error for a value of -1 or less.

    To name that value's cell, `name_cell` is given its index along each axis.
    """
    space = Space.of(cells)
    with space.device.active():  # it may not be the device that computes
        floats = space.put(cells)
        is_too_low = floats <= -1
        if not space.xp.any(is_too_low):
            return space.xp.log1p(floats)
        index = tuple(np.argwhere(to_numpy(is_too_low))[0].tolist())
        value = float(floats[index])
    raise ValueError(
        f"X has {value:g} at {name_cell(*index)}, but the model takes log(1 + x), which needs "
        "values above -1. Correct it, or fit without --log."
    )
