"""What a solver is asked for, and what it answers."""

import math
from dataclasses import dataclass

import numpy as np

from ..._backend import linalg
from ..._backend.space import HOST, Array, HostArray, Space
from ..._cached import cached_property
from ..._engine.statistics.columns import ColumnStats
from ..._promise import Promise
from . import ties

_RESOLVED = 1e-3  # a variance below the promise's floor is still of use with an error this small
# For a fraction any closer to 1, the rounding of a sum would decide the rank.
_LARGEST_FRACTION = 1 - 1e-13


@dataclass(frozen=True)
class Request:
    """What a solver is asked for: how many components, and how accurately."""

    rank: int | float
    """A number of components, or a fraction of the variance for them to exceed."""
    promise: Promise
    whiten: bool = False
    seed: int = 0
    expected: int | None = None
    """The rank that a fraction is hoped to take. It sizes the blocks, and limits nothing."""

    def count(self, variances: HostArray, columns: ColumnStats) -> int:
        """Count the components to keep, given the leading variances.

        If those variances fall short of the requested fraction, the count is one more than their
        number, as far as the data's rank allows.
        """
        if isinstance(self.rank, int):
            return self.rank
        goal = min(self.rank, _LARGEST_FRACTION) * columns.total
        short = np.searchsorted(np.cumsum(np.maximum(variances, 0)), goal, side="right")
        return max(min(int(short) + 1, columns.max_rank), 1)

    def likely_count(self, limit: int) -> int:
        """Guess the number of components, out of at most `limit`, before any variance is known.

        For a fraction, the guess is about right if the j-th variance is 1 / j.
        """
        return self.rank if isinstance(self.rank, int) else self.expected or int(limit**self.rank)

    @property
    def least_count(self) -> int:
        """How many components there are sure to be, and so must be room for from the start."""
        return self.rank if isinstance(self.rank, int) else 1


@dataclass(frozen=True)
class Spectrum:
    """The leading variances in working units, with components as rows and estimated errors."""

    columns: ColumnStats
    variances: HostArray
    components: Array
    """The components as rows, in float64, on the device that found them."""
    errors: HostArray
    """A bound on the absolute error of each variance."""
    discarded: float
    """The total variance that the components leave out."""
    discarded_error: float
    stalled: bool = False
    """Whether an iteration ran out of passes."""
    rest: HostArray | None = None
    """The variances that are left out, if the solver found or estimated each of them."""
    basis: Array = None
    """Leading eigenvectors of the decomposed scatter, from which the next try can start."""

    @staticmethod
    def clipped(
        columns: ColumnStats,
        variances: HostArray,
        components: Array,
        errors: HostArray,
        discarded: float,
        discarded_error: float = 0.0,
        rest: HostArray | None = None,
        basis: Array = None,
    ) -> "Spectrum":
        """Make a spectrum in which negative variances, and any beyond the data's rank, are zero.

        Such variances can only be rounding.
        """
        any_left = len(variances) < columns.max_rank
        variances = np.maximum(variances, 0)
        if len(variances) > columns.max_rank:
            possible = np.arange(len(variances)) < columns.max_rank
            variances, errors = variances * possible, errors * possible
        return Spectrum(
            columns,
            variances,
            components,
            errors,
            max(discarded, 0.0) * any_left,
            discarded_error * any_left,
            rest=rest,
            basis=basis,
        )

    def keeps(self, promise: Promise) -> bool:
        """Tell whether every variance is as accurate as the promise asks."""
        if self._worst_error <= promise.tolerance:
            return True
        return bool(kept(self.variances, self.errors, promise).all())

    def knows_discarded(self, promise: Promise) -> bool:
        """Tell whether the variance that is left out is accurate enough for `noise_variance_`."""
        return not self.discarded_error > 10 * promise.tolerance * self.discarded

    def lets_discarded_be_measured(self, promise: Promise) -> bool:
        """Tell whether a pass that projects these components out would find what is discarded.

        A component whose variance w is off by e leans toward each other direction by about e / w,
        and so leaves `e**2 / w` of its own variance in each.
        """
        leaks = self.errors**2 / np.maximum(self.variances, self.errors + np.finfo(float).tiny)
        leaked = leaks.sum() * self.components.shape[1]
        return bool(leaked <= 10 * promise.tolerance * (self.discarded - self.discarded_error))

    def satisfies(self, request: Request) -> bool:
        """Tell whether the variances are so accurate that a finer solver has nothing to add.

        They must keep the promise. For whitening, each must also stand clear of the solver's error,
        unless it is only the data's own rounding.
        """
        if not self.keeps(request.promise):
            return False
        if not request.whiten:
            return True
        only_rounding = self.variances + self.errors <= self._rounding()
        return bool((only_rounding | self._resolved(request.promise)).all())

    def is_final(self, request: Request) -> bool:
        """Tell whether the spectrum satisfies the request, and knows the discarded variance too."""
        return self.satisfies(request) and self.knows_discarded(request.promise)

    def is_beyond_doubt(self, promise: Promise) -> bool:
        """Tell whether the errors are so small that a closer estimate would change nothing."""
        is_close = self._worst_error <= min(promise.tolerance, _RESOLVED)
        return is_close and self.knows_discarded(promise)

    @cached_property
    def _worst_error(self) -> float:
        """The largest relative error, which settles most questions, or inf if a variance is 0."""
        if not self.variances[-1] > 0:
            return math.inf
        return float((self.errors / self.variances).max())

    @cached_property
    def has_tied_signs(self) -> bool:
        """Whether a symmetry of the data leaves a sign to the errors of these components."""
        after = np.zeros(0) if self.rest is None else self.rest[:1]
        steps = -np.diff(np.concatenate([[np.inf], self.variances, after, [-np.inf]]))
        gaps = np.minimum(steps[:-1], steps[1:])[: len(self.variances)]
        angles = self.errors / np.maximum(gaps, self.errors + np.finfo(float).tiny)
        return ties.has_tied_signs(self.components, angles)

    def signal(self, promise: Promise) -> HostArray:
        """Mark the variances that stand clear of the data's own rounding, and of the solver's."""
        return (self.variances > self._rounding()) & self._resolved(promise)

    def _rounding(self) -> HostArray | float:
        """Give the variance that storing the values may have added along each component.

        If even the largest of any column is below every variance, that stands in for them all.
        """
        if (most := self.columns.rounding.max()) < self.variances.min():
            return float(most)
        return uncancelled(self.components, self.columns.rounding)

    def _resolved(self, promise: Promise) -> HostArray | bool:
        """Mark the variances that stand clear of the solver's error, or give True if all do."""
        if self._worst_error <= _RESOLVED:
            return True
        covered = self.variances > promise.floor * self.variances[0]
        return self.errors <= np.where(covered, 1, _RESOLVED) * self.variances


def kept(variances: HostArray, errors: HostArray, promise: Promise) -> HostArray:
    """Mark the variances that are accurate enough, or surely too small for the promise to cover."""
    too_small = variances + errors <= promise.floor * variances[0]
    return too_small | (errors <= promise.tolerance * variances)


def uncancelled(vectors: Array, diagonal: HostArray) -> HostArray:
    """Give the load `sum(v**2 * diagonal)` of each row v of `vectors`.

    That is the variance along v if no columns' covariances cancelled. Rounding errors scale with
    it, and not with the variance that is left.
    """
    weights = Space.of(vectors).put(diagonal[:, None])
    return HOST.put(linalg.matmul_between_passes(vectors * vectors, weights))[:, 0]


def most_components(n_rows: int, count: float, width: int) -> int:
    """Give the most components that `n_rows` weighted rows of `width` columns can have.

    `count` is their total weight. Each row counts as if it were repeated as often as its weight
    says.
    """
    return min(max(n_rows, int(count)), width)
