"""The covariance and the Gram matrix as functions, for iterations that never form them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import cache_lines
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.datasets.sparse_dataset import SparseDataset
from ..._engine.executors.executor import drift as drift_of_runs
from ..._engine.kernels import reductions
from ..._engine.kernels.kernel import PRODUCTS, THIN_PRODUCTS, BlockFunction, RowMap
from ..._engine.kernels.sparse_rows import Kept, SparseRows, standardize_lazily
from ..._engine.kernels.standardize import standardize
from ..._engine.statistics.columns import ColumnStats, has_small_mean
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero
from ..products import sweep
from .centred import CentredMatrix
from .spectrum import Spectrum, uncancelled

# A sparse matrix may be copied by columns if it has at most this many entries for each column. At 8
# bytes each, they take what `krylov.bytes_needed` gives to 13 components.
_MOST_ENTRIES_COPIED = 64

Product: TypeAlias = Callable[[Array], Array]
"""A function from `rows` to `rows @ matrix`."""


@dataclass(frozen=True)
class Operator:
    """The covariance or the Gram matrix. Each product with it takes a pass over the data."""

    columns: ColumnStats
    apply: Product
    diagonal: HostArray
    """The matrix's diagonal, before any offset of the products is corrected for."""
    drift: float
    """The worst relative error of a long sum in its products."""
    work: Space
    """The space in which the products are taken."""

    @property
    def space(self) -> Space:
        """The float64 space that holds the arguments and the results of `apply`."""
        return self.work.float64

    @property
    def size(self) -> int:
        """The number of the matrix's rows: p for the covariance, and n for the Gram matrix."""
        return len(self.diagonal)

    def rounding_errors(self, values: HostArray, spreads: HostArray, vectors: Array) -> HostArray:
        """Bound what the products' rounding did to these eigenvalues.

        `spreads` are the sizes of the products that each one is a combination of.
        """
        cancelling = spreads + uncancelled(vectors, self.diagonal)
        return self.drift / 4 * np.sqrt(spreads + np.abs(values)) * np.sqrt(cancelling)

    def spectrum(
        self, values: HostArray, vectors: Array, errors: HostArray, rest: HostArray | None
    ) -> Spectrum:
        """Make the spectrum of these eigenpairs. What they leave of the total is discarded."""
        columns = self.columns
        discarded = columns.total - float(values.sum())
        doubt = float(errors.sum()) + 32 * self.work.eps * columns.total
        return Spectrum.clipped(columns, values, vectors, errors, discarded, doubt, rest)


def on_gram_side(Z: CentredMatrix) -> bool:
    """Tell whether an iteration should take the Gram matrix, as its eigenvectors are shorter."""
    return Z.data.shape[0] < Z.data.shape[1] and Z.data.has_columns


def covariance_operator(Z: CentredMatrix, work: Space) -> Operator:
    """Make the operator that multiplies rows of length p by the covariance `Z.T @ Z`."""
    columns = Z.column_stats(work)
    drift = Z.executor.layout(Z.data, THIN_PRODUCTS, work).drift
    if (whole := _whole_on_gpu(Z, columns, work)) is not None:
        return Operator(columns, _product_with(whole, work), columns.variances, drift, work)

    if _may_sweep(Z, columns, work):
        standardizer = _unshifted(columns.standardizer)
        product = _swept_covariance_product(Z, columns)
        drift = _drift_of_a_sweep(min(Z.data.shape[0], sweep.LONGEST_RUN))
    else:
        standardizer = Z.for_products(columns)
        product = _product_by_blocks(Z, columns, work, transposed=False)
    leftover = or_zero(standardizer.remainder) * or_one(standardizer.gain)
    offset = np.full_like(columns.variances, leftover) * math.sqrt(columns.count / columns.dof)
    correction = work.float64.put(offset)[None, :]

    def apply(rows: Array) -> Array:
        return product(rows) - linalg.matmul(rows, correction.T) * correction

    return Operator(columns, apply, columns.variances + offset**2, drift, work)


def gram_operator(Z: CentredMatrix, work: Space) -> Operator:
    """Make the operator that multiplies rows of length n by the Gram matrix `Z @ Z.T`."""
    columns = Z.column_stats(work)
    is_sparse = Z.data.density is not None
    drift = Z.executor.layout(Z.data, PRODUCTS, work, transposed=not is_sparse).drift
    if (whole := _whole_on_gpu(Z, columns, work)) is not None:
        diagonal = HOST.put(linalg.row_squares(whole, work))
        return Operator(columns, _product_with(whole.T, work), diagonal, drift, work)

    standardizer = Z.for_products(columns)
    if _may_sweep(Z, columns, work) and (by_columns := _small_transpose(Z.data)):
        standardizer = _unshifted(columns.standardizer)
        product = _swept_gram_product(Z, columns, by_columns)
        drift = _drift_of_a_sweep(Z.data.shape[0])
    elif is_sparse:
        product = _sparse_gram_product(Z, columns, work)
    else:
        product = _product_by_blocks(Z, columns, work, transposed=True)

    def apply(rows: Array) -> Array:
        return Z.less_the_mean(product(Z.less_the_mean(rows)))

    diagonal = _row_squares(Z, standardizer.without_remainder, work) / columns.dof
    return Operator(columns, apply, diagonal, drift, work)


def _whole_on_gpu(Z: CentredMatrix, columns: ColumnStats, work: Space) -> Array | None:
    """Form Z as one dense array if it is on a GPU with room for that, or else give None.

    On a GPU, making a block takes as long as using it.
    """
    if not Z.executor.may_hold_whole(Z.data, work):
        return None
    height = Z.data.shape[0]
    standardizer = columns.standardizer
    gain = np.full_like(columns.variances, or_one(standardizer.gain) / math.sqrt(columns.dof))
    (block,) = Z.data.blocks(0, height, height, transposed=False)
    return standardize(block, standardizer.with_gain(gain), work)


def _product_with(matrix: Array, work: Space) -> Product:
    """Make the function that multiplies rows by `matrix.T @ matrix`, without forming that."""

    def product(rows: Array) -> Array:
        total = linalg.ProductTotal(work)
        total.add(linalg.matmul(work.put(rows), matrix.T).T, matrix)
        return total.value()

    return product


def _product_by_blocks(
    Z: CentredMatrix, columns: ColumnStats, work: Space, transposed: bool
) -> Product:
    """Make the function that multiplies rows by the covariance, in one pass over the blocks.

    If `transposed`, it multiplies by the Gram matrix. The caller corrects for the remainder of the
    mean.
    """
    standardizer = Z.for_products(columns).without_remainder
    # Sparse blocks are costly to make. A dense one is made in cache, which a kept one would leave.
    keeps = Z.data.density is not None and Z.data.is_local and not Z.data.on_disk
    kept = Kept() if keeps else None

    def product(rows: Array) -> Array:
        kernel = reductions.normal_product(standardizer, rows.T, transposed, kept)
        return Z.executor.fold(Z.data, kernel, work, transposed)[0].T / columns.dof

    return product


def _sparse_gram_product(Z: CentredMatrix, columns: ColumnStats, work: Space) -> Product:
    """Make the function that multiplies rows by the Gram matrix of sparse data.

    It makes two passes along the rows, as blocks of columns would take a copy.
    """
    standardizer = columns.sparing.without_remainder
    kept = Kept()

    def product(rows: Array) -> Array:
        kernel = reductions.transposed_product(standardizer, rows.T, Z.data.shape[1], kept)
        (combined,) = Z.executor.fold(Z.data, kernel, work)

        def bind(space: Space) -> BlockFunction:
            thin = cache_lines.aligned(space.put(combined))
            return lambda at, _: standardize_lazily(at, standardizer, space, kept).times(thin)

        scores = RowMap(bind, rows.shape[0], PRODUCTS, cost=rows.shape[0])
        return Z.mapped(scores, work, transposed=False).T / columns.dof

    return product


def _may_sweep(Z: CentredMatrix, columns: ColumnStats, work: Space) -> bool:
    """Tell whether compiled float64 products can take the rows as stored, with no shift."""
    if work.is_gpu or not Z.data.compiled:
        return False
    space = Z.executor.layout(Z.data, THIN_PRODUCTS, work).space
    return space.double and has_small_mean(columns)


def _unshifted(standardizer: Standardizer) -> Standardizer:
    """Give a standardizer with no shift, whose remainder is the whole mean.

    Products leave the remainder out, and are corrected for it afterwards.
    """
    mean = or_zero(standardizer.shift) + or_zero(standardizer.remainder)
    return Standardizer(remainder=mean, gain=standardizer.gain)


def _drift_of_a_sweep(run: int) -> float:
    """Give the drift of two products in turn, if a column is added up in runs of this length."""
    return 2 * drift_of_runs(run, HOST)


def _small_transpose(data: Dataset) -> Dataset | None:
    """Copy a sparse matrix by columns, or give None if that would take too much memory.

    A copy may take about as much memory as a fit does anyway.
    """
    if isinstance(data, SparseDataset) and data.X.nnz <= _MOST_ENTRIES_COPIED * data.shape[1]:
        return data.transposed()
    return None


def _swept_covariance_product(Z: CentredMatrix, columns: ColumnStats) -> Product:
    """Make the function that multiplies by the uncentred covariance, in one sweep of the rows."""
    return _swept_product(Z, Z.data, or_one(columns.standardizer.gain), columns.dof)


def _swept_gram_product(Z: CentredMatrix, columns: ColumnStats, by_columns: Dataset) -> Product:
    """Make the function that multiplies by the uncentred Gram matrix, in one sweep of the columns.

    `by_columns` is the transposed data, in which weights and gains change places.
    """
    gain = columns.standardizer.gain
    weighted = by_columns.weighted(None if gain is None else gain * gain)
    return _swept_product(Z, weighted, np.sqrt(or_one(Z.data.weights)), columns.dof)


def _swept_product(Z: CentredMatrix, data: Dataset, gain: HostArray, dof: float) -> Product:
    """Make the function that multiplies rows by the scatter of `data * gain`, over `dof`."""
    factors = gain / math.sqrt(dof)

    def product(rows: Array) -> Array:
        (image,) = Z.executor.fold(data, sweep.swept_product(rows * factors), HOST)
        image *= factors
        return image

    return product


def _row_squares(Z: CentredMatrix, standardizer: Standardizer, work: Space) -> HostArray:
    """Give the sum of squares of each standardized, weighted row."""

    def bind(space: Space) -> BlockFunction:
        return lambda rows, _: SparseRows.of(rows, standardizer, space).row_squares()[:, None]

    if Z.data.density is None:
        kernel = reductions.squares(standardizer, by_columns=True)
        _, squares = Z.executor.fold(Z.data, kernel, work, transposed=True)
    else:
        squares = Z.mapped(RowMap(bind, 1, PRODUCTS), work, transposed=False)[:, 0]
    return np.maximum(HOST.put(squares), 0)
