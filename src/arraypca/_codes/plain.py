"""Plain vectors, which a vector database can compare directly."""

from dataclasses import dataclass, replace

import numpy as np

from .._backend import linalg
from .._backend.space import HOST_SINGLE, HostArray
from .._stats.columns import power_of_two
from . import neighbours
from .geometry import Geometry, divided, lengths_of

DTYPES = ("float32", "float16", "int8")

_ROOM = 4


def components_for(width: int, n_features: int, metric: str) -> int:
    """For L2 the last column is the length of what was left out, which adds to every distance."""
    return width - (metric == "l2" and 1 < width < n_features)


@dataclass(frozen=True)
class Plain:
    metric: str
    dtype: str
    width: int
    scale: float
    rotation: HostArray | None
    """For int8 and float16. It evens out the columns, or else the rounding of the first, which
    holds what all rows share, would drown the rest. A scale for each would change the metric."""

    @staticmethod
    def fit(geometry: Geometry, sample: HostArray, width: int, dtype: str) -> "Plain":
        metric, located, rotation = geometry.metric, geometry.locate(sample), None
        if dtype != "float32":
            # float16 has an exponent for each column, so the length that was left out can stay.
            count = width if dtype == "int8" else len(geometry.components)
            draws = np.random.default_rng(0).standard_normal((count, count))
            rotation = np.eye(width, dtype=np.float32)
            rotation[:count, :count] = linalg.orthonormal_rows(draws)
        scale = 1.0 if metric == "cosine" else geometry.unit
        code = Plain(metric, dtype, width, scale, rotation)
        both = code._vectors(*located), code._vectors(located[0], None)
        peaks = np.maximum(*(np.abs(vectors).max(axis=1) for vectors in both))
        # A few long rows would leave the rest with too few of int8's levels.
        usual = np.quantile(peaks[peaks > 0], 0.9) if peaks.any() else 1.0
        largest = float(min(peaks.max() or 1.0, _ROOM * usual))
        if dtype == "int8":
            return replace(code, scale=127 / largest)
        reach = float(np.finfo(dtype).max) ** 0.5
        if 1 / reach < largest * code.scale < reach:
            return code  # in the input's units
        return replace(code, scale=1 / float(power_of_two(np.array(largest), HOST_SINGLE)))

    def encode(self, coordinates: HostArray, lengths: HostArray) -> HostArray:
        return self._stored(self._vectors(coordinates, lengths) * self.scale)

    def encode_queries(self, coordinates: HostArray) -> HostArray:
        vectors = self._vectors(coordinates, None)
        if self.metric == "ip" and self.dtype == "int8":
            # A query's length does not change its hits, so it may fill the range.
            return self._stored(divided(vectors, np.abs(vectors).max(axis=1) / 127))
        return self._stored(vectors * self.scale)

    def decode(self, codes: HostArray) -> HostArray:
        vectors = HOST_SINGLE.put(codes) / self.scale
        return vectors if self.rotation is None else linalg.matmul(vectors, self.rotation.T)

    def scorer(self, queries: HostArray) -> neighbours.Scorer:
        padded = np.pad(queries, [(0, 0), (0, self.width - queries.shape[1])])
        return neighbours.scorer(padded, self.decode, self.metric)

    def linear(self, geometry: Geometry) -> tuple[HostArray, HostArray]:
        """The weight and the bias of `encode_queries`, before it normalises or rounds."""
        weight = self._turned(geometry.components.T.astype(np.float64), None).T * self.scale
        unit = 1 if self.metric == "cosine" else geometry.unit
        return weight / unit, -(weight @ geometry.mean)

    def _vectors(self, coordinates: HostArray, lengths: HostArray | None) -> HostArray:
        if self.metric == "cosine":
            # Neighbours share part of what was left out. Restoring half of the lost length kept
            # more of them than restoring none or all, on MiniLM, e5 and GPT-2 alike.
            coordinates = divided(coordinates, np.sqrt(lengths_of(coordinates)))
        return self._turned(coordinates, lengths)

    def _turned(self, vectors: HostArray, lengths: HostArray | None) -> HostArray:
        if vectors.shape[1] < self.width:
            kept = lengths_of(vectors)
            rest = 0 * kept if lengths is None else np.sqrt(np.maximum(lengths**2 - kept**2, 0))
            vectors = np.column_stack([vectors, rest])
        return vectors if self.rotation is None else linalg.matmul(vectors, self.rotation)

    def _stored(self, vectors: HostArray) -> HostArray:
        """A value just out of range is clipped. A row far out shrinks, to keep its direction."""
        limit = 127 if self.dtype == "int8" else float(np.finfo(self.dtype).max)
        excess = np.abs(vectors).max(axis=1) / limit
        vectors = np.clip(divided(vectors, np.maximum(excess / 1.5, 1)), -limit, limit)
        return (np.rint(vectors) if self.dtype == "int8" else vectors).astype(self.dtype)
