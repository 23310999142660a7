"""A block Krylov basis that grows by one pass over the data at a time.

It is a randomized range finder that keeps every power iterate (Musco and Musco, 2015), built as
block Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000).
"""

import math
from dataclasses import dataclass

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.accumulators import Stack
from ..._backend.devices import to_numpy_together
from ..._backend.linalg import matmul_between_passes as matmul
from ..._backend.precision import DOUBLE_EPS
from ..._backend.space import HOST, Array, HostArray
from .long_rows import less_combinations, overlaps
from .operators import Operator

# An overlap or a defect this large shows that a QR failed. Rounding leaves about 1e-15.
_BROKEN = 1e-6
# Rows made from their Gram matrix are askew by this, times the ratio of its extreme eigenvalues.
_GRAM_ROUNDING = 8 * DOUBLE_EPS  # at most 6 eps was measured, on text, cells and Gaussian rows
# After the first few passes on those data, that ratio of eigenvalues was 2 to 4.
_USUAL_RATIO = 4


@dataclass(frozen=True)
class Ritz:
    """The best eigenpairs within a basis. Row j of `coordinates` belongs to `values[j]`."""

    values: HostArray
    coordinates: Array
    residuals: HostArray
    """The length of `A @ v - value * v` for each pair, where A is the operator."""
    spreads: HostArray
    """The size of the products that each value is a combination of, and so of their rounding."""
    places: HostArray | None
    """About how many eigenvalues are above each value. Known only until a restart."""
    counts: HostArray
    """About how many eigenvalues each value stands for. Valid only until a restart."""

    def beyond(self, count: int, length: int) -> HostArray:
        """Estimate the `length` eigenvalues that follow the first `count`.

        Each Ritz value is repeated for as many eigenvalues as it stands for, which keeps their
        moments.
        """
        values, counts = self.values[count:], self.counts[count:]
        counts = np.where((self.residuals[count:] < values / 20) & (counts < 4), 1, counts)
        owners = np.cumsum(counts).searchsorted(np.arange(length) + 0.5)
        return values[np.minimum(owners, len(values) - 1)]


class Lanczos:
    """A basis orthogonal to the rows of `locked`, and the operator's projection onto it.

    All of it stays on the operator's device. On a GPU, only `ritz` waits for anything.
    """

    def __init__(
        self, operator: Operator, locked: Array, width: int, rng: np.random.Generator, room: int = 0
    ) -> None:
        """Start an empty basis, whose first block is `width` random rows.

        `room` is how many rows the basis may reach. The host reserves them, at no cost.
        """
        self.operator = operator
        self.rng = rng
        self.space = operator.space
        self.stack = Stack(locked)  # the locked rows, then the basis
        self.n_locked, self.dimension = locked.shape
        if self.space.device.mutable and not self.space.is_gpu:  # a page is taken on first use
            height = min(self.n_locked + room, self.dimension)
            self.stack = Stack(self.space.empty(height, self.dimension))
            self._replace_rows(0, locked)
        self.projection = self.space.zeros(0, 0)
        self.spreads = self.space.zeros(0)
        self.skew = min(operator.drift / 64, 1e-12)
        """How far from orthogonal the basis is: as far as does no harm, or as was seen."""
        self._overlaps = [self.space.zeros()]
        self._defects = [self.space.zeros()]
        self._noise = self.space.put(rng.uniform(-1, 1, (width, self.dimension)))
        self.block = self._orthonormal(self._noise)
        self._random_rows = self.block.shape[0]
        self.spectrum_estimate: Ritz | None = None
        """The last Ritz pairs before any restart, whose `counts` describe the whole spectrum."""

    def __len__(self) -> int:
        return self.projection.shape[0]

    @property
    def rows(self) -> Array:
        """The locked rows, followed by those of the basis."""
        return self.stack.rows

    @property
    def exhausted(self) -> bool:
        """Whether the locked rows and the basis span the whole space, so that it cannot grow."""
        return self.n_locked + len(self) == self.dimension

    def extend(self) -> None:
        """Multiply the next block by the operator, add it to the basis, and prepare another."""
        xp = self.space.xp
        n_old = len(self)
        image = self.operator.apply(self.block)
        self.stack.append(self.block)
        may_use_gram = not self.space.is_gpu and self.skew >= _USUAL_RATIO * _GRAM_ROUNDING
        overlap = self._advance_on_host(image) if may_use_gram else self._advance(image)

        new = overlap[:, self.n_locked :]
        corner = (new[:, n_old:] + new[:, n_old:].T) / 2
        above = xp.concat([self.projection, new[:, :n_old].T], axis=1)
        self.projection = xp.concat([above, xp.concat([new[:, :n_old], corner], axis=1)])
        self.spreads = xp.concat([self.spreads, xp.abs(linalg.diagonal(corner))])

    def ritz(self) -> Ritz:
        """Compute the best eigenpairs within the basis, and their residuals.

        It also updates `skew` and `spectrum_estimate`, and raises if a QR has failed in silence.
        """
        xp = self.space.xp
        values, coordinates = factorisations.eigenpairs(self.projection)
        last = matmul(coordinates[:, len(self) - self.coupling.shape[0] :], self.coupling)
        spreads = matmul(coordinates * coordinates, self.spreads[:, None])[:, 0]
        seen = (xp.max(xp.stack(found)) for found in (self._overlaps, self._defects))
        start = coordinates[:, : self._random_rows or 1]
        last, spreads, start, overlap, defect = to_numpy_together(last, spreads, start, *seen)
        if not max(overlap, defect) < _BROKEN or np.isnan(defect):
            raise factorisations.failure("QR factorisation", self.block.T)
        self.skew = max(self.skew, float(overlap))
        # A random start lies evenly on all eigenvectors, so its share on a Ritz vector counts
        # those that the vector stands for (Lin, Saad and Yang, 2016).
        counts = np.square(start).mean(axis=1) * (self.dimension - self.n_locked)
        places = np.cumsum(counts) - counts / 2 if self._random_rows else None
        residuals = np.hypot.reduce(last, axis=1, initial=0)
        found = Ritz(values, coordinates, residuals, spreads, places, counts)
        self.spectrum_estimate = found if self._random_rows else self.spectrum_estimate
        return found

    def vectors(self, ritz: Ritz, count: int) -> Array:
        """Form the first `count` Ritz vectors, as rows, from their coordinates in the basis."""
        return matmul(ritz.coordinates[:count, :], self.rows[self.n_locked :, :])

    def restart(self, ritz: Ritz, count: int) -> None:
        """Shrink the basis to its best `count` vectors. The next block still extends them."""
        self._replace_rows(self.n_locked, self.vectors(ritz, count))
        self._random_rows = 0
        self.projection = self.space.put(np.diag(ritz.values[:count]))
        self.spreads = self.space.put(ritz.spreads[:count])

    def _replace_rows(self, start: int, rows: Array) -> None:
        """Put these rows in place of all those from `start` on."""
        self.stack.rows = self.rows[:start, :]
        self.stack.append(rows)

    def _advance(self, image: Array) -> Array:
        """Make the next block from the last one's `image`, and give its overlaps with `rows`."""
        overlap = overlaps(image, self.rows)
        self._advance_with_checks(image, overlap, less_combinations(image, overlap, self.rows))
        return overlap

    def _advance_on_host(self, image: Array) -> Array:
        """Make the next block from the last one's `image`, and give its overlaps with `rows`.

        Unlike `_advance`, it usually needs no QR, and only one or two products with the basis.

        Except after a restart, an image overlaps only the last two blocks by more than rounding.
        Once those are taken out, one subtraction is sure to do for the others, if any is needed.
        """
        put = self.space.put
        n_older = max(self.rows.shape[0] - 2 * image.shape[0], 0)
        recent = self.rows[n_older:, :]
        recent_overlap = overlaps(image, recent)
        remainder = less_combinations(image, recent_overlap, recent)
        overlap = overlaps(remainder, self.rows)
        leftover = np.linalg.norm(HOST.put(overlap))
        lengths, directions = self._singular_pairs(remainder)
        # The leftover changes the remainder's Gram matrix by its square.
        is_quick = leftover < math.sqrt(DOUBLE_EPS) * lengths[-1]
        if not (is_quick and leftover <= self.skew * lengths[-1]):
            remainder = less_combinations(remainder, overlap, self.rows)
        older_overlap = self.space.zeros(image.shape[0], n_older)
        overlap = overlap + self.space.xp.concat([older_overlap, recent_overlap], axis=1)
        if is_quick:
            self.block = matmul(put(directions / lengths[:, None]), remainder)
            self.coupling = put(directions.T * lengths)
        else:
            self._advance_with_checks(image, overlap, remainder)
        return overlap

    def _singular_pairs(self, remainder: Array) -> tuple[HostArray, HostArray]:
        """Give a remainder's singular values and left vectors, from its Gram matrix.

        The values are zeros if a block that is made from them might not keep `skew`, or not fit.
        """
        gram = HOST.put(overlaps(remainder, remainder))
        has_room = self.rows.shape[0] + len(gram) <= self.dimension
        if has_room and np.isfinite(gram).all():
            squares, directions = factorisations.eigenpairs(gram)
            is_in_range = squares[-1] > self.space.finfo.tiny / DOUBLE_EPS
            if is_in_range and _GRAM_ROUNDING * squares[0] <= self.skew * squares[-1]:
                return np.sqrt(squares), directions
        return np.zeros(len(gram)), np.eye(len(gram))

    def _advance_with_checks(self, image: Array, overlap: Array, remainder: Array) -> None:
        """Make the next block by QR from the `remainder` of an image, whatever its rank.

        The remainder is the part of the image outside `rows`. This sets `block` and `coupling`.
        """
        xp = self.space.xp
        # The noise supplies new directions where the data has no more.
        size = xp.max(xp.abs(overlap[:, self.n_locked :]))
        size = xp.where(size > 0, size, xp.ones_like(size))
        mixing = self.space.put(self.rng.uniform(-DOUBLE_EPS, DOUBLE_EPS, self.dimension))
        self.block = self._orthonormal(
            remainder + self._noise[: image.shape[0], :] * (size * mixing)
        )
        self.coupling = overlaps(remainder, self.block)
        if self.space.is_gpu:  # whose QR can fail in silence
            lost = less_combinations(remainder, self.coupling, self.block)
            self._defects.append(xp.max(xp.abs(lost)) / xp.maximum(size, xp.max(xp.abs(image))))

    def _orthonormal(self, block: Array) -> Array:
        """Make the rows of `block` orthonormal, and orthogonal to the locked rows and the basis.

        It gives fewer rows if the space has no room for them all.
        """
        width = min(block.shape[0], self.dimension - self.rows.shape[0])
        xp = self.space.xp
        if width == 0:
            return self.space.zeros(0, self.dimension)
        block = block[:width, :]
        on_gpu = self.space.is_gpu
        for rounds_left in (1, 0) if on_gpu else (2, 1, 0):
            block = factorisations.householder_rows(block)
            if not self.rows.shape[0]:
                break
            overlap = overlaps(block, self.rows)
            worst = xp.max(xp.abs(overlap))
            # Asking a GPU whether that is small enough would take longer than another round.
            if not rounds_left or (not on_gpu and float(worst) <= self.skew):
                self._overlaps.append(worst)
                break
            block = less_combinations(block, overlap, self.rows)
        return block
