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
# The most entries in one batch of the systems that `_fill_by_qr` factors: 2 MB of float64.
_ENTRIES_AT_ONCE = 2**18
# This relative error is more than any solver makes in the variance that it gives to a column.
_MOST_SOLVER_ERROR = 1e-3


@dataclass(frozen=True)
class Guesser:
    """Fills each hole with its mean given the rest of its row, under a Gaussian in working units.

    The covariance is `factors @ factors.T + diag(noise)`, where `factors` is features by
    components, as in a factor model, and `noise` has a variance for each feature.
    `keeps_every_digit` chooses the slower route by QR, for a variance that is far above the noise.
    """

    factors: HostArray
    noise: HostArray
    keeps_every_digit: bool

    @staticmethod
    def for_densities(gaussian: Gaussian) -> "Guesser":
        """Make a guesser with exactly the covariance of `gaussian`, as likelihoods need.

        A guesser fills each hole with its mean, given the rest of its row. `gaussian` must have
        been made `invertible`. All the columns get the same noise. If a variance is over 1e10 times
        that noise, the guesser takes the slower and more accurate route by QR.
        """
        factors, noise = _factors_and_noise(gaussian)
        needs_qr = gaussian.variances.max(initial=0) > _WIDEST_RATIO * noise
        return Guesser(factors, np.full(len(factors), noise), bool(needs_qr))

    @staticmethod
    def for_values(gaussian: Gaussian) -> "Guesser":
        """Make a guesser in which each column's noise is its variance outside the components.

        This serves `transform` and `impute`. One noise for all would be far too small for a column
        in large units, whose chance values would then be trusted, and far too large for one in
        small units. The Gaussian's one noise is used only if edits have made the components explain
        more than some column's variance.
        """
        factors, common = _factors_and_noise(gaussian)
        variances = gaussian.columns.variances
        explained = np.square(factors).sum(axis=1)
        noise = variances - explained
        # Only edits can make the components explain clearly more than a column's whole variance.
        if (noise < -_MOST_SOLVER_ERROR * variances - common).any():
            noise = np.full(len(factors), common)
        noise = np.maximum(noise, explained / _WIDEST_RATIO)
        return Guesser(factors, np.where(noise > 0, noise, 1), keeps_every_digit=False)

    def fill(self, Z: HostArray, absent: HostArray, is_density: bool) -> HostArray:
        """Overwrite each hole of Z in place with its mean, given the rest of its row.

        Z holds centred float64 rows in working units, and the mask `absent` is true at its holes.
        Its known cells may change by rounding. Return a number for each row. With `is_density` it
        is the log-determinant of the covariance of the row's holes given its known cells, and
        otherwise it is of no use.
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
        """Fill each hole of Z in place with its conditional mean, by a small system for each row.

        Z holds centred rows, with each column divided by the standard deviation of its noise. It is
        zero at the holes, which the mask `absent` marks. If `is_density`, return for each row the
        log-determinant of its holes' conditional covariance in those units, and otherwise zeros.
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
        """Fill each hole of Z in place with its conditional mean, by one QR for each row.

        Z holds centred rows, with each column divided by the standard deviation of its noise. It is
        zero at the holes, which the mask `absent` marks. Each row's known cells are regressed on
        the factors. That is slower than `_fill_by_inverses`, but squares nothing and so keeps more
        digits. Return for each row the log-determinant of its holes' conditional covariance in
        those units, which is zero if it has none.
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
        """The factors, with each feature's row divided by the standard deviation of its noise."""
        return self.factors / np.sqrt(self.noise)[:, None]

    @cached_property
    def _loadings(self) -> HostArray:
        """The matrix B, features by components, such that `I - B @ B.T` inverts the covariance.

        That is the covariance of rows whose columns are divided by the deviations of their noise.
        """
        axes, sizes, _ = np.linalg.svd(self._scaled_factors, full_matrices=False)
        return np.ascontiguousarray(axes * (sizes / np.hypot(sizes, 1)))


def _factors_and_noise(gaussian: Gaussian) -> tuple[HostArray, float]:
    """Give `(factors, noise)`, for which `factors @ factors.T + noise * I` is the covariance.

    `factors` is features by components, and both are in working units. If the components span every
    feature, any noise below the least variance would do, and half of that is used.
    """
    variances = gaussian.variances
    noise = gaussian.noise
    if len(variances) == gaussian.basis.shape[1]:
        noise = variances.min() / 2
    return gaussian.basis.T * np.sqrt(np.maximum(variances - noise, 0)), noise
