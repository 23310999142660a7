"""Refuse a row of totals or means at the top or bottom of a table, which would dominate a fit."""

import re
from typing import Any

import numpy as np

from ..._backend.space import HostArray

# This many last rows are checked, since a mean may stand above a deviation, a minimum and the like.
_AT_THE_BOTTOM = 10
# A row's caption is a cell, such as "Total", by which it says that it sums up the others.
_CAPTION = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|all)\W*")
# A row is compared only with at least this many others, and with more if it has no caption. Among
# fewer, a row of data is too often their sum or mean by chance.
_FEWEST_OTHERS = 4
_FEWEST_WITHOUT_A_CAPTION = 10
# These relative tolerances are judgements: wider ones refuse real data, and narrower ones miss
# totals that were rounded for printing. A caption is good evidence, so it allows for much rounding,
# and most for a mean, which has fewer digits. Without a caption the numbers must show it alone.
_TOLERANCE_OF_TOTALS = 0.02
_TOLERANCE_OF_MEANS = 0.05
_TOLERANCE_WITHOUT_A_CAPTION = 1e-4
# Totals without a caption must have a cell larger than this. In a sparse table of small counts, a
# row of ones and twos may equal the sums of the others by chance.
_SMALL_COUNT = 2


class Totals:
    """The running sums of a table's columns, with its first and last rows to compare with them."""

    def __init__(self, width: int) -> None:
        self._sums = np.zeros(width)
        self._counts = np.zeros(width)
        self._top = list[tuple[HostArray, str]]()
        """The first row, with its caption or "", once there is one."""
        self._bottom = list[tuple[HostArray, str]]()
        """The last rows so far, each with its caption or ""."""

    def add(self, rows: HostArray, texts: list[Any]) -> None:
        """Add the table's next rows to the columns' sums and counts, in which NaN is skipped.

        There must be at least one row. The table's first row and its last ten are remembered.
        `texts` are Arrow columns of text for the same rows, in which a word such as "Total" is
        looked for.
        """
        known = ~np.isnan(rows)
        with np.errstate(all="ignore"):
            self._sums += np.ones(len(rows)) @ (rows if known.all() else np.where(known, rows, 0))
        self._counts += len(rows) if known.all() else known.sum(axis=0)
        self._top = self._top or [(rows[0].copy(), _caption(texts, 0))]
        for row in range(len(rows))[-_AT_THE_BOTTOM:]:
            self._bottom.append((rows[row].copy(), _caption(texts, row)))
        del self._bottom[:-_AT_THE_BOTTOM]

    @np.errstate(all="ignore")  # a cell may be infinite
    def check(self) -> None:
        """Raise a ValueError if the first row or one of the last ten sums up the others.

        The first row is compared with all the others, and a last one with those above it. Most of
        its cells that are finite and not zero must match, and at least two.

        - A row with a word such as "Total" or "Mean" is refused if it is within 2% of the sums or
          5% of the means, of at least 4 rows.
        - Without such a word only the very last row is refused: if it is within 0.01% of the sums
          of at least 10 rows, and has a cell above 2 in size.
        """
        # Each group is a suspect row and, at the bottom, the rows below it. The rest are the data.
        groups = [self._top, *(self._bottom[start:] for start in range(len(self._bottom)))]
        for group in filter(None, groups):
            (row, caption) = group[0]
            rows = np.array([values for values, _ in group])
            sums = self._sums - np.nansum(rows, axis=0)
            counts = self._counts - np.isfinite(rows).sum(axis=0)
            if counts.max() < (_FEWEST_OTHERS if caption else _FEWEST_WITHOUT_A_CAPTION):
                continue
            which = f"the row {caption!r}" if caption else "its last row"
            tolerance = _TOLERANCE_OF_TOTALS if caption else _TOLERANCE_WITHOUT_A_CAPTION
            is_last_and_large = group is groups[-1] and (np.abs(row) > _SMALL_COUNT).any()
            if (caption or is_last_and_large) and _matches(row, sums, tolerance):
                raise ValueError(f"{which} holds the totals of the others. Delete that row")
            if caption and _matches(row, sums / np.maximum(counts, 1), _TOLERANCE_OF_MEANS):
                raise ValueError(f"{which} holds the means of the others. Delete that row")


def _caption(texts: list[Any], row: int) -> str:
    """Find a cell such as "Total" or "Mean" in row `row` of the Arrow columns `texts`, or ""."""
    cells = ((column[row].as_py() or "").strip() for column in texts)
    return next(filter(_CAPTION.fullmatch, cells), "")


def _matches(row: HostArray, expected: HostArray, tolerance: float) -> bool:
    """Tell whether a row is within a relative `tolerance` of `expected` in most of its cells.

    Only cells that are finite and not zero count, and at least two must match.
    """
    telling = np.isfinite(row) & (row != 0)
    close = np.isclose(row[telling], expected[telling], rtol=tolerance, atol=0)
    return bool(2 * close.sum() > max(telling.sum(), 2))
