"""Merge the workers' totals, in an order that depends only on how many there are.

Merged in turn by one thread, 16 large totals can take longer than the pass that made them.
"""

from functools import reduce

import numpy as np

from ..._backend import linalg
from ..._backend.cpu import threads
from ..._backend.space import Space
from ..kernels.kernel import Reduction, Totals, add, add_with_maximum_last

_NUMBERS_WORTH_THREADS = 2**15  # two triangles of that size take a millisecond to merge


def merged(parts: list[Totals], kernel: Reduction, space: Space) -> Totals:
    """Merge the workers' totals into the totals of the whole pass, by the kernel's rule.

    `parts` has a tuple of arrays in `space` for each worker, in the rows' order. Only a pass on the
    host has several. Large totals are merged in pairs, on several threads.
    """
    if len(parts) == 1:
        return parts[0]
    if kernel.merge is add:  # which drops the arrays that only some of the tuples have
        return tuple(map(linalg.host_sum, zip(*parts, strict=False)))
    if kernel.merge is add_with_maximum_last:
        *sums, peaks = zip(*parts, strict=True)
        return *map(linalg.host_sum, sums), np.max(peaks, axis=0)

    def in_turn(neighbours: list[Totals]) -> Totals:
        return reduce(lambda first, second: kernel.merge(first, second, space), neighbours)

    while len(parts) > 2 and kernel.numbers_held >= _NUMBERS_WORTH_THREADS:
        pairs = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        parts = threads.for_each(in_turn, pairs)
    return in_turn(parts)
