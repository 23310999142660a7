"""Notice a row of totals or of means at the top or the bottom of a table. It would rule a fit."""

import re
from typing import Any

import numpy as np

from ..._backend.space import HostArray

_AT_THE_BOTTOM = 10  # rows, since a mean may stand above a deviation, a minimum and the like
_LABEL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|all)\W*")
_FEWEST_OTHERS, _FEWEST_WITHOUT_A_LABEL = 4, 10  # rows


class Totals:
    """Adds up a table's rows, and keeps the first and the last few to compare with the rest."""

    def __init__(self, width: int) -> None:
        self._sums = np.zeros(width)
        self._counts = np.zeros(width)
        self._top = list[tuple[HostArray, str]]()
        self._bottom = list[tuple[HostArray, str]]()

    def add(self, rows: HostArray, texts: list[Any]) -> None:
        """Take in some rows, with the Arrow columns of text that may label them."""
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
        """Without a label, only the last row is taken for totals, and only if it is exact."""
        groups = [self._top, *(self._bottom[start:] for start in range(len(self._bottom)))]
        for group in filter(None, groups):
            (row, label), rows = group[0], np.array([values for values, _ in group])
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
    """In most of the columns that it fills."""
    telling = np.isfinite(row) & (row != 0)
    close = np.isclose(row[telling], expected[telling], rtol=tolerance, atol=0)
    return bool(2 * close.sum() > max(telling.sum(), 2))
