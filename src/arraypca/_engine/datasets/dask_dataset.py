"""The dataset of a Dask array. Its rows stay with the workers, as a dataset for each chunk."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..._backend import sparse
from ..._backend.cuda import gpus
from ..._backend.inputs import as_matrix
from ..._backend.space import Array, HostArray, Space, to_numpy
from ..._cached import cached_property
from .dataset import Dataset
from .sparse_dataset import in_memory

# Counting a sparse array's entries would take a pass. This guess ranks the solvers instead.
_GUESSED_DENSITY = 0.05


class DaskDataset(Dataset):
    """The dataset of a Dask array. The client works in NumPy, so it needs no GPU of its own.

    Call `counted`, then `weighted`, and only then read rows: `chunks` is cached with the weights
    that it first saw, and a weighted copy would inherit it. `blocks` must not be called: a pass
    goes through `chunks` or `lazily`, and reads blocks only on the workers.

    A chunk is here a band of whole rows. If the array is also cut between columns, the arrays that
    lie side by side in one chunk are its parts.
    """

    has_columns = False
    is_local = False

    def __init__(self, X: Any) -> None:
        if np.isnan(X.shape[1]):
            X = X.copy().compute_chunk_sizes()
        super().__init__(X, like=np.empty(0, X.dtype))
        self.density = _GUESSED_DENSITY if sparse.is_sparse(X._meta) else None

    @property
    def has_cupy_chunks(self) -> bool:
        """Whether the array declares that its chunks are CuPy's, dense or sparse."""
        return gpus.is_card_matrix(self.X._meta)

    def counted(self) -> "DaskDataset":
        """Give a dataset whose number of rows is known: this one, if the array declares it.

        Otherwise every chunk is computed to count its rows. The new dataset has no weights or
        names.
        """
        unknown = np.isnan(self.shape[0])
        return DaskDataset(self.X.copy().compute_chunk_sizes()) if unknown else self

    def take_as_stored(self, rows: HostArray) -> HostArray:
        """Give the rows with these ascending numbers, as a dense NumPy array of the stored type.

        Only the chunks that hold them are computed.
        """
        import dask

        rows_by_chunk = np.split(rows, np.searchsorted(rows, list(self.chunks)[1:]))
        parts = [
            dask.delayed(_take)(chunk, wanted - start)
            for (start, chunk), wanted in zip(self.chunks.items(), rows_by_chunk, strict=True)
            if wanted.size
        ]
        return np.concatenate([np.empty((0, self.shape[1]), self.X.dtype), *dask.compute(*parts)])

    def sample(self) -> HostArray:
        """Give a few dense NumPy rows of the chunk that holds the middle of the rows' weight."""
        return self._sampled

    @cached_property
    def _sampled(self) -> HostArray:
        """A few rows of the chunk that holds the middle of the rows' weight, as a NumPy array.

        They are kept, because taking them computes that chunk.
        """
        from dask import delayed

        middle = self.shape[0] // 2 if self._weights is None else self._weights.evenly_spread(1)[0]
        return delayed(_sample)(self.chunks[max(s for s in self.chunks if s <= middle)]).compute()

    @cached_property
    def chunks(self) -> dict[int, Any]:
        """A Dask delayed value for each chunk of rows that is not empty, keyed by its first row.

        Each computes to `[parts, first_row, weights]`, where `parts` are the arrays that lie side
        by side in those rows. On a worker, `opened` turns that list into a dataset.
        """
        from dask import delayed

        heights = self.X.chunks[0]
        grid = self.X.to_delayed()
        starts = np.cumsum([0, *heights]).tolist()
        # A chunk that is declared empty may not be. So it is grouped with the next chunk that has
        # rows, or else with the last, and the group's task checks the shapes of them all.
        groups = dict[int, list[Any]]()
        last_with_rows = max((i for i, height in enumerate(heights) if height), default=0)
        for i, height in enumerate(heights):
            start = min(starts[i], starts[last_with_rows])
            groups.setdefault(start, []).append((list(grid[i]), height))
        stops = [*list(groups)[1:], self.shape[0]]
        return {
            start: delayed(_checked_chunk)(
                group,
                self.shape[1],
                start,
                None if self.weights is None else self.weights[start:stop],
            )
            for (start, group), stop in zip(groups.items(), stops, strict=True)
        }

    def lazily(self, function: Callable[[Dataset], Array], width: int, dtype: Any) -> Any:
        """Give a lazy Dask array that applies `function` to the dataset of each chunk of rows.

        `function` must give a row of `width` values of type `dtype` for each row. Those datasets
        have the columns' names, but no weights.
        """
        import dask
        from dask.array import blockwise
        from dask.layers import ArrayBlockIdDep

        like = self.X._meta.data if sparse.is_sparse(self.X._meta) else self.X._meta
        first_rows = np.cumsum([0, *self.X.chunks[0]])
        task = partial(_apply, function, first_rows, self.names)
        shared = dask.delayed([task], traverse=False)[0]  # sent once, not with each task
        # This is how `map_blocks` gives a task its `block_id`. An array would add tasks.
        chunk_numbers = ArrayBlockIdDep(self.X.chunks[:1])
        return blockwise(
            operator.call,
            "ik",
            *(shared, None),
            *(self.X, "ij"),
            *(chunk_numbers, "i"),
            token="apply",
            new_axes={"k": width},
            align_arrays=False,  # chunks are paired by their positions, and X's heights are kept
            meta=np.empty_like(like, dtype, shape=(0, 0)),
        )


def check_chunk(found: tuple[int, ...], declared: tuple[int, ...]) -> None:
    """Raise an error if a computed chunk's shape is not the one that its Dask array declares.

    Dask itself takes the word of `map_blocks` and `from_delayed` for the shapes of their results.
    """
    if tuple(found) != declared:
        raise ValueError(
            f"A chunk of X has shape {tuple(found)}, but the Dask array declares {declared}. Call "
            "X.compute_chunk_sizes() first."
        )


def _checked_chunk(
    group: list[tuple[list[Any], int]], width: int, first_row: int, weights: HostArray | None
) -> list[Any]:
    """Check the shapes of neighbouring chunks of rows, and give `[parts, first_row, weights]`.

    `group` has a `(parts, height)` pair for each chunk: the computed arrays that lie side by side
    in its rows, and the number of rows that Dask declares. They must have that height, and `width`
    columns in all. Only one chunk has any rows, and its parts are returned. `first_row` and
    `weights` are that chunk's, and are only passed on.
    """
    for parts, height in group:
        found_width = sum(part.shape[1] for part in parts)
        for part in parts:
            check_chunk((part.shape[0], found_width), (height, width))
    parts_with_rows, _ = max(group, key=lambda pair: pair[1])
    return [parts_with_rows, first_row, weights]


def opened(chunk: Sequence[Any]) -> Dataset:
    """Make a dataset in memory of one computed chunk of rows, an item of `DaskDataset.chunks`.

    `chunk` is `[parts, first_row, weights]`: the arrays that lie side by side in its rows, the
    number of its first row in the whole matrix, and its rows' weights or None. It is a plain list,
    so that Dask can send it between workers.
    """
    parts, first_row, weights = chunk
    data = _side_by_side(parts).weighted(weights)
    data.first_row = first_row
    return data


def _side_by_side(parts: Sequence[Any]) -> Dataset:
    """Join dense or sparse arrays that hold different columns of the same rows into a dataset.

    The dataset is sparse if any of them is. They must be all on the host or all on a GPU, where a
    dense array must not come first if another is sparse. A single array is wrapped without joining.
    """
    matrices = list(map(as_matrix, parts))
    if len(matrices) == 1:
        return in_memory(matrices[0])
    if any(map(sparse.is_sparse, matrices)) and not gpus.is_card_matrix(matrices[0]):
        matrices[0] = csr_array(matrices[0])  # as the first decides how they are joined
    is_sparse = sparse.is_sparse(matrices[0])
    home = Space.of(sparse.as_csr(matrices[0]).data if is_sparse else matrices[0])
    with home.device.active():
        return in_memory(
            sparse.side_by_side(matrices) if is_sparse else home.xp.concat(matrices, axis=1)
        )


def _apply(
    function: Callable[[Dataset], Array],
    first_rows: HostArray,
    names: Sequence[Any] | None,
    parts: Sequence[Any],
    chunk_number: tuple[int],
) -> Array:
    """Give what `function` returns for the dataset of one chunk of rows of a Dask array.

    `parts` are the computed arrays that lie side by side in those rows. The rest lets an error name
    a cell of the whole matrix: `first_rows` has the row at which each chunk starts, or NaN if that
    is unknown, `names` are the columns' names, and `chunk_number` is `(index of this chunk,)`.
    """
    (index,) = chunk_number
    is_located = not np.isnan(first_rows[index])
    data = _side_by_side(parts)
    data.names = names
    data.first_row = int(first_rows[index]) if is_located else 0
    try:
        return function(data)
    except ValueError as error:
        if not is_located:
            error.add_note(
                f"Rows are counted from the top of X.blocks[{index}], as the sizes of X's chunks "
                "are unknown."
            )
        raise


def _take(chunk: Sequence[Any], rows: HostArray) -> HostArray:
    """Give some rows of one chunk of a Dask array, as a dense NumPy array of the stored type.

    `chunk` is the `[parts, first_row, weights]` that an item of `DaskDataset.chunks` computes to.
    `rows` are ascending numbers, which count from the chunk's top.
    """
    data = opened(chunk)
    with data.device.active():
        return to_numpy(data.take_as_stored(rows))


def _sample(chunk: Sequence[Any]) -> HostArray:
    """Give a few rows of one chunk of a Dask array, dense and in NumPy, to estimate the mean from.

    `chunk` is the `[parts, first_row, weights]` that an item of `DaskDataset.chunks` computes to.
    """
    data = opened(chunk)
    with data.device.active():
        return to_numpy(data.sample())
