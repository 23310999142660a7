"""Sum `block.T @ block` over CuPy blocks, with cuBLAS doing the additions.

`linalg.ProductTotal` does the work of both classes for any library, and
`accumulators.joined_scatters` has the portable form of `joined_scatters`.
"""

from typing import Any

from . import cublas, cuda_kernels

# More partial sums take fewer launches, but past these they cost more to add up than they save.
_MOST_PARTIALS = 1024
_MOST_PARTIAL_BYTES = 2**26
# The float32 sum of this many runs is off by at most 1e-6, and usually by a tenth of that.
_RUNS_BETWEEN_FLUSHES = 64

_ADD_PARTIALS = """
const long long cell = i / width * padded + i % width;
double sum = is_first ? 0 : total;
#pragma unroll 8
for (long long index = 0; index < count; index++) sum += partials[index * padded * padded + cell];
total = sum;
"""
_MIRROR_UPPER = """
const long long row = i / width, column = i % width;
if (row > column) matrix[i] = matrix[column * width + row];
"""


def joined_scatters(first: Any, second: Any, between: Any) -> Any:
    """Give `first + second + outer(between, between)` in one launch."""
    kernel = cuda_kernels.elementwise(
        "joined_scatters",
        "T first, T second, T of_row, T of_column",
        "T total",
        "total = first + second + of_row * of_column",
    )
    return kernel(first, second, between[:, None], between)


class RunsTotal:
    """A running float64 sum of `block.T @ block`, for float16 or float32 CuPy blocks.

    Each `run` of rows has a product of its own, which cuBLAS adds to one of a few float32 partial
    sums. That addition rounds to nearest, whereas tensor cores truncate within a run.
    """

    def __init__(self, width: int, run: int) -> None:
        """Start an empty sum, with `run` rows in a run. Columns past `width` are left out."""
        import cupy

        self._run = run
        self._total = cupy.empty((width, width))
        self._has_total = False
        self._partials: Any = None
        self._in_use = 0  # how many of the partial sums hold something
        self._additions = 0  # how often they have been added to since the last flush

    def add(self, block: Any) -> None:
        """Add `block.T @ block` to the sum."""
        if self._partials is None:
            self._partials = self._new_partials(block)
        whole = len(block) // self._run * self._run
        batch = len(self._partials) * self._run
        for start in range(0, whole, batch):
            rows = block[start : min(start + batch, whole)]
            self._add_runs(rows, len(rows) // self._run)
        if whole < len(block):
            self._add_runs(block[whole:], 1)

    def value(self) -> Any:
        """Give the sum so far, as a `width` x `width` float64 matrix on the GPU."""
        if self._in_use:
            self._flush()
        return self._total

    def _new_partials(self, block: Any) -> Any:
        """Allocate the float32 partial sums: one for each run of `block`, within the limits."""
        import cupy

        height, padded = block.shape
        affordable = min(_MOST_PARTIAL_BYTES, block.nbytes) // (4 * padded**2)
        count = min(affordable, _MOST_PARTIALS, height // self._run)
        return cupy.empty((max(count, 1), padded, padded), "f4")

    def _add_runs(self, rows: Any, runs: int) -> None:
        """Cut `rows` into `runs` equal runs, and add each run's product to its own partial sum."""
        if self._in_use and (runs > self._in_use or self._additions == _RUNS_BETWEEN_FLUSHES):
            self._flush()
        cublas.multiply_runs(rows, rows, runs, self._partials, add=self._in_use > 0)
        self._in_use = self._in_use or runs
        self._additions += 1

    def _flush(self) -> None:
        """Add the partial sums to the total, and start them afresh."""
        inputs = "raw float32 partials, int64 count, int64 width, int64 padded, bool is_first"
        kernel = cuda_kernels.elementwise("add_partials", inputs, "float64 total", _ADD_PARTIALS)
        sizes = self._in_use, len(self._total), self._partials.shape[1]
        kernel(self._partials, *sizes, not self._has_total, self._total)
        self._has_total = True
        self._in_use = self._additions = 0


class SyrkTotal:
    """A running sum of `block.T @ block` for float64 CuPy blocks, by `syrk` in one triangle."""

    def __init__(self, width: int) -> None:
        import cupy

        self._total = cupy.zeros((width, width))

    def add(self, block: Any) -> None:
        cublas.add_upper_product(block, self._total)

    def value(self) -> Any:
        """Mirror the upper triangle into the lower, and give the whole symmetric sum."""
        kernel = cuda_kernels.elementwise("mirror", "int64 width", "raw T matrix", _MIRROR_UPPER)
        return kernel(len(self._total), self._total, size=self._total.size)
