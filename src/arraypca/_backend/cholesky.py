"""Cholesky QR, which makes rows orthonormal by products, and so suits a GPU.

A round factors the rows' Gram matrix, and divides the rows by that factor. It leaves an error of
eps times the square of their condition number, so the last round must start from rows that are
well apart. Where the Gram matrix has no factor, a small shift gives it one (Fukaya, Kannan,
Nakatsukasa, Yamamoto and Yanagisawa, 2020).

A row's share is the fraction of its squared length that lies outside the span of the rows before
it. It is 1 for a row that is orthogonal to them, and 0 for one that depends on them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import linalg
from .space import Array, HostArray, Space

# Two shifted rounds cope with a condition number of 1 / eps, and two more finish the work.
_MOST_ROUNDS = 4
# The fraction that is added to the diagonal. It exceeds what rounding takes off an eigenvalue.
_SHIFT = 1e-11
# A smaller share than this is only the rounding of the Gram matrix.
_LEAST_SHARE = 1e-14
# The largest squared length that a round may leave a row with. Past it, the rounding grows too.
_MOST_GROWTH = 16


class Rounds(NamedTuple):
    """The result of `cholesky_qr`: the product of the factors, times Q, gives the rows back."""

    factors: list[Array]
    """The Cholesky factor from each round. Only their lower triangles count."""
    undivided: Array
    """The rows that the last round started from."""

    def orthonormal_rows(self) -> Array:
        """Finish the last round, and give the orthonormal rows Q.

        This may overwrite `undivided`.
        """
        return Space.of(self.undivided).device.solve_lower(self.factors[-1], self.undivided)

    def lower_triangle(self) -> Array:
        """Multiply the factors into the lower triangle L, for which `L @ Q` is the input."""
        xp = Space.of(self.undivided).xp
        product = xp.tril(self.factors[0])
        for factor in self.factors[1:]:
            product = product @ xp.tril(factor)
        return product


def well_apart(shares: HostArray) -> bool:
    """Tell whether rows are so nearly orthogonal that their condition number is surely below 4.

    `shares` has the fraction of each row's squared length that lies outside the rows before it.
    """
    return bool((1 - shares).sum() <= 1 / 4)


def roughly_apart(least_share: float, shares: HostArray) -> bool:
    """Tell whether every row's share of squared length outside earlier rows exceeds `least_share`.

    A round is then likely, but not sure, to leave them orthonormal to `eps / least_share`.
    """
    return bool(shares.min() > least_share)


def cholesky_qr(rows: Array, is_enough: Callable[[HostArray], bool]) -> Rounds | None:
    """Factor float64 `rows` by rounds of Cholesky QR, until `is_enough` accepts a round.

    `is_enough` is given the share of each row's squared length that lies outside the rows before
    it. Return None if the rows are dependent or out of range. `rows` may be overwritten.
    """
    space = Space.of(rows)
    factors = list[Array]()
    while len(factors) < _MOST_ROUNDS:
        if factors:
            rows = space.device.solve_lower(factors[-1], rows)
        factor, squares, shares = _factor_gram(rows, space, shift=0)
        is_last = factor is not None and is_enough(shares)
        if factor is None:
            factor, squares, _ = _factor_gram(rows, space, _SHIFT)
        if factor is None or (factors and squares.max() > _MOST_GROWTH):
            return None
        factors.append(factor)
        if is_last:
            return Rounds(factors, rows)
    return None


def _factor_gram(rows: Array, space: Space, shift: float) -> tuple[Array, HostArray, HostArray]:
    """Give the Cholesky factor of `rows @ rows.T`, and each row's squared length and share.

    The diagonal is first multiplied by `1 + shift`. The factor is None if there is none, or if the
    rows are out of range or all but dependent.
    """
    gram = linalg.matmul(rows, rows.T)
    if shift:
        gram = gram * (1 + shift * space.eye(rows.shape[0]))
    if (factor := space.device.cholesky(gram)) is None:
        return None, np.zeros(0), np.zeros(0)
    pivots, squares = linalg.diagonal_and_squares(factor, factor, lower=True)
    in_range = squares.min() > space.finfo.tiny / space.eps and squares.max() < np.inf
    shares = pivots * pivots / squares
    return factor if in_range and shares.min() > _LEAST_SHARE else None, squares, shares
