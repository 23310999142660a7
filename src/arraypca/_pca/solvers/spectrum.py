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
_LARGEST_FRACTION = 1 - 1e-13  # closer to 1, the rounding of a sum would decide the rank


@dataclass(frozen=True)
class Request:
    rank: int | float
    """A number of components, or a fraction of the variance for them to exceed."""
    promise: Promise
    whiten: bool = False
    seed: int = 0
    expected: int | None = None
    """The rank that a fraction is hoped to take. It sizes the blocks, and limits nothing."""

    def count(self, variances: HostArray, columns: ColumnStats) -> int:
        """How many to keep, given the leading variances. More than those, if they fall short."""
        if isinstance(self.rank, int):
            return self.rank
        goal = min(self.rank, _LARGEST_FRACTION) * columns.total
        short = np.searchsorted(np.cumsum(np.maximum(variances, 0)), goal, side="right")
        return max(min(int(short) + 1, columns.max_rank), 1)

    def likely_count(self, limit: int) -> int:
        """A guess made before any variance is known: about right if the j-th is 1 / j."""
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
    """In float64, on the device that found them."""
    errors: HostArray
    discarded: float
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
        """Remove what can only be rounding: negative variances, and any beyond the data's rank."""
        variances, any_left = np.maximum(variances, 0), len(variances) < columns.max_rank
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
        """Whether every variance is as accurate as the promise asks."""
        if self._worst_error <= promise.tolerance:
            return True
        return bool(kept(self.variances, self.errors, promise).all())

    def knows_discarded(self, promise: Promise) -> bool:
        """Whether the variance that is left out is accurate enough for `noise_variance_`."""
        return not self.discarded_error > 10 * promise.tolerance * self.discarded

    def lets_discarded_be_measured(self, promise: Promise) -> bool:
        """Whether a pass that projects these components out would find the discarded variance.

        A component whose variance w is off by e leans toward each other direction by about e / w,
        and so leaves `e**2 / w` of its own variance in each.
        """
        leaks = self.errors**2 / np.maximum(self.variances, self.errors + np.finfo(float).tiny)
        leaked = leaks.sum() * self.components.shape[1]
        return bool(leaked <= 10 * promise.tolerance * (self.discarded - self.discarded_error))

    def satisfies(self, request: Request) -> bool:
        """Whether a more precise solver has nothing to add."""
        if not self.keeps(request.promise):
            return False
        if not request.whiten:
            return True
        only_rounding = self.variances + self.errors <= self._rounding()
        return bool((only_rounding | self._resolved(request.promise)).all())

    def is_final(self, request: Request) -> bool:
        """Whether it satisfies the request, and needs no pass for the discarded variance either."""
        return self.satisfies(request) and self.knows_discarded(request.promise)

    def is_beyond_doubt(self, promise: Promise) -> bool:
        """Whether its errors are so small that a closer estimate of them would change nothing."""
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
        """Which variances stand clear of the data's own rounding, and of the solver's."""
        return (self.variances > self._rounding()) & self._resolved(promise)

    def _rounding(self) -> HostArray | float:
        """Give the variance that storing the values may have added along each component.

        If even the largest of any column is below every variance, that stands in for them all.
        """
        if (most := self.columns.rounding.max()) < self.variances.min():
            return float(most)
        return uncancelled(self.components, self.columns.rounding)

    def _resolved(self, promise: Promise) -> HostArray | bool:
        """Say which variances stand clear of the solver's error, or True if they all do."""
        if self._worst_error <= _RESOLVED:
            return True
        covered = self.variances > promise.floor * self.variances[0]
        return self.errors <= np.where(covered, 1, _RESOLVED) * self.variances


def kept(variances: HostArray, errors: HostArray, promise: Promise) -> HostArray:
    """Which variances are accurate enough, or certainly too small for the promise to cover."""
    too_small = variances + errors <= promise.floor * variances[0]
    return too_small | (errors <= promise.tolerance * variances)


def uncancelled(vectors: Array, diagonal: HostArray) -> HostArray:
    """`sum(v**2 * diagonal)` for each row v: its variance, if no columns' covariances cancelled.

    Rounding errors scale with this, and not with the variance that is left.
    """
    weights = Space.of(vectors).put(diagonal[:, None])
    return HOST.put(linalg.matmul_between_passes(vectors * vectors, weights))[:, 0]


def most_components(n_rows: int, count: float, width: int) -> int:
    """As many as the rows would have if each were repeated as often as its weight says."""
    return min(max(n_rows, int(count)), width)
