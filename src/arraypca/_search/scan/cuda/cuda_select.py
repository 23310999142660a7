"""Pick each query's best entries on a GPU, with no sort.

An entry is a candidate of one query: a key, which is higher for a better candidate, and a number,
which says what row or tile the candidate is. It is an `Entry` of cuda_select.cu. Entries are held
in a uint64 array of shape (queries, count, 2), with the key first. Of entries with equal keys, the
one with the lower number wins. A vacancy is an entry whose key is 0, and stands for no candidate.

A key holds a float32 score and a serial (`key_of`), or a float64 score alone (`key_of_double`).
"""

import numpy as np

from ...._backend.space import Array, HostArray
from .cuda_code import empty, kernel

SELECTION_BYTES = 20
"""The memory for each entry that `best` chooses from: its 16 bytes, and a share of those kept."""

_THREADS = 256  # A CUDA block has a thread for each value of a byte.
# A CUDA block selects from one chunk of a query's entries, which it reads several times. This many
# entries take 128 KB, which fits an H100's L1 cache.
_SHORTEST_CHUNK = 2**13
# A chunk has at least this many entries for each one that it keeps. So all the launches after the
# first add about a seventh to the entries, which `SELECTION_BYTES` allows for.
_LEAST_REDUCTION = 8


def empty_entries(n_queries: int, count: int) -> Array:
    """Make an uninitialised GPU array for `count` entries, of a key and a number, per query."""
    return empty("uint64", n_queries, count, 2)


def best(entries: Array, k: int, earlier: Array | None = None) -> Array:
    """Select each query's k entries with the highest keys, in any order.

    `entries` is a uint64 GPU array of shape (queries, count, 2), with a key and then a number in
    each entry. Of equal keys, the lower number wins. `earlier` is None, or a result of this
    function for the same queries and k, whose entries compete too.

    Returns a new array of shape (queries, k, 2). An entry whose key is 0 is no candidate, and such
    entries pad the result of a query that has fewer than k.
    """
    n_queries, count, _ = entries.shape
    chunk_length = max(_SHORTEST_CHUNK, _LEAST_REDUCTION * k)
    n_chunks = -(-count // chunk_length)
    kept = empty_entries(n_queries, n_chunks * k)
    arguments = entries, count, chunk_length, n_chunks, earlier, k, kept
    kernel("select")((n_queries * n_chunks,), (_THREADS,), arguments)
    return kept if n_chunks == 1 else best(kept, k)


def lowest_keys(entries: Array) -> Array:
    """Give each query's lowest key, from entries on a GPU or the host. It is 0 if any is vacant."""
    return entries[:, :, 0].min(axis=1)


def scores_and_serials(keys: HostArray) -> tuple[HostArray, HostArray]:
    """Unpack uint64 sort keys into float32 scores and uint32 serials, each of the keys' shape.

    This undoes `key_of` of cuda_select.cu. A key's high half is the score, recoded to sort as an
    unsigned integer, and its low half is the serial with every bit inverted. The key 0 stands for
    no row, and its score and serial mean nothing.
    """
    sign = np.uint32(2**31)
    ordered = (keys >> np.uint64(32)).astype(np.uint32)
    bits = np.where(ordered & sign, ordered ^ sign, ~ordered)
    return bits.view(np.float32), ~keys.astype(np.uint32)


def double_scores(keys: HostArray) -> HostArray:
    """Unpack uint64 sort keys into float64 scores of the same shape.

    This undoes `key_of_double` of cuda_select.cu, which recodes a score to sort as an unsigned
    integer. The key 0 stands for no row, and its score means nothing.
    """
    sign = np.uint64(2**63)
    return np.where(keys & sign, keys ^ sign, ~keys).view(np.float64)
