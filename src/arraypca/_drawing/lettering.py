"""Words on a plot: users' names as they were typed, and the components' titles."""

from typing import Any

from .._backend.space import HostArray
from .._extras import extra

# The options that stop matplotlib from reading a name as mathematics or TeX.
AS_TYPED = {"parse_math": False, "usetex": False}

_LONGEST_NAME = 32


def short(name: Any) -> str:
    """Give a name as printable text of at most 32 characters, cutting its middle if need be."""
    text = "".join(char if char.isprintable() else " " for char in str(name))
    if len(text) > _LONGEST_NAME:  # first drop the prefix that a ColumnTransformer gives
        text = text.partition("__")[2] or text
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 11]}…{text[-10:]}"


def settle(ax: Any) -> None:
    """Give the axes the size that they will be drawn at, so that text can be measured on them."""
    figure = ax.get_figure(root=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def note(ax: Any, *notes: str | None) -> None:
    """Write these sentences above the axes, on the right."""
    ax.set_title(". ".join(filter(None, notes)), loc="right", fontsize="small")


def mark_components(
    ax: Any, places: HostArray, titles: list[str], or_numbers: bool = False
) -> None:
    """Mark the components on the x axis at `places`, with as much of their titles as fits.

    Where whole titles do not fit, `or_numbers` gives plain numbers. Otherwise the titles lose their
    shares, or are turned upright and thinned out.
    """
    settle(ax)
    room = ax.bbox.width * 72 / ax.figure.dpi / len(places)  # in points
    if room >= 48:
        ax.set_xticks(places, [title.replace(" ", "\n") for title in titles], fontsize="small")
    elif or_numbers:
        ticker = extra("matplotlib.ticker", "plot", "A plot")
        ax.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    elif room >= 24:
        ax.set_xticks(places, [title.split()[0] for title in titles], fontsize="small")
    else:
        step = int(12 // room) + 1
        ax.set_xticks(places[::step], titles[::step], fontsize="small", rotation=90)


def box_of(annotation: Any) -> Any:
    """Measure the box around an annotation's text alone, without its line, in pixels."""
    from matplotlib.text import Text

    annotation.get_window_extent()  # this call works out where the text stands
    return Text.get_window_extent(annotation)
