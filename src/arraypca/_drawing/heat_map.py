"""A heat map of features by components."""

from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from . import features, lettering

_LINE = 1.15  # the least distance between two names, over the size of their font
# Axes narrower than this many inches get their colour bar underneath, to leave room for the names.
_NARROW = 4


def draw(
    ax: Any, table: Any, titles: list[str], label: str, limit: float, top: int | None = None
) -> None:
    """Draw a heat map on `ax` of a DataFrame of loadings, which is features by components.

    `titles` has a title for each component. The colours run from `-limit` to `limit`, and `label`
    is written on their bar. `top` is how many features to draw, of those with the largest loadings.
    None means 25, or all of up to 400 whose names count up or down, as years do.

    If only some features are drawn, they are grouped by the component in which they are large, and
    white lines show that they are not neighbours in the table.
    """
    total = len(table)
    is_whole = top is None and features.are_drawn_whole(table.index)
    if top is None:
        top = total if is_whole else features.USUAL_COUNT
    if top < total:
        picked, pickers = features.heaviest(table.to_numpy(), top)
        table = table.iloc[picked]
        widths = np.where(np.diff(pickers) > 0, 3, 0.75)
        ax.hlines(np.arange(1, top) - 0.5, -0.5, len(titles) - 0.5, "white", linewidths=widths)
    image = ax.imshow(
        table, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    if ax.bbox.width < _NARROW * ax.figure.dpi:
        ax.figure.colorbar(image, ax=ax, label=label, location="bottom", pad=0.02, shrink=0.85)
    else:
        ax.figure.colorbar(image, ax=ax, label=label)
    lettering.note(ax, features.how_many(len(table), total))
    # At first only enough are named to give the axes their size, as each name takes time to place.
    _name_rows(ax, table.index, np.arange(min(len(table), features.USUAL_COUNT)))
    lettering.mark_components(ax, np.arange(len(titles)), titles)
    if len(table) > features.USUAL_COUNT:
        # So many are drawn whole only if their names count up or down. Only then can a row that has
        # no name be told from its neighbours.
        named = _rows_with_room(ax, len(table)) if is_whole else np.arange(len(table))
        _name_rows(ax, table.index, named)


def _name_rows(ax: Any, names: Any, rows: HostArray) -> None:
    """Label the heat map's `rows`, given by number, on the y axis. `names` has every row's name."""
    ax.set_yticks(rows, map(lettering.short, names[rows]), fontsize="small", **lettering.AS_TYPED)


def _rows_with_room(ax: Any, count: int) -> HostArray:
    """Give the numbers of the rows to name, in a heat map on `ax` that has `count` rows.

    Those are every row, or every 2nd, 5th, 10th and so on from row 0, so that their names do not
    touch. The y axis must already have a label, whose font size is used.
    """
    ticker = extra("matplotlib.ticker", "plot", "A plot")
    height = ax.bbox.height * 72 / ax.figure.dpi  # in points
    lines = max(int(height / (_LINE * ax.get_yticklabels()[0].get_fontsize())), 1)
    locator = ticker.MaxNLocator(lines, integer=True, steps=[1, 2, 5, 10])
    first, second = locator.tick_values(0, count)[:2]
    return np.arange(0, count, int(second - first))
