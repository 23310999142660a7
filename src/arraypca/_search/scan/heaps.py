"""Heaps of scores and ranks, for compiled loops. Of equal scores, the lower rank is better."""

from ..._backend.cpu.compiler import part
from ..._backend.space import HostArray


@part
def is_worse(score: float, rank: int, other: float, others_rank: int) -> bool:
    """Tell whether the first entry has the lower score, or in a tie the higher rank.

    It is false if either score is NaN.
    """
    return (score < other) | ((score == other) & (rank > others_rank))


@part
def sink(scores: HostArray, ranks: HostArray, size: int, at: int, score: float, rank: int) -> None:
    """Overwrite position `at` of a binary heap with `score` and `rank`, and sift that entry down.

    The heap is the first `size` cells of `scores` and `ranks`, which are changed in place. Its
    worst entry is on top: the lowest score, or in a tie the highest rank.
    """
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if is_worse(scores[other], ranks[other], scores[child], ranks[child]):
            child = other
        if not is_worse(scores[child], ranks[child], score, rank):
            break
        scores[at], ranks[at] = scores[child], ranks[child]
        at = child
    scores[at], ranks[at] = score, rank
