"""Packed codes: a row's direction, and its length if the metric needs it, in so many bytes.

Real embeddings share one dominant direction, so the angle to it is stored on its own. What is left
is a unit vector: the nearest of 256 centroids, plus a residual that the trellis codes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from .._backend import linalg
from .._backend.space import Array, HostArray, Memo, Space
from .._kernels import bits, trellis
from .geometry import divided, lengths_of, normalised
from .neighbours import Scorer

_DIRECTION_FIELDS = [8, 8, 2, 6]  # the centroid, the angle in two parts, and the residual's gain
_LENGTH_FIELDS = [8, 4]
_ZERO_ROW = 1023  # in place of an angle
_ANGLE_STEP = math.pi / (_ZERO_ROW - 1)
_LONGEST_LOG = 42.0  # lengths are coded up to e^42 times the usual one, and down to 1 / e^42


def fewest_bytes(metric: str) -> int:
    return bits.size(np.array(_header(metric))) + 1


def _header(metric: str) -> list[int]:
    return _DIRECTION_FIELDS + (_LENGTH_FIELDS if metric != "cosine" else [])


@dataclass(frozen=True)
class Packed:
    metric: str
    centroids: HostArray
    coded: HostArray
    """The coordinates that have bits, most important first. They count from the second."""
    bits: HostArray
    spread: HostArray
    importance: HostArray
    levels: HostArray
    log_length: float
    log_length_spread: float
    _coders: Memo[Space, "_Coder"] = field(default_factory=Memo, init=False, repr=False)

    dtype: ClassVar[str] = "uint8"

    @staticmethod
    def fit(
        metric: str, n_bytes: int, fitted: HostArray, fresh: HostArray, lengths: HostArray
    ) -> "Packed":
        """`fresh` coordinates took no part in any fit, so their spreads are those of later rows."""
        centroids = _k_means(normalised(fitted[:, 1:]))
        rest = normalised(fresh[:, 1:])
        residuals = rest - centroids[_nearest(rest, centroids)]
        spread = np.maximum(np.sqrt(np.mean(residuals**2, axis=0)), 1e-4)
        importance = spread**2 * np.sqrt(np.mean(rest**2, axis=0) + 1e-8)
        allotted = trellis.allot(importance, 8 * n_bytes - sum(_header(metric)))
        coded = np.argsort(-importance, kind="stable")[: np.count_nonzero(allotted)]

        logs = np.log(lengths[lengths > 0]) if lengths.any() else np.zeros(1)
        usual = float(np.median(logs))
        return Packed(
            metric,
            centroids,
            coded,
            allotted[coded],
            spread[coded],
            importance[coded] / importance.max(initial=1e-30),
            trellis.gaussian_levels(),
            usual,
            max(float(np.abs(logs - usual).mean()), 1e-3),
        )

    @property
    def width(self) -> int:
        return bits.size(self.field_widths)

    @property
    def field_widths(self) -> HostArray:
        return np.concatenate([_header(self.metric), self.bits])

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        return self._coder(coordinates).encode(coordinates, lengths)

    def encode_queries(self, coordinates: Array) -> Array:
        return coordinates

    def decode(self, codes: Array) -> Array:
        """Coordinates, from codes that have been cast to float32."""
        return self._coder(codes).decode(codes)

    def scorer(self, queries: Array) -> Scorer:
        return self._coder(queries).scorer(queries)

    def _coder(self, like: Array) -> "_Coder":
        if (space := Space.of(like).float32) not in self._coders:
            self._coders[space] = _Coder(self, space)
        return self._coders[space]


class _Coder:
    """A code's tables on one device, and the arithmetic that uses them."""

    def __init__(self, code: Packed, space: Space) -> None:
        self._code, self._space, put = code, space, space.device.from_numpy
        self._centroids, self._spread = space.put(code.centroids), space.put(code.spread[:, None])
        self._coded = put(code.coded.astype(np.int32))
        self._coded_centroids = space.put(np.ascontiguousarray(code.centroids.T[code.coded]))
        self._centroid_squares = space.put(lengths_of(code.centroids) ** 2)
        places = np.full(code.centroids.shape[1], len(code.coded), np.int32)  # of a row of zeros
        places[code.coded] = np.arange(len(code.coded))
        self._places = put(places)
        self._fields = bits.Fields(code.field_widths, space)
        self._trellis = trellis.Trellis(code.levels, code.bits, code.importance, space)
        self._length_step = math.asinh(_LONGEST_LOG / code.log_length_spread) / 2048

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        space, xp = self._space, self._space.xp
        sines = lengths_of(coordinates[:, 1:])
        angles = xp.round(xp.atan2(sines, coordinates[:, 0]) / _ANGLE_STEP)
        angles = space.cast(xp.where(lengths == 0, float(_ZERO_ROW), angles), "int16")
        rest = divided(coordinates[:, 1:], sines)
        nearest = _nearest(rest, self._centroids)
        coded = space.device.lookup(rest.T, self._coded)
        residuals = (coded - self._centroids_of(nearest)) / self._spread
        size = lengths_of(residuals.T) / math.sqrt(max(residuals.shape[0], 1))
        gains = linalg.clip(xp.round(8 * xp.log2(size + 1e-9) + 48), 0.0, 63.0)
        header = [nearest, angles >> 2, angles & 3, gains]
        if self._code.metric != "cosine":
            steps = self._encode_lengths(lengths)
            header += [steps >> 4, steps & 15]
        header_fields = xp.stack([space.cast(part, "int16") for part in header])
        return self._fields.pack(
            xp.concat([header_fields, self._trellis.encode(residuals / _gain(gains))])
        )

    def decode(self, codes: Array) -> Array:
        space, lookup = self._space, self._space.device.lookup
        nearest, residuals, first, factor, _ = self._parts(codes)
        padded = space.xp.concat([residuals, space.zeros(1, codes.shape[0])])
        rest = lookup(self._centroids, nearest) + lookup(padded, self._places).T
        return space.xp.concat([first[:, None], rest * factor[:, None]], axis=1)

    def scorer(self, queries: Array) -> Scorer:
        """As if decoding, but a centroid's product with each query is looked up."""
        space, xp, lookup = self._space, self._space.xp, self._space.device.lookup
        table = linalg.matmul(self._centroids, queries[:, 1:].T)
        half = space.ones(1, queries.shape[0]) * (-0.5 if self._code.metric == "l2" else 0.0)
        short = xp.concat([lookup(queries.T, self._coded + 1), queries[:, :1].T, half])

        def prepare(codes: Array) -> tuple[Callable[[slice], Array], Array]:
            nearest, residuals, first, factor, lengths = self._parts(codes)
            rows = xp.concat([residuals * factor, first[None, :], lengths[None, :] ** 2]).T

            def score(some: slice) -> Array:
                scores = lookup(table[:, some], nearest)
                scores *= factor[:, None]
                scores += linalg.matmul(rows, short[:, some])
                return scores

            return score, lengths

        return prepare

    def _parts(self, codes: Array) -> tuple[Array, ...]:
        """A row is its first coordinate, then `factor * (centroid + residuals)`, of some length."""
        space, xp, count = self._space, self._space.xp, len(_header(self._code.metric))
        fields = self._fields.unpack(codes)
        header = [fields[index, :] for index in range(count)]
        nearest = linalg.clip(header[0], 0, self._centroids.shape[0] - 1)
        angles = space.put(header[1] << 2 | header[2])
        levels = self._trellis.decode(fields[count:, :]) if fields.shape[0] > count else 0.0
        residuals = levels * _gain(space.put(header[3])) * self._spread
        crossed = 2 * self._centroids_of(nearest) + residuals
        squares = space.device.lookup(self._centroid_squares, nearest) + linalg.column_dots(
            crossed, residuals, space
        )

        lengths = space.put(angles != _ZERO_ROW)
        if self._code.metric != "cosine":
            lengths = lengths * self._decode_lengths(header[4] << 4 | header[5])
        radians = angles * _ANGLE_STEP
        factor = lengths * xp.sin(radians) / xp.sqrt(linalg.clip(squares, 1e-12, math.inf))
        return nearest, residuals, lengths * xp.cos(radians), factor, lengths

    def _centroids_of(self, nearest: Array) -> Array:
        """The coded coordinates of these centroids, a column for each."""
        return self._space.xp.take(
            self._coded_centroids, self._space.cast(nearest, "int32"), axis=1
        )

    def _encode_lengths(self, lengths: Array) -> Array:
        """Finely near the usual length, and coarsely but without a gap far from it."""
        code, xp = self._code, self._space.xp
        companded = xp.asinh((xp.log(lengths) - code.log_length) / code.log_length_spread)
        steps = linalg.clip(xp.round(companded / self._length_step) + 2048, 0.0, 4095.0)
        return self._space.cast(steps, "int16")

    def _decode_lengths(self, steps: Array) -> Array:
        code, xp = self._code, self._space.xp
        companded = (self._space.put(steps) - 2048) * self._length_step
        return xp.exp(code.log_length + xp.sinh(companded) * code.log_length_spread)


def _gain(steps: Array) -> Array:
    return 2.0 ** ((steps - 48) / 8)


def _nearest(rows: Array, centroids: Array) -> Array:
    closeness = linalg.matmul(rows, centroids.T) - lengths_of(centroids) ** 2 / 2
    return Space.of(rows).xp.argmax(closeness, axis=1)


def _k_means(rows: HostArray) -> HostArray:
    """Six of Lloyd's iterations from random rows. More gain nothing."""
    n, count = len(rows), min(max(len(rows) // 16, 1), 256)
    centroids = rows[np.random.default_rng(0).choice(n, count, replace=False)]
    for _ in range(6):
        nearest = _nearest(rows, centroids)
        members = csr_array((np.ones(n, np.float32), (nearest, np.arange(n))), shape=(count, n))
        # Counting one row of zeros too pulls a small cluster in, so that it overfits less.
        centroids = (members @ rows) / (members.sum(axis=1)[:, None] + 1)
    return centroids
