"""Tags in the commands: from a table's columns to an index, and from `--where` to a search."""

from collections.abc import Sequence

from .._io.matrix import FileMatrix
from .._io.readings import listed
from .._search.index import Index
from .._search.store.tags import Tag, read_tags

Where = dict[str, list[str | int]]
"""The values that each tag may have."""


def read_columns(rows: FileMatrix, names: Sequence[str]) -> dict[str, Tag]:
    """Read the columns `names` from the files of `rows`, as the `tags` argument of `Index.add`.

    Returns each tag's values by its name: a text or an integer for each row, by which a search can
    filter. The files must have been opened with these columns as tags. A value that `Index.add`
    would refuse, such as a missing one, raises its error now.
    """
    columns = (rows.side_column(name, reads_decimals=False) for name in dict.fromkeys(names))
    values = {column.name: column.as_labels("tag", rows.place) for column in columns}
    return read_tags(values, {}, len(rows))


def type_names(index: Index) -> dict[str, str]:
    """Give "text" or "integers" for each tag of an index, by the tag's name."""
    return {name: "text" if kind is str else "integers" for name, kind in index.tag_types.items()}


def read_where(conditions: Sequence[tuple[str, str]], index: Index) -> Where:
    """Turn the `(tag, text)` pairs of `--where` into a filter: each tag's list of allowed values.

    A text becomes an int if that tag of `index` holds integers. Raises ValueError if it cannot, or
    if the index has no such tag.
    """
    types = index.tag_types
    where = Where()
    for name, text in conditions:
        if name not in types:
            cure = "Make it again with `arraypca index --tags`"
            if types:
                cure = f"Its tags are {listed(list(types))}"
            raise ValueError(f"--where names {name!r}, but the index has no such tag. {cure}.")
        try:
            value = types[name](text)
        except ValueError:
            raise ValueError(
                f"--where gives {text!r} for {name!r}, but that tag holds integers. Give one "
                "integer, and repeat --where for each other."
            ) from None
        where.setdefault(name, []).append(value)
    return where


def in_words(where: Where) -> str:
    """Write a filter for a message, as in: 'a' or 'b' in 'tenant', and 2020 in 'year'."""
    return ", and ".join(
        f"{' or '.join(map(repr, values))} in {name!r}" for name, values in where.items()
    )
