"""Heaps of scores and ranks, for compiled loops. Of equal scores, the lower rank is better."""

from typing import Any

from .compiler import part


@part
def is_worse(score: Any, rank: Any, other: Any, others_rank: Any) -> Any:
    return (score < other) | ((score == other) & (rank > others_rank))


@part
def sink(scores: Any, ranks: Any, size: int, at: int, score: Any, rank: Any) -> None:
    """Put an entry at or below `at`, in a heap of this size with the worst on top."""
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if is_worse(scores[other], ranks[other], scores[child], ranks[child]):
            child = other
        if not is_worse(scores[child], ranks[child], score, rank):
            break
        scores[at], ranks[at], at = scores[child], ranks[child], child
    scores[at], ranks[at] = score, rank
