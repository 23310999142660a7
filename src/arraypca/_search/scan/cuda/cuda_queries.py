"""Prepare queries for the scan on a GPU, in a few launches."""

from typing import NamedTuple

from ...._backend.cuda import cuda_kernels
from ...._backend.space import Array, HostArray, Space
from .cuda_code import CudaCode, address, empty, kernel, matrix_structure, resident, structure

_QUERY_STEP = 8  # tensor cores are fastest on matrices whose sides are multiples of this


class CudaQueries(NamedTuple):
    """Some queries on a GPU, with their rests in the order of the code's fields."""

    coordinates: Array
    """Each query's coordinates, in the order of the components and in the locator's type."""
    terms: Array
    """For each query, a `QueryTerms` of cuda_queries.cu."""
    rests: Array
    """Each query's coordinates after the first, in float32 and in the order of the fields."""
    directions: Array
    """The rests over their lengths, in float16, and then a few rows of zeros."""
    probed: Array | None
    """Whether each query scans each list. None if they all scan every list."""

    @property
    def n_queries(self) -> int:
        return len(self.terms)

    @property
    def argument(self) -> HostArray:
        """These queries as a kernel's argument: the structure `Queries` of cuda_scan.cu."""
        return structure(self.n_queries, *map(address, (self.terms, self.rests, self.probed)))

    def lengths(self) -> tuple[HostArray, HostArray]:
        """Download the lengths of the queries' coordinates, and those of the whole queries."""
        _, _, kept, whole = self.terms.get().T
        if self.coordinates.itemsize == 8:  # float32 would round away the distance of close rows
            kept = (self.coordinates * self.coordinates).sum(axis=1).get() ** 0.5
        return kept, whole


class QueryLocator:
    """Gives a query x the coordinates `components @ (x / unit - mean)`, on the current GPU.

    `code` is the first layer, and `dtype` is the type of the product. If `normalises`, each query
    is first divided by its length.
    """

    def __init__(
        self,
        unit: float,
        mean: HostArray,
        components: HostArray,
        normalises: bool,
        code: CudaCode,
        dtype: str,
    ) -> None:
        self._unit = float(unit)
        self._mean = resident(mean, "float64")
        self._components = resident(components, dtype)
        self._code = code
        self._dtype = dtype
        self._normalises = normalises

    @property
    def bytes_for_a_query(self) -> int:
        """The most memory that `locate` takes for each query, with the query itself."""
        n_coordinates, n_features = self._components.shape
        itemsize = self._components.itemsize
        query_and_centred = (8 + itemsize) * n_features
        coordinates = (4 if itemsize == 4 else 8 + 8) * n_coordinates  # float64 ones take a copy
        rest_and_direction = (4 + 2) * self._code.width
        products_and_flags = (4 + 1) * 256
        return int(query_and_centred + coordinates + rest_and_direction + products_and_flags)

    def locate(self, queries: Array, n_probed: int) -> CudaQueries:
        """Compute the coordinates of CuPy queries, and choose the `n_probed` lists that each scans.

        The queries must be float32 or float64.
        """
        code = self._code
        count = len(queries)
        device = Space.of(queries).device
        terms = empty("float32", count, 4)
        coordinates = device.matmul(self._centred(queries, terms), self._components.T)

        rests = empty("float32", count, code.width)
        directions = empty("float16", count + -count % _QUERY_STEP, code.width)
        directions[count:].fill(0)
        given = (
            coordinates.astype("float32", copy=False),
            coordinates.shape[1],
            code.order,
            code.width,
        )
        kernel("arrange_queries")(
            (count,), (cuda_kernels.WARP,), (*given, rests, directions, terms)
        )
        if n_probed >= code.n_lists:
            return CudaQueries(coordinates, terms, rests, directions, None)

        products = device.matmul(rests, code.centroids.T)
        probed = empty("bool", count, code.n_lists)
        arguments = products, count, code.n_lists, n_probed, probed
        cuda_kernels.launch(kernel("probe_lists"), probed.size, *arguments)
        return CudaQueries(coordinates, terms, rests, directions, probed)

    def _centred(self, queries: Array, terms: Array) -> Array:
        """Give `queries / unit - mean`, normalised for cosine, and write its lengths to `terms`."""
        count, width = queries.shape
        matrix = matrix_structure(queries)
        centred = empty(self._dtype, count, width)
        results = int(centred.itemsize == 8), centred, terms
        arguments = matrix, self._unit, self._mean, int(self._normalises), *results
        kernel("centre_queries")((count,), (cuda_kernels.WARP,), arguments)
        return centred
