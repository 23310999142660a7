"""Users' names on a plot: as they were typed, and clear of each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import isotonic_regression

from .._backend.space import HostArray

AS_TYPED = {"parse_math": False, "usetex": False}

_LONGEST_NAME = 32
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
_LEADER = {"arrowstyle": "-", "color": "0.4", "linewidth": 0.7, "linestyle": ":"}
_WIDEST_MARGIN = 0.3  # of the axes, for the names on one side
_CLEARANCE = 0.04  # of the axes, between those names and the tips
_AROUND = [(1, 1), (-1, 1), (1, -1), (-1, -1)]


def short(name: Any) -> str:
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) > _LONGEST_NAME:  # without the prefix that a ColumnTransformer gives
        text = text.partition("__")[2] or text
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"


def settle(ax: Any) -> None:
    """Give the axes the size that they will be drawn at, so that text can be measured on them."""
    figure = ax.get_figure(root=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def name_along_the_edges(ax: Any, tips: HostArray, names: Any) -> None:
    """Each name stands in a margin that no tip reaches, with a dotted line to its own."""
    settle(ax)
    on_right = tips[:, 0] >= 0
    texts = [_edge_name(ax, *one) for one in zip(names, tips, on_right, strict=True)]
    widths, heights = (np.array([_box(text).size for text in texts]) / ax.bbox.size).T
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
        low = min(low, tips[:, 0].min() - margins[0] * span)
        high = max(high, tips[:, 0].max() + margins[1] * span)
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
        bbox=_BACKING,
        arrowprops=_LEADER | {"relpos": (float(not right), 0.5), "shrinkB": 3},
        in_layout=False,
        **AS_TYPED,
    )


def name_points(ax: Any, points: HostArray, names: Sequence[Any]) -> None:
    """In turn, each at the first of its corners that is free. One that has none goes unnamed."""
    from matplotlib.transforms import Bbox

    settle(ax)
    taken, gap = [_box(text) for text in ax.texts], ax.figure.dpi / 72
    for x, y in (ax.transData.transform(text.xy) for text in ax.texts):  # a biplot's arrowheads
        taken.append(Bbox.from_bounds(x, y, 0, 0).padded(6 * gap))
    for point, name in zip(points, names, strict=True):
        style: dict[str, Any] = {
            "textcoords": "offset points",
            "fontsize": "x-small",
            "in_layout": False,
        }
        style |= {"bbox": _BACKING | {"alpha": 0.6, "pad": 0}, "zorder": 4}
        text = ax.annotate(short(name), point, (0, 0), **style, **AS_TYPED)
        for x, y in _AROUND:
            text.set(position=(2 * x, 2 * y), ha="left" if x > 0 else "right")
            text.set_va("bottom" if y > 0 else "top")
            box = _box(text)
            if ax.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                taken.append(box.padded(2 * gap))
                break
        else:
            text.remove()


def _box(annotation: Any) -> Any:
    """Around its text alone, without its line."""
    from matplotlib.text import Text

    annotation.get_window_extent()  # which works out where it stands
    return Text.get_window_extent(annotation)


def _apart(heights: HostArray, line: float) -> HostArray:
    """The nearest ascending heights between 0 and 1 that are at least a `line` apart."""
    steps = line * np.arange(len(heights))
    levels = isotonic_regression(heights - steps).x if len(heights) else heights
    return np.clip(levels, line / 2, 1 - line / 2 - steps.max(initial=0)) + steps
