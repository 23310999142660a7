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

# A variance below the promise's floor may still be divided by, if its relative error is this small.
_RESOLVED = 1e-3
# The discarded variance may have this many times the relative error of a kept one. It gathers the
# errors of them all, and a stricter limit would send more fits to a further pass.
_DISCARDED_ALLOWANCE = 10
# For a fraction any closer to 1, the rounding of a sum would decide the count of components.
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
    """How many components a fraction is hoped to take. It sizes the blocks, and limits nothing."""

    def count(self, variances: HostArray, columns: ColumnStats) -> int:
        """Count the components to keep, given the leading variances in descending order.

        That is `rank` if it is an integer. For a fraction, it is the fewest whose variances exceed
        that share of `columns.total`. If all those given fall short, it is one more than their
        number, as far as the data's rank allows.
        """
        if isinstance(self.rank, int):
            return self.rank
        target = min(self.rank, _LARGEST_FRACTION) * columns.total
        n_short = np.searchsorted(np.cumsum(np.maximum(variances, 0)), target, side="right")
        return max(min(int(n_short) + 1, columns.max_rank), 1)

    def likely_count(self, limit: int) -> int:
        """Guess the number of components, out of at most `limit`, before any variance is known.

        An integer `rank` is returned as it is. For a fraction, the guess is `expected` if that is
        set, and else about right if the j-th variance is 1 / j.
        """
        return self.rank if isinstance(self.rank, int) else self.expected or int(limit**self.rank)

    @property
    def least_count(self) -> int:
        """The fewest components that the answer can have: `rank`, or 1 for a fraction."""
        return self.rank if isinstance(self.rank, int) else 1


@dataclass(frozen=True)
class Spectrum:
    """A solver's answer: the leading variances in working units, their components and errors.

    The tests of its accuracy are these:

    | Test | True if |
    |---|---|
    | `keeps` | The kept variances are as accurate as promised |
    | `satisfies` | It `keeps` the promise, and is accurate enough to whiten by, if that is asked |
    | `knows_discarded` | The sum of the other variances is accurate too |
    | `is_final` | It `satisfies` the request and `knows_discarded` |
    | `is_beyond_doubt` | Even the variances below the promise's floor are accurate, and that sum |
    """

    columns: ColumnStats
    variances: HostArray
    components: Array
    """The components as rows, in float64, on the device that found them. In a spectrum of the Gram
    matrix they are its eigenvectors, of length n, until `eigh.with_components` replaces them."""
    errors: HostArray
    """The most that each variance is taken to be off by, in working units. It comes from a cautious
    model of the rounding, and is not a proof."""
    discarded: float
    """The total variance that the components leave out."""
    discarded_error: float
    """The most that the solver's value of `discarded` is taken to be off by. It is not updated if
    `solve` then measures that value again."""
    stalled: bool = False
    """Whether block Lanczos gave up before it converged."""
    rest: HostArray | None = None
    """Each discarded variance in descending order, found or only estimated, or else None."""
    basis: Array = None
    """The decomposed scatter's leading eigenvectors as rows, from which a later plan can start.
    They may outnumber the components. It is None if the solver offers none."""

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

        Such variances can only be rounding, and those beyond the rank get no error. If the
        components reach the data's rank, the discarded variance and its error are zero too. The
        arguments are the fields of the same names.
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
        """Tell whether every kept variance is within the promise's tolerance or below its floor."""
        if self._worst_error <= promise.tolerance:
            return True
        return bool(accurate_enough(self.variances, self.errors, promise).all())

    def knows_discarded(self, promise: Promise) -> bool:
        """Tell whether the relative error of `discarded` is within ten times the tolerance.

        The noise variance, which is worked out from it, must be that accurate.
        """
        return not self.discarded_error > _DISCARDED_ALLOWANCE * promise.tolerance * self.discarded

    def lets_discarded_be_measured(self, promise: Promise) -> bool:
        """Tell whether the components are accurate enough to measure the discarded variance by.

        A further pass would measure it, by projecting the components out of each row. What they
        leave behind must be within ten times the tolerance of it.

        A component whose variance w is off by e leans toward each other direction by about e / w,
        and so leaves `e**2 / w` of its own variance in each.
        """
        leaks = self.errors**2 / np.maximum(self.variances, self.errors + np.finfo(float).tiny)
        leaked = leaks.sum() * self.components.shape[1]
        return bool(
            leaked
            <= _DISCARDED_ALLOWANCE * promise.tolerance * (self.discarded - self.discarded_error)
        )

    def satisfies(self, request: Request) -> bool:
        """Tell whether the variances are so accurate that a finer solver has nothing to add.

        They must keep the promise. For whitening, each must also be at least its error, or a
        thousand times that if it is below the promise's floor. A variance that the rounding of the
        stored values could explain is excused. The discarded variance is not looked at.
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
        """Tell whether the errors are so small that a tighter bound on them would change nothing.

        Every variance, however small, must be within the tolerance and within 0.1%, and the
        discarded variance must be accurate too.
        """
        is_close = self._worst_error <= min(promise.tolerance, _RESOLVED)
        return is_close and self.knows_discarded(promise)

    @cached_property
    def _worst_error(self) -> float:
        """The largest relative error of any variance, or inf if the last variance is 0."""
        if not self.variances[-1] > 0:
            return math.inf
        return float((self.errors / self.variances).max())

    @cached_property
    def has_tied_signs(self) -> bool:
        """Whether the components' errors may have decided the sign of one of them.

        A component's largest loading is made positive. In symmetric data, loadings of opposite
        signs tie for that, and a small error picks the winner. A near tie in data that shows no
        symmetry does not count. A Gram matrix's spectrum must have been given its components.
        """
        after = np.zeros(0) if self.rest is None else self.rest[:1]
        steps = -np.diff(np.concatenate([[np.inf], self.variances, after, [-np.inf]]))
        gaps = np.minimum(steps[:-1], steps[1:])[: len(self.variances)]
        angles = self.errors / np.maximum(gaps, self.errors + np.finfo(float).tiny)
        return ties.has_tied_signs(self.components, angles)

    def signal(self, promise: Promise) -> HostArray:
        """Give a mask of the variances that are real, and so may be divided by in whitening.

        Such a variance exceeds both what the rounding of the stored values may have added, and the
        solver's error. Below the promise's floor, it must be a thousand times that error. A Gram
        matrix's spectrum must have been given its components.
        """
        return (self.variances > self._rounding()) & self._resolved(promise)

    def _rounding(self) -> HostArray | float:
        """Give the variance that the stored values' rounding may have added to each component.

        If even the most that it adds to any column is below every variance, it gives that one
        number instead. A Gram matrix's eigenvectors do not say which columns a component lies
        along, so while `components` has their length it gives the least that any column got.
        """
        if (most := self.columns.rounding.max()) < self.variances.min():
            return float(most)
        if self.components.shape[1] != len(self.columns.rounding):
            return float(self.columns.rounding.min())
        return loads_along(self.components, self.columns.rounding)

    def _resolved(self, promise: Promise) -> HostArray | bool:
        """Give a mask of the variances that are at least as large as their errors.

        A variance below the promise's floor must be a thousand times its error. It gives a plain
        True if every variance is a thousand times its error.
        """
        if self._worst_error <= _RESOLVED:
            return True
        covered = self.variances > promise.floor * self.variances[0]
        return self.errors <= np.where(covered, 1, _RESOLVED) * self.variances


def accurate_enough(variances: HostArray, errors: HostArray, promise: Promise) -> HostArray:
    """Give a mask of the variances that keep the promise, given their absolute `errors`.

    A variance does if it is within the tolerance, or is surely below the floor, where the promise
    no longer applies.
    """
    too_small = variances + errors <= promise.floor * variances[0]
    return too_small | (errors <= promise.tolerance * variances)


def loads_along(vectors: Array, diagonal: HostArray) -> HostArray:
    """Give the load `sum(v**2 * diagonal)` of each row v of `vectors`.

    That is the variance along v if no columns' covariances cancelled. Rounding errors scale with
    it, and not with the variance that is left.
    """
    weights = Space.of(vectors).put(diagonal[:, None])
    return HOST.put(linalg.matmul_between_passes(vectors * vectors, weights))[:, 0]


def most_components(n_rows: int, count: float, width: int) -> int:
    """Give the most components that `n_rows` weighted rows of `width` columns can have.

    `count` is their total weight. A row counts as often as its weight says, so the result is the
    larger of `n_rows` and `count`, but at most `width`.
    """
    return min(max(n_rows, int(count)), width)
