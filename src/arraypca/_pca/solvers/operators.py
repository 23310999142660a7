"""The covariance and the Gram matrix as functions, for iterations that never form them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import cache_lines
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.datasets import Dataset
from ..._engine.datasets.sparse_dataset import SparseDataset
from ..._engine.executors.executor import drift as drift_of_runs
from ..._engine.kernels import reductions
from ..._engine.kernels.kernel import PRODUCTS, THIN_PRODUCTS, Block, BlockFunction, RowMap
from ..._engine.kernels.sparse_rows import Kept, SparseRows, standardize_lazily
from ..._engine.kernels.standardize import standardize
from ..._engine.statistics.columns import ColumnStats, has_small_mean
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero
from ..products import sweep
from .centred import CentredMatrix
from .spectrum import Spectrum, loads_along

# A sparse matrix may be copied by columns if it has at most this many entries for each column. At 8
# bytes each, they take what `krylov.bytes_needed` gives to 13 components.
_MOST_ENTRIES_COPIED = 64

# The error of the total variance, in eps of the products. It is four times the least drift of a
# long sum. Too small a value would trust a discarded variance that is only rounding.
_TOTAL_ERROR_IN_EPS = 32

# The worst drift of a product, over the share of it that is allowed for in an eigenvalue. It is a
# judgement: the worst needs every sum to lean one way, and a vector's entries have both signs. A
# much larger ratio would trust rounding, and a smaller one send more float32 fits on to float64.
_DRIFT_OVER_ALLOWANCE = 4

RITZ_ERROR = 6 * DOUBLE_EPS
"""The error that an iteration's own float64 algebra leaves in each value, as a share of the first.
It allows half as much again as for one `eigh`."""

Product: TypeAlias = Callable[[Array], Array]
"""A function from `vectors`, which are rows, to `vectors @ matrix`."""


@dataclass(frozen=True)
class Operator:
    """The covariance or the Gram matrix. Each product with it takes a pass over the data."""

    columns: ColumnStats
    apply: Product
    """The function from float64 `vectors`, which are rows, to `vectors @ matrix`."""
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

    def rounding_errors(
        self, values: HostArray, product_sizes: HostArray, vectors: Array
    ) -> HostArray:
        """Bound the absolute error that the products' rounding gave each of these eigenvalues.

        `vectors` are their eigenvectors, as rows. Each is a combination of unit vectors that were
        multiplied, and `product_sizes` holds the mean variance along those, weighted by the squared
        coefficients. For a vector that was itself multiplied, that is its own eigenvalue.
        """
        cancelling = product_sizes + loads_along(vectors, self.diagonal)
        # A variance is a squared length of scores, so its error is about their length times their
        # error. That error scales with the scores' length if no terms cancelled, which is the root
        # of the load. The products that were combined count in both lengths.
        allowance = self.drift / _DRIFT_OVER_ALLOWANCE
        return allowance * np.sqrt(product_sizes + np.abs(values)) * np.sqrt(cancelling)

    def spectrum(
        self, values: HostArray, vectors: Array, errors: HostArray, rest: HostArray | None
    ) -> Spectrum:
        """Make a `Spectrum` of the operator's leading eigenvalues, eigenvectors and errors.

        `vectors` become its `components` as they are, so those have length n for a Gram matrix.
        Negative values, and any beyond the data's rank, become zero. The discarded variance is the
        total less the sum of `values`. `rest` estimates each discarded variance, or is None.
        """
        columns = self.columns
        discarded = columns.total - float(values.sum())
        discarded_error = float(errors.sum()) + _TOTAL_ERROR_IN_EPS * self.work.eps * columns.total
        return Spectrum.clipped(columns, values, vectors, errors, discarded, discarded_error, rest)


def on_gram_side(Z: CentredMatrix) -> bool:
    """Tell whether an iteration should take the Gram matrix, and not the covariance.

    It should if the data is wider than tall, so that the vectors are shorter, and can be read by
    columns.
    """
    return Z.data.shape[0] < Z.data.shape[1] and Z.data.has_columns


def covariance_operator(Z: CentredMatrix, work: Space) -> Operator:
    """Make the operator that multiplies vectors of length p by the covariance `Z.T @ Z`.

    Its products are taken in `work`. Making it takes a pass for the columns' statistics, unless
    they are known.
    """
    columns = Z.column_stats(work)
    drift = Z.executor.blocking(Z.data, THIN_PRODUCTS, work).drift
    if (whole := _whole_on_gpu(Z, columns, work)) is not None:
        return Operator(columns, _product_with(whole, work), columns.variances, drift, work)

    if _may_sweep(Z, columns, work):
        standardizer = _unshifted(columns.standardizer)
        product = _swept_covariance_product(Z, columns)
        drift = _drift_of_a_sweep(min(Z.data.shape[0], sweep.LONGEST_RUN))
    else:
        standardizer = Z.for_products(columns)
        product = _product_by_blocks(Z, columns, work, transposed=False)
    drift = max(drift, _drift_along_wide_rows(Z.data))
    leftover = or_zero(standardizer.remainder) * or_one(standardizer.gain)
    offset = np.full_like(columns.variances, leftover) * math.sqrt(columns.count / columns.dof)
    correction = work.float64.put(offset)[None, :]

    def apply(vectors: Array) -> Array:
        return product(vectors) - linalg.matmul(vectors, correction.T) * correction

    return Operator(columns, apply, columns.variances + offset**2, drift, work)


def gram_operator(Z: CentredMatrix, work: Space) -> Operator:
    """Make the operator that multiplies vectors of length n by the Gram matrix `Z @ Z.T`.

    Its products are taken in `work`. Making it reads the data, for the columns' statistics and the
    matrix's diagonal. Dense data must be readable by columns. A product with sparse data may take
    two passes.
    """
    columns = Z.column_stats(work)
    is_sparse = Z.data.density is not None
    drift = Z.executor.blocking(Z.data, PRODUCTS, work, transposed=not is_sparse).drift
    if (whole := _whole_on_gpu(Z, columns, work)) is not None:
        diagonal = HOST.put(linalg.row_squares(whole, work))
        return Operator(columns, _product_with(whole.T, work), diagonal, drift, work)

    standardizer = Z.for_products(columns)
    if _may_sweep(Z, columns, work) and (by_columns := _small_transpose(Z.data)):
        standardizer = _unshifted(columns.standardizer)
        product = _swept_gram_product(Z, columns, by_columns)
        n, p = Z.data.shape
        drift = _drift_of_a_sweep(max(n, min(p, sweep.LONGEST_RUN)))
    elif is_sparse:
        product = _sparse_gram_product(Z, columns, work)
        drift = max(drift, _drift_along_wide_rows(Z.data))
    else:
        product = _product_by_blocks(Z, columns, work, transposed=True)

    def apply(vectors: Array) -> Array:
        return Z.less_the_mean(product(Z.less_the_mean(vectors)))

    diagonal = _row_squares(Z, standardizer.without_remainder, work) / columns.dof
    return Operator(columns, apply, diagonal, drift, work)


def _whole_on_gpu(Z: CentredMatrix, columns: ColumnStats, work: Space) -> Array | None:
    """Form Z as one dense n x p array in `work`, if the rows are on a GPU with room for that.

    Otherwise it gives None. The rows are centred and scaled as `columns` says. The copy saves
    standardizing them for each product, which on a GPU takes as long as the product does.
    """
    if not Z.executor.may_hold_whole(Z.data, work):
        return None
    height = Z.data.shape[0]
    standardizer = columns.standardizer
    gain = np.full_like(columns.variances, or_one(standardizer.gain) / math.sqrt(columns.dof))
    (block,) = Z.data.blocks(0, height, height, transposed=False)
    return standardize(block, standardizer.with_gain(gain), work)


def _product_with(matrix: Array, work: Space) -> Product:
    """Make the function that multiplies vectors by `matrix.T @ matrix`, without forming that.

    `matrix` must be in `work`, where the products are taken. The results are float64.
    """

    def product(vectors: Array) -> Array:
        total = linalg.ProductTotal(work)
        total.add(linalg.matmul(work.put(vectors), matrix.T).T, matrix)
        return total.value()

    return product


def _product_by_blocks(
    Z: CentredMatrix, columns: ColumnStats, work: Space, transposed: bool
) -> Product:
    """Make the function that multiplies vectors by the covariance, in one pass over the blocks.

    If `transposed`, it multiplies by the Gram matrix. The data is centred only by the
    standardizer's shift, so the caller must correct the products for the rest of the mean.
    """
    standardizer = Z.for_products(columns).without_remainder
    # Sparse blocks are costly to make. A dense one is made in cache, which a kept one would leave.
    is_worth_keeping = Z.data.density is not None and Z.data.is_local and not Z.data.on_disk
    block_cache = Kept() if is_worth_keeping else None

    def product(vectors: Array) -> Array:
        kernel = reductions.normal_product(standardizer, vectors.T, transposed, block_cache)
        return Z.executor.fold(Z.data, kernel, work, transposed)[0].T / columns.dof

    return product


def _sparse_gram_product(Z: CentredMatrix, columns: ColumnStats, work: Space) -> Product:
    """Make the function that multiplies vectors by the Gram matrix of sparse data.

    It makes two passes along the rows, as blocks of columns would take a copy. Small means are not
    subtracted, so the caller must centre both the arguments and the results.
    """
    standardizer = columns.sparing.without_remainder
    block_cache = Kept()

    def product(vectors: Array) -> Array:
        kernel = reductions.transposed_product(
            standardizer, vectors.T, Z.data.shape[1], block_cache
        )
        (combined,) = Z.executor.fold(Z.data, kernel, work)

        def bind(space: Space) -> BlockFunction:
            thin = cache_lines.aligned(space.put(combined))

            def times_thin(block: Block, _: Array) -> Array:
                return standardize_lazily(block, standardizer, space, block_cache).times(thin)

            return times_thin

        scores = RowMap(bind, vectors.shape[0], PRODUCTS, cost=vectors.shape[0])
        return Z.mapped(scores, work, transposed=False).T / columns.dof

    return product


def _may_sweep(Z: CentredMatrix, columns: ColumnStats, work: Space) -> bool:
    """Tell whether an iteration may multiply by the sparse rows in compiled sweeps.

    A sweep reads the rows as stored, without centring them. So it needs compiled loops on the host,
    float64 products, and means that are small enough to correct for afterwards.
    """
    if work.is_gpu or not Z.data.compiled:
        return False
    space = Z.executor.blocking(Z.data, THIN_PRODUCTS, work).space
    return space.double and has_small_mean(columns)


def _unshifted(standardizer: Standardizer) -> Standardizer:
    """Give a standardizer with no shift, whose remainder is the whole mean.

    Products leave the remainder out, and are corrected for it afterwards. The gain is kept.
    `standardizer` must have no unit, as that would be dropped.
    """
    mean = or_zero(standardizer.shift) + or_zero(standardizer.remainder)
    return Standardizer(remainder=mean, gain=standardizer.gain)


def _drift_of_a_sweep(run: int) -> float:
    """Give the drift of a sweep's two float64 products, whose sums have up to `run` terms."""
    return 2 * drift_of_runs(run, HOST)


def _drift_along_wide_rows(data: Dataset) -> float:
    """Give the drift of a float64 sum along a sparse row, or 0 for data that is dense or tall.

    Such a sum is not cut into runs, and may have a term for each column. In wide data it is longer
    than the sums down the columns, which are all that a pass's own drift allows for.
    """
    n, p = data.shape
    return drift_of_runs(p, HOST) if data.density is not None and p > n else 0.0


def _small_transpose(data: Dataset) -> Dataset | None:
    """Give a transposed copy of a sparse matrix in memory, if it has few entries per column.

    Their mean number must be at most 64, so that the copy takes about as much memory as a fit does
    anyway. It gives None for any other dataset.
    """
    if isinstance(data, SparseDataset) and data.X.nnz <= _MOST_ENTRIES_COPIED * data.shape[1]:
        return data.transposed()
    return None


def _swept_covariance_product(Z: CentredMatrix, columns: ColumnStats) -> Product:
    """Make the function that multiplies by the uncentred covariance, in one sweep of the rows.

    `_may_sweep` must be true. The caller must correct the products for the whole mean.
    """
    return _swept_product(Z, Z.data, or_one(columns.standardizer.gain), columns.dof)


def _swept_gram_product(Z: CentredMatrix, columns: ColumnStats, by_columns: Dataset) -> Product:
    """Make the function that multiplies by the uncentred Gram matrix, in one sweep of the columns.

    `by_columns` is the transposed data. Its rows are the data's columns, so it is weighted by their
    squared gains, and its columns are scaled by the roots of the data's weights. `_may_sweep` must
    be true, and the caller must centre both the arguments and the results.
    """
    gain = columns.standardizer.gain
    weighted = by_columns.weighted(None if gain is None else gain * gain)
    return _swept_product(Z, weighted, np.sqrt(or_one(Z.data.weights)), columns.dof)


def _swept_product(Z: CentredMatrix, data: Dataset, gain: HostArray, dof: float) -> Product:
    """Make the function that gives `vectors @ A.T @ A / dof`, in one sweep of the sparse `data`.

    A is `data`, uncentred, with each column times its `gain` and each row times the root of its
    weight. `dof` is the degrees of freedom. `Z` only lends its executor. The function takes and
    gives float64 rows on the host, and needs the compiled loops.
    """
    factors = gain / math.sqrt(dof)

    def product(vectors: Array) -> Array:
        (image,) = Z.executor.fold(data, sweep.swept_product(vectors * factors), HOST)
        image *= factors
        return image

    return product


def _row_squares(Z: CentredMatrix, standardizer: Standardizer, work: Space) -> HostArray:
    """Give the sum of squares of each of the n weighted rows, as `standardizer` reads it.

    It takes one pass in `work`, and does not divide by the degrees of freedom.
    """

    def bind(space: Space) -> BlockFunction:
        return lambda block, _: SparseRows.of(block, standardizer, space).row_squares()[:, None]

    if Z.data.density is None:
        kernel = reductions.squares(standardizer, by_columns=True)
        _, squares = Z.executor.fold(Z.data, kernel, work, transposed=True)
    else:
        squares = Z.mapped(RowMap(bind, 1, PRODUCTS), work, transposed=False)[:, 0]
    return np.maximum(HOST.put(squares), 0)
