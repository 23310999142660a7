"""Read rows straight into the caller's memory, from files that store them in the same layout."""

from ..._backend.space import HostArray
from ..matrix import FileMatrix
from ..shard import Shard
from .raw import Bin, Npy, Raw, Safetensors


def can_read_into(matrix: FileMatrix) -> bool:
    """Tell whether `read_into` applies: every file holds plain rows of the matrix's own type."""
    return all(_is_plain(shard) and shard.dtype == matrix.dtype for shard in matrix.shards)


def read_into(matrix: FileMatrix, first_row: int, out: HostArray) -> None:
    """Fill `out` with the matrix's rows from `first_row` on, straight from its files' bytes.

    `can_read_into(matrix)` must be true, and `out` must be C-ordered, with the matrix's type and
    width. Several threads may call at once.
    """
    for shard, rows in matrix.locate(first_row, first_row + len(out)):
        assert isinstance(shard, Raw)
        shard.read_into(rows.start, out[: len(rows)])
        out = out[len(rows) :]


def _is_plain(shard: Shard) -> bool:
    """Tell whether a file stores its rows' raw bytes one after another, with nothing between.

    That is true of .npy in C order, .safetensors, and .fbin and its kin.
    """
    if type(shard) is Npy:  # not its subclass Npz, which may be compressed
        return not shard.is_by_columns
    return isinstance(shard, Bin | Safetensors)
