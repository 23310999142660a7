"""Names beside the points of a scatter, clear of the points and of each other."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .lettering import AS_TYPED, box_of, settle, short
from .points import outermost

# Lengths are in typographic points, of which the largest dot has a radius of 2.5.
_CLEARANCE = 3  # from a name to the centre of any dot
# The distances to try from a point to its name. Beyond the first, a line joins the two. Longer
# ones would find room for more names, but their lines would be hard to follow.
_DISTANCES = (4, 12, 22, 34, 48)
_DIRECTIONS = [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)]
# No name may cover any of so many outermost points, each of which a viewer may look for. With many
# more, a crowded plot would have no room for names.
_NEVER_COVERED = 100
_LEADER = {"arrowstyle": "-", "color": "0.45", "linewidth": 0.6, "shrinkA": 0, "shrinkB": 3}
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.6, "pad": 0}


def write(ax: Any, points: HostArray, names: Sequence[Any]) -> None:
    """Write `names` beside their `points`, on matplotlib axes where all the dots have been drawn.

    `points` is (n_names, 2), in data coordinates. Each name in turn goes to the nearest spot at
    which it covers nothing. In a crowd that has no such spot, it may cover a dotted line, or dots
    that are neither named nor among the outermost. A name that has no room even then is left out.
    """
    if not len(points):
        return
    settle(ax)
    unit = ax.figure.dpi / 72
    to_pixels = ax.transData.transform
    dots = to_pixels(np.vstack([np.asarray(drawn.get_offsets()) for drawn in ax.collections]))
    taken = [box_of(text) for text in ax.texts]
    protected = [to_pixels(points), dots[outermost(dots, _NEVER_COVERED)]]
    for text, box in zip(ax.texts, taken, strict=True):  # a biplot's arrows, and their dotted lines
        tip = to_pixels(text.xy)
        protected.append(_along(to_pixels((0, 0)), tip))
        dots = np.vstack([dots, _along(tip, _nearest_in(box, tip))])

    for point, name in zip(points, names, strict=True):
        pixel = to_pixels(point)
        keep_clear = np.vstack(protected)
        allowed = [
            box
            for box in _boxes_around(pixel, _size_of(ax, name), unit)
            if ax.bbox.count_contains(box.corners()) == 4
            and not box.padded(unit).count_overlaps(taken)
            and not box.padded(_CLEARANCE * unit).count_contains(keep_clear)
        ]
        if not allowed:
            continue
        free = (box for box in allowed if not box.padded(_CLEARANCE * unit).count_contains(dots))
        box = next(free, allowed[0])
        _annotate(ax, name, point, box)
        taken.append(box)
        protected.append(_along(pixel, _nearest_in(box, pixel)))


def _boxes_around(pixel: HostArray, size: HostArray, unit: float) -> Iterator[Any]:
    """Yield the Bboxes in which a name might be written around a point, nearest first.

    `pixel` is the point's (x, y), and `size` the name's (width, height). They and the boxes are in
    pixels. `unit` is the number of pixels in a typographic point.
    """
    from matplotlib.transforms import Bbox

    for distance, direction in product(_DISTANCES, np.array(_DIRECTIONS)):
        middle = pixel + direction * (distance * unit + size / 2)
        yield Bbox([middle - size / 2, middle + size / 2])


def _size_of(ax: Any, name: Any) -> HostArray:
    """Measure the (width, height) in pixels that a name would have on `ax`. Nothing stays drawn."""
    trial = ax.text(0, 0, short(name), fontsize="small", **AS_TYPED)
    size = trial.get_window_extent().size
    trial.remove()
    return size


def _annotate(ax: Any, name: Any, point: HostArray, box: Any) -> None:
    """Write a point's name on `ax` within `box`, with a line to the point if that is not close.

    `point` is (x, y) in data coordinates, and `box` is a matplotlib Bbox in pixels.
    """
    unit = ax.figure.dpi / 72
    pixel = ax.transData.transform(point)
    nearest = _nearest_in(box, pixel)
    is_far = np.abs(nearest - pixel).max() > 2 * _DISTANCES[0] * unit
    start = (nearest - box.min) / np.maximum(box.size, 1)
    ax.annotate(
        short(name),
        point,
        (box.min - pixel) / unit,
        textcoords="offset points",
        va="bottom",
        fontsize="small",
        bbox=_BACKING,
        arrowprops=_LEADER | {"relpos": tuple(start), "patchA": None} if is_far else None,
        in_layout=False,
        zorder=4,
        **AS_TYPED,
    )


def _nearest_in(box: Any, pixel: HostArray) -> HostArray:
    """Give the (x, y) within a Bbox that is nearest to the (x, y) `pixel`. All are in pixels."""
    return np.clip(pixel, box.min, box.max)


def _along(start: HostArray, end: HostArray) -> HostArray:
    """Give 30 evenly spaced (x, y) from `start` to `end`, so that no name fits between two."""
    return np.linspace(start, end, 30)
