"""What a search of an index may choose from, and what it finds."""

from typing import Any, NamedTuple

import numpy as np

from ..._backend.space import HostArray
from ..store.segment import Segment
from .scan_tables import VACANT


class Part(NamedTuple):
    """The rows of a segment that one search may choose from."""

    segment: Segment
    excluded: HostArray
    """A uint64 for each tile, with a bit set for each slot that the search must skip.

    In a search with `Choices`, the shape is (filters, tiles).
    """
    offset: int = 0
    """The number to add to a slot to get its place among all the parts of the search."""


class Choices(NamedTuple):
    """What each query may choose from, in a search of several filters at once."""

    filters: HostArray
    """Each query's row of the parts' `excluded`."""
    counts: HostArray
    """How many rows each query must find: k, or all that its filter leaves if those are fewer."""

    def of(self, queries: HostArray) -> "Choices":
        """Select the choices of the queries whose numbers are in `queries`, in that order."""
        return Choices(self.filters[queries], self.counts[queries])


class Found(NamedTuple):
    """A search's result: each query's best rows, best first, in arrays of shape (queries, k)."""

    scores: HostArray
    """The scores, which are higher when better, or -inf where no row was found.

    From a `Scanner` they are cosines, inner products or negated squared distances.
    `host_search.search` gives them before that conversion.
    """
    handles: HostArray
    """Each row's serial times 2^32 plus its place, or `VACANT` where no row was found."""

    @classmethod
    def nothing(cls, n_queries: int, k: int) -> "Found":
        """Make room for k rows for each query, all of it vacant."""
        return cls(np.full((n_queries, k), -np.inf), np.full((n_queries, k), VACANT))

    @property
    def vacant(self) -> HostArray:
        """True where no row was found."""
        return self.handles == VACANT

    @property
    def serials(self) -> HostArray:
        """Each hit's number in the order of adding."""
        return serials_of(self.handles)

    @property
    def places(self) -> HostArray:
        """Each hit's position among the slots of all the segments."""
        return places_of(self.handles)


def handle_of(serials: Any, places: Any) -> Any:
    """Join serials and places, which are Python's integers or int64, into handles.

    A serial must be below 2^31, or its handle would be negative and win ties. `Store.added` and
    `Compressor.search` see to that, by refusing more than `MOST_ROWS` rows.
    """
    return serials << 32 | places


def serials_of(handles: HostArray) -> HostArray:
    """Extract the serials from handles, which have them in their high 32 bits."""
    return handles >> 32


def places_of(handles: HostArray) -> HostArray:
    """Extract the places from handles, which have them in their low 32 bits."""
    return handles & (2**32 - 1)
