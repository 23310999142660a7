"""Choose the rows that a search may find: by `where`, and by `allowed` for all queries or each.

The caller's ids are first turned into *places*, which are rows' positions in the whole store. A
`Selection` then has one bit for each *slot*, which is a row's position in its own segment.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._backend.inputs import on_host
from ..._backend.space import Array, HostArray
from ..._backend.sparse import is_sparse
from ..scan import neighbours, tiles
from ..scan.found import Choices, Found, Part
from . import ids as identifiers
from .store import Store
from .tags import read_where

# The most bytes of bit masks in one search: enough for a thousand filters of a million rows.
_FILTER_BYTES_AT_ONCE = 2**27


class Selection(NamedTuple):
    """The rows of a store that a search may choose from."""

    parts: list[Part]
    """Each segment of the store, with a bit mask of the slots that are excluded."""
    n_rows: int
    """The number of rows that are not excluded."""

    @classmethod
    def of(cls, store: Store, where: Any) -> "Selection":
        """Select the rows whose tags satisfy `where`, or all of them if that is None."""
        parts = store.parts()
        # Until a row has been added, nobody can know the tags' names, so `where` is not checked.
        if where is None or not store.n_added:
            return cls(parts, store.n_rows)
        selection = cls(parts, store.n_rows)
        for name, values in read_where(where, store.tag_types).items():
            selection = selection._keeping(
                [part.segment.has_any_of(name, values) for part in parts]
            )
        return selection

    def among(self, places: HostArray) -> "Selection":
        """Narrow the selection to the rows at these places, which are positions in the store."""
        sizes = [len(part.segment.serials) for part in self.parts]
        is_allowed = np.zeros(sum(sizes), bool)
        is_allowed[places] = True
        spans = zip(self.parts, sizes, strict=True)
        return self._keeping([is_allowed[part.offset : part.offset + size] for part, size in spans])

    def _keeping(self, flags_of_parts: list[HostArray]) -> "Selection":
        """Narrow the selection to the flagged slots, given a boolean array for each segment."""
        parts = []
        n_rows = 0
        for part, flags in zip(self.parts, flags_of_parts, strict=True):
            kept = tiles.as_bits(flags) & ~part.excluded
            parts.append(part._replace(excluded=~kept))
            n_rows += int(np.bitwise_count(kept).sum())
        return Selection(parts, n_rows)


class Group(NamedTuple):
    """Queries that have the same filter, and so are searched together."""

    places: HostArray
    """The positions in the store of the rows that these queries may find."""
    queries: list[int]
    """The row numbers of these queries in the batch."""


def read_allowed(allowed: Any, n_queries: int, store: Store) -> HostArray | list[Group]:
    """Check the `allowed` argument of a search, and turn its ids into places in the store.

    One flat collection of ids gives an array of places, which all the queries share. A collection
    for each query gives a list of groups, one for each distinct filter.
    """
    is_keyed = isinstance(allowed, Mapping) and any(map(identifiers.is_many, allowed.values()))
    # A mapping's keys, or a sparse matrix's zeros and ones, would be taken for ids.
    if is_keyed or is_sparse(allowed):
        raise TypeError(
            f"allowed is a {type(allowed).__name__}. Pass a list with the ids for each query, in "
            "their order, or one flat list of ids for all of them."
        )
    if identifiers.is_column(allowed) and not _holds_filters(
        identifiers.rows_of_column(allowed, 0, 1)
    ):
        return _places(allowed, store, "allowed")
    if identifiers.is_array_like(allowed) and not np.ma.is_masked(allowed):
        allowed = on_host(allowed)
    elif identifiers.is_many(allowed) and not isinstance(allowed, Collection):
        allowed = list(allowed)  # a generator can be read only once
    if not _holds_filters(allowed):
        return _places(allowed, store, "allowed")
    if isinstance(allowed, set | frozenset):
        raise ValueError(
            "allowed is a set of filters, which has no order. Pass a list, one for each query."
        )
    filters = list(allowed)
    if len(filters) != n_queries:
        raise ValueError(
            f"allowed has {len(filters):,} filter(s), but Q has {n_queries:,} row(s). Pass one "
            "filter for each query, or one flat list of ids for all of them."
        )
    return _groups(filters, store)


def search_in_turn(
    search: Callable[[Array, Selection], Found],
    queries: Array,
    groups: list[Group],
    selection: Selection,
) -> Found:
    """Search for one group of queries at a time, each among the selected rows that it may find.

    `search(queries, selection)` is called once for each group. The result has a row for each query,
    in their first order, and is padded with vacancies to the most hits that any query has.
    """
    results = []
    for group in groups:
        rows = np.array(group.queries)
        own_queries = neighbours.some_queries(queries, rows)
        results.append((rows, search(own_queries, selection.among(group.places))))
    return _joined(results, queries.shape[0])


def search_together(
    search: Callable[..., Found], queries: Array, groups: list[Group], selection: Selection, k: int
) -> Found:
    """Search for many groups of queries in one call, each among the selected rows it may find.

    This is how CuPy's kernels take filters. `search(queries, parts, k, choices=choices)` is called
    for as many groups as `_FILTER_BYTES_AT_ONCE` allows. The result has up to k hits for each
    query, and is padded with vacancies to the most hits that any query has.
    """
    filter_bytes = sum(part.excluded.nbytes for part in selection.parts)
    step = max(_FILTER_BYTES_AT_ONCE // max(filter_bytes, 1), 1)
    results = []
    for start in range(0, len(groups), step):
        batch = groups[start : start + step]
        selections = [selection.among(group.places) for group in batch]
        counts = np.array([min(k, narrowed.n_rows) for narrowed in selections])
        filters = np.repeat(np.arange(len(batch)), [len(group.queries) for group in batch])
        if widest := int(counts.max()):
            rows = np.concatenate([group.queries for group in batch])
            own_queries = neighbours.some_queries(queries, rows)
            choices = Choices(filters, counts[filters])
            results.append(
                (rows, search(own_queries, _stacked(selections), widest, choices=choices))
            )
    return _joined(results, queries.shape[0])


def _stacked(selections: list[Selection]) -> list[Part]:
    """Combine selections of one store into parts whose `excluded` has a row for each selection."""
    return [
        parts_of_segment[0]._replace(
            excluded=np.stack([part.excluded for part in parts_of_segment])
        )
        for parts_of_segment in zip(*(selection.parts for selection in selections), strict=True)
    ]


def _joined(results: list[tuple[HostArray, Found]], n_queries: int) -> Found:
    """Gather the results of groups of queries into one `Found`, padded with vacancies.

    Each item of `results` has the row numbers of some queries, and their hits.
    """
    widest = max((result.ranks.shape[1] for _, result in results), default=0)
    found = Found.nothing(n_queries, widest)
    for rows, result in results:
        width = result.ranks.shape[1]
        found.scores[rows, :width] = result.scores
        found.ranks[rows, :width] = result.ranks
    return found


def _holds_filters(allowed: Any) -> bool:
    """Tell whether `allowed` has a collection of ids for each query, and is not one flat list.

    Only the first item is looked at. An error later names any item of the other sort.
    """
    if getattr(allowed, "ndim", 1) > 1:
        return True
    return identifiers.is_many(allowed) and identifiers.is_many(next(iter(allowed), None))


def _groups(filters: list[Any], store: Store) -> list[Group]:
    """Group the queries whose filters list the same ids, given a collection of ids for each query.

    An object that is given for several queries is read only once.
    """
    by_content = dict[bytes, Group]()
    by_object = dict[int, Group]()
    for query, given in enumerate(filters):
        if id(given) not in by_object:
            if not identifiers.is_many(given):
                raise ValueError(
                    f"allowed has a filter for each query, but allowed[{query}] is {given!r}. Pass "
                    "a list of ids there, or `index.ids` to allow every row."
                )
            places = np.sort(_places(given, store, f"allowed[{query}]"))
            by_object[id(given)] = by_content.setdefault(places.tobytes(), Group(places, []))
        by_object[id(given)].queries.append(query)
    return list(by_content.values())


def _places(given: Any, store: Store, argument: str) -> HostArray:
    """Give the places in the store of the `given` ids. Errors of type call them `argument`."""
    return store.places_of(identifiers.as_ids(given, store.id_type, argument))
