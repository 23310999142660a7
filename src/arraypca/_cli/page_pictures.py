"""Draw the report's pictures. Each is returned as a `data:` URL that holds a PNG image."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from string import ascii_uppercase
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .. import plot
from .._backend.space import HostArray
from .._drawing import arrows, colours, features, heat_map, lettering, point_names, points
from .._pca.pca import PCA

# In inches. A phone of 390 px shows a picture 358 px wide, where matplotlib's "small" font of
# 8.33 points is then 10.4 px. The style sheet shows the wide picture at 700 px or more.
_WIDTH = 4
_DESK_WIDTH = 8
_HEAT_MAP_LINE = 0.135  # inches for a feature's name: 1.17 times that font
_AROUND_HEAT_MAP = 2.2  # inches for the note above the map, and the titles and colour bar below
_DOTS_PER_INCH = 180  # two for each px of a phone
_LONGEST_ON_A_PHONE = 6  # characters of an arrow's name, beyond which a letter stands for it


@dataclass(frozen=True)
class Cloud:
    """What a scatter plot of scores needs: the scores, their colours, and which rows to draw."""

    scores: HostArray
    """Every row's scores, as (n_rows, n_components)."""
    titles: list[str]
    """The title of each column of `scores`."""
    colouring: colours.Colouring
    shown: HostArray
    """The numbers of the rows that are drawn, in that order."""


def scree(pca: PCA) -> str:
    """Draw the components' shares of the variance, and give the PNG as a `data:` URL."""
    return _picture(lambda ax: plot.scree(pca, ax=ax), height=3.6)


def pairs(cloud: Cloud) -> dict[str, str]:
    """Draw a scatter plot of each pair of the components whose scores are in `cloud`.

    Returns a dict from a caption, such as "PC2 (5.3%) against PC1 (92.5%)", to the picture as a
    `data:` URL of a PNG. A lone component is drawn against the rows' order.
    """
    if len(cloud.titles) == 1:
        positions = np.column_stack([np.arange(len(cloud.scores)), cloud.scores])
        cloud = Cloud(positions, ["Row", *cloud.titles], cloud.colouring, cloud.shown)
    return {
        f"{cloud.titles[y]} against {cloud.titles[x]}": _picture(
            partial(_draw_pair, cloud=cloud, x=x, y=y), height=3
        )
        for x, y in combinations(range(len(cloud.titles)), 2)
    }


def biplots(cloud: Cloud, weights: Any, named: HostArray, names: Any) -> dict[str, Any]:
    """Draw the rows of `cloud` on the first two components, for a wide screen and for a phone.

    `weights` is a DataFrame of features by those two components. Each feature gets an arrow, and
    there may be none. `named` has the numbers of the rows that get a name beside them, and `names`
    has those names, in the same order.

    Returns "desk" and "phone", each a `data:` URL of a PNG, and "letters". If any feature's name is
    too long for a phone, its arrows are marked A, B and so on, and "letters" maps these to the
    names. Otherwise that is empty.
    """

    def draw(ax: Any, arrow_names: Any) -> None:
        _draw_pair(ax, cloud, 0, 1)
        points.scatter(ax, cloud.scores[:, :2], cloud.colouring, named)  # again, large and on top
        if len(weights):
            arrows.draw(ax, weights.to_numpy(), arrow_names)
        point_names.write(ax, cloud.scores[named, :2], names)

    letters = {}
    if any(len(str(name)) > _LONGEST_ON_A_PHONE for name in weights.index):
        letters = dict(zip(ascii_uppercase, weights.index, strict=False))
    return {
        "desk": _picture(lambda ax: draw(ax, weights.index), height=4.8, width=_DESK_WIDTH),
        "phone": _picture(lambda ax: draw(ax, list(letters or weights.index)), height=4),
        "letters": letters,
    }


def loadings(table: Any, titles: list[str]) -> str:
    """Draw a heat map of a DataFrame of weights, features by components, as a PNG's `data:` URL.

    `titles` has a title for each component. If there are too many features to draw, only those with
    the largest weights are, and each component is divided by its largest magnitude. Otherwise one
    that is spread over many features would look empty beside one that has a few large weights.
    """
    sizes = table.abs().max()
    if features.are_drawn_whole(table.index):
        draw = partial(heat_map.draw, table=table, label="Weight", limit=sizes.max())
    else:
        draw = partial(heat_map.draw, table=table / sizes, label="Relative weight", limit=1)
    n_lines = min(len(table), features.USUAL_COUNT)
    height = _AROUND_HEAT_MAP + _HEAT_MAP_LINE * n_lines
    return _picture(partial(draw, titles=titles), height=height)


def outliers(table: Any, named: HostArray) -> str:
    """Plot each row's two distances with their limits, and give the PNG as a `data:` URL.

    `table` is a DataFrame from `report.outliers`. `named` has the positions in it of the rows that
    get their index written beside them.
    """
    return _picture(lambda ax: _draw_outliers(ax, table, named), height=3.8)


def _draw_pair(ax: Any, cloud: Cloud, x: int, y: int) -> None:
    """Draw a scatter plot of two components on `ax`, with their titles on its axes.

    `cloud` has the rows' scores and colours, and says which rows to draw. `x` and `y` are the
    numbers, from 0, of the components that go across and up.
    """
    points.scatter(ax, cloud.scores[:, [x, y]], cloud.colouring, cloud.shown)
    ax.set(xlabel=cloud.titles[x], ylabel=cloud.titles[y])
    ax.locator_params(nbins=5)


def _draw_outliers(ax: Any, table: Any, named: HostArray) -> None:
    """Plot each row's Q against its T² on `ax`, with the outliers coloured and the limits dashed.

    `table` is a DataFrame from `report.outliers`: T² is a row's distance along the components, and
    Q that from them. If the components leave no Q, T² is drawn against the rows' order. `named` has
    the positions in `table` of the rows that get their index written beside them.
    """
    along = "T², along the components"
    if table.attrs["q_limit"] > 0:
        positions = table[["t2", "q"]].to_numpy()
        limits = {ax.axvline: table.attrs["t2_limit"], ax.axhline: table.attrs["q_limit"]}
        ax.set(xlabel=along, ylabel="Q, away from the components")
    else:
        positions = np.column_stack([np.arange(len(table)), table["t2"]])
        limits = {ax.axhline: table.attrs["t2_limit"]}
        ax.set(xlabel="Row", ylabel=along)
    colouring = colours.of_groups(table["outlier"].to_numpy(int), ["within", "past"])
    shown = points.sample(positions, colouring)
    points.scatter(ax, positions, colouring, shown)
    points.scatter(ax, positions, colouring, named)  # again, large and on top
    lettering.note(ax, points.how_many(len(shown), len(positions)))
    for draw_line, limit in limits.items():
        if 0 < limit < np.inf:
            draw_line(limit, color="0.6", linestyle="--", linewidth=1)
    ax.margins(0.08)
    ax.locator_params(nbins=5)
    point_names.write(ax, positions[named], table.index[named])


def _picture(draw: Callable[[Any], Any], height: float, width: float = _WIDTH) -> str:
    """Call `draw` on the axes of a new figure, and give the figure as a `data:` URL of a PNG.

    `height` and `width` are in inches.
    """
    figure = Figure((width, height), dpi=_DOTS_PER_INCH, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have every name in full
        draw(figure.subplots())
        canvas.draw()
    return "data:image/png;base64," + base64.b64encode(_png(canvas.buffer_rgba())).decode()


def _png(pixels: Any) -> bytes:
    """Give the bytes of a PNG file of an image, reduced to 256 colours and with no transparency.

    `pixels` is a buffer of RGBA bytes, (height, width, 4). So few colours are enough for a plot,
    and make the file far smaller.
    """
    image = Image.fromarray(np.asarray(pixels)).convert("RGB")
    image = image.quantize(method=Image.Quantize.FASTOCTREE)
    # White has been averaged with its neighbours, and would show as a grey box on the page.
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    palette[palette.sum(axis=1).argmax()] = 255
    image.putpalette(palette.ravel().tolist())
    file = io.BytesIO()
    image.save(file, "png")
    return file.getvalue()
