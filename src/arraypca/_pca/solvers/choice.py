"""Run the cheapest plan, check its answer, and move on to a more precise one if need be."""

from dataclasses import replace
from itertools import dropwhile

from ..._backend import memory
from ..._backend.rates import rates
from ..._backend.space import Space
from ..._promise import warn
from .centred import CentredMatrix
from .costs import plans
from .plans import Grade, Plan, Probe, Randomized
from .spectrum import Request, Spectrum, accurate_enough

SOLVERS = ("auto", "full", "covariance_eigh", "gram_eigh", "randomized", "arpack")

# The least time that float32 or 16-bit products must save, as a share of the device's `latency`.
# Saving less is not worth the risk of a second try.
_LEAST_SAVING = 1 / 4
# A larger fraction of the variance is not tried with float32 or coarser products. What it leaves
# out is less than their promised error, so that error could decide the count.
_FINEST_FRACTION_IN_SINGLE = 1 - 1e-4


def solve(Z: CentredMatrix, request: Request, solver: str) -> tuple[str, Spectrum]:
    """Find the components of Z with the named `solver`, or with the cheapest one for "auto".

    It gives the name of the solver that answered, which is "randomized" for "arpack", and its
    spectrum. It warns if that spectrum cannot be shown to keep the promise. If the solver's
    discarded variance is not accurate enough, it reads the data again to measure that. It raises a
    MemoryError if no plan fits, and a ValueError if the solver cannot take this data.
    """
    plan, spectrum = climb(suitable_plans(Z, request, solver), Z, request)
    _warn_if_short(plan, spectrum, request, Z.space)
    if not spectrum.knows_discarded(request.promise):
        discarded = Z.variance_outside(spectrum.components, spectrum.columns, plan.work)
        spectrum = replace(spectrum, discarded=discarded)
    return plan.solver, spectrum


def climb(remaining: list[Plan], Z: CentredMatrix, request: Request) -> tuple[Plan, Spectrum]:
    """Run the plans that fit in memory in turn, until one's answer is accurate enough.

    A plan that does not settle chooses which of the `remaining` ones follow it, and may add one.
    The result is the last plan that answered and its spectrum, even if that falls short or stalled.
    An earlier answer is never preferred to a later one. If none answered, it raises a MemoryError.
    """
    answer = None
    while remaining := list(dropwhile(lambda plan: not plan.fits, remaining)):
        plan, *others = remaining
        earlier = None if answer is None else answer[1]
        spectrum = plan.run(Z, request, earlier, others)
        if spectrum is not None:
            answer = plan, spectrum
            if plan.settles(spectrum, request):
                break
        remaining = plan.successors(others, spectrum)
    if answer is None:
        raise MemoryError("The memory that the fit was counting on was taken while it ran.")
    return answer


def suitable_plans(Z: CentredMatrix, request: Request, solver: str) -> list[Plan]:
    """List the plans to try for this value of `svd_solver`, by `seconds * margin`, least first.

    Plans with float32 or 16-bit products are left out where they are not worth trying. Of the rest,
    some may not fit in memory. It raises a MemoryError if none does, and a ValueError for
    "gram_eigh" if the data cannot be read by columns.
    """
    possible = plans(Z, request, every=solver != "auto")
    suitable = _worth_trying(_named(possible, solver), Z, request, solver)
    if not any(plan.fits for plan in suitable):
        raise _no_room(suitable, possible, solver)
    return suitable


def _named(possible: list[Plan], solver: str) -> list[Plan]:
    """Select the plans that belong to the named `solver`, or all of them for "auto".

    Only "auto" keeps the probes. "arpack" gets copies of the `Randomized` plans, which run only
    block Lanczos, to working precision. It raises a ValueError if another solver has no plan.
    """
    if solver == "auto":
        return possible
    possible = [plan for plan in possible if not isinstance(plan, Probe)]
    if solver == "arpack":
        iterations = (plan for plan in possible if isinstance(plan, Randomized))
        return [replace(plan, goal=None, residual_share=0) for plan in iterations]
    possible = [plan for plan in possible if plan.solver == solver]
    if not possible:
        raise ValueError(
            f"svd_solver={solver!r} needs blocks of columns, which files and Dask arrays do not "
            "offer. Use svd_solver='auto' or 'randomized', or load X into memory."
        )
    return possible


def _worth_trying(
    possible: list[Plan], Z: CentredMatrix, request: Request, solver: str
) -> list[Plan]:
    """Give the `possible` plans, with or without those that use float32 or 16-bit products.

    Those are the grades COARSE and ROUNDED. They are all left out for "arpack", and for a fraction
    of the variance above 0.9999. They are also left out if they would save next to no time, except
    on a GPU that is slow in float64. `possible` must be ranked already, and must have a plan of a
    higher grade. Its order is kept.
    """
    precise = [plan for plan in possible if plan.grade > Grade.COARSE]
    if len(precise) == len(possible):
        return possible
    is_nearly_all_variance = (
        isinstance(request.rank, float) and request.rank > _FINEST_FRACTION_IN_SINGLE
    )
    saving = precise[0].seconds - possible[0].seconds
    saves_too_little = saving < rates(Z.space).latency * _LEAST_SAVING and not Z.is_slow_at_double
    if solver == "arpack" or is_nearly_all_variance or saves_too_little:
        return precise
    return possible


def _no_room(suitable: list[Plan], possible: list[Plan], solver: str) -> MemoryError:
    """Make, without raising it, the error for a solver none of whose `suitable` plans fits.

    `possible` are all the plans for the problem. If one of those fits in memory, the message
    suggests its solver.
    """
    needed = min(plan.n_bytes for plan in suitable)
    free = memory.free_bytes(suitable[0].work.float64)
    others = [plan.solver for plan in possible if plan.fits]
    fix = f"Use svd_solver={others[0]!r}" if others else "Ask for fewer components"
    return MemoryError(
        f"svd_solver={solver!r} needs about {needed / 1e9:,.1f} GB for its work arrays, but "
        f"{free / 1e9:,.1f} GB of memory is free. {fix}."
    )


def _warn_if_short(plan: Plan, spectrum: Spectrum, request: Request, space: Space) -> None:
    """Give an AccuracyWarning if the errors of the plan's `spectrum` may break the promise.

    Otherwise, if `space` is on a device without float64, it warns of any kept variances that are
    below the promise's floor.
    """
    promise = request.promise
    variances = spectrum.variances
    if not spectrum.keeps(promise):
        first = int(accurate_enough(variances, spectrum.errors, promise).argmin())
        fix = "Allow a larger tol" if plan.solver == "full" else "Use svd_solver='full'"
        warn(
            f"svd_solver={plan.solver!r} cannot show that the variance of component {first} is "
            f"within {promise.tolerance:.0e} of the exact one. {fix}, or keep fewer components."
        )
    elif not space.has_double:
        below = variances[: spectrum.columns.max_rank] < promise.floor * variances[0]
        if below.any():
            warn(
                f"{below.sum()} of the kept variances are below {promise.floor:.0e} of the first, "
                "which a device without float64 cannot resolve. Keep fewer components, or fit on "
                "a device that has float64."
            )
