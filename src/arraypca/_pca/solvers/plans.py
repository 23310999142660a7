"""A plan is one way to solve a problem: a solver, its products and its eigensolver.

Each can be run by itself. `costs` makes the plans for a problem, and `choice` runs them in turn.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import ClassVar

import numpy as np

from ..._backend import memory
from ..._backend.space import Array, Space
from ..._promise import SINGLE
from . import eigh, krylov, subspace_on_rows
from .centred import CentredMatrix, Scatter
from .full import full
from .leading import Goal, subspace_width
from .operators import Operator, covariance_operator, gram_operator, on_gram_side
from .rounding import least_provable_variance
from .rungs import RoundedIntegers, Rung
from .spectrum import Request, Spectrum

RESIDUAL_SHARE = 1 / 4
"""An iteration shrinks its residuals to this share of the tolerance. The variances would need less,
but the components converge more slowly, and an error in one could flip its sign."""

# An answer with at most this relative error may be confirmed. The error's square, over the gap, is
# then likely to be within the promise.
_CLOSE = 2e-3
# A 16-bit scatter that a confirmation may follow is decomposed if its least possible error is
# within this. It is a margin below `_CLOSE`, as the real bound is larger than the least possible.
_WORTH_DECOMPOSING = _CLOSE / 4
# An iteration's early values are too low, and are taken to be at least this share of the true ones.
# That is no bound. If they are lower, the iteration stops for nothing and a finer plan answers.
_EARLY_VALUE_SHARE = 1 / 2
# An answer is confirmed only if the gap after it is this many times its errors. Two values that
# move toward each other then close at most a quarter of it.
_GAP_OVER_ERROR = 8
# A scatter must have this many times as many rows as a confirmation has vectors, or a finer scatter
# would take little longer. For each cell of the data, a confirmation takes 4 operations a vector,
# and the host's scatter 1 a row. A GPU's usually takes 2.
_THINNESS_ON_GPU = 3
_THINNESS_ON_HOST = 8
# The drift of float32 products, as `Floats` measures it on Gaussian rows.
_USUAL_FLOAT32_DRIFT = 3e-6

# A probe's time and blocks are planned for this many components.
PROBED_RANK = 16
PROBE_SHARE = 1 / 6
"""A probe that fails wastes at most about this share of the time that the next plan takes."""


class Grade(IntEnum):
    """How precise a plan is. If one is not precise enough, nor is another of the same grade."""

    ROUNDED = auto()
    """The plan's values are rounded to fewer than 32 bits."""
    COARSE = auto()
    """The plan multiplies in float32, where the device has float64."""
    SQUARED = auto()
    """The plan decomposes a scatter of the device's finest products."""
    STAGED = auto()
    """The plan iterates on the finest products, and seeks small variances apart from large ones."""
    FACTORED_IN_SINGLE = auto()
    """The plan takes the SVD of a float32 factor, on a device that has no float64."""
    FACTORED = auto()
    """The plan takes the SVD of a float64 factor."""


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """One way to solve a problem, with its predicted time and memory, and its grade.

    A `run` ends in one of four ways. After any but the first, `successors` says what to try next.

    | The plan | Its result |
    |---|---|
    | settles | A spectrum that `settles` accepts |
    | falls short | A spectrum that `settles` refuses, as its errors are too large |
    | stalls | A spectrum with `stalled` set and useless errors, as block Lanczos gave up |
    | gives way | None, as it saw that another plan should take over |

    Only an iteration "gives up", when it runs out of patience. Its plan may then try another
    eigensolver, stall or give way.
    """

    iterates_on_rows: ClassVar[bool] = False
    """Whether the plan makes passes until it converges. Any other plan is called direct."""
    seconds: float = 0
    """The predicted time."""
    n_bytes: float = 0
    """The predicted memory for the work arrays."""
    margin: float = 1
    """A factor on `seconds` when plans are ranked, which is above 1 if this one may fail."""

    @property
    @abstractmethod
    def solver(self) -> str:
        """The value of `svd_solver` by which a caller asks for this plan."""

    @property
    @abstractmethod
    def work(self) -> Space:
        """The space in which the plan multiplies."""

    @property
    @abstractmethod
    def grade(self) -> Grade:
        """How precise the plan is."""

    @abstractmethod
    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence["Plan"] = (),
    ) -> Spectrum | None:
        """Find the components of Z that `request` asks for, with an error for each variance.

        `earlier` is the answer of a plan that fell short, to start from if that helps. `others` are
        the plans that may follow. It gives None only if it sees that one of those should take over.
        A spectrum may still be too inaccurate, so the caller must ask whether it `settles`.
        """

    @property
    def fits(self) -> bool:
        """Whether the plan's work arrays fit in the memory that is free now."""
        return memory.fits(self.n_bytes, self.work.float64)

    def settles(self, spectrum: Spectrum, request: Request) -> bool:
        """Tell whether this plan's `spectrum` is good enough that no other plan need run.

        Its variances must satisfy the request. After 16-bit products, confirmed or not, there are
        two more tests. The discarded variance must be accurate, or off a GPU the components must be
        good enough to measure it by. For a tolerance of 1e-4 or less, no component's sign may be
        left to rounding.
        """
        if self.grade > Grade.ROUNDED:
            return spectrum.satisfies(request)
        # No later pass mends a sign. One can measure the discarded variance, but only as well as
        # the components allow.
        promise = request.promise
        # A GPU takes a finer scatter in less time than it measures what is left out.
        is_measurable = not self.work.is_gpu and spectrum.lets_discarded_be_measured(promise)
        if not (
            spectrum.satisfies(request) and (spectrum.knows_discarded(promise) or is_measurable)
        ):
            return False
        return not (promise.tolerance <= SINGLE.tolerance and spectrum.has_tied_signs)

    def successors(self, others: Sequence["Plan"], spectrum: Spectrum | None) -> list["Plan"]:
        """Pick from `others` the plans still worth trying, now that this one has not settled.

        `spectrum` is this plan's answer, or None if it gave way. By default the plans of a higher
        grade are picked, in their order, whether or not they fit in memory.
        """
        return [other for other in others if other.grade > self.grade]


@dataclass(frozen=True)
class Full(Plan):
    """The plan that takes the SVD of a triangular factor, which is the most precise."""

    solver = "full"
    space: Space

    @property
    def work(self) -> Space:
        return self.space

    @property
    def grade(self) -> Grade:
        return Grade.FACTORED if self.work.double else Grade.FACTORED_IN_SINGLE

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum:
        """Find the components by the SVD of a factor of Z, ignoring `earlier` and `others`."""
        return full(Z, request, self.work)


@dataclass(frozen=True)
class Covariance(Plan):
    """The plan that decomposes the p x p covariance, which suits tall data.

    `Gram` is a subclass that differs only in its scatter, so this type stands for either.
    """

    solver = "covariance_eigh"
    rung: Rung
    goal: Goal | None = None
    """The goal of a subspace iteration to try before `eigh`, if that should be quicker."""

    @property
    def work(self) -> Space:
        return self.rung.work

    @property
    def grade(self) -> Grade:
        """How precise the plan is: ROUNDED for 16 bits, SQUARED for the device's finest products.

        Between those, float32 products on a device that has float64 are COARSE.
        """
        if self.rung.rounds_values:
            return Grade.ROUNDED
        return Grade.SQUARED if self.work is self.work.ladder[-1] else Grade.COARSE

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum | None:
        """Compute the covariance of Z with the plan's rung, and decompose it.

        `earlier` is the answer of a less precise plan, to start from. It gives None if the rung's
        rounding is sure to exceed the tolerance of the last wanted variance, and a more precise
        plan among `others` fits in memory. With the device's finest products it never gives None.
        A spectrum may still fall short.
        """
        return self._decompose(Z.covariance(self.rung), request, earlier, others)

    def successors(self, others: Sequence[Plan], spectrum: Spectrum | None) -> list[Plan]:
        """Pick the more precise of `others`, to try now that this plan has not settled.

        `spectrum` is its answer, or None if it gave way. If that came from 16-bit products and
        narrowly failed, a new `Confirmation` goes first. After `RoundedIntegers`, plans of the
        grade COARSE are left out, unless there is an answer and it shows that float32 may do.
        """
        finer = super().successors(others, spectrum)
        if isinstance(self.rung, RoundedIntegers):
            # With no answer, the integers' rounding was hopeless, so float32 is not tried either.
            may_suit_float32 = spectrum is not None and _may_suit_float32(spectrum)
            if not may_suit_float32:
                finer = [plan for plan in finer if plan.grade > Grade.COARSE]
        if spectrum is None or self.grade is not Grade.ROUNDED:
            return finer
        confirmation = Confirmation.of(self, spectrum)
        return finer if confirmation is None else [confirmation, *finer]

    def _decompose(
        self, scatter: Scatter, request: Request, earlier: Spectrum | None, others: Sequence[Plan]
    ) -> Spectrum | None:
        """Decompose the scatter by the quickest eigensolver that suits, with `eigh` as the last.

        `earlier` is the answer of a less precise plan, to start from. It gives None if the rung's
        rounding is sure to exceed the tolerance of the last wanted variance, and a more precise
        plan among `others` fits in memory. With the device's finest products it never gives None.
        A spectrum may still fall short. Its `components` are the scatter's eigenvectors, so of
        length n for a Gram matrix.
        """
        least_variance = self._least_variance(scatter, request, others)
        if least_variance and eigh.is_hopeless(scatter, request, least_variance):
            return None
        spectrum = self._by_shortcut(scatter, request, earlier, least_variance)
        return spectrum or eigh.by_eigh(scatter, request)

    def _by_shortcut(
        self, scatter: Scatter, request: Request, earlier: Spectrum | None, least_variance: float
    ) -> Spectrum | None:
        """Decompose the scatter by an eigensolver that beats `eigh` here, or else give None.

        It tries only the first of these that applies, and gives None if that fails:

        1. On a GPU, if the `earlier` answer has all the eigenvectors, it reuses them. It gives None
           at once if their signs may have been left to rounding.
        2. If the plan has a `goal`, it iterates. That stops early, with large errors, if the last
           wanted variance seems below half of `least_variance`.
        3. If the scatter is small and its columns' scales differ widely, it takes a Cholesky
           factor.

        The result's `components` are the scatter's eigenvectors, so of length n for a Gram matrix.
        """
        start = _start_for(scatter, earlier)
        if start is not None and start.shape[0] == scatter.size and self.work.is_gpu:
            # A GPU's `eigh` gave every eigenvector, and checking those is quicker than another. But
            # if their errors decided a sign, reusing them would keep the wrong one.
            if earlier and not earlier.has_tied_signs:
                return eigh.by_earlier_vectors(scatter, request, start)
            return None
        if self.goal is not None:
            goal = replace(self.goal, least_variance=_EARLY_VALUE_SHARE * least_variance)
            return eigh.by_products(scatter, request, goal, start)
        return eigh.by_cholesky(scatter, request) if eigh.suits_cholesky(scatter, request) else None

    def _least_variance(self, scatter: Scatter, request: Request, others: Sequence[Plan]) -> float:
        """Give the variance below which this scatter's error bound is sure to exceed the tolerance.

        It may be inf. It is 0, so that the scatter is always decomposed, if the products are the
        device's finest, or if no more precise plan among `others` fits in memory. The promise's
        floor is ignored. A 16-bit plan with a `goal` is allowed a tolerance of at least 5e-4.
        """
        finer = self.successors(others, None)
        if self.grade is Grade.SQUARED or not any(plan.fits for plan in finer):
            return 0
        tolerance = request.promise.tolerance
        if self.goal is not None and self.grade is Grade.ROUNDED:  # a near miss can be confirmed
            tolerance = max(tolerance, _WORTH_DECOMPOSING)
        return least_provable_variance(tolerance, scatter.diagonal, scatter.rounding)


@dataclass(frozen=True)
class Gram(Covariance):
    """The plan that decomposes the n x n Gram matrix, which suits wide data."""

    solver = "gram_eigh"

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum | None:
        """Compute the Gram matrix of Z, decompose it, and turn its eigenvectors into components.

        The data must be readable by columns, which files and Dask arrays are not. It usually takes
        three passes: for the columns' statistics, for the matrix, and for the components.

        `earlier` is the answer of a less precise plan, to start from. It gives None if the rung's
        rounding is sure to exceed the tolerance of the last wanted variance, and a more precise
        plan among `others` fits in memory. With the device's finest products it never gives None.
        A spectrum may still fall short.
        """
        spectrum = self._decompose(Z.gram(self.rung), request, earlier, others)
        return None if spectrum is None else eigh.with_components(spectrum, Z, self.work)


@dataclass(frozen=True)
class Confirmation(Plan):
    """One thin product with the rows, which measures the errors that a 16-bit scatter only bounded.

    The bound allows for the worst that the data could be like, so it narrowly fails many answers
    that are right. This shows that they are, for a fraction of the cost of a finer scatter.
    """

    of_plan: Covariance
    """The plan whose answer is to be confirmed."""
    width: int
    """How many of the earlier answer's vectors are multiplied."""

    @staticmethod
    def of(plan: Covariance, spectrum: Spectrum) -> "Confirmation | None":
        """Plan to confirm `spectrum`, the answer of `plan`, or give None if that may not pay.

        `spectrum.basis` must not be None. A confirmation pays if the errors are within 0.2%, the
        components are few beside the scatter's size, and the variances are well above those that
        follow. It also needs `spectrum.rest`, and more rows in the basis than components.
        """
        count = len(spectrum.variances)
        size = spectrum.basis.shape[1]
        width = min(subspace_width(count), spectrum.basis.shape[0])
        is_thin = (_THINNESS_ON_GPU if plan.work.is_gpu else _THINNESS_ON_HOST) * width <= size
        if not is_thin or spectrum.rest is None or not 0 < width - count <= len(spectrum.rest):
            return None
        # With errors far below these gaps, no larger variance should lie outside the block. After
        # an iteration the gaps are only estimates, and may be too wide. The confirmation measures
        # its own gaps, though, and its errors grow as those narrow.
        gaps = spectrum.variances - spectrum.rest[width - count - 1]
        is_close = (
            spectrum.errors <= np.minimum(_CLOSE * spectrum.variances, gaps / _GAP_OVER_ERROR)
        ).all()
        return Confirmation(plan, width) if is_close else None

    @property
    def solver(self) -> str:
        return self.of_plan.solver

    @property
    def work(self) -> Space:
        """The space in which it multiplies: float64 on a GPU that is quick at that.

        Anywhere else it is the space of the plan that is being confirmed.
        """
        space = self.of_plan.work
        is_double_free = space.is_gpu and not space.device.slow_at_double()
        return space.ladder[-1] if is_double_free else space

    @property
    def grade(self) -> Grade:
        """The grade of the plan that is being confirmed, however precise this one's product is."""
        return self.of_plan.grade

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum | None:
        """Refine the `earlier` answer and measure its errors, by multiplying its vectors by Z.

        `earlier` must be the spectrum that `of` was given. The result is a new spectrum with as
        many components, of length p, and may still fall short. It is None if a confirmation cannot
        help: if there is no earlier answer, if its variances kept the promise already, or if a
        fraction of the variance was asked for. `others` is not used.
        """
        if earlier is None or earlier.keeps(request.promise) or isinstance(request.rank, float):
            return None  # the earlier answer fell short in a way that this cannot mend
        Z = replace(Z, data=Z.data.in_dense_blocks())
        is_gram = isinstance(self.of_plan, Gram)
        operator = (gram_operator if is_gram else covariance_operator)(Z, self.work)
        spectrum = subspace_on_rows.remeasured(operator, earlier, self.width)
        return eigh.with_components(spectrum, Z, self.work) if is_gram else spectrum


@dataclass(frozen=True)
class Randomized(Plan):
    """The plan that iterates on the rows themselves, while no direct plan would be quicker.

    If the user named this solver there is no direct plan, and it never gives up for time.
    """

    solver = "randomized"
    iterates_on_rows = True
    space: Space
    pass_seconds: float = 0
    """The predicted time of one pass of block Lanczos."""
    goal: Goal | None = None
    """The goal of a subspace iteration to try before block Lanczos, if that should be quicker."""
    product_seconds: float = 0
    """The predicted time of one of that iteration's products."""
    residual_share: float = RESIDUAL_SHARE
    """The share of the tolerance at which residuals stop. Zero iterates to working precision."""

    @property
    def work(self) -> Space:
        return self.space

    @property
    def grade(self) -> Grade:
        """How precise the plan is: STAGED with the device's finest products, and else COARSE."""
        return Grade.STAGED if self.work is self.work.ladder[-1] else Grade.COARSE

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum | None:
        """Find the components by subspace iteration if there is a `goal`, or by block Lanczos.

        Each gives up once it seems to need longer than the first plan in `others` that fits and
        does not iterate on the rows, or has taken twice as long. `earlier` is not used.

        If the subspace iteration gives up, and that limit was tighter than the goal's own, the
        result is None. If it was not, Lanczos follows. So it does after an inaccurate answer from
        the device's finest products, while one from coarser products is returned. If Lanczos gives
        up, its spectrum is marked `stalled`. The components always have length p.
        """
        direct_seconds = next(
            (other.seconds for other in others if not other.iterates_on_rows and other.fits),
            math.inf,
        )
        operator = self._operator(Z)
        spectrum = None
        if self.goal is not None:
            patience = min(self.goal.patience, _steps_within(direct_seconds, self.product_seconds))
            spectrum = subspace_on_rows.by_subspace(
                operator, request, replace(self.goal, patience=patience)
            )
            if spectrum is None and patience < self.goal.patience:
                return None
            # Lanczos can still part the variances that drown in the rounding of larger ones.
            if spectrum and self.grade is Grade.STAGED and not spectrum.satisfies(request):
                spectrum = None
        spectrum = spectrum or self._run_lanczos(Z, operator, request, direct_seconds)
        return self._with_components(spectrum, Z)

    def successors(self, others: Sequence[Plan], spectrum: Spectrum | None) -> list[Plan]:
        """Pick the plans among `others` to try, now that this one has not settled.

        If `spectrum` is None or `spectrum.stalled`, they are the plans that do not iterate on the
        rows, of any grade. Otherwise they are those of a higher grade.
        """
        if spectrum is None or spectrum.stalled:
            return [other for other in others if not other.iterates_on_rows]
        return super().successors(others, spectrum)

    def _operator(self, Z: CentredMatrix) -> Operator:
        """Make the operator to iterate on, which may take passes over the data.

        It is the Gram matrix for wide data that can be read by columns, and else the covariance.
        """
        return (gram_operator if on_gram_side(Z) else covariance_operator)(Z, self.work)

    def _run_lanczos(
        self, Z: CentredMatrix, operator: Operator, request: Request, seconds: float
    ) -> Spectrum:
        """Find the leading eigenpairs of Z's covariance or Gram `operator` by block Lanczos.

        It gives up, and marks the spectrum `stalled`, if it seems to need over `seconds` more or
        has taken twice that. Those are predicted times, at `pass_seconds` a pass, and no clock is
        read. The result's `components` are the operator's eigenvectors, so of length n for a Gram
        matrix.
        """
        width = krylov.block_width(Z, request.likely_count(min(Z.data.shape)), self.work)
        residual_tolerance = self.residual_share * request.promise.tolerance
        return krylov.krylov(
            operator, request, width, residual_tolerance, _steps_within(seconds, self.pass_seconds)
        )

    def _with_components(self, spectrum: Spectrum, Z: CentredMatrix) -> Spectrum:
        """Turn the spectrum's vectors into components, if they are those of the Gram matrix."""
        return eigh.with_components(spectrum, Z, self.work) if on_gram_side(Z) else spectrum


@dataclass(frozen=True)
class Probe(Randomized):
    """A short try at a fraction of the variance, in the hope that few components reach it."""

    def run(
        self,
        Z: CentredMatrix,
        request: Request,
        earlier: Spectrum | None = None,
        others: Sequence[Plan] = (),
    ) -> Spectrum:
        """Try block Lanczos briefly, with blocks that suit 16 components.

        It spends at most about a sixth of the time of the first plan in `others` that fits and is
        not a probe, or any time if there is none. If that is too little, the spectrum is marked
        `stalled`. It is never None, and may have more or fewer than 16 components. `earlier` and
        the plan's `goal` are not used.
        """
        alternatives = (other.seconds for other in _without_probes(others) if other.fits)
        budget = PROBE_SHARE * next(alternatives, math.inf)
        seconds = budget / 2  # Lanczos may take twice its patience
        hoped = replace(request, expected=PROBED_RANK)
        return self._with_components(self._run_lanczos(Z, self._operator(Z), hoped, seconds), Z)

    def successors(self, others: Sequence[Plan], spectrum: Spectrum | None) -> list[Plan]:
        """Pick the plans among `others` to try, now that this probe has not settled.

        If `spectrum.stalled`, they are all but the probes. Otherwise they are those of a higher
        grade. A probe's `run` never gives None, but for None they would be as `Randomized` picks:
        the plans that do not iterate on the rows.
        """
        if spectrum is not None and spectrum.stalled:
            return _without_probes(others)
        return super().successors(others, spectrum)


def _may_suit_float32(spectrum: Spectrum) -> bool:
    """Tell whether float32 products might keep the promise, where 16-bit integers did not.

    `spectrum` is the integers' answer. Float32 drifts more than they do, so it helps only where
    jitter was the trouble: its usual drift, times the median column's variance, must be within 1e-4
    of the last kept variance. That is float32's default tolerance, whatever was asked for. A wrong
    answer costs only time, as float64 is tried in the end.
    """
    usual_load = np.median(spectrum.columns.variances)
    return bool(_USUAL_FLOAT32_DRIFT * usual_load <= SINGLE.tolerance * spectrum.variances[-1])


def _without_probes(plans: Sequence[Plan]) -> list[Plan]:
    """List the `plans` that are not a `Probe`, in their order."""
    return [plan for plan in plans if not isinstance(plan, Probe)]


def _steps_within(seconds: float, step: float) -> float:
    """Count the steps of `step` seconds that fit into `seconds`.

    If `step` is 0 the count is infinite, so a plan with no predicted time never gives up.
    """
    return seconds / step if step else math.inf


def _start_for(scatter: Scatter, earlier: Spectrum | None) -> Array | None:
    """Give the `earlier` answer's eigenvectors as rows, to start decomposing `scatter` from.

    It gives None if there are none, or if they belong to a matrix of another size.
    """
    if earlier is None or earlier.basis is None or earlier.basis.shape[1] != scatter.size:
        return None
    return earlier.basis
