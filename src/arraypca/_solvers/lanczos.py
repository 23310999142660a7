"""A block Krylov basis that grows by one pass over the data at a time.

It is a randomized range finder that keeps every power iterate (Musco and Musco, 2015), built as
block Lanczos with full reorthogonalisation and thick restarts (Wu and Simon, 2000).
"""

from dataclasses import dataclass

import numpy as np

from .._backend import linalg
from .._backend.accumulators import Stack
from .._backend.linalg import matmul_between_passes as matmul
from .._backend.precision import DOUBLE_EPS
from .._backend.space import HOST, Array, HostArray
from .centred import Operator
from .spectrum import uncancelled


@dataclass(frozen=True)
class Ritz:
    """The best eigenpairs within a basis. Row j of `coordinates` belongs to `values[j]`."""

    values: HostArray
    coordinates: HostArray
    residuals: HostArray
    spreads: HostArray
    """The size of the products that each value is a combination of, and so of their rounding."""


class Lanczos:
    """A basis orthogonal to the rows of `locked`, and the operator's projection onto it."""

    def __init__(
        self, operator: Operator, locked: HostArray, width: int, rng: np.random.Generator
    ) -> None:
        self.operator, self.rng, self.space = operator, rng, operator.space
        self.stack = Stack(self.space.put(locked))  # the locked rows, then the basis
        self.n_locked, self.dimension = locked.shape
        self.projection, self.spreads = np.zeros((0, 0)), np.zeros(0)
        self.skew = min(operator.drift / 64, 1e-12)  # as far from orthogonal as does no harm
        self.block = self._orthonormal(self.space.zeros(width, self.dimension), noise=1.0)

    def __len__(self) -> int:
        return len(self.projection)

    @property
    def rows(self) -> Array:
        return self.stack.rows

    @property
    def exhausted(self) -> bool:
        return self.n_locked + len(self) == self.dimension

    def extend(self) -> None:
        """Multiply the next block, and add it to the basis."""
        old = len(self)
        image = self.operator.apply(self.block)
        self.stack.append(self.block)
        overlap = matmul(image, self.rows.T)
        remainder = image - matmul(overlap, self.rows)
        new = HOST.put(overlap)[:, self.n_locked :]
        self.block = self._orthonormal(remainder, DOUBLE_EPS * (np.abs(new).max() or 1))
        self.coupling = HOST.put(matmul(remainder, self.block.T))
        corner = (new[:, old:] + new[:, old:].T) / 2
        self.projection = np.block([[self.projection, new[:, :old].T], [new[:, :old], corner]])
        self.spreads = np.concatenate([self.spreads, np.abs(np.diagonal(corner))])

    def ritz(self) -> Ritz:
        values, coordinates = linalg.leading_eigenpairs(self.projection)
        last = coordinates[:, len(self) - len(self.coupling) :]
        residuals = np.hypot.reduce(matmul(last, self.coupling), axis=1, initial=0)
        return Ritz(values, coordinates, residuals, uncancelled(coordinates, self.spreads))

    def vectors(self, ritz: Ritz, count: int) -> Array:
        return matmul(self.space.put(ritz.coordinates[:count]), self.rows[self.n_locked :, :])

    def restart(self, ritz: Ritz, count: int) -> None:
        """Shrink the basis to its best `count` vectors. The next block still extends them."""
        kept = [self.rows[: self.n_locked, :], self.vectors(ritz, count)]
        self.stack = Stack(self.space.xp.concat(kept))
        self.projection, self.spreads = np.diag(ritz.values[:count]), ritz.spreads[:count]

    def _orthonormal(self, block: Array, noise: float) -> Array:
        """New directions from `block`. The noise supplies some where the data has no more."""
        width = min(block.shape[0], self.dimension - self.rows.shape[0])
        if width == 0:
            return self.space.zeros(0, self.dimension)
        dither = self.rng.uniform(-noise, noise, (width, self.dimension))
        block = block[:width, :] + self.space.put(dither)
        for _ in range(3):
            block = linalg.orthonormal_rows(block)
            overlap = matmul(block, self.rows.T)
            if np.abs(HOST.put(overlap)).max(initial=0) <= self.skew:
                break
            block = block - matmul(overlap, self.rows)
        return block
