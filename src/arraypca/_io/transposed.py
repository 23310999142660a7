"""A table of genes by samples, held in memory as samples by genes.

The words are those of the commonest use. A "gene" is any stored row, and a "sample" is any stored
column.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from copy import copy
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from .._backend.space import HostArray
from . import held
from .readings import Choice, Key
from .shard import Cursor, Fetch, Shard

SAMPLE = "sample"
"""The `id_column` of a transposed table, whose ids are the names of its stored columns."""

# A sparse matrix has an index of at most this many bytes for each stored cell.
_INDEX_BYTES = 8


class Transposed(Shard):
    """A shard in memory whose rows are one file's columns. `choice` describes the stored file."""

    def __init__(self, stored: Shard) -> None:
        """Read all of the shard `stored` into memory, as its transpose."""
        self.path = stored.path
        self._stamp = self._current_stamp()
        self.choice = stored.choice and stored.choice.without(stored.id_column)
        self.excluded = stored.excluded
        self.other_parts = stored.other_parts
        self.gene_column = stored.id_column
        """The stored column from which `names` come, if there is one."""
        self._samples = stored.names
        """The names of the stored columns, which are this shard's ids, or None."""
        self.id_column = None if self._samples is None else SAMPLE
        self._names = _gene_names(stored)
        self._values: Any = _dense(stored) if stored.n_stored is None else _sparse(stored)
        self._kept: HostArray | None = None
        """The indices of the columns of `_values` that are read, or None for all of them."""
        self.shape = stored.shape[1], stored.shape[0]
        self.dtype = self._values.dtype
        self.n_stored = stored.n_stored

    @property
    def names(self) -> list[str] | None:
        """The names of the genes, which are this shard's columns. None if the file has none.

        A name may be repeated.
        """
        return self._names

    @property
    def repr_phrase(self) -> str:
        """The phrase for a matrix's `repr`: ", transposed", and the column of the genes' names."""
        if self.gene_column is None:
            return ", transposed"
        return f", transposed, with names in {self.gene_column!r}"

    def place(self, row: int) -> str:
        """Name the row with this index for an error message, as "sample 'S1' of 'a.csv'".

        A sample that has no name is given by its index.
        """
        label = row if self._samples is None else self._samples[row]
        return f"sample {label!r} of {str(self.path)!r}"

    def with_columns(self, names: list[str]) -> "Transposed":
        """Give a shard that reads only the genes `names`, in that order, and shares the values.

        A missing name is refused. So is a repeated one, unless `names` is exactly all the genes in
        their present order.
        """
        if names == self._names:
            return self
        counts = Counter(self._names)
        missing = [name for name in names if name not in counts]
        if missing:
            raise ValueError(
                f"{str(self.path)!r} has no row {missing[0]!r} in {self.gene_column!r}. It lacks "
                f"{len(missing):,} of the {len(names):,} that are needed. Pass a table that has "
                "them all, named in the same way."
            )
        needed = Counter(names)
        repeated = [name for name in names if counts[name] > 1 or needed[name] > 1]
        if repeated:
            raise ValueError(
                f"Several rows are named {repeated[0]!r}, and {str(self.path)!r} does not have "
                "exactly the rows that are needed in their order, so they cannot be told apart. "
                "Give it those rows in that order, or give each row a name of its own."
            )
        by_name = {name: column for column, name in enumerate(self._names or ())}
        other = copy(self)
        other._narrow([by_name[name] for name in names])
        return other

    def _narrow(self, columns: list[int]) -> None:
        """Change this shard in place, so that it reads only these `columns`, in the order given.

        The indices count among the columns that it has now, and need not ascend. The values are not
        copied.
        """
        self._names = self._names and [self._names[column] for column in columns]
        self._kept = np.array(columns, np.intp) if self._kept is None else self._kept[columns]
        self.shape = self.shape[0], len(columns)
        if self.n_stored is not None:
            self.n_stored = int(np.isin(self._values.indices, self._kept).sum())

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        """Do nothing, since the stored shard has read the header."""

    def _opened(self) -> AbstractContextManager[Fetch]:
        """Give a context manager for `_fetch`. There is no file to open."""
        return nullcontext(self._fetch)

    def _fetch(self, start: int, stop: int) -> tuple[int, HostArray]:
        """Return `start`, and the rows from `start` up to `stop` with only the kept columns.

        The rows are CSR if the file is sparse, and otherwise a dense array.
        """
        rows = self._values[start:stop]
        if self._kept is None:
            return start, rows
        if self.n_stored is None:
            return start, rows.take(self._kept, axis=1)
        return start, rows[:, self._kept].sorted_indices()

    def _id_pieces(self) -> Iterator[HostArray]:
        """Yield the samples' names, all in one array."""
        yield np.array(self._samples, object)


def transposed(stored: Sequence[Shard]) -> list[Transposed]:
    """Read each of the shards `stored` into memory, and return a shard of each one's transpose.

    Several files must hold different samples of the same genes, which are put in the first file's
    order. Files that together are too large for memory are refused.
    """
    if len(stored) > 1:
        _refuse_other_than_more_samples(stored)
    held.refuse_too_large(sum(map(_held_cells, stored)), sum(map(_needed_bytes, stored)))
    first, *others = map(Transposed, stored)
    return [first, *(_with_the_genes_of(first, other) for other in others)]


def _refuse_other_than_more_samples(stored: Sequence[Shard]) -> None:
    """Raise a ValueError unless each file names its rows and columns, and no two share a column.

    Otherwise the files could as well be the parts of one table, each with some of its genes.
    """
    rule = (
        "Several files are transposed only if each names the same rows, and columns of its own. "
        "Join them into one table first."
    )
    owners = dict[str, Shard]()
    for shard in stored:
        if shard.names is None or shard.id_column is None:
            raise ValueError(f"{str(shard.path)!r} does not name both its rows and columns. {rule}")
        for name in shard.names:
            if (owner := owners.setdefault(name, shard)) is not shard:
                raise ValueError(
                    f"{str(owner.path)!r} and {str(shard.path)!r} both have the column {name!r}. "
                    f"{rule}"
                )


def _with_the_genes_of(first: Transposed, other: Transposed) -> Transposed:
    """Give a shard of `other` whose genes (columns) are in the order of those of `first`.

    It is an error if either has a gene that the other lacks.
    """
    aligned = other.with_columns(first.names or [])
    first.with_columns(other.names or [])  # this refuses a gene that only the other file has
    return aligned


def _held_cells(stored: Shard) -> int:
    """Count the cells that are held for a file: all, or only a sparse matrix's stored ones."""
    return stored.shape[0] * stored.shape[1] if stored.n_stored is None else stored.n_stored


def _needed_bytes(stored: Shard) -> int:
    """Count the bytes of memory that transposing the shard `stored` needs.

    A sparse matrix counts twice, with its indices, as it is briefly held both ways.
    """
    if stored.n_stored is None:
        return _held_cells(stored) * stored.dtype.itemsize
    return 2 * stored.n_stored * (stored.dtype.itemsize + _INDEX_BYTES)


def _gene_names(stored: Shard) -> list[str] | None:
    """Read the ids of the stored rows as text, or return None if the rows have no ids."""
    if stored.id_column is None:
        return None
    return [str(name) for piece in stored.id_pieces() for name in piece.tolist()]


def _dense(stored: Shard) -> HostArray:
    """Read all of a dense shard, and return its transpose as a new C-ordered array.

    It is read a few rows at a time, so that the table is held only once.
    """
    n_genes, n_samples = stored.shape
    values = np.empty((n_samples, n_genes), stored.dtype)
    done = 0
    with closing(Cursor(stored)) as cursor:
        while done < n_genes:
            rows = cursor.read(done, min(done + stored.piece_height, n_genes))
            values[:, done : done + len(rows)] = rows.T
            done += len(rows)
    return values


def _sparse(stored: Shard) -> Any:
    """Read all of a sparse shard, and return its transpose as CSR."""
    with closing(Cursor(stored)) as cursor:
        return csr_array(cursor.read(0, stored.shape[0]).T)
