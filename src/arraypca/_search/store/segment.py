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


def _check_nothing() -> None:
    """Stand in for `Segment.check` where the tiles are in memory, and so cannot change."""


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
    check: Callable[[], object] = _check_nothing
    """A function that raises if the tiles are mapped from a file that has since changed."""
    tags: Mapping[str, Tag] = field(default_factory=dict)
    """The tags by name, each with an entry for every slot. A tag is absent if the index gained it
    after all of this segment's rows were added."""
    memo: Memo[Any, Any] = field(default_factory=Memo, repr=False)
    """A cache of what is derived from the segment, such as the lookup of its ids."""

    def __len__(self) -> int:
        return len(self.serials) - int(np.bitwise_count(self.removed).sum())

    def __getstate__(self) -> dict[str, Any]:
        self.check()
        return vars(self) | {"check": tuple}  # this does nothing too, and any release unpickles it

    @property
    def every_id(self) -> Ids:
        """The id of each slot, also if its row was removed."""
        return self.serials if self.ids is None else self.ids

    def slots_except(self, excluded: HostArray) -> HostArray:
        """List, ascending, the slots whose bits are clear in `excluded`, a uint64 for each tile."""
        return np.flatnonzero(~tiles.as_flags(excluded, len(self.serials)))

    def centroids_at(self, slots: HostArray) -> HostArray:
        """Give the number of the centroid in whose list each of these slots lies."""
        return self.starts.searchsorted(slots, side="right") - 1

    def slots_of(self, wanted: Ids) -> HostArray:
        """Give the slot of each `wanted` id's row, or -1 if that row is not here or was removed.

        The first call builds a lookup of the segment's ids, which later calls use again.
        """
        if "lookup" not in self.memo:
            self.memo["lookup"] = lookup_of(self.every_id)
        slots: HostArray = self.memo["lookup"].positions_of(wanted)
        # A slot of -1 reads the last bit of the mask, and stays -1 whatever that is.
        words = self.removed[slots // tiles.LANES]
        lanes = (slots & (tiles.LANES - 1)).astype(np.uint64)
        return np.where((words >> lanes) & 1, -1, slots)

    def has_any_of(self, name: str, values: Ids) -> HostArray:
        """Give a boolean for each slot: whether its row's tag `name` has one of these values.

        Removed rows are judged like the others. All are False if the segment lacks the tag.
        """
        if name not in self.tags:
            return np.zeros(len(self.serials), bool)
        return self.tags[name].has_any_of(values)

    def bits_of(self, slots: HostArray) -> HostArray:
        """Make a mask with a uint64 for each tile, in which only these slots' bits are set.

        Slot s is bit `s % 64` of element `s // 64`, as in `removed`.
        """
        words = np.zeros_like(self.removed)
        bits = np.uint64(1) << (slots % tiles.LANES).astype(np.uint64)
        np.bitwise_or.at(words, slots // tiles.LANES, bits)
        return words

    def without(self, slots: HostArray) -> "Segment":
        """Give a segment that shares this one's arrays, but has these slots marked as removed."""
        return replace(self, removed=self.removed | self.bits_of(slots)) if len(slots) else self


def blank(centroids: HostArray, n_lists: int, width: int) -> tuple[Segment, HostArray]:
    """Allocate a segment for some rows, and give it with `order`: slot s is for row `order[s]`.

    `centroids` has the number of each row's centroid, by which the rows are sorted stably.
    `n_lists` is the number of centroids, and `width` the bytes of a code. The segment has no ids,
    tags or removed rows. The caller must fill in its tiles, scales and serials.
    """
    order = np.argsort(centroids, kind="stable")
    empty_tiles = tiles.empty(len(order), width)
    starts = np.concatenate([[0], np.bincount(centroids, minlength=n_lists).cumsum()])
    scales = np.zeros(len(empty_tiles) * tiles.LANES, np.uint16)
    serials = np.empty(len(order), np.uint32)
    removed = np.zeros(len(empty_tiles), np.uint64)
    return Segment(empty_tiles, scales, starts, serials, None, removed), order


def merged(segments: Sequence[Segment]) -> Segment:
    """Copy the rows of these segments, oldest first, into one new segment, without removed rows.

    The rows are sorted by centroid again, so their slots change. They keep their serials, ids and
    tags.
    """
    kept = [segment.slots_except(segment.removed) for segment in segments]

    def joined(pick: Callable[[Segment, HostArray], HostArray]) -> HostArray:
        """Concatenate `pick(segment, slots)` over the segments, for their kept slots."""
        return np.concatenate([pick(*pair) for pair in zip(segments, kept, strict=True)])

    centroids = joined(Segment.centroids_at).astype(np.uint8)
    whole, order = blank(centroids, len(segments[0].starts) - 1, segments[0].tiles.shape[1])
    whole.scales[: len(order)] = joined(lambda segment, slots: segment.scales[slots])[order]
    whole.serials[:] = joined(lambda segment, slots: segment.serials[slots])[order]
    # For each new slot: which of the segments its row comes from, and its slot there.
    sources = np.repeat(np.arange(len(kept)), list(map(len, kept)))[order]
    slots = np.concatenate(kept)[order]
    for first in range(0, len(order), SLOTS_AT_ONCE):
        batch = slice(first, first + SLOTS_AT_ONCE)
        rows = np.empty((len(slots[batch]), whole.tiles.shape[1]), np.uint8)
        for index, segment in enumerate(segments):
            segment.check()
            from_segment = sources[batch] == index
            rows[from_segment] = tiles.rows_of(segment.tiles, slots[batch][from_segment])
        tiles.fill(whole.tiles, first, rows)
    tags = {name: tag[order] for name, tag in _joined_tags(segments, kept).items()}
    if all(segment.ids is None for segment in segments):
        return replace(whole, tags=tags)
    ids = [segment.every_id[slots] for segment, slots in zip(segments, kept, strict=True)]
    return replace(whole, ids=identifiers.joined(ids)[order], tags=tags)


def _joined_tags(segments: Sequence[Segment], kept: list[HostArray]) -> dict[str, Tag]:
    """Concatenate each tag over these segments, and give the joined tags by name.

    `kept[i]` lists the slots to take from `segments[i]`. The last segment has every tag. The rows
    of an older segment that lacks one get no value.
    """
    joined = {}
    for name, newest in segments[-1].tags.items():
        id_type = identifiers.id_type_of(newest.values)
        tags = [
            segment.tags[name][slots]
            if name in segment.tags
            else without_values(id_type, len(slots))
            for segment, slots in zip(segments, kept, strict=True)
        ]
        joined[name] = Tag.joined(tags)
    return joined
