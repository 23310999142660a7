"""A segment: some rows of an index, sorted by their nearest centroid. It never changes.

A row's *slot* is its position in the segment, and its *serial* is how many rows were added to the
index before it. The rows of one centroid have adjacent slots, and are called its *list*. A *tile*
holds the codes of 64 adjacent slots, laid out for the scan.
"""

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
"""How many rows are rearranged at a time: few enough to stay in cache."""


@dataclass(frozen=True)
class Segment:
    """The codes, ids and tags of some rows of an index. A row's position here is its slot.

    The length of a segment counts only the rows that were not removed.
    """

    tiles: HostArray
    """The codes, as uint8 of shape (tiles, bytes of a code, 64). See `scan/tiles.py`."""
    scales: HostArray
    """For each slot, 2^14 over the length of its centroid plus its residual, as uint16, or 0 for
    codes in layers. The array is padded to whole tiles. See `scan_tables`."""
    starts: HostArray
    """The first slot of each centroid's list, and then the number of slots."""
    serials: HostArray
    """For each slot, how many rows had been added to the index before its row."""
    ids: Ids | None
    """The id of each slot, or None if the serials are the ids."""
    removed: HostArray
    """One bit for each slot, which is set if its row was removed. Each tile has one uint64."""
    check: Callable[[], object] = tuple
    """A function that raises if the tiles are mapped from a file that has since changed. The
    default, `tuple`, does nothing."""
    tags: Mapping[str, Tag] = field(default_factory=dict)
    """The tags by name, each with an entry for every slot. A tag is absent if the index gained it
    after all of this segment's rows were added."""
    memo: Memo[Any, Any] = field(default_factory=Memo, repr=False)
    """A cache of what is derived from the segment, such as the lookup of its ids."""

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
        """List, in order, the slots whose bits are not set in the bit mask `excluded`."""
        return np.flatnonzero(~tiles.as_flags(excluded, len(self.serials)))

    def centroids_at(self, slots: HostArray) -> HostArray:
        """Give the number of the centroid in whose list each of these slots lies."""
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
        """Make a bit mask, shaped like `removed`, in which only these slots' bits are set."""
        words = np.zeros_like(self.removed)
        bits = np.uint64(1) << (slots % tiles.LANES).astype(np.uint64)
        np.bitwise_or.at(words, slots // tiles.LANES, bits)
        return words

    def without(self, slots: HostArray) -> "Segment":
        """Give a segment that shares this one's arrays, but has these slots marked as removed."""
        return replace(self, removed=self.removed | self.bits_of(slots)) if len(slots) else self


def blank(centroids: HostArray, n_lists: int, width: int) -> tuple[Segment, HostArray]:
    """Allocate a segment for rows with these centroid numbers, and give it with the rows' order.

    Slot s is for row `order[s]`. `n_lists` is the number of centroids, and `width` the bytes of a
    code. The caller must fill in the tiles, the scales and the serials.
    """
    order = np.argsort(centroids, kind="stable")
    empty_tiles = tiles.empty(len(order), width)
    starts = np.concatenate([[0], np.bincount(centroids, minlength=n_lists).cumsum()])
    scales = np.zeros(len(empty_tiles) * tiles.LANES, np.uint16)
    serials = np.empty(len(order), np.uint32)
    return Segment(
        empty_tiles, scales, starts, serials, None, np.zeros(len(empty_tiles), np.uint64)
    ), order


def merged(segments: Sequence[Segment]) -> Segment:
    """Copy the rows of these segments into one new segment, leaving out the removed rows."""
    kept = [part.slots_except(part.removed) for part in segments]

    def joined(pick: Callable[[Segment, HostArray], HostArray]) -> HostArray:
        """Concatenate `pick(segment, slots)` over the segments, for their kept slots."""
        return np.concatenate([pick(*pair) for pair in zip(segments, kept, strict=True)])

    centroids = joined(Segment.centroids_at).astype(np.uint8)
    whole, order = blank(centroids, len(segments[0].starts) - 1, segments[0].tiles.shape[1])
    whole.scales[: len(order)] = joined(lambda part, slots: part.scales[slots])[order]
    whole.serials[:] = joined(lambda part, slots: part.serials[slots])[order]
    sources = np.repeat(np.arange(len(kept)), list(map(len, kept)))[order]
    slots = np.concatenate(kept)[order]
    for first in range(0, len(order), SLOTS_AT_ONCE):
        batch = slice(first, first + SLOTS_AT_ONCE)
        rows = np.empty((len(slots[batch]), whole.tiles.shape[1]), np.uint8)
        for index, part in enumerate(segments):
            part.check()
            from_part = sources[batch] == index
            rows[from_part] = tiles.rows_of(part.tiles, slots[batch][from_part])
        tiles.fill(whole.tiles, first, rows)
    tags = {name: tag[order] for name, tag in _joined_tags(segments, kept).items()}
    if all(part.ids is None for part in segments):
        return replace(whole, tags=tags)
    ids = [part.every_id[slots] for part, slots in zip(segments, kept, strict=True)]
    return replace(whole, ids=identifiers.joined(ids)[order], tags=tags)


def _joined_tags(segments: Sequence[Segment], kept: list[HostArray]) -> dict[str, Tag]:
    """Concatenate each tag over the `kept` slots of these segments, and give the tags by name.

    The last segment has every tag. The rows of an older segment that lacks one get no value.
    """
    joined = {}
    for name, newest in segments[-1].tags.items():
        kind = identifiers.type_name(newest.values)
        parts = [
            part.tags[name][slots] if name in part.tags else without_values(kind, len(slots))
            for part, slots in zip(segments, kept, strict=True)
        ]
        joined[name] = Tag.joined(parts)
    return joined
