"""The rows' colours: one for each group, or a scale for numbers, with grey for the blanks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .lettering import AS_TYPED, short

# The number of colours in `_palette`.
MOST_GROUPS = 20
BLANK_GREY = "#c4c4c4"
_OTHERS_GREY = "#6b6b6b"


@dataclass(frozen=True)
class Groups:
    """A colour for each group of rows. The rarest groups may share one."""

    colour_indices: HostArray
    """Each row's index in `names` and `colours`."""
    names: list[str]
    """The legend's text for each colour."""
    colours: list[str]
    n_coloured: int
    """How many colours stand for one group each. Any others are grey: rare groups, then blanks."""

    @property
    def is_grey(self) -> HostArray:
        """Whether each row lacks a colour of its own."""
        return self.colour_indices >= self.n_coloured

    def paint(self, rows: HostArray) -> dict[str, Any]:
        """Give the keywords of `Axes.scatter` that colour some points by their groups.

        `rows` has the row numbers of those points, in the order in which they are drawn.
        """
        if len(self.colours) == 1:  # a single colour is drawn several times faster
            return {"color": self.colours[0]}
        return {"c": _matplotlib().colors.to_rgba_array(self.colours)[self.colour_indices[rows]]}

    def add_legend(self, ax: Any, title: str) -> None:
        """Put a legend with this `title` to the right of `ax`, with each colour and its name."""
        legend = ax.legend(
            [ax.scatter([], [], color=colour) for colour in self.colours],
            ["-"] * len(self.names),
            title="-",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            fontsize="small",
        )
        texts = [legend.get_title(), *legend.get_texts()]
        for text, name in zip(texts, [title, *self.names], strict=True):
            # The names are set last, as `legend` hides any that starts with an underscore.
            text.set(text=short(name), **AS_TYPED)


@dataclass(frozen=True)
class Scale:
    """A colour for each row's number, from the least to the greatest. NaN is a blank."""

    values: HostArray
    """Each row's number."""

    @property
    def is_grey(self) -> HostArray:
        """Whether each row is blank."""
        return ~np.isfinite(self.values)

    @property
    def colour_indices(self) -> HostArray:
        """0 for each row that has a number, and 1 for each blank."""
        return self.is_grey.astype(int)

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest number."""
        numbers = self.values[~self.is_grey]
        return numbers.min(), numbers.max()

    @property
    def colours(self) -> list[str]:
        """Evenly spaced colours from one end to the other, enough to draw the scale with."""
        return list(map(_matplotlib().colors.to_hex, _colour_map()(np.linspace(0, 1, 9))))

    def paint(self, rows: HostArray) -> dict[str, Any]:
        """Give the keywords of `Axes.scatter` that colour some points by their values.

        `rows` has the row numbers of those points, in the order in which they are drawn. The scale
        spans the values of all the rows.
        """
        norm = _matplotlib().colors.Normalize(*self.ends)
        return {"c": self.values[rows], "cmap": _colour_map(), "norm": norm, "plotnonfinite": True}

    def add_legend(self, ax: Any, title: str) -> None:
        """Put a colour bar with this `title` beside `ax`, for the points that were drawn last."""
        ax.figure.colorbar(ax.collections[-1], ax=ax).set_label(short(title), **AS_TYPED)


Colouring = Groups | Scale


def plain(n_rows: int) -> Groups:
    """Give all the rows one colour."""
    return Groups(np.zeros(n_rows, int), [""], ["C0"], n_coloured=1)


def of_labels(labels: Any) -> Colouring:
    """Choose the rows' colours from a pandas Series that has a value for each row.

    Each distinct value is a group with its own colour, and missing values are grey. If there are
    more than 20 distinct values, numbers and dates (as years) get a continuous `Scale` instead of
    `Groups`, and of other values only the 19 most common get a colour.
    """
    pandas = extra("pandas", "plot", "A plot")
    groups, names = pandas.factorize(labels, sort=True)
    if len(names) > MOST_GROUPS:
        if labels.dtype.kind == "M":
            labels = labels.dt.year + (labels.dt.dayofyear - 1) / 366
        if pandas.api.types.is_numeric_dtype(labels):
            return Scale(labels.to_numpy(float, na_value=np.nan))
    return of_groups(groups, names)


def of_groups(groups: HostArray, names: Any) -> Groups:
    """Choose a colour for each group of rows, and give each row's colour with the legend.

    `groups` has each row's index in `names`, the groups' names, or -1 for a row with no value. Such
    rows are light grey, as "blank". Of more than 20 groups, the 19 largest get a colour each, and
    the rest share a dark grey, as "others".
    """
    is_blank = groups < 0
    sizes = np.bincount(groups[~is_blank], minlength=len(names))
    n_coloured = len(names) if len(names) <= MOST_GROUPS else MOST_GROUPS - 1
    coloured = np.sort(np.argsort(-sizes, kind="stable")[:n_coloured])
    legend = [str(names[group]) for group in coloured]
    colours = _palette()[:n_coloured]
    colour_indices = np.full(len(groups), n_coloured)
    has_colour = np.isin(groups, coloured)
    colour_indices[has_colour] = np.searchsorted(coloured, groups[has_colour])
    if n_coloured < len(names):
        legend.append("others")
        colours.append(_OTHERS_GREY)
    if is_blank.any():
        colour_indices[is_blank] = len(legend)
        legend.append("blank")
        colours.append(BLANK_GREY)
    return Groups(colour_indices, legend, colours, n_coloured)


def _palette() -> list[str]:
    """List the groups' 20 colours as hex strings: ten strong, then ten pale, and none grey."""
    matplotlib = _matplotlib()
    pairs = np.reshape(matplotlib.colormaps["tab20"].colors, (10, 2, 3))
    navy = matplotlib.colormaps["tab20b"].colors[0:3:2]
    pairs = np.concatenate([np.delete(pairs, 7, axis=0), [navy]])  # in the place of the greys
    return list(map(matplotlib.colors.to_hex, [*pairs[:, 0], *pairs[:, 1]]))


def _colour_map() -> Any:
    """Take matplotlib's default map for numbers, with grey for the blanks."""
    matplotlib = _matplotlib()
    return matplotlib.colormaps[matplotlib.rcParams["image.cmap"]].with_extremes(bad=BLANK_GREY)


def _matplotlib() -> Any:
    """Import matplotlib, or raise an error that says how to install it."""
    return extra("matplotlib", "plot", "A plot")
