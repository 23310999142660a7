"""List the plans for a problem, with the time and the memory that each should take.

A time is a count of operations or cells, over a speed from `rates`. A multiplication and an
addition are two operations. The times only rank the plans and set an iteration's patience, so a
wrong weight costs time, and never accuracy.

These plans usually go first for a dense float32 array on the host. The machine's rates decide close
cases, and `choice.suitable_plans` gives the order for any problem without running a plan.

| Rows x columns | Components | First plan |
|---|---|---|
| 100 x 10 | 10 | `Full` |
| 20,000 x 200 | 16 | `Covariance`, with `eigh` |
| 200 x 20,000 | 16 | `Gram`, with `eigh` |
| 2,000 x 20,000 | 32 | `Gram`, with a subspace iteration. In 16-bit integers, if those are quick |
| 20,000 x 20,000 | 16 | `Randomized` |
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ..._backend.cpu import extras
from ..._backend.cpu.triangles import GATHERED_WIDTHS
from ..._backend.factorisations import EIGH_COPIES, LARGEST_ON_GPU
from ..._backend.linalg import NARROWEST_FOR_SYRK
from ..._backend.rates import eigh_seconds, rates
from ..._backend.space import HOST, Space
from ..._engine.datasets import Dataset
from ..._promise import SINGLE
from ..products import int16_steps
from . import krylov
from .centred import CentredMatrix
from .leading import Goal, subspace_width
from .operators import on_gram_side
from .plans import (
    PROBE_SHARE,
    PROBED_RANK,
    RESIDUAL_SHARE,
    Covariance,
    Full,
    Gram,
    Plan,
    Probe,
    Randomized,
)
from .rounding import DEVIATIONS
from .rungs import HALF_NOISE, Floats, RoundedIntegers, Rung, TensorCores, plain_rung
from .spectrum import Request

# A stored entry of a sparse product takes as long as this many cells of a dense one: with SciPy,
# with the compiled loops, and on a GPU.
_SPARSE_SLOWNESS = 10
_COMPILED_SLOWNESS = 3
_GPU_SPARSE_SLOWNESS = 200

# On two cores, a float32 pass of this many multiplications takes an eighth of numba's loading.
_WORTH_LOADING_NUMBA = 1.2e10
# Reading a cell takes as long as its products with this many columns of a scatter.
_COLUMNS_OF_READING = 115
# For a scatter of fewer rows, copying the blocks costs more than 16-bit products save.
_NARROWEST_TO_COPY = 128

# Tensor cores need a scatter of this many rows, as its diagonal is the sample that measures them.
_SMALLEST_FOR_CORES = 16
# The drift of tensor cores, as measured on an H100.
_USUAL_CORE_DRIFT = 5e-6
# The square of the largest value of a Gaussian column, over that column's variance.
_USUAL_PEAK_SQUARE = 20

# Up to both of these, `full` took no longer than ranking the plans and running the first did.
_TINY_CELLS = 5_000
_TINY_WORK = 60_000  # cells times the shorter side

# A scatter is not planned if it has over this many times the rows of the other scatter.
_LOPSIDED = 4
# The gain in speed that an iteration must promise, because on a flat spectrum it gives up.
_MARGIN = 1.25
# The gain that an iteration must promise over the host's `eigh`. This gain was predicted where the
# two took equally long on real embeddings.
_MARGIN_OVER_LAPACK = 2
# The rounds that a subspace iteration takes on spectra that fall as 1 / j.
_LIKELY_ROUNDS = 4
# The limit on a subspace iteration's patience, in products.
_MOST_PRODUCTS = 1000
# A step, whose time is the `latency` of `rates`, is some thirty kernel launches on a GPU.
_LAUNCHES_IN_A_STEP = 30
# A product streams its matrix this many times as fast as cells are read and centred. On an H100
# that makes 2.6 TB/s of float64, against the 2.7 TB/s that its memory measured.
_STREAMING_OVER_READING = 2.5
# The products that a subspace iteration is allowed beyond those that shrink its residuals, for its
# start and for showing that no larger value was missed.
_EXTRA_PRODUCTS = 6
# Block Lanczos is allowed this many times the passes for float64's promise as for float32's. It is
# a judgement: the digits double, but the first passes only find the spectrum.
_PASSES_FOR_DOUBLE = 1.4
# The bytes allowed for each cell of a covariance's components: three float64 copies.
_COMPONENT_BYTES = 24
# A GPU is taken to read a scatter this many times after making it, to correct and check it.
_READS_OF_A_SCATTER = 4
# The float64 copies of a scatter that are allowed for finding a few of its eigenvectors, and for
# finding over a third of them on the host. They are judgements: too few would run out of memory,
# and too many refuse a plan that fits.
_COPIES_FOR_FEW = 3
_COPIES_FOR_MANY = 5

# These weights are not counts. They are the ones with which the CPU's rates were fitted to timings.
# After changing one, fit those again with `python -m asv_benchmarks.calibrate`.
# `full`'s operations, over `long * short**2`, for blocked QR and for wide rows that are held whole:
_BLOCKED_QR_WORK = 1.5
_GATHERED_QR_WORK = 6
# The time of an SVD, over that of `eigh` of the same size:
_SVD_OVER_EIGH = 3.5
# Orthogonalising a Lanczos block, in operations for each of its cells. One part grows with the
# final size of the basis, and the other with the block's own width:
_WORK_PER_BASIS_ROW = 3
_WORK_PER_BLOCK_ROW = 48
# `eigh` of the final Lanczos basis, over the mean time that a pass spends on Ritz pairs:
_PASSES_PER_EIGH = 3
# A QR of k components takes as long for each as if there were this many more:
_QR_OVERHEAD_ROWS = 64


def plans(Z: CentredMatrix, request: Request, every: bool = False) -> list[Plan]:
    """List the plans that could answer the request, whether or not they fit in memory.

    They are ranked by predicted time, times a margin for failure, so a quicker plan that may fail
    can come later. For a fraction of the variance, times are for the likely number of components,
    memory is for one, and a `Probe` is added if it is cheap enough.

    Data that cannot be read by columns gets no `Gram` plan, and always gets a `Covariance` one.
    Otherwise, unless `every` solver is wanted, either is left out if its scatter has over four
    times the other's rows. Without `every`, over a third of a tiny table's components get only
    `Full`. A GPU that is quick in float64 gets no plain float32 plans.
    """
    n, p = Z.data.shape
    space = Z.space.ladder[0]
    k = request.likely_count(min(n, p))
    found: list[Plan] = [_full_plan(Z, space.float64)]
    if not every and 3 * k > min(n, p) and _suits_only_full(Z, request):
        return found
    if not space.has_double:  # so that the rows only go to the host as a last resort
        found = [_full_plan(Z, space), replace(found[0], seconds=math.inf)]
    works = space.ladder[::-1]
    if (space.is_gpu or Z.remote_gpu) and not Z.is_slow_at_double:
        works = works[:1]  # float32 would take as long, and might not do
    by_covariance = every or p <= _LOPSIDED * n or not Z.data.has_columns
    by_gram = Z.data.has_columns and (every or n <= _LOPSIDED * p)
    for work in works:
        found.append(_randomized_plan(Z, request, work))
        if by_covariance:
            # Most of the components include small ones, for which the worst drift is too large.
            measured = not work.double and 3 * k > p
            rung = Floats(work, measures_drift=True) if measured else plain_rung(Z.data, work)
            found.append(_covariance_plan(Z, request, rung))
        if by_gram:
            found.append(_gram_plan(Z, request, Floats(work)))
    if by_covariance:
        found += _rounded_plans(Z, request, _covariance_plan, n, p)
    if by_gram:
        found += _rounded_plans(Z, request, _gram_plan, p, n)
    if isinstance(request.rank, float):
        surest = min((plan.seconds for plan in found if plan.fits), default=0)
        probes = [_lanczos_plan(Probe, Z, PROBED_RANK, request.least_count, work) for work in works]
        found += [probe for probe in probes if probe.seconds < PROBE_SHARE * surest]
    return sorted(found, key=lambda plan: plan.seconds * plan.margin)


def _suits_only_full(Z: CentredMatrix, request: Request) -> bool:
    """Tell whether the table is so tiny that `full` is as quick as a less accurate scatter.

    That is said only of dense rows on the host, and only if the tolerance is no looser than
    float32's.
    """
    n, p = Z.data.shape
    is_tiny = n * p <= _TINY_CELLS and n * p * min(n, p) <= _TINY_WORK
    is_plain = Z.space.device is HOST.device and Z.data.is_local
    is_strict = request.promise.tolerance <= SINGLE.tolerance
    return is_tiny and is_plain and is_strict and Z.data.density is None


def _rounded_plans(
    Z: CentredMatrix, request: Request, plan_for: Callable[..., Plan], length: int, size: int
) -> list[Plan]:
    """Give a list of one plan for a scatter of 16-bit values, or an empty list if none suits.

    A plan suits if the device offers such products, and they would keep the promise were the j-th
    variance 1 / j. `plan_for` is `_covariance_plan` or `_gram_plan`. The scatter has `size` rows,
    and each of its entries sums `length` products.
    """
    rung: Rung
    if size >= _SMALLEST_FOR_CORES and _offers_tensor_cores(Z, 2 * length * size**2):
        rung = TensorCores(Z.space)
        drift = _USUAL_CORE_DRIFT
        noise = HALF_NOISE * _USUAL_PEAK_SQUARE
    elif size >= int16_steps.NARROWEST and _offers_int16(Z, request, length, size):
        rung = RoundedIntegers(Z.space)
        drift = int16_steps.DRIFT
        noise = int16_steps.USUAL_STEP**2
    else:
        return []
    # Were the j-th variance 1 / j, their total would be about log(size). A component's load is then
    # about the mean column's variance, log(size) / size. This is that load over the last variance.
    relative_load = request.likely_count(min(length, size)) * math.log(size) / size
    jitter = math.sqrt(relative_load * noise / length)
    # These are the first-order terms of `rounding.bound`, over that variance.
    relative_error = drift * (1 + relative_load) + DEVIATIONS * jitter
    tolerance_share = relative_error / request.promise.tolerance
    if tolerance_share > 1:
        return []
    plan = plan_for(Z, request, rung)
    latency = rates(Z.space).latency
    seconds = plan.seconds + latency  # to choose the scale and to judge the rounding
    # A second, finer pass is taken to be as likely as not where the bound equals the tolerance, and
    # less likely in proportion below that. The margin adds its expected time.
    chance_of_second_pass = tolerance_share / 2
    second_pass = _scatter_seconds(length, size, Floats(Z.space)) + 2 * latency
    margin = 1 + chance_of_second_pass * second_pass / seconds
    return [replace(plan, seconds=seconds, margin=margin)]


def _offers_tensor_cores(Z: CentredMatrix, operations: int) -> bool:
    """Tell whether a scatter of so many floating-point operations can go on tensor cores.

    For rows that no cluster's GPU multiplies, that depends only on the device and the precision.

    A cluster's plans are ranked by the host's rates, which overstate what the cores would save. So
    there the plain products must also outlast the step that it takes to judge the rounding.
    """
    remote = Z.remote_gpu
    if remote is None:
        return Z.space.has_tensor_cores
    is_large = operations / remote.rates.product > remote.rates.latency
    return remote.has_tensor_cores and is_large and not Z.space.double


def _offers_int16(Z: CentredMatrix, request: Request, length: int, size: int) -> bool:
    """Tell whether a scatter can be taken in 16-bit integers, and is large enough to repay that.

    The scatter has `size` rows, and each of its entries sums `length` products. It needs local
    rows, NumPy, numba, a processor that is quick at such products, and a tolerance above their
    drift. The caller must check that `size` is at least `int16_steps.NARROWEST`. The rule never
    asks whether numba is loaded already, so that the same input gives the same bits.
    """
    if request.promise.tolerance <= int16_steps.DRIFT or not Z.data.is_local:
        return False
    return _is_worth_rounding(Z.data, length, size) and extras.has_quick_int16(Z.space)


def _is_worth_rounding(data: Dataset, length: int, size: int) -> bool:
    """Tell whether 16-bit integers save enough time on a scatter to repay loading numba.

    The scatter has `size` rows, and each of its entries sums `length` products. One of under 128
    rows qualifies only if it is the covariance of unweighted float32 rows that need no copy.
    """
    if length * size * (size + _COLUMNS_OF_READING) < _WORTH_LOADING_NUMBA:
        return False
    is_read_in_place = data.is_float32_by_rows and data.weights is None and size == data.shape[1]
    return size >= _NARROWEST_TO_COPY or is_read_in_place


def _covariance_plan(Z: CentredMatrix, request: Request, rung: Rung) -> Plan:
    """Plan the covariance solver with this rung, and predict its time and memory."""
    n, p = Z.data.shape
    goal, solving, n_bytes = _choose_eigensolver(p, min(n, p), request, rung.work)
    seconds = _scatter_seconds(n, p, rung) + solving
    return Covariance(
        rung, goal, seconds=seconds, n_bytes=n_bytes + _COMPONENT_BYTES * request.least_count * p
    )


def _gram_plan(Z: CentredMatrix, request: Request, rung: Rung) -> Plan:
    """Plan the Gram solver with this rung, and predict its time and memory."""
    n, p = Z.data.shape
    work = rung.work
    goal, solving, n_bytes = _choose_eigensolver(n, min(n, p), request, work)
    combining = _combining_seconds(n * p, p, request.likely_count(min(n, p)), work)
    seconds = n * p / rates(work).reading + _scatter_seconds(p, n, rung) + solving + combining
    return Gram(
        rung,
        goal,
        seconds=seconds,
        n_bytes=n_bytes + krylov.COMBINED_BYTES * request.least_count * p,
    )


def _scatter_seconds(length: int, size: int, rung: Rung) -> float:
    """Predict the seconds to read the data and multiply out a scatter with this rung.

    The scatter has `size` rows, and each of its entries sums `length` products.
    """
    work = rung.work
    rate = rates(rung.work)
    # A symmetric product computes only one triangle.
    is_halved = not work.is_gpu or (work.double and size >= NARROWEST_FOR_SYRK)
    operations = length * size**2 * (1 if is_halved else 2)
    cells = length * size + (_READS_OF_A_SCATTER * size**2 if work.is_gpu else 0)
    return cells / rate.reading + operations / rate.product / rung.speed


def _choose_eigensolver(
    size: int, rank: int, request: Request, work: Space
) -> tuple[Goal | None, float, float]:
    """Choose `eigh` or a subspace iteration for a scatter of `size` rows and at most this `rank`.

    It gives the iteration's goal (None for `eigh`), the predicted seconds and the bytes needed.
    Those are for decomposing only. A fraction of the variance always gets `eigh`.
    """
    space = work.float64
    eigh_time = eigh_seconds(size, request.likely_count(rank), work)
    # The float64 copies of the scatter that `eigh` needs.
    if space.is_gpu:  # one that has no room for `eigh` leaves it to the host
        copies = 1 + EIGH_COPIES if size <= LARGEST_ON_GPU else _COPIES_FOR_FEW
    else:
        copies = _COPIES_FOR_FEW if request.least_count <= size // 3 else _COPIES_FOR_MANY
    if isinstance(request.rank, float) or 2 * subspace_width(request.rank) > size:
        return None, eigh_time, 8 * size**2 * copies
    width = subspace_width(request.rank)
    product = _product_seconds(size**2, width, space)
    goal, seconds = _subspace_goal(request, width, size, product, eigh_time, space)
    if (_MARGIN if space.is_gpu else _MARGIN_OVER_LAPACK) * seconds < eigh_time:
        return goal, seconds, 8 * size**2 * _COPIES_FOR_FEW
    return None, eigh_time, 8 * size**2 * copies


def _product_seconds(cells: int, width: int, work: Space) -> float:
    """Predict the seconds to multiply `width` vectors by a dense matrix that has `cells` cells.

    It is the longest of three times: for the arithmetic, for reading the matrix, and for the
    launches.
    """
    rate = rates(work)
    launches = 2 * rate.latency / _LAUNCHES_IN_A_STEP
    return max(
        cells * 2 * width / rate.product, cells / rate.reading / _STREAMING_OVER_READING, launches
    )


def _subspace_goal(
    request: Request,
    width: int,
    size: int,
    product_seconds: float,
    alternative_seconds: float,
    space: Space,
) -> tuple[Goal, float]:
    """Give the goal and the predicted seconds of a subspace iteration on a matrix of `size` rows.

    The iteration multiplies `width` vectors at a time, which takes `product_seconds`. It is to give
    up once it seems to need more than `alternative_seconds`, the time of the other method, or more
    than 1,000 products. `request` must be for a number of components, and not a fraction.
    """
    rate = rates(space)
    tolerance = RESIDUAL_SHARE * request.promise.tolerance
    # Making the block orthonormal and projecting onto it: four products of `2 * width**2 * size`.
    per_round = rate.latency + 8 * width**2 * size / rate.qr
    patience = min(alternative_seconds / product_seconds, _MOST_PRODUCTS)
    goal = Goal(request.least_count, width, tolerance, patience, per_round / product_seconds)
    products = _EXTRA_PRODUCTS - math.log(min(tolerance, 1))  # each gains a factor of about e
    last_eigh = eigh_seconds(width, width, space)
    return goal, products * product_seconds + _LIKELY_ROUNDS * per_round + last_eigh


def _full_plan(Z: CentredMatrix, work: Space) -> Plan:
    """Plan the `full` solver in `work`, and predict its time and memory."""
    n, p = Z.data.shape
    rate = rates(work)
    gathered = n <= p and Z.data.is_local
    short, long = (n, p) if gathered else (p, n)
    factoring = (_GATHERED_QR_WORK if gathered else _BLOCKED_QR_WORK) * long * short**2 / rate.qr
    seconds = (
        2 * n * p / rate.reading + factoring + _SVD_OVER_EIGH * eigh_seconds(short, short, work)
    )
    # Float64 arrays: four of the factor's size, and five square ones for the SVD's work.
    n_bytes = 8 * (4 * short * p + 5 * short**2)
    if p < n <= GATHERED_WIDTHS * p:  # nearly square rows may be held whole, as their own factor
        n_bytes += 8 * n * p
    return Full(work, seconds=seconds + 2 * rate.latency, n_bytes=n_bytes)


def _randomized_plan(Z: CentredMatrix, request: Request, work: Space) -> Plan:
    """Plan the randomized solver with products in `work`, and predict its time and memory.

    It is block Lanczos. On a GPU, for a fixed number of components, a subspace iteration goes first
    if that should be quicker.
    """
    n, p = Z.data.shape
    k = request.likely_count(min(Z.data.shape))
    plan = _lanczos_plan(Randomized, Z, k, request.least_count, work)
    if not work.float64.is_gpu or isinstance(request.rank, float):
        return plan
    size = n if on_gram_side(Z) else p
    cells, slowness = _stored_cells(Z, work)
    width = min(subspace_width(k), size)
    product = 2 * _product_seconds(cells * slowness, width, work)
    # A spectrum that slows this iteration down slows Lanczos too, so it is given more time.
    goal, seconds = _subspace_goal(request, width, size, product, 3 * plan.seconds, work.float64)
    seconds += 2 * cells * slowness / rates(work).reading
    if on_gram_side(Z):
        seconds += _combining_seconds(cells, p, k, work)
    if seconds >= plan.seconds:
        return plan
    return replace(plan, goal=goal, product_seconds=product, seconds=seconds)


def _lanczos_plan(
    kind: type[Randomized], Z: CentredMatrix, k: int, least_count: int, work: Space
) -> Randomized:
    """Plan block Lanczos with products in `work`, as a `Randomized` or a `Probe`, as `kind` says.

    Its time is predicted for `k` components, and its memory for `least_count` components.
    """
    n, p = Z.data.shape
    rate = rates(work)
    dimension = n if on_gram_side(Z) else p
    width = krylov.block_width(Z, k, work)
    passes = round(krylov.likely_passes(k, width) * (_PASSES_FOR_DOUBLE if Z.space.double else 1))
    size = min(passes * width, dimension)
    cells, slowness = _stored_cells(Z, work)
    # Each vector goes through the rows and then their transpose: four operations for each cell.
    product = cells * (1 / rate.reading + 4 * width * slowness / rate.product)
    work_per_cell = _WORK_PER_BASIS_ROW * size + _WORK_PER_BLOCK_ROW * width
    orthogonalising = work_per_cell * width * dimension / rate.qr
    ritz_seconds = eigh_seconds(size, size, work if work.is_gpu else HOST) / _PASSES_PER_EIGH
    upkeep = orthogonalising + ritz_seconds + 2 * rate.latency
    reading = cells * (1 if work.is_gpu else slowness) / rate.reading
    seconds = reading + passes * (product + upkeep)
    if on_gram_side(Z):
        seconds += passes * cells / rate.reading / 2 + _combining_seconds(cells, p, k, work)
    n_bytes = krylov.bytes_needed(least_count, width, dimension, p)
    return kind(work, seconds / passes, seconds=seconds, n_bytes=n_bytes, margin=_MARGIN)


def _stored_cells(Z: CentredMatrix, work: Space) -> tuple[int, int]:
    """Count the data's stored cells, and say how many times slower each is than a dense one.

    For dense data that is `(n * p, 1)`. For sparse data it is the number of entries, and the cost
    of multiplying by one in `work`, in dense cells.
    """
    cells = Z.data.shape[0] * Z.data.shape[1]
    if Z.data.density is None:
        return cells, 1
    slowness = _COMPILED_SLOWNESS if Z.data.compiled else _SPARSE_SLOWNESS
    return round(cells * Z.data.density), _GPU_SPARSE_SLOWNESS if work.is_gpu else slowness


def _combining_seconds(cells: int, p: int, k: int, work: Space) -> float:
    """Predict the seconds to turn `k` eigenvectors of the Gram matrix into components.

    The data has `cells` stored cells in `p` columns.
    """
    rate = rates(work)
    product = cells * (1 / rate.reading + 2 * k / rate.product)
    return product + 4 * (k + _QR_OVERHEAD_ROWS) * k * p / rate.qr + rate.latency
