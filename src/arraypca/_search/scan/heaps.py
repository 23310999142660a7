"""Heaps of scores and ranks, for compiled loops. Of equal scores, the lower rank is better."""

from ..._backend.cpu.compiler import part
from ..._backend.space import HostArray


@part
def is_worse(score: float, rank: int, other: float, others_rank: int) -> bool:
    """Say whether the first entry comes after the other."""
    return (score < other) | ((score == other) & (rank > others_rank))


@part
def sink(scores: HostArray, ranks: HostArray, size: int, at: int, score: float, rank: int) -> None:
    """Put an entry at or below `at`, in a heap of this size with the worst on top."""
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if is_worse(scores[other], ranks[other], scores[child], ranks[child]):
            child = other
        if not is_worse(scores[child], ranks[child], score, rank):
            break
        scores[at], ranks[at] = scores[child], ranks[child]
        at = child
    scores[at], ranks[at] = score, rank
