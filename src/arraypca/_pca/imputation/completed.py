"""The covariance of a completed table, and its leading components.

It is held as a factor, and decomposed by SVDs. Once the columns are back in their own units, its
variances can be too far apart for an eigensolver of the covariance itself.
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

# For a table of up to this many columns, every variance is found.
_WIDEST_WHOLE = 512
# The iteration of `_leading` carries this many vectors beyond the wanted ones.
_SPARE_VECTORS = 10
# That iteration stops once a step changes each variance by this share, which is far below its
# sampling error.
_SETTLED = 1e-5
_MOST_STEPS = 100


@dataclass(frozen=True)
class Completed:
    """The mean and the covariance that a table is expected to have once its holes are filled.

    The covariance about `mean` is `rows.T @ rows + diag(noise)`.
    """

    mean: HostArray
    rows: HostArray
    noise: HostArray

    @property
    def variances(self) -> HostArray:
        """The variance of each column, which is the covariance's diagonal."""
        return linalg.column_squares(self.rows, HOST) + self.noise

    def scaled(self, gain: HostArray) -> "Completed":
        """Multiply each column by its gain."""
        return Completed(self.mean * gain, self.rows * gain, self.noise * gain**2)

    def among(self, varying: HostArray) -> "Completed":
        """Widen the table to all the input's columns, with zeros where `varying` is false."""
        if varying.all():
            return self

        def widened(part: HostArray) -> HostArray:
            wider = np.zeros((*part.shape[:-1], len(varying)))
            wider[..., varying] = part
            return wider

        return Completed(widened(self.mean), widened(self.rows), widened(self.noise))

    def about_zero(self, shift: HostArray) -> "Completed":
        """Add `shift` to the mean, and give the products about zero in place of the covariance."""
        rows = np.vstack([self.mean + shift, self.rows])
        return Completed(np.zeros_like(self.mean), rows, self.noise)


def decomposed(table: Completed, columns: ColumnStats, request: Request) -> Spectrum:
    """Find the requested components of a completed table that is in working units.

    A narrow table, or one of which many components are wanted, goes to the `full` solver. Any other
    gets an iteration.
    """
    height, width = table.rows.shape
    wanted = request.rank if isinstance(request.rank, int) else min(height, width)
    if width <= max(_WIDEST_WHOLE, 3 * (wanted + _SPARE_VECTORS)):
        return full(_Whole(table, columns), request, HOST)
    variances, components = _leading(table, wanted)
    count = request.count(variances, columns)
    variances = variances[:count]
    errors = np.full(len(variances), 4 * DOUBLE_EPS * np.sqrt(variances[0] * variances))
    discarded = _variance_across(table, components[:count])
    return Spectrum.clipped(columns, variances, components[:count], errors, discarded)


@dataclass(frozen=True)
class _Whole:
    """A completed table, as the `full` solver takes it."""

    table: Completed
    columns: ColumnStats

    def factor(self, work: Space) -> Factor:
        """Give the triangular factor of the table's covariance, including its noise."""
        blocks = [self.table.rows, np.diag(np.sqrt(self.table.noise))]
        return Factor(self.columns, factorisations.triangle(blocks, len(self.table.noise), work))


def _leading(table: Completed, count: int) -> tuple[HostArray, HostArray]:
    """Find the first `count` variances and components, by restarted block Krylov steps."""
    size = count + _SPARE_VECTORS
    vectors = np.random.default_rng(0).standard_normal((size, len(table.noise)))
    vectors = factorisations.orthonormal_rows(_image(table, vectors))
    variances = np.zeros(count)
    for _ in range(_MOST_STEPS):
        basis = vectors
        for _ in range(2):
            basis = factorisations.orthonormal_rows(
                np.vstack([basis, _image(table, basis[-size:])])
            )
        blocks = [table.rows @ basis.T, (basis * np.sqrt(table.noise)).T]
        singular, mixing = factorisations.right_svd(
            factorisations.triangle(blocks, len(basis), HOST)
        )
        vectors = mixing[:size] @ basis
        earlier = variances
        variances = singular[:count] ** 2
        if np.allclose(earlier, variances, rtol=_SETTLED, atol=DOUBLE_EPS**1.5 * variances[0]):
            break
    return variances, vectors[:count]


def _image(table: Completed, vectors: HostArray) -> HostArray:
    """Multiply each row of `vectors` by the table's covariance."""
    return vectors @ table.rows.T @ table.rows + vectors * table.noise


def _variance_across(table: Completed, components: HostArray) -> float:
    """Sum the variance that is orthogonal to the components, from the residuals.

    Subtracting the components' variances from the total could cancel all its digits.
    """
    residuals = table.rows @ components.T @ components
    residuals -= table.rows
    outside = np.maximum(1 - linalg.column_squares(components, HOST), 0)
    return float(linalg.column_squares(residuals, HOST).sum() + table.noise @ outside)
