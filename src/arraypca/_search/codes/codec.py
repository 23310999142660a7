"""A geometry and a code, as kernels for whole datasets."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..._backend import memory
from ..._backend.space import HOST, Array, HostArray, Memo, Space, to_numpy
from ..._engine.datasets import Dataset
from ..._engine.executors.executor import Executor
from ..._engine.executors.finite import finite_range, finite_rows
from ..._engine.kernels.kernel import CODING, Block, BlockFunction, RowMap
from ..._engine.kernels.rows import checksum
from ..._engine.kernels.standardize import densified, standardize
from ..._engine.statistics.standardizer import AS_STORED
from ..scan import neighbours
from . import layered, plain
from .cuda_encoder import CudaEncoder
from .geometry import Geometry, OutOfRange, directions_of, divided, lengths_of
from .layered import Layered
from .packed import Packed
from .plain import Plain

_SAMPLED_CELLS, _MOST_CELLS = 2**24, 2**26
_MOST_FRESH = 4096
_ERROR_OF_A_COPY = 0.05**2  # a row that was stored in int8 is off by less than 5%
_ROUNDING_OF_A_COPY = 2**-8  # in bfloat16
_CLEARLY_WORSE = 1.5  # at the fewest bits a code's error nears 1, and that of another row 2
_WIDEST_COMPLETED = 4096  # columns, whose components then take 64 MB


def sample_size(n_features: int) -> int:
    """8,192 to 65,536 rows, but fewer where they are so wide that those would fill the memory."""
    return min(max(_SAMPLED_CELLS // n_features, 8192), 2**16, max(_MOST_CELLS // n_features, 64))


def sample(
    rows: Dataset, count: int, seed: int = 0, space: Space = HOST
) -> tuple[Array, HostArray]:
    """Draw at most `count` rows in random order, and give them with their indices.

    The rows are put in `space` if that is on a GPU. Otherwise they are NumPy's.
    """
    rng, n = np.random.default_rng(seed), rows.shape[0]
    if not memory.fits(needed := 32 * min(count, n) * rows.shape[1]):
        raise MemoryError(
            f"A sample of {min(count, n):,} rows needs about {needed / 1e9:,.1f} GB, which is not "
            "free. Ask for fewer components, or reduce the rows with PCA first."
        )
    chosen = np.sort(rng.choice(n, min(count, n), replace=False, shuffle=False))
    order = rng.permutation(len(chosen))
    if not space.is_gpu:
        return finite_rows(rows, chosen)[order], chosen[order]
    with rows.device.active():
        values = space.put(rows.take_as_stored(chosen))
    if not space.xp.all(space.xp.isfinite(values)):
        finite_rows(rows, chosen)  # whose error says where
    return space.device.take(values, order), chosen[order]


@dataclass(frozen=True)
class Codec:
    geometry: Geometry
    code: Plain | Packed | Layered
    error: float = 0.0
    """What `error_of` gave for the fit's rows."""
    memo: Memo[str, str] = field(default_factory=Memo, init=False, repr=False)
    """For its hash."""
    _cuda_encoders: Memo[Space, CudaEncoder] = field(default_factory=Memo, init=False, repr=False)

    @staticmethod
    def fit_plain(rows: Array, metric: str, width: int, dtype: str, space: Space) -> "Codec":
        """Fit plain vectors. Components are found in `space`, and the rest where `rows` are."""
        count = plain.components_for(width, rows.shape[1], metric)
        geometry = Geometry.fit(rows, metric, count, space)
        codec = Codec(geometry, Plain.fit(geometry, rows[: 2 * _MOST_FRESH], width, dtype))
        return replace(codec, error=codec.error_of(rows[:_MOST_FRESH]))

    @staticmethod
    def fit_packed(rows: Array, metric: str, n_bytes: int, space: Space) -> "Codec":
        """Fit packed codes. Components are found in `space`, and the rest where `rows` are."""
        home = Space.of(rows)
        # Later rows will leave the span of so few, and those that are held out show by how much.
        is_short = len(rows) * 7 // 8 < rows.shape[1] <= _WIDEST_COMPLETED
        held = min(len(rows) // 8, _MOST_FRESH) if len(rows) >= 128 or is_short else 0
        fresh, fitted = rows[: held or None], rows[held:]
        geometry = Geometry.fit(fitted, metric, min(fitted.shape), space)
        geometry = geometry.completed(home) if is_short else geometry
        located = geometry.locate_many(fitted, home)
        code = layered.fit(metric, n_bytes, located, geometry.locate_many(fresh, home))
        codec = Codec(geometry, code)
        return replace(codec, error=codec.error_of(fresh[:512]))

    def error_of(self, rows: Array) -> float:
        """Encode some rows, and give the mean of their `errors`."""
        space = Space.of(rows).float64
        rows = space.put(rows)
        return float(
            np.mean(self.errors(rows, self.code.encode(*self.geometry.locate(rows, space))))
        )

    def errors(self, rows: Array, codes: Array) -> HostArray:
        """Give each row's squared distance from its decoded code, over its squared length."""
        geometry = self.geometry
        space = Space.of(rows).float64
        rows = space.put(rows)
        restored = geometry.restorer(space)(space.put(self.code.decode(space.float32.put(codes))))
        if geometry.metric == "cosine":
            return to_numpy(lengths_of(directions_of(rows, space) - restored)) ** 2
        errors = to_numpy(lengths_of(rows - restored))
        lengths = to_numpy(lengths_of(rows - space.put(geometry.mean * geometry.unit)))
        shares: HostArray = errors / np.where(lengths, lengths, np.inf)
        return shares**2

    def are_other_rows(self, rows: HostArray, codes: HostArray) -> HostArray:
        """Tell for each row whether its code was made from another row, which differs clearly."""
        # Errors are relative to the distance from the mean, but rounding is to that from zero.
        from_mean = lengths_of(HOST.put(rows) - self.geometry.mean * self.geometry.unit)
        rounding = _ROUNDING_OF_A_COPY * divided(lengths_of(HOST.put(rows))[:, None], from_mean)
        allowed = _ERROR_OF_A_COPY + rounding[:, 0] ** 2
        excess = (self.errors(rows, codes) - allowed) / _CLEARLY_WORSE
        are_suspect = excess > self.error
        if not are_suspect.any():
            return are_suspect
        # A row that is unlike those of the fit is far from its own code too.
        own_codes = self.code.encode(*self.geometry.locate(rows))
        return are_suspect & (excess > self.errors(rows, own_codes))

    def encoder(self, compiled: bool) -> RowMap:
        """From rows to their codes. With `compiled`, the work repays loading numba."""
        code = self.code
        if isinstance(code, Plain):
            return self._row_map(code.encode, code.width, code.dtype)
        portable = self._row_map(partial(code.encode, compiled=compiled), code.width, code.dtype)

        def on_cuda(space: Space) -> CudaEncoder:
            if space not in self._cuda_encoders:
                self._cuda_encoders[space] = CudaEncoder(self.geometry, code, self.error, space)
            return self._cuda_encoders[space]

        def bind(space: Space) -> BlockFunction:
            if space.has_kernels:
                return on_cuda(space).for_one_pass()
            return portable.bind(space)

        def at_once(space: Space, block: Block, codes: Array) -> bool:
            return on_cuda(space).at_once(block, codes)

        return replace(portable, bind=bind, at_once=at_once)

    @property
    def query_encoder(self) -> RowMap:
        """From queries to what is compared with plain vectors, or else to their coordinates."""
        if isinstance(self.code, Plain):
            return self._row_map(self._encode_queries, self.code.width, self.code.dtype)
        return self._row_map(self._encode_queries, len(self.geometry.components), "float32")

    @property
    def decoder(self) -> RowMap:
        """From codes to float32 rows."""

        def bind(space: Space) -> BlockFunction:
            restore = self.geometry.restorer(single := space.float32)

            def decode(block: Block, out: Array | None) -> Array:
                codes = standardize(block, AS_STORED, single)
                block.scratch["check"] = checksum(codes, single)
                return restore(self.code.decode(codes))

            return decode

        width = len(self.geometry.mean)
        cost = 8 * width  # a byte can stand for as many as eight coordinates
        return RowMap(bind, width, CODING, cost=cost, dtype="float32")

    def search(
        self, executor: Executor, codes: Dataset, space: Space, queries: Array, k: int
    ) -> tuple[HostArray, HostArray]:
        """The metric between each query and its best k decoded rows, higher when better."""
        coordinates, lengths = self.geometry.locate(queries, space)
        if isinstance(self.code, Layered):  # whose rows may differ by less than float32 can score
            space = space.ladder[-1]
            coordinates = space.put(coordinates)
        try:
            score = self.code.scorer(coordinates)
            found = neighbours.scan(executor, codes, AS_STORED, space, score, coordinates.shape, k)
        except OutOfRange:
            finite_range(executor, codes, space.float64)
            raise
        scores, rows = HOST.put(found[0]), to_numpy(found[1]).astype(np.int64)
        return self.in_metric(scores, coordinates, lengths), rows

    def in_metric(self, scores: HostArray, coordinates: Array, lengths: Array) -> HostArray:
        """A scan's scores in the input's units, for the queries that are located there."""
        if self.geometry.metric == "l2":
            # float32 rounds a length by more than the distance between close rows.
            kept: HostArray = lengths_of(HOST.put(coordinates))
            whole: HostArray = HOST.put(lengths)
            squares = np.where(whole - kept > 1e-5 * whole, whole, kept) ** 2
            scores = np.minimum(2 * scores - squares[:, None], 0)
        return scores if self.geometry.metric == "cosine" else scores * self.geometry.unit**2

    def _encode_queries(self, coordinates: Array, lengths: Array) -> Array:
        return self.code.encode_queries(coordinates)

    def _row_map(self, finish: Callable[[Array, Array], Array], width: int, dtype: str) -> RowMap:
        """The kernel that locates each row, and gives `finish` its coordinates and its length."""

        def bind(space: Space) -> BlockFunction:
            standardizer, locate = self.geometry.standardizer(space), self.geometry.locator(space)

            def encode(block: Block, out: Array | None) -> Array:
                block = densified(block)
                coordinates, lengths, block.scratch["check"] = locate(
                    standardize(block, standardizer, space), block.values
                )
                return finish(coordinates, lengths)

            return encode

        cost = len(self.geometry.components)
        return RowMap(bind, width, CODING, cost, overflow=OutOfRange, dtype=dtype)
