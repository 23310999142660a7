"""Notice rows that a model reconstructs much worse than it did those of its fit."""

import math
import warnings

import numpy as np

from .._backend import forks
from .._backend.space import Array, HostArray
from .._engine.datasets import Dataset, dataset
from .codes.codec import Codec

MUCH_WORSE = 1.5
"""New rows are worth a warning if their error is over this many times that of the fit's rows.

The value is a judgement. The fit's own error is an estimate from a sample, so a ratio near 1 would
warn of rows that are just like those. A much larger one would let recall fall in silence.
"""

HARMLESS = 1e-4
"""An error below this share of the rows' squared lengths is never worth a warning.

Such a row is off by under 1% of its length. Without this floor, a fit that is nearly exact would
make any rounding look much worse.
"""

# At least this many rows are judged together, since single rows vary too much even if they are like
# those of the fit.
_FEWEST_ROWS = 32
# At most this many rows of a batch are judged, which bounds the time spent decoding. Their mean is
# four times as precise as that of the fewest.
_MOST_ROWS = 512
# One row in this many is sampled, so that the check adds little to the time of encoding, or to a
# GPU's traffic.
_ONE_ROW_IN = 256
# A sample is made of this many runs of adjacent rows, since some files are slow to seek in.
_RUNS = 32


def complaint(
    error: float, usual: float, effect: str = "expect less recall", which: str = "these"
) -> str:
    """Write the text of a warning that some rows reconstruct much worse than those of the fit.

    `error` is those rows' mean relative squared error, and `usual` is that of the fit's rows. The
    text reads "{which} rows reconstruct much worse ..., so {effect}. Fit on rows like them."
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
        # The rows and the codes of each small batch that has not been judged yet.
        self._waiting = list[tuple[HostArray, HostArray]]()

    def observe(self, rows: Dataset, codes: Array) -> None:
        """Warn whoever called `Index.add` if these `rows` are much too far from their `codes`.

        A row's error is its squared distance from its decoded code, over its squared length. The
        warning comes if a sample's mean error, less two standard errors, is over both `MUCH_WORSE`
        (1.5) times the fit's error and the floor `HARMLESS`. Batches of under 32 rows are queued,
        and judged together once the queue has 32.
        """
        n_rows = rows.shape[0]
        if n_rows < _FEWEST_ROWS:
            errors = self._errors_once_queue_fills(rows, codes)
        else:
            errors = self._errors_of_sample(rows, codes, max(n_rows // _ONE_ROW_IN, _FEWEST_ROWS))
        if not len(errors):
            return
        limit = max(MUCH_WORSE * self._codec.error, HARMLESS)
        is_too_close_to_tell = abs(errors.mean() - limit) < _margin_of_error(errors)
        if is_too_close_to_tell and len(errors) < min(n_rows, _MOST_ROWS):
            errors = self._errors_of_sample(rows, codes, _MOST_ROWS)
        if errors.mean() - _margin_of_error(errors) > limit:
            which = "these" if n_rows >= _FEWEST_ROWS else f"the last {len(errors)}"
            message = complaint(errors.mean(), self._codec.error, which=which)
            warnings.warn(f"Drift: {message}", stacklevel=4)

    def _errors_of_sample(self, rows: Dataset, codes: Array, count: int) -> HostArray:
        """Give the reconstruction errors of about `count` of the `rows`, and at most `_MOST_ROWS`.

        `codes` has a code for every row. A row's error is its squared distance from its decoded
        code, over its squared length.
        """
        sampled = _sample(rows.shape[0], min(count, _MOST_ROWS))
        return self._codec.errors(rows.take(sampled), dataset(codes).take(sampled))

    def _errors_once_queue_fills(self, rows: Dataset, codes: Array) -> HostArray:
        """Queue a few rows with their codes, and give all the queue's errors once it is full.

        With `_FEWEST_ROWS` (32) rows or more, the queue is emptied. The result then has each queued
        row's squared distance from its decoded code, over its squared length. Until then it is an
        empty array.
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


def _margin_of_error(errors: HostArray) -> float:
    """Give two standard errors of the mean of `errors`, so that one odd row causes no alarm."""
    return 2 * float(errors.std()) / math.sqrt(len(errors))


def _sample(n_rows: int, count: int) -> HostArray:
    """Choose at most `count` of the numbers below `n_rows`, ascending, or all if they are no more.

    They are in `_RUNS` (32) equally long runs of adjacent numbers, spread evenly from the first to
    the last. `count` must be at least `_RUNS`.
    """
    if n_rows <= count:
        return np.arange(n_rows)
    length = count // _RUNS
    starts = np.arange(_RUNS) * (n_rows - length) // (_RUNS - 1)
    return (starts[:, None] + np.arange(length)).ravel()
