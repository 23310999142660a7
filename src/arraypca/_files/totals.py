"""Notice a row of totals or of means at the top or the bottom of a table. It would rule a fit."""

import re

import numpy as np

from .._backend.space import HostArray

AT_THE_BOTTOM = 4
"""How many of the last rows are looked at."""

_LABEL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|avg|all)\W*")
_FEWEST_OTHERS, _FEWEST_WITHOUT_A_LABEL = 4, 10  # rows


class Totals:
    def __init__(self, width: int) -> None:
        self._sums, self._counts = np.zeros(width), np.zeros(width)
        self._top, self._bottom = list[tuple[HostArray, str]](), list[tuple[HostArray, str]]()

    def add(self, rows: HostArray, first: list[str], last: list[list[str]]) -> None:
        """With the text of the first of these rows, and of the last few."""
        known = ~np.isnan(rows)
        with np.errstate(all="ignore"):
            self._sums += np.ones(len(rows)) @ (rows if known.all() else np.where(known, rows, 0))
        self._counts += len(rows) if known.all() else known.sum(axis=0)
        self._top = self._top or [(rows[0].copy(), _label(first))]
        self._bottom += zip(rows[-len(last) :].copy(), map(_label, last), strict=True)
        del self._bottom[:-AT_THE_BOTTOM]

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


def _label(cells: list[str]) -> str:
    return next(filter(_LABEL.fullmatch, cells), "")


def _matches(row: HostArray, expected: HostArray, tolerance: float) -> bool:
    """In most of the columns that it fills."""
    telling = np.isfinite(row) & (row != 0)
    close = np.isclose(row[telling], expected[telling], rtol=tolerance, atol=0)
    return bool(2 * close.sum() > max(telling.sum(), 2))
