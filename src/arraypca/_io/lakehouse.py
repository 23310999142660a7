"""Refuse the folders of Iceberg, Delta and Hudi tables, whose files are not their rows.

Such a table keeps the files of its earlier versions. Only its log says which rows are current.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_ICEBERG_METADATA = re.compile(
    r"(v[0-9]+|[0-9]+-[^.]*)(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text"
)
_HOW_TO_READ = {
    "an Iceberg table": (
        "Read it with PyIceberg, as table.scan().to_arrow(), and pass that or save it as Parquet "
        "in another folder"
    ),
    "a Delta table": (
        "Read it with Spark or deltalake, and save it as Parquet in another folder. If it has no "
        "deletion vectors, you can pass the list of its current files, from DeltaTable.file_uris()"
    ),
    "a Hudi table": "Read it with Spark or hudi, and save it as Parquet in another folder",
}


def refuse_tables(folders: Iterable[Path]) -> None:
    """Raise a ValueError if any folder is an Iceberg, Delta or Hudi table, or lies within one."""
    for folder in sorted(_with_ancestors(folders)):
        if kind := _kind_of_table(folder):
            raise ValueError(
                f"{str(folder)!r} is {kind}, whose folder also keeps rows that were replaced or "
                f"deleted. {_HOW_TO_READ[kind]}."
            )


def _with_ancestors(folders: Iterable[Path]) -> set[Path]:
    """Collect the absolute paths of the folders and of all the folders above them.

    Each folder is taken both as it is named and with its symbolic links followed.
    """
    found = set[Path]()
    for folder in folders:
        for path in map(Path, {os.path.abspath(folder), os.path.realpath(folder)}):  # noqa: PTH100
            while path not in found:  # the root is its own parent
                found.add(path)
                path = path.parent
    return found


def _kind_of_table(folder: Path) -> str | None:
    """Give "a Delta table", "a Hudi table" or "an Iceberg table" if this folder has one's log.

    Return None for any other folder.
    """
    if (folder / "_delta_log").is_dir():
        return "a Delta table"
    if (folder / ".hoodie").is_dir():
        return "a Hudi table"
    if any(_ICEBERG_METADATA.fullmatch(path.name) for path in (folder / "metadata").glob("*")):
        return "an Iceberg table"
    return None
