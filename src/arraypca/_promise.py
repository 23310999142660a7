"""The accuracy that a fit promises, and the warning given when it falls short."""

import sys
import warnings
from dataclasses import dataclass
from itertools import takewhile
from traceback import walk_stack


class AccuracyWarning(UserWarning):
    """A fit could not show that its variances are as accurate as promised.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", AccuracyWarning)  # refuse such a fit
    """


@dataclass(frozen=True)
class Promise:
    """Each variance above `floor` times the first has a relative error within `tolerance`."""

    tolerance: float
    floor: float


# The promises for float64 results, for float32 results, and for float32 results on a device that
# has no float64.
DOUBLE = Promise(tolerance=1e-8, floor=1e-12)
SINGLE = Promise(tolerance=1e-4, floor=1e-10)
WITHOUT_DOUBLE = Promise(tolerance=1e-4, floor=1e-8)


def warn(message: str) -> None:
    """Give an AccuracyWarning that points at the caller's code, however deep in ours it arose."""
    frames = takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith("arraypca."),
        (frame for frame, _ in walk_stack(sys._getframe())),
    )
    warnings.warn(message, AccuracyWarning, stacklevel=len(list(frames)) + 1)
