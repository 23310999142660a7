"""Many strings in one block of bytes, which compiled loops can read without the GIL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._backend.space import HostArray

# About this many bytes are gathered at a time. Their index takes eight times as much, and still
# stays in cache.
_BYTES_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Texts:
    """A sequence of strings, none of which holds a NUL. It never changes."""

    data: bytes
    """The UTF-8 of each string, followed by a NUL."""
    starts: HostArray
    """Where each string starts in `data`, and then the length of `data`."""

    @classmethod
    def from_bytes(cls, data: bytes) -> "Texts":
        """Wrap UTF-8 bytes in which each string ends in a NUL, finding where each one starts."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1
        return cls(data, np.concatenate([[0], ends]))

    @classmethod
    def joined(cls, sequences: Sequence["Texts"]) -> "Texts":
        """Concatenate these sequences of strings into one."""
        if len(sequences) == 1:
            return sequences[0]
        offsets = np.cumsum([0, *(len(texts.data) for texts in sequences)])
        starts = [
            texts.starts[:-1] + offset for texts, offset in zip(sequences, offsets, strict=False)
        ]
        return cls(
            b"".join([texts.data for texts in sequences]), np.concatenate([*starts, offsets[-1:]])
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, positions: HostArray) -> "Texts":
        """Take the strings at these positions, which are integers from 0."""
        sources = self.starts[positions]
        sizes = self.starts[1:][positions] - sources
        starts = np.concatenate([[0], sizes.cumsum()])
        # So many strings of average length take about `_BYTES_AT_ONCE`.
        step = max(_BYTES_AT_ONCE * len(sizes) // max(starts[-1], 1), 1)
        pieces = []
        for first in range(0, len(sizes), step):
            stop = min(first + step, len(sizes))
            # A byte's index in `data` is its index in the result, plus how far its string moves.
            byte_indices = np.repeat(sources[first:stop] - starts[first:stop], sizes[first:stop])
            byte_indices += np.arange(starts[first], starts[stop])
            pieces.append(self.as_bytes.take(byte_indices).tobytes())
        return Texts(b"".join(pieces), starts)

    @property
    def as_bytes(self) -> HostArray:
        """A read-only view of `data`, as uint8."""
        return np.frombuffer(self.data, np.uint8)

    def tolist(self) -> list[str]:
        """Decode the strings into a list of Python's `str`."""
        return self.data.decode().split("\0")[:-1]
