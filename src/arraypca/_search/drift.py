"""Notice rows that a model reconstructs much worse than it did those of its fit."""

import math
import warnings

import numpy as np

from .._backend import forks
from .._backend.space import Array, HostArray
from .._engine.datasets import Dataset, dataset
from .codes.codec import Codec

MUCH_WORSE = 1.5
"""New rows are worth a warning if their error is over this many times that of the fit's rows."""

HARMLESS = 1e-4
"""An error below this share of the rows' squared lengths is never worth a warning."""

# At least this many rows are judged together, since single rows vary too much even if they are like
# those of the fit.
_FEWEST_ROWS = 32
# At most this many rows of a batch are judged.
_MOST_ROWS = 512
# One row in this many is sampled, so that the check adds little to the time of encoding, or to a
# GPU's traffic.
_ONE_ROW_IN = 256
# A sample is made of this many runs of adjacent rows, since some files are slow to seek in.
_RUNS = 32


def complaint(
    error: float, usual: float, effect: str = "expect less recall", which: str = "these"
) -> str:
    """Write the warning for rows whose reconstruction `error` is far above the fit's `usual` one.

    `which` is put before the word "rows", and `effect` says what the user should expect.
    """
    return (
        f"{which} rows reconstruct much worse than those of the fit (error {error:.3g} "
        f"against {usual:.3g}), so {effect}. Fit on rows like them."
    )


class DriftWatch:
    """Checks a sample of each batch that is added to an index, and warns if it is coded badly.

    The rows of very small batches are kept until there are enough to judge together.
    """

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
        """Give the relative squared error of each row in a sample of about `count` of the rows."""
        sampled = _sample(rows.shape[0], min(count, _MOST_ROWS))
        return self._codec.errors(rows.take(sampled), dataset(codes).take(sampled))

    def _errors_of_enough(self, rows: Dataset, codes: Array) -> HostArray:
        """Queue a small batch. Once enough rows are queued, empty the queue and give their errors.

        Until then, the result is an empty array.
        """
        every = np.arange(rows.shape[0])
        with forks.lock_of(self):
            if len(every):
                self._waiting.append((rows.take(every), dataset(codes).take(every)))
            if sum(len(some) for some, _ in self._waiting) < _FEWEST_ROWS:
                return np.empty(0)
            queued_rows, queued_codes = zip(*self._waiting, strict=True)
            self._waiting = []
        return self._codec.errors(np.concatenate(queued_rows), np.concatenate(queued_codes))


def _doubt(errors: HostArray) -> float:
    """Give two standard errors of the mean of `errors`, so that one odd row causes no alarm."""
    return 2 * float(errors.std()) / math.sqrt(len(errors))


def _sample(n_rows: int, count: int) -> HostArray:
    """Choose about `count` row numbers, in runs spread evenly from the first row to the last."""
    if n_rows <= count:
        return np.arange(n_rows)
    length = count // _RUNS
    starts = np.arange(_RUNS) * (n_rows - length) // (_RUNS - 1)
    return (starts[:, None] + np.arange(length)).ravel()
