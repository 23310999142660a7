"""Words on a plot: users' names as they were typed, and the components' titles."""

from typing import Any

from .._backend.space import HostArray
from .._extras import extra

# The options that stop matplotlib from reading a name as mathematics or TeX.
AS_TYPED = {"parse_math": False, "usetex": False}

_LONGEST_NAME = 32  # characters. Longer names would take the room of the plot itself.

# The room that a component's title needs along the x axis, in typographic points. A character of
# the "small" font is about 5 wide and 8.3 high, and each title needs a gap beside it.
_ROOM_FOR_TITLE = 48  # for "(92.5%)" under its name
_ROOM_FOR_NAME = 24  # for "PC12"
_ROOM_UPRIGHT = 12  # for one line that is turned on its side


def short(name: Any) -> str:
    """Give a name as printable text of at most 32 characters, to be written on a plot.

    An unprintable character becomes a space. A name that is too long loses any prefix up to "__",
    as a ColumnTransformer adds, and then if need be has "…" in place of its middle.
    """
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) > _LONGEST_NAME:  # first drop the prefix that a ColumnTransformer gives
        text = text.partition("__")[2] or text
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"


def settle(ax: Any) -> None:
    """Lay out the figure of `ax` now, so that the axes have the size that they will be drawn at.

    Text can then be measured against them. This does nothing if the figure has no layout engine.
    """
    figure = ax.get_figure(root=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def note(ax: Any, *notes: str | None) -> None:
    """Write these `notes` above `ax` on the right, joined by full stops. A None is skipped."""
    ax.set_title(". ".join(filter(None, notes)), loc="right", fontsize="small")


def mark_components(
    ax: Any, positions: HostArray, titles: list[str], or_numbers: bool = False
) -> None:
    """Label the x axis of `ax` with the components' titles, or with as much of them as fits.

    `positions` has each component's x, in data coordinates. Each of `titles` is a name, a space and
    a share of the variance, as in "PC1 (92.5%)", and is written on two lines if there is room. If
    there is not and `or_numbers` is True, the axis gets ordinary ticks at whole numbers. Otherwise
    only the names are written, or with less room still the whole titles are turned upright, and
    some are skipped if they would touch.
    """
    settle(ax)
    room = ax.bbox.width * 72 / ax.figure.dpi / len(positions)  # in points
    if room >= _ROOM_FOR_TITLE:
        ax.set_xticks(positions, [title.replace(" ", "\n") for title in titles], fontsize="small")
    elif or_numbers:
        ticker = extra("matplotlib.ticker", "plot", "A plot")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    elif room >= _ROOM_FOR_NAME:
        ax.set_xticks(positions, [title.split()[0] for title in titles], fontsize="small")
    else:
        step = int(_ROOM_UPRIGHT // room) + 1
        ax.set_xticks(positions[::step], titles[::step], fontsize="small", rotation=90)


def box_of(annotation: Any) -> Any:
    """Give the Bbox, in pixels, around the text of a matplotlib annotation, without its line."""
    from matplotlib.text import Text

    annotation.get_window_extent()  # this call works out where the text stands
    return Text.get_window_extent(annotation)
