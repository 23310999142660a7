"""CuPy's shortcuts for standardizing a block, each in one launch and one trip through memory."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from .._backend.space import Array, Space
from .._stats.standardizer import Step

_SYMBOLS = {"divide": "/", "subtract": "-", "multiply": "*"}
_THREADS = 2**18  # enough to fill an H100
_FEWEST_ROWS_A_THREAD = 64

# Neighbouring threads read neighbouring cells, and each then steps down its own column.
_STANDARDIZE_AND_SUM = """
const ptrdiff_t height = values.shape()[0], width = values.shape()[1];
const ptrdiff_t lane = by_columns ? i % lanes : i / width;
const ptrdiff_t column = by_columns ? i / lanes : i % width;
{operands}
const T factor = scale[column];
double sum = 0, squares = 0;
#pragma unroll 4
for (ptrdiff_t row = lane; row < height; row += lanes) {{
    const ptrdiff_t cell[] = {{row, column}};
    const T root = {root};
    const T z = root == 0 ? 0 * (T)values[cell] : {formula} * root;  // which could overflow
    sum += (double)z * root;
    squares += (double)z * z;
    {store}
}}
totals[lane * width + column] += sum;
totals[(totals.size() / 2) + lane * width + column] += squares;
"""

# Rounding up or down at random, by a hash of the cell, keeps repeated values from all leaning one
# way. A value that float16 holds is left as it is.
_STORE_AS_HALF = """
unsigned noise = (unsigned)(row * width + column) * 0x9E3779B1u;
noise = (noise ^ noise >> 16) * 0x85EBCA6Bu;
noise = (noise ^ noise >> 13) * 0xC2B2AE35u;
rows[cell] = (Y)__uint_as_float(__float_as_uint(z * factor) + (noise >> 19) & ~0x1FFFu);
"""
_STORES = {None: "", "float16": _STORE_AS_HALF}


def standardize(values: Array, steps: Sequence[Step], space: Space) -> Array:
    """`values` after `steps`, in `space`. There must be at least one step."""
    kernel, operands = (
        _elementwise(tuple(name for name, _ in steps)),
        [vector for _, vector in steps],
    )
    if _by_columns(values):
        return kernel(values.T, *(vector[:, None] for vector in operands)).T
    return kernel(values, *operands)


class Sums:
    """Standardizes blocks, and adds up their columns' sums and squares in float64 as it does so.

    Each thread keeps totals of its own, with no atomics, so the result is the same on every run.
    """

    def __init__(self, space: Space, shape: tuple[int, int]) -> None:
        lanes = min(_THREADS // shape[1], shape[0] // _FEWEST_ROWS_A_THREAD)
        self._space, self._totals = space, space.float64.zeros(2, max(lanes, 1), shape[1])

    def add(
        self,
        values: Array,
        steps: Sequence[Step],
        roots: Array | None,
        scale: Array,
        dtype: str | None,
    ) -> Array:
        """Add a block. Returns it standardized, times `scale` and as `dtype`, if that is given."""
        xp, (_, lanes, width), by_columns = self._space.xp, self._totals.shape, _by_columns(values)
        shape = values.shape if dtype else (0, 0)
        rows = xp.empty(shape, dtype=dtype or scale.dtype, order="F" if by_columns else "C")
        kernel = _summing(tuple(name for name, _ in steps), roots is not None, dtype)
        operands = [vector for _, vector in steps] + [scale if roots is None else roots, scale]
        kernel(values, *operands, lanes, by_columns, rows, self._totals, size=lanes * width)
        return rows

    def value(self) -> tuple[Array, Array]:
        """Each column's weighted sum, and its sum of squares."""
        sums, squares = self._space.float64.ones(self._totals.shape[1]) @ self._totals
        return sums, squares


def _by_columns(values: Array) -> bool:
    return abs(values.strides[0]) < abs(values.strides[1])


def _formula(cell: str, names: Sequence[str]) -> str:
    formula = f"(T){cell}"
    for index, name in enumerate(names):
        formula = f"({formula} {_SYMBOLS[name]} operand{index})"
    return formula


@cache
def _elementwise(names: tuple[str, ...]) -> Any:
    import cupy

    inputs = ", ".join(["X value", *(f"T operand{index}" for index in range(len(names)))])
    return cupy.ElementwiseKernel(
        inputs, "T z", f"z = {_formula('value', names)}", "arraypca_standardize"
    )


@cache
def _summing(names: tuple[str, ...], weighted: bool, dtype: str | None) -> Any:
    import cupy

    steps = range(len(names))
    source = _STANDARDIZE_AND_SUM.format(
        operands="".join(f"const T operand{index} = vector{index}[column];" for index in steps),
        root="roots[row]" if weighted else "1",
        formula=_formula("values[cell]", names),
        store=_STORES.get(dtype, "rows[cell] = (Y)(z * factor);"),
    )
    vectors = "".join(f"raw T vector{index}, " for index in steps)
    inputs = f"raw X values, {vectors}raw T roots, raw T scale, int64 lanes, bool by_columns"
    outputs = "raw Y rows, raw float64 totals"
    return cupy.ElementwiseKernel(
        inputs, outputs, source, "arraypca_standardize_and_sum", reduce_dims=False
    )
