"""Notice rows that a model reconstructs much worse than it did those of its fit."""

import math
import warnings

import numpy as np

from .._backend import forks
from .._backend.space import Array, HostArray
from .._data import Dataset, dataset
from .codec import Codec

MUCH_WORSE = 1.5
"""How many times the fit's error is worth a warning."""

HARMLESS = 1e-4
"""An error below this share of the rows' squared lengths is never worth a warning."""

_FEWEST_ROWS = 32  # that are judged together. Single rows of the fit's own kind vary too much
_MOST_ROWS = 512
_ONE_ROW_IN = 64  # so that the check takes a few per cent of the time of encoding
_RUNS = 16  # of adjacent rows in a sample, since some files are slow to seek in


def complaint(error: float, usual: float, effect: str = "expect less recall") -> str:
    """Word the warning for rows with this error, when the fit's had the `usual` one."""
    return (
        f"these rows reconstruct much worse than those of the fit (error {error:.3g} against "
        f"{usual:.3g}), so {effect}. Fit on rows like them."
    )


class DriftWatch:
    """Judges a sample of each batch of new rows. A few rows wait until more have come."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._waiting = list[tuple[HostArray, HostArray]]()

    def observe(self, rows: Dataset, codes: Array) -> None:
        """Warn the caller's caller if these codes stand for their rows much worse than usual."""
        sampled = _sample(rows.shape[0])
        if not len(sampled):
            return
        with forks.lock_of(self):
            self._waiting.append((rows.take(sampled), dataset(codes).take(sampled)))
            if sum(len(some) for some, _ in self._waiting) < _FEWEST_ROWS:
                return
            their_rows, their_codes = zip(*self._waiting, strict=True)
            self._waiting = []
        errors = self._codec.errors(np.concatenate(their_rows), np.concatenate(their_codes))
        # Two standard errors come off the mean, so that one odd row is no cause for alarm.
        surely = errors.mean() - 2 * errors.std() / math.sqrt(len(errors))
        if surely > max(MUCH_WORSE * self._codec.error, HARMLESS):
            warnings.warn("Drift: " + complaint(errors.mean(), self._codec.error), stacklevel=4)


def _sample(n_rows: int) -> HostArray:
    """Choose some runs of rows, evenly spread from the first row to the last."""
    count = min(max(n_rows // _ONE_ROW_IN, _FEWEST_ROWS), _MOST_ROWS)
    if n_rows <= count:
        return np.arange(n_rows)
    length = count // _RUNS
    starts = np.arange(_RUNS) * (n_rows - length) // (_RUNS - 1)
    return (starts[:, None] + np.arange(length)).ravel()
