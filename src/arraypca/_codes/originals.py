"""Match the rows that an index found with their originals, so as to score those exactly."""

import numpy as np

from .._backend.space import HostArray
from .._data import Dataset
from .._execute.finite import finite_rows
from . import ids as identifiers
from .found import Found
from .scanner import Scanner
from .store import Store

_CHECKED = 8  # rows of each search


def rows_for(found: Found, originals: Dataset, store: Store, scanner: Scanner) -> HostArray:
    """Where each row that was found is among `originals`."""
    count, newest = originals.shape[0], False
    if originals.ids is not None:
        rows = _by_id(store.ids_at(found.places), originals, store.id_type)
    elif count >= store.n_added:  # more rows may be on their way into the index
        rows = found.serials
    elif count == store.n_rows:
        rows = store.serials.searchsorted(found.serials.astype(np.uint32))
        newest = True  # a row that was replaced is now the last, but its caller may not know that
    else:
        kept = f", or the {store.n_rows:,} that are left" * (store.n_rows < store.n_added)
        raise ValueError(
            f"rerank has {count:,} rows. Pass the {store.n_added:,} that were added{kept}, in the "
            "order in which they were added, or open_matrix with an id_column."
        )
    distinct, firsts = np.unique(rows[:_CHECKED], return_index=True)
    some = np.linspace(0, len(distinct) - 1, min(_CHECKED, len(distinct)), dtype=int)
    checked, places = distinct[some], found.places.ravel()[firsts[some]]
    if newest:
        checked[-1], places[-1] = count - 1, store.newest_place
    _check(checked, store.centroids_at(places), originals, scanner)
    return rows


def rows_of_ids(codes: Dataset, rows: HostArray, originals: Dataset) -> HostArray:
    """Where these rows of a file of codes are among `originals`. Both have ids."""
    assert codes.ids is not None
    kind = "text" if codes.ids.dtype == object else codes.ids.dtype.name
    return _by_id(codes.ids[rows], originals, kind)


def _by_id(ids: HostArray, originals: Dataset, kind: str | None) -> HostArray:
    """The row that has each of these ids, whose type has the name `kind`."""
    memo = originals.X.memo
    if kind not in memo:
        theirs = identifiers.as_ids(originals.ids, kind, "rerank's id column")
        identifiers.refuse_repeats(theirs)
        memo[kind] = theirs, identifiers.order_of(theirs)
    wanted = identifiers.as_ids(ids.ravel(), kind)
    rows = identifiers.find(wanted, *memo[kind]) if len(memo[kind][0]) else np.full(ids.size, -1)
    if len(missing := np.unique(wanted[rows < 0])):
        raise ValueError(f"rerank has no row with the id {identifiers.shown(missing)}.")
    return rows.reshape(ids.shape)


def _check(rows: HostArray, centroids: HostArray, originals: Dataset, scanner: Scanner) -> None:
    """Other rows would give wrong neighbours in silence, but few would have the same centroids."""
    coordinates = scanner.codec.geometry.locate_queries(finite_rows(originals, rows))[0]
    if not scanner.could_have(coordinates, centroids):
        raise ValueError(
            "rerank's rows are not those that were added. Pass them in the order in which they "
            "were added, whatever their ids, with a replaced row last. Or pass open_matrix with an "
            "id_column."
        )
