"""Block Lanczos for the randomized solver: grow a basis until its residuals prove the promise."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._backend import memory
from ..._backend.cpu.cache_lines import CACHE_LINE
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import Array, HostArray, Space
from ..._engine.kernels.kernel import THIN_PRODUCTS
from ..._engine.statistics.columns import ColumnStats
from .centred import CentredMatrix
from .lanczos import Lanczos, Ritz
from .operators import RITZ_ERROR, Operator
from .spectrum import Request, Spectrum, accurate_enough

# A search stalls after this many passes over the data, whatever its patience.
_MOST_PASSES = 1000
_SHORTEST_WORTH_RESERVING = 2**14  # a basis of shorter rows grows within the cache, at little cost
# An early forecast of the passes tends to be too high by this factor.
_FORECAST_EXCESS = 1.25
# The blocks that a basis may hold beyond three vectors for each component. More take more memory
# and longer to orthogonalise against. Fewer mean more restarts, each of which slows convergence.
_SPARE_BLOCKS = 24
# Values this close, relatively, may be copies of one. It is ten times float32's tolerance. A larger
# share repeats more searches for nothing, and a smaller one may miss a copy.
_SAME_VALUE = 1e-3
# The bytes allowed for each cell of the basis: three float64 copies, to let it grow and restart.
_BASIS_BYTES = 24

# The widths of blocks are judgements. Wider ones take fewer passes, but more products in all.
# Sparse rows in memory get a cache line of vectors for each 64 components, up to four lines.
_COMPONENTS_PER_LINE = 64
_MOST_LINES = 4
# Other rows get a step of 8 vectors for each 32 components, within these limits.
_WIDTH_STEP = 8
_COMPONENTS_PER_STEP = 32
_NARROWEST = 16
_WIDEST = 64

COMBINED_BYTES = 40
"""The bytes allowed for each cell of components that are combined from other vectors, and then made
orthonormal: five float64 copies."""


def block_width(Z: CentredMatrix, count: int, work: Space) -> int:
    """Choose how many vectors block Lanczos multiplies in each pass, to find `count` components.

    Narrow blocks need the fewest products, and wide ones the fewest passes. Dense rows get 8 for up
    to 8 components, and otherwise about a quarter of `count`, from 16 to 64. A GPU gets twice that.
    Sparse rows on the host usually get one to four cache lines of values.
    """
    data = Z.data
    is_sparse_in_memory = data.density is not None and data.is_local and not data.on_disk
    if data.compiled or (is_sparse_in_memory and not work.is_gpu):
        space = Z.executor.blocking(data, THIN_PRODUCTS, work).space
        # Such passes cost the same for each cache line of a block's columns.
        if data.compiled or space.double:
            n_lines = min(math.ceil(count / _COMPONENTS_PER_LINE), _MOST_LINES)
            return CACHE_LINE // space.host_dtype.itemsize * n_lines
    width = _WIDTH_STEP * math.ceil(count / _COMPONENTS_PER_STEP)
    width = _WIDTH_STEP if count <= _WIDTH_STEP else min(max(width, _NARROWEST), _WIDEST)
    return 2 * width if work.is_gpu else width  # where launches cost more than products


def likely_passes(count: int, width: int) -> float:
    """Predict the passes that find `count` components to the float32 promise.

    `width` is the number of vectors in a block. The formula was fitted to runs on spectra that fall
    as 1 / j.
    """
    return 4.5 + 2.2 * count / width + math.log2(count) / 2


def capacity(count: int, width: int, spare_blocks: int) -> int:
    """Give the number of vectors at which a Lanczos basis for `count` components is restarted.

    That is three for each component, and `spare_blocks` blocks of `width` vectors.
    """
    return 3 * count + spare_blocks * width


def bytes_needed(
    count: int, width: int, dimension: int, n_features: int, spare_blocks: int = _SPARE_BLOCKS
) -> int:
    """Estimate the peak bytes that block Lanczos needs, to find `count` components.

    Its blocks have `width` vectors of length `dimension`, and its basis may hold `spare_blocks` of
    them beyond three vectors for each component. The components have length `n_features`.
    """
    n_vectors = min(capacity(count, width, spare_blocks), dimension)
    return _BASIS_BYTES * n_vectors * dimension + COMBINED_BYTES * count * n_features


def _spare_blocks_that_fit(operator: Operator, count: int) -> int:
    """Choose how many spare blocks of `count` vectors a basis for `count` components may hold.

    It halves the usual number until the basis fits in the free memory, but gives at least three.
    """
    n_features = len(operator.columns.variances)
    for spare_blocks in (_SPARE_BLOCKS, _SPARE_BLOCKS // 2, _SPARE_BLOCKS // 4):
        needed = bytes_needed(count, count, operator.size, n_features, spare_blocks)
        if memory.fits(needed, operator.space):
            return spare_blocks
    return _SPARE_BLOCKS // 8


def krylov(
    operator: Operator, request: Request, width: int, residual_tolerance: float, patience: float
) -> Spectrum:
    """Find the operator's leading eigenpairs by block Lanczos, with blocks of `width` rows.

    It iterates until each residual is at most `residual_tolerance` times the last wanted variance.
    It gives up, and marks the result `stalled`, once over `patience` further passes seem to be
    needed, or over twice as many or 1,000 have been made. The errors of the unfinished pairs are
    then as large as the first variance. If a repeated eigenvalue may have more copies than `width`,
    it searches again with wider blocks. The result's `components` are the operator's eigenvectors,
    so of length n for a Gram matrix.

    It raises a MemoryError if a fraction of the variance takes more components than will fit.
    """
    columns = operator.columns
    work = operator.work
    search = _Search(
        operator, columns, request, residual_tolerance, patience, staged=work is work.ladder[-1]
    )
    found = search.run(width)
    if not search.stalled and found.may_hide_copies(width):
        # A block of `count` vectors finds every copy, but the plan's memory was for a narrow one.
        count = len(found.values)
        search.spare_blocks = _spare_blocks_that_fit(operator, count)
        found = search.run(count)
    spectrum = operator.spectrum(found.values, found.vectors, found.errors, search.rest)
    return replace(spectrum, stalled=search.stalled)


def _chebyshev_passes(excess: float, wanted: float, beyond: float) -> float:
    """Predict the passes that shrink a residual by the factor `excess`, at Chebyshev's rate.

    `wanted` is the last wanted eigenvalue, and `beyond` is the eigenvalue a block's width after it.
    The wider their gap, the fewer the passes. The result is from 1 to 1,000.
    """
    if beyond <= 0:
        return 1
    return max(min(np.log(excess) / np.arccosh(2 * max(wanted / beyond, 1) - 1), _MOST_PASSES), 1)


def _fewest_components(target: float, values: HostArray, residuals: HostArray) -> float:
    """Give a lower bound on the number of components whose variances add up to `target`.

    `values` are the leading approximate eigenvalues, descending, and `residuals` bound their
    errors. They must add up to less than `target`. The bound is not a whole number, and may be far
    more than `len(values)`. It is 0 if even the first residual is a quarter of its value or more.
    """
    # The number of values before the first whose residual is a quarter of it or more.
    settled = int(np.argmin(np.append(residuals < values / 4, False)))
    ceilings = (values + residuals)[:settled]
    return settled + (target - ceilings.sum()) / ceilings[-1] if settled else 0


@dataclass(frozen=True)
class _Pairs:
    """Eigenvalues with their eigenvectors, as rows, and their errors. `+` concatenates two sets."""

    values: HostArray
    vectors: Array
    errors: HostArray

    def __add__(self, more: "_Pairs") -> "_Pairs":
        return _Pairs(
            np.concatenate([self.values, more.values]),
            Space.of(self.vectors).xp.concat([self.vectors, more.vectors]),
            np.concatenate([self.errors, more.errors]),
        )

    def __getitem__(self, index: HostArray) -> "_Pairs":
        """Select the pairs at an array of positions, in its order."""
        vectors = Space.of(self.vectors).device.take(self.vectors, index)
        return _Pairs(self.values[index], vectors, self.errors[index])

    def may_hide_copies(self, width: int) -> bool:
        """Tell whether Lanczos blocks of `width` vectors may have missed a repeated eigenvalue.

        A block finds no more copies of an eigenvalue than it is wide. So this is true if `width` of
        the values are nearly equal, and clearly above the last one. The values must descend, and
        `width` must be at least 2.
        """
        if len(self.values) <= width:
            return False
        first, last = self.values[: 1 - width], self.values[width - 1 :]
        repeated = first - last <= _SAME_VALUE * last
        above_the_rest = first - self.values[-1] > self.errors[-1] + self.errors[: 1 - width]
        return bool((repeated & above_the_rest).any())


@dataclass
class _Search:
    """The state of one block Lanczos search for an operator's leading eigenpairs."""

    operator: Operator
    columns: ColumnStats
    request: Request
    residual_tolerance: float
    """The largest residual that is accepted, as a share of the last wanted variance."""
    patience: float
    """The most further passes that may seem to be needed. Twice as many may be made in all."""
    staged: bool
    """Whether small variances may be searched for again, apart from the large ones."""
    spare_blocks: int = _SPARE_BLOCKS
    """The blocks that the basis may hold beyond three vectors for each component."""
    passes: int = 0
    """The passes so far, over all stages and all calls of `run`, which share the patience."""
    stalled: bool = False
    rest: HostArray | None = None
    """An estimate of the variances beyond those that were found."""

    def run(self, width: int) -> _Pairs:
        """Find the wanted eigenpairs in descending order, with blocks of `width` vectors.

        Small variances drown in the rounding of large ones that share their basis. So if `staged`,
        the accurate leading pairs are locked, which sets them aside, and a new basis searches only
        what is orthogonal to them. If the search gives up, it sets `stalled` and gives what it has.
        """
        rng = np.random.default_rng(self.request.seed)
        locked = _Pairs(np.zeros(0), self.operator.space.zeros(0, self.operator.size), np.zeros(0))
        is_long = self.operator.size >= _SHORTEST_WORTH_RESERVING
        reserved_rows = (
            capacity(self.request.least_count, width, self.spare_blocks) + width if is_long else 0
        )
        while True:
            lanczos = Lanczos(self.operator, locked.vectors, width, rng, reserved_rows)
            found = locked + self._stage(lanczos, locked)
            del lanczos  # before the next stage makes its own
            accurate = accurate_enough(found.values, found.errors, self.request.promise)
            n_accurate = int(accurate.argmin())  # or zero if all are accurate
            if n_accurate <= len(locked.values) or self.stalled or not self.staged:
                return found[np.argsort(-found.values, kind="stable")]
            locked = found[np.arange(n_accurate)]

    def _stage(self, lanczos: Lanczos, locked: _Pairs) -> _Pairs:
        """Grow the basis until the wanted eigenpairs converge or patience runs out, and give them.

        The result leaves out the `locked` pairs, which earlier stages found. On convergence, or
        once the basis spans the whole space, it may set `rest`. Otherwise it sets `stalled`, and
        makes each error at least the first variance. It counts its products in `passes`, and raises
        a MemoryError if a fraction of the variance takes more components than will fit.
        """
        rank = self.request.rank
        width = lanczos.block.shape[0]
        next_check_at = rank - lanczos.n_locked if isinstance(rank, int) else 0
        while True:
            lanczos.extend()
            self.passes += 1
            if len(lanczos) < next_check_at and not lanczos.exhausted:
                continue
            ritz = lanczos.ritz()
            values = np.concatenate([locked.values, ritz.values])
            count = max(self.request.count(values, self.columns) - lanczos.n_locked, 1)
            passes_to_go = self._passes_to_go(ritz, count, width, values[0])
            if isinstance(rank, float) and count > len(ritz.values) and not lanczos.exhausted:
                self._check_memory(rank, ritz, lanczos, width)
            if lanczos.exhausted or passes_to_go == 0:
                if lanczos.spectrum_estimate and len(lanczos.spectrum_estimate.values) > count:
                    left = lanczos.dimension - lanczos.n_locked - count
                    self.rest = lanczos.spectrum_estimate.beyond(count, left)
                return self._with_errors(lanczos, ritz, count, locked)
            foreseen = max(
                passes_to_go, self._passes_foreseen(lanczos, ritz, count, width, values[0])
            )
            if foreseen > self.patience or self.passes > min(2 * self.patience, _MOST_PASSES):
                self.stalled = True
                pairs = self._with_errors(lanczos, ritz, count, locked)
                return replace(pairs, errors=np.maximum(pairs.errors, values[0]))
            most_vectors = capacity(count, width, self.spare_blocks)
            if len(lanczos) >= most_vectors:
                lanczos.restart(ritz, (count + len(lanczos)) // 2)
            # Finding the Ritz pairs costs the cube of the basis's size. So let it grow by a
            # sixteenth, or by two thirds of the passes that seem to be left, before the next time.
            skip = max(len(lanczos) // 16, int(passes_to_go / 1.5) * width)
            next_check_at = min(len(lanczos) + skip, most_vectors)

    def _check_memory(self, fraction: float, ritz: Ritz, lanczos: Lanczos, width: int) -> None:
        """Raise a MemoryError once `fraction` is seen to take more components than will fit.

        `fraction` is the share of the variance to keep. The components are counted from `ritz`, the
        approximate eigenpairs of `lanczos`, whose blocks have `width` vectors. Their values must
        still fall short of the fraction. The count is taken to be at least a third of the basis.
        """
        # Beyond a block's width, the Ritz values may skip copies of a repeated variance.
        leading = ritz.values[:width], ritz.residuals[:width]
        target = fraction * self.columns.total
        bound = 0 if lanczos.n_locked else _fewest_components(target, *leading)
        count = max(int(bound), len(lanczos) // 3)
        n_features = len(self.columns.variances)
        needed = bytes_needed(count, width, lanczos.dimension, n_features, self.spare_blocks)
        if not memory.fits(needed, lanczos.space):
            raise MemoryError(
                f"n_components={fraction} takes over {count:,} components, which need over "
                f"{needed / 1e9:,.1f} GB, but {memory.free_bytes(lanczos.space) / 1e9:,.1f} GB of "
                "memory is free. Ask for a smaller fraction, or for a number of components."
            )

    def _passes_to_go(self, ritz: Ritz, count: int, width: int, first: float) -> float:
        """Estimate how many more passes the first `count` pairs need, or 0 if they converged.

        `ritz` holds the current approximate eigenpairs, and each pass adds `width` vectors. `first`
        is the largest variance, which an earlier stage may have found. The estimate errs low, and
        is 1 while the basis is too small to tell.
        """
        if count > len(ritz.values):
            return 1
        excess = self._excess(ritz, count, first)
        if excess <= 1:
            return 0
        if count + width > len(ritz.values):
            return 1
        smallest = max(ritz.values[count - 1], self.request.promise.floor * first)
        return _chebyshev_passes(excess, smallest, ritz.values[count + width - 1])

    def _passes_foreseen(
        self, lanczos: Lanczos, ritz: Ritz, count: int, width: int, first: float
    ) -> float:
        """Estimate the further passes for `count` pairs, from the density of the eigenvalues.

        `ritz` holds the current approximate eigenpairs, and each pass adds `width` vectors. `first`
        is the largest variance, which an earlier stage may have found.

        The density shows a flat spectrum long before the Ritz values have found it. The estimate is
        0 if the basis is too small to tell, or has been restarted.
        """
        if ritz.positions is None or count > len(lanczos) or len(lanczos) < 3 * width:
            return 0
        smallest, beyond = np.interp([count, count + width], ritz.positions, ritz.values)
        wanted = max(float(smallest), self.request.promise.floor * first)
        return (
            _chebyshev_passes(self._excess(ritz, count, first), wanted, beyond) / _FORECAST_EXCESS
        )

    def _excess(self, ritz: Ritz, count: int, first: float) -> float:
        """Give the largest of the first `count` residuals, divided by the one at which to stop.

        At 1 or less, those pairs have converged. That residual is `residual_tolerance` times the
        last of their values, or times the promise's floor if that is more, and never less than
        rounding leaves. `first` is the largest variance, which sets that floor.
        """
        smallest = max(ritz.values[count - 1], self.request.promise.floor * first)
        target = max(self.residual_tolerance * smallest, 8 * DOUBLE_EPS * abs(ritz.values[0]))
        worst = ritz.residuals[:count].max()
        return worst / target if worst else 0

    def _with_errors(self, lanczos: Lanczos, ritz: Ritz, count: int, locked: _Pairs) -> _Pairs:
        """Form the first `count` approximate eigenpairs of `ritz`, and bound each one's error.

        An error is the residual, plus rounding, plus what leaks in from the errors of the `locked`
        pairs, which earlier stages found. The result does not include those.
        """
        values, product_sizes = ritz.values[:count], ritz.product_sizes[:count]
        vectors = lanczos.vectors(ritz, count)
        product_errors = self.operator.rounding_errors(values, product_sizes, vectors)
        factoring_error = (RITZ_ERROR + lanczos.skew) * abs(values[0])
        leak = np.nansum(locked.errors**2 / np.maximum(locked.values, locked.errors))
        return _Pairs(
            values, vectors, ritz.residuals[:count] + product_errors + factoring_error + leak
        )
