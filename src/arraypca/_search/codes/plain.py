"""Plain vectors, which a vector database can compare directly."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..._backend import factorisations, linalg
from ..._backend.space import HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from ..._engine.statistics.columns import power_of_two
from ..scan import neighbours
from .geometry import Geometry, divided, lengths_of

DTYPES = ("float32", "float16", "int8")

# The scale makes room for values of up to this many times the 90th percentile of rows' peaks.
_ROOM = 4


def components_for(width: int, n_features: int, metric: str) -> int:
    """Count the principal components that plain vectors of `width` columns need.

    That is `width`, or one fewer for L2 when dimensions are dropped and `width` is above 1. The
    last column then holds the length of what was left out, which adds to every distance.
    """
    has_length_column = metric == "l2" and 1 < width < n_features
    return width - 1 if has_length_column else width


@dataclass(frozen=True)
class Plain:
    """A code that stores a row's coordinates as a vector of float32, float16 or int8.

    A vector has `width` columns. It is `coordinates @ rotation * scale`, after a step that depends
    on the metric.
    """

    metric: str
    dtype: str
    width: int
    scale: float
    rotation: HostArray | None
    """A random orthogonal matrix for int8 and float16, and None for float32. It evens out the
    columns, or else the rounding of the first, which holds what all rows share, would drown the
    rest. A separate scale for each column would change the metric."""
    _rotations: Memo[Space, Array] = field(default_factory=Memo, init=False, repr=False)

    @staticmethod
    def fit(geometry: Geometry, sample: Array, width: int, dtype: str) -> "Plain":
        """Fit the code's rotation and scale, working on the device that holds the `sample`."""
        space = Space.of(sample).float64
        metric = geometry.metric
        located = geometry.locate(sample, space)
        rotation = None
        if dtype != "float32":
            # float16 has an exponent for each column, so the length that was left out can stay.
            count = width if dtype == "int8" else len(geometry.components)
            draws = np.random.default_rng(0).standard_normal((count, count))
            rotation = np.eye(width, dtype=np.float32)
            rotation[:count, :count] = to_numpy(factorisations.orthonormal_rows(space.put(draws)))
        scale = 1.0 if metric == "cosine" else geometry.unit
        code = Plain(metric, dtype, width, scale, rotation)
        rows_and_queries = code._vectors(*located), code._vectors(located[0], None)
        peaks = to_numpy(space.xp.maximum(*map(_peaks, rows_and_queries)))
        # A few long rows would leave the rest with too few of int8's levels.
        usual = np.quantile(peaks[peaks > 0], 0.9) if peaks.any() else 1.0
        largest = float(min(peaks.max() or 1.0, _ROOM * usual))
        if dtype == "int8":
            return replace(code, scale=127 / largest)
        reach = float(np.finfo(dtype).max) ** 0.5
        if 1 / reach < largest * code.scale < reach:
            return code  # in the input's units
        return replace(code, scale=1 / float(power_of_two(np.array(largest), HOST_SINGLE)))

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        """Give the stored vectors of rows, from their coordinates and their whole lengths."""
        return self._stored(self._vectors(coordinates, lengths) * self.scale)

    def encode_queries(self, coordinates: Array) -> Array:
        """Give the vectors of `dtype` that a database compares with those from `encode`."""
        vectors = self._vectors(coordinates, None)
        if self.metric == "ip" and self.dtype == "int8":
            # A query's length does not change its hits, so it may fill the range.
            return self._stored(divided(vectors, _peaks(vectors) / 127))
        return self._stored(vectors * self.scale)

    def decode(self, codes: Array) -> Array:
        """Undo the scale and the rotation of stored vectors, which have been cast to float32."""
        vectors = codes / self.scale
        return (
            vectors
            if self.rotation is None
            else linalg.matmul(vectors, self._rotation_for(codes).T)
        )

    def scorer(self, queries: Array) -> neighbours.Scorer:
        """Make the `Scorer` that compares blocks of stored vectors with queries' coordinates."""
        space = Space.of(queries)
        (count, width) = queries.shape
        padded = space.xp.concat([queries, space.zeros(count, self.width - width)], axis=1)
        return neighbours.scorer(padded, self.decode, self.metric)

    def linear(self, geometry: Geometry) -> tuple[HostArray, HostArray]:
        """Give the weight and the bias of the linear map from raw queries to their vectors.

        The map is `Q @ weight.T + bias`. It leaves out the normalising and the rounding.
        """
        weight = self._turned(geometry.components.T.astype(np.float64), None).T * self.scale
        unit = 1 if self.metric == "cosine" else geometry.unit
        return weight / unit, -(weight @ geometry.mean)

    def _vectors(self, coordinates: Array, lengths: Array | None) -> Array:
        """Turn coordinates into vectors that are ready to be scaled and rounded.

        For cosine, half of the length that the components lost is restored first. `lengths` has the
        rows' whole lengths, and is None for queries.
        """
        if self.metric == "cosine":
            # Neighbours share part of what was left out. Restoring half of the lost length kept
            # more of them than restoring none or all, on MiniLM, e5 and GPT-2 alike.
            coordinates = divided(coordinates, lengths_of(coordinates) ** 0.5)
        return self._turned(coordinates, lengths)

    def _turned(self, vectors: Array, lengths: Array | None) -> Array:
        """Append the length that the components left out, if there is a column for it, and rotate.

        `lengths` has the rows' whole lengths. It is None for queries, which get 0 in that column.
        """
        if vectors.shape[1] < self.width:
            kept = lengths_of(vectors)
            left_out = (
                0 * kept
                if lengths is None
                else linalg.clip(lengths**2 - kept**2, 0.0, math.inf) ** 0.5
            )
            vectors = Space.of(vectors).xp.concat([vectors, left_out[:, None]], axis=1)
        return (
            vectors
            if self.rotation is None
            else linalg.matmul(vectors, self._rotation_for(vectors))
        )

    def _rotation_for(self, vectors: Array) -> Array:
        """Give the rotation on the device and in the precision of `vectors`, copying it once."""
        if (space := Space.of(vectors)) not in self._rotations:
            uploaded = space.put(self.rotation)
            space.device.wait()  # so that any stream may read it
            self._rotations[space] = uploaded
        return self._rotations[space]

    def _stored(self, vectors: Array) -> Array:
        """Bring scaled vectors into the range of `dtype`, and cast them to it.

        A value just out of range is clipped. A row that is far out of range is shrunk as a whole
        first, so that it keeps its direction.
        """
        space = Space.of(vectors)
        limit = 127.0 if self.dtype == "int8" else float(np.finfo(self.dtype).max)
        shrunk = divided(vectors, linalg.clip(_peaks(vectors) / limit / 1.5, 1.0, math.inf))
        vectors = linalg.clip(shrunk, -limit, limit)
        return space.cast(space.xp.round(vectors) if self.dtype == "int8" else vectors, self.dtype)


def _peaks(vectors: Array) -> Array:
    """Give the largest magnitude in each row."""
    xp = Space.of(vectors).xp
    return xp.max(xp.abs(vectors), axis=1)
