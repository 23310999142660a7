"""Cholesky QR, which makes rows orthonormal by products, and so suits a GPU.

A round factors the rows' Gram matrix, and divides the rows by that factor. It leaves an error of
eps times the square of their condition number, so the last round must start from rows that are
well apart. Where the Gram matrix has no factor, a small shift gives it one (Fukaya, Kannan,
Nakatsukasa, Yamamoto and Yanagisawa, 2020).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import linalg
from .space import Array, HostArray, Space

_MOST_ROUNDS = 4  # two shifted ones reach a condition number of 1 / eps, and two more finish
_SHIFT = 1e-11  # of the diagonal: above what rounding takes off the least eigenvalue
_LEAST_SHARE = 1e-14  # a smaller pivot is only the rounding of the Gram matrix
_MOST_GROWTH = 16  # of a row's square in a round, past which its rounding would grow too


class Rounds(NamedTuple):
    """The result of `cholesky_qr`: the product of the factors, times Q, gives the rows back."""

    factors: list[Array]
    """One from each round. Only their lower triangles count."""
    undivided: Array
    """The rows that the last round started from."""

    def orthonormal_rows(self) -> Array:
        """Finish the last round, which gives Q. This consumes the result."""
        return Space.of(self.undivided).device.solve_lower(self.factors[-1], self.undivided)

    def lower_triangle(self) -> Array:
        """Multiply the factors together."""
        xp = Space.of(self.undivided).xp
        product = xp.tril(self.factors[0])
        for factor in self.factors[1:]:
            product = product @ xp.tril(factor)
        return product


def well_apart(shares: HostArray) -> bool:
    """Whether rows with these shares surely have a condition number below 4."""
    return bool((1 - shares).sum() <= 1 / 4)


def roughly_apart(least_share: float, shares: HostArray) -> bool:
    """Whether rows are likely to end orthonormal to eps over `least_share`. It proves nothing."""
    return bool(shares.min() > least_share)


def cholesky_qr(rows: Array, is_enough: Callable[[HostArray], bool]) -> Rounds | None:
    """Make rounds on float64 `rows`, which are consumed, until the last one `is_enough`.

    That is judged from the share of each row's square that lies outside the rows before it.
    Return None if the rows are dependent or out of range.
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
    """Give the Gram matrix's factor, or None, with the rows' squares and their shares."""
    gram = linalg.matmul(rows, rows.T)
    if shift:
        gram = gram * (1 + shift * space.eye(rows.shape[0]))
    if (factor := space.device.cholesky(gram)) is None:
        return None, np.zeros(0), np.zeros(0)
    pivots, squares = linalg.diagonal_and_squares(factor, factor, lower=True)
    in_range = squares.min() > space.finfo.tiny / space.eps and squares.max() < np.inf
    shares = pivots * pivots / squares
    return factor if in_range and shares.min() > _LEAST_SHARE else None, squares, shares
