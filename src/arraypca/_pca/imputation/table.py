"""The known cells of a table, in standard units, so that no model of them sees a column's units."""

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
    """Which cells are holes."""
    weights: HostArray
    """The rows' weights, which add up to 1."""
    known_shares: HostArray
    """For each column, the share of the weight that is on its known cells."""
    effective_rows: float
    """The number of rows that the weights stand for, as `counts.effective_rows` gives it."""

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @cached_property
    def independent_rows(self) -> float:
        """Kish's number of rows, `1 / sum(weights**2)`.

        Unlike `effective_rows`, it gains nothing from heavy weights.
        """
        return round(1 / float(self.weights @ self.weights), 6)

    @cached_property
    def missing_shares(self) -> HostArray:
        """For each column, the share of the weight that is on its holes."""
        return np.einsum("i,ij->j", self.weights, self.absent)

    def of_columns(self, columns: HostArray) -> "Table":
        """Give the table of only the columns with these indices."""
        return replace(
            self,
            values=self.values.take(columns, axis=1),
            absent=self.absent.take(columns, axis=1),
            known_shares=self.known_shares[columns],
        )

    def without_empty_rows(self) -> "Table":
        """Give the table without the rows that have no known cell, with its weights rescaled."""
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
    """The standardizer that centres the known cells, in units that keep their squares in range."""
    deviations: HostArray
    """The deviations of the cells that `origin` gives. Zero for a constant column."""


def standardized(
    values: HostArray, absent: HostArray, weights: HostArray, effective_rows: float
) -> tuple[Table, Units]:
    """Standardize each column by its known cells, and give the `Table` and its `Units`.

    `values` are float64 with NaN in the holes that `absent` marks, and are overwritten.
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
