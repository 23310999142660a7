"""All the rows of an index at one moment. A change makes a new store, so a search needs no lock."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..._backend.space import Array, HostArray
from ..._cached import cached_property
from ..scan.found import Part, places_of, rank_of, serials_of
from ..scan.scanner import Scanner
from . import ids as identifiers
from .lookup import Ids
from .segment import Segment, merged
from .tags import Tag, TagTypes
from .texts import Texts

MOST_ROWS = 2**31 - 1
"""How many rows an index may be given, over its whole life."""

# Each segment has at least this many times the rows of the next. So there are few to search, and a
# row is merged only a few times for each doubling of the index.
_GROWTH = 6


@dataclass(frozen=True)
class Store:
    """Segments from the oldest on. A row's place is its slot, plus the slots of older segments."""

    segments: tuple[Segment, ...] = ()
    n_added: int = 0
    id_type: str | None = None
    """The name of the ids' type, once there have been any rows."""
    tag_types: TagTypes = field(default_factory=dict)

    @cached_property
    def n_rows(self) -> int:
        return sum(map(len, self.segments))

    def new_ids(self, given: Any, count: int, replacing: bool = False) -> Ids | None:
        """Read the ids of so many more rows, or give None if they are to be their serials.

        An error names an id that is taken, unless the new rows are `replacing` the old.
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
        counting = np.arange(self.n_added, self.n_added + count)
        ids = identifiers.as_ids(counting if given is None else given, self.id_type, in_order=True)
        if len(ids) != count:
            raise ValueError(f"There are {len(ids):,} ids for {count:,} rows. Pass one for each.")
        identifiers.refuse_repeats(ids)
        if not replacing and len(taken := np.flatnonzero(self._find(ids) >= 0)):
            remedy = "Pass ids" if given is None else "Pass replace=True to replace those rows"
            shown = identifiers.shown(ids[taken])
            raise ValueError(f"The index already has the id {shown}. {remedy}.")
        return ids

    def added(
        self, scanner: Scanner, codes: Array, ids: Ids | None, tags: dict[str, Tag]
    ) -> "Store":
        """Make a store that has these rows too, in the place of any that have their ids."""
        if not len(codes):
            return self
        segment, order = scanner.segment(codes, self.n_added)
        segment = replace(segment, tags={name: tag[order] for name, tag in tags.items()})
        older = list(self.segments)
        if ids is not None:
            segment = replace(segment, ids=identifiers.narrowed(ids[order]))
            older = self._segments_without(self._find(ids))
        return Store(
            _tidied([*older, segment]),
            self.n_added + len(codes),
            self.id_type or ("int64" if ids is None else identifiers.type_name(ids)),
            {name: identifiers.type_name(tag.values) for name, tag in tags.items()},
        )

    def without(self, given: Any) -> "Store":
        """Make a store that lacks the rows with these ids."""
        ids = identifiers.as_ids(given, self.id_type)
        identifiers.refuse_repeats(ids)
        return replace(self, segments=_tidied(self._segments_without(self.places_of(ids))))

    def has(self, value: Any) -> bool:
        """Whether a row has this single value as its id."""
        if self.id_type is None or not identifiers.is_possible(value, self.id_type):
            return False
        return bool(self._find(identifiers.as_ids(value, self.id_type))[0] >= 0)

    def places_of(self, ids: Ids) -> HostArray:
        """Find the place of each id's row. An error names an unknown one."""
        places = self._find(ids)
        if len(unknown := np.flatnonzero(places < 0)):
            raise ValueError(f"The index has no row with the id {identifiers.shown(ids[unknown])}.")
        return places

    def parts(self) -> list[Part]:
        """Give each segment as a search takes it, with only the removed rows excluded."""
        for segment in self.segments:
            segment.check()
        removed = [segment.removed for segment in self.segments]
        return list(map(Part, self.segments, removed, self._offsets))

    def ids_at(self, places: HostArray) -> HostArray:
        """Give the ids of the rows at these places, as integers or as Python's strings."""
        kind = object if self.id_type == identifiers.TEXT else self.id_type or "int64"
        ids = np.empty(places.shape, kind)
        for segment, own, slots in self._split(places):
            theirs = segment.every_id[slots]
            ids[own] = np.array(theirs.tolist(), object) if isinstance(theirs, Texts) else theirs
        return ids

    def codes_at(self, places: HostArray, scanner: Scanner) -> HostArray:
        """Give the codes of the rows at these places, as `encode` gave them."""
        codes = np.empty((len(places), scanner.width), np.uint8)
        for segment, own, slots in self._split(places):
            segment.check()
            codes[own] = scanner.codes_at(segment, slots)
        return codes

    def unused_id(self) -> int | None:
        """Find an id that no row has, to stand where a query found no row.

        It is None among strings. An integer is as far from 0 as can be, since -1 may be an id, and
        as a position in an array it would pick the last row.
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
        """The serials of the rows that were not removed, in order."""
        kept = [part.serials[part.slots_except(part.removed)] for part in self.segments]
        return np.sort(np.concatenate([np.empty(0, np.uint32), *kept]))

    @cached_property
    def newest_rank(self) -> int:
        """The rank of the last row to be added, of those that were not removed."""
        last = self.segments[-1]
        slots = last.slots_except(last.removed)
        slot = int(slots[last.serials[slots].argmax()])
        return int(rank_of(int(last.serials[slot]), self._offsets[-2] + slot))

    def ids(self) -> HostArray:
        """Give the ids of the rows that were not removed, in the order in which they were added."""
        pairs = zip(self.segments, self._offsets, strict=False)
        places = [np.empty(0, np.int64)]
        for segment, offset in pairs:
            slots = segment.slots_except(segment.removed)
            places.append(offset + slots[np.argsort(segment.serials[slots])])
        return self.ids_at(np.concatenate(places))

    def purged(self) -> "Store":
        """Return a store of the same rows that holds no id, tag or code of a removed row."""
        if self.n_rows == self._offsets[-1]:
            return self
        return replace(self, segments=(merged(self.segments),))

    def whole(self) -> Segment | None:
        """Give one segment of every row, if there are any."""
        if len(self.segments) == 1 and self.n_rows == len(self.segments[0].serials):
            self.segments[0].check()
            return self.segments[0]
        return merged(self.segments) if self.segments else None

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate((len(segment.serials) for segment in self.segments), initial=0))

    def _split(self, places: HostArray) -> Iterator[tuple[Segment, HostArray, HostArray]]:
        """Give each segment, with which of these places are in it, and their slots."""
        for segment, (start, stop) in zip(self.segments, pairwise(self._offsets), strict=True):
            own = (start <= places) & (places < stop)
            yield segment, own, places[own] - start

    def _find(self, ids: Ids) -> HostArray:
        """Find the place of each id's row, or -1."""
        places = np.full(len(ids), -1)
        unknown = np.arange(len(ids))
        for segment, offset in zip(self.segments, self._offsets, strict=False):
            if len(unknown):
                slots = segment.slots_of(ids if len(unknown) == len(ids) else ids[unknown])
                is_held = slots >= 0
                places[unknown[is_held]] = offset + slots[is_held]
                unknown = unknown[~is_held]
        return places

    def _segments_without(self, places: HostArray) -> list[Segment]:
        """Give the segments with the rows at these places removed. A place of -1 is passed over."""
        return [segment.without(slots) for segment, _, slots in self._split(places)]


@dataclass(frozen=True)
class IndexedRows:
    """The rows of an index as `reranking.Searched`."""

    store: Store
    scanner: Scanner

    @property
    def id_type(self) -> str | None:
        return self.store.id_type

    def ids_of(self, ranks: HostArray) -> HostArray:
        return self.store.ids_at(places_of(ranks))

    def codes_of(self, ranks: HostArray) -> HostArray:
        return self.store.codes_at(places_of(ranks), self.scanner)

    def positions_of(self, ranks: HostArray, n_originals: int) -> HostArray:
        store = self.store
        if n_originals >= store.n_added:  # more rows may be on their way into the index
            return serials_of(ranks)
        if n_originals == store.n_rows:
            return store.serials.searchsorted(serials_of(ranks).astype(np.uint32))
        kept = f", or the {store.n_rows:,} that are left" if store.n_rows < store.n_added else ""
        raise ValueError(
            f"rerank has {n_originals:,} rows. Pass the {store.n_added:,} that were added{kept}, "
            "in the order in which they were added, or a function from ids to rows."
        )

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """A row that was replaced is now the last, but its caller may have edited it in place."""
        return [self.store.newest_rank] if n_originals < self.store.n_added else []


def _tidied(segments: list[Segment]) -> tuple[Segment, ...]:
    """Merge the newest segments as far as `_GROWTH` asks, and purge any that lost a quarter."""
    sized = [(segment, size) for segment in segments if (size := len(segment))]
    kept, newest, total = list(sized), list[Segment](), 0
    while kept and (not newest or kept[-1][1] < _GROWTH * total):
        segment, size = kept.pop()
        newest, total = [segment, *newest], total + size
    if newest:
        kept.append((merged(newest) if len(newest) > 1 else newest[0], total))
    return tuple(
        part if 4 * size > 3 * len(part.serials) else merged([part]) for part, size in kept
    )
