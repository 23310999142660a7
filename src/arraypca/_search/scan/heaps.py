"""Heaps of scores and handles, for compiled loops. Of equal scores, the lower handle is better."""

from ..._backend.cpu.compiler import compiled_helper
from ..._backend.space import HostArray


@compiled_helper
def is_worse(score: float, handle: int, other: float, others_handle: int) -> bool:
    """Tell whether the first entry has the lower score, or in a tie the higher handle.

    It is false if either score is NaN.
    """
    return (score < other) | ((score == other) & (handle > others_handle))


@compiled_helper
def sink(
    scores: HostArray, handles: HostArray, size: int, at: int, score: float, handle: int
) -> None:
    """Overwrite position `at` of a binary heap with `score` and `handle`, and sift that entry down.

    The heap is the first `size` cells of `scores` and `handles`, which are changed in place. Its
    worst entry is on top: the lowest score, or in a tie the highest handle.
    """
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if is_worse(scores[other], handles[other], scores[child], handles[child]):
            child = other
        if not is_worse(scores[child], handles[child], score, handle):
            break
        scores[at], handles[at] = scores[child], handles[child]
        at = child
    scores[at], handles[at] = score, handle
