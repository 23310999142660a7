"""Prepare queries for the scan on a GPU, in a few launches."""

from typing import NamedTuple

from ...._backend.cuda import cuda_kernels
from ...._backend.space import Array, HostArray, Space
from .cuda_code import CudaLayer, address, empty, kernel, matrix_structure, structure, uploaded

_QUERY_STEP = 8  # tensor cores are fastest on matrices whose sides are multiples of this
_MOST_LISTS = 256  # a header has one byte for its centroid


class CudaQueries(NamedTuple):
    """Some queries on a GPU, with their rests in the order of the code's fields."""

    coordinates: Array
    """Each query's coordinates, in the components' order: float64 for layers, and else float32."""
    terms: Array
    """Four float32 values for each query, which are a `QueryTerms` of cuda_queries.cu.

    They are its first coordinate, and the lengths of its rest, its coordinates and its whole self.
    """
    rests: Array
    """Each query's coordinates after the first, in float32 and in the order of the fields."""
    directions: Array
    """The rests over their lengths, in float16, with rows of zeros up to a multiple of eight."""
    probed: Array | None
    """Whether each query scans each list, of shape (queries, lists). None if all scan all."""

    @property
    def n_queries(self) -> int:
        """How many queries there are, without the rows that pad `directions`."""
        return len(self.terms)

    @property
    def argument(self) -> HostArray:
        """These queries as a kernel's argument: the structure `Queries` of cuda_scan.cu."""
        return structure(self.n_queries, *map(address, (self.terms, self.rests, self.probed)))

    def lengths(self) -> tuple[HostArray, HostArray]:
        """Download each query's two lengths: that of its coordinates, and that of the whole query.

        The whole query is `x / unit - mean`, normalised for cosine. It includes what the components
        leave out, so it is the longer.
        """
        _, _, kept, whole = self.terms.get().T
        # float32 would round away the distance of close rows. The whole length can stay float32:
        # `Codec.in_metric` uses it only if it is longer by more than `codec._LENGTH_ROUNDING` of
        # itself, and then no row is close.
        if self.coordinates.itemsize == 8:
            kept = (self.coordinates * self.coordinates).sum(axis=1).get() ** 0.5
        return kept, whole


class QueryLocator:
    """Gives a query x the coordinates `components @ (x / unit - mean)`, on the current GPU.

    `dtype` is the type of that product. If `normalises`, as for cosine, each query is first divided
    by its length. The code's `first_layer` gives the order of the fields, and the centroids.
    """

    def __init__(
        self,
        unit: float,
        mean: HostArray,
        components: HostArray,
        normalises: bool,
        first_layer: CudaLayer,
        dtype: str,
    ) -> None:
        self._unit = float(unit)
        self._mean = uploaded(mean, "float64")
        self._components = uploaded(components, dtype)
        self._layer = first_layer
        self._dtype = dtype
        self._normalises = normalises

    @property
    def bytes_for_a_query(self) -> int:
        """The most GPU bytes that `locate` takes for each query, with the query itself."""
        n_coordinates, n_features = self._components.shape
        itemsize = self._components.itemsize
        query_and_centred = (8 + itemsize) * n_features  # the query is float64 at most
        # Coordinates in float64 are copied: to float32 by `locate`, and then squared by `lengths`.
        coordinates = (4 if itemsize == 4 else 8 + 8) * n_coordinates
        rest_and_direction = (4 + 2) * self._layer.padded_width  # float32 and float16
        products_and_flags = (4 + 1) * _MOST_LISTS  # a float32 and a bool for each centroid
        return int(query_and_centred + coordinates + rest_and_direction + products_and_flags)

    def locate(self, queries: Array, n_probed: int) -> CudaQueries:
        """Compute the queries' coordinates in the forms that a scan reads, and choose their lists.

        `queries` is a float32 or float64 CuPy array of shape (queries, features). Each query will
        scan the `n_probed` lists whose centroids have the largest products with it, and any that
        tie with those. The result stays on the GPU.
        """
        layer = self._layer
        count = len(queries)
        device = Space.of(queries).device
        terms = empty("float32", count, 4)
        coordinates = device.matmul(self._centred(queries, terms), self._components.T)

        rests = empty("float32", count, layer.padded_width)
        directions = empty("float16", count + -count % _QUERY_STEP, layer.padded_width)
        directions[count:].fill(0)
        given = (
            coordinates.astype("float32", copy=False),
            coordinates.shape[1],
            layer.order,
            layer.padded_width,
        )
        kernel("arrange_queries")(
            (count,), (cuda_kernels.WARP,), (*given, rests, directions, terms)
        )
        if n_probed >= layer.n_lists:
            return CudaQueries(coordinates, terms, rests, directions, None)

        products = device.matmul(rests, layer.centroids.T)
        probed = empty("bool", count, layer.n_lists)
        arguments = products, count, layer.n_lists, n_probed, probed
        cuda_kernels.launch(kernel("probe_lists"), probed.size, *arguments)
        return CudaQueries(coordinates, terms, rests, directions, probed)

    def _centred(self, queries: Array, terms: Array) -> Array:
        """Give `queries / unit - mean` in the locator's type, with each row normalised for cosine.

        It also writes each resulting row's length to the last column of `terms`, which is a float32
        GPU array of shape (queries, 4).
        """
        count, n_features = queries.shape
        matrix = matrix_structure(queries)
        centred = empty(self._dtype, count, n_features)
        results = int(centred.itemsize == 8), centred, terms
        arguments = matrix, self._unit, self._mean, int(self._normalises), *results
        kernel("centre_queries")((count,), (cuda_kernels.WARP,), arguments)
        return centred
