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
from .packed import Packed, fewest_bytes, fit_centroids
from .trellis import DISTORTION, MOST_BITS

MOST_LAYERS = 3
"""The most layers in a code. This many reach the precision of float32."""

# Layers must divide the squared error by this much, since they are far slower to search.
_WORTH_A_LAYER = 2
# One layer that reaches this recall on a sample is kept, as long as it can still use more bytes.
# A higher bar would give more codes the slower search, to win back under 3 hits in 100.
_ENOUGH_RECALL = 0.97
# A relative squared error below this is under three times float32's epsilon in length, so a further
# layer would code only rounding.
_FLOAT32_ERROR = 1e-13
# This is added to each squared error, so that an exact row has a logarithm.
_LEAST_ERROR = 1e-300
# If this share of a layer's error cannot be cut by more bytes, smaller first layers are tried. A
# lower share costs only the time of those trials, and a higher one may miss a better split.
_STUCK_SHARE = 1 / 4
# A later layer codes errors, whose lengths vary even for cosine. So it takes a metric whose headers
# store a length.
_METRIC_OF_ERRORS = "ip"

# Every trial of a split encodes these rows. More would steady the choice, and slow the fit.
_MOST_FITTED = 4096  # the rows that later layers are fitted on, and that recall is measured among
_MOST_JUDGED = 512  # the held-out rows on which a layer's error is measured
_MOST_QUERIES = 128  # the rows that serve as queries when recall is measured

_Rows: TypeAlias = tuple[Array, Array]
"""Some rows' coordinates and lengths, in float32, on the device where the fit multiplies."""


@dataclass(frozen=True)
class Layered:
    """A code of several packed layers, each of which codes the error that those before it left.

    A row's code is its layers' codes one after another, and it decodes to the sum of theirs.
    """

    layers: tuple[Packed, ...]
    """Two or more layers. The first has the metric of the whole code."""

    dtype: ClassVar[str] = "uint8"

    @property
    def width(self) -> int:
        """The number of bytes in a row's code, over all the layers."""
        return sum(layer.width for layer in self.layers)

    def encode(self, coordinates: Array, lengths: Array, compiled: bool = False) -> Array:
        """Give uint8 codes of shape (rows, width) for `coordinates` of shape (rows, components).

        Each layer encodes what those before it got wrong, and their bytes are put side by side.
        `lengths` has each row's length, including what the components leave out. `compiled` says
        that there is enough work to repay loading numba.
        """
        codes = [self.layers[0].encode(coordinates, lengths, compiled)]
        for earlier, layer in pairwise(self.layers):
            coordinates, lengths = _left_over(earlier, codes[-1], coordinates, lengths)
            codes.append(layer.encode(coordinates, lengths, compiled))
        return Space.of(coordinates).xp.concat(codes, axis=1)

    def encode_queries(self, coordinates: Array) -> Array:
        """Give the queries' coordinates unchanged, since queries are never quantised."""
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Give the coordinates that some codes stand for: the sum of what their layers decode to.

        `codes` has the shape (rows, width), and its bytes have been cast to a float type. The
        result has that type, and the shape (rows, components). For cosine, its rows are normalised.
        """
        space = Space.of(codes)
        ends = accumulate((layer.width for layer in self.layers), initial=0)
        first, *others = (
            space.put(layer.decode(codes[:, start:stop]))
            for layer, (start, stop) in zip(self.layers, pairwise(ends), strict=True)
        )
        rows = sum(others, first)
        return normalised(rows) if self.layers[0].metric == "cosine" else rows

    def preparer(self, queries: Array) -> neighbours.Preparer:
        """Make the function that decodes a block of codes, to be scored for these queries.

        `queries` has their coordinates. The function gives `score` and the decoded rows' lengths.
        `score` takes a slice of the queries, and gives scores of shape (rows, queries).
        """
        return neighbours.preparer(queries, self.decode, self.layers[0].metric)


def fit(metric: str, n_bytes: int, fitted: _Rows, held_out: _Rows) -> Packed | Layered:
    """Fit a packed code of at most `n_bytes` a row: one layer, unless more are much better.

    `fitted` and `held_out` are each a pair of some rows' coordinates and lengths. The centroids are
    learned from the `fitted` rows. The `held_out` ones show the spreads and the errors that later
    rows will have. A sample that is too small to split passes the same rows as both.
    """
    # An error counts by what it does to a score. For inner products, that depends on its direction.
    weights = np.ones(held_out[0].shape[1])
    if metric == "ip":
        weights = mean_squares(normalised(Space.of(held_out[0]).float64.put(held_out[0])))
    layers = _best_layers(metric, n_bytes, fitted, held_out, weights, MOST_LAYERS)[0]
    return Layered(layers) if len(layers) > 1 else layers[0]


def _best_layers(
    metric: str, n_bytes: int, fitted: _Rows, held_out: _Rows, weights: HostArray, most: int
) -> tuple[tuple[Packed, ...], float]:
    """Find the best split of `n_bytes` into at most `most` layers, and fit those layers.

    Give the layers, and the geometric mean of their squared errors on some `held_out` rows.
    `weights` says how much each coordinate's squared error counts. Centroids are learned from the
    `fitted` rows. Both sets of rows are pairs of coordinates and lengths.

    A few sizes are tried for the first layer, the head, and this function calls itself to code the
    errors that each one leaves.
    """
    is_first = most == MOST_LAYERS
    centroids = fit_centroids(fitted[0])
    lengths = to_numpy(fitted[1])
    fitted = _first(fitted, _MOST_FITTED)

    def layer_of(size: int) -> Packed:
        """Fit one layer of at most `size` bytes."""
        return Packed.fit(metric, size, centroids, held_out[0], lengths, evenly=not is_first)

    single = layer_of(n_bytes)
    judged = _first(held_out, _MOST_JUDGED)
    wanted = HOST.put(_targets(*judged))
    decoded = HOST.put(_round_trip(single, judged))
    errors = (wanted - decoded) ** 2 @ weights + _LEAST_ERROR
    single_error = float(np.exp(np.log(errors).mean()))
    best: tuple[tuple[Packed, ...], float] = (single,), single_error
    if most == 1 or (is_first and _are_only_rounding(errors, wanted**2 @ weights)):
        return best

    # The full layer is always tried as the head, if it leaves bytes for another. Smaller heads are
    # tried only if it leaves few, a third at most, and more layers look likely to help.
    sizes = {single.width}
    takes_most_bytes = n_bytes - single.width <= single.width / 2
    if (
        takes_most_bytes
        and _is_too_coarse(single, wanted, decoded, weights, errors)
        and (not is_first or _recall(single, fitted) < _ENOUGH_RECALL)
    ):
        # These are the smallest head, and one with an even share of the bytes.
        sizes |= {fewest_bytes(metric), max(n_bytes // MOST_LAYERS, fewest_bytes(metric))}
    error_to_beat = single_error / (_WORTH_A_LAYER if is_first else 1)
    for size in sorted(sizes):
        if n_bytes - size < fewest_bytes(_METRIC_OF_ERRORS):
            break
        head = layer_of(size)
        tail, error = _best_layers(
            _METRIC_OF_ERRORS,
            n_bytes - head.width,
            _left_over(head, head.encode(*fitted), *fitted),
            _left_over(head, head.encode(*held_out), *held_out),
            weights,
            most - 1,
        )
        if error < error_to_beat:
            best = ((head, *tail), error)
            error_to_beat = error
    return best


def _are_only_rounding(errors: HostArray, squares: HostArray) -> bool:
    """Tell whether every row's squared error is mere float32 rounding of its squared length."""
    # The last term lets a row of zeros pass, whose error is `_LEAST_ERROR`.
    return bool((errors < _FLOAT32_ERROR * squares + 10 * _LEAST_ERROR).all())


def _is_too_coarse(
    layer: Packed, wanted: HostArray, decoded: HostArray, weights: HostArray, errors: HostArray
) -> bool:
    """Tell whether much of a layer's error is of a kind that more bytes would not cut.

    Either of two shares must be over a quarter. One is that of the 8-bit fields in the error of all
    the fields, as `DISTORTION` predicts it. The other is that of the header's angle and length in a
    row's measured error, averaged over the rows. For that one, `wanted` has some rows' true
    coordinates, `decoded` those that `layer` gives back, and `errors` each row's squared error
    under the coordinates' `weights`.
    """
    expected = layer.importance * DISTORTION[layer.bits]
    if expected[layer.bits == MOST_BITS].sum() > expected.sum() * _STUCK_SHARE:
        return True
    # Even with an exact direction in the coordinates after the first, a row would keep the errors
    # of its angle and its length.
    ideal = np.c_[decoded[:, 0], normalised(wanted[:, 1:]) * lengths_of(decoded[:, 1:])[:, None]]
    return bool(np.mean((wanted - ideal) ** 2 @ weights / errors) > _STUCK_SHARE)


def _recall(layer: Packed, rows: _Rows) -> float:
    """Measure the share of each query's 10 nearest rows that stay so after coding by `layer`.

    `rows` is a pair of coordinates and lengths. The first 128 rows serve, uncoded, as the queries,
    and the result is the mean over them. They are searched too, so one of a query's 10 is usually
    its own row, which makes the result a little high.
    """
    space = Space.of(rows[0]).float64
    wanted = space.put(_targets(*rows))

    def nearest(vectors: Array) -> HostArray:
        vectors = normalised(vectors) if layer.metric == "cosine" else vectors
        score, _ = neighbours.preparer(wanted[:_MOST_QUERIES], space.put, layer.metric)(vectors)
        return to_numpy(space.xp.argsort(-score(slice(None)).T, axis=1)[:, :10])

    true = nearest(wanted)
    found = nearest(space.put(_round_trip(layer, rows)))
    return float((true[:, :, None] == found[:, None]).any(axis=2).mean())


def _first(rows: _Rows, count: int) -> _Rows:
    """Take the coordinates and the lengths of the first `count` rows."""
    return rows[0][:count], rows[1][:count]


def _targets(coordinates: Array, lengths: Array) -> Array:
    """Give the vectors that codes aim for: the coordinates, stretched to each row's length."""
    return normalised(coordinates) * lengths[:, None]


def _round_trip(layer: Packed, rows: _Rows) -> Array:
    """Encode `rows` (coordinates, lengths) in one layer, and give their decoded coordinates."""
    return layer.decode(Space.of(rows[0]).put(layer.encode(*rows)))


def _left_over(layer: Packed, codes: Array, coordinates: Array, lengths: Array) -> _Rows:
    """Give what a layer's `codes` got wrong about some rows, for the next layer to encode.

    `coordinates` and `lengths` are what `layer` encoded. The first result has each row's
    coordinates, stretched to its length, less its decoded ones. The second has the length of each
    such difference.
    """
    errors = _targets(coordinates, lengths) - layer.decode(Space.of(coordinates).put(codes))
    return errors, lengths_of(errors)
