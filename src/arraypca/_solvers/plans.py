"""Each way to solve a problem, with the time and the memory that it should take."""

import math
from typing import NamedTuple

from .._backend import extras, memory
from .._backend.rates import eigh_seconds, rates
from .._backend.space import HOST, Space
from .._promise import SINGLE
from . import krylov
from .centred import CentredMatrix
from .spectrum import Request
from .survey import exact_int8_type, suits_int8

PROBED_RANK = 16
PROBE_SHARE = 1 / 6
"""A probe that fails wastes at most about this share of the time that the next plan takes."""

# Rounding to float16 moves a sum of n squares by about 4e-4 / sqrt(n), and the check on the tensor
# cores needs many columns to go by.
_FEWEST_ROWS_FOR_CORES, _FEWEST_COLUMNS_FOR_CORES = 30_000, 64
# Of a sparse product beside a dense one, for each stored entry.
_SPARSE_SLOWNESS, _COMPILED_SLOWNESS = 10, 3
_EXACT_INT8_GAIN, _ROUNDED_INT8_GAIN = 4, 2.5  # over float64 products, and over float32 ones
_INT8_ERROR_OF_ONE_ROW = 0.5  # its bound on Gaussian rows, which falls as the root of their number
_NARROWEST_TO_ROUND, _WORTH_ROUNDING = 256, 2e11  # columns, and multiplications that repay numba
_MARGIN = 1.25
"""An iteration must promise this gain over an exact solver, as on a flat spectrum it gives up."""


class Plan(NamedTuple):
    """A solver, and the space `work` in which it would multiply."""

    solver: str
    work: Space
    seconds: float
    n_bytes: float
    passes: int = 1
    is_probe: bool = False
    """Whether it is a short try at a fraction, in the hope that few components reach it."""
    in_int8: bool = False
    """Whether it rounds the values to int8 first."""

    @property
    def fits(self) -> bool:
        return memory.fits(self.n_bytes, self.work.float64)

    @property
    def grade(self) -> int:
        """If a plan is not precise enough, nor is another of the same or a lower grade."""
        if self.solver == "full":
            return 4 if self.work.double else 3
        if self.in_int8 or self.work is self.work.tensor_cores:
            return -1
        if self.work is not self.work.ladder[-1]:
            return 0
        return 2 if self.solver == "randomized" else 1


def plans(Z: CentredMatrix, request: Request) -> list[Plan]:
    """Every plan, cheapest first. Times are for the likely rank, and memory for the least."""
    (n, p), space = Z.data.shape, Z.space.ladder[0]
    k, least = request.likely_count(min(n, p)), request.least_count
    gathered = n <= p and Z.data.is_local
    found = [_full(n, p, gathered, space.float64)]
    if not space.has_double:  # so that the rows only go to the host as a last resort
        found = [_full(n, p, gathered, space), found[0]._replace(seconds=math.inf)]
    works = space.ladder[::-1]
    for work in works:
        found.append(_krylov(Z, k, least, work))
        if work is not works[0] and work.is_gpu and not work.device.slow_at_double():
            continue  # a scatter takes about as long in float64, and is then sure to do
        gain = _EXACT_INT8_GAIN if exact_int8_type(Z.data, work) else 1
        found.append(_covariance(n, p, k, least, work, gain))
        if Z.data.has_columns:
            found.append(_gram(n, p, k, least, work))
    if (
        (cores := Z.space.tensor_cores)
        and n >= _FEWEST_ROWS_FOR_CORES
        and p >= _FEWEST_COLUMNS_FOR_CORES
    ):
        found.append(_covariance(n, p, k, least, cores))
    if _may_round_to_int8(Z, request):
        found.append(_covariance(n, p, k, least, space, _ROUNDED_INT8_GAIN)._replace(in_int8=True))
    if isinstance(request.rank, float):
        surest = min((plan.seconds for plan in found if plan.fits), default=0)
        probes = [_krylov(Z, PROBED_RANK, least, work) for work in works]
        found += [p._replace(is_probe=True) for p in probes if p.seconds < PROBE_SHARE * surest]
    return sorted(found, key=lambda plan: plan.seconds * (_MARGIN if plan.passes > 1 else 1))


def _may_round_to_int8(Z: CentredMatrix, request: Request) -> bool:
    """Only for float rows, under a `tol` of the caller's that so many are likely to keep."""
    (n, p), tolerance = Z.data.shape, request.promise.tolerance
    loose = tolerance > SINGLE.tolerance and tolerance * n**0.5 >= _INT8_ERROR_OF_ONE_ROW
    large = p >= _NARROWEST_TO_ROUND and n * p * p >= _WORTH_ROUNDING
    return (
        loose
        and large
        and Z.data.stored_eps > 0
        and suits_int8(Z.data, Z.space)
        and extras.has_numba()
    )


def _covariance(n: int, p: int, k: int, least: int, work: Space, gain: float = 1) -> Plan:
    rate = rates(work)
    seconds = n * p / rate.reading + n * p**2 / rate.product / gain + eigh_seconds(p, k, work)
    return Plan("covariance_eigh", work, seconds, _eigh_bytes(p, least, work) + 24 * least * p)


def _gram(n: int, p: int, k: int, least: int, work: Space) -> Plan:
    rate = rates(work)
    scatter = 2 * n * p / rate.reading + n**2 * p / rate.product + eigh_seconds(n, k, work)
    seconds = scatter + _combining_seconds(n * p, p, k, work)
    return Plan("gram_eigh", work, seconds, _eigh_bytes(n, least, work) + 40 * least * p)


def _full(n: int, p: int, gathered: bool, work: Space) -> Plan:
    rate, (short, long) = rates(work), (n, p) if gathered else (p, n)
    factoring = (6 if gathered else 1.5) * long * short**2 / rate.qr
    seconds = 2 * n * p / rate.reading + factoring + 3.5 * eigh_seconds(short, short, work)
    return Plan("full", work, seconds + 2 * rate.latency, 8 * (4 * short * p + 5 * short**2))


def _krylov(Z: CentredMatrix, k: int, least: int, work: Space) -> Plan:
    (n, p), rate = Z.data.shape, rates(work)
    dimension, width = n if krylov.on_gram_side(Z) else p, krylov.block_width(Z, k, work)
    passes = round(krylov.likely_passes(k, width) * (1.4 if Z.space.double else 1))
    size = min(passes * width, dimension)
    cells, slowness = n * p, 1
    if Z.data.density is not None:
        cells, slowness = round(cells * Z.data.density), _SPARSE_SLOWNESS
        slowness = _COMPILED_SLOWNESS if Z.data.compiled else slowness
    product = cells * (1 / rate.reading + 4 * width * slowness / rate.product)
    orthogonalising = (3 * size + 48 * width) * width * dimension / rate.qr
    upkeep = orthogonalising + eigh_seconds(size, size, HOST) / 3 + 2 * rate.latency
    seconds = cells * slowness / rate.reading + passes * (product + upkeep)
    if krylov.on_gram_side(Z):
        seconds += passes * cells / rate.reading / 2 + _combining_seconds(cells, p, k, work)
    n_bytes = krylov.bytes_needed(least, width, dimension, p)
    return Plan("randomized", work, seconds, n_bytes, passes)


def _combining_seconds(cells: int, p: int, k: int, work: Space) -> float:
    """To turn eigenvectors of the Gram matrix into components."""
    rate = rates(work)
    product = cells * (1 / rate.reading + 2 * k / rate.product)
    return product + 4 * (k + 64) * k * p / rate.qr + rate.latency


def _eigh_bytes(size: int, k: int, work: Space) -> float:
    if work.is_gpu:  # cuSOLVER finds every eigenvector, with a workspace of up to four matrices
        return 8 * size**2 * 7
    return 8 * size**2 * (3 if k <= size // 8 else 5)
