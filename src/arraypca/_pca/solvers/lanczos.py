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
# A Ritz value counts as a single eigenvalue if it is over this many times its residual, and seems
# to stand for fewer than this many. A few random rows count eigenvalues too noisily to believe
# such a number. Looser limits would count a cluster as one. Only the limits for outliers depend on
# either.
_CONVERGED_OVER_RESIDUAL = 20
_FEWEST_IN_A_CLUSTER = 4
# The basis may be this far from orthogonal: a small share of the products' own drift, and at most a
# ten-thousandth of the strictest tolerance. Stricter limits take more rounds of orthogonalising.
_DRIFT_OVER_SKEW = 64
_MOST_SKEW = 1e-12


@dataclass(frozen=True)
class Ritz:
    """The best approximate eigenpairs within a Lanczos basis, by descending value."""

    values: HostArray
    coordinates: Array
    """Row j holds the coefficients on the basis's rows of the eigenvector for `values[j]`."""
    residuals: HostArray
    """The length of `A @ v - value * v` for each pair, where A is the operator."""
    product_sizes: HostArray
    """For each pair, the mean variance along the rows that were multiplied, weighted by its squared
    coordinates. Its rounding error scales with that."""
    positions: HostArray | None
    """About how many of the operator's eigenvalues are above each value. None after a restart."""
    counts: HostArray
    """About how many eigenvalues each value stands for. Valid only until a restart."""

    def beyond(self, count: int, length: int) -> HostArray:
        """Estimate the operator's `length` eigenvalues that follow its first `count`.

        They descend. Each later Ritz value is repeated for as many eigenvalues as it stands for,
        which keeps their moments. It needs over `count` pairs, from before any restart.
        """
        values, counts = self.values[count:], self.counts[count:]
        is_converged = self.residuals[count:] < values / _CONVERGED_OVER_RESIDUAL
        counts = np.where(is_converged & (counts < _FEWEST_IN_A_CLUSTER), 1, counts)
        owners = np.cumsum(counts).searchsorted(np.arange(length) + 0.5)
        return values[np.minimum(owners, len(values) - 1)]


class Lanczos:
    """A growing orthonormal Krylov basis, orthogonal to the `locked` eigenvectors found earlier.

    `projection` is the operator within the basis.

    All of it stays on the operator's device. On a GPU, only `ritz` waits for anything.

    A block's image is its product with the operator. The image's overlaps are its dot products with
    `rows`, and its remainder is what is left when those parts are taken out.
    """

    block: Array
    """The orthonormal rows that the next `extend` will multiply and add to the basis."""
    coupling: Array
    """The last remainder in terms of the next block: it is `coupling @ block`. `extend` sets it."""

    def __init__(
        self,
        operator: Operator,
        locked: Array,
        width: int,
        rng: np.random.Generator,
        reserved_rows: int = 0,
    ) -> None:
        """Start an empty basis, whose first block is `width` random rows.

        `locked` holds orthonormal rows, or none. On the host, memory for `reserved_rows` rows of
        the basis is reserved, which costs nothing until it is used.
        """
        self.operator = operator
        self.rng = rng
        self.space = operator.space
        self.stack = Stack(locked)  # the locked rows, then the basis
        self.n_locked, self.dimension = locked.shape
        if self.space.device.mutable and not self.space.is_gpu:  # a page is taken on first use
            height = min(self.n_locked + reserved_rows, self.dimension)
            self.stack = Stack(self.space.empty(height, self.dimension))
            self._replace_rows(0, locked)
        self.projection = self.space.zeros(0, 0)
        self.product_sizes = self.space.zeros(0)
        self.skew = min(operator.drift / _DRIFT_OVER_SKEW, _MOST_SKEW)
        """The dot product allowed between two rows of the basis, or a larger one if seen."""
        # For `ritz` to check: each QR's worst overlap with the basis, and the share that it lost.
        self._overlaps = [self.space.zeros()]
        self._defects = [self.space.zeros()]
        self._noise = self.space.put(rng.uniform(-1, 1, (width, self.dimension)))
        self.block = self._orthonormal(self._noise)
        self._random_rows = self.block.shape[0]
        self.spectrum_estimate: Ritz | None = None
        """The last Ritz pairs before any restart, whose `counts` describe the whole spectrum."""

    def __len__(self) -> int:
        """Count the rows of the basis, without the locked rows or the next `block`."""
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
        """Grow the basis by one block of vectors, which takes one product with the operator.

        It adds `block` to the basis, extends `projection`, and makes the next `block` from the part
        of the product that lies outside the basis. That block is narrower, or empty, if too few
        dimensions are left. The basis must not be `exhausted`.
        """
        xp = self.space.xp
        n_old = len(self)
        image = self.operator.apply(self.block)
        self.stack.append(self.block)
        may_use_gram = not self.space.is_gpu and self.skew >= _USUAL_RATIO * _GRAM_ROUNDING
        overlap = self._advance_by_gram(image) if may_use_gram else self._advance_by_qr(image)

        new = overlap[:, self.n_locked :]
        corner = (new[:, n_old:] + new[:, n_old:].T) / 2
        above = xp.concat([self.projection, new[:, :n_old].T], axis=1)
        self.projection = xp.concat([above, xp.concat([new[:, :n_old], corner], axis=1)])
        self.product_sizes = xp.concat([self.product_sizes, xp.abs(linalg.diagonal(corner))])

    def ritz(self) -> Ritz:
        """Compute the best approximate eigenpairs within the basis, and their residuals.

        There must have been an `extend` since the start, and since any `restart`. The result has a
        pair for each row of the basis, and none for the locked rows.

        It also updates `skew`, the basis's distance from orthogonal, and `spectrum_estimate`. It
        raises an error if an earlier QR factorisation turns out to have failed.
        """
        xp = self.space.xp
        values, coordinates = factorisations.eigenpairs(self.projection)
        last = matmul(coordinates[:, len(self) - self.coupling.shape[0] :], self.coupling)
        product_sizes = matmul(coordinates * coordinates, self.product_sizes[:, None])[:, 0]
        seen = (xp.max(xp.stack(found)) for found in (self._overlaps, self._defects))
        start = coordinates[:, : self._random_rows or 1]
        last, product_sizes, start, overlap, defect = to_numpy_together(
            last, product_sizes, start, *seen
        )
        if not max(overlap, defect) < _BROKEN or np.isnan(defect):
            raise factorisations.failure("QR factorisation", self.block.T)
        self.skew = max(self.skew, float(overlap))
        # A random start lies evenly on all eigenvectors, so its share on a Ritz vector counts
        # those that the vector stands for (Lin, Saad and Yang, 2016).
        counts = np.square(start).mean(axis=1) * (self.dimension - self.n_locked)
        positions = np.cumsum(counts) - counts / 2 if self._random_rows else None
        residuals = np.hypot.reduce(last, axis=1, initial=0)
        found = Ritz(values, coordinates, residuals, product_sizes, positions, counts)
        self.spectrum_estimate = found if self._random_rows else self.spectrum_estimate
        return found

    def vectors(self, ritz: Ritz, count: int) -> Array:
        """Form the first `count` approximate eigenvectors of `ritz`, as full-length rows.

        `ritz` must be of the current basis, with no `extend` or `restart` since.
        """
        return matmul(ritz.coordinates[:count, :], self.rows[self.n_locked :, :])

    def restart(self, ritz: Ritz, count: int) -> None:
        """Replace the basis by the first `count` approximate eigenvectors of `ritz`.

        `ritz` must be of the current basis. The locked rows and the next block stay as they are, so
        the iteration goes on with `extend`. From then on, `spectrum_estimate` no longer changes,
        and a new `Ritz` has no `positions`.
        """
        self._replace_rows(self.n_locked, self.vectors(ritz, count))
        self._random_rows = 0
        self.projection = self.space.put(np.diag(ritz.values[:count]))
        self.product_sizes = self.space.put(ritz.product_sizes[:count])

    def _replace_rows(self, start: int, rows: Array) -> None:
        """Put `rows` in place of `self.rows[start:]`, where the locked rows count too."""
        self.stack.rows = self.rows[:start, :]
        self.stack.append(rows)

    def _advance_by_qr(self, image: Array) -> Array:
        """Make the next `block` by QR from `image`, the last block's product with the operator.

        It gives `image @ self.rows.T`, the dot products with the locked rows and the basis. That
        last block must be among them already. It also sets `coupling`.
        """
        overlap = overlaps(image, self.rows)
        self._advance_with_checks(image, overlap, less_combinations(image, overlap, self.rows))
        return overlap

    def _advance_by_gram(self, image: Array) -> Array:
        """Make the next `block` from `image`, the last block's product with the operator.

        It gives `image @ self.rows.T`, the dot products with the locked rows and the basis. That
        last block must be among them already.

        It also sets `coupling`. It usually needs no QR, and one or two products with the basis.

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
        """Give the singular values of `remainder`, descending, and its left vectors as rows.

        `remainder` is the part of a block's product that lies outside the basis. They come from
        `eigh` of `remainder @ remainder.T`. It gives zeros and the identity if a block made from
        them might be further than `skew` from orthonormal, or would outgrow the space.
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
        """Set the next `block` by a QR of `remainder`, whatever its rank, and set `coupling`.

        `image` is the last block's product with the operator, `overlap` is `image @ self.rows.T`,
        and `remainder` is the part of `image` outside those rows. `coupling` becomes the
        remainder's coefficients on the new block. On a GPU it records the QR's error, for `ritz` to
        check. It first adds noise of the size of rounding, from `rng`, so that the new block has
        full rank even if `remainder` is zero.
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
        """Give the rows of `block` made orthonormal, and orthogonal to all of `self.rows`.

        Those are the locked rows and the basis. It gives fewer rows if too few dimensions are left.
        The basis is not changed. The worst overlap that is left is recorded, and a later `ritz`
        raises an error if it is too large.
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
