"""The known cells of a table, in standard units, so that EM does not see a column's units."""

from dataclasses import dataclass, replace

import numpy as np

from ..._backend.space import HOST, HostArray
from ..._cached import cached_property
from ..._engine.statistics.columns import power_of_two
from ..._engine.statistics.standardizer import Standardizer, or_one

# Columns whose largest sizes are between these need no unit, as their squares are far inside the
# range of float32.
_ORDINARY_SIZES = 2.0**-20, 2.0**30


@dataclass(frozen=True)
class Table:
    """A table with holes, in standard units, without the constant columns, which need no model."""

    values: HostArray
    """The cells. The known ones of each column have mean 0 and variance 1, and holes are 0."""
    absent: HostArray
    """A mask in the shape of `values`, which is true at each hole."""
    weights: HostArray
    """The rows' weights, which add up to 1."""
    known_shares: HostArray
    """For each column, the share of the weight that is on its known cells."""
    effective_rows: float
    """The sample size. The caller's weights w count repeats of rows if `sum(w**2) >= sum(w)`, and
    then it is `sum(w)`. For lighter weights it equals `independent_rows`."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[1]

    @cached_property
    def independent_rows(self) -> float:
        """The number of equally weighted rows that would be as informative: `1 / sum(weights**2)`.

        This is Kish's formula. Unlike `effective_rows`, it does not count a row's repeats as more
        rows, so it is at most the number of rows that are stored.
        """
        return round(1 / float(self.weights @ self.weights), 6)

    @cached_property
    def missing_shares(self) -> HostArray:
        """For each column, the share of the weight that is on its holes."""
        return np.einsum("i,ij->j", self.weights, self.absent)

    def of_columns(self, columns: HostArray) -> "Table":
        """Give a table of all the rows, but only the columns with these indices, in their order."""
        return replace(
            self,
            values=self.values.take(columns, axis=1),
            absent=self.absent.take(columns, axis=1),
            known_shares=self.known_shares[columns],
        )

    def without_empty_rows(self) -> "Table":
        """Give a table without the rows in which every cell is a hole.

        The remaining weights are scaled to add up to 1 again, and `known_shares` become shares of
        those. `effective_rows` shrinks in proportion to the weight that was dropped.
        """
        kept = ~self.absent.all(axis=1)
        share = self.weights[kept].sum()
        return Table(
            self.values[kept],
            self.absent[kept],
            self.weights[kept] / share,
            self.known_shares / share,
            self.effective_rows * share,
        )


@dataclass(frozen=True)
class Units:
    """How the columns of the input were brought into a `Table`."""

    origin: Standardizer
    """The standardizer that centres each column's known cells. If their squares might be out of
    range, it first divides each column by a power of two."""
    deviations: HostArray
    """The standard deviation of each input column's known cells, as read through `origin`. It is
    zero for a constant column."""


def standardized(
    values: HostArray, absent: HostArray, weights: HostArray, effective_rows: float
) -> tuple[Table, Units]:
    """Bring each column's known cells to mean 0 and variance 1, and set the holes to 0.

    `values` is a float64 matrix with NaN in the holes that the mask `absent` marks, and is
    overwritten. `weights` are the rows' positive weights, on any scale, and `effective_rows` is the
    sample size that they stand for.

    It gives the `Table`, which leaves out the constant columns, and the `Units`, which have the
    means and standard deviations that were taken out of all the input's columns.
    """
    weights = weights / weights.sum()
    low = np.fmin.reduce(values, axis=0)
    high = np.fmax.reduce(values, axis=0)
    size = np.maximum(-low, high)
    unit = None
    if size.max() > _ORDINARY_SIZES[1] or size[size > 0].min(initial=1) < _ORDINARY_SIZES[0]:
        unit = power_of_two(size, HOST)
        values /= unit

    known = ~absent
    known_shares = np.einsum("i,ij->j", weights, known)
    np.putmask(values, absent, 0)
    varying = high > low
    shift = np.where(varying, weights @ values / known_shares, low / or_one(unit))
    values -= shift
    values *= known
    deviations = np.sqrt(np.einsum("i,ij,ij->j", weights, values, values) / known_shares)

    if not varying.all():
        values = np.compress(varying, values, axis=1)
        absent = np.compress(varying, absent, axis=1)
    values /= deviations[varying]
    table = Table(values, absent, weights, known_shares[varying], effective_rows)
    return table, Units(Standardizer(unit, shift), deviations)
