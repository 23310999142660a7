"""The `Codec`: a fitted geometry and a code, with kernels that encode and decode whole datasets.

The geometry turns rows into principal coordinates, which is called *locating* them. `Codec.code`,
the fitted scheme, then turns those coordinates into the rows' `codes`: plain vectors, which a
database can compare, or packed bytes.
"""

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

# A larger sample fits the components and the centroids better, but takes more time and memory.
_SAMPLED_CELLS = 2**24  # the cells that a fit's sample aims for: 64 MB of float32
_MOST_CELLS = 2**26  # the most cells in a sample, unless that would leave under 64 rows
# The memory that is allowed for each cell of a sample: four float64 copies, as a fit makes several.
_BYTES_A_SAMPLED_CELL = 32

# The most rows that are held out of a fit of packed codes. They give each coordinate's spread, and
# this many Gaussian values give it to about 1%.
_MOST_HELD_OUT = 4096
# A sample is split from this many rows on, when the eighth that is held out has 16 of them. Fewer
# would give too rough a spread, so a smaller sample measures it on the fitted rows. But one with
# fewer rows than columns is split from 8 rows on. Its fitted rows have no spread at all outside
# their own span, so even one other row is a better guide.
_FEWEST_TO_SPLIT = 128
# These steps need only a quantile or a mean, so they stop at so many rows to save time.
_ROWS_FOR_PLAIN_SCALE = 8192
_ROWS_FOR_PLAIN_ERROR = 4096
_ROWS_FOR_PACKED_ERROR = 512  # fewer, since packed codes are slower to make

# A query has more length than its coordinates hold only if the excess is above this share, which is
# about 80 times float32's epsilon. Less may be the rounding of either length.
_LENGTH_ROUNDING = 1e-5
# The relative squared error allowed to a copy of a row. One stored in int8 is off by under 5%.
_ERROR_OF_A_COPY = 0.05**2
# The relative rounding of a copy of a row that was stored in bfloat16.
_ROUNDING_OF_A_COPY = 2**-8
# A row is not its code's own if its error is this many times the expected one. At the fewest bits,
# the error of a code's own row nears 1, and that of another row 2.
_CLEARLY_WORSE = 1.5
# Components are completed to a full basis for up to this many columns, where they take 64 MB.
_WIDEST_COMPLETED = 4096


def sample_size(n_features: int) -> int:
    """Choose how many rows a fit samples, for rows of `n_features` columns.

    The count is 8,192 to 65,536, or fewer where the rows are so wide that they would fill the
    memory.
    """
    wanted = min(max(_SAMPLED_CELLS // n_features, 8192), 2**16)
    affordable = max(_MOST_CELLS // n_features, 64)
    return min(wanted, affordable)


def sample(
    rows: Dataset, count: int, seed: int = 0, space: Space = HOST
) -> tuple[Array, HostArray]:
    """Draw at most `count` distinct rows in random order, and give them and their row numbers.

    The rows are dense, and are put in `space` if that is on a GPU. Otherwise they are NumPy's. A
    NaN or an infinity among them raises an error, and so does a sample that would not fit in
    memory.
    """
    rng = np.random.default_rng(seed)
    n = rows.shape[0]
    needed = _BYTES_A_SAMPLED_CELL * min(count, n) * rows.shape[1]
    if not memory.fits(needed):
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
    """A fitted model: a `geometry` from rows to coordinates, and a scheme that stores those."""

    geometry: Geometry
    code: Plain | Packed | Layered
    """The fitted scheme that turns coordinates into each row's own code, and back."""
    error: float = 0.0
    """The mean relative squared error of some rows of the fit's sample, from `error_of`."""
    memo: Memo[str, str] = field(default_factory=Memo, init=False, repr=False)
    """A cache for the codec's hash, which `search_schema.hash_of` fills."""
    _cuda_encoders: Memo[Space, CudaEncoder] = field(default_factory=Memo, init=False, repr=False)

    @staticmethod
    def fit_plain(rows: Array, metric: str, width: int, dtype: str, space: Space) -> "Codec":
        """Fit a codec to sampled `rows`, to reduce rows to vectors of `width` columns of `dtype`.

        The components are found in `space`. All other work is done on the device that holds `rows`.
        """
        count = plain.components_for(width, rows.shape[1], metric)
        geometry = Geometry.fit(rows, metric, count, space)
        codec = Codec(geometry, Plain.fit(geometry, rows[:_ROWS_FOR_PLAIN_SCALE], width, dtype))
        return replace(codec, error=codec.error_of(rows[:_ROWS_FOR_PLAIN_ERROR]))

    @staticmethod
    def fit_packed(rows: Array, metric: str, n_bytes: int, space: Space) -> "Codec":
        """Fit a codec that makes packed codes of at most `n_bytes` a row, given sampled `rows`.

        The components are found in `space`. All other work is done on the device that holds `rows`.
        The rows must be in random order, as several steps take only the first few. Up to the first
        eighth are held out, to show how later rows will spread and to measure `error`. If there are
        too few to hold any out, the fitted rows stand in for them.
        """
        sample_space = Space.of(rows)
        # With fewer fitted rows than columns, later rows will leave their span. The basis is then
        # completed, and the rows that are held out show how far they leave it.
        fewest_fitted = len(rows) * 7 // 8
        is_short = fewest_fitted < rows.shape[1] and rows.shape[1] <= _WIDEST_COMPLETED
        is_split = len(rows) >= _FEWEST_TO_SPLIT or is_short
        n_held_out = min(len(rows) // 8, _MOST_HELD_OUT) if is_split else 0
        held_out = rows[:n_held_out] if n_held_out else rows[:]
        fitted = rows[n_held_out:]
        geometry = Geometry.fit(fitted, metric, min(fitted.shape), space)
        geometry = geometry.completed(sample_space) if is_short else geometry
        located = geometry.locate_many(fitted, sample_space)
        code = layered.fit(metric, n_bytes, located, geometry.locate_many(held_out, sample_space))
        codec = Codec(geometry, code)
        return replace(codec, error=codec.error_of(held_out[:_ROWS_FOR_PACKED_ERROR]))

    def error_of(self, rows: Array) -> float:
        """Encode and decode raw rows, and give the mean of their relative squared errors.

        That is a row's squared distance from its decoded form, over its squared length. Rows are
        normalised for cosine, and for L2 a length is measured from the fit's mean.
        """
        space = Space.of(rows).float64
        rows = space.put(rows)
        return float(
            np.mean(self.errors(rows, self.code.encode(*self.geometry.locate(rows, space))))
        )

    def errors(self, rows: Array, codes: Array) -> HostArray:
        """Give each raw row's squared distance from its decoded code, over its squared length.

        `codes` has a code for each row. For cosine the rows are normalised first. For L2 a length
        is measured from the fit's mean. The result is a NumPy vector, and is 0 for a row of no
        length.
        """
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
        """Give a mask that is true for each i where `codes[i]` was clearly not made from `rows[i]`.

        A raw row is flagged if it is much further from its decoded code than both the fit's error
        and its own encoding can explain. A copy that was merely rounded is not flagged.
        """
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
        """Make the kernel that turns blocks of raw rows into their codes, packed or plain.

        `compiled` says that there is enough work to repay loading numba, so that packed codes may
        use the compiled loop. With CuPy they use a `CudaEncoder`.
        """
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
        """The kernel that turns raw queries into vectors that a database compares with stored ones.

        Packed codes cannot be compared so. For them it gives the queries' float32 coordinates.
        """
        if isinstance(self.code, Plain):
            return self._row_map(self._encode_queries, self.code.width, self.code.dtype)
        return self._row_map(self._encode_queries, len(self.geometry.components), "float32")

    @property
    def decoder(self) -> RowMap:
        """The kernel that turns blocks of codes back into float32 rows, in the input's units.

        For cosine, they stand for the normalised rows.
        """

        def bind(space: Space) -> BlockFunction:
            single = space.float32
            restore = self.geometry.restorer(single)

            def decode(block: Block, out: Array | None) -> Array:
                """Give the block's decoded rows in a new array. `out` is not used."""
                codes = standardize(block, AS_STORED, single)
                block.scratch.checksum = checksum(codes, single)
                return restore(self.code.decode(codes))

            return decode

        width = len(self.geometry.mean)
        # The multiplications for each byte, which can stand for as many as eight coordinates.
        cost = 8 * width
        return RowMap(bind, width, CODING, cost=cost, dtype="float32")

    def search(
        self, executor: Executor, codes: Dataset, space: Space, queries: Array, k: int
    ) -> tuple[HostArray, HostArray]:
        """Score every code against the raw queries, and give each query's best k scores and rows.

        This is the portable search, in the array API, which `executor` runs in `space`. Both
        results are NumPy arrays of shape (n_queries, k), best first. The scores are cosines, inner
        products or negated squared distances, so that higher is better. The rows are positions in
        `codes`.
        """
        coordinates, lengths = self.geometry.locate(queries, space)
        # Rows that are coded in layers may differ by less than float32 can score.
        if isinstance(self.code, Layered):
            space = space.ladder[-1]
            coordinates = space.put(coordinates)
        try:
            prepare = self.code.preparer(coordinates)
            found = neighbours.scan(
                executor, codes, AS_STORED, space, prepare, coordinates.shape, k
            )
        except OutOfRange:
            finite_range(executor, codes, space.float64)
            raise
        scores = HOST.put(found[0])
        rows = to_numpy(found[1]).astype(np.int64)
        return self.in_metric(scores, coordinates, lengths), rows

    def in_metric(self, scores: HostArray, coordinates: Array, lengths: Array) -> HostArray:
        """Convert a scan's scores to cosines, inner products or negated squared distances.

        `scores` has a row for each query. A scan scores `q @ v` for the coordinates of a query and
        a decoded row, less `v @ v / 2` for L2. The results are in the input's units, and higher is
        better.

        L2 also needs each query's own length. It is taken from the queries' `coordinates`, or from
        their whole `lengths` if the components left something out.
        """
        if self.geometry.metric == "l2":
            # float32 rounds a length by more than the distance between close rows. So the whole
            # length is used only if the components really left something out.
            kept: HostArray = lengths_of(HOST.put(coordinates))
            whole: HostArray = HOST.put(lengths)
            squares = np.where(whole - kept > _LENGTH_ROUNDING * whole, whole, kept) ** 2
            scores = np.minimum(2 * scores - squares[:, None], 0)
        return scores if self.geometry.metric == "cosine" else scores * self.geometry.unit**2

    def _encode_queries(self, coordinates: Array, lengths: Array) -> Array:
        """Encode the coordinates of queries. The lengths are taken only to suit `_row_map`."""
        return self.code.encode_queries(coordinates)

    def _row_map(self, finish: Callable[[Array, Array], Array], width: int, dtype: str) -> RowMap:
        """Make a kernel that finds the coordinates of raw rows, and lets `finish` encode them.

        `finish` takes a block's coordinates, and its rows' lengths including what the components
        leave out. It gives the block's output, which has `width` columns of `dtype`. A finite row
        that is too long to encode makes the pass raise `OutOfRange`.
        """

        def bind(space: Space) -> BlockFunction:
            standardizer = self.geometry.standardizer(space)
            locate = self.geometry.locator(space)

            def encode(block: Block, out: Array | None) -> Array:
                """Give the block's output in a new array. `out` is not used."""
                block = densified(block)
                coordinates, lengths, block.scratch.checksum = locate(
                    standardize(block, standardizer, space), block.values
                )
                return finish(coordinates, lengths)

            return encode

        cost = len(self.geometry.components)
        return RowMap(bind, width, CODING, cost, overflow_error=OutOfRange, dtype=dtype)
