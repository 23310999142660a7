"""Packed codes: a row's direction, and its length if the metric needs it, in so many bytes.

Real embeddings share one dominant direction, so the angle to it is stored on its own. What is left
is a unit vector: the nearest of 256 centroids, plus a residual that the trellis codes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from .._backend.linalg import matmul
from .._backend.space import HostArray
from .._cached import cached_property
from . import bits, trellis
from .geometry import divided, lengths_of, normalised
from .neighbours import Scorer

_DIRECTION_FIELDS = [8, 8, 2, 6]  # the centroid, the angle in two parts, and the residual's gain
_LENGTH_FIELDS = [8, 4]
_ZERO_ROW = 1023  # in place of an angle
_ANGLE_STEP = np.pi / (_ZERO_ROW - 1)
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
        return bits.size(self._widths)

    def encode(self, coordinates: HostArray, lengths: HostArray) -> HostArray:
        sines = lengths_of(coordinates[:, 1:])
        angles = np.rint(np.arctan2(sines, coordinates[:, 0]) / _ANGLE_STEP).astype(int)
        angles[lengths == 0] = _ZERO_ROW
        rest = divided(coordinates[:, 1:], sines)
        nearest = _nearest(rest, self.centroids)
        residuals = (
            rest.T[self.coded] - self._coded_centroids.take(nearest, axis=1)
        ) / self.spread[:, None]
        size = lengths_of(residuals.T) / np.sqrt(max(len(self.coded), 1))
        gains = np.clip(np.rint(8 * np.log2(size + 1e-9) + 48), 0, 63).astype(int)
        header = [nearest, angles >> 2, angles & 3, gains]
        if self.metric != "cosine":
            header += np.divmod(self._encode_lengths(lengths), 16)
        fields = self._trellis.encode(residuals / _gain(gains))
        return bits.pack(np.vstack([np.array(header, np.uint8), fields]), self._widths)

    def encode_queries(self, coordinates: HostArray) -> HostArray:
        return coordinates

    def decode(self, codes: HostArray) -> HostArray:
        nearest, residuals, first, factor, _ = self._parts(codes)
        rest = self.centroids.T.take(nearest, axis=1)
        rest[self.coded] += residuals
        return np.vstack([first, rest * factor]).T

    def scorer(self, queries: HostArray) -> Scorer:
        """As if decoding, but a centroid's product with each query is looked up."""
        table, half = (
            matmul(self.centroids, queries[:, 1:].T),
            np.full(len(queries), -0.5, np.float32),
        )
        short = np.vstack(
            [queries[:, self.coded + 1].T, queries[:, 0], half * (self.metric == "l2")]
        )

        def prepare(codes: HostArray) -> Callable[[slice], HostArray]:
            nearest, residuals, first, factor, lengths = self._parts(codes)
            rows = np.vstack([residuals * factor, first, lengths**2]).T

            def score(some: slice) -> HostArray:
                scores = table[nearest, some]
                scores *= factor[:, None]
                scores += matmul(rows, short[:, some])
                return scores

            return score

        return prepare

    def _parts(self, codes: HostArray) -> tuple[HostArray, ...]:
        """A row is its first coordinate, then `factor * (centroid + residuals)`, of some length."""
        header, fields = np.split(bits.unpack(codes, self._widths), [len(_header(self.metric))])
        nearest, angles = np.minimum(header[0], len(self.centroids) - 1), header[1] << 2 | header[2]
        residuals = self._trellis.decode(fields) * _gain(header[3]) * self.spread[:, None]
        crossed = 2 * self._coded_centroids.take(nearest, axis=1) + residuals
        squares = self._centroid_squares[nearest] + np.einsum("ij,ij->j", crossed, residuals)

        lengths = (angles != _ZERO_ROW).astype(np.float32)
        if self.metric != "cosine":
            lengths *= self._decode_lengths(header[4] << 4 | header[5])
        radians = (angles * _ANGLE_STEP).astype(np.float32)
        factor = lengths * np.sin(radians) / np.sqrt(np.maximum(squares, 1e-12))
        return nearest, residuals, lengths * np.cos(radians), factor, lengths

    def _encode_lengths(self, lengths: HostArray) -> HostArray:
        """Finely near the usual length, and coarsely but without a gap far from it."""
        companded = np.arcsinh((np.log(lengths) - self.log_length) / self.log_length_spread)
        return np.clip(np.rint(companded / self._length_step) + 2048, 0, 4095).astype(int)

    def _decode_lengths(self, codes: HostArray) -> HostArray:
        companded = (codes.astype(int) - 2048) * self._length_step
        return np.exp(self.log_length + np.sinh(companded) * self.log_length_spread)

    @property
    def _length_step(self) -> float:
        return float(np.arcsinh(_LONGEST_LOG / self.log_length_spread)) / 2048

    @cached_property
    def _widths(self) -> HostArray:
        return np.concatenate([_header(self.metric), self.bits])

    @cached_property
    def _trellis(self) -> trellis.Trellis:
        return trellis.Trellis(self.levels, self.bits, self.importance)

    @cached_property
    def _coded_centroids(self) -> HostArray:
        return self.centroids.T[self.coded]

    @cached_property
    def _centroid_squares(self) -> HostArray:
        return lengths_of(self.centroids) ** 2


def _gain(codes: HostArray) -> HostArray:
    return np.exp2((codes.astype(np.float32) - 48) / 8)


def _nearest(rows: HostArray, centroids: HostArray) -> HostArray:
    return (matmul(rows, centroids.T) - lengths_of(centroids) ** 2 / 2).argmax(axis=1)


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
