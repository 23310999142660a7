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
from .cuda_scan import CudaScan, CudaSegment, Hits, first_scan_slots
from .cuda_tables import CudaTables

# Up to this many queries each decode and score every row, and more use products in float16.
# A kernel like ours decoded a million rows of 768 in under 1.7 ms on an H100. Writing them in
# float16 and reading them again moves 3 GB, in 1.1 ms. So products take about 2.8 ms, against 3.4
# for two queries directly and 5.1 for three. Products also take about twice the launches, whose
# cost does not shrink with the index, so two queries are judged too close to gain. That is an
# estimate: the two ways were not timed against each other.
_MOST_SCORED_DIRECTLY = 2
# A short list that left a doubt is made this many times as long. Each try bounds every row again,
# so a small factor takes many passes, while a large one scores many rows exactly for nothing.
_WIDENING = 8
# A first short list has twice k rows, and this many more. The rows beyond k are for those that come
# within a bound's margin of the k-th score. Fewer would send more queries to a second try, and more
# would each be decoded for every query. The hits are the same either way.
_SPARE_LISTED_ROWS = 32
_MOST_ROOM = 2**32  # bytes, so that no matrix for cuBLAS has 2^31 cells
# A search that runs out of memory with this few bytes is not tried again. That is about one tile of
# 1,024 coordinates in float16, and a scan takes no less than a tile.
_LEAST_ROOM = 2**17
# After a lack of memory the room is divided by this. Each try starts the search again, and this
# factor goes from the most room to the least in five.
_SHRINKING = 8
# The most queries in a batch. Each batch decodes every row again, but a larger one leaves less room
# for rows. For a million rows, a prototype on an H100 took 1.7 ms for one query and 7.1 ms for
# 1,000. So with four times as many, the decoding is a small part of a batch's time.
_MOST_QUERIES = 4096


@dataclass(frozen=True)
class _Task:
    """What all the queries of one search have in common."""

    segments: list[CudaSegment]
    """The segments to scan. There must be at least one, and at least one row in them."""
    excluded: list[HostArray]
    """For each segment, a bit for each row to skip, as uint64 of (tiles,) or (filters, tiles)."""
    offsets: list[int]
    """For each segment, the place of its first slot."""
    k: int
    n_probed: int
    """How many of the centroids' lists each query scans."""
    room: int
    """The bytes that the search may take: up to half for its queries, and the rest for rows."""

    @property
    def n_slots(self) -> int:
        """How many slots the tiles of all the segments have, counting their empty lanes."""
        return LANES * sum(len(segment.tiles) for segment in self.segments)


class CudaSearch:
    """Searches one codec's packed codes, in an index or not, on the GPU that has its `tables`."""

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
        self, queries: Array, parts: list[Part], filter_of_query: HostArray, k: int, probe: float
    ) -> Found:
        """Find each query's best k rows among the `parts`, in the share `probe` of the lists.

        `queries` has the input's columns, and may be on the host. `filter_of_query` has an integer
        for each query: the row of the parts' `excluded` bits that applies to it, or 0 if they have
        only one. The parts must have at least one row.

        The result is on the host, best first, and is vacant where a query found too few rows. Its
        scores are cosines, inner products or negated squared distances. The GPU need not be
        current. Raises `OutOfRange` if a query is not finite, or is too long for float32.
        """
        n_probed = math.ceil(probe * self._n_lists)
        excluded = [part.excluded for part in parts]
        offsets = [part.offset for part in parts]
        with self._space.device.active():
            segments = [self._tables.copy_of(part.segment) for part in parts]
            task = _Task(segments, excluded, offsets, k, n_probed, self._room())
            return self._search_in_less_room_if_needed(task, queries, filter_of_query)

    def search_codes(self, executor: Executor, codes: Dataset, queries: Array, k: int) -> Found:
        """Find each query's best k among packed codes that are in no index, scanning every list.

        `codes` is dense, with a code in each row, and `queries` has the input's columns. The
        `executor` only says how much of the codes to hold on the GPU at once. The result is on the
        host, best first, with cosines, inner products or negated squared distances. A hit's serial
        is its row in `codes`, and its place means nothing.

        The caller must have made the GPU current, as `run_job` does. Raises `OutOfRange` if a query
        is not finite, or is too long for float32.
        """
        filter_of_query = np.zeros(queries.shape[0], np.int64)
        found = Found.nothing(len(filter_of_query), k)
        for segments in self._groups_of_segments(executor, codes):
            excluded = [np.zeros(len(segment.tiles), np.uint64) for segment in segments]
            task = _Task(segments, excluded, [0] * len(segments), k, self._n_lists, self._room())
            more = self._search_in_less_room_if_needed(task, queries, filter_of_query)
            scores = np.hstack([found.scores, more.scores])
            found = Found(
                *neighbours.best_first(scores, np.hstack([found.handles, more.handles]), k)
            )
            segments.clear()  # before the next group takes its memory
        return found

    def _groups_of_segments(
        self, executor: Executor, codes: Dataset
    ) -> Iterator[list[CudaSegment]]:
        """Arrange each block of `codes` into a temporary segment on the GPU, and yield groups.

        Each group is to be searched at once, and takes up to half of the bytes that a search may
        take. The `executor` limits a block's size. Once the GPU has run out of memory under it,
        each group has just one segment. A row's serial is its row in `codes`.
        """
        n_rows, code_bytes = codes.shape
        row_bytes = code_bytes + 4  # with its uint32 serial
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
        self, task: _Task, queries: Array, filter_of_query: HostArray
    ) -> Found:
        """Find each query's best `task.k` rows, starting again whenever the GPU's memory runs out.

        That can happen because others may take some of the memory that was free. Each new try may
        use an eighth of the bytes (`task.room`) of the last. If one with 128 KB or less fails, its
        error is raised. `filter_of_query` has an integer for each query: the row of the task's
        `excluded` bits that applies to it.
        """
        while True:
            try:
                return self._search(task, queries, filter_of_query, _first_list_length(task.k))
            except Exception as error:
                if not is_out_of_memory(error) or task.room <= _LEAST_ROOM:
                    raise
            task = replace(task, room=task.room // _SHRINKING)

    def _search(
        self, task: _Task, queries: Array, filter_of_query: HostArray, n_listed: int
    ) -> Found:
        """Find each query's best `task.k` rows, in batches of queries that fit the task's memory.

        `filter_of_query` has an integer for each query: the row of the task's `excluded` bits that
        applies to it. The result is on the host, best first, and has the metric's scores.

        Each query has a short list of the `n_listed` rows with the highest bounds, which are scored
        exactly. If another row might still be better, the query is searched again with a list eight
        times as long. Every row is scored exactly instead if the batch has only one or two queries,
        if the code has several layers or one coordinate, or if the list would hold all the rows.
        """
        found = Found.nothing(len(filter_of_query), task.k)
        in_doubt = np.zeros(len(filter_of_query), bool)
        fitting = task.room // 2 // self._bytes_for_a_query(task, n_listed)
        step = min(max(fitting, 1), _MOST_QUERIES)
        for start in range(0, len(filter_of_query), step):
            some = slice(start, min(start + step, len(filter_of_query)))
            batch, in_doubt[some] = self._search_batch(
                task, queries[some, :], filter_of_query[some], n_listed
            )
            found.scores[some], found.handles[some] = batch
        doubtful = np.flatnonzero(in_doubt)
        if len(doubtful):
            queries = neighbours.some_queries(queries, doubtful)
            again = self._search(task, queries, filter_of_query[doubtful], _WIDENING * n_listed)
            found.scores[doubtful], found.handles[doubtful] = again
        return found

    def _bytes_for_a_query(self, task: _Task, n_listed: int) -> int:
        """Estimate the bytes of GPU memory that each query of a batch takes.

        That is for its coordinates, for choosing and scoring a short list of `n_listed` rows, and
        for its filter's bits if the queries have filters of their own. It leaves out the decoded
        rows and their products with the query.
        """
        in_best_tiles = min(LANES * n_listed, task.n_slots)
        in_short_list = min(n_listed, task.n_slots)
        # The short list is held twice: with bounds, and with exact scores.
        n_entries = in_best_tiles + 2 * in_short_list
        filter_bytes = task.n_slots // 8 if task.excluded[0].ndim > 1 else 0
        return (
            self._locator.bytes_for_a_query + cuda_select.SELECTION_BYTES * n_entries + filter_bytes
        )

    def _search_batch(
        self, task: _Task, queries: Array, filter_of_query: HostArray, n_listed: int
    ) -> tuple[Found, HostArray]:
        """Find the best `task.k` rows for one batch of queries, in one pass over the rows.

        `queries` has the input's columns, and may be on the host. `filter_of_query` has an integer
        for each query: the row of the task's `excluded` bits that applies to it. Only each query's
        `n_listed` rows with the highest bounds are scored exactly. But all rows are if there are
        only one or two queries, if the code has several layers or one coordinate, or if there are
        no more slots than `n_listed`.

        Returns the hits, best first and with the metric's scores, and a bool for each query:
        whether a row that was not scored exactly might be better than its last hit. Raises
        `OutOfRange` if a query is not finite, or is too long for float32.
        """
        n_queries = len(filter_of_query)
        # Upload the queries if they are elsewhere, as one of the two types that the kernels read.
        queries = space_on(self._space.device, Space.of(queries).precision).put(queries)
        located = self._locator.locate(queries, task.n_probed)
        kept_lengths, whole_lengths = located.lengths()
        if not (whole_lengths < self._codec.geometry.longest).all():
            raise OutOfRange

        # Only the filters that this batch uses are uploaded, so they are numbered afresh.
        used, used_of_query = np.unique(filter_of_query, return_inverse=True)
        excluded = np.hstack([np.atleast_2d(bits)[used] for bits in task.excluded])
        bytes_of_queries = n_queries * self._bytes_for_a_query(task, n_listed)
        # A batch fits in half of the room, unless one query needs more. Rows get half even then.
        room = max(task.room - bytes_of_queries, task.room // 2)
        scan = self._scan_type(
            self._tables.layers, task.segments, located, excluded, used_of_query, room
        )
        if n_queries <= _MOST_SCORED_DIRECTLY or n_listed >= task.n_slots or not scan.has_bounds:
            best = to_numpy(scan.best_by_score(task.k))
            in_doubt = np.zeros(n_queries, bool)
        else:
            short_lists = scan.best_by_bound(n_listed)
            best = to_numpy(cuda_select.best(scan.rescored(short_lists), task.k))
            # A row outside a short list has a lower bound than any within it. So it can beat the
            # k-th hit only if that hit's score is below the list's lowest bound.
            in_doubt = cuda_select.lowest_keys(best) < to_numpy(
                cuda_select.lowest_keys(short_lists)
            )

        scores, handles = _found(scan.read(best), task)
        # `in_metric` takes only the length of each query's coordinates. So it is given that length
        # as a single coordinate, which saves downloading the real ones.
        scores = self._codec.in_metric(scores, kept_lengths[:, None], whole_lengths)
        return Found(scores, handles), in_doubt


def _first_list_length(k: int) -> int:
    """Choose the length of a query's first short list, for k hits. It affects only the time."""
    return 2 * k + _SPARE_LISTED_ROWS


def _found(hits: Hits, task: _Task) -> Found:
    """Turn a GPU scan's unordered hits into each query's `task.k` scores and handles, best first.

    A hit names its row by a scan slot, which counts through the whole tiles of `task.segments`.
    That is converted to the row's place, and joined with its serial into a handle. The scores are
    only widened to float64. A vacant hit gets the score -inf and the handle `VACANT`.
    """
    scan_slots = hits.scan_slots.astype(np.int64)
    starts = first_scan_slots(task.segments)
    shifts = np.array(task.offsets) - starts
    places = scan_slots + shifts[starts.searchsorted(scan_slots, side="right") - 1]
    scores = np.where(hits.is_vacant, -np.inf, hits.scores).astype(np.float64)
    handles = np.where(
        hits.is_vacant, scan_tables.VACANT, hits.serials.astype(np.int64) << 32 | places
    )
    return Found(*neighbours.best_first(scores, handles, task.k))


@contextmanager
def explaining_lack_of_memory(parts: list[Part]) -> Iterator[None]:
    """Within this context, turn a GPU's lack of memory into a `MemoryError` that gives the fix.

    The message says how much the codes of the searched `parts` take. Other errors pass unchanged.
    """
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
