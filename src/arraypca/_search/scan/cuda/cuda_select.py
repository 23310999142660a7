"""Pick each query's best entries on a GPU, with no sort.

Entries are a uint64 array of shape (queries, count, 2). Each is an `Entry` of cuda_select.cu: a
key, and the number of a row or a tile. A key holds a float32 score and a serial, or else a float64
score alone, and is 0 for a vacancy. Of entries with equal keys, the one with the lower number wins.
"""

import numpy as np

from ...._backend.space import Array, HostArray
from .cuda_code import empty, kernel

SELECTION_BYTES = 20
"""The memory for each entry that `best` chooses from: its 16 bytes, and a share of those kept."""

_THREADS = 256  # A block has a thread for each value of a byte.
_SHORTEST_RUN = 2**13  # a block reads its entries several times, and so many fit an H100's L1 cache
_LEAST_CUT = 8  # a round keeps one entry in so many, or fewer


def empty_entries(n_queries: int, count: int) -> Array:
    """Make room for so many entries of each query."""
    return empty("uint64", n_queries, count, 2)


def best(entries: Array, k: int, earlier: Array | None = None) -> Array:
    """Select each query's k entries with the highest keys, in any order, padded with vacancies.

    The entries of an `earlier` result for the same k compete too.
    """
    n_queries, count, _ = entries.shape
    run = max(_SHORTEST_RUN, _LEAST_CUT * k)
    n_runs = -(-count // run)
    kept = empty_entries(n_queries, n_runs * k)
    arguments = entries, count, run, n_runs, earlier, k, kept
    kernel("select")((n_queries * n_runs,), (_THREADS,), arguments)
    return kept if n_runs == 1 else best(kept, k)


def lowest_keys(entries: Array) -> Array:
    """Give each query's lowest key, from entries on a GPU or on the host."""
    return entries[:, :, 0].min(axis=1)


def scores_and_serials(keys: HostArray) -> tuple[HostArray, HostArray]:
    """Unpack keys from `key_of` of cuda_select.cu into float32 scores and uint32 serials.

    A vacancy's score and serial mean nothing.
    """
    sign = np.uint32(2**31)
    ordered = (keys >> np.uint64(32)).astype(np.uint32)
    bits = np.where(ordered & sign, ordered ^ sign, ~ordered)
    return bits.view(np.float32), ~keys.astype(np.uint32)


def double_scores(keys: HostArray) -> HostArray:
    """Unpack keys from `key_of_double` of cuda_select.cu into float64 scores.

    A vacancy's score means nothing.
    """
    sign = np.uint64(2**63)
    return np.where(keys & sign, keys ^ sign, ~keys).view(np.float64)
