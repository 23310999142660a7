"""Products and sums on any array library, with a shortcut for one library where it pays.

A result is on its operands' device, unless it is said to be downloaded. A `space` argument is that
of the operands. The caller must be within the device's `active()`, as every pass and solver is:
otherwise a setting such as torch's autocast could round a product to 16 bits.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Protocol

import numpy as np

from .accumulators import Total
from .cpu import blas, lapack, threads
from .cuda import cuda_kernels, cuda_totals
from .devices import CuPy, device_of
from .space import HOST, Array, HostArray, Space

# Up to this many columns, a lone worker uses NumPy's own product, which mirrors each result.
_WIDEST_QUICK_TO_MIRROR = 128
# The number of rows that are added at a time, where a long float32 sum would lose digits. A sum of
# n like terms is off by at most about n / 4 eps, so 8 eps. Smaller groups would need more steps.
_GROUP_HEIGHT = 32
# The most float32 rows that NumPy sums in one product. OpenBLAS's sum of this many equal values was
# off by up to 8 eps, and that of 4,096 by 64, over 200 random values between 1 and 2.
_TALLEST_SUMMED_WHOLE = 512
# This many float32 operations take as long as adding one float64 from memory, which is 1 ns.
_COST_OF_ADDING = 100
# The fewest rows for a thread. On fewer, packing the other operand takes longer than the products.
_FEWEST_ROWS_A_THREAD = 32

NARROWEST_FOR_SYRK = 1280
"""On fewer columns, `syrk` leaves most of an H100 idle."""

RUN = 1024
"""Off the host, a float32 product sums at most this many terms. A library adds them in turn,
and tensor cores truncate as they do so: by 5e-6 for this many, on an H100."""


def contiguous(matrix: Array) -> Array:
    """Give a NumPy matrix in C order, in which OpenBLAS is fastest with a thin right operand.

    A matrix of any other library comes back unchanged.
    """
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix


def matmul(a: Array, b: Array, out: Array | None = None, alone: bool = False) -> Array:
    """Return `a @ b` for two matrices of one device. Call it within that device's `active()`.

    NumPy and CuPy write the product to `out`, if that is given. Other libraries ignore `out`, so
    always use the returned array. `out` must be C-ordered and must not overlap `a` or `b`, which is
    not checked.

    A large NumPy product uses every core, unless this thread is one of several workers. If `alone`,
    which means in the only worker of a pass, it goes to the BLAS's own threads whatever its size.
    """
    if not isinstance(a, np.ndarray):
        return device_of(a).matmul(a, b, out)
    if alone:
        return np.matmul(a, b, out)
    flops = 2 * a.size * b.shape[1]
    count = threads.useful_threads(flops * a.itemsize / 4)  # float64 takes twice float32's time
    return blas.matmul(a, b, out) if count == 1 else _threaded_product(a, b, out, count)


def _threaded_product(a: HostArray, b: HostArray, out: HostArray | None, count: int) -> HostArray:
    """Return `a @ b`, dividing its rows or its columns among at most `count` threads.

    The product is written to `out`, or to a new matrix if that is None. The threads end with the
    product. The BLAS's own would go on spinning, in the way of the next pass.
    """
    height, width = a.shape[0], b.shape[1]
    count = min(count, max(height, width) // _FEWEST_ROWS_A_THREAD)
    if count < 2 or a.dtype != b.dtype:
        return blas.matmul(a, b, out)
    product = np.empty((height, width), a.dtype) if out is None else out
    if height >= width:
        tasks = [(a[rows], b, product[rows]) for rows in threads.even_slices(height, count)]
    else:
        slices = threads.even_slices(width, count)
        tasks = [(a, b[:, columns], product[:, columns]) for columns in slices]
    threads.for_each(lambda task: blas.matmul(*task), tasks)
    return product


def matmul_between_passes(a: Array, b: Array) -> Array:
    """Return `a @ b` for two matrices of any library, for a caller outside a pass over the rows.

    No workers are running then, so a large NumPy product goes to the BLAS's own threads.
    """
    flops = 2 * a.shape[0] * a.shape[1] * b.shape[1]
    return matmul(a, b, alone=flops >= blas.WORTH_THREADS / 2)


def clip(array: Array, low: float, high: float) -> Array:
    """Copy an array with its values limited to between `low` and `high`.

    The array API's own `clip` would make the host wait for CuPy's GPU.
    """
    if isinstance(array, np.ndarray):
        return np.clip(array, low, high)
    xp = device_of(array).xp
    return xp.where(array < low, low, xp.where(array > high, high, array))


def column_sums(block: Array, space: Space) -> Array:
    """Give the sum of each column of a dense matrix of `space`, as a vector of the same space.

    This multiplies by ones, which beats `sum(axis=0)` in NumPy, and by far in CuPy. Many float32
    rows are added in small groups, to limit the rounding, unless they are NumPy's in Fortran order.
    """
    height, width = block.shape
    # To cut a Fortran-ordered block into groups would copy it.
    is_summed_whole = space.is_numpy and (
        height <= _TALLEST_SUMMED_WHOLE or block.flags.f_contiguous
    )
    if space.double or is_summed_whole or height < 2 * _GROUP_HEIGHT:
        return matmul(space.ones(1, height), block)[0, :]
    # A float32 sum of thousands of like terms can lose four digits, so take them in small groups.
    whole = height // _GROUP_HEIGHT * _GROUP_HEIGHT
    sums = matmul(
        space.ones(1, _GROUP_HEIGHT), space.xp.reshape(block[:whole, :], (_GROUP_HEIGHT, -1))
    )
    sums = space.xp.reshape(sums, (-1, width))
    if whole < height:
        sums = space.xp.concat([sums, block[whole:, :]])
    return column_sums(sums, space)


def column_squares(block: Array, space: Space) -> Array:
    """Give the sum of squares of each column of a dense matrix of `space`, in that space."""
    return column_dots(block, block, space)


def accurate_column_squares(block: Array, space: Space) -> Array:
    """Give the sum of squares of each column of a dense matrix of `space`, to within a few eps.

    NumPy's rows are added in groups of 32, and the groups in float64, so the vector is float64 from
    32 rows on. Otherwise it is that of `column_squares`, in the precision of `space`.
    """
    whole = block.shape[0] // _GROUP_HEIGHT * _GROUP_HEIGHT
    if not (space.is_numpy and whole):
        return column_squares(block, space)
    groups = block[:whole].reshape(-1, _GROUP_HEIGHT, block.shape[1])
    squares = np.einsum("rij,rij->rj", groups, groups).sum(axis=0, dtype=np.float64)
    return squares + column_squares(block[whole:], space)


def column_dots(a: Array, b: Array, space: Space) -> Array:
    """Give the dot product of each column of `a` with the same column of `b`.

    Both are dense matrices of `space`, of one shape. The result is a vector of the same space.
    """
    return np.einsum("ij,ij->j", a, b) if space.is_numpy else column_sums(a * b, space)


def row_squares(block: Array, space: Space) -> Array:
    """Give the sum of squares of each row of a dense matrix of `space`, in that space."""
    if space.is_numpy:
        return np.einsum("ij,ij->i", block, block)
    return space.xp.sum(block * block, axis=1)


def weighted_sum(*terms: tuple[float, Array]) -> Array:
    """Give the sum of `weight * array` over two or three `(weight, array)` pairs, as a new array.

    The arrays are float64, of one shape and on one device.
    """
    (weight, first), *others = terms
    if cuda_kernels.is_cupy(first):
        return cuda_kernels.weighted_sum(terms)
    total = float(weight) * first
    for weight, array in others:
        total += float(weight) * array
    return total


def host_sum(terms: Sequence[HostArray]) -> HostArray:
    """Add up two or more NumPy arrays of one shape and type, in their order, into a new array.

    The rows of large arrays are divided among threads, which does not change the result.
    """
    first, second, *others = terms
    count = threads.useful_threads(_COST_OF_ADDING * len(terms) * np.size(first), multiplies=False)
    if count == 1:
        return reduce(operator.iadd, others, first + second)
    total = np.empty_like(first)

    def add_rows(rows: slice) -> None:
        part = np.add(first[rows], second[rows], out=total[rows])
        for term in others:
            part += term[rows]

    threads.for_each(add_rows, threads.even_slices(len(total), count))
    return total


class ProductTotal(Total):
    """A running sum of matrix products `a.T @ b`, over blocks of rows of any library.

    Unlike `Total.add`, its `add` multiplies first. `value` gives the sum in float64.
    """

    add_product = Total.add
    """Add a product that the caller has already computed. This multiplies nothing."""

    def add(self, term: Array, other: Array | None = None, alone: bool = True) -> None:
        """Add `term.T @ other` to the sum, or `term.T @ term` if `other` is None.

        Both are matrices with the same number of rows. `alone` lets a NumPy product use the BLAS's
        own threads. Unlike in `matmul` that is the default, so one of several workers must pass
        False. Outside NumPy, a float32 product is taken in runs of 1,024 rows (`RUN`), to limit its
        rounding.
        """
        space = self._space
        a = term
        b = term if other is None else other
        if space.double or space.is_numpy:  # NumPy's BLAS takes its sums in runs by itself
            super().add(matmul(a.T, b, None, alone))
            return
        # Take only so many runs at a step that their products need no more memory than the block.
        height = a.shape[0]
        step = max(min(height // min(a.shape[1], b.shape[1]), height // RUN), 1) * RUN
        whole = height // RUN * RUN
        for start, stop in pairwise([*range(0, whole, step), whole, height]):
            if stop > start:
                run_count = max((stop - start) // RUN, 1)
                parts = space.device.multiply_runs(a[start:stop, :], b[start:stop, :], run_count)
                super().add(space.xp.sum(parts, axis=0, dtype=space.ladder[-1].dtype))


class ScatterTotal(Protocol):
    """A running sum of `block.T @ block`, in float64."""

    def add(self, block: Array, /) -> None:
        """Add `block.T @ block` to the sum."""

    def value(self) -> Array:
        """Give the whole symmetric sum, once the last block has been added."""


def scatter_total(space: Space, width: int, alone: bool) -> ScatterTotal:
    """Make the quickest kind of empty running sum of `block.T @ block`, for `width` columns.

    The result's `add` takes each block, and its `value` gives the sum in float64. The blocks are in
    `space`, or in float16 on its device. `alone` lets the products use the BLAS's own threads.
    """
    if isinstance(space.device, CuPy) and not space.double:
        return cuda_totals.RunsTotal(width, RUN)
    if isinstance(space.device, CuPy) and width >= NARROWEST_FOR_SYRK:
        return cuda_totals.SyrkTotal(width)
    # NumPy's own product also calls `syrk`, but on the BLAS's threads, and it mirrors each result.
    if space.is_numpy and not (alone and width <= _WIDEST_QUICK_TO_MIRROR):
        return lapack.SyrkTotal(space, width, alone)
    return ProductTotal(space)


def downdate_and_scale(matrix: Array, offset: HostArray, gain: HostArray) -> Array:
    """Give `(matrix - outer(offset, offset)) * outer(gain, gain)`, on the matrix's device.

    `matrix` is square, and may be overwritten. `offset` has an entry for each column. So has
    `gain`, or it is one number for all of them.
    """
    if cuda_kernels.is_cupy(matrix):
        both = Space.of(matrix).put(np.stack(np.broadcast_arrays(offset, gain)))
        return cuda_kernels.downdate_and_scale(matrix, both[0], both[1])
    return scale(downdate(matrix, offset), gain)


def downdate(matrix: Array, offset: HostArray) -> Array:
    """Give `matrix - outer(offset, offset)`. `matrix` may be overwritten."""
    offset = Space.of(matrix).put(offset)
    matrix -= offset[:, None] * offset
    return matrix


def scale(matrix: Array, gain: HostArray) -> Array:
    """Give `matrix * outer(gain, gain)`, on the matrix's device.

    `matrix` is square, and may be overwritten. `gain` has an entry for each column, or is one NumPy
    number for all of them.
    """
    if gain.ndim == 0:
        matrix *= float(gain) ** 2
        return matrix
    gain = Space.of(matrix).put(gain)
    matrix *= gain[:, None]  # one at a time, since their product can overflow
    matrix *= gain
    return matrix


def add_to_diagonal(matrix: Array, amount: float) -> Array:
    """Give `matrix + amount * identity`. `matrix` may be overwritten."""
    space = Space.of(matrix)
    size = matrix.shape[0]
    if not (space.is_numpy or cuda_kernels.is_cupy(matrix)):
        return matrix + amount * space.eye(size)
    matrix = matrix if matrix.flags.c_contiguous else matrix.copy()
    matrix.reshape(-1)[:: size + 1] += amount
    return matrix


def diagonal(matrix: Array) -> Array:
    """Copy the diagonal of a matrix, on its device."""
    if isinstance(matrix, np.ndarray):
        return matrix.diagonal().copy()
    return 1 * Space.of(matrix).xp.linalg.diagonal(matrix)  # the product makes the copy


def diagonal_and_squares(square: Array, rows: Array, lower: bool = False) -> HostArray:
    """Download the diagonal of the matrix `square`, and the sum of squares of each row of `rows`.

    Both matrices are float64, of one height n and on one device. The result has shape (2, n): first
    the diagonal, then the sums. If `lower`, only the lower triangle of `rows` counts.
    """
    if cuda_kernels.is_cupy(rows):
        return cuda_kernels.diagonal_and_squares(square, rows, lower).get()
    space = Space.of(rows)
    squares = row_squares(space.xp.tril(rows) if lower else rows, space)
    return HOST.put(space.xp.stack([diagonal(square), squares]))


def host_diagonal(matrix: Array) -> HostArray:
    """Give the diagonal of a float64 matrix of any device, as a NumPy vector."""
    if cuda_kernels.is_cupy(matrix):
        return diagonal_and_squares(matrix, matrix[:, :0])[0]
    return HOST.put(diagonal(matrix))


def host_row_squares(rows: Array) -> HostArray:
    """Give the sum of squares of each row of a float64 matrix of any device, as a NumPy vector."""
    if cuda_kernels.is_cupy(rows) and rows.shape[0] <= rows.shape[1]:  # so it has a diagonal
        return diagonal_and_squares(rows, rows)[1]
    return HOST.put(row_squares(rows, Space.of(rows)))
