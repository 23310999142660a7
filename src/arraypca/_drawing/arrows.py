"""The arrows of a biplot, with their names in its margins."""

from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from .._backend.space import HostArray
from .lettering import AS_TYPED, box_of, settle, short

_LEADER = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.7, "linestyle": ":"}
_WIDEST_MARGIN = 0.3  # of the axes, for the names on one side
_CLEARANCE = 0.04  # of the axes, between those names and the points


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
    """Each name stands in a margin that no tip or point reaches, with a dotted line to its own."""
    settle(ax)
    on_right = tips[:, 0] >= 0
    texts = [_edge_name(ax, *one) for one in zip(names, tips, on_right, strict=True)]
    widths, heights = (np.array([box_of(text).size for text in texts]) / ax.bbox.size).T
    line, crowd = 1.3 * heights.max(), max(on_right.sum(), (~on_right).sum())
    shrink = min(_WIDEST_MARGIN / (widths.max() or 1), 0.95 / (line * crowd or 1), 1)
    (bottom, top), margins = ax.get_ylim(), list[float]()
    for side in map(np.flatnonzero, (~on_right, on_right)):
        side = side[np.argsort(tips[side, 1])]
        levels = _apart((tips[side, 1] - bottom) / (top - bottom), line * shrink)
        for index, level in zip(side, levels, strict=True):
            texts[index].set(y=level, fontsize=texts[index].get_fontsize() * shrink)
        margins.append(widths[side].max(initial=0) * shrink + _CLEARANCE)
    low, high = ax.get_xlim()
    for _ in range(20):  # as a wider plot has wider margins
        span = high - low
        low = min(low, ax.dataLim.xmin - margins[0] * span)
        high = max(high, ax.dataLim.xmax + margins[1] * span)
    ax.set_xlim(low, high)


def _edge_name(ax: Any, name: Any, tip: HostArray, right: bool) -> Any:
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
    """The nearest ascending heights between 0 and 1 that are at least a `line` apart."""
    steps = line * np.arange(len(heights))
    levels = isotonic_regression(heights - steps).x if len(heights) else heights
    return np.clip(levels, line / 2, 1 - line / 2 - steps.max(initial=0)) + steps
