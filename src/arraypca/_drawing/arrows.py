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


def draw(ax: Any, weights: HostArray, names: Any) -> None:
    """Draw an arrow along each row of `weights`, on one scale that suits the points on the axes."""
    room = ax.dataLim.size / 2
    tips = weights * 0.75 / (np.max(np.abs(weights) / np.where(room > 0, room, 1)) or 1)
    style = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004, "color": "0.15"}
    ax.quiver(*np.zeros_like(tips.T), *tips.T, **style)
    ax.update_datalim(tips)
    ax.autoscale_view()
    _name_along_the_edges(ax, tips, names)


def _name_along_the_edges(ax: Any, tips: HostArray, names: Any) -> None:
    """Write the arrows' names in the side margins, each with a dotted line to its tip.

    The x axis is widened until no tip or point reaches those margins.
    """
    settle(ax)
    on_right = tips[:, 0] >= 0
    texts = [_edge_name(ax, *arrow) for arrow in zip(names, tips, on_right, strict=True)]
    widths, heights = (np.array([box_of(text).size for text in texts]) / ax.bbox.size).T
    line_height = 1.3 * heights.max()
    most_on_a_side = max(on_right.sum(), (~on_right).sum())
    shrink = min(
        _WIDEST_MARGIN / (widths.max() or 1), 0.95 / (line_height * most_on_a_side or 1), 1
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
    for _ in range(20):  # repeat, as widening the plot also widens its margins
        span = high - low
        low = min(low, ax.dataLim.xmin - margins[0] * span)
        high = max(high, ax.dataLim.xmax + margins[1] * span)
    ax.set_xlim(low, high)


def _edge_name(ax: Any, name: Any, tip: HostArray, right: bool) -> Any:
    """Write one name at the right or left edge, with a line to `tip`. Give the annotation."""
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
    """Move ascending heights as little as possible, to be a `line` apart and between 0 and 1."""
    steps = line * np.arange(len(heights))
    levels = isotonic_regression(heights - steps).x if len(heights) else heights
    return np.clip(levels, line / 2, 1 - line / 2 - steps.max(initial=0)) + steps
