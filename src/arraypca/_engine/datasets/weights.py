"""The weights of a dataset's rows, and their totals.

The totals are cached, since reading a million weights takes as long as a GPU's pass.
"""

from dataclasses import dataclass

import numpy as np

from ..._backend.space import HostArray
from ..._cached import cached_property


@dataclass(frozen=True)
class Weights:
    """A weight for each row, with totals that are worked out only once."""

    values: HostArray

    @cached_property
    def total(self) -> float:
        """The sum of the weights, as an integer if it is one."""
        total = float(self.values.sum())
        return int(total) if total.is_integer() else total

    @cached_property
    def squares(self) -> float:
        """The sum of the squares of the weights."""
        return float(np.einsum("i,i", self.values, self.values))  # `@` would wake BLAS's threads

    @cached_property
    def n_rows(self) -> int:
        """The number of rows whose weight is above zero."""
        return int(np.count_nonzero(self.values > 0))

    def evenly_spread(self, count: int) -> HostArray:
        """Give `count` ascending row numbers that sample the rows in proportion to their weights.

        The total weight is cut into `count` equal parts, and the row at the middle of each is
        taken. So a heavy row may come more than once.
        """
        running = self._running_total
        return np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))

    @cached_property
    def _running_total(self) -> HostArray:
        """For each row, the sum of the weights up to and including its own."""
        return np.cumsum(self.values)
