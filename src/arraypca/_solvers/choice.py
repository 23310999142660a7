"""Run the cheapest plan, check its answer, and move on to a more precise one if need be."""

import math
from dataclasses import replace
from itertools import dropwhile

from .._backend import memory
from .._backend.rates import rates
from .._backend.space import Space
from .._promise import warn
from .centred import CentredMatrix
from .eigh import covariance_eigh, gram_eigh, rounded_covariance_eigh
from .full import full
from .krylov import krylov
from .plans import PROBE_SHARE, PROBED_RANK, Plan, plans
from .spectrum import Request, Spectrum, kept

_EXACT = {"full": full, "covariance_eigh": covariance_eigh, "gram_eigh": gram_eigh}
SOLVERS = ("auto", *_EXACT, "randomized", "arpack")

_TRIFLING_SHARE = 1 / 4  # of a step's latency: saving less is not worth risking a second try
_FINEST_FRACTION_IN_SINGLE = 1 - 1e-4


def solve(
    Z: CentredMatrix, request: Request, solver: str, quiet: bool = False
) -> tuple[str, Spectrum]:
    """The name of the solver that gave the answer, and the answer."""
    possible = plans(Z, request)
    remaining = _suitable(possible, Z, request, solver)
    if not any(plan.fits for plan in remaining):
        raise _no_room(remaining, possible, solver)
    while remaining := list(dropwhile(lambda plan: not plan.fits, remaining)):
        plan, *remaining = remaining
        if plan.in_int8:
            spectrum = rounded_covariance_eigh(Z, request, plan.work)
        elif plan.solver == "covariance_eigh":
            # Most of the components include small ones, for which the worst drift is too gloomy.
            most = 3 * request.likely_count(p := Z.data.shape[1]) > p
            spectrum = covariance_eigh(Z, request, plan.work, most and not plan.work.double)
        elif plan.solver in _EXACT:
            spectrum = _EXACT[plan.solver](Z, request, plan.work)
        else:
            spectrum = _iterate(plan, Z, request, solver, remaining)
        # No later pass could mend the discarded variance of components from rounded values.
        if satisfied := spectrum.satisfies(request) and (
            spectrum.knows_discarded(request.promise) or not plan.in_int8
        ):
            break
        if spectrum.stalled and plan.is_probe:
            remaining = [other for other in remaining if not other.is_probe]
        elif spectrum.stalled:
            remaining = [other for other in remaining if other.solver in _EXACT]
        else:
            remaining = [other for other in remaining if other.grade > plan.grade]
    if quiet:  # only the components are wanted
        return plan.solver, spectrum
    if not (satisfied and Z.space.has_double):
        _warn_if_short(plan, spectrum, request, Z.space)
    if not spectrum.knows_discarded(request.promise):
        discarded = Z.variance_outside(spectrum.components, spectrum.columns, plan.work)
        spectrum = replace(spectrum, discarded=discarded)
    return plan.solver, spectrum


def _suitable(possible: list[Plan], Z: CentredMatrix, request: Request, solver: str) -> list[Plan]:
    if solver != "auto":
        name = "randomized" if solver == "arpack" else solver
        possible = [plan for plan in possible if plan.solver == name and not plan.is_probe]
    if not possible:
        raise ValueError(
            f"svd_solver={solver!r} needs blocks of columns, which files and Dask arrays do not "
            "offer. Use svd_solver='auto' or 'randomized', or load X into memory."
        )
    precise = [plan for plan in possible if plan.grade > 0]
    delicate = isinstance(request.rank, float) and request.rank > _FINEST_FRACTION_IN_SINGLE
    saving = precise[0].seconds - possible[0].seconds
    trifling = (
        saving < rates(Z.space).latency * _TRIFLING_SHARE and not Z.space.device.slow_at_double()
    )
    if solver == "arpack" or delicate or trifling:
        return precise
    return possible


def _no_room(suitable: list[Plan], possible: list[Plan], solver: str) -> MemoryError:
    needed = min(plan.n_bytes for plan in suitable)
    free = memory.free_bytes(suitable[0].work.float64)
    others = [plan.solver for plan in possible if plan.fits]
    fix = f"Use svd_solver={others[0]!r}" if others else "Ask for fewer components"
    return MemoryError(
        f"svd_solver={solver!r} needs about {needed / 1e9:,.1f} GB for its work arrays, but "
        f"{free / 1e9:,.1f} GB of memory is free. {fix}."
    )


def _iterate(
    plan: Plan, Z: CentredMatrix, request: Request, solver: str, others: list[Plan]
) -> Spectrum:
    """Run the randomized solver, for as long as none of the `others` would be quicker."""
    if plan.is_probe:
        seconds = next((o.seconds for o in others if o.fits and not o.is_probe), math.inf)
        patience = plan.passes * PROBE_SHARE * seconds / plan.seconds / 2
        return krylov(
            Z, replace(request, expected=PROBED_RANK), plan.work, patience, exhaustive=False
        )
    # A flat spectrum converges slowly. Give up if an exact solver would finish first.
    rivals = (other.seconds for other in others if other.solver in _EXACT and other.fits)
    patience = plan.passes * next(rivals, math.inf) / plan.seconds
    return krylov(Z, request, plan.work, patience, exhaustive=solver == "arpack")


def _warn_if_short(plan: Plan, spectrum: Spectrum, request: Request, space: Space) -> None:
    promise, variances = request.promise, spectrum.variances
    if not spectrum.keeps(promise):
        first = int(kept(variances, spectrum.errors, promise).argmin())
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
