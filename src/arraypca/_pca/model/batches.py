"""Rows of a stream that are kept as they came, until there are enough to be worth summing up."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..._backend.cuda import resident
from ..._backend.devices import device_of
from ..._backend.space import Array, HostArray, to_numpy
from ..._cached import cached_property
from ..._engine.datasets import Dataset
from ..._engine.executors.finite import finite_rows


@dataclass(frozen=True)
class Batch:
    """A copy of some rows: on the host, or on the GPU that they came on."""

    values: Array
    weights: HostArray | None

    @staticmethod
    def of(data: Dataset, on_gpu: bool) -> "Batch | None":
        """Copy a dataset's rows into a batch, in the type of their results, and check them.

        Return None if that type could round them, as it could large integers. A NaN or an infinity
        is an error. With `on_gpu`, the copy stays on the rows' GPU.
        """
        rows = np.arange(data.shape[0])
        values = _finite_rows_on_gpu(data, rows) if on_gpu else finite_rows(data, rows)
        is_exact = data.stored_eps or _largest_size(values) * data.home.eps < 1
        return Batch(values, data.weights) if is_exact else None

    @property
    def on_host(self) -> "Batch":
        """This batch, with its rows in a NumPy array."""
        return replace(self, values=to_numpy(self.values))

    def after(self, n_rows: int) -> "Batch":
        """Give the rows that follow the first `n_rows`."""
        return Batch(self.values[n_rows:], None if self.weights is None else self.weights[n_rows:])

    @property
    def data(self) -> Dataset:
        """The batch as a weighted dataset."""
        return Dataset(self.values).weighted(self.weights)

    @cached_property
    def count(self) -> float:
        """The sum of the rows' weights."""
        return self.data.total_weight

    @cached_property
    def weight_squares(self) -> float:
        """The sum of the squares of the rows' weights."""
        return self.data.weight_squares

    @cached_property
    def n_rows(self) -> int:
        """The number of rows that have any weight."""
        return self.data.n_rows


Batches: TypeAlias = tuple[Batch, ...]


def joined(batches: Batches) -> Batch:
    """Concatenate the batches into one: on their device, or on the host if they have several."""
    if len(batches) == 1:
        return batches[0]
    device, *others = {device_of(batch.values) for batch in batches}
    if others:
        return joined(tuple(batch.on_host for batch in batches))
    if device.gpu_index is None:
        values = np.concatenate([batch.values for batch in batches])
    else:
        with resident.completing(device):
            values = device.xp.concat([batch.values for batch in batches])
    if all(batch.weights is None for batch in batches):
        return Batch(values, None)
    weights = [np.ones(len(b.values)) if b.weights is None else b.weights for b in batches]
    return Batch(values, np.concatenate(weights))


def compacted(batches: Batches) -> Batches:
    """Join the newest batches while there are over 16, so that a stream holds only a few.

    A batch is joined to the next only if it is at most twice as tall, so each row is copied only a
    few times.
    """
    while len(batches) > 16 and len(batches[-2].values) <= 2 * len(batches[-1].values):
        batches = (*batches[:-2], joined(batches[-2:]))
    return batches


def _finite_rows_on_gpu(data: Dataset, rows: HostArray) -> Array:
    """Copy these rows within their GPU, or raise the error of `finite_rows`."""
    with data.device.active():
        values = data.space.put(data.take_as_stored(rows))
    return values if np.isfinite(_largest_size(values)) else finite_rows(data, rows)


def _largest_size(values: Array) -> float:
    """Give the greatest absolute value, or NaN if there is one. A GPU is waited for."""
    with device_of(values).active():
        return float(abs(values).max())
