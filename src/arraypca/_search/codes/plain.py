"""Plain vectors: reduced rows that a vector database can compare directly.

A row's *peak* is the largest magnitude among its values.
"""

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
# More room clips fewer rows, but each doubling costs all the others one of int8's bits.
_ROOM = 4
# A row's peak may be this many times the type's limit, and only be clipped. Clipping a little keeps
# the row's length, which shrinking would not. Clipping much would change its direction.
_MOST_CLIPPED = 1.5


def components_for(width: int, n_features: int, metric: str) -> int:
    """Count the principal components needed to reduce rows of `n_features` columns to `width`.

    That is `width`, or one fewer for L2 when dimensions are dropped and `width` is above 1. The
    last column then holds the length of what was left out, which adds to every distance.
    """
    has_length_column = metric == "l2" and 1 < width < n_features
    return width - 1 if has_length_column else width


@dataclass(frozen=True)
class Plain:
    """A fitted scheme that stores a row's coordinates as a vector of float32, float16 or int8.

    A vector has `width` columns. It is `coordinates @ rotation * scale`, except that for cosine the
    coordinates are first divided by the square root of their length, and that for L2 the length
    that the components left out may be appended to them.
    """

    metric: str
    dtype: str
    width: int
    scale: float
    """The factor that brings the vectors into the range of `dtype`."""
    rotation: HostArray | None
    """A random orthogonal matrix for int8 and float16, and None for float32. It evens out the
    columns, or else the rounding of the first, which holds what all rows share, would drown the
    rest. A separate scale for each column would change the metric."""
    _rotations: Memo[Space, Array] = field(default_factory=Memo, init=False, repr=False)

    @staticmethod
    def fit(geometry: Geometry, sample: Array, width: int, dtype: str) -> "Plain":
        """Fit the scheme that stores rows as vectors of `width` columns of `dtype`.

        Types other than float32 get a random rotation. The scale is chosen so that the usual values
        from the raw rows in `sample` suit the type's range. The work is done on the device that
        holds `sample`.
        """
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
        # A database multiplies two values, so their squares should stay in the type's range.
        reach = float(np.finfo(dtype).max) ** 0.5
        if 1 / reach < largest * code.scale < reach:
            return code  # in the input's units
        return replace(code, scale=1 / float(power_of_two(np.array(largest), HOST_SINGLE)))

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        """Give vectors of `dtype` and shape (rows, width), from rows' coordinates.

        `lengths` has each row's length, including what the components leave out.
        """
        return self._cast_in_range(self._vectors(coordinates, lengths) * self.scale)

    def encode_queries(self, coordinates: Array) -> Array:
        """Turn queries' coordinates into the vectors that a database compares with the stored ones.

        They have `dtype`, and the shape (queries, width). They are made as rows' vectors are, with
        two exceptions. L2's column for the left-out length is 0. For inner products in int8, each
        query is scaled on its own, so that its largest magnitude is 127.
        """
        vectors = self._vectors(coordinates, None)
        if self.metric == "ip" and self.dtype == "int8":
            # A query's length does not change its hits, so it may fill the range.
            return self._cast_in_range(divided(vectors, _peaks(vectors) / 127))
        return self._cast_in_range(vectors * self.scale)

    def decode(self, codes: Array) -> Array:
        """Undo the scale and the rotation of stored vectors, which have been cast to float32.

        The result has the shape (rows, width), and holds the rows' coordinates, with two
        exceptions. For cosine they stay divided by the square root of their length. For L2, if
        dimensions were dropped, the last column of several is no coordinate, but the length that
        the components left out.
        """
        vectors = codes / self.scale
        return (
            vectors
            if self.rotation is None
            else linalg.matmul(vectors, self._rotation_for(codes).T)
        )

    def preparer(self, queries: Array) -> neighbours.Preparer:
        """Make the function that decodes a block of stored vectors, to be scored for these queries.

        `queries` has their coordinates. The function gives `score` and the decoded rows' lengths.
        `score` takes a slice of the queries, and gives scores of shape (rows, queries): `q @ v` for
        query q and decoded row v, less `v @ v / 2` for L2.
        """
        space = Space.of(queries)
        count, width = queries.shape
        padded = space.xp.concat([queries, space.zeros(count, self.width - width)], axis=1)
        return neighbours.preparer(padded, self.decode, self.metric)

    def linear(self, geometry: Geometry) -> tuple[HostArray, HostArray]:
        """Give the weight and the bias of the linear map from raw queries to their vectors.

        The map is `Q @ weight.T + bias`, where `weight` has the shape (width, input columns). It
        leaves out any factor that depends on the query, such as cosine's normalising, and the
        rounding to `dtype`.
        """
        weight = (
            self._extended_and_rotated(geometry.components.T.astype(np.float64), None).T
            * self.scale
        )
        unit = 1 if self.metric == "cosine" else geometry.unit
        return weight / unit, -(weight @ geometry.mean)

    def _vectors(self, coordinates: Array, lengths: Array | None) -> Array:
        """Turn coordinates into rotated vectors of `width` columns, yet to be scaled and rounded.

        For cosine, each row is first divided by the square root of its length, which restores half
        of what the components lost. For L2, a column may be appended for the length that they left
        out. That is found from `lengths`, the rows' lengths before the reduction. It is None for
        queries, which get 0.
        """
        if self.metric == "cosine":
            # Neighbours share part of what was left out. Restoring half of the lost length kept
            # more of them than restoring none or all, on MiniLM, e5 and GPT-2 alike.
            coordinates = divided(coordinates, lengths_of(coordinates) ** 0.5)
        return self._extended_and_rotated(coordinates, lengths)

    def _extended_and_rotated(self, vectors: Array, lengths: Array | None) -> Array:
        """Append a column if `vectors` has fewer than `width`, and apply the rotation, if any.

        The column has the length that the components left out of each row. That is found from
        `lengths`, the rows' lengths before the reduction. `lengths` is None for queries, which get
        0 in that column.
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

    def _cast_in_range(self, vectors: Array) -> Array:
        """Bring scaled vectors into the range of `dtype`, and cast them to it, rounding for int8.

        Values that are out of range are clipped. A row whose largest magnitude is over 1.5 times
        the limit is first shrunk to that as a whole, so that it keeps most of its direction.
        """
        space = Space.of(vectors)
        limit = 127.0 if self.dtype == "int8" else float(np.finfo(self.dtype).max)
        shrunk = divided(
            vectors, linalg.clip(_peaks(vectors) / limit / _MOST_CLIPPED, 1.0, math.inf)
        )
        vectors = linalg.clip(shrunk, -limit, limit)
        return space.cast(space.xp.round(vectors) if self.dtype == "int8" else vectors, self.dtype)


def _peaks(vectors: Array) -> Array:
    """Give the largest magnitude in each row."""
    xp = Space.of(vectors).xp
    return xp.max(xp.abs(vectors), axis=1)
