"""How the commands open their inputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from .._io.matrix import FileMatrix, open_with_side_columns
from .._io.readings import Key
from .._io.shard import Header


@dataclass(frozen=True)
class Source:
    """The command's options that say what to read from its input files.

    It holds no paths and no data. Most fields are the arguments of `open_matrix` of those names.
    """

    key: Key = None
    """The name of the matrix in each file, or a list of its columns. None lets the file decide."""
    exclude: Key = None
    """The columns to leave out of the matrix, which the files must have."""
    header: Header = "auto"
    """The row of a text table that has its names, from 0. "auto" guesses, and None means none."""
    id_column: str | None = None
    """The column that has each row's id."""
    tags: Sequence[str] = ()
    """The columns that `index --tags` stores with the rows, by which a search can filter them."""
    labels: Sequence[str] = ()
    """The columns that `--color` and `--keep` take from these files."""
    transpose: bool = False
    """Whether each stored column is a row of the matrix, as in a table of genes by samples."""
    exclude_if_present: Sequence[str] = ()
    """Columns to leave out, which unlike those of `exclude` the files need not have."""

    def open(self, paths: str | Sequence[str], names: Sequence[str] | None = None) -> FileMatrix:
        """Open some files, folders or globs as one matrix, with this source's options.

        `names` are the names of the columns that a model was fitted on, or None. If this source has
        no `key` and does not transpose, the matrix is those columns. If that fails, the files are
        opened as if there were no `names`. Raises ValueError for a file of packed codes, which are
        not rows.
        """
        if names and self.key is None and not self.transpose:
            with suppress(ValueError):
                return replace(self, key=names).open(paths)
        rows = open_with_side_columns(
            paths,
            dict.fromkeys(self.tags, "tags") | dict.fromkeys(self.labels, "labels"),
            key=self.key,
            id_column=self.id_column,
            exclude=self.exclude,
            header=self.header,
            transpose=self.transpose,
            exclude_if_present=self.exclude_if_present,
        )
        rows.refuse_packed_codes()
        return rows

    def open_beside(self, paths: str | Sequence[str], names: Sequence[str] | None) -> FileMatrix:
        """Open a command's secondary files as one matrix: its queries, or the rows to rerank with.

        This source's options may have been meant for other files, so up to three ways are tried,
        and the first that raises no ValueError is taken. If all fail, the second one's error is
        raised. `names` are the names of the columns that the model was fitted on, or None.

        1. The columns called `names`, in place of `key` and `exclude`.
        2. This source's options, as they are.
        3. No option but `id_column`, with the columns called `names` if those can be read.
        """
        if names:
            with suppress(ValueError):
                return replace(self, key=names, exclude=None).open(paths)
        try:
            return self.open(paths)
        except ValueError:
            if self != (plain := Source(id_column=self.id_column)):
                with suppress(ValueError):
                    return plain.open(paths, names)
            raise
