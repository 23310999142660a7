"""Which features a plot shows, when it has no room for all."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend.space import HostArray

USUAL_COUNT = 25
"""How many features a heat map names, unless it is told otherwise."""

_LONGEST_SERIES = 400  # about a pixel for each, in a heat map of the usual height
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?)")


def heaviest(weights: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Pick `count` features, by letting the components take turns to choose their heaviest.

    `weights` is (n_features, n_components), and the heaviest feature is the one not yet picked
    whose weight has the largest magnitude. A ranking over all components would miss one that is
    spread over many features, as the first often is, since each of its weights is small.

    Returns `(features, components)`: the numbers from 0 of the picked features, and of the
    component that picked each. They are sorted by that component, and then heaviest first. If there
    are fewer than `count` features, all are picked.
    """
    sizes = np.abs(weights)
    pickers = np.arange(min(count, len(sizes))) % sizes.shape[1]
    picked = np.empty_like(pickers)
    for turn, component in enumerate(pickers):
        picked[turn] = sizes[:, component].argmax()
        sizes[picked[turn]] = -1
    order = np.argsort(pickers, kind="stable")
    return picked[order], pickers[order]


def are_drawn_whole(names: Sequence[Any]) -> bool:
    """Tell whether a heat map of the features with these `names` shows them all by default.

    It does if there are at most 25, or at most 400 whose names count up or down, as years do.
    """
    return len(names) <= USUAL_COUNT or (len(names) <= _LONGEST_SERIES and _is_series(names))


def _is_series(names: Sequence[Any]) -> bool:
    """Tell whether features' `names` differ only in numbers that always rise or always fall.

    "y2019", "y2020", "y2022" do. The steps need not be equal, but none may be zero. Several numbers
    in a name are compared from the left, and signs are not read.
    """
    pieces = [_NUMBER.split(str(name)) for name in names]
    if any(piece[::2] != pieces[0][::2] for piece in pieces):
        return False
    steps = list(pairwise([float(number) for number in piece[1::2]] for piece in pieces))
    return all(a < b for a, b in steps) or all(a > b for a, b in steps)


def how_many(shown: int, total: int) -> str:
    """Give a plot's note on how many of the `total` features are `shown`.

    It is such as "The heaviest 25 of 1,000 features", "All 4 features" or "The one feature".
    """
    if shown < total:
        return f"The heaviest {shown} of {total:,} features"
    return f"All {total} features" if total > 1 else "The one feature"
