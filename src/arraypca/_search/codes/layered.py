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
"""The most layers in a code. This many reach the precision of float32."""

# Layers must divide the squared error by this much, since they are far slower to search.
_WORTH_A_LAYER = 2
# One layer that reaches this recall on a sample is kept, as long as it can still use more bytes.
_ENOUGH_RECALL = 0.97
_FITTED = 4096  # the most rows that later layers are fitted on, and that recall is measured among
_JUDGED = 512  # the most held-out rows on which a layer's error is measured
_QUERIES = 128  # the most rows that serve as queries when recall is measured

_Rows: TypeAlias = tuple[Array, Array]
"""Some rows' coordinates and lengths, in float32, on the device where the fit multiplies."""


@dataclass(frozen=True)
class Layered:
    """A code of several packed layers, each of which codes the error that those before it left.

    A row's code is its layers' codes one after another, and it decodes to the sum of theirs.
    """

    layers: tuple[Packed, ...]

    dtype: ClassVar[str] = "uint8"

    @property
    def width(self) -> int:
        """The number of bytes in a row's code, over all the layers."""
        return sum(layer.width for layer in self.layers)

    def encode(self, coordinates: Array, lengths: Array, compiled: bool = False) -> Array:
        """Give the uint8 codes of rows, from their coordinates and their whole lengths.

        `compiled` says that there is enough work to repay loading numba.
        """
        rows = (coordinates, lengths)
        codes = list[Array]()
        for earlier, layer in zip((None, *self.layers), self.layers, strict=False):
            rows = _left_over(earlier, codes[-1], *rows) if earlier else rows
            codes.append(layer.encode(rows[0], rows[1], compiled))
        return Space.of(coordinates).xp.concat(codes, axis=1)

    def encode_queries(self, coordinates: Array) -> Array:
        """Give the queries' coordinates unchanged, since queries are never quantised."""
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Decode codes that have been cast to a float type, into coordinates of that type."""
        space = Space.of(codes)
        ends = accumulate((layer.width for layer in self.layers), initial=0)
        first, *others = (
            space.put(layer.decode(codes[:, start:stop]))
            for layer, (start, stop) in zip(self.layers, pairwise(ends), strict=True)
        )
        rows = sum(others, first)
        return normalised(rows) if self.layers[0].metric == "cosine" else rows

    def scorer(self, queries: Array) -> neighbours.Scorer:
        """Make the `Scorer` that decodes blocks of codes, and scores them for these coordinates."""
        return neighbours.scorer(queries, self.decode, self.layers[0].metric)


def fit(metric: str, n_bytes: int, fitted: _Rows, fresh: _Rows) -> Packed | Layered:
    """Fit a packed code of at most `n_bytes` a row: one layer, unless more are much better.

    The centroids are learned from the `fitted` rows. The `fresh` rows were held out of every fit,
    so they show the spreads and the errors that later rows will have.
    """
    # An error counts by what it does to a score. For inner products, that depends on its direction.
    weights = np.ones(fresh[0].shape[1])
    if metric == "ip":
        weights = mean_squares(normalised(Space.of(fresh[0]).float64.put(fresh[0])))
    layers = _best_layers(metric, n_bytes, fitted, fresh, weights, MOST_LAYERS)[0]
    return Layered(layers) if len(layers) > 1 else layers[0]


def _best_layers(
    metric: str, n_bytes: int, fitted: _Rows, fresh: _Rows, weights: HostArray, most: int
) -> tuple[tuple[Packed, ...], float]:
    """Find the best split of `n_bytes` into at most `most` layers, and fit those layers.

    Give the layers, and the geometric mean of the squared errors of some `fresh` rows. `weights`
    says how much each coordinate's squared error counts. A few sizes are tried for the first layer,
    and this function calls itself to code what each one leaves.
    """
    centroids = centroids_of(fitted[0])
    is_first = most == MOST_LAYERS

    def layer_of(size: int) -> Packed:
        """Fit one layer of at most `size` bytes."""
        return Packed.fit(metric, size, centroids, fresh[0], lengths, evenly=not is_first)

    lengths = to_numpy(fitted[1])
    fitted = _first(fitted, _FITTED)
    single = layer_of(n_bytes)
    judged = _first(fresh, _JUDGED)
    wanted = HOST.put(_meant(*judged))
    decoded = HOST.put(_restored(single, judged))
    errors = (wanted - decoded) ** 2 @ weights + 1e-300
    best: tuple[tuple[Packed, ...], float] = (single,), float(np.exp(np.log(errors).mean()))
    if most == 1 or (is_first and (errors < 1e-13 * (wanted**2 @ weights) + 1e-299).all()):
        return best
    if n_bytes - single.width > single.width / 2:
        sizes = {single.width}
    elif _is_too_coarse(single, wanted, decoded, weights, errors) and (
        not is_first or _recall(single, fitted) < _ENOUGH_RECALL
    ):
        sizes = {fewest_bytes(metric), max(n_bytes // 3, fewest_bytes(metric)), single.width}
    else:
        sizes = {single.width}
    error_to_beat = best[1] / (_WORTH_A_LAYER if is_first else 1)
    for size in sorted(size for size in sizes if n_bytes - size >= fewest_bytes("ip")):
        head = layer_of(size)
        left_overs = (_left_over(head, head.encode(*rows), *rows) for rows in (fitted, fresh))
        tail, error = _best_layers(
            "ip", n_bytes - head.width, next(left_overs), next(left_overs), weights, most - 1
        )
        if error < error_to_beat:
            best = ((head, *tail), error)
            error_to_beat = error
    return best


def _is_too_coarse(
    code: Packed, wanted: HostArray, found: HostArray, weights: HostArray, errors: HostArray
) -> bool:
    """Tell whether much of a layer's error is in parts that more bytes would not refine.

    Those parts are the angle, the length, and the coordinates that already have the most bits.
    `wanted` has some rows' true coordinates, `found` their decoded ones, and `errors` their squared
    errors under the coordinates' `weights`.
    """
    # Even with an exact direction in the coordinates after the first, a row would keep the errors
    # of its angle and its length.
    ideal = np.c_[found[:, 0], normalised(wanted[:, 1:]) * lengths_of(found[:, 1:])[:, None]]
    expected = code.importance * DISTORTION[code.bits]
    full = expected[code.bits == MOST_BITS].sum() > expected.sum() / 4
    return bool(full or np.mean((wanted - ideal) ** 2 @ weights / errors) > 1 / 4)


def _recall(code: Packed, rows: _Rows) -> float:
    """Measure a layer's recall@10 among these rows, with the first few of them as the queries."""
    space = Space.of(rows[0]).float64

    def nearest(vectors: Array) -> HostArray:
        vectors = normalised(vectors) if code.metric == "cosine" else vectors
        score, _ = neighbours.scorer(wanted[:_QUERIES], space.put, code.metric)(vectors)
        return to_numpy(space.xp.argsort(-score(slice(None)).T, axis=1)[:, :10])

    wanted = space.put(_meant(*rows))
    true = nearest(wanted)
    found = nearest(space.put(_restored(code, rows)))
    return float((true[:, :, None] == found[:, None]).any(axis=2).mean())


def _first(rows: _Rows, count: int) -> _Rows:
    """Take the coordinates and the lengths of the first `count` rows."""
    return rows[0][:count], rows[1][:count]


def _meant(coordinates: Array, lengths: Array) -> Array:
    """Give the vectors that codes aim for: the coordinates, stretched to each row's length."""
    return normalised(coordinates) * lengths[:, None]


def _restored(code: Packed, rows: _Rows) -> Array:
    """Encode rows with one layer and decode them again, and give the decoded coordinates."""
    return code.decode(Space.of(rows[0]).put(code.encode(*rows)))


def _left_over(code: Packed, codes: Array, coordinates: Array, lengths: Array) -> _Rows:
    """Give what a layer's `codes` got wrong about some rows, for the next layer to encode.

    The result is each row's vector of errors, and that vector's length.
    """
    errors = _meant(coordinates, lengths) - code.decode(Space.of(coordinates).put(codes))
    return errors, lengths_of(errors)
