"""The `allowed` of a search: one filter of ids for all the queries, or one for each."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._backend.inputs import on_host
from .._backend.space import Array, HostArray
from .._backend.sparse import is_sparse
from . import ids as identifiers
from . import neighbours
from .found import Choices, Found
from .store import Store

_FILTER_BYTES_AT_ONCE = 2**27  # enough for a thousand filters of a million rows


class Group(NamedTuple):
    """Queries that have the same filter, and so are searched together."""

    allowed: HostArray
    """The ids that they may find."""
    queries: list[int]
    """The rows of these queries in the batch."""


def read(allowed: Any, n_queries: int, id_type: str | None) -> HostArray | list[Group]:
    """Return the ids of a filter that all the queries share, or else the groups of queries."""
    is_keyed = isinstance(allowed, Mapping) and any(map(identifiers.is_many, allowed.values()))
    if is_keyed or is_sparse(allowed):  # whose keys, or zeros and ones, would be taken for ids
        raise TypeError(
            f"allowed is a {type(allowed).__name__}. Pass a list with the ids for each query, in "
            "their order, or one flat list of ids for all of them."
        )
    if identifiers.is_array_like(allowed) and not np.ma.is_masked(allowed):
        allowed = on_host(allowed)
    elif identifiers.is_many(allowed) and not isinstance(allowed, Collection):
        allowed = list(allowed)  # a generator can be read only once
    if not _holds_filters(allowed):
        return identifiers.as_ids(allowed, id_type, "allowed")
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
    return _groups(filters, id_type)


def search_in_turn(
    search: Callable[[Array, HostArray], Found], queries: Array, groups: list[Group]
) -> Found:
    """Call `search(queries, ids)` for each group. The results are as wide as the widest group's."""
    results = []
    for group in groups:
        rows = np.array(group.queries)
        results.append((rows, search(neighbours.some_queries(queries, rows), group.allowed)))
    return _joined(results, queries.shape[0])


def search_together(
    search: Callable[..., Found], queries: Array, groups: list[Group], store: Store, k: int
) -> Found:
    """Call `search(queries, parts, k, choices=choices)` for many groups at once."""
    step = max(_FILTER_BYTES_AT_ONCE // max(store.filter_bytes, 1), 1)
    results = []
    for start in range(0, len(groups), step):
        batch = groups[start : start + step]
        parts, eligible = store.parts_for_each([group.allowed for group in batch])
        filters = np.repeat(np.arange(len(batch)), [len(group.queries) for group in batch])
        choices = Choices(filters, np.minimum(eligible, min(k, store.n_rows))[filters])
        if widest := int(choices.counts.max()):
            rows = np.concatenate([group.queries for group in batch])
            asking = neighbours.some_queries(queries, rows)
            results.append((rows, search(asking, parts, widest, choices=choices)))
    return _joined(results, queries.shape[0])


def _joined(results: list[tuple[HostArray, Found]], n_queries: int) -> Found:
    """Put each result at its queries' rows, and pad it to the width of the widest."""
    widest = max((result.ranks.shape[1] for _, result in results), default=0)
    found = Found.nothing(n_queries, widest)
    for rows, result in results:
        width = result.ranks.shape[1]
        found.scores[rows, :width] = result.scores
        found.ranks[rows, :width] = result.ranks
    return found


def _holds_filters(allowed: Any) -> bool:
    """Whether the first item is a collection. An error later names any item of the other sort."""
    if getattr(allowed, "ndim", 1) > 1:
        return True
    return identifiers.is_many(allowed) and identifiers.is_many(next(iter(allowed), None))


def _groups(filters: list[Any], id_type: str | None) -> list[Group]:
    """Put together the queries whose filters have the same ids. Each object is read only once."""
    by_content = dict[Hashable, Group]()
    by_object = dict[int, Group]()
    for query, given in enumerate(filters):
        if id(given) not in by_object:
            ids = _ids_of_filter(given, query, id_type)
            by_object[id(given)] = by_content.setdefault(_content(ids), Group(ids, []))
        by_object[id(given)].queries.append(query)
    return list(by_content.values())


def _ids_of_filter(given: Any, query: int, id_type: str | None) -> HostArray:
    if not identifiers.is_many(given):
        raise ValueError(
            f"allowed has a filter for each query, but allowed[{query}] is {given!r}. Pass a list "
            "of ids there, or `index.ids` to allow every row."
        )
    return identifiers.as_ids(given, id_type, f"allowed[{query}]")


def _content(ids: HostArray) -> Hashable:
    """Make a key that is equal for the same ids in any order."""
    return frozenset(ids.tolist()) if ids.dtype.kind == "T" else np.sort(ids).tobytes()
