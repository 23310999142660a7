"""Products of a block of a few long float64 rows with a basis of many, between passes.

These wait on memory, and have too few operations for a BLAS to give them its threads. So on the
host the columns are shared among threads.
"""

import math

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.cpu import threads
from ..._backend.space import HOST, Array, HostArray, Space

# On a Zen 3, a block of 8 rows took 1 ns for each cell: the time of this many float32 operations.
_COST_OF_A_CELL = 150
_FEWEST_CELLS_FOR_CHOLESKY = 2**17  # a QR of fewer takes at most a few milliseconds


def overlaps(block: Array, basis: Array) -> Array:
    """Give `block @ basis.T`: the dot product of each row of `block` with each of `basis`."""
    slices = _column_slices(basis)
    if len(slices) == 1:
        return linalg.matmul_between_passes(block, basis.T)
    terms = threads.for_each(lambda part: linalg.matmul(block[:, part], basis[:, part].T), slices)
    return np.sum(terms, axis=0)


def less_combinations(block: Array, coefficients: Array, basis: Array) -> Array:
    """Give `block - coefficients @ basis`."""
    slices = _column_slices(basis)
    if len(slices) == 1:
        return block - linalg.matmul_between_passes(coefficients, basis)
    result = np.empty(block.shape)

    def fill(part: slice) -> HostArray:
        combinations = linalg.matmul(coefficients, basis[:, part])
        return np.subtract(block[:, part], combinations, out=result[:, part])

    threads.for_each(fill, slices)
    return result


def orthonormal(rows: Array) -> Array:
    """Give orthonormal rows, each made from the given row less its parts along those before it.

    A row may come out negated. One that depends on those before it gets some new direction.

    Long rows on the host that are nearly orthogonal already take two products and a Cholesky factor
    of the rows' cosines, which then loses nothing. Any others take a QR factorisation.
    """
    space = Space.of(rows)
    if space.is_gpu or math.prod(rows.shape) < _FEWEST_CELLS_FOR_CHOLESKY:
        return factorisations.orthonormal_rows(rows)
    gram = HOST.put(overlaps(rows, rows))
    squares = gram.diagonal()
    if not space.finfo.tiny / space.eps < squares.min() <= squares.max() < np.inf:
        return factorisations.orthonormal_rows(rows)
    lengths = np.sqrt(squares)
    cosines = gram / lengths / lengths[:, None]
    if np.linalg.norm(cosines - np.eye(len(gram))) > 1 / 4:  # so their condition is below 5 / 3
        return factorisations.orthonormal_rows(rows)
    inverse = np.linalg.inv(np.linalg.cholesky(cosines))
    return linalg.matmul_between_passes(space.put(inverse / lengths), rows)


def _column_slices(basis: Array) -> list[slice]:
    """Cut the columns of `basis` into even slices, one for each thread that is worth starting.

    There is a single slice if the basis is small, or its device needs no threads of ours.
    """
    height, length = basis.shape
    needs_workers = Space.of(basis).device.needs_workers
    count = threads.useful_threads(_COST_OF_A_CELL * height * length) if needs_workers else 1
    return threads.even_slices(length, count)
