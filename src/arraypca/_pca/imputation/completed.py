"""The covariance of a completed table, and its leading components.

The covariance is held as a square root, and decomposed by SVDs. Once the columns are back in their
own units, its variances can be too far apart for an eigensolver of the covariance itself.
"""

from dataclasses import dataclass

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, HostArray, Space
from ..._engine.statistics.columns import ColumnStats
from ..solvers.centred import Factor
from ..solvers.full import full
from ..solvers.spectrum import Request, Spectrum

# For a table of up to this many columns, every variance is found. That costs the cube of the width,
# which is why a wider table gets an iteration.
_WIDEST_WHOLE = 512
# The iteration of `_leading` carries this many vectors beyond the wanted ones, so that a near tie
# just after the last of those does not slow it.
_SPARE_VECTORS = 10
# That iteration stops once a step changes each variance by less than this share, which is far below
# its sampling error.
_SETTLED = 1e-5
# A change below this share of the first variance counts as settled too. Without it, the rounding of
# a variance that is next to zero would keep the iteration going.
_NEGLIGIBLE = DOUBLE_EPS**1.5
# The iteration stops after this many steps, with no warning. It is slow only where many variances
# nearly tie, and there any of their directions has nearly the right variance. On 8,000 evenly
# spaced variances, the first five took 80 steps, and were off by 4e-4.
_MOST_STEPS = 100
# Each step searches this many sets of vectors: the current set, and its repeated products with the
# covariance. More sets would take fewer steps, but each with a larger QR factorisation.
_KRYLOV_SETS = 3
# An SVD's rounding is taken to move a variance w by this many eps, times `sqrt(w * first)`.
_ERROR_IN_EPS = 4


@dataclass(frozen=True)
class Completed:
    """A table's expected mean, and its expected covariance `root.T @ root + diag(unshared)`.

    These are what the table should have with its holes filled. The covariance is about `mean`, and
    is divided by the rows' total weight, with no correction for degrees of freedom.
    """

    mean: HostArray
    """The mean of each column."""
    root: HostArray
    """A square root of the covariance less `diag(unshared)`, with any number of rows and a column
    for each of the table's. Its rows need not be the table's."""
    unshared: HostArray
    """For each column, the variance that its holes add and that it shares with no other column."""

    @property
    def variances(self) -> HostArray:
        """The variance of each column, which is the covariance's diagonal."""
        return linalg.column_squares(self.root, HOST) + self.unshared

    def scaled(self, gain: HostArray) -> "Completed":
        """Give the mean and covariance that result from multiplying column j by `gain[j]`."""
        return Completed(self.mean * gain, self.root * gain, self.unshared * gain**2)

    def widened(self, varying: HostArray) -> "Completed":
        """Put back the input's constant columns, each with a mean and a variance of zero.

        `varying` is a mask over all the input's columns, which is true for those that are held
        here.
        """
        if varying.all():
            return self

        def with_zeros(part: HostArray) -> HostArray:
            wider = np.zeros((*part.shape[:-1], len(varying)))
            wider[..., varying] = part
            return wider

        return Completed(with_zeros(self.mean), with_zeros(self.root), with_zeros(self.unshared))

    def about_zero(self, shift: HostArray) -> "Completed":
        """Give the uncentred second moments of the table after `shift` is added to each row.

        The result's mean is zero, and its covariance is this one plus `outer(m, m)`, where m is
        `mean + shift`. That is what a fit with `center=False` decomposes.
        """
        root = np.vstack([self.mean + shift, self.root])
        return Completed(np.zeros_like(self.mean), root, self.unshared)


def decomposed(completed: Completed, columns: ColumnStats, request: Request) -> Spectrum:
    """Find the requested variances and components of a completed table's covariance.

    `completed` is in working units, and `columns` has its columns' statistics. A narrow table, or
    one of which many components are wanted, goes to the `full` solver. Any other gets an iteration.
    The errors in the result cover only rounding, not the iteration or the imputation.

    For a fraction of the variance, the iteration finds no more components than `completed.root` has
    rows, and no route keeps more than `columns.max_rank`. So they may fall short of the fraction.
    """
    height, width = completed.root.shape
    wanted = request.rank if isinstance(request.rank, int) else min(height, width)
    if width <= max(_WIDEST_WHOLE, _KRYLOV_SETS * (wanted + _SPARE_VECTORS)):
        return full(_FullSolverInput(completed, columns), request, HOST)
    variances, components = _leading(completed, wanted)
    count = request.count(variances, columns)
    variances = variances[:count]
    errors = _ERROR_IN_EPS * DOUBLE_EPS * np.sqrt(variances[0] * variances)
    discarded = _variance_across(completed, components[:count])
    return Spectrum.clipped(columns, variances, components[:count], errors, discarded)


@dataclass(frozen=True)
class _FullSolverInput:
    """A completed table and its columns' statistics, in the form that the `full` solver takes."""

    completed: Completed
    columns: ColumnStats

    def factor(self, work: Space) -> Factor:
        """Give a triangle R for which `R.T @ R` is the covariance, with the columns' statistics.

        The covariance includes `diag(unshared)`. R is computed in the space `work`.
        """
        parts = [self.completed.root, np.diag(np.sqrt(self.completed.unshared))]
        width = len(self.completed.unshared)
        return Factor(self.columns, factorisations.triangle(parts, width, work))


def _leading(completed: Completed, count: int) -> tuple[HostArray, HostArray]:
    """Give the covariance's `count` largest variances, descending, and their components as rows.

    It takes restarted block Krylov steps from a fixed random start, until the variances settle.
    After `_MOST_STEPS` steps it gives what it has, with no warning.
    """
    size = count + _SPARE_VECTORS
    vectors = np.random.default_rng(0).standard_normal((size, len(completed.unshared)))
    vectors = factorisations.orthonormal_rows(_times_covariance(completed, vectors))
    variances = np.zeros(count)
    for _ in range(_MOST_STEPS):
        basis = vectors
        for _ in range(_KRYLOV_SETS - 1):
            basis = factorisations.orthonormal_rows(
                np.vstack([basis, _times_covariance(completed, basis[-size:])])
            )
        parts = [completed.root @ basis.T, (basis * np.sqrt(completed.unshared)).T]
        singular, mixing = factorisations.right_svd(
            factorisations.triangle(parts, len(basis), HOST)
        )
        vectors = mixing[:size] @ basis
        earlier = variances
        variances = singular[:count] ** 2
        if np.allclose(earlier, variances, rtol=_SETTLED, atol=_NEGLIGIBLE * variances[0]):
            break
    return variances, vectors[:count]


def _times_covariance(completed: Completed, vectors: HostArray) -> HostArray:
    """Give `vectors @ covariance` for a completed table, without forming its covariance."""
    return vectors @ completed.root.T @ completed.root + vectors * completed.unshared


def _variance_across(completed: Completed, components: HostArray) -> float:
    """Give the total variance that the orthonormal rows of `components` leave unexplained.

    It is summed from the residuals, as subtracting the components' variances from the table's total
    could cancel all its digits.
    """
    residuals = completed.root @ components.T @ components
    residuals -= completed.root
    outside = np.maximum(1 - linalg.column_squares(components, HOST), 0)
    return float(linalg.column_squares(residuals, HOST).sum() + completed.unshared @ outside)
