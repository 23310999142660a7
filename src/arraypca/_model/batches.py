"""Rows of a stream that are kept as they came, until there are enough to be worth summing up."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._backend.space import HostArray
from .._cached import cached_property
from .._data import Dataset


@dataclass(frozen=True)
class Batch:
    """A copy of some rows, on the host."""

    values: HostArray
    weights: HostArray | None

    @property
    def data(self) -> Dataset:
        return Dataset(self.values).weighted(self.weights)

    @cached_property
    def count(self) -> float:
        return self.data.total_weight

    @cached_property
    def weight_squares(self) -> float:
        return self.data.weight_squares

    @cached_property
    def n_rows(self) -> int:
        return self.data.n_rows


Batches: TypeAlias = tuple[Batch, ...]


def joined(batches: Batches) -> Batch:
    """All their rows in one."""
    if len(batches) == 1:
        return batches[0]
    values = np.concatenate([batch.values for batch in batches])
    if all(batch.weights is None for batch in batches):
        return Batch(values, None)
    weights = [np.ones(len(b.values)) if b.weights is None else b.weights for b in batches]
    return Batch(values, np.concatenate(weights))


def compacted(batches: Batches) -> Batches:
    """The same rows in only a few batches, each row being copied only a few times on the way."""
    while len(batches) > 16 and len(batches[-2].values) <= 2 * len(batches[-1].values):
        batches = (*batches[:-2], joined(batches[-2:]))
    return batches
