"""Reduce a run of blocks, and merge the results of runs that were read through one frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

from .._backend import linalg
from .._backend.collectors import Total
from .._backend.space import Array, Space


@dataclass(frozen=True)
class Sums:
    """The column sums of some rows, and their sums of squares or of products, in float64."""

    first: Array
    second: Array


def sum_squares(blocks: Iterable[Array], width: int, work: Space) -> Sums:
    first, second = Total(work, width), Total(work, width)
    for block in blocks:
        first.add(linalg.column_sums(block, work))
        second.add(linalg.column_squares(block, work))
    return Sums(first.value(), second.value())


def merge_squares(parts: Sequence[Sums]) -> Sums:
    return Sums(sum(part.first for part in parts), sum(part.second for part in parts))


def sum_products(blocks: Iterable[Array], width: int, work: Space) -> Sums:
    first = Total(work, width)

    def summed() -> Iterator[Array]:
        for block in blocks:
            first.add(linalg.column_sums(block, work))
            yield block

    second = linalg.partial_scatter(summed(), width, work)
    return Sums(first.value(), second)


def merge_products(parts: Sequence[Sums], work: Space) -> Sums:
    scatter = linalg.merge_scatters([part.second for part in parts], work)
    return Sums(sum(part.first for part in parts), scatter)


def extremes(blocks: Iterable[Array], work: Space) -> tuple[Array, Array]:
    """The least and the greatest value of each column. A NaN makes both NaN."""
    xp = work.xp
    return merge_extremes(((xp.min(b, axis=0), xp.max(b, axis=0)) for b in blocks), work)


def merge_extremes(parts: Iterable[tuple[Array, Array]], work: Space) -> tuple[Array, Array]:
    xp = work.xp
    return reduce(lambda a, b: (xp.minimum(a[0], b[0]), xp.maximum(a[1], b[1])), parts)


def bordered_triangle(blocks: Iterable[Array], width: int, work: Space) -> Array:
    """The triangular factor of the rows with a column of ones in front.

    Its first row is proportional to (1, mean) and the rest is the factor of the centred rows, so
    one pass centres them without a subtraction that could cancel.
    """
    bordered = (work.xp.concat([work.ones(block.shape[0], 1), block], axis=1) for block in blocks)
    return linalg.triangle(bordered, width + 1, work)


def merge_triangles(parts: Sequence[Array], work: Space) -> Array:
    if len(parts) == 1:
        return parts[0]
    return linalg.triangle(parts, parts[0].shape[1], work.precise)
