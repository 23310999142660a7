"""The compiled loops that round rows to 16-bit integers, and add up their products.

Rows are taken in runs. Each column of a run gets its own step, which is the finest that lets no
sum of products overflow int32. Two rows share each 32-bit word, since one instruction multiplies
such pairs and adds them. The words are laid out in strips of a few columns, as a BLAS packs its
operands, and a tile of the result stays in registers while it goes down two strips.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from ..._backend.cpu.cache_lines import CACHE_LINE, aligned_zeros, read_only
from ..._backend.cpu.compiler import compiled, inlined, part
from ..._backend.cpu.vectors import (
    FEATURES,
    add_pair_products,
    cast,
    full,
    larger_size,
    load,
    prefetch,
    repeated,
    store,
)
from ..._backend.space import HostArray
from .int16_steps import HIGHEST, LONGEST, RUN, Shift

STRIP, _TILE_HEIGHT = (32, 8) if "+avx512vnni" in FEATURES else (16, 4)
"""A strip is two registers wide, and a tile's sums fill half of the processor's registers."""

_DITHERS = 2**14
"""How many different offsets a value can be given before it is rounded down."""

_WORDS_IN_A_LINE = CACHE_LINE // 4
_STRIP_WORDS = RUN // 2 * STRIP + _WORDS_IN_A_LINE
"""The room for a strip. Its spare line keeps the strips from all starting in one set of a cache."""

_PANEL = 2**17 // (4 * RUN // 2 * STRIP)  # the strips that fill 128 KB of the second cache
_SHORT_RUN = 32  # rows, whose float32 sums are within 8 eps
_LOST_SQUARES = RUN * float(np.finfo(np.float32).tiny)  # at most, to underflow
_FRACTION_BITS = 16


class _Sums(NamedTuple):
    """What the loops add up, in float64, for each column of each strip."""

    products: HostArray
    """The sums of products of the rounded values, in the strips on and above the diagonal."""
    values: HostArray
    squares: HostArray
    """The sums of the values and of their squares, before rounding."""
    coarsest: HostArray
    """The largest step of any run."""


class _Room(NamedTuple):
    """The buffers for one run of rows, which every run reuses."""

    words: HostArray
    """The rounded values as int32, strip after strip, with a row of words for each pair of rows."""
    squares: HostArray
    """Each column's sum of squares within the run."""
    peaks: HostArray
    """The largest size in each column, as float32."""
    gains: HostArray
    """The float32 factors that turn values into steps, with 16 bits of fraction."""
    steps: HostArray
    """The value that one integer step stands for, in each column."""


class RoundedScatter:
    """Adds up `rows.T @ rows` over blocks of float32 rows, which it rounds to 16-bit integers.

    `width` must be at least `STRIP`.
    """

    def __init__(self, width: int) -> None:
        starts = np.minimum(np.arange(0, width, STRIP), width - STRIP)
        self._columns = (starts[:, None] + np.arange(STRIP)).reshape(-1)
        size = len(self._columns)
        self._dither = np.resize(_dither(), _DITHERS + size)
        self._sums = _Sums(
            products=aligned_zeros(size, size, np.dtype(np.float64)),
            values=_zeros(size, np.float64),
            squares=_zeros(size, np.float64),
            coarsest=_zeros(size, np.float64),
        )
        self._room = _Room(
            words=_zeros(size // STRIP * _STRIP_WORDS, np.int32),
            squares=_zeros(size, np.float64),
            peaks=_zeros(size, np.float32),
            gains=_zeros(size, np.float32),
            steps=_zeros(size, np.float64),
        )
        self._width = width
        self._copy = np.empty((RUN, width), np.float32)

    def add(self, rows: HostArray, first_row: int, shift: Shift) -> None:
        """Add the products of `rows` less `shift`. The rows may have any layout in memory.

        `first_row` is the number of the first of them in the matrix, which seeds their rounding.
        """
        of_columns = shift.of_columns[self._columns]
        state = self._dither, self._room, self._sums
        if rows.flags.c_contiguous and not shift.of_rows.any():
            _add_rows(read_only(rows), of_columns, first_row, *state)
            return
        for top in range(0, len(rows), RUN):
            run = slice(top, top + RUN)
            copy = self._copy[: len(rows[run])]
            _gather(read_only(rows[run]), shift.of_rows[run], copy)
            _add_rows(read_only(copy), of_columns, first_row + top, *state)

    def value(self) -> tuple[HostArray, ...]:
        """Give the scatter, and each column's sum, sum of squares and largest step.

        Only the scatter's upper triangle is filled. This overwrites the running sums, so it must be
        called only once, at the end.
        """
        products, *vectors = self._sums
        width = self._width
        size = len(self._columns)
        last = size - STRIP
        repeats = size - width
        if repeats:  # the last strip starts with columns that the one before it has too
            for sums in (products, products.T, *vectors):
                sums[last:width] = sums[last + repeats :]
        return products[:width, :width], *(vector[:width] for vector in vectors)


@cache
def _dither() -> HostArray:
    """Make the table of random offsets for rounding, as int32 words of two 16-bit fractions.

    Each half of the words takes evenly spread values, in a random order.
    """
    random = np.random.default_rng(0)
    spacing = 2**_FRACTION_BITS // _DITHERS
    halves = [random.permutation(_DITHERS) * spacing + spacing // 2 for _ in range(2)]
    return np.column_stack(halves).astype(np.uint16).view(np.int32)[:, 0]


def _zeros(length: int, dtype: type) -> HostArray:
    """Make a vector of zeros that starts on a cache line."""
    return aligned_zeros(1, length, np.dtype(dtype))[0]


@compiled
def _add_rows(rows: Any, shift: Any, first_row: int, dither: Any, room: Any, sums: Any) -> None:
    """Add `rows - shift` to the `sums`. The rows are float32, C-ordered and a strip wide at least.

    `shift` has a value for each column of each strip. The number of the `first_row` seeds the
    choice of each row's place in the table `dither`.
    """
    height, width = rows.shape
    for top in range(0, height, RUN):
        bottom = min(top + RUN, height)
        _measure(rows, top, bottom, shift, room, sums)
        _choose_steps(room, sums)
        _round(rows, top, bottom, shift, first_row, dither, room)
        upcoming = bottom * width, min(bottom + RUN, height) * width
        _multiply(room, (bottom - top + 1) // 2, sums.products, rows, upcoming)


@inlined
def _first_column(strip: int, width: int) -> int:
    """Give a strip's first column. The last ends with the row, so may overlap the one before."""
    return min(strip * STRIP, width - STRIP)


@part
def _measure(rows: Any, top: int, bottom: int, shift: Any, room: Any, sums: Any) -> None:
    """Find the squares and the peaks of a run's columns, and add their values to the sums."""
    width = rows.shape[1]
    for at in range(len(shift)):
        room.squares[at] = 0
        room.peaks[at] = 0
    for start in range(top, bottom, _SHORT_RUN):
        for strip in range(len(shift) // STRIP):
            at, column = strip * STRIP, _first_column(strip, width)
            origin = load(shift, at, STRIP)
            peaks = load(room.peaks, at, STRIP)
            total = squares = full(STRIP, np.float32(0))
            for row in range(start, min(start + _SHORT_RUN, bottom)):
                values = load(rows, row * width + column, STRIP) - origin
                total = total + values
                squares = squares + values * values
                peaks = larger_size(peaks, values)
            store(room.peaks, at, peaks)
            _add(room.squares, at, cast(squares, np.float64))
            _add(sums.values, at, cast(total, np.float64))


@part
def _choose_steps(room: Any, sums: Any) -> None:
    """Give each column of a run its step, and add the run's squares to the sums."""
    for at in range(len(room.steps)):
        length = np.sqrt(room.squares[at] + _LOST_SQUARES)
        room.gains[at] = 2**_FRACTION_BITS / max(length / LONGEST, room.peaks[at] / HIGHEST)
        room.steps[at] = 2**_FRACTION_BITS / np.float64(room.gains[at])
        sums.squares[at] += room.squares[at]
        sums.coarsest[at] = max(sums.coarsest[at], room.steps[at])


@part
def _round(
    rows: Any, top: int, bottom: int, shift: Any, first_row: int, dither: Any, room: Any
) -> None:
    """Round a run's values up or down at random, to the words of `room`."""
    width = rows.shape[1]
    for pair in range((bottom - top + 1) // 2):
        even = top + 2 * pair
        odd = min(even + 1, bottom - 1)
        high_half = -(2**16) if odd > even else 0  # a last row by itself is paired with zeros
        place = _scrambled(first_row + even) % _DITHERS
        for strip in range(len(shift) // STRIP):
            at, column = strip * STRIP, _first_column(strip, width)
            origin = load(shift, at, STRIP)
            gains = load(room.gains, at, STRIP)
            offsets = load(dither, place + at, STRIP)
            low = cast((load(rows, even * width + column, STRIP) - origin) * gains, np.int32)
            high = cast((load(rows, odd * width + column, STRIP) - origin) * gains, np.int32)
            # With a random fraction added, the upper 16 bits of each are its rounded value.
            # A vector's `>>` shifts in zeros, whatever the sign.
            low = low + (offsets & 0xFFFF)
            high = high + (offsets >> 16)
            store(room.words, strip * _STRIP_WORDS + pair * STRIP, low >> 16 | high & high_half)


@inlined
def _scrambled(number: int) -> int:
    """Hash `number` to 31 bits that look random, by the mixing step of the generator SplitMix64."""
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(33))  # type: ignore[return-value]


@part
def _multiply(room: Any, pairs: int, products: Any, rows: Any, upcoming: Any) -> None:
    """Add the products of a run's rounded values, which fill `pairs` rows of words, to `products`.

    Meanwhile, prefetch the range of cells of `rows` that is `upcoming`, which is the next run.
    """
    strips = len(room.steps) // STRIP
    tiles = strips * (strips + 1) // 2 * (STRIP // _TILE_HEIGHT)
    fetched, end = upcoming
    lines_a_tile = (end - fetched) // _WORDS_IN_A_LINE // tiles + 1
    for first in range(0, strips, _PANEL):
        stop = min(first + _PANEL, strips)
        for left in range(stop):
            for right in range(max(first, left), stop):
                for column in range(left * STRIP, (left + 1) * STRIP, _TILE_HEIGHT):
                    for _ in range(lines_a_tile):
                        prefetch(rows, fetched)
                        fetched += _WORDS_IN_A_LINE
                    _add_tile(room, pairs, column, right, products)


@inlined
def _add_tile(room: Any, pairs: int, column: int, strip: int, products: Any) -> None:
    """Add the products of a few columns, from `column` on, with the columns of a `strip`."""
    width = len(room.steps)
    corner = column * width + strip * STRIP
    for i in range(_TILE_HEIGHT):
        for j in range(0, STRIP, CACHE_LINE // 8):
            prefetch(products, corner + i * width + j)

    left_start = column // STRIP * _STRIP_WORDS + column % STRIP
    tile = repeated(_TILE_HEIGHT, full(STRIP, np.int32(0)))
    for at in range(0, pairs * STRIP, STRIP):
        right = load(room.words, strip * _STRIP_WORDS + at, STRIP)
        for i in range(_TILE_HEIGHT):
            # An unsigned position spares numba its check for a negative one.
            left = full(STRIP, room.words[np.uint64(left_start + at + i)])
            tile = tuple_setitem(tile, i, add_pair_products(tile[i], left, right))

    steps = load(room.steps, strip * STRIP, STRIP)
    for i in range(_TILE_HEIGHT):
        scaled = cast(tile[i], np.float64) * steps * room.steps[column + i]
        _add(products, corner + i * width, scaled)


@inlined
def _add(totals: Any, at: int, vector: Any) -> None:
    """Add a strip's worth of values to `totals`, from this position on."""
    store(totals, at, load(totals, at, STRIP) + vector)


@compiled
def _gather(rows: Any, shift: Any, copy: Any) -> None:
    """Write `rows`, of any layout, to the C-ordered `copy`, less each row's entry of `shift`.

    It copies one cache line of each row at a time.
    """
    height, width = rows.shape
    for first in range(0, width, _WORDS_IN_A_LINE):
        source, target = rows[:, first : first + _WORDS_IN_A_LINE], copy[:, first:]
        for row in range(height):
            for column in range(source.shape[1]):
                target[row, column] = source[row, column] - shift[row]
