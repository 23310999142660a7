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
        """Select the store's rows that were not removed, and whose tags satisfy `where`.

        `where` is the argument of `Index.search`, which is checked here. It is None for no
        condition, or a dict from tags' names to a value or a list of values. A row must match under
        every name.
        """
        parts = store.parts()
        selection = cls(parts, store.n_rows)
        # Until a row has been added, nobody can know the tags' names, so `where` is not checked.
        if where is None or not store.n_added:
            return selection
        for name, values in read_where(where, store.tag_types).items():
            selection = selection._keeping(
                [part.segment.has_any_of(name, values) for part in parts]
            )
        return selection

    def among(self, places: HostArray) -> "Selection":
        """Give a selection of only those selected rows that are at these places in the store."""
        sizes = [len(part.segment.serials) for part in self.parts]
        is_allowed = np.zeros(sum(sizes), bool)
        is_allowed[places] = True
        spans = zip(self.parts, sizes, strict=True)
        return self._keeping([is_allowed[part.offset : part.offset + size] for part, size in spans])

    def _keeping(self, flags_of_parts: list[HostArray]) -> "Selection":
        """Give a selection of only those selected rows whose slots are flagged True.

        `flags_of_parts` has an array for each of the parts, with a boolean for each slot.
        """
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

    - One id, or a flat list, set, iterator, array or table's column of ids, gives an array of
      places, which all the queries share.
    - A 2-D array, or a sequence of such collections, has a filter for each of the `n_queries`
      queries. It gives a list with a `Group` for each distinct filter: its places, and the numbers
      of the queries that have it.

    An id that is not in the store is a ValueError, and a dict or a sparse matrix a TypeError.
    """
    is_dict_of_filters = isinstance(allowed, Mapping) and any(
        map(identifiers.is_many, allowed.values())
    )
    # A sparse matrix's zeros and ones would be taken for ids. `as_ids` refuses any other dict.
    if is_dict_of_filters or is_sparse(allowed):
        raise TypeError(
            f"allowed is a {type(allowed).__name__}. Pass a list with the ids for each query, in "
            "their order, or one flat list of ids for all of them."
        )
    # A table's column of ids is not converted whole: `as_ids` reads it in pieces.
    if identifiers.is_column(allowed):
        first_row = identifiers.rows_of_column(allowed, 0, 1)
        if not _holds_filters(first_row):
            return _places(allowed, store, "allowed")
    # Converting a masked array would drop its mask, and so allow the ids that it hides.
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

    A group has the row numbers of some `queries`, and the places of the rows that they may find.
    `search(its queries, selection narrowed to those places)` is called once for each group. The
    result has a row for each query, in the order of `queries`. It is padded with vacancies (entries
    with no row) to the most hits that any query has.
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

    This is how CuPy's kernels take filters. A group has the row numbers of some `queries`, and the
    places of the rows that they may find. `search(queries, parts, k, choices=choices)` is called
    for as many groups at once as have bit masks that fit in `_FILTER_BYTES_AT_ONCE`. Each part has
    a mask for each group, and `choices` says which mask is each query's.

    The result has up to k hits for each query, in the order of `queries`. It is padded with
    vacancies (entries with no row) to the most hits that any query has.
    """
    filter_bytes = sum(part.excluded.nbytes for part in selection.parts)
    step = max(_FILTER_BYTES_AT_ONCE // max(filter_bytes, 1), 1)
    results = []
    for start in range(0, len(groups), step):
        batch = groups[start : start + step]
        selections = [selection.among(group.places) for group in batch]
        counts = np.array([min(k, narrowed.n_rows) for narrowed in selections])
        filter_of_query = np.repeat(np.arange(len(batch)), [len(group.queries) for group in batch])
        if most_hits := int(counts.max()):
            rows = np.concatenate([group.queries for group in batch])
            own_queries = neighbours.some_queries(queries, rows)
            choices = Choices(filter_of_query, counts[filter_of_query])
            results.append(
                (rows, search(own_queries, _stacked(selections), most_hits, choices=choices))
            )
    return _joined(results, queries.shape[0])


def _stacked(selections: list[Selection]) -> list[Part]:
    """Combine several selections of one store into one `Part` for each segment.

    A part's `excluded` is then a matrix, whose row i is that segment's bit mask in `selections[i]`.
    """
    return [
        parts_of_segment[0]._replace(
            excluded=np.stack([part.excluded for part in parts_of_segment])
        )
        for parts_of_segment in zip(*(selection.parts for selection in selections), strict=True)
    ]


def _joined(results: list[tuple[HostArray, Found]], n_queries: int) -> Found:
    """Gather the results of groups of queries into one `Found`, which has `n_queries` rows.

    Each item of `results` has the row numbers of some queries, and their hits. Queries with fewer
    hits than the most, or in no item, are padded with vacancies (entries with no row).
    """
    most_hits = max((result.handles.shape[1] for _, result in results), default=0)
    found = Found.nothing(n_queries, most_hits)
    for rows, result in results:
        width = result.handles.shape[1]
        found.scores[rows, :width] = result.scores
        found.handles[rows, :width] = result.handles
    return found


def _holds_filters(allowed: Any) -> bool:
    """Tell whether a search's `allowed` has a collection of ids for each query, not a flat list.

    An array of two axes or more does. Of anything else, only the first item is looked at.
    """
    if getattr(allowed, "ndim", 1) > 1:
        return True
    return identifiers.is_many(allowed) and identifiers.is_many(next(iter(allowed), None))


def _groups(filters: list[Any], store: Store) -> list[Group]:
    """Group the queries that are allowed the same ids, where `filters[i]` has the ids for query i.

    Each `Group` has the places of those ids in the store, ascending, and its queries' numbers. The
    order of a filter's ids does not matter. An unknown id, or a filter that is not a collection, is
    a ValueError. An object that is given for several queries is read only once.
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
    """Give the places in the store of a caller's id or ids, or raise a ValueError for a bad one.

    `argument`, such as "allowed[2]", is the name by which an error about their type refers to them.
    """
    return store.places_of(identifiers.as_ids(given, store.id_type, argument))
