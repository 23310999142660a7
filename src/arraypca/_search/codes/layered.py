"""Packed codes in layers, each of which codes what those before it got wrong.

One layer gives a coordinate at most 8 bits, an angle 10 and a length 12. That is too coarse for
rows that are far closer to their neighbours than to the origin, however many bytes there are.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import ClassVar, TypeAlias

import numpy as np

from ..._backend.space import HOST, Array, HostArray, Space, to_numpy
from ..scan import neighbours
from .geometry import lengths_of, mean_squares, normalised
from .packed import Packed, centroids_of, fewest_bytes
from .trellis import DISTORTION, MOST_BITS

MOST_LAYERS = 3
"""These reach the precision of float32."""

_WORTH_A_LAYER = 2  # times less squared error, since layers are far slower to search
_ENOUGH_RECALL = 0.97  # among a sample, for one layer to be kept while it can still take bytes
_FITTED, _JUDGED, _QUERIES = 4096, 512, 128  # rows

_Rows: TypeAlias = tuple[Array, Array]
"""Coordinates and lengths, in float32, on the device where the fit multiplies."""


@dataclass(frozen=True)
class Layered:
    """A row is the sum of its layers' rows, and its code is theirs in turn."""

    layers: tuple[Packed, ...]

    dtype: ClassVar[str] = "uint8"

    @property
    def width(self) -> int:
        return sum(layer.width for layer in self.layers)

    def encode(self, coordinates: Array, lengths: Array, compiled: bool = False) -> Array:
        rows, codes = (coordinates, lengths), list[Array]()
        for earlier, layer in zip((None, *self.layers), self.layers, strict=False):
            rows = _left_over(earlier, codes[-1], *rows) if earlier else rows
            codes.append(layer.encode(rows[0], rows[1], compiled))
        return Space.of(coordinates).xp.concat(codes, axis=1)

    def encode_queries(self, coordinates: Array) -> Array:
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Coordinates, of the float type that the codes have been cast to."""
        space, ends = Space.of(codes), accumulate((layer.width for layer in self.layers), initial=0)
        first, *others = (
            space.put(layer.decode(codes[:, start:stop]))
            for layer, (start, stop) in zip(self.layers, pairwise(ends), strict=True)
        )
        rows = sum(others, first)
        return normalised(rows) if self.layers[0].metric == "cosine" else rows

    def scorer(self, queries: Array) -> neighbours.Scorer:
        return neighbours.scorer(queries, self.decode, self.layers[0].metric)


def fit(metric: str, n_bytes: int, fitted: _Rows, fresh: _Rows) -> Packed | Layered:
    """One layer, unless more are much better. `fresh` rows took no part in any fit."""
    # An error counts by what it does to a score. For inner products, that depends on its direction.
    weights = np.ones(fresh[0].shape[1])
    if metric == "ip":
        weights = mean_squares(normalised(Space.of(fresh[0]).float64.put(fresh[0])))
    layers = _best_layers(metric, n_bytes, fitted, fresh, weights, MOST_LAYERS)[0]
    return Layered(layers) if len(layers) > 1 else layers[0]


def _best_layers(
    metric: str, n_bytes: int, fitted: _Rows, fresh: _Rows, weights: HostArray, most: int
) -> tuple[tuple[Packed, ...], float]:
    """At most so many layers, and the geometric mean of their squared errors."""
    centroids, is_first = centroids_of(fitted[0]), most == MOST_LAYERS

    def layer_of(size: int) -> Packed:
        return Packed.fit(metric, size, centroids, fresh[0], lengths, evenly=not is_first)

    lengths = to_numpy(fitted[1])
    fitted = _first(fitted, _FITTED)
    single, judged = layer_of(n_bytes), _first(fresh, _JUDGED)
    wanted, found = HOST.put(_meant(*judged)), HOST.put(_restored(single, judged))
    errors = (wanted - found) ** 2 @ weights + 1e-300
    best: tuple[tuple[Packed, ...], float] = (single,), float(np.exp(np.log(errors).mean()))
    if most == 1 or (is_first and (errors < 1e-13 * (wanted**2 @ weights) + 1e-299).all()):
        return best
    if n_bytes - single.width > single.width / 2:
        sizes = {single.width}
    elif _is_too_coarse(single, wanted, found, weights, errors) and (
        not is_first or _recall(single, fitted) < _ENOUGH_RECALL
    ):
        sizes = {fewest_bytes(metric), max(n_bytes // 3, fewest_bytes(metric)), single.width}
    else:
        sizes = {single.width}
    needed = best[1] / (_WORTH_A_LAYER if is_first else 1)
    for size in sorted(size for size in sizes if n_bytes - size >= fewest_bytes("ip")):
        head = layer_of(size)
        left = (_left_over(head, head.encode(*rows), *rows) for rows in (fitted, fresh))
        tail, error = _best_layers(
            "ip", n_bytes - head.width, next(left), next(left), weights, most - 1
        )
        if error < needed:
            best, needed = ((head, *tail), error), error
    return best


def _is_too_coarse(
    code: Packed, wanted: HostArray, found: HostArray, weights: HostArray, errors: HostArray
) -> bool:
    """Whether much of the error is in parts of the code that more bytes would not refine."""
    # With an exact direction for its rest, a row would keep the errors of its angle and length.
    ideal = np.c_[found[:, 0], normalised(wanted[:, 1:]) * lengths_of(found[:, 1:])[:, None]]
    expected = code.importance * DISTORTION[code.bits]
    full = expected[code.bits == MOST_BITS].sum() > expected.sum() / 4
    return bool(full or np.mean((wanted - ideal) ** 2 @ weights / errors) > 1 / 4)


def _recall(code: Packed, rows: _Rows) -> float:
    """The share of some of these rows' ten nearest that their codes find."""
    space = Space.of(rows[0]).float64

    def nearest(vectors: Array) -> HostArray:
        vectors = normalised(vectors) if code.metric == "cosine" else vectors
        score, _ = neighbours.scorer(wanted[:_QUERIES], space.put, code.metric)(vectors)
        return to_numpy(space.xp.argsort(-score(slice(None)).T, axis=1)[:, :10])

    wanted = space.put(_meant(*rows))
    true, found = nearest(wanted), nearest(space.put(_restored(code, rows)))
    return float((true[:, :, None] == found[:, None]).any(axis=2).mean())


def _first(rows: _Rows, count: int) -> _Rows:
    return rows[0][:count], rows[1][:count]


def _meant(coordinates: Array, lengths: Array) -> Array:
    """What a code stands for: the direction that the components hold, at the whole row's length."""
    return normalised(coordinates) * lengths[:, None]


def _restored(code: Packed, rows: _Rows) -> Array:
    return code.decode(Space.of(rows[0]).put(code.encode(*rows)))


def _left_over(code: Packed, codes: Array, coordinates: Array, lengths: Array) -> _Rows:
    errors = _meant(coordinates, lengths) - code.decode(Space.of(coordinates).put(codes))
    return errors, lengths_of(errors)
