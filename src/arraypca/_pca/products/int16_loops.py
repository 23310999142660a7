"""The compiled loops that round rows to 16-bit integers, and add up their products.

Rows are taken in runs of `RUN`. Each column of a run gets its own step, the value that the integer
1 stands for. It is the finest that lets no sum of products overflow int32. Two rows share each
32-bit word, since one instruction multiplies such pairs and adds them.

The words are laid out in strips of `STRIP` columns, as a BLAS packs its operands. The last strip
ends at the last column, so it may repeat some of the strip before. A slot is a column's position
among the strips, with those repeats counted: 40 columns in strips of 16 fill 48 slots, with columns
0 to 31 and then 24 to 39. A tile is a piece of the result, of `_TILE_HEIGHT` by `STRIP` slots,
which stays in registers while the loop goes down two strips.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from ..._backend.cpu.cache_lines import CACHE_LINE, aligned_zeros, read_only
from ..._backend.cpu.compiler import compiled, compiled_helper, inlined
from ..._backend.cpu.vectors import (
    FEATURES,
    add_pair_products,
    cast,
    full,
    larger_magnitude,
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
"""How many different offsets a value can be given before it is rounded down.

They are evenly spread, so a rounding's bias is under a step over this number. The table
takes 64 KB, and a larger one would crowd the strips out of the cache.
"""

_WORDS_IN_A_LINE = CACHE_LINE // 4
_STRIP_WORDS = RUN // 2 * STRIP + _WORDS_IN_A_LINE
"""The words that a strip takes up.

Its spare line keeps the strips from all starting in one set of a cache.
"""

_PANEL = 2**17 // (4 * RUN // 2 * STRIP)  # the strips that fill 128 KB, and so stay in the L2 cache
_SHORT_RUN = 32  # rows, whose float32 sums are within 8 eps
# The most that underflow can take from a run's sum of squares.
_LOST_SQUARES = RUN * float(np.finfo(np.float32).tiny)
# A value is scaled to an int32 whose upper half is its whole steps, and lower half its fraction.
# So this is also the width of half a word.
_FRACTION_BITS = 16
_LOWER_HALF = 2**_FRACTION_BITS - 1
_UPPER_HALF = ~_LOWER_HALF


class _Sums(NamedTuple):
    """What the loops add up over all the runs, in float64, with an entry for each slot."""

    products: HostArray
    """The sums of products of the rounded values, in the strips on and above the diagonal."""
    values: HostArray
    """The sums of the shifted values, before rounding."""
    squares: HostArray
    """The sums of their squares, before rounding."""
    coarsest: HostArray
    """The largest step of any run."""


class _Buffers(NamedTuple):
    """The buffers for one run of rows, which every run reuses. A vector has one entry a slot."""

    words: HostArray
    """The rounded values as int32, strip after strip, with a row of words for each pair of rows."""
    squares: HostArray
    """Each column's sum of squares within the run."""
    peaks: HostArray
    """The largest absolute value in each column, as float32."""
    gains: HostArray
    """The float32 factors that turn values into steps, with 16 bits of fraction."""
    steps: HostArray
    """The value that one integer step stands for, in each column."""


class RoundedScatter:
    """Adds up `rows.T @ rows` over blocks of float32 rows, which it rounds to 16-bit integers.

    `width` must be at least `STRIP`.
    """

    def __init__(self, width: int) -> None:
        """Start sums of zero, for rows of `width` columns. That must be at least `STRIP`."""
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
        self._buffers = _Buffers(
            words=_zeros(size // STRIP * _STRIP_WORDS, np.int32),
            squares=_zeros(size, np.float64),
            peaks=_zeros(size, np.float32),
            gains=_zeros(size, np.float32),
            steps=_zeros(size, np.float64),
        )
        self._width = width
        self._copy = np.empty((RUN, width), np.float32)

    def add(self, rows: HostArray, first_row: int, shift: Shift) -> None:
        """Add the rounded products of `rows` less `shift`, and their column sums and squares.

        The rows must be float32 and `width` wide, in any layout, and are not changed. `first_row`
        is the number of the first of them in the matrix, which seeds their rounding.
        """
        of_columns = shift.of_columns[self._columns]
        state = self._dither, self._buffers, self._sums
        if rows.flags.c_contiguous and not shift.of_rows.any():
            _add_rows(read_only(rows), of_columns, first_row, *state)
            return
        for top in range(0, len(rows), RUN):
            run = slice(top, top + RUN)
            copy = self._copy[: len(rows[run])]
            _copy_shifted(read_only(rows[run]), shift.of_rows[run], copy)
            _add_rows(read_only(copy), of_columns, first_row + top, *state)

    def value(self) -> tuple[HostArray, ...]:
        """Give the scatter, and then each column's sum, sum of squares and largest step.

        All are float64, and the sums are of the values before rounding. A step is the value that
        the integer 1 stood for. Only the scatter's upper triangle is filled. This overwrites the
        running sums, so it must be called only once, at the end.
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
    """Make the table of `_DITHERS` random offsets for rounding, as int32 words of two fractions.

    Each 16-bit half of a word is a fraction of 65,536, to add to a value before it is rounded down.
    Over the table, each half takes evenly spread values, in a random order that is always the same.
    """
    random = np.random.default_rng(0)
    spacing = 2**_FRACTION_BITS // _DITHERS
    halves = [random.permutation(_DITHERS) * spacing + spacing // 2 for _ in range(2)]
    return np.column_stack(halves).astype(np.uint16).view(np.int32)[:, 0]


def _zeros(length: int, dtype: type) -> HostArray:
    """Make a vector of zeros that starts on a cache line."""
    return aligned_zeros(1, length, np.dtype(dtype))[0]


@compiled
def _add_rows(rows: Any, shift: Any, first_row: int, dither: Any, buffers: Any, sums: Any) -> None:
    """Round `rows - shift` to int16 in runs of 512 rows, and add their products to `sums`.

    `sums` is a `_Sums`, which also gets each column's sum, sum of squares and largest step: the
    value that the integer 1 stood for in a run. `buffers` is a `_Buffers` to work in. The rows are
    float32, C-ordered and at least `STRIP` wide. `first_row` is the number of the first row in the
    whole matrix, which seeds the choice of random offsets from the table `dither`.

    `shift` has a value for each column of each strip of `STRIP` columns, and the last strip ends at
    the last column. So for 40 columns in strips of 16, it is for columns 0 to 31 and then 24 to 39.
    """
    height, width = rows.shape
    for top in range(0, height, RUN):
        bottom = min(top + RUN, height)
        _measure(rows, top, bottom, shift, buffers, sums)
        _choose_steps(buffers, sums)
        _round(rows, top, bottom, shift, first_row, dither, buffers)
        upcoming = bottom * width, min(bottom + RUN, height) * width
        _multiply(buffers, (bottom - top + 1) // 2, sums.products, rows, upcoming)


@inlined
def _first_column(strip: int, width: int) -> int:
    """Give a strip's first column. The last ends with the row, so may overlap the one before."""
    return min(strip * STRIP, width - STRIP)


@compiled_helper
def _measure(rows: Any, top: int, bottom: int, shift: Any, buffers: Any, sums: Any) -> None:
    """Measure the columns of `rows[top:bottom] - shift`, before they are rounded.

    Each one's sum of squares and largest absolute value overwrite `buffers.squares` and
    `buffers.peaks`, and its sum is added to `sums.values`. Those and `shift` have an entry for each
    slot: each column of each strip of `STRIP` columns.
    """
    width = rows.shape[1]
    for at in range(len(shift)):
        buffers.squares[at] = 0
        buffers.peaks[at] = 0
    for start in range(top, bottom, _SHORT_RUN):
        for strip in range(len(shift) // STRIP):
            at, column = strip * STRIP, _first_column(strip, width)
            origin = load(shift, at, STRIP)
            peaks = load(buffers.peaks, at, STRIP)
            total = squares = full(STRIP, np.float32(0))
            for row in range(start, min(start + _SHORT_RUN, bottom)):
                values = load(rows, row * width + column, STRIP) - origin
                total = total + values
                squares = squares + values * values
                peaks = larger_magnitude(peaks, values)
            store(buffers.peaks, at, peaks)
            _add(buffers.squares, at, cast(squares, np.float64))
            _add(sums.values, at, cast(total, np.float64))


@compiled_helper
def _choose_steps(buffers: Any, sums: Any) -> None:
    """Choose each column's step for one run of rows: the value that the integer 1 will stand for.

    It is the finest that keeps the values within int16 and their sums of products within int32, as
    judged from `buffers.peaks` and `buffers.squares`. It goes to `buffers.steps`, and 2**16 over it
    to `buffers.gains`. The run's squares are added to `sums.squares`, and `sums.coarsest` keeps the
    largest step so far.
    """
    for at in range(len(buffers.steps)):
        length = np.sqrt(buffers.squares[at] + _LOST_SQUARES)
        buffers.gains[at] = 2**_FRACTION_BITS / max(length / LONGEST, buffers.peaks[at] / HIGHEST)
        buffers.steps[at] = 2**_FRACTION_BITS / np.float64(buffers.gains[at])
        sums.squares[at] += buffers.squares[at]
        sums.coarsest[at] = max(sums.coarsest[at], buffers.steps[at])


@compiled_helper
def _round(
    rows: Any, top: int, bottom: int, shift: Any, first_row: int, dither: Any, buffers: Any
) -> None:
    """Round `rows[top:bottom] - shift` up or down at random to int16, into `buffers.words`.

    The integers count each column's step, which `buffers.gains` sets. Two consecutive rows share
    each int32 word, with the first in its lower half. `shift` has an entry for each slot: each
    column of each strip of `STRIP` columns. `first_row` is the number of `rows[0]` in the whole
    matrix, which seeds the choice of random offsets from the table `dither`.
    """
    width = rows.shape[1]
    for pair in range((bottom - top + 1) // 2):
        even = top + 2 * pair
        odd = min(even + 1, bottom - 1)
        odd_mask = _UPPER_HALF if odd > even else 0  # a last row by itself is paired with zeros
        place = _scrambled(first_row + even) % _DITHERS
        for strip in range(len(shift) // STRIP):
            at, column = strip * STRIP, _first_column(strip, width)
            origin = load(shift, at, STRIP)
            gains = load(buffers.gains, at, STRIP)
            offsets = load(dither, place + at, STRIP)
            low = cast((load(rows, even * width + column, STRIP) - origin) * gains, np.int32)
            high = cast((load(rows, odd * width + column, STRIP) - origin) * gains, np.int32)
            # With a random fraction added, the upper 16 bits of each are its rounded value.
            # A vector's `>>` shifts in zeros, whatever the sign.
            low = low + (offsets & _LOWER_HALF)
            high = high + (offsets >> _FRACTION_BITS)
            words = (low >> _FRACTION_BITS) | (high & odd_mask)
            store(buffers.words, strip * _STRIP_WORDS + pair * STRIP, words)


@inlined
def _scrambled(number: int) -> int:
    """Hash `number` to 31 bits that look random, by the mixing step of the generator SplitMix64."""
    bits = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(33))  # type: ignore[return-value]


@compiled_helper
def _multiply(buffers: Any, pairs: int, products: Any, rows: Any, upcoming: Any) -> None:
    """Add `R.T @ R` to the float64 `products`, where R is the run of rounded rows in `buffers`.

    R is `pairs` pairs of int16 rows, and the products are scaled back to the values' units. Only
    the squares of `STRIP` columns that are on or above the diagonal are added. `rows` is not
    multiplied: `upcoming` is the `(start, stop)` of its flat cells that come next, which are
    prefetched meanwhile.
    """
    strips = len(buffers.steps) // STRIP
    tiles = strips * (strips + 1) // 2 * (STRIP // _TILE_HEIGHT)
    fetched, end = upcoming
    lines_a_tile = (end - fetched) // _WORDS_IN_A_LINE // tiles + 1
    # A panel of strips stays in cache, while each strip up to its end is multiplied by it.
    for panel_start in range(0, strips, _PANEL):
        panel_stop = min(panel_start + _PANEL, strips)
        for left_strip in range(panel_stop):
            for right_strip in range(max(panel_start, left_strip), panel_stop):
                for slot in range(left_strip * STRIP, (left_strip + 1) * STRIP, _TILE_HEIGHT):
                    for _ in range(lines_a_tile):
                        prefetch(rows, fetched)
                        fetched += _WORDS_IN_A_LINE
                    _add_tile(buffers, pairs, slot, right_strip, products)


@inlined
def _add_tile(buffers: Any, pairs: int, slot: int, strip: int, products: Any) -> None:
    """Add one small rectangle of `R.T @ R` to `products`, for the rounded rows R in `buffers`.

    R is `pairs` pairs of int16 rows, packed in strips of `STRIP` columns. The rectangle's rows are
    the `_TILE_HEIGHT` packed columns from number `slot` on, and its columns are those of strip
    number `strip`. It is summed exactly in int32, and then scaled to the values' units in float64.
    """
    n_slots = len(buffers.steps)
    corner = slot * n_slots + strip * STRIP
    for i in range(_TILE_HEIGHT):
        for j in range(0, STRIP, CACHE_LINE // 8):
            prefetch(products, corner + i * n_slots + j)

    left_start = slot // STRIP * _STRIP_WORDS + slot % STRIP
    tile = repeated(_TILE_HEIGHT, full(STRIP, np.int32(0)))
    for at in range(0, pairs * STRIP, STRIP):
        right = load(buffers.words, strip * _STRIP_WORDS + at, STRIP)
        for i in range(_TILE_HEIGHT):
            # An unsigned position spares numba its check for a negative one.
            left = full(STRIP, buffers.words[np.uint64(left_start + at + i)])
            tile = tuple_setitem(tile, i, add_pair_products(tile[i], left, right))

    steps = load(buffers.steps, strip * STRIP, STRIP)
    for i in range(_TILE_HEIGHT):
        scaled = cast(tile[i], np.float64) * steps * buffers.steps[slot + i]
        _add(products, corner + i * n_slots, scaled)


@inlined
def _add(totals: Any, at: int, vector: Any) -> None:
    """Add a SIMD vector of `STRIP` values to `totals`, from cell `at` of its flat form on."""
    store(totals, at, load(totals, at, STRIP) + vector)


@compiled
def _copy_shifted(rows: Any, shift: Any, copy: Any) -> None:
    """Write `rows`, of any layout, to the C-ordered `copy`, less each row's entry of `shift`.

    It copies one cache line of each row at a time.
    """
    height, width = rows.shape
    for first in range(0, width, _WORDS_IN_A_LINE):
        source, target = rows[:, first : first + _WORDS_IN_A_LINE], copy[:, first:]
        for row in range(height):
            for column in range(source.shape[1]):
                target[row, column] = source[row, column] - shift[row]
