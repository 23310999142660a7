"""Notice rows that a model reconstructs much worse than it did those of its fit."""

import math
import warnings

import numpy as np

from .._backend import forks
from .._backend.space import Array, HostArray
from .._engine.datasets import Dataset, dataset
from .codes.codec import Codec

MUCH_WORSE = 1.5
"""How many times the fit's error is worth a warning."""

HARMLESS = 1e-4
"""An error below this share of the rows' squared lengths is never worth a warning."""

_FEWEST_ROWS = 32  # that are judged together. Single rows of the fit's own kind vary too much
_MOST_ROWS = 512
_ONE_ROW_IN = 256  # so that the check takes little of the time of encoding, or of a GPU's traffic
_RUNS = 32  # of adjacent rows in a sample, since some files are slow to seek in


def complaint(
    error: float, usual: float, effect: str = "expect less recall", which: str = "these"
) -> str:
    """Word the warning for rows with this error, when the fit's had the `usual` one."""
    return (
        f"{which} rows reconstruct much worse than those of the fit (error {error:.3g} "
        f"against {usual:.3g}), so {effect}. Fit on rows like them."
    )


class DriftWatch:
    """Judges a sample of each batch of new rows. A few rows wait until more have come."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._waiting = list[tuple[HostArray, HostArray]]()

    def observe(self, rows: Dataset, codes: Array) -> None:
        """Warn whoever called `Index.add` if recent rows reconstruct much worse than usual."""
        n_rows = rows.shape[0]
        if n_rows < _FEWEST_ROWS:
            errors = self._errors_of_enough(rows, codes)
        else:
            errors = self._errors(rows, codes, max(n_rows // _ONE_ROW_IN, _FEWEST_ROWS))
        if not len(errors):
            return
        limit = max(MUCH_WORSE * self._codec.error, HARMLESS)
        if abs(errors.mean() - limit) < _doubt(errors) and len(errors) < min(n_rows, _MOST_ROWS):
            errors = self._errors(rows, codes, _MOST_ROWS)
        if errors.mean() - _doubt(errors) > limit:
            which = "these" if n_rows >= _FEWEST_ROWS else f"the last {len(errors)}"
            message = complaint(errors.mean(), self._codec.error, which=which)
            warnings.warn(f"Drift: {message}", stacklevel=4)

    def _errors(self, rows: Dataset, codes: Array, count: int) -> HostArray:
        """Give the errors of about so many of these rows."""
        sampled = _sample(rows.shape[0], min(count, _MOST_ROWS))
        return self._codec.errors(rows.take(sampled), dataset(codes).take(sampled))

    def _errors_of_enough(self, rows: Dataset, codes: Array) -> HostArray:
        """Put a few rows with those that wait. Give the errors of all once there are enough."""
        every = np.arange(rows.shape[0])
        with forks.lock_of(self):
            if len(every):
                self._waiting.append((rows.take(every), dataset(codes).take(every)))
            if sum(len(some) for some, _ in self._waiting) < _FEWEST_ROWS:
                return np.empty(0)
            their_rows, their_codes = zip(*self._waiting, strict=True)
            self._waiting = []
        return self._codec.errors(np.concatenate(their_rows), np.concatenate(their_codes))


def _doubt(errors: HostArray) -> float:
    """Give two standard errors of the mean, so that one odd row is no cause for alarm."""
    return 2 * float(errors.std()) / math.sqrt(len(errors))


def _sample(n_rows: int, count: int) -> HostArray:
    """Choose runs of rows, about `count` in all, evenly spread from the first row to the last."""
    if n_rows <= count:
        return np.arange(n_rows)
    length = count // _RUNS
    starts = np.arange(_RUNS) * (n_rows - length) // (_RUNS - 1)
    return (starts[:, None] + np.arange(length)).ravel()
