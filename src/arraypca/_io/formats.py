"""The reader for each kind of file."""

from pathlib import Path

from .arrow.feather import Feather
from .arrow.parquet import Parquet
from .binary.hdf5 import Hdf5
from .binary.npz import Npz
from .binary.raw import Bin, Npy, Safetensors, Vecs
from .binary.zarr import Zarr
from .shard import Shard
from .text.delimited import Delimited
from .text.excel import Excel
from .text.json_lines import JsonLines

BINARY: dict[str, type[Shard]] = {
    ".npy": Npy,
    ".npz": Npz,
    ".safetensors": Safetensors,
    **dict.fromkeys([".parquet", ".pq"], Parquet),
    **dict.fromkeys([".arrow", ".feather"], Feather),
    **dict.fromkeys([".h5", ".hdf5", ".h5ad"], Hdf5),
    ".zarr": Zarr,
    **dict.fromkeys(Vecs.TYPES, Vecs),
    **dict.fromkeys(Bin.TYPES, Bin),
}
"""The reader for each suffix of a binary format."""
TEXT: dict[str, type[Shard]] = {
    **dict.fromkeys([".csv", ".tsv"], Delimited),
    **dict.fromkeys([".jsonl", ".ndjson"], JsonLines),
    ".xlsx": Excel,
}
"""The reader for each suffix of text. In a folder with a binary file, such files are not data."""

# These files are read when a path or a glob names them, but are not a folder's data.
_ONLY_BY_NAME = dict.fromkeys([".txt", ".tab", ".data", ".dat", ".raw"], Delimited)
# Pickles are never read. The error for each suffix quotes the code that would convert the file.
_TORCH = "np.save('rows.npy', torch.load({}).float().numpy())"
_PICKLE = "np.save('rows.npy', pandas.read_pickle({}))"
_CONVERSIONS = {
    **dict.fromkeys([".pt", ".pth"], _TORCH),
    **dict.fromkeys([".pkl", ".pickle"], _PICKLE),
    ".joblib": "np.save('rows.npy', joblib.load({}))",
}


def suffix_of(path: Path) -> str:
    """Give the suffix that decides a path's format, in lower case and without the .gz of text.

    So "a.CSV.gz" gives ".csv", but "a.npy.gz" gives ".gz". A zarr store gives ".zarr", whatever its
    name.
    """
    inner = Path(path.stem).suffix.lower()
    if path.suffix.lower() == ".gz" and inner in TEXT | _ONLY_BY_NAME and inner != ".xlsx":
        return inner
    return ".zarr" if is_zarr(path) else path.suffix.lower()


def is_zarr(path: Path) -> bool:
    """Tell whether a path is a folder that holds zarr's metadata."""
    return path.is_dir() and any(
        (path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup")
    )


def reader_of(path: Path) -> type[Shard]:
    """Find the `Shard` subclass that reads a path. Refuse a pickle or an unknown suffix."""
    if (suffix := suffix_of(path)) in _CONVERSIONS:
        raise ValueError(
            f"Cannot read {str(path)!r}: it is a pickle, which can run code as it is loaded. If "
            f"you trust it, convert it with {_CONVERSIONS[suffix].format(repr(str(path)))}."
        )
    if suffix not in (readers := BINARY | TEXT | _ONLY_BY_NAME):
        raise ValueError(f"Cannot read {str(path)!r}: its suffix is not of {known()}.")
    return readers[suffix]


def known() -> str:
    """Give the phrase by which an error lists the known suffixes."""
    return f"a known format ({', '.join(BINARY | TEXT)})"
