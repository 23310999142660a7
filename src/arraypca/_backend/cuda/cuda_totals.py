"""Sum `block.T @ block` over CuPy blocks, with cuBLAS doing the additions.

`linalg.ProductTotal` does the work of both classes for any library, and
`accumulators.joined_scatters` has the portable form of `joined_scatters`.
"""

from typing import Any

from . import cublas, cuda_kernels

# One launch multiplies as many runs as there are partial sums. So more of those take fewer
# launches, but also more memory, and longer to add up in each flush. Both limits are judgements.
_MOST_PARTIALS = 1024
_MOST_PARTIAL_BYTES = 2**26
# The most runs that are added to each partial sum before it is flushed to the float64 total.
# A float32 sum of n equal terms is off by at most about n / 4 eps of itself, so 2e-6 for this many.
# Over 100,000 random values between 1 and 2, the worst was 1e-6 and the median 4e-7.
_ADDITIONS_PER_FLUSH = 64

# In these elementwise kernels, `i` is CuPy's flat index of the cell. A `raw` argument is a whole
# array, and any other array stands for its cell `i`.
# Cell `i` of the width x width total gains that cell of `count` padded x padded partial sums.
_ADD_PARTIALS_INPUTS = "raw float32 partials, int64 count, int64 width, int64 padded, bool is_first"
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
    """Give `first + second + outer(between, between)` as a new matrix, in one launch.

    `first` and `second` are square, and the vector `between` has an entry for each of their
    columns. All three are CuPy arrays of one type.
    """
    kernel = cuda_kernels.elementwise(
        "joined_scatters",
        "T first, T second, T of_row, T of_column",
        "T total",
        "total = first + second + of_row * of_column",
    )
    return kernel(first, second, between[:, None], between)


class RunsTotal:
    """A running float64 sum of `block.T @ block`, for float16 or float32 CuPy blocks.

    A block is cut into runs of consecutive rows. cuBLAS adds each run's product to one of up to
    1,024 float32 matrices, the partial sums. That addition rounds to nearest, whereas tensor cores
    truncate within a run. Now and then a flush adds the partial sums to the float64 total.
    """

    def __init__(self, width: int, run_length: int) -> None:
        """Start a `width` x `width` sum on the current GPU, with `run_length` rows in each run.

        A block may be padded with further columns, as tensor cores are faster on aligned rows.
        Those are left out of the sum.
        """
        import cupy

        self._run_length = run_length
        self._total = cupy.empty((width, width))
        self._has_total = False  # the total is uninitialised until the first flush
        self._partials: Any = None
        self._n_filled = 0  # how many of the partial sums hold something
        self._additions = 0  # how often they have been added to since the last flush

    def add(self, block: Any) -> None:
        """Add `block.T @ block` to the sum, for a float16 or float32 CuPy matrix of any height.

        Every block must have as many columns as the first. Any past the sum's width are padding,
        and are left out.
        """
        if self._partials is None:
            self._partials = self._new_partials(block)
        rows_in_runs = len(block) // self._run_length * self._run_length
        rows_per_launch = len(self._partials) * self._run_length
        for start in range(0, rows_in_runs, rows_per_launch):
            rows = block[start : min(start + rows_per_launch, rows_in_runs)]
            self._add_runs(rows, len(rows) // self._run_length)
        if rows_in_runs < len(block):
            self._add_runs(block[rows_in_runs:], 1)

    def value(self) -> Any:
        """Give the sum so far, as a `width` x `width` float64 matrix on the GPU.

        At least one row must have been added, or the matrix is uninitialised. This may be called
        again, also after more blocks. It always gives the sum's own memory, which those change.
        """
        if self._n_filled:
            self._flush()
        return self._total

    def _new_partials(self, block: Any) -> Any:
        """Allocate a stack of uninitialised float32 matrices, to hold sums of the runs' products.

        Each is square and as wide as `block`. There is one for each whole run of its rows, but no
        more than 1,024, nor than fit in 64 MiB or in the block's own size. There is at least one.
        """
        import cupy

        height, padded_width = block.shape
        affordable = min(_MOST_PARTIAL_BYTES, block.nbytes) // (4 * padded_width**2)
        count = min(affordable, _MOST_PARTIALS, height // self._run_length)
        return cupy.empty((max(count, 1), padded_width, padded_width), "f4")

    def _add_runs(self, rows: Any, n_runs: int) -> None:
        """Cut the matrix `rows` into `n_runs` equal runs, and add the scatter of run i to sum i.

        Those are the float32 partial sums, of which there must be at least `n_runs`. The height of
        `rows` is a multiple of `n_runs`. The sums are first moved into the float64 total if they
        have had 64 additions. They are also moved if some but fewer than `n_runs` hold a value,
        since one launch either adds to all its outputs or overwrites them all.
        """
        if self._n_filled and (n_runs > self._n_filled or self._additions == _ADDITIONS_PER_FLUSH):
            self._flush()
        cublas.multiply_runs(rows, rows, n_runs, self._partials, add=self._n_filled > 0)
        if self._n_filled == 0:
            self._n_filled = n_runs
        self._additions += 1

    def _flush(self) -> None:
        """Add the float32 partial sums that hold a value to the float64 total, on the GPU.

        Their rows and columns past the total's width are padding, and are left out. The first call
        overwrites the uninitialised total. The partial sums are then marked as unused and not
        zeroed, since the next product overwrites them.
        """
        kernel = cuda_kernels.elementwise(
            "add_partials", _ADD_PARTIALS_INPUTS, "float64 total", _ADD_PARTIALS
        )
        sizes = self._n_filled, len(self._total), self._partials.shape[1]
        kernel(self._partials, *sizes, not self._has_total, self._total)
        self._has_total = True
        self._n_filled = self._additions = 0


class SyrkTotal:
    """A running sum of `block.T @ block` for float64 CuPy blocks, by `syrk` in one triangle."""

    def __init__(self, width: int) -> None:
        """Start a sum of zeros on the current GPU, for blocks of `width` columns."""
        import cupy

        self._total = cupy.zeros((width, width))

    def add(self, block: Any) -> None:
        """Add `block.T @ block` to the sum's upper triangle, for a float64 CuPy matrix."""
        cublas.add_upper_product(block, self._total)

    def value(self) -> Any:
        """Give the sum so far, as a symmetric `width` x `width` float64 matrix on the GPU.

        This overwrites the lower triangle with the upper, so it may be called again, also after
        more blocks. It always gives the sum's own memory, of which a later `add` changes only the
        upper triangle.
        """
        kernel = cuda_kernels.elementwise("mirror", "int64 width", "raw T matrix", _MIRROR_UPPER)
        return kernel(len(self._total), self._total, size=self._total.size)
