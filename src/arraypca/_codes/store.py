"""All the rows of an index at one moment. A change makes a new store, so a search needs no lock."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from .._backend.space import Array, HostArray
from .._cached import cached_property
from . import ids as identifiers
from .found import Part
from .scanner import Scanner
from .segment import Segment, merged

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
    """A name in `ids.TYPES`, once there have been any rows."""

    @cached_property
    def n_rows(self) -> int:
        return sum(map(len, self.segments))

    def new_ids(self, given: HostArray | None, count: int) -> HostArray | None:
        """The ids of so many more rows, or None for their serials. An error names a taken one."""
        if self.n_added + count > MOST_ROWS:
            raise ValueError(
                f"An index takes {MOST_ROWS:,} rows in all, removed ones included, and this one "
                f"has had {self.n_added:,}. Start another."
            )
        if given is None and self.id_type == "text" and count:
            raise ValueError("The ids of this index are strings. Pass ids, one for each row.")
        if given is None and all(segment.ids is None for segment in self.segments):
            return None
        counting = np.arange(self.n_added, self.n_added + count)
        ids = identifiers.as_ids(counting if given is None else given, self.id_type)
        if len(ids) != count:
            raise ValueError(f"There are {len(ids):,} ids for {count:,} rows. Pass one for each.")
        identifiers.refuse_repeats(ids)
        if len(taken := ids[self._has(ids)]):
            remedy = "Pass ids" if given is None else "Remove those rows first, to replace them"
            raise ValueError(f"The index already has the id {identifiers.shown(taken)}. {remedy}.")
        return ids

    def added(self, scanner: Scanner, codes: Array, given: HostArray | None) -> "Store":
        ids = self.new_ids(given, len(codes))
        if not len(codes):
            return self
        segment, order = scanner.segment(codes, self.n_added)
        if ids is not None:
            segment = replace(segment, ids=identifiers.narrowed(ids[order]))
        kind = self.id_type or ("int64" if ids is None else identifiers.type_name(ids))
        return Store(_tidied([*self.segments, segment]), self.n_added + len(codes), kind)

    def without(self, given: HostArray) -> "Store":
        ids = identifiers.as_ids(given, self.id_type)
        identifiers.refuse_repeats(ids)
        pairs = zip(self.segments, self._slots_of(ids), strict=True)
        return replace(self, segments=_tidied([part.without(slots) for part, slots in pairs]))

    def parts(self, allowed: HostArray | None) -> tuple[list[Part], int]:
        """What a search of these ids, or of every row, may choose from, and how many rows it is."""
        excluded, count = [segment.removed for segment in self.segments], self.n_rows
        if allowed is not None:
            slots = self._slots_of(allowed)
            bits = list(map(Segment.bits_of, self.segments, slots))
            excluded = [~words for words in bits]
            count = sum(int(np.bitwise_count(words).sum()) for words in bits)
        for segment in self.segments:
            segment.check()
        return list(map(Part, self.segments, excluded, self._offsets)), count

    def parts_for_each(self, filters: list[HostArray]) -> tuple[list[Part], HostArray]:
        """Give `parts` with a row of bits for each filter of ids, and each filter's count."""
        parts_by_filter, counts = zip(*map(self.parts, filters), strict=True)
        stacked = [
            alike[0]._replace(excluded=np.stack([part.excluded for part in alike]))
            for alike in zip(*parts_by_filter, strict=True)
        ]
        return stacked, np.array(counts)

    @property
    def filter_bytes(self) -> int:
        """The size of one filter's bits."""
        return sum(segment.removed.nbytes for segment in self.segments)

    def ids_at(self, places: HostArray) -> HostArray:
        """Integers, or Python's strings."""
        kind = object if self.id_type == "text" else self.id_type or "int64"
        ids = np.empty(places.shape, kind)
        for segment, own, slots in self._split(places):
            ids[own] = segment.every_id[slots]
        return ids

    def unused_id(self) -> int | None:
        """Find an id that no row has, to stand where a query found no row.

        It is None among strings. An integer is as far from 0 as can be, since -1 may be an id, and
        as a position in an array it would pick the last row.
        """
        if self.id_type == "text":
            return None
        limits = np.iinfo(self.id_type or "int64")
        candidate = limits.min if limits.min < 0 else limits.max
        while self._has(np.array([candidate], limits.dtype))[0]:
            candidate += 1 if candidate < 0 else -1
        return candidate

    def centroids_at(self, places: HostArray) -> HostArray:
        centroids = np.empty(places.shape, np.int64)
        for segment, own, slots in self._split(places):
            centroids[own] = segment.centroids_at(slots)
        return centroids

    @cached_property
    def serials(self) -> HostArray:
        """Those of the rows that were not removed, in order."""
        kept = [part.serials[part.slots_except(part.removed)] for part in self.segments]
        return np.sort(np.concatenate([np.empty(0, np.uint32), *kept]))

    @cached_property
    def newest_place(self) -> int:
        """That of the last row to be added, of those that were not removed."""
        last = self.segments[-1]
        slots = last.slots_except(last.removed)
        return self._offsets[-2] + int(slots[last.serials[slots].argmax()])

    def ids(self) -> HostArray:
        """Those of the rows that were not removed, in the order in which they were added."""
        pairs = zip(self.segments, self._offsets, strict=False)
        places = [np.empty(0, np.int64)]
        for segment, offset in pairs:
            slots = segment.slots_except(segment.removed)
            places.append(offset + slots[np.argsort(segment.serials[slots])])
        return self.ids_at(np.concatenate(places))

    def purged(self) -> "Store":
        """Return a store of the same rows that holds no id and no code of a removed row."""
        if self.n_rows == self._offsets[-1]:
            return self
        return replace(self, segments=(merged(self.segments),))

    def whole(self) -> Segment | None:
        """One segment of every row, if there are any."""
        if len(self.segments) == 1 and self.n_rows == len(self.segments[0].serials):
            self.segments[0].check()
            return self.segments[0]
        return merged(self.segments) if self.segments else None

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate((len(segment.serials) for segment in self.segments), initial=0))

    def _split(self, places: HostArray) -> Iterator[tuple[Segment, HostArray, HostArray]]:
        """Each segment, with which of these places are in it, and their slots."""
        for segment, (start, stop) in zip(self.segments, pairwise(self._offsets), strict=True):
            own = (start <= places) & (places < stop)
            yield segment, own, places[own] - start

    def _has(self, ids: HostArray) -> HostArray:
        """For each of these ids, whether a row has it."""
        found = np.zeros(len(ids), bool)
        for segment in self.segments:
            found |= segment.slots_of(ids) >= 0
        return found

    def _slots_of(self, ids: HostArray) -> list[HostArray]:
        """For each segment, the slots of those that it holds. An error names an unknown one."""
        found, unknown = list[HostArray](), ids
        for segment in self.segments:
            slots = segment.slots_of(unknown) if len(unknown) else np.empty(0, np.int64)
            found.append(slots[slots >= 0])
            unknown = unknown[slots < 0]
        if len(unknown):
            raise ValueError(f"The index has no row with the id {identifiers.shown(unknown)}.")
        return found


def _tidied(segments: list[Segment]) -> tuple[Segment, ...]:
    """With the newest merged as far as `_GROWTH` asks, and none with a quarter of it removed."""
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
