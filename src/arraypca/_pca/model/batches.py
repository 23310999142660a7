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

# Up to this many batches are left apart. More would slow every sum over a stream's batches, and
# fewer would copy their rows more often.
_MOST_LEFT_APART = 16


@dataclass(frozen=True)
class Batch:
    """A copy of some rows: on the host, or on the GPU that they came on."""

    values: Array
    """The rows, as a dense matrix of floats."""
    weights: HostArray | None
    """A weight for each row, or None if each weighs 1."""

    @staticmethod
    def of(data: Dataset, on_gpu: bool) -> "Batch | None":
        """Copy all of a dataset's rows and weights into a dense batch, as float32 or float64.

        Return None if the values are integers so large that the copy could round them. A NaN or an
        infinity is an error. With `on_gpu` the copy stays on the rows' GPU, and otherwise it is a
        NumPy array.
        """
        rows = np.arange(data.shape[0])
        values = _finite_rows_on_gpu(data, rows) if on_gpu else finite_rows(data, rows)
        were_floats = data.stored_eps > 0  # integers have no eps, and are exact below 1 / eps
        is_exact = were_floats or _largest_size(values) * data.home.eps < 1
        return Batch(values, data.weights) if is_exact else None

    @property
    def on_host(self) -> "Batch":
        """This batch, with its rows in a NumPy array."""
        return replace(self, values=to_numpy(self.values))

    def after(self, n_rows: int) -> "Batch":
        """Give a batch of the rows that follow the first `n_rows`, with their weights."""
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
    """Concatenate the batches' rows and weights, in order, into one batch.

    There must be at least one, and a lone one is given as it is. The result is on their device, or
    on the host if they are on several. If only some have weights, the others' rows each weigh 1.
    """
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
    """Give the same rows in the same order in fewer batches, if there are over 16 of those.

    The last two batches are joined again and again, until 16 are left or the earlier of the two is
    over twice as tall as the later. That limit keeps each row from being copied many times.
    """
    while len(batches) > _MOST_LEFT_APART:
        if len(batches[-2].values) > 2 * len(batches[-1].values):
            break
        batches = (*batches[:-2], joined(batches[-2:]))
    return batches


def _finite_rows_on_gpu(data: Dataset, rows: HostArray) -> Array:
    """Copy the rows of `data` with these numbers into a matrix of floats on their own GPU.

    If a cell is NaN or infinite, raise a ValueError that names its row and column.
    """
    with data.device.active():
        values = data.space.put(data.take_as_stored(rows))
    return values if np.isfinite(_largest_size(values)) else finite_rows(data, rows)


def _largest_size(values: Array) -> float:
    """Give the greatest absolute value in `values`, or NaN if any is NaN. It waits for a GPU."""
    with device_of(values).active():
        return float(abs(values).max())
