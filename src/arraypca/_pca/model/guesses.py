"""The means of a row's holes under a fitted model, given the rest of the row."""

from dataclasses import dataclass

import numpy as np

from ..._backend import linalg
from ..._backend.space import HostArray
from ..._cached import cached_property
from ..._engine.statistics import holes
from .gaussian import Gaussian

# The systems of `holes` lose as many digits as a variance is orders of magnitude above the noise.
# At this ratio they keep six.
_WIDEST_RATIO = 1e10
# The most entries in one batch of the systems that `_fill_by_qr` factors.
_ENTRIES_AT_ONCE = 2**18
# This relative error is more than any solver makes in the variance that it gives to a column.
_PROMISED = 1e-3


@dataclass(frozen=True)
class Guesser:
    """Guesses the holes of rows from a Gaussian in working units.

    The covariance is `factors @ factors.T + diag(noise)`, where `factors` is features by
    components. `keeps_every_digit` chooses the slower route by QR, for a variance that is far above
    the noise.
    """

    factors: HostArray
    noise: HostArray
    keeps_every_digit: bool

    @staticmethod
    def for_densities(gaussian: Gaussian) -> "Guesser":
        """Make the guesser of the model's own Gaussian, which has one noise for all columns."""
        factors, noise = _factors_and_noise(gaussian)
        is_delicate = gaussian.variances.max(initial=0) > _WIDEST_RATIO * noise
        return Guesser(factors, np.full(len(factors), noise), bool(is_delicate))

    @staticmethod
    def for_values(gaussian: Gaussian) -> "Guesser":
        """Make a guesser in which each column's noise is what the components leave of it.

        One noise for all would be far too small for a column in large units, whose chance values
        would then be taken for signal, and far too large for one in small units.
        """
        factors, common = _factors_and_noise(gaussian)
        variances = gaussian.columns.variances
        explained = np.square(factors).sum(axis=1)
        noise = variances - explained
        if (noise < -_PROMISED * variances - common).any():  # edits have left the columns behind
            noise = np.full(len(factors), common)
        noise = np.maximum(noise, explained / _WIDEST_RATIO)
        return Guesser(factors, np.where(noise > 0, noise, 1), keeps_every_digit=False)

    def fill(self, Z: HostArray, absent: HostArray, is_density: bool) -> HostArray:
        """Overwrite the cells of the centred rows Z that `absent` marks with their means.

        Return a number for each row. With `is_density` it is the log-determinant of the covariance
        of the row's holes, and otherwise it is of no use.
        """
        deviations = np.sqrt(self.noise)
        Z[absent] = 0
        Z /= deviations
        if self.keeps_every_digit:
            log_determinants = self._fill_by_qr(Z, absent)
        else:
            log_determinants = self._fill_by_inverses(Z, absent, is_density)
        Z *= deviations
        return log_determinants + absent @ np.log(self.noise) if is_density else log_determinants

    def _fill_by_inverses(self, Z: HostArray, absent: HostArray, is_density: bool) -> HostArray:
        """Fill the holes of Z in place by the formulas of `holes`, which is the quick route.

        Z is in units of each column's noise, and zero in its holes. Return the log-determinant of
        the covariance of each row's holes if `is_density`, and otherwise zeros.
        """
        loadings = self._loadings
        scores = linalg.matmul(Z, loadings)
        log_determinants = np.zeros(len(Z))
        for group in holes.grouped(absent, loadings.shape[1]):
            group.fill(Z, loadings, scores)
            if is_density:
                log_determinants[group.rows] = holes.log_determinants(loadings[group.columns])
        return log_determinants

    def _fill_by_qr(self, Z: HostArray, absent: HostArray) -> HostArray:
        """Fill the holes of Z in place, by regressing each row's known cells on the factors.

        This is slower than `_fill_by_inverses`, but squares nothing and so keeps more digits.
        Return the log-determinant of the covariance of each row's holes, in units of the noise.
        """
        factors = self._scaled_factors
        width, rank = factors.shape
        of_complete_row = np.log1p(np.square(factors).sum(axis=0)).sum()
        log_determinants = np.zeros(len(Z))
        (incomplete,) = np.nonzero(absent.any(axis=1))
        height = max(_ENTRIES_AT_ONCE // ((width + rank) * (rank + 1)), 1)
        for rows in np.split(incomplete, range(height, len(incomplete), height)):
            systems = np.zeros((len(rows), width + rank, rank + 1))
            systems[:, :width, :rank] = factors * ~absent[rows, :, None]
            systems[:, :width, rank] = Z[rows]
            systems[:, width:, :rank] = np.eye(rank)
            R = np.asarray(np.linalg.qr(systems, mode="r"))[:, :rank]
            scores = np.linalg.solve(R[:, :, :rank], R[:, :, rank:])[:, :, 0]
            Z[rows] += scores @ factors.T * absent[rows]
            pivots = np.abs(R.diagonal(axis1=1, axis2=2))
            log_determinants[rows] = of_complete_row - 2 * np.log(pivots).sum(axis=1)
        return log_determinants

    @property
    def _scaled_factors(self) -> HostArray:
        """The factors, in units of each column's noise."""
        return self.factors / np.sqrt(self.noise)[:, None]

    @cached_property
    def _loadings(self) -> HostArray:
        """The matrix B of the module `holes`, features by components, for a noise of 1."""
        axes, sizes, _ = np.linalg.svd(self._scaled_factors, full_matrices=False)
        return np.ascontiguousarray(axes * (sizes / np.hypot(sizes, 1)))


def _factors_and_noise(gaussian: Gaussian) -> tuple[HostArray, float]:
    """Split a Gaussian's covariance into `factors @ factors.T` and one noise for all columns.

    If every component is kept, any noise below the least variance would do, and half of it is used.
    """
    variances = gaussian.variances
    noise = gaussian.noise
    if len(variances) == gaussian.basis.shape[1]:
        noise = variances.min() / 2
    return gaussian.basis.T * np.sqrt(np.maximum(variances - noise, 0)), noise
