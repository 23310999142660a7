"""Score each query's short list exactly, against the original rows, and keep its best k.

`Index.search` and `Compressor.search` both come here. Each describes the rows that it searched as a
`Searched`, in which a row is known by its *rank*. That is an int64 whose high half is the row's
serial (its number in the order of adding) and whose low half is its place (its position in an
index's store).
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
# How many originals are compared with their codes, when the scores give cause for doubt.
_CHECKED = 8
# A narrow filter may well find only this many rows, and all of them may be stale.
_FEW = 3
# The estimated and exact scores of real embeddings mostly reach this correlation, with codes of one
# bit a dimension or more.
_CONVINCING_CORRELATION = 0.7
# The correlation of unrelated scores hardly ever reaches this many standard errors by chance.
_STANDARD_ERRORS = 4


class Searched(Protocol):
    """The rows that a search chose from, as the reranker sees them. Each is known by its rank."""

    @property
    def id_type(self) -> str | None:
        """The name of the ids' type, or None if the rows have only their numbers."""

    def ids_of(self, ranks: HostArray) -> HostArray:
        """Give the ids of the rows with these ranks, or their row numbers if they have no ids."""

    def codes_of(self, ranks: HostArray) -> HostArray:
        """Give the codes of the rows with these ranks, which must ascend."""

    def positions_of(self, ranks: HostArray, n_originals: int) -> HostArray:
        """Give the position of each ranked row among originals that are in the order of adding.

        Raise a ValueError if `n_originals`, the number of original rows, does not match the rows
        that were searched.
        """

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """List the ranks of any rows whose originals the caller may well have misplaced."""


def default_short_list(k: int) -> int:
    """Choose how many candidates to score exactly for each query, in order to find its best k."""
    return max(20 * k, 200)


def originals_from(rerank: Any, read: Callable[[Any], Dataset]) -> Dataset | Fetch:
    """Turn the `rerank` argument of a search into a source of the original rows.

    An array or a file gives a dataset. A function gives a `Fetch`, from ids to a dataset of their
    rows. `read` makes a dataset of some rows, and checks its width.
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
    """Scores the hits of one search against the original rows, and sorts them again.

    It also spot-checks that the originals are the rows that were encoded, and raises if not.
    """

    codec: Codec
    searched: Searched
    originals: Dataset | Fetch

    def __post_init__(self) -> None:
        """Refuse a wrong number of originals before the scan."""
        if isinstance(self.originals, Dataset) and not self._is_by_id:
            self.searched.positions_of(np.empty(0, np.int64), self.originals.shape[0])

    def best(self, found: Found, queries: Array, k: int) -> Found:
        """Give each query's best k of the rows in `found`, sorted by their exact scores."""
        best = Found.nothing(len(found.ranks), min(k, found.ranks.shape[1]))
        queries_with_hits = np.flatnonzero(~found.vacant.all(axis=1))
        step = max(len(queries_with_hits), 1)  # a file is then read only once
        if not isinstance(self.originals, Dataset):
            cells_of_a_query = max(found.ranks.shape[1], 1) * queries.shape[1]
            step = max(_CELLS_AT_ONCE // cells_of_a_query, 1)
        for start in range(0, len(queries_with_hits), step):
            batch = queries_with_hits[start : start + step]
            short_lists = Found(found.scores[batch], found.ranks[batch])
            scores = self._exact_scores(short_lists, neighbours.some_queries(queries, batch))
            best.scores[batch], best.ranks[batch] = neighbours.best_first(
                scores, short_lists.ranks, k
            )
        return best

    def _exact_scores(self, listed: Found, queries: Array) -> HostArray:
        """Score each query against the originals of the rows on its short list.

        The result has the shape of `listed.ranks`. A higher score is better, and a vacancy (an
        entry where the scan found no row) scores minus infinity. If the scores do not follow those
        of the codes, a few originals are checked against their codes.
        """
        # A real row fills each vacancy for a moment, so that one pass serves every query.
        filled = np.where(listed.vacant, listed.ranks.min(), listed.ranks)
        ranks, which = np.unique(filled, return_inverse=True)
        which = which.reshape(filled.shape)
        rows, positions = self._rows_of(ranks)
        scores = neighbours.exact_scores(
            queries, rows, positions[which], self.codec.geometry.metric
        )

        # The query with the most hits tells whether the originals look like the encoded rows.
        fullest = listed.vacant.sum(axis=1).argmin()
        is_hit = ~listed.vacant[fullest]
        if not _agree(listed.scores[fullest, is_hit], scores[fullest, is_hit]):
            checked = np.unique(np.linspace(0, len(ranks) - 1, _CHECKED, dtype=int))
            self._check(ranks[checked], rows, positions[checked])
        self._check_order()
        scores[listed.vacant] = -np.inf
        return scores

    @property
    def _is_by_id(self) -> bool:
        """Whether the originals are matched by their ids, and not by their order."""
        if not isinstance(self.originals, Dataset):
            return True
        return self.originals.ids is not None and self.searched.id_type is not None

    def _rows_of(self, ranks: HostArray) -> tuple[Dataset, HostArray]:
        """Give a dataset that holds these ranked rows' originals, and their positions in it."""
        originals = self.originals
        if not isinstance(originals, Dataset):
            return _fetched(originals, self.searched.ids_of(ranks))
        if self._is_by_id:
            positions = _by_id(self.searched.ids_of(ranks), originals, self.searched.id_type)
        else:
            positions = self.searched.positions_of(ranks, originals.shape[0])
        if originals.on_disk and len(ranks) * originals.shape[1] <= _CELLS_AT_ONCE:
            # A check then need not read the file again.
            ascending, positions = np.unique(positions, return_inverse=True)
            return dataset(finite_rows(originals, ascending)), positions
        return originals, positions

    def _check_order(self) -> None:
        """Raise an error if the originals likeliest to be out of order do not match their codes.

        Those rows are checked on every search, because a short list may never include them.
        """
        if isinstance(self.originals, Dataset) and not self._is_by_id:
            n_originals = self.originals.shape[0]
            ranks = np.array(self.searched.likeliest_to_be_misplaced(n_originals), np.int64)
            if len(ranks):
                self._check(ranks, self.originals, self.searched.positions_of(ranks, n_originals))

    def _check(self, ranks: HostArray, rows: Dataset, positions: HostArray) -> None:
        """Raise a ValueError if some original rows are not the ones that their codes were made of.

        The originals of the rows with these `ranks` are at `positions` in `rows`. Wrong originals
        would otherwise give wrong results in silence.
        """
        ascending, inverse = np.unique(positions, return_inverse=True)
        values = finite_rows(rows, ascending)[inverse]
        codes = self.searched.codes_of(ranks)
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
        example = self.searched.ids_of(ranks[differs]).tolist()[0]
        raise ValueError(
            f"rerank's rows are not those that were added: its row for the id {example!r} does not "
            f"match that id's code. {fix}"
        )

    def _may_be_stale(self, rows: HostArray, codes: HostArray, differs: HostArray) -> bool:
        """Tell whether the rows that differ from their codes may only be older or newer versions.

        `differs` flags each row that does not match its code. Originals that are matched by id lag
        behind an index, or lead it, while some rows are being replaced. That explains up to half of
        the rows differing. It also explains a few rows, unless they match one another's codes.
        """
        if differs.mean() <= 0.5:
            return True
        differing = np.flatnonzero(differs)
        if len(differing) > _FEW:
            return False
        every_row = rows[np.repeat(differing, len(differing))]
        every_code = codes[np.tile(differing, len(differing))]
        return bool(self.codec.are_other_rows(every_row, every_code).all())


def _agree(estimated: HostArray, exact: HostArray) -> bool:
    """Tell whether one query's exact scores correlate well with those estimated from codes.

    They would not if the caller had passed the wrong rows as the originals.
    """
    needed = max(_CONVINCING_CORRELATION, _STANDARD_ERRORS / math.sqrt(len(exact)))
    estimated = estimated - estimated.mean()
    exact = exact - exact.mean()
    return bool(estimated @ exact > needed * np.linalg.norm(estimated) * np.linalg.norm(exact))


def _fetched(fetch: Fetch, ids: HostArray) -> tuple[Dataset, HostArray]:
    """Ask the caller's function for the rows of these ids. Give them, and where each id's row is.

    The ids are shuffled. A function that returns rows in its database's order then fails at once.
    In the order of adding it would pass every test, and go wrong when a row is first replaced.
    """
    shuffled = np.random.default_rng(0).permutation(len(ids))
    rows = fetch(ids[shuffled])
    if rows.shape[0] != len(ids):
        raise ValueError(
            f"rerank returned {rows.shape[0]:,} rows for {len(ids):,} ids. Return one row for each "
            "id, in their order."
        )
    return rows.with_row_names(ids[shuffled]), np.argsort(shuffled)


def _by_id(ids: HostArray, originals: Dataset, kind: str | None) -> HostArray:
    """Give the position of each id's row in `originals`, which is a file with an id column.

    `kind` names the ids' type. A missing id is an error. The lookup is kept for later searches.
    """
    memo: dict[Any, Any] = originals.X.memo
    if kind not in memo:
        file_ids = identifiers.as_ids(originals.ids, kind, "rerank's id column")
        identifiers.refuse_repeats(file_ids)
        memo[kind] = lookup_of(file_ids)
    wanted = identifiers.as_ids(ids, kind)
    positions: HostArray = memo[kind].positions_of(wanted)
    if len(missing := np.flatnonzero(positions < 0)):
        raise ValueError(f"rerank has no row with the id {identifiers.shown(wanted[missing])}.")
    return positions


def rows_to_find(k: int, rerank: Any, shortlist: Any) -> int:
    """Check a search's `rerank` and `shortlist`, and give how many rows to scan for per query.

    The count is k without reranking, and otherwise the length of the short list.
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
