"""Cholesky QR, which makes rows orthonormal by products, and so suits a GPU.

A round finds the Cholesky factor L of the rows' Gram matrix, and divides the rows by it: they
become `inverse(L) @ rows`. It leaves an error of eps times the square of their condition number,
so the last round must start from rows that are well apart. Where the Gram matrix has no factor, a
small shift gives it one (Fukaya, Kannan, Nakatsukasa, Yamamoto and Yanagisawa, 2020).

How far apart the rows are is told by their squared sines: those of the angle between each row and
the span of the rows before it. That is the fraction of its squared length which lies outside that
span: 1 for a row that is orthogonal to them, and 0 for one that depends on them.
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
# A smaller squared sine than this is only the rounding of the Gram matrix.
_LEAST_SQUARED_SINE = 1e-14
# The largest squared length that a round may leave a row with. Without rounding it is at most 1,
# and a longer row magnifies the next round's errors. A lower limit would give up on more matrices.
_MOST_GROWTH = 16


class Rounds(NamedTuple):
    """The factors that `cholesky_qr` found, from which L and Q of `rows = L @ Q` can be formed."""

    factors: list[Array]
    """The Cholesky factor from each round. Only their lower triangles count."""
    undivided: Array
    """The rows that the last round started from."""

    def orthonormal_rows(self) -> Array:
        """Give the orthonormal rows Q, as `inverse(factors[-1]) @ undivided`.

        Q has the shape and the device of the factored rows. This may overwrite `undivided`, so call
        it only once.
        """
        return Space.of(self.undivided).device.solve_lower(self.factors[-1], self.undivided)

    def lower_triangle(self) -> Array:
        """Multiply the rounds' factors into the lower triangle L of `rows = L @ Q`."""
        xp = Space.of(self.undivided).xp
        product = xp.tril(self.factors[0])
        for factor in self.factors[1:]:
            product = product @ xp.tril(factor)
        return product


def well_apart(squared_sines: HostArray) -> bool:
    """Tell whether rows, once scaled to unit length, surely have a condition number below 4.

    `squared_sines` has the fraction of each row's squared length that lies outside the span of the
    rows before it.
    """
    # For rows of unit length, the product of the squared sines is the Gram matrix's determinant.
    # This keeps it above 3/4, and so keeps the eigenvalues, whose mean is 1, near 1.
    return bool((1 - squared_sines).sum() <= 1 / 4)


def roughly_apart(floor: float, squared_sines: HostArray) -> bool:
    """Tell whether every row's squared sine to the span of the rows before it exceeds `floor`.

    A round of Cholesky QR is then likely, but not sure, to leave the rows orthonormal to an error
    of `eps / floor`.
    """
    return bool(squared_sines.min() > floor)


def cholesky_qr(rows: Array, is_enough: Callable[[HostArray], bool]) -> Rounds | None:
    """Factor a float64 matrix as `rows = L @ Q`, with L lower triangular and Q's rows orthonormal.

    Each round takes the Cholesky factor of `rows @ rows.T`, and the next starts from
    `inverse(factor) @ rows`. `is_enough` says whether a round can be the last. It is given a NumPy
    vector with the fraction of each row's squared length that lies outside the span of the rows
    before it.

    The result holds the factors, and its methods form Q or L, so that a caller pays only for the
    one that it needs. It is None if the rows are dependent, if their squares overflow or underflow,
    or if none of four rounds is enough. In any case `rows` may be overwritten. For each k, its
    first k rows then still span what they did, so another method can make them orthonormal.
    """
    space = Space.of(rows)
    factors = list[Array]()
    while len(factors) < _MOST_ROUNDS:
        if factors:
            rows = space.device.solve_lower(factors[-1], rows)
        factor, squares, squared_sines = _factor_gram(rows, space, shift=0)
        is_last = factor is not None and is_enough(squared_sines)
        if factor is None:
            factor, squares, _ = _factor_gram(rows, space, _SHIFT)
        if factor is None or (factors and squares.max() > _MOST_GROWTH):
            return None
        factors.append(factor)
        if is_last:
            return Rounds(factors, rows)
    return None


def _factor_gram(
    rows: Array, space: Space, shift: float
) -> tuple[Array | None, HostArray, HostArray]:
    """Give the Cholesky factor of `rows @ rows.T`, and each row's squared length and squared sine.

    The sine is that of the angle to the span of the rows before it. Both vectors are NumPy's, and
    `space` is that of `rows`. The Gram matrix's diagonal is first multiplied by `1 + shift`. The
    factor is None if there is none, if the squares are out of range, or if the rows are all but
    dependent. The vectors must not be used then.
    """
    gram = linalg.matmul(rows, rows.T)
    if shift:
        gram = gram * (1 + shift * space.eye(rows.shape[0]))
    if (factor := space.device.cholesky(gram)) is None:
        return None, np.zeros(0), np.zeros(0)
    pivots, squares = linalg.diagonal_and_squares(factor, factor, lower=True)
    in_range = squares.min() > space.finfo.tiny / space.eps and squares.max() < np.inf
    squared_sines = pivots * pivots / squares
    is_sound = in_range and squared_sines.min() > _LEAST_SQUARED_SINE
    return (factor if is_sound else None), squares, squared_sines
