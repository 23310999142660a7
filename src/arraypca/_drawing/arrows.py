"""The arrows of a biplot, with their names in its margins."""

from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from .._backend.space import HostArray
from .lettering import AS_TYPED, box_of, settle, short

_LEADER = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.7, "linestyle": ":"}
# The most room that the names on one side may take, as a share of the axes' width.
_WIDEST_MARGIN = 0.3
# The gap between those names and the points, as a share of the axes' width.
_CLEARANCE = 0.04
# The arrows reach at most this share of half the points' extent, to end among the points.
_REACH = 0.75
_LINE_SPACING = 1.3  # the distance between two names, over the height of the tallest
_MOST_FILLED = 0.95  # the share of the axes' height that the names on one side may take
# Widening the x axis also widens its margins, so it is repeated. The two margins take at most 0.68
# of the width, and each round multiplies the shortfall by that: 20 rounds leave under 0.05%.
_WIDENINGS = 20


def draw(ax: Any, weights: HostArray, names: Any) -> None:
    """Draw a biplot's arrows from the origin, on matplotlib axes that already have their points.

    `weights` is (n_arrows, 2): each feature's weight in the two components. All are multiplied by
    one factor, to suit the points' extent. `names` has a name for each, which is written in a side
    margin.
    """
    room = ax.dataLim.size / 2
    tips = weights * _REACH / (np.max(np.abs(weights) / np.where(room > 0, room, 1)) or 1)
    style = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004, "color": "0.15"}
    ax.quiver(*np.zeros_like(tips.T), *tips.T, **style)
    ax.update_datalim(tips)
    ax.autoscale_view()
    _name_along_the_edges(ax, tips, names)


def _name_along_the_edges(ax: Any, tips: HostArray, names: Any) -> None:
    """Write the arrows' `names` at the left and right of `ax`, each with a dotted line to its tip.

    `tips` is (n_arrows, 2), in data coordinates. A name goes on the side to which its arrow points,
    and the font shrinks if the names need more room. The x axis is widened until no tip or point
    reaches the names.
    """
    settle(ax)
    on_right = tips[:, 0] >= 0
    texts = [_edge_name(ax, *arrow) for arrow in zip(names, tips, on_right, strict=True)]
    widths, heights = (np.array([box_of(text).size for text in texts]) / ax.bbox.size).T
    line_height = _LINE_SPACING * heights.max()
    most_on_a_side = max(on_right.sum(), (~on_right).sum())
    shrink = min(
        _WIDEST_MARGIN / (widths.max() or 1), _MOST_FILLED / (line_height * most_on_a_side or 1), 1
    )
    bottom, top = ax.get_ylim()
    margins = list[float]()
    for side in map(np.flatnonzero, (~on_right, on_right)):
        side = side[np.argsort(tips[side, 1])]
        levels = _apart((tips[side, 1] - bottom) / (top - bottom), line_height * shrink)
        for index, level in zip(side, levels, strict=True):
            texts[index].set(y=level, fontsize=texts[index].get_fontsize() * shrink)
        margins.append(widths[side].max(initial=0) * shrink + _CLEARANCE)
    low, high = ax.get_xlim()
    for _ in range(_WIDENINGS):
        span = high - low
        low = min(low, ax.dataLim.xmin - margins[0] * span)
        high = max(high, ax.dataLim.xmax + margins[1] * span)
    ax.set_xlim(low, high)


def _edge_name(ax: Any, name: Any, tip: HostArray, right: bool) -> Any:
    """Write an arrow's name just inside the right edge of `ax`, or the left one if not `right`.

    A dotted line joins it to `tip`, which is (x, y) in data coordinates. Returns the matplotlib
    annotation, which is at half height until the caller moves it.
    """
    return ax.annotate(
        short(name),
        tip,
        (0.99 if right else 0.01, 0.5),
        textcoords="axes fraction",
        ha="right" if right else "left",
        va="center",
        fontsize="small",
        arrowprops=_LEADER | {"relpos": (float(not right), 0.5), "shrinkB": 3},
        in_layout=False,
        **AS_TYPED,
    )


def _apart(heights: HostArray, line: float) -> HostArray:
    """Give new heights for some names, moved as little as possible to be at least `line` apart.

    `heights` has the wanted height of each name's middle, and must ascend. They and `line` are
    shares of the axes' height. The results keep that order, and stay at least half of `line` inside
    0 and 1.
    """
    steps = line * np.arange(len(heights))
    levels = isotonic_regression(heights - steps).x if len(heights) else heights
    return np.clip(levels, line / 2, 1 - line / 2 - steps.max(initial=0)) + steps
