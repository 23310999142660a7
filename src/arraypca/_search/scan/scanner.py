"""Search segments of packed codes: by a compiled scan where one can run, and else by decoding."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._backend import forks, linalg
from ..._backend.cpu import extras, threads
from ..._backend.space import HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from ..._cached import cached_property
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import LOCAL, Executor
from ..._engine.executors.jobs import run_job
from ..codes.codec import Codec
from ..codes.packed import Packed
from ..codes.plain import Plain
from ..store.segment import SLOTS_AT_ONCE, Segment, blank
from . import host_search, neighbours, scan_tables, tiles
from .cuda import cuda_tiles
from .cuda.cuda_search import CudaSearch, explaining_lack_of_memory
from .cuda.cuda_tables import CudaTables
from .found import Choices, Found, Part
from .scan_tables import LEAST_SQUARES, MOST_SCALE, NOBODY, SCALE_UNIT
from .tiled_layer import TiledLayer

# Codes that are in no index, or that are decoded from one, are taken in blocks of so many rows.
_ROWS_AT_ONCE = 2**17
_COST_OF_ARRANGING = 400  # multiplications that take as long as arranging one byte of a code


class Scanner:
    """Makes and searches the segments of one codec, whose codes are packed."""

    def __init__(self, codec: Codec) -> None:
        assert not isinstance(codec.code, Plain)
        self.codec = codec
        self._head = codec.code.layers[0]
        self.n_lists = len(self._head.centroids)
        self.width = codec.code.width
        self._layers = [TiledLayer(layer) for layer in codec.code.layers]
        self._cuda_tables = Memo[Space, CudaTables]()
        self._cuda_searches = Memo[Space, CudaSearch]()

    def __reduce__(self) -> tuple[type, tuple[Codec]]:
        """Pickle only the codec, since every table can be made again from it."""
        return Scanner, (self.codec,)

    def is_compiled_in(self, space: Space) -> bool:
        """Tell whether numba's scan can search in `space`. It takes only codes of one layer."""
        return isinstance(self.codec.code, Packed) and extras.can_compile_for(space)

    def room_for_codes(self, n_rows: int, space: Space) -> Array:
        """Make an empty array for `segment`'s codes, which are to be encoded in `space`."""
        if isinstance(self.codec.code, Packed) and space.has_kernels:
            return cuda_tiles.room_for_codes(n_rows, self.width, space)
        return np.empty((n_rows, self.width), np.uint8)

    def segment(self, codes: Array, first_serial: int) -> tuple[Segment, HostArray]:
        """Sort codes by centroid into the tiles of a new segment, which has no ids yet.

        The rows get serials from `first_serial` on. Returns the segment, which is on the host, and
        for each of its slots the row of `codes` that it holds.
        """
        space = Space.of(codes).float32
        with space.device.active():
            centroids = np.minimum(to_numpy(codes[:, 0]), self.n_lists - 1)
            segment, order = blank(centroids, self.n_lists, self.width)
            segment.serials[:] = first_serial + order
            if space.is_gpu:
                code = self._tables_on(space).layers[0]
                cuda_tiles.fill(
                    code, self._arrangement, codes, order, segment.tiles, segment.scales
                )
            else:
                self._fill_on_host(segment, codes, order)
        return segment, order

    def _fill_on_host(self, segment: Segment, codes: HostArray, order: HostArray) -> None:
        """Write rows `order` of the codes to the segment's tiles, with their scales."""

        def fill(starts: Iterator[int]) -> None:
            for start in starts:
                rows = codes.take(order[start : start + SLOTS_AT_ONCE], axis=0)
                tiles.fill(segment.tiles, start, self._arrangement.for_tiles(rows))
                self._fill_scales(segment, start, rows)

        starts = range(0, len(codes), SLOTS_AT_ONCE)
        workers = threads.useful_threads(codes.size * _COST_OF_ARRANGING, multiplies=False)
        threads.in_parallel(fill, [iter(starts[index::workers]) for index in range(workers)])

    def codes_at(self, segment: Segment, slots: HostArray) -> HostArray:
        """Read the codes in these slots of a segment, one a row, as `encode` gave them."""
        codes = np.empty((len(slots), self.width), np.uint8)
        for start in range(0, len(slots), SLOTS_AT_ONCE):
            rows = tiles.rows_of(segment.tiles, slots[start : start + SLOTS_AT_ONCE])
            codes[start : start + len(rows)] = self._arrangement.as_codes(rows)
        return codes

    def search(
        self,
        queries: Array,
        parts: list[Part],
        k: int,
        probe: float,
        space: Space,
        choices: Choices | None = None,
    ) -> Found:
        """Find each query's best k rows among the `parts`, in the quickest way that `space` has.

        That is the compiled scan, CuPy's kernels, or else decoding the rows. `probe` is the share
        of the lists that each query scans. A query that finds too few rows is searched again with
        four times the share. Without `choices`, the parts must have at least k rows that are not
        excluded. Only a space that has CuPy's kernels takes `choices`, which gives each query its
        own filter.
        """
        if self.is_compiled_in(space):
            found = self._scan(to_numpy(queries), parts, k, probe)
        elif space.has_kernels:
            filters = np.zeros(queries.shape[0], np.int64) if choices is None else choices.filters
            with explaining_lack_of_memory(parts):
                found = self._cuda_search(space).search(queries, parts, filters, k, probe)
        else:
            found = self._decode_and_score(queries, parts, k, probe, space)
        if choices is None:
            is_short = found.ranks[:, -1] == NOBODY
        else:
            is_short = np.count_nonzero(~found.vacant, axis=1) < choices.counts
        short = np.flatnonzero(is_short)
        if len(short):  # The lists that these queries scanned held too few rows.
            queries = neighbours.some_queries(queries, short)
            choices = None if choices is None else choices.of(short)
            again = self.search(queries, parts, k, min(4 * probe, 1), space, choices)
            found.scores[short], found.ranks[short] = again
        return found

    def search_codes(self, queries: HostArray, codes: Dataset, k: int) -> Found:
        """Find each query's best k among codes that are in no index, by the compiled scan.

        Each block of codes is made into a temporary segment. A hit's serial is its row in `codes`.
        """
        blocks = codes.blocks(0, codes.shape[0], _ROWS_AT_ONCE, transposed=False)
        made = (self.segment(to_numpy(block.values), block.rows.start)[0] for block in blocks)
        return self._scan(queries, (Part(segment, segment.removed) for segment in made), k, 1)

    def search_codes_on_gpu(self, queries: Array, codes: Dataset, k: int, space: Space) -> Found:
        """Find each query's best k among dense codes that are in no index, by CuPy's kernels.

        A hit's serial is its row in `codes`.
        """

        def search(executor: Executor, data: Dataset) -> Found:
            return self._cuda_search(space).search_codes(executor, data, queries, k)

        return run_job(search, LOCAL, codes, space)

    def _tables_on(self, space: Space) -> CudaTables:
        """Give the code's tables on the GPU of `space`. They are uploaded on first use."""
        if space not in self._cuda_tables:
            with space.device.active():
                self._cuda_tables[space] = CudaTables(self._layers, space)
        return self._cuda_tables[space]

    def _cuda_search(self, space: Space) -> CudaSearch:
        """Give the `CudaSearch` for the GPU of `space`, which is made on first use."""
        if space not in self._cuda_searches:
            self._cuda_searches[space] = CudaSearch(self.codec, self._tables_on(space), space)
        return self._cuda_searches[space]

    def _scan(self, queries: HostArray, parts: Iterable[Part], k: int, probe: float) -> Found:
        """Find each query's best k rows by the compiled scan, with their scores in the metric."""
        coordinates, lengths = self.codec.geometry.locate_queries(queries)
        scores, ranks = host_search.search(
            self._tables, self._probing(coordinates, probe), parts, k
        )
        return Found(self.codec.in_metric(scores, coordinates, lengths), ranks)

    def _probing(self, coordinates: HostArray, probe: float) -> scan_tables.Queries:
        """Prepare queries for the scan, by multiplying their coordinates with the centroids.

        `probe` is the share of the lists that each query is to scan, which is rounded up to a
        count.
        """
        products = linalg.matmul(coordinates[:, 1:], self._head.centroids.T)
        return scan_tables.Queries(coordinates, products, math.ceil(probe * self.n_lists))

    def _decode_and_score(
        self, queries: Array, parts: list[Part], k: int, probe: float, space: Space
    ) -> Found:
        """Find each query's best k rows by decoding the rows, which works in any array library.

        Each query scans every list that any of the queries probes.
        """
        probed: Any = np.ones(self.n_lists, bool)
        if probe < 1:
            coordinates = self.codec.geometry.locate_queries(to_numpy(queries))[0]
            _, products, n_probed = self._probing(coordinates, probe)
            probed = (products >= np.sort(products, axis=1)[:, -n_probed, None]).any(axis=0)
        scores, ranks = Found.nothing(queries.shape[0], k)
        for segment, excluded, offset in parts:
            wanted = np.repeat(probed, np.diff(segment.starts))
            wanted &= ~tiles.as_flags(excluded, len(wanted))
            for slots, codes in self._codes_of(segment, wanted, space):
                search = partial(
                    self.codec.search, space=space, queries=queries, k=min(k, len(slots))
                )
                new_scores, rows = run_job(search, LOCAL, Dataset(codes), space)
                new_ranks = (
                    segment.serials[slots[rows]].astype(np.int64) << 32 | offset + slots[rows]
                )
                scores, ranks = neighbours.best_first(
                    np.c_[scores, new_scores], np.c_[ranks, new_ranks], k
                )
        return Found(scores, ranks)

    def _codes_of(
        self, segment: Segment, wanted: HostArray, space: Space
    ) -> Iterator[tuple[HostArray, Array]]:
        """Yield the slots that `wanted` flags, with their codes, in blocks and oldest row first.

        A GPU gets one block, and keeps its copy of the segment's codes for later searches.
        """
        if "oldest first" not in segment.memo:
            segment.memo["oldest first"] = np.argsort(segment.serials).astype(np.uint32)
        slots = segment.memo["oldest first"]
        device = space.device
        chosen = np.flatnonzero(wanted[slots])
        if not space.is_gpu:
            for start in range(0, len(chosen), _ROWS_AT_ONCE):
                some = slots[chosen[start : start + _ROWS_AT_ONCE]].astype(np.int64)
                yield some, self.codes_at(segment, some)
        elif len(chosen):
            if device not in segment.memo:
                uploaded = device.from_numpy(self.codes_at(segment, slots))
                device.wait()  # so that any stream may read it
                segment.memo[device] = uploaded
            with device.active():
                codes = segment.memo[device]
                codes = codes if len(chosen) == len(slots) else device.take(codes, chosen)
            yield slots[chosen].astype(np.int64), codes

    def _fill_scales(self, segment: Segment, start: int, codes: HostArray) -> None:
        """Write the scales of these `codes`, which are in the segment from slot `start` on.

        A scale is one over the length of the row's centroid plus its residual. Codes in layers get
        none, since only the compiled scan reads them.
        """
        stop = start + len(codes)
        if self.is_compiled_in(HOST_SINGLE):
            with forks.postponed():
                from .unpack import direction_scales

            direction_scales(self._tables, segment.tiles, start, stop, segment.scales)
        elif isinstance(self.codec.code, Packed):
            # This process has no use for the scales, but one that has numba may load the index.
            squares = np.maximum(self._head.direction_squares(codes), LEAST_SQUARES)
            segment.scales[start:stop] = np.minimum(SCALE_UNIT / squares**0.5 + 0.5, MOST_SCALE)

    @cached_property
    def _tables(self) -> scan_tables.Code:
        return self._layers[0].tables

    @cached_property
    def _arrangement(self) -> tiles.Arrangement:
        return tiles.Arrangement(self._head.header_bits, self._head.bits, self.width)
