"""Search segments of packed codes with CuPy's kernels, within the GPU's free memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from ...._backend import memory
from ...._backend.devices import is_out_of_memory
from ...._backend.space import Array, HostArray, Space, space_on, to_numpy
from ...._engine.datasets import Dataset
from ...._engine.executors.executor import Executor
from ...codes.codec import Codec
from ...codes.geometry import OutOfRange
from .. import neighbours, scan_tables
from ..found import Found, Part
from ..tiles import LANES
from . import cuda_select
from .cuda_layers import CudaLayeredScan
from .cuda_queries import QueryLocator
from .cuda_scan import CudaScan, CudaSegment, Hits, first_rows
from .cuda_tables import CudaTables

# Up to so many queries score every row exactly, and more use products in float16.
# A kernel like ours decoded a million rows of 768 in under 1.7 ms on an H100. Writing them in
# float16 and reading them again moves 3 GB, in 1.1 ms. So products win from the third query.
_MOST_SCORED_DIRECTLY = 2
_WIDENING = 8  # A short list that left a doubt is made so many times as long.
_MOST_ROOM = 2**32  # bytes, so that no matrix for cuBLAS has 2^31 cells
_LEAST_ROOM = 2**17  # bytes. A search that runs out of memory with so few is not tried again.
# A batch has at most so many queries. By the figures above, their products already take longer
# than the decoding does.
_MOST_QUERIES = 4096


@dataclass(frozen=True)
class _Task:
    """What all the queries of one search have in common."""

    segments: list[CudaSegment]
    excluded: list[HostArray]
    """Each segment's `Part.excluded`."""
    offsets: list[int]
    """Each segment's `Part.offset`."""
    k: int
    n_probed: int
    room: int
    """The bytes that the search may take: up to half for its queries, and the rest for rows."""

    @property
    def n_rows(self) -> int:
        """How many rows the tiles have room for."""
        return LANES * sum(len(segment.tiles) for segment in self.segments)


class CudaSearch:
    """Searches one codec's segments, or its codes as they are, on the GPU that has its `tables`."""

    def __init__(self, codec: Codec, tables: CudaTables, space: Space) -> None:
        self._codec = codec
        self._tables = tables
        self._space = space
        self._n_lists = tables.layers[0].n_lists
        is_layered = len(tables.layers) > 1
        self._scan_type = CudaLayeredScan if is_layered else CudaScan
        geometry = codec.geometry
        with space.device.active():
            self._locator = QueryLocator(
                geometry.unit,
                geometry.mean,
                geometry.components,
                geometry.metric == "cosine",
                tables.layers[0],
                "float64" if is_layered else "float32",
            )

    def search(
        self, queries: Array, parts: list[Part], filters: HostArray, k: int, probe: float
    ) -> Found:
        """Find each query's best k rows among the `parts`, in the share `probe` of the lists.

        `filters` says, for each query, which row of the parts' `excluded` applies to it.
        """
        n_probed = math.ceil(probe * self._n_lists)
        excluded = [part.excluded for part in parts]
        offsets = [part.offset for part in parts]
        with self._space.device.active():
            segments = [self._tables.copy_of(part.segment) for part in parts]
            task = _Task(segments, excluded, offsets, k, n_probed, self._room())
            return self._search_in_less_room_if_needed(task, queries, filters)

    def search_codes(self, executor: Executor, codes: Dataset, queries: Array, k: int) -> Found:
        """Find each query's best k of some dense codes, as a task for `jobs.run`.

        The hits' serials are their rows, and their places mean nothing.
        """
        filters = np.zeros(queries.shape[0], np.int64)
        found = Found.nothing(len(filters), k)
        for segments in self._groups_of_segments(executor, codes):
            excluded = [np.zeros(len(segment.tiles), np.uint64) for segment in segments]
            task = _Task(segments, excluded, [0] * len(segments), k, self._n_lists, self._room())
            more = self._search_in_less_room_if_needed(task, queries, filters)
            scores = np.hstack([found.scores, more.scores])
            found = Found(*neighbours.best_first(scores, np.hstack([found.ranks, more.ranks]), k))
            segments.clear()  # before the next group takes its memory
        return found

    def _groups_of_segments(
        self, executor: Executor, codes: Dataset
    ) -> Iterator[list[CudaSegment]]:
        """Make a GPU segment of each block of codes, and yield them in groups that fit the GPU."""
        n_rows, width = codes.shape
        row_bytes = width + 4  # with its serial
        most_bytes = self._room() // 2
        height = max(min(executor.block_bytes, most_bytes) // row_bytes, LANES)
        group_size = max(most_bytes // (height * row_bytes), 1) if executor.roomy else 1
        group = []
        for block in codes.blocks(0, n_rows, height, transposed=False):
            group.append(self._tables.segment_of(block.values, block.rows.start))
            if len(group) == group_size:
                yield group
                group = []
        if group:
            yield group

    def _room(self) -> int:
        """Give the bytes that a search may take: half of the GPU's free memory, up to a limit."""
        return int(min(_MOST_ROOM, memory.free_bytes(self._space) / 2))

    def _search_in_less_room_if_needed(
        self, task: _Task, queries: Array, filters: HostArray
    ) -> Found:
        """Run a search, and start again with an eighth of the room whenever memory runs out.

        That can happen because others may take some of the memory that was free.
        """
        while True:
            try:
                return self._search(task, queries, filters, _first_list_length(task.k))
            except Exception as error:
                if not is_out_of_memory(error) or task.room <= _LEAST_ROOM:
                    raise
            task = replace(task, room=task.room // 8)

    def _search(self, task: _Task, queries: Array, filters: HostArray, listed: int) -> Found:
        """Find each query's best rows, in batches of queries that fit the task's room.

        For each query, the `listed` rows with the highest bounds are scored exactly. A query for
        which another row might be better is searched again, with a longer list.
        """
        found = Found.nothing(len(filters), task.k)
        in_doubt = np.zeros(len(filters), bool)
        fitting = task.room // 2 // self._bytes_for_a_query(task, listed)
        step = min(max(fitting, 1), _MOST_QUERIES)
        for start in range(0, len(filters), step):
            some = slice(start, min(start + step, len(filters)))
            batch, in_doubt[some] = self._search_batch(
                task, queries[some, :], filters[some], listed
            )
            found.scores[some], found.ranks[some] = batch
        doubtful = np.flatnonzero(in_doubt)
        if len(doubtful):
            queries = neighbours.some_queries(queries, doubtful)
            again = self._search(task, queries, filters[doubtful], _WIDENING * listed)
            found.scores[doubtful], found.ranks[doubtful] = again
        return found

    def _bytes_for_a_query(self, task: _Task, listed: int) -> int:
        """Estimate the memory that each query of a batch takes, however the rows are cut."""
        n_entries = min(LANES * listed, task.n_rows) + 2 * min(listed, task.n_rows)
        filter_bytes = task.n_rows // 8 if task.excluded[0].ndim > 1 else 0
        return (
            self._locator.bytes_for_a_query + cuda_select.SELECTION_BYTES * n_entries + filter_bytes
        )

    def _search_batch(
        self, task: _Task, queries: Array, filters: HostArray, listed: int
    ) -> tuple[Found, HostArray]:
        """Search for one batch of queries, with a short list of `listed` rows for each.

        Returns the hits, and for each query whether a row that was not listed might be better. No
        query is in doubt if every row was scored exactly, as is done for very few queries.
        """
        queries = space_on(self._space.device, Space.of(queries).precision).put(queries)
        located = self._locator.locate(queries, task.n_probed)
        kept_lengths, whole_lengths = located.lengths()
        if not (whole_lengths < self._codec.geometry.longest).all():
            raise OutOfRange

        used, filters = np.unique(filters, return_inverse=True)
        excluded = np.hstack([np.atleast_2d(bits)[used] for bits in task.excluded])
        taken = len(filters) * self._bytes_for_a_query(task, listed)
        room = max(task.room - taken, task.room // 2)
        scan = self._scan_type(self._tables.layers, task.segments, located, excluded, filters, room)
        if len(filters) <= _MOST_SCORED_DIRECTLY or listed >= task.n_rows or not scan.has_bounds:
            best = to_numpy(scan.best_by_score(task.k))
            in_doubt = np.zeros(len(filters), bool)
        else:
            short_lists = scan.best_by_bound(listed)
            best = to_numpy(cuda_select.best(scan.rescored(short_lists), task.k))
            # Every row that is not listed has a lower bound than all of those that are.
            in_doubt = cuda_select.lowest_keys(best) < to_numpy(
                cuda_select.lowest_keys(short_lists)
            )

        scores, ranks = _found(scan.read(best), task)
        # Only the length of a query's coordinates matters here, so one stands for them all.
        scores = self._codec.in_metric(scores, kept_lengths[:, None], whole_lengths)
        return Found(scores, ranks), in_doubt


def _first_list_length(k: int) -> int:
    """Choose how many rows to score exactly at first. It affects the time, and never the hits."""
    return 2 * k + 32


def _found(hits: Hits, task: _Task) -> Found:
    """Convert a GPU scan's hits to a `Found`, with ranks for row numbers, and best first."""
    numbers = hits.numbers.astype(np.int64)
    starts = first_rows(task.segments)
    shifts = np.array(task.offsets) - starts
    places = numbers + shifts[starts.searchsorted(numbers, side="right") - 1]
    scores = np.where(hits.is_vacant, -np.inf, hits.scores).astype(np.float64)
    ranks = np.where(
        hits.is_vacant, scan_tables.NOBODY, hits.serials.astype(np.int64) << 32 | places
    )
    return Found(*neighbours.best_first(scores, ranks, task.k))


@contextmanager
def explaining_lack_of_memory(parts: list[Part]) -> Iterator[None]:
    """Turn a GPU's lack of memory for a search of these parts into an error that gives the fix."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        n_bytes = sum(part.segment.tiles.nbytes + part.segment.serials.nbytes for part in parts)
        reason = str(error).partition("\n")[0]
        raise MemoryError(
            f"The GPU has no room to search this index, whose codes take {n_bytes / 1e6:,.1f} MB "
            f"({reason}). Free some of its memory, or set the index's device to 'cpu'."
        ) from None
