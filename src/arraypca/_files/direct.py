"""Read rows straight into the caller's memory, from files that store them just as it does."""

from .._backend.space import HostArray
from .in_use import open_replaceable
from .matrix import FileMatrix
from .raw import Bin, Npy, Raw, Safetensors, _fill
from .shard import Shard


def can_read_into(matrix: FileMatrix) -> bool:
    """Whether every file holds whole rows side by side, in the matrix's own type."""
    return all(_is_plain(shard) and shard.dtype == matrix.dtype for shard in matrix.shards)


def read_into(matrix: FileMatrix, first_row: int, out: HostArray) -> None:
    """Fill C-ordered `out` with the rows from `first_row` on. Several threads may call at once."""
    matrix._check_the_empty_shards()
    while len(out):
        index = matrix._shard_of(first_row)
        shard = matrix.shards[index]
        assert isinstance(shard, Raw)
        start = first_row - int(matrix.starts[index])
        count = min(len(out), shard.shape[0] - start)
        shard.check_unchanged()
        with shard.naming_the_file(), open_replaceable(shard.path) as file:
            _fill(out[:count], file, shard._offset + start * shard.row_bytes)
        out = out[count:]
        first_row += count


def _is_plain(shard: Shard) -> bool:
    if type(shard) is Npy:  # and not an archive, which may be compressed
        return not shard._by_columns
    return isinstance(shard, Bin | Safetensors)
