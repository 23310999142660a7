"""Score each query's short list exactly, against the original rows, and keep its best k.

`Index.search` and `Compressor.search` both come here. Each describes the rows that it searched as a
`Searched`, in which a row is known by its *handle*. That is an int64 whose high half is the row's
serial (its number in the order of adding) and whose low half is its place (its position in an
index's store).

Wrong originals would give wrong neighbours in silence, so they are spot-checked:

- If they are matched by order, their count must be possible (`Reranker.__post_init__`).
- If the exact scores do not follow the codes' scores, eight rows are compared with their codes
  (`_scores_agree`). That catches originals which are mostly wrong, but not a few wrong ones.
- If they are matched by order, a few rows that a removal may have shifted are compared with their
  codes on every search (`_check_order`).

A few wrong rows elsewhere pass, and are scored as they were given.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from .._backend.space import Array, HostArray
from .._engine.datasets import Dataset, dataset
from .._engine.executors.finite import finite_rows
from .._pca import arguments
from .codes.codec import Codec
from .scan import neighbours
from .scan.found import Found
from .store import ids as identifiers
from .store.lookup import lookup_of

Fetch = Callable[[HostArray], Dataset]
"""A function from some ids to their original rows."""

# The most cells of the original rows that are held in memory: 128 MB of float32.
_CELLS_AT_ONCE = 2**25
# How many originals are compared with their codes, when the scores give cause for doubt. Each is
# decoded and perhaps encoded again. With much fewer, stale rows would often be most of them.
_CHECKED = 8
# Up to this many originals may differ from their codes, even if they are most of those checked. A
# narrow filter may find only so few rows, and the caller may have just edited them all.
_MOST_EXCUSED = 3
# The estimated and exact scores of real embeddings mostly reach this correlation, with codes of one
# bit a dimension or more.
_CONVINCING_CORRELATION = 0.7
# The correlation of unrelated scores hardly ever reaches this many standard errors by chance.
_STANDARD_ERRORS = 4
# By default a short list has this many rows for each one wanted, and at least the second number.
# Both are judgements. A true neighbour that the codes put beyond the list is lost, but each row on
# it is read and scored. The floor is for a small k, since the codes' error does not shrink with k.
_CANDIDATES_PER_HIT = 20
_FEWEST_CANDIDATES = 200


class Searched(Protocol):
    """The rows that a search chose from, as the reranker sees them. Each is known by its handle."""

    @property
    def id_type(self) -> str | None:
        """The type of the ids, such as "int64" or "text", or None for loose codes without ids.

        The rows of an index always have ids: if none were given, their serials are their ids.
        """

    def ids_of(self, handles: HostArray) -> HostArray:
        """Give the ids of the rows with these handles, or their row numbers if they have no ids."""

    def codes_of(self, handles: HostArray) -> HostArray:
        """Give the codes of the rows with these handles, which must ascend."""

    def positions_of(self, handles: HostArray, n_originals: int) -> HostArray:
        """Give, for the row with each of these handles, its number among the caller's originals.

        Those are `n_originals` uncompressed rows, in the order in which they were added. Raise a
        ValueError if their count cannot be right. An index allows later rows beyond its own.
        """

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """List, ascending, the handles of rows that may be misplaced among so many originals."""


def default_short_list(k: int) -> int:
    """Choose how many candidates to score exactly for each query, in order to find its best k."""
    return max(_CANDIDATES_PER_HIT * k, _FEWEST_CANDIDATES)


def originals_from(rerank: Any, read: Callable[[Any], Dataset]) -> Dataset | Fetch:
    """Turn the `rerank` argument of a search into a source of the original, uncompressed rows.

    `read` makes a dataset of some rows, and checks its width. An array or a file gives
    `read(rerank)`. A function gives a `Fetch`: a function from ids to `read(rerank(ids))`, which
    raises a ValueError that names `rerank` if `read` refuses those rows.
    """

    def fetch(ids: HostArray) -> Dataset:
        rows = rerank(ids)
        try:
            return read(rows)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"rerank must return an array with a row for each id, but the "
                f"{type(rows).__name__} that it returned is refused: {error}"
            ) from None

    return fetch if callable(rerank) else read(rerank)


@dataclass(frozen=True)
class Reranker:
    """Scores the hits of one search against the original, uncompressed rows, and sorts them again.

    It also spot-checks that the originals are the rows that were encoded, and raises if not.
    """

    codec: Codec
    searched: Searched
    """The rows that the search chose from, which give a hit's id and code from its handle."""
    originals: Dataset | Fetch
    """The caller's uncompressed rows, or a function that fetches them by id."""

    def __post_init__(self) -> None:
        """Refuse a wrong number of originals before the scan, by looking up no rows among them."""
        if isinstance(self.originals, Dataset) and not self._is_by_id:
            self.searched.positions_of(np.empty(0, np.int64), self.originals.shape[0])

    def best(self, found: Found, queries: Array, k: int) -> Found:
        """Give each query's best k of its short list in `found`, sorted by their exact scores.

        `queries` has a raw query for each row of `found`. The result holds the exact scores, and
        has fewer than k columns if `found` does. Vacancies (entries with no row) come last. Raise a
        ValueError if a spot check shows that the originals are not the rows that were encoded.
        """
        best = Found.nothing(len(found.handles), min(k, found.handles.shape[1]))
        queries_with_hits = np.flatnonzero(~found.vacant.all(axis=1))
        if isinstance(self.originals, Dataset):  # in one batch, so that a file is read only once
            step = max(len(queries_with_hits), 1)
        else:
            cells_of_a_query = max(found.handles.shape[1], 1) * queries.shape[1]
            step = max(_CELLS_AT_ONCE // cells_of_a_query, 1)
        for start in range(0, len(queries_with_hits), step):
            batch = queries_with_hits[start : start + step]
            short_lists = Found(found.scores[batch], found.handles[batch])
            scores = self._checked_exact_scores(
                short_lists, neighbours.some_queries(queries, batch)
            )
            best.scores[batch], best.handles[batch] = neighbours.best_first(
                scores, short_lists.handles, k
            )
        return best

    def _checked_exact_scores(self, short_lists: Found, queries: Array) -> HostArray:
        """Score each query against the uncompressed rows on its short list, and spot-check those.

        Row i of `short_lists` is for `queries[i]`, and the result has the shape of
        `short_lists.handles`. A higher score is better, and a vacancy (an entry with no row) scores
        minus infinity.

        Two checks compare uncompressed rows with their codes, and raise a ValueError if the caller
        passed the wrong rows. One takes up to eight listed rows, if the exact scores do not
        correlate with the codes' scores. The other, `_check_order`, always runs, on any row that is
        likely to be out of order.
        """
        # A real row fills each vacancy for a moment, so that one pass serves every query. The
        # lowest handle is a real row's, since a vacancy has the highest int64.
        filled = np.where(short_lists.vacant, short_lists.handles.min(), short_lists.handles)
        handles, which = np.unique(filled, return_inverse=True)
        which = which.reshape(filled.shape)
        rows, positions = self._originals_of(handles)
        scores = neighbours.exact_scores(
            queries, rows, positions[which], self.codec.geometry.metric
        )

        if not _scores_agree(short_lists, scores):
            checked = np.unique(np.linspace(0, len(handles) - 1, _CHECKED, dtype=int))
            self._check_against_codes(handles[checked], rows, positions[checked])
        self._check_order()
        scores[short_lists.vacant] = -np.inf
        return scores

    @property
    def _is_by_id(self) -> bool:
        """Whether the uncompressed rows are matched with the hits by id, and not by their order.

        They are if they come from a function, or if both they and the searched rows have ids. The
        rows of an index always have ids, which are their serials if none were given.
        """
        if not isinstance(self.originals, Dataset):
            return True
        return self.originals.ids is not None and self.searched.id_type is not None

    def _originals_of(self, handles: HostArray) -> tuple[Dataset, HostArray]:
        """Fetch or find the uncompressed rows that have these distinct handles.

        Give a dataset that holds them, perhaps among others, and each handle's row number in it.
        Rows on disk are read into memory if they are few enough.
        """
        originals = self.originals
        if not isinstance(originals, Dataset):
            return _fetched(originals, self.searched.ids_of(handles))
        if self._is_by_id:
            positions = _positions_by_id(
                self.searched.ids_of(handles), originals, self.searched.id_type
            )
        else:
            positions = self.searched.positions_of(handles, originals.shape[0])
        if originals.on_disk and len(handles) * originals.shape[1] <= _CELLS_AT_ONCE:
            # A check then need not read the file again.
            ascending, positions = np.unique(positions, return_inverse=True)
            return dataset(finite_rows(originals, ascending)), positions
        return originals, positions

    def _check_order(self) -> None:
        """Raise a ValueError if a row that is likely to be out of order does not match its code.

        `searched.likeliest_to_be_misplaced` names those rows. They are checked on every search,
        because a short list may never include them. Nothing is checked if the rows are matched by
        id.
        """
        if isinstance(self.originals, Dataset) and not self._is_by_id:
            n_originals = self.originals.shape[0]
            handles = np.array(self.searched.likeliest_to_be_misplaced(n_originals), np.int64)
            if len(handles):
                self._check_against_codes(
                    handles, self.originals, self.searched.positions_of(handles, n_originals)
                )

    def _check_against_codes(self, handles: HostArray, rows: Dataset, positions: HostArray) -> None:
        """Raise a ValueError if some uncompressed rows are not what their codes were made of.

        The row with handle `handles[i]`, which ascend, should be row `positions[i]` of `rows`.
        Wrong rows would otherwise give wrong results in silence. If the rows are matched by id,
        mismatches are excused where those rows may only have been edited, as `_may_be_stale`
        judges.
        """
        ascending, inverse = np.unique(positions, return_inverse=True)
        values = finite_rows(rows, ascending)[inverse]
        codes = self.searched.codes_of(handles)
        differs = self.codec.are_other_rows(values, codes)
        if not differs.any() or (self._is_by_id and self._may_be_stale(values, codes, differs)):
            return
        if not isinstance(self.originals, Dataset):
            fix = "Return the current row of each id, in the order of the ids."
        elif self._is_by_id:
            fix = "Pass a file that has the current row of each id."
        else:
            fix = (
                "Pass them in the order in which they were added, whatever their ids, with a "
                "replaced row last. Or pass a function from ids to rows."
            )
        example = self.searched.ids_of(handles[differs]).tolist()[0]
        raise ValueError(
            f"rerank's rows are not those that were added: its row for the id {example!r} does not "
            f"match that id's code. {fix}"
        )

    def _may_be_stale(self, rows: HostArray, codes: HostArray, differs: HostArray) -> bool:
        """Tell whether the rows that do not match their codes may only be older or newer versions.

        `rows[i]` should be what `codes[i]` was made of, and `differs[i]` is True where it is not. A
        caller's rows lag behind an index, or lead it, while some are being replaced. So the answer
        is True if at most half of the rows differ. It is also True if at most `_MOST_EXCUSED` (3)
        differ, and none of those matches the code of another of them, which would show that they
        were swapped.
        """
        if differs.mean() <= 0.5:
            return True
        differing = np.flatnonzero(differs)
        if len(differing) > _MOST_EXCUSED:
            return False
        every_row = rows[np.repeat(differing, len(differing))]
        every_code = codes[np.tile(differing, len(differing))]
        return bool(self.codec.are_other_rows(every_row, every_code).all())


def _scores_agree(short_lists: Found, exact_scores: HostArray) -> bool:
    """Tell whether exact scores correlate well with those that were estimated from the codes.

    They would not if the caller had passed the wrong rows to rerank. `exact_scores` has the shape
    of `short_lists.scores`, the estimates. Only the query with the most hits is judged. For n hits,
    the correlation must be over both 0.7 and 4 / sqrt(n), so 16 hits or fewer are too few to agree.
    """
    fullest = short_lists.vacant.sum(axis=1).argmin()
    is_hit = ~short_lists.vacant[fullest]
    estimated = short_lists.scores[fullest, is_hit]
    exact = exact_scores[fullest, is_hit]
    needed = max(_CONVINCING_CORRELATION, _STANDARD_ERRORS / math.sqrt(len(exact)))
    estimated = estimated - estimated.mean()
    exact = exact - exact.mean()
    return bool(estimated @ exact > needed * np.linalg.norm(estimated) * np.linalg.norm(exact))


def _fetched(fetch: Fetch, ids: HostArray) -> tuple[Dataset, HostArray]:
    """Fetch the uncompressed rows of these ids, by one call of the caller's function `fetch`.

    Give a dataset of the rows, and each id's row number in it. A wrong count of rows is a
    ValueError.

    The ids are shuffled for the call. A function that returns rows in its database's order then
    fails at once. In the order of adding it would pass every test, and go wrong when a row is first
    replaced.
    """
    shuffled = np.random.default_rng(0).permutation(len(ids))
    rows = fetch(ids[shuffled])
    if rows.shape[0] != len(ids):
        raise ValueError(
            f"rerank returned {rows.shape[0]:,} rows for {len(ids):,} ids. Return one row for each "
            "id, in their order."
        )
    return rows.with_row_names(ids[shuffled]), np.argsort(shuffled)


def _positions_by_id(ids: HostArray, originals: Dataset, id_type: str | None) -> HostArray:
    """Give the number of each id's row in `originals`, which is a file with an id column.

    `id_type` is the type as which both sets of ids are read, such as "int64" or "text". Raise a
    ValueError if the file lacks one of the ids, or repeats any. The lookup of the file's ids is
    kept for later searches.
    """
    # `X` is the caller's `FileMatrix`, whose cache keeps a lookup under each type of ids.
    memo: dict[Any, Any] = originals.X.memo
    if id_type not in memo:
        file_ids = identifiers.as_ids(originals.ids, id_type, "rerank's id column")
        identifiers.refuse_repeats(file_ids)
        memo[id_type] = lookup_of(file_ids)
    wanted = identifiers.as_ids(ids, id_type)
    positions: HostArray = memo[id_type].positions_of(wanted)
    if len(missing := np.flatnonzero(positions < 0)):
        raise ValueError(f"rerank has no row with the id {identifiers.shown(wanted[missing])}.")
    return positions


def rows_to_find(k: int, rerank: Any, shortlist: Any) -> int:
    """Check a search's `rerank` and `shortlist`, and give how many rows to scan for per query.

    The count is k if `rerank` is None. Otherwise it is `shortlist`, or by default 20 times k and at
    least 200. Raise a ValueError if `rerank` is a bool, or if `shortlist` is below k or comes
    without `rerank`.
    """
    if isinstance(rerank, bool):
        raise ValueError(
            f"rerank={rerank} is not valid: it must be the original rows, or a function from ids "
            "to their rows."
        )
    if rerank is None and shortlist is not None:
        raise ValueError(
            f"shortlist={shortlist!r} is how many rows to rerank, but there is no rerank. Pass "
            "that too, or leave out shortlist."
        )
    if rerank is None:
        return k
    if shortlist is None:
        return default_short_list(k)
    return arguments.count("shortlist", shortlist, least=k, otherwise=", which is k")
