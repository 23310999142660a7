"""How the commands open their inputs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from .._io.matrix import FileMatrix, open_with_side_columns
from .._io.readings import Key
from .._io.shard import Header


@dataclass(frozen=True)
class Source:
    """The options that say what to read from some files."""

    key: Key = None
    exclude: Key = None
    header: Header = "auto"
    id_column: str | None = None
    tags: Sequence[str] = ()
    labels: Sequence[str] = ()
    """The columns that `--color` and `--keep` take from these files."""
    transpose: bool = False
    exclude_if_present: Sequence[str] = ()
    """Columns to leave out, which unlike those of `exclude` the files need not have."""

    def open(self, paths: str | Sequence[str], names: Sequence[str] | None = None) -> FileMatrix:
        """Open some files as one matrix, with these options.

        `names` are a model's names for its columns. If there is no key and nothing is transposed,
        those columns are tried first.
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
        """Open files that go with the main input, such as queries or the original rows.

        The options may not have been meant for these files. So this tries the columns called
        `names`, then the options as they are, and then no option but the id column.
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
