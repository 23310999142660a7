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
from .found import Choices, Found, Part, handle_of
from .scan_tables import LEAST_SQUARES, MOST_SCALE, SCALE_UNIT, VACANT
from .tiled_layer import TiledLayer

# Codes that are in no index, or that are decoded from one, are taken in blocks of this many rows.
# That bounds the memory of their copies, and is enough rows to repay the start of a scan.
_ROWS_AT_ONCE = 2**17
_COST_OF_ARRANGING = 400  # multiplications that take as long as arranging one byte of a code
# A query that finds too few rows is searched again with this many times the probe. From one list of
# 256, that reaches them all in four retries, which together scan a third more than the last alone.
_GROWTH_OF_A_PROBE = 4


class Scanner:
    """Makes and searches the segments of one codec, whose codes are packed."""

    def __init__(self, codec: Codec) -> None:
        assert not isinstance(codec.code, Plain)
        self.codec = codec
        self._first_layer = codec.code.layers[0]
        self.n_lists = len(self._first_layer.centroids)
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

    def empty_codes(self, n_rows: int, space: Space) -> Array:
        """Make an empty uint8 array of shape (n_rows, bytes of a code), for new rows' codes.

        `space` is where they will be encoded. The array is on its GPU if that has CuPy, the codes
        have one layer, and there is memory for their tiles too. Otherwise it is NumPy's.
        """
        if isinstance(self.codec.code, Packed) and space.has_kernels:
            return cuda_tiles.empty_codes(n_rows, self.width, space)
        return np.empty((n_rows, self.width), np.uint8)

    def segment(self, codes: Array, first_serial: int) -> tuple[Segment, HostArray]:
        """Sort codes by centroid into the tiles of a new segment, which has no ids yet.

        `codes` is uint8 with a row for each code, on the host or a GPU. Row i gets the serial
        `first_serial + i`, which must be below 2^31. Returns the segment, which is on the host, and
        for each of its slots the number of the row of `codes` that it holds.
        """
        space = Space.of(codes).float32
        with space.device.active():
            centroids = np.minimum(to_numpy(codes[:, 0]), self.n_lists - 1)
            segment, order = blank(centroids, self.n_lists, self.width)
            segment.serials[:] = first_serial + order
            if space.is_gpu:
                first_layer = self._tables_on(space).layers[0]
                cuda_tiles.fill(
                    first_layer, self._arrangement, codes, order, segment.tiles, segment.scales
                )
            else:
                self._fill_on_host(segment, codes, order)
        return segment, order

    def _fill_on_host(self, segment: Segment, codes: HostArray, order: HostArray) -> None:
        """Fill in a new segment's tiles and scales, so that slot s holds `codes[order[s]]`.

        Several threads share the work if there is enough.
        """

        def fill(starts: Iterator[int]) -> None:
            for start in starts:
                rows = codes.take(order[start : start + SLOTS_AT_ONCE], axis=0)
                tiles.fill(segment.tiles, start, self._arrangement.for_tiles(rows))
                self._fill_scales(segment, start, rows)

        starts = range(0, len(codes), SLOTS_AT_ONCE)
        workers = threads.useful_threads(codes.size * _COST_OF_ARRANGING, multiplies=False)
        threads.in_parallel(fill, [iter(starts[index::workers]) for index in range(workers)])

    def codes_at(self, segment: Segment, slots: HostArray) -> HostArray:
        """Read the codes in these slots of a segment, as uint8 with a row for each slot.

        Their bits are put back from a tile's order into that in which they were encoded.
        """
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

        That is the compiled scan, CuPy's kernels, or else decoding the rows. `queries` has a row
        for each query, in the input's columns. The scores are cosines, inner products or negated
        squared distances. `probe` is the share of the lists that each query scans. A query that
        finds too few rows is searched again with four times the share, until it has enough. If it
        has too few even from all the lists, a RuntimeError is raised. A query that is not finite,
        or is too long, is an error too.

        So without `choices`, the parts must have at least k rows that are not excluded. `choices`
        gives each query its own filter, and how many rows it must find. It must be None unless
        `space` has CuPy's kernels. There must be at least one query, and k must be at least 1.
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
            is_short = found.handles[:, -1] == VACANT
        else:
            is_short = np.count_nonzero(~found.vacant, axis=1) < choices.counts
        short = np.flatnonzero(is_short)
        if len(short):  # The lists that these queries scanned held too few rows.
            if probe >= 1:  # No list is left to add, and a vacancy must not pass for a hit.
                raise RuntimeError(
                    f"A search of every list found too few rows for k={k}. The index may be "
                    "damaged: build it again."
                )
            queries = neighbours.some_queries(queries, short)
            choices = None if choices is None else choices.of(short)
            wider = min(_GROWTH_OF_A_PROBE * probe, 1)
            again = self.search(queries, parts, k, wider, space, choices)
            found.scores[short], found.handles[short] = again
        return found

    def search_codes(self, queries: HostArray, codes: Dataset, k: int) -> Found:
        """Find each query's best k among codes that are in no index, by the compiled scan.

        `queries` has the input's columns, and `codes` has a packed code in each row. Each block of
        codes is made into a temporary segment, and all its lists are scanned. The scores are
        cosines, inner products or negated squared distances. A hit's serial is its row in `codes`,
        and its place means nothing. There must be at least one query, and at least k codes.
        """
        blocks = codes.blocks(0, codes.shape[0], _ROWS_AT_ONCE, transposed=False)
        made = (self.segment(to_numpy(block.values), block.rows.start)[0] for block in blocks)
        return self._scan(queries, (Part(segment, segment.removed) for segment in made), k, 1)

    def search_codes_on_gpu(self, queries: Array, codes: Dataset, k: int, space: Space) -> Found:
        """Find each query's best k among dense codes that are in no index, by CuPy's kernels.

        `queries` has the input's columns, and `space` names the GPU. The result is on the host. Its
        scores are cosines, inner products or negated squared distances, and a hit's serial is its
        row in `codes`. Its place means nothing.
        """

        def search(executor: Executor, data: Dataset) -> Found:
            return self._cuda_search(space).search_codes(executor, data, queries, k)

        return run_job(search, LOCAL, codes, space)

    def _tables_on(self, space: Space) -> CudaTables:
        """Give every layer's decoding tables on the GPU of `space`, uploading them on first use."""
        if space not in self._cuda_tables:
            with space.device.active():
                self._cuda_tables[space] = CudaTables(self._layers, space)
        return self._cuda_tables[space]

    def _cuda_search(self, space: Space) -> CudaSearch:
        """Give the object that searches these codes on the GPU of `space`, made on first use."""
        if space not in self._cuda_searches:
            self._cuda_searches[space] = CudaSearch(self.codec, self._tables_on(space), space)
        return self._cuda_searches[space]

    def _scan(self, queries: HostArray, parts: Iterable[Part], k: int, probe: float) -> Found:
        """Find each query's best k rows among the `parts`, by the compiled scan, with no retry.

        `queries` has the input's columns. The scores are cosines, inner products or negated squared
        distances. Each query scans the share `probe` of the lists. If those have fewer than k rows,
        its results end in a score of -inf and the handle `VACANT`.
        """
        coordinates, lengths = self.codec.geometry.locate_queries(queries)
        scores, handles = host_search.search(
            self._tables, self._probing(coordinates, probe), parts, k
        )
        return Found(self.codec.in_metric(scores, coordinates, lengths), handles)

    def _probing(self, coordinates: HostArray, probe: float) -> scan_tables.Queries:
        """Bundle the queries' `coordinates` with what decides which lists they scan.

        That is the product of each query's coordinates after the first with each centroid, and how
        many lists to scan: the share `probe` of them, rounded up.
        """
        products = linalg.matmul(coordinates[:, 1:], self._first_layer.centroids.T)
        return scan_tables.Queries(coordinates, products, math.ceil(probe * self.n_lists))

    def _decode_and_score(
        self, queries: Array, parts: list[Part], k: int, probe: float, space: Space
    ) -> Found:
        """Find each query's best k rows by decoding the rows, which works in any array library.

        `queries` has the input's columns. Each query probes the share `probe` of the lists, those
        whose centroids have the highest products with it, but scans every list that any query
        probes. The scores are computed in `space`, and are cosines, inner products or negated
        squared distances. If too few rows are scanned, the results end in a score of -inf and the
        handle `VACANT`.
        """
        probed: Any = np.ones(self.n_lists, bool)
        if probe < 1:
            coordinates = self.codec.geometry.locate_queries(to_numpy(queries))[0]
            _, products, n_probed = self._probing(coordinates, probe)
            probed = (products >= np.sort(products, axis=1)[:, -n_probed, None]).any(axis=0)
        scores, handles = Found.nothing(queries.shape[0], k)
        for segment, excluded, offset in parts:
            wanted = np.repeat(probed, np.diff(segment.starts))
            wanted &= ~tiles.as_flags(excluded, len(wanted))
            for slots, codes in self._codes_of(segment, wanted, space):
                search = partial(
                    self.codec.search, space=space, queries=queries, k=min(k, len(slots))
                )
                new_scores, rows = run_job(search, LOCAL, Dataset(codes), space)
                hits = slots[rows]
                new_handles = handle_of(segment.serials[hits].astype(np.int64), offset + hits)
                scores, handles = neighbours.best_first(
                    np.c_[scores, new_scores], np.c_[handles, new_handles], k
                )
        return Found(scores, handles)

    def _codes_of(
        self, segment: Segment, wanted: HostArray, space: Space
    ) -> Iterator[tuple[HostArray, Array]]:
        """Yield `(slots, codes)` for blocks of a segment's wanted rows, oldest row first.

        `wanted` has a bool for each slot. `slots` is NumPy int64, and `codes` has a uint8 row for
        each, as it was encoded. The codes are NumPy's unless `space` is on a GPU. A GPU gets one
        block, and keeps its copy of all the segment's codes for later searches.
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
        """Write `segment.scales` for these `codes`, which its tiles hold from slot `start` on.

        A scale is one over the length of the row's centroid plus its residual. `codes` has the rows
        as they were encoded. Codes in layers get no scales, since only the compiled scan reads
        them.
        """
        stop = start + len(codes)
        if self.is_compiled_in(HOST_SINGLE):
            with forks.postponed():
                from .unpack import direction_scales

            direction_scales(self._tables, segment.tiles, start, stop, segment.scales)
        elif isinstance(self.codec.code, Packed):
            # This process has no use for the scales, but one that has numba may load the index.
            squares = np.maximum(self._first_layer.direction_squares(codes), LEAST_SQUARES)
            segment.scales[start:stop] = np.minimum(SCALE_UNIT / squares**0.5 + 0.5, MOST_SCALE)

    @cached_property
    def _tables(self) -> scan_tables.LayerTables:
        """The compiled scan's tables, which are those of the first layer."""
        return self._layers[0].tables

    @cached_property
    def _arrangement(self) -> tiles.Arrangement:
        """The permutation of bits between a whole code and a row of a segment's tiles.

        It moves only the first layer's bits. Unlike that layer's own arrangement, it spans the
        bytes of the later layers too, which it copies as they are.
        """
        return tiles.Arrangement(self._first_layer.header_bits, self._first_layer.bits, self.width)
