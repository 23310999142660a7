"""Reduce a run of blocks to a few arrays, and merge those of runs read through one frame.

Merging never changes its operands, so a distributed task can be retried.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from .._backend import linalg
from .._backend.collectors import Total
from .._backend.space import Array, Space

Summary: TypeAlias = tuple[Array, ...]


def _add(first: Summary, second: Summary, work: Space) -> Summary:
    return tuple(a + b for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Reduction:
    summarise: Callable[[Iterable[Array], Space], Summary]
    merge: Callable[[Summary, Summary, Space], Summary] = _add
    depth: int = 1
    """Multiplications for each cell."""
    state: int = 0
    """Numbers that each worker holds."""


def squares(width: int) -> Reduction:
    """Each column's sum, and its sum of squares."""

    def summarise(blocks: Iterable[Array], work: Space) -> Summary:
        first, second = Total(work, width), Total(work, width)
        for block in blocks:
            first.add(linalg.column_sums(block, work))
            second.add(linalg.column_squares(block, work))
        return first.value(), second.value()

    return Reduction(summarise)


def products(width: int) -> Reduction:
    """Each column's sum, and the sum of `block.T @ block`."""

    def summarise(blocks: Iterable[Array], work: Space) -> Summary:
        first = Total(work, width)

        def summed() -> Iterator[Array]:
            for block in blocks:
                first.add(linalg.column_sums(block, work))
                yield block

        second = linalg.scatter(summed(), width, work)
        return first.value(), second

    return Reduction(summarise, depth=width // 2, state=2 * width**2)


def bordered_triangle(width: int) -> Reduction:
    """The triangular factor of the rows with a column of ones in front.

    Its first row is proportional to (1, mean) and the rest is the factor of the centred rows, so
    one pass centres them without a subtraction that could cancel.
    """

    def summarise(blocks: Iterable[Array], work: Space) -> Summary:
        bordered = (work.xp.concat([work.ones(b.shape[0], 1), b], axis=1) for b in blocks)
        return (linalg.triangle(bordered, width + 1, work),)

    def merge(first: Summary, second: Summary, work: Space) -> Summary:
        return (linalg.triangle(first + second, width + 1, work.precise),)

    return Reduction(summarise, merge, depth=4 * width, state=width**2)


def extremes() -> Reduction:
    """The least and the greatest value of each column. A NaN makes both NaN."""

    def merge(first: Summary, second: Summary, work: Space) -> Summary:
        return work.xp.minimum(first[0], second[0]), work.xp.maximum(first[1], second[1])

    def summarise(blocks: Iterable[Array], work: Space) -> Summary:
        parts: Iterator[Summary] = (linalg.column_extremes(block, work) for block in blocks)
        return reduce(lambda first, second: merge(first, second, work), parts)

    return Reduction(summarise, merge)


def normal_product(thin: Array) -> Reduction:
    """The sum of `block.T @ block @ thin`."""
    return _sum(lambda block, thin, _: block.T @ (block @ thin), thin, thin.shape)


def residual_squares(thin: Array) -> Reduction:
    """Each column's sum of squares, once the orthonormal columns of `thin` are projected out."""

    def term(block: Array, thin: Array, work: Space) -> Array:
        return linalg.column_squares(linalg.outside(block, thin), work)

    return _sum(term, thin, thin.shape[:1])


def _sum(
    term: Callable[[Array, Array, Space], Array], thin: Array, shape: tuple[int, ...]
) -> Reduction:
    def summarise(blocks: Iterable[Array], work: Space) -> Summary:
        total, operand = Total(work, *shape), linalg.contiguous(work.put(thin))
        for block in blocks:
            total.add(term(block, operand, work))
        return (total.value(),)

    return Reduction(summarise, depth=2 * thin.shape[1], state=2 * math.prod(shape))
