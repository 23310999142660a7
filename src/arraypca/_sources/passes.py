"""The passes that learn the columns' moments, alone or with a matrix of all their products."""

import numpy as np

from .._backend import linalg
from .._backend.space import HOST, Array, Space
from .._summaries import reductions
from .._summaries.frame import Frame
from .._summaries.moments import Moments
from .container import Container


def moments(rows: Container, frame: Frame, work: Space, center: bool) -> tuple[Moments, None]:
    sums, squares = rows.blocks(frame, work, "thin products").fold(
        reductions.squares(rows.shape[1])
    )
    return _moments(rows, frame, sums, squares, center), None


def scatter(rows: Container, frame: Frame, work: Space, center: bool) -> tuple[Moments, Array]:
    """With the p x p sums of products about the frame's shift."""
    sums, products = rows.blocks(frame, work).fold(reductions.products(rows.shape[1]))
    squares = work.precise.xp.linalg.diagonal(products)
    return _moments(rows, frame, sums, squares, center), products


def factor(rows: Container, frame: Frame, work: Space, center: bool) -> tuple[Moments, Array]:
    """With a matrix R such that `R.T @ R` is the sums of products about the mean."""
    (R,) = rows.blocks(frame, work).fold(reductions.bordered_triangle(rows.shape[1]))
    sums, shifted = R[0, 0] * R[0, 1:], R[:, 1:]
    squares = linalg.column_squares(shifted, work.precise)
    return _moments(rows, frame, sums, squares, center), R[1:, 1:] if center else shifted


def _moments(rows: Container, frame: Frame, sums: Array, squares: Array, center: bool) -> Moments:
    n, p = rows.shape
    return Moments(
        frame, n, HOST.put(sums) / n if center else np.zeros(p), HOST.put(squares).copy()
    )
