"""All the rows of an index at one moment. A change makes a new store, so a search needs no lock.

A store keeps its rows in a few segments, and knows a row by these numbers besides its id:

- Its *serial* is how many rows were added before it. A serial never changes.
- Its *slot* is its position in its segment. A removed row stays, marked, until a merge.
- Its *place* is its slot plus the number of slots in all older segments. Slots and places hold only
  for one store, since a later store may have merged the segments.
- Its *handle* is `serial << 32` plus its place. A scan names its hits by handle, so that of two
  rows with equal scores the older wins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..._backend.space import Array, HostArray
from ..._cached import cached_property
from ..scan.found import Part, handle_of, places_of, serials_of
from ..scan.scanner import Scanner
from . import ids as identifiers
from .lookup import Ids
from .segment import Segment, merged
from .tags import Tag, TagTypes
from .texts import Texts

MOST_ROWS = 2**31 - 1
"""How many rows an index may ever be given, so that a serial fits the high half of an int64."""

# The newest segments are merged until the one before them has this many times their rows. Unless
# rows are removed, n rows are then in at most 1 + log6(n) segments. A larger ratio leaves fewer
# segments to search, but copies each row more often.
_GROWTH = 6
# A segment is rewritten once no more than this share of its slots hold rows that are not removed.
# A lower share leaves more dead slots to store and scan, and a higher one rewrites more often.
_SPARSEST = 0.75
# The caller's originals are checked after at most this many of the gaps that removed rows left. A
# judgement: every reranked search reads and decodes a row for each, and fewer miss more slips.
_MOST_GAPS_CHECKED = 8


@dataclass(frozen=True)
class Store:
    """The rows of an index, as segments from the oldest to the newest. A store never changes.

    A row's place is its position in the store: its slot in its own segment, plus the number of
    slots in all older segments.
    """

    segments: tuple[Segment, ...] = ()
    n_added: int = 0
    """How many rows were ever added, removed ones included. This is also the next row's serial."""
    id_type: str | None = None
    """The type of the ids: "int64", "uint64" or "text", or None until a row has been added."""
    tag_types: TagTypes = field(default_factory=dict)
    """The name of each tag, with the type of its values: "int64", "uint64" or "text"."""

    @cached_property
    def n_rows(self) -> int:
        """The number of rows, not counting those that were removed."""
        return sum(map(len, self.segments))

    def new_ids(self, given: Any, count: int, replacing: bool = False) -> Ids | None:
        """Check the `given` ids of `count` rows that are about to be added, and give them as `Ids`.

        If `given` is None, the rows' serials are their ids. The result is then None if no segment
        stores ids, and otherwise has those serials.

        Raise a ValueError if the ids repeat, are not `count` in number or are of the wrong type, or
        if the index would pass `MOST_ROWS`. An id that is already taken is one too, unless the new
        rows are `replacing` the old. Ids must be given for `replacing`, and if the store's ids are
        strings.
        """
        if self.n_added + count > MOST_ROWS:
            raise ValueError(
                f"An index takes {MOST_ROWS:,} rows in all, removed ones included, and this one "
                f"has had {self.n_added:,}. Start another."
            )
        if given is None and replacing:
            raise ValueError("replace=True needs ids, to know which rows to replace. Pass them.")
        if given is None and self.id_type == identifiers.TEXT and count:
            raise ValueError("The ids of this index are strings. Pass ids, one for each row.")
        if given is None and all(segment.ids is None for segment in self.segments):
            return None
        serials = np.arange(self.n_added, self.n_added + count)
        ids = identifiers.as_ids(serials if given is None else given, self.id_type, in_order=True)
        if len(ids) != count:
            raise ValueError(f"There are {len(ids):,} ids for {count:,} rows. Pass one for each.")
        identifiers.refuse_repeats(ids)
        if not replacing and len(taken := np.flatnonzero(self._find_places(ids) >= 0)):
            remedy = "Pass ids" if given is None else "Pass replace=True to replace those rows"
            shown = identifiers.shown(ids[taken])
            raise ValueError(f"The index already has the id {shown}. {remedy}.")
        return ids

    def added(
        self, scanner: Scanner, codes: Array, ids: Ids | None, tags: dict[str, Tag]
    ) -> "Store":
        """Make a new store with these packed `codes` added, replacing any rows of the same ids.

        `ids` and each of the `tags` have an entry for each code, and were checked by `new_ids` and
        `read_tags`. None for `ids` means that the serials are the ids. `scanner` sorts the codes
        into a new segment, which may then be merged with older ones. Without codes, the result is
        this store.
        """
        if not len(codes):
            return self
        segment, order = scanner.segment(codes, self.n_added)
        segment = replace(segment, tags={name: tag[order] for name, tag in tags.items()})
        older = list(self.segments)
        if ids is not None:
            segment = replace(segment, ids=identifiers.narrowed(ids[order]))
            older = self._segments_without(self._find_places(ids))
        return Store(
            _tidied([*older, segment]),
            self.n_added + len(codes),
            self.id_type or ("int64" if ids is None else identifiers.id_type_of(ids)),
            {name: identifiers.id_type_of(tag.values) for name, tag in tags.items()},
        )

    def without(self, given: Any) -> "Store":
        """Make a new store without the rows of `given`, which is a caller's id or ids.

        Raise a ValueError if an id is unknown, is repeated or is of the wrong type. The rows are
        only marked as removed, but segments may then be merged or rewritten.
        """
        ids = identifiers.as_ids(given, self.id_type)
        identifiers.refuse_repeats(ids, "Pass each id once")
        return replace(self, segments=_tidied(self._segments_without(self.places_of(ids))))

    def has(self, value: Any) -> bool:
        """Tell whether a row, not removed, has this value as its id. A wrong type gives False."""
        if self.id_type is None or not identifiers.is_possible(value, self.id_type):
            return False
        return bool(self._find_places(identifiers.as_ids(value, self.id_type))[0] >= 0)

    def places_of(self, ids: Ids) -> HostArray:
        """Give the place of each id's row. An unknown or removed id is a ValueError."""
        places = self._find_places(ids)
        if len(unknown := np.flatnonzero(places < 0)):
            raise ValueError(f"The index has no row with the id {identifiers.shown(ids[unknown])}.")
        return places

    def parts(self) -> list[Part]:
        """Describe each segment for a scan, as a `Part` that excludes only the removed rows.

        A part's offset is the place of its segment's first slot. It raises an error if the codes
        are mapped from a file that has since changed.
        """
        for segment in self.segments:
            segment.check()
        removed = [segment.removed for segment in self.segments]
        return list(map(Part, self.segments, removed, self._offsets))

    def ids_at(self, places: HostArray) -> HostArray:
        """Give the ids of the rows at these places, in an array of the same shape.

        The ids are int64, uint64 or Python's strings. Where a place is outside the store, as that
        of a vacancy is, the entry is left unset.
        """
        dtype = object if self.id_type == identifiers.TEXT else self.id_type or "int64"
        ids = np.empty(places.shape, dtype)
        for segment, in_segment, slots in self._by_segment(places):
            segment_ids = segment.every_id[slots]
            ids[in_segment] = (
                np.array(segment_ids.tolist(), object)
                if isinstance(segment_ids, Texts)
                else segment_ids
            )
        return ids

    def codes_at(self, places: HostArray, scanner: Scanner) -> HostArray:
        """Give the packed codes at these places, as uint8 of shape (places, bytes of a code).

        `scanner` undoes the tiles' arrangement of the bits, so the codes are as `encode` gave them.
        """
        codes = np.empty((len(places), scanner.width), np.uint8)
        for segment, in_segment, slots in self._by_segment(places):
            segment.check()
            codes[in_segment] = scanner.codes_at(segment, slots)
        return codes

    def unused_id(self) -> int | None:
        """Find an id that no row has, to stand in a search's results where a query found no row.

        It is None among strings. Otherwise it is the lowest free int64, or the highest free uint64.
        It is not -1, since that may be an id, and as a position in an array it would pick the last
        row.
        """
        if self.id_type == identifiers.TEXT:
            return None
        limits = np.iinfo(self.id_type or "int64")
        candidate = limits.min if limits.min < 0 else limits.max
        while self.has(candidate):
            candidate += 1 if candidate < 0 else -1
        return candidate

    @cached_property
    def serials(self) -> HostArray:
        """The serials (numbers in the order of adding) of the rows not removed, ascending."""
        kept = [segment.serials[segment.slots_except(segment.removed)] for segment in self.segments]
        return np.sort(np.concatenate([np.empty(0, np.uint32), *kept]))

    @cached_property
    def newest_handle(self) -> int:
        """The handle (serial and place in one integer) of the newest row that was not removed."""
        last = self.segments[-1]
        slots = last.slots_except(last.removed)
        slot = int(slots[last.serials[slots].argmax()])
        return int(handle_of(int(last.serials[slot]), self._offsets[-2] + slot))

    @cached_property
    def handles_after_gaps(self) -> list[int]:
        """The handles, ascending, of rows that were added right after a row that is now removed.

        If there are more than `_MOST_GAPS_CHECKED`, that many are taken, evenly from first to last.
        """
        after_gaps = self.serials[np.diff(self.serials, prepend=-1) > 1]
        count = min(len(after_gaps), _MOST_GAPS_CHECKED)
        chosen = after_gaps[np.linspace(0, len(after_gaps) - 1, count, dtype=int)]
        handles = list[int]()
        for segment, offset in zip(self.segments, self._offsets, strict=False):
            for slot in np.flatnonzero(np.isin(segment.serials, chosen)).tolist():
                handles.append(handle_of(int(segment.serials[slot]), offset + slot))
        return sorted(handles)

    def ids(self) -> HostArray:
        """Give the ids of the rows that were not removed, in the order in which they were added."""
        pairs = zip(self.segments, self._offsets, strict=False)
        places = [np.empty(0, np.int64)]
        for segment, offset in pairs:
            slots = segment.slots_except(segment.removed)
            places.append(offset + slots[np.argsort(segment.serials[slots])])
        return self.ids_at(np.concatenate(places))

    def purged(self) -> "Store":
        """Give a store of the same rows that holds no id, tag or code of a removed row.

        That is this store if no row is marked as removed. Otherwise all the rows are copied into
        one segment.
        """
        if self.n_rows == self._offsets[-1]:
            return self
        return replace(self, segments=(merged(self.segments),))

    def whole(self) -> Segment | None:
        """Give the rows that were not removed as one segment, or None if there are no segments.

        The rows are copied, unless they already are one segment in which none is marked as removed.
        """
        if len(self.segments) == 1 and self.n_rows == len(self.segments[0].serials):
            self.segments[0].check()
            return self.segments[0]
        return merged(self.segments) if self.segments else None

    @cached_property
    def _offsets(self) -> list[int]:
        """The place of each segment's first slot, followed by the total number of slots."""
        return list(accumulate((len(segment.serials) for segment in self.segments), initial=0))

    def _by_segment(self, places: HostArray) -> Iterator[tuple[Segment, HostArray, HostArray]]:
        """Yield each segment, a boolean mask of the `places` in it, and those places' slots there.

        A place outside the store, such as -1, is in no segment.
        """
        for segment, (start, stop) in zip(self.segments, pairwise(self._offsets), strict=True):
            in_segment = (start <= places) & (places < stop)
            yield segment, in_segment, places[in_segment] - start

    def _find_places(self, ids: Ids) -> HostArray:
        """Give the place of each id's row, or -1 if no row has that id or its row was removed."""
        places = np.full(len(ids), -1)
        pending = np.arange(len(ids))
        for segment, offset in zip(self.segments, self._offsets, strict=False):
            if len(pending):
                slots = segment.slots_of(ids if len(pending) == len(ids) else ids[pending])
                is_held = slots >= 0
                places[pending[is_held]] = offset + slots[is_held]
                pending = pending[~is_held]
        return places

    def _segments_without(self, places: HostArray) -> list[Segment]:
        """Give all the segments, with the rows at these places marked as removed. -1 is ignored."""
        return [segment.without(slots) for segment, _, slots in self._by_segment(places)]


@dataclass(frozen=True)
class IndexedRows:
    """The rows of a store as the reranker sees them, each known by its handle: a `Searched`."""

    store: Store
    scanner: Scanner

    @property
    def id_type(self) -> str | None:
        """The type of the ids: "int64", "uint64" or "text", or None if no row was ever added."""
        return self.store.id_type

    def ids_of(self, handles: HostArray) -> HostArray:
        """Give the ids of the rows with these handles."""
        return self.store.ids_at(places_of(handles))

    def codes_of(self, handles: HostArray) -> HostArray:
        """Give the packed codes of the rows with these handles, as the rows of a uint8 array."""
        return self.store.codes_at(places_of(handles), self.scanner)

    def positions_of(self, handles: HostArray, n_originals: int) -> HostArray:
        """Give, for the row with each of these handles, its number among the caller's originals.

        The caller has `n_originals` uncompressed rows, in the order in which they were added. If
        they are at least as many as were ever added, they include the removed rows, and a row's
        number is its serial. If they are as many as the store has now, they lack the removed rows.
        Any other count raises a ValueError.
        """
        store = self.store
        if n_originals >= store.n_added:  # more rows may be on their way into the index
            return serials_of(handles)
        if n_originals == store.n_rows:
            return store.serials.searchsorted(serials_of(handles).astype(np.uint32))
        kept = f", or the {store.n_rows:,} that are left" if store.n_rows < store.n_added else ""
        raise ValueError(
            f"rerank has {n_originals:,} rows. Pass the {store.n_added:,} that were added{kept}, "
            "in the order in which they were added, or a function from ids to rows."
        )

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """List the handles of rows whose uncompressed originals the caller may have out of order.

        They ascend. There are none unless a row was removed or replaced, and then two slips are
        likely. `n_originals` is the number of the caller's rows.

        - The caller left out the removed rows, but has enough later ones to seem to include them.
          The newest row is then out of place, so it is always listed.
        - The caller edited a replaced row's original in place, though it moved to the end of the
          index. It then stands where the row after it should. So if there are fewer originals than
          were ever added, some rows that follow a removed one are listed too.
        """
        store = self.store
        if store.n_rows == store.n_added:
            return []
        if n_originals >= store.n_added:
            return [store.newest_handle]
        return sorted({*store.handles_after_gaps, store.newest_handle})


def _tidied(segments: list[Segment]) -> tuple[Segment, ...]:
    """Merge and rewrite segments, given oldest first, so that they stay few and mostly full.

    Segments with no rows left are dropped. The newest ones are merged until the segment before them
    has at least `_GROWTH` (6) times their rows. A segment in which a quarter of the rows or more
    are marked as removed is rewritten without them. The result is oldest first too.
    """
    kept = [(segment, size) for segment in segments if (size := len(segment))]
    newest = list[Segment]()
    n_newest_rows = 0
    while kept and (not newest or kept[-1][1] < _GROWTH * n_newest_rows):
        segment, size = kept.pop()
        newest = [segment, *newest]
        n_newest_rows = n_newest_rows + size
    if newest:
        kept.append((merged(newest) if len(newest) > 1 else newest[0], n_newest_rows))
    return tuple(
        segment if size > _SPARSEST * len(segment.serials) else merged([segment])
        for segment, size in kept
    )
