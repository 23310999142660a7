"""Find the files that a path, a folder or a glob means.

As within a file, nothing that could be part of the data is left out in silence.
"""

import glob
import json
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from .formats import BINARY, TEXT, is_zarr, known, reader_of, suffix_of
from .lakehouse import refuse_tables

# Files with these suffixes may hold a matrix, though no reader takes them.
_OTHER_ARRAYS = {".bin", ".joblib", ".mat", ".nc", ".pickle", ".pkl", ".pt", ".pth"}
# These suffixes mark a compressed or unfinished file, and follow the suffix of its format.
_WRAPPED = {".bz2", ".crdownload", ".gz", ".incomplete", ".part", ".tmp", ".xz", ".zip", ".zst"}


class Listing(NamedTuple):
    """The files to read, and the names of what was found with them and left out."""

    files: list[Path]
    left_out: list[str]
    """What was found with them and is not read, by its path from their common folder. It also has
    the name of each partition's column, such as "day" for `day=1/`."""


def expand(pattern: Path) -> Listing:
    """List the data files that a path, a folder or a glob means, and what it leaves out.

    The files are in natural order, in which part-9 comes before part-10. A zarr store is one file.
    It is an error if there is no file, or if one that may be data would be missed.
    """
    if pattern.is_file() or is_zarr(pattern):
        return Listing([pattern], [])
    if saved := _saved_by_hugging_face(pattern):
        return saved
    found = _folder(pattern) if pattern.is_dir() else _glob(pattern)
    return Listing(sorted(found.files, key=_natural), sorted(found.left_out))


def _saved_by_hugging_face(folder: Path) -> Listing | None:
    """List the files of a folder that Hugging Face's `save_to_disk` wrote. None for any other.

    The folder's own index gives the files and their order. Other Arrow files there are caches, and
    are listed as left out. A folder of several splits, such as train and test, is refused.
    """
    if (splits := folder / "dataset_dict.json").is_file():
        names = json.loads(splits.read_bytes())["splits"]
        if len(names) != 1:
            raise ValueError(
                f"The folder {str(folder)!r} holds the splits {', '.join(map(repr, names))}. Pass "
                f"one, such as {str(folder / next(iter(names), 'train'))!r}, or a list of them."
            )
        return _saved_by_hugging_face(folder / names[0])
    if not all((folder / name).is_file() for name in ("state.json", "dataset_info.json")):
        return None
    listed = json.loads((folder / "state.json").read_bytes())["_data_files"]
    files = [folder / file["filename"] for file in listed]
    caches = set(folder.glob("*.arrow")) - set(files)
    return Listing(files, sorted(path.name for path in caches))


def _folder(folder: Path) -> Listing:
    """List the data files in a folder and its partitions (subfolders such as `day=1`), unsorted.

    They must be of one format and at one depth, and text is data only if there is no binary file.
    The other visible files and subfolders, and the partitions' columns, are listed as left out.
    Refuse a folder with no data, one with possible data in another subfolder or in an unknown
    format, and a Delta, Iceberg or Hudi table.
    """
    visible = sorted(_with_partitions(folder))
    refuse_tables({folder, *(path.parent for path in visible)})
    has_binary = any(next(_data_in(path, BINARY), None) for path in visible)
    formats = BINARY if has_binary else TEXT
    files = {
        path
        for path in visible
        if suffix_of(path) in formats and (is_zarr(path) or not path.is_dir())
    }
    others = [path for path in visible if path not in files]
    if len({len(path.parts) for path in files}) > 1:  # a copy may stand beside partitions
        raise _in_a_subfolder(folder, max(sorted(files), key=lambda path: len(path.parts)))
    # An unreadable binary file, such as a pickled model, may stand among tables in text.
    readable = files or {path for path in visible if suffix_of(path) in TEXT and path.is_file()}
    for path in others:
        if data := next(_data_in(path, formats), None):
            if data != path:  # `path` is a folder, with the file `data` within it
                raise _in_a_subfolder(folder, data)
            _refuse_unknown_format(folder, path, readable)
    if not files:
        raise FileNotFoundError(f"The folder {str(folder)!r} has no file of {known()}.")
    if len(set(map(reader_of, files))) > 1:
        suffixes = " and ".join(sorted({path.suffix for path in files}))
        raise ValueError(
            f"The folder {str(folder)!r} mixes {suffixes} files, which may not be one matrix. "
            f"Pass a glob, such as {str(folder / f'*{min(files).suffix}')!r}."
        )
    partitions = {
        part.partition("=")[0] for path in files for part in path.parent.relative_to(folder).parts
    }
    return Listing(list(files), [*partitions, *(str(path.relative_to(folder)) for path in others)])


def _refuse_unknown_format(folder: Path, path: Path, readable: set[Path]) -> None:
    """Raise a ValueError for the file `path` in `folder`, which may be data but has no reader.

    If the folder also has `readable` files, the error suggests a glob for those. Otherwise it is
    the error for opening that file alone, which says how to convert a pickle.
    """
    if readable:
        raise ValueError(
            f"The folder {str(folder)!r} also holds {path.name!r}, which could be data but is "
            f"not of {known()}. Convert it, or pass a glob that leaves it out, such as "
            f"{str(folder / f'*{min(readable).suffix}')!r}."
        )
    reader_of(path)


def _with_partitions(folder: Path) -> Iterator[Path]:
    """Yield the files and subfolders in a folder, except those whose names start with a dot.

    A partition, which is a subfolder with a name such as `day=1`, is replaced by its own contents,
    at any depth.
    """
    for path in (path for path in folder.iterdir() if path.name[0] != "."):
        if "=" in path.name and path.is_dir() and not is_zarr(path):
            yield from _with_partitions(path)
        else:
            yield path


def _in_a_subfolder(folder: Path, data: Path) -> ValueError:
    """Make the error, not yet raised, for a folder that has the data file `data` in a subfolder.

    It suggests one glob that reads the subfolders, and one that leaves them out.
    """
    subfolder = data.relative_to(folder).parts[0]
    return ValueError(
        f"The folder {str(folder)!r} has data in a subfolder, {subfolder!r}. "
        f"Pass a glob: {str(folder / '**' / f'*{data.suffix}')!r} reads the subfolders too, and "
        f"{str(folder / f'*{data.suffix}')!r} leaves them out."
    )


def _glob(pattern: Path) -> Listing:
    """List the files that match a glob, unsorted. A zarr store is one file.

    Matches within work folders such as `_temporary` are listed as left out. Refuse a glob that
    matches no file, or that matches a folder but not the data in it.
    """
    matches = {Path(name) for name in glob.glob(str(pattern), recursive=True)}  # noqa: PTH207
    stores = set(filter(is_zarr, matches))
    if stores:  # `**` also matches what is inside each
        matches = {path for path in matches if stores.isdisjoint(path.parents)}
    skipped = {path for path in matches if _in_a_work_folder(path, pattern)}
    folders = {path for path in matches - skipped - stores if path.is_dir()}
    files = matches - skipped - folders
    refuse_tables(folders | {path.parent for path in files})
    formats = {*BINARY, *(TEXT.keys() & map(suffix_of, files))}
    for folder in sorted(folders):
        if missed := next((path for path in _data_in(folder, formats) if path not in files), None):
            raise ValueError(
                f"{str(pattern)!r} matches the folder {str(folder)!r}, but not the data in it. "
                f"Pass a glob such as {str(folder.parent / '**' / f'*{missed.suffix}')!r}."
            )
    if not files:
        raise FileNotFoundError(f"No file matches {str(pattern)!r}. Check the path.")
    root = os.path.commonpath([path.absolute().parent for path in files | skipped])
    return Listing(list(files), [os.path.relpath(path, root) for path in skipped])


def _data_in(path: Path, formats: Collection[str]) -> Iterator[Path]:
    """Yield the files at or below `path` that could hold a matrix, whether or not it can be read.

    Those are files with a suffix in `formats`, or of arrays that no reader takes (such as .pt or
    .mat), even if .gz, .tmp or the like follows it. So are zarr stores and Parquet files of any
    name. Within a folder, hidden files and work folders such as `_temporary` are skipped.
    """
    if not path.is_dir() or is_zarr(path):
        suffix = (path.with_suffix("") if path.suffix.lower() in _WRAPPED else path).suffix.lower()
        if suffix in formats or is_zarr(path) or suffix in _OTHER_ARRAYS or _is_parquet(path):
            yield path
    elif not _is_for_work(path.name):
        for parent, folders, names in os.walk(path):
            entered = [name for name in folders if not _is_for_work(name)]
            stores = {name for name in entered if is_zarr(Path(parent, name))}
            folders[:] = [name for name in entered if name not in stores]
            for name in [*names, *stores]:
                if name[0] != ".":
                    yield from _data_in(Path(parent, name), formats)


def _is_parquet(path: Path) -> bool:
    """Tell by its first bytes whether a file is Parquet.

    It may have any name, such as `.parq`, `.parquet.gzip` or Hive's `000001_0`.
    """
    if path.name.endswith("_metadata") or not path.is_file():  # Dask's metadata has no rows
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_for_work(folder: str) -> bool:
    """Tell whether a folder's name marks it as unfinished or private, as `_temporary` does.

    By the custom of Spark, Hive and Arrow, it starts with "." or "_". A partition such as `_day=1`
    is not one.
    """
    return folder.startswith(".") or (folder.startswith("_") and "=" not in folder)


def _in_a_work_folder(path: Path, pattern: Path) -> bool:
    """Tell whether a wildcard of the glob `pattern` led to a `path` in an unfinished folder.

    That is a folder whose name starts with "_" or ".", such as `_temporary`. One that the pattern
    names on purpose does not count.
    """
    named = [part for part in pattern.parent.parts if _is_for_work(part)]
    return any(
        _is_for_work(part) and not any(part == name or Path(part).match(name) for name in named)
        for part in path.parent.parts
    )


def _natural(path: Path) -> tuple[list[str | int], str]:
    """Give the key that sorts paths in natural order, so that part-9 comes before part-10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)
