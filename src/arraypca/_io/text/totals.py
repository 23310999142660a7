"""Refuse a row of totals or means at the top or bottom of a table, which would dominate a fit."""

import re
from typing import Any

import numpy as np

from ..._backend.space import HostArray

# This many last rows are checked, since a mean may stand above a deviation, a minimum and the like.
_AT_THE_BOTTOM = 10
_LABEL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|all)\W*")
# A row is compared only with at least this many others, and with more if it has no label.
_FEWEST_OTHERS = 4
_FEWEST_WITHOUT_A_LABEL = 10


class Totals:
    """The running sums of a table's columns, with its first and last rows to compare with them."""

    def __init__(self, width: int) -> None:
        self._sums = np.zeros(width)
        self._counts = np.zeros(width)
        self._top = list[tuple[HostArray, str]]()
        self._bottom = list[tuple[HostArray, str]]()

    def add(self, rows: HostArray, texts: list[Any]) -> None:
        """Add some rows to the sums. `texts` are Arrow columns of text that may label the rows."""
        known = ~np.isnan(rows)
        with np.errstate(all="ignore"):
            self._sums += np.ones(len(rows)) @ (rows if known.all() else np.where(known, rows, 0))
        self._counts += len(rows) if known.all() else known.sum(axis=0)
        self._top = self._top or [(rows[0].copy(), _label(texts, 0))]
        for row in range(len(rows))[-_AT_THE_BOTTOM:]:
            self._bottom.append((rows[row].copy(), _label(texts, row)))
        del self._bottom[:-_AT_THE_BOTTOM]

    @np.errstate(all="ignore")  # a cell may be infinite
    def check(self) -> None:
        """Refuse the table if its first row or one of its last holds the others' totals or means.

        A row needs a label such as "Total" for that. Without one, only the last row is taken for
        totals, and only if it is exact.
        """
        groups = [self._top, *(self._bottom[start:] for start in range(len(self._bottom)))]
        for group in filter(None, groups):
            (row, label) = group[0]
            rows = np.array([values for values, _ in group])
            sums = self._sums - np.nansum(rows, axis=0)
            counts = self._counts - np.isfinite(rows).sum(axis=0)
            if counts.max() < (_FEWEST_OTHERS if label else _FEWEST_WITHOUT_A_LABEL):
                continue
            which = f"the row {label!r}" if label else "its last row"
            if _matches(row, sums, 0.02 if label else 1e-4) and (
                label or (group is groups[-1] and np.nanmax(np.abs(row)) > 2)
            ):
                raise ValueError(f"{which} holds the totals of the others. Delete that row")
            if label and _matches(row, sums / np.maximum(counts, 1), 0.05):
                raise ValueError(f"{which} holds the means of the others. Delete that row")


def _label(texts: list[Any], row: int) -> str:
    """Find the word, such as Total, by which a row says that it sums up the others."""
    cells = ((column[row].as_py() or "").strip() for column in texts)
    return next(filter(_LABEL.fullmatch, cells), "")


def _matches(row: HostArray, expected: HostArray, tolerance: float) -> bool:
    """Tell whether a row is within a relative `tolerance` of `expected` in most of its cells.

    Only cells that are finite and not zero count, and at least two must match.
    """
    telling = np.isfinite(row) & (row != 0)
    close = np.isclose(row[telling], expected[telling], rtol=tolerance, atol=0)
    return bool(2 * close.sum() > max(telling.sum(), 2))
