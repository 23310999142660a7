"""Some rows of an index, in the order of their centroids. A segment never changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._backend.space import HostArray, Memo
from ..scan import tiles
from . import ids as identifiers
from .lookup import Ids, lookup_of
from .tags import Tag, without_values

SLOTS_AT_ONCE = 32 * tiles.LANES
"""So many rows stay in cache while they are rearranged."""


@dataclass(frozen=True)
class Segment:
    """A row's place in it is called its slot."""

    tiles: HostArray
    scales: HostArray
    """For each slot of each tile. See `scan_tables`."""
    starts: HostArray
    """The first slot of each centroid's list, and then the number of slots."""
    serials: HostArray
    """How many rows the index had been given before each."""
    ids: Ids | None
    """None if they are the serials."""
    removed: HostArray
    """A bit for each slot."""
    check: Callable[[], object] = tuple
    """Raises if the tiles are mapped from a file that has changed since. `tuple` does nothing."""
    tags: Mapping[str, Tag] = field(default_factory=dict)
    """Each tag, with a row for each slot. A tag that came after all of its rows is absent."""
    memo: Memo[Any, Any] = field(default_factory=Memo, repr=False)

    def __len__(self) -> int:
        return len(self.serials) - int(np.bitwise_count(self.removed).sum())

    def __getstate__(self) -> dict[str, Any]:
        self.check()
        return vars(self) | {"check": tuple}

    @property
    def every_id(self) -> Ids:
        """The id of each slot, also if its row was removed."""
        return self.serials if self.ids is None else self.ids

    def slots_except(self, excluded: HostArray) -> HostArray:
        """List the slots whose bits are not set."""
        return np.flatnonzero(~tiles.as_flags(excluded, len(self.serials)))

    def centroids_at(self, slots: HostArray) -> HostArray:
        return self.starts.searchsorted(slots, side="right") - 1

    def slots_of(self, wanted: Ids) -> HostArray:
        """Find the slot of each id, or -1 if its row is not here or was removed."""
        if "lookup" not in self.memo:
            self.memo["lookup"] = lookup_of(self.every_id)
        slots: HostArray = self.memo["lookup"].positions_of(wanted)
        words = self.removed[slots // tiles.LANES]
        lanes = (slots & tiles.LANES - 1).astype(np.uint64)
        return np.where(words >> lanes & 1, -1, slots)

    def has_any_of(self, name: str, values: Ids) -> HostArray:
        """Tell for each slot whether its tag of this name has one of these values."""
        if name not in self.tags:
            return np.zeros(len(self.serials), bool)
        return self.tags[name].has_any_of(values)

    def bits_of(self, slots: HostArray) -> HostArray:
        words = np.zeros_like(self.removed)
        bits = np.uint64(1) << (slots % tiles.LANES).astype(np.uint64)
        np.bitwise_or.at(words, slots // tiles.LANES, bits)
        return words

    def without(self, slots: HostArray) -> "Segment":
        return replace(self, removed=self.removed | self.bits_of(slots)) if len(slots) else self


def blank(centroids: HostArray, n_lists: int, width: int) -> tuple[Segment, HostArray]:
    """A segment to fill with rows of these centroids, and the row that each slot is for."""
    order = np.argsort(centroids, kind="stable")
    room = tiles.empty(len(order), width)
    starts = np.concatenate([[0], np.bincount(centroids, minlength=n_lists).cumsum()])
    scales, serials = np.zeros(len(room) * tiles.LANES, np.uint16), np.empty(len(order), np.uint32)
    return Segment(room, scales, starts, serials, None, np.zeros(len(room), np.uint64)), order


def merged(segments: Sequence[Segment]) -> Segment:
    """One segment of the rows that were not removed."""
    kept = [part.slots_except(part.removed) for part in segments]

    def joined(pick: Callable[[Segment, HostArray], HostArray]) -> HostArray:
        return np.concatenate([pick(*pair) for pair in zip(segments, kept, strict=True)])

    centroids = joined(Segment.centroids_at).astype(np.uint8)
    whole, order = blank(centroids, len(segments[0].starts) - 1, segments[0].tiles.shape[1])
    whole.scales[: len(order)] = joined(lambda part, slots: part.scales[slots])[order]
    whole.serials[:] = joined(lambda part, slots: part.serials[slots])[order]
    sources = np.repeat(np.arange(len(kept)), list(map(len, kept)))[order]
    slots = np.concatenate(kept)[order]
    for first in range(0, len(order), SLOTS_AT_ONCE):
        some = slice(first, first + SLOTS_AT_ONCE)
        rows = np.empty((len(slots[some]), whole.tiles.shape[1]), np.uint8)
        for index, part in enumerate(segments):
            part.check()
            own = sources[some] == index
            rows[own] = tiles.rows_of(part.tiles, slots[some][own])
        tiles.fill(whole.tiles, first, rows)
    tags = {name: tag[order] for name, tag in _joined_tags(segments, kept).items()}
    if all(part.ids is None for part in segments):
        return replace(whole, tags=tags)
    ids = [part.every_id[slots] for part, slots in zip(segments, kept, strict=True)]
    return replace(whole, ids=identifiers.joined(ids)[order], tags=tags)


def _joined_tags(segments: Sequence[Segment], kept: list[HostArray]) -> dict[str, Tag]:
    """Join each tag of the `kept` slots of these segments, the last of which has every tag."""
    joined = {}
    for name, newest in segments[-1].tags.items():
        kind = identifiers.type_name(newest.values)
        parts = [
            part.tags[name][slots] if name in part.tags else without_values(kind, len(slots))
            for part, slots in zip(segments, kept, strict=True)
        ]
        joined[name] = Tag.joined(parts)
    return joined
