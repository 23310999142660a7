"""Encode rows as packed codes with CuPy, in three steps: scale them, multiply, and quantise.

The product gives each row's coordinates and its products with the centroids at once. A further
layer takes one more product and one more kernel. `Codec._row_map` is the portable form.
"""

import math

from ..._backend import linalg
from ..._backend.space import Array, Space
from ..._engine.kernels.kernel import Block, BlockFunction
from ..._engine.kernels.standardize import densified
from . import cuda_launchers
from .geometry import Geometry, shortest_measurable
from .layered import Layered
from .packed import Packed

# float16 rounds a row and the components, each by a mean square of at most 2^-22 / 3 of the row's
# squared length. A code may take that if it adds under a thousandth to its own squared error.
_LEAST_ERROR_FOR_HALF = 1000 * 2 * 2.0**-22 / 3

# An H100 does 50 float32 operations while it moves 2.7 bytes. Each result takes two operations for
# each column, and its 4 bytes are written and read. So at 74 columns the two take as long.
# float16 makes some codes differ from a CPU's, so it is used only where it can halve that time.
_NARROWEST_FOR_HALF = 2 * 74

# A thread takes a row, and an H100 holds about this many threads. More rows would only take memory.
_MOST_ROWS = 2**18
# The most cells in one product. This lets rows of up to 768 columns reach `_MOST_ROWS`.
_MOST_CELLS = 2**28


class CudaEncoder:
    """Encodes raw rows as packed codes on one GPU, standardizing them in `space`."""

    def __init__(
        self, geometry: Geometry, code: Packed | Layered, error: float, space: Space
    ) -> None:
        """Upload the tables, and choose the type in which rows are multiplied.

        `code` is the fitted scheme. `error` is its mean squared error over a row's squared length.
        A large error allows float16.
        """
        self._geometry = geometry
        self._space = space
        self._width = code.width
        self._layers = [layer.for_cuda(space) for layer in code.layers]
        self._dtype = _type_of_product(geometry, code, error, space)
        self._basis = self._make_basis()
        self._batch_height = min(_MOST_ROWS, max(_MOST_CELLS // max(self._basis.shape), 1))
        space.device.wait()  # so that any stream may read the basis

    def for_one_pass(self) -> BlockFunction:
        """Make the function that turns a block of raw rows into uint8 codes of shape (rows, bytes).

        It serves a `RowMap` for one pass over a dataset, and ignores its argument `out`. It leaves
        a scalar in `block.scratch.checksum`, which is infinite if any row so far was not finite or
        was too long.
        """
        xp = self._space.xp
        scaler = self._new_scaler()

        def encode(block: Block, out: Array | None) -> Array:
            codes = xp.empty((block.values.shape[0], self._width), dtype=xp.uint8)
            self._fill(scaler, block, codes)
            block.scratch.checksum = scaler.check
            return codes

        return encode

    def at_once(self, block: Block, codes: Array) -> bool:
        """Encode a block of raw rows into `codes`, which is uint8 of shape (rows, bytes).

        Give True if every row was finite and short enough to encode. Otherwise the codes are of no
        use.
        """
        scaler = self._new_scaler()
        self._fill(scaler, block, codes)
        return math.isfinite(scaler.check)

    def _new_scaler(self) -> cuda_launchers.RowScaler:
        """Make a `RowScaler`, which standardizes raw rows for this geometry and scales them.

        It remembers whether any row was not finite or was too long, so each pass needs a new one.
        """
        geometry = self._geometry
        return cuda_launchers.RowScaler(
            geometry.standardizer(self._space),
            self._space,
            self._dtype,
            shortest_measurable(self._space, geometry.unit),
            geometry.longest,
            keeps_lengths=geometry.metric != "cosine",
        )

    def _fill(self, scaler: cuda_launchers.RowScaler, block: Block, codes: Array) -> None:
        """Encode a block of raw rows into `codes`, a batch at a time to bound the memory.

        `scaler` prepares each batch, and records in its `check` any row that cannot be encoded.
        """
        block = densified(block)
        for start in range(0, len(codes), self._batch_height):
            batch = slice(start, start + self._batch_height)
            rows, lengths = scaler.scale(block._replace(values=block.values[batch]))
            self._write(rows, lengths, codes[batch])

    def _make_basis(self) -> Array:
        """Make the matrix whose product with a row gives its coordinates and centroid products.

        Its rows are the components, and then the first layer's centroids mapped back to the input's
        columns. Zeros pad its width to a multiple of 8, and it has the type in which rows are
        multiplied.
        """
        space = self._space if self._dtype == "float64" else self._space.float32
        components = space.put(self._geometry.components)
        centroids = linalg.matmul(space.put(self._layers[0].centroids), components)
        count, width = components.shape
        shape = count + len(centroids), cuda_launchers.aligned(width)
        basis = space.xp.zeros(shape, dtype=self._dtype)
        basis[:count, :width] = components
        basis[count:, :width] = centroids
        return basis

    def _write(self, rows: Array, lengths: Array, codes: Array) -> None:
        """Multiply rows by the basis, and write each layer's bytes side by side in `codes`.

        `rows` and `lengths` come from `RowScaler.scale`: the standardized rows, scaled and padded,
        and their lengths before scaling. `lengths` is overwritten if there are several layers.
        """
        if self._dtype == "float64":
            both = self._space.float32.put(linalg.matmul(self._basis, rows.T))
        else:
            both = self._space.device.multiply_runs(self._basis.T, rows.T, 1)[0]
        count = len(self._geometry.components)
        coordinates = both[:count]
        start = 0
        for layer in self._layers:
            products = both[count:] if layer is self._layers[0] else layer.products(coordinates)
            own_bytes = codes[:, start : start + layer.width]
            is_last = layer is self._layers[-1]
            layer.write(coordinates, products, lengths, own_bytes, leaves_errors=not is_last)
            start += layer.width


def _type_of_product(geometry: Geometry, code: Packed | Layered, error: float, space: Space) -> str:
    """Choose the type in which rows are multiplied by the components, and give its name.

    A `code` in layers takes the precision of `space`. One layer takes "float16" if the rows are
    wide, the GPU has tensor cores, and `error`, the code's mean relative squared error, is large
    enough to hide the rounding. Otherwise it takes "float32". The number of rows plays no role, so
    that a row's code does not depend on the size of its block.
    """
    # Layers can keep all the precision of float32, so the product must not lose any.
    if isinstance(code, Layered):
        return space.host_dtype.name
    is_wide = geometry.components.shape[1] >= _NARROWEST_FOR_HALF
    if is_wide and error >= _LEAST_ERROR_FOR_HALF and space.device.has_tensor_cores():
        return "float16"
    return "float32"
