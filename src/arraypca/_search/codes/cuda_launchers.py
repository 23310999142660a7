"""Launch the two CUDA kernels from which `cuda_encoder.py` builds the encoding of packed codes.

`RowScaler` launches scale_rows.cu, and `LayerEncoder` launches encode_rows.cu. Coordinates here
have a column for each row, so that neighbouring threads read neighbouring cells.
"""

from pathlib import Path

import numpy as np

from ..._backend import linalg
from ..._backend.cuda import cuda_kernels
from ..._backend.cuda.cuda_kernels import c_type
from ..._backend.space import Array, HostArray, Space
from ..._engine.kernels.kernel import Block
from ..._engine.kernels.standardize import is_fusable, must_split, standardize
from ..._engine.statistics.standardizer import Standardizer
from . import bits, code_header, trellis
from .code_header import HeaderTables

_SCALE_ROWS = Path(__file__).with_name("scale_rows.cu")
_ENCODE_ROWS = Path(__file__).with_name("encode_rows.cu")
# Sides are padded to multiples of this many cells, since tensor cores are slow unless lines start
# on multiples of 16 bytes.
_ALIGNMENT = 8

_MACROS = {
    **code_header.CUDA_MACROS,
    "BINS": trellis.BINS,
    "REACH": trellis.REACH,
    "GAIN_OF_ONE": trellis.GAIN_OF_ONE,
    "GAINS_AN_OCTAVE": trellis.GAINS_AN_OCTAVE,
    "LARGEST_GAIN": trellis.LARGEST_GAIN,
    "FIELDS_A_REBASE": trellis.FIELDS_A_REBASE,
}

_COORDINATE = np.dtype(
    [
        ("index", "i4"),
        ("first_bin", "i4"),
        ("inverse_spread", "f4"),
        ("importance", "f4"),
        ("gain_per_value", "f4"),
        ("spread", "f4"),
        ("bits", "i4"),
        ("first_level", "i4"),
    ]
)
"""The struct `Coordinate` of encode_rows.cu."""


def aligned(count: int) -> int:
    """Round a number of rows or columns up to a multiple of 8, which suits the tensor cores."""
    return count + -count % _ALIGNMENT


class RowScaler:
    """Standardizes the blocks of one pass, and scales each row to a length between 1 and 2."""

    def __init__(
        self,
        standardizer: Standardizer,
        space: Space,
        dtype: str,
        shortest: float,
        longest: float,
        keeps_lengths: bool,
    ) -> None:
        """Prepare to write scaled rows as `dtype`. The `standardizer` must have no gain.

        A row that is as long as `longest` is bad, and spoils `check`. If `keeps_lengths` is false,
        as for cosine, each length is reported as 1, or 0 for a zero row, and the standardizer must
        have no shift. A row whose length is not between `shortest` and `longest` is then divided by
        its largest magnitude instead of by the unit.
        """
        self._standardizer = standardizer
        self._space = space
        self._dtype = dtype
        self._length_rules = float(shortest), float(longest), int(keeps_lengths)
        vectors = standardizer.unit, standardizer.shift, standardizer.remainder
        self._operands = [None if vector is None else space.put(vector) for vector in vectors]
        self.check = space.float32.zeros()
        """A scalar that is 0 until a row is not finite or is as long as `longest`, and then inf."""

    def scale(self, block: Block) -> tuple[Array, Array]:
        """Standardize a dense block on the GPU, and give its scaled rows and their former lengths.

        Each row is multiplied by the power of two that brings its length between 1 and 2. The
        matrix has this scaler's `dtype`, and zeros pad both of its sides to multiples of 8. The
        lengths are float32 and not padded. For cosine they are 1, or 0 for a zero row. A row that
        is not finite or is too long becomes zeros, and sets `self.check` to infinity.
        """
        space = self._space
        values = block.values
        operands = self._operands
        if must_split(values, self._standardizer, space) or not is_fusable(values, space):
            values = standardize(block, self._standardizer, space)
            operands = [None] * len(operands)
        height, width = values.shape
        scaled = space.xp.empty((aligned(height), aligned(width)), dtype=self._dtype)
        lengths = space.float32.empty(height)
        kernel = cuda_kernels.from_file(
            _SCALE_ROWS,
            Stored=c_type(values.dtype),
            Work=c_type(space.host_dtype),
            Multiplied=c_type(self._dtype),
        )
        source = values, height, width, *cuda_kernels.steps(values), *operands
        results = scaled, *scaled.shape, lengths, self.check
        cuda_kernels.launch(
            kernel, cuda_kernels.WARP * len(scaled), *source, *self._length_rules, *results
        )
        return scaled, lengths


class LayerEncoder:
    """Encodes one layer of a packed code on one GPU, with the tables of the CPU's compiled loop."""

    def __init__(
        self, tables: trellis.Tables, levels: HostArray, header: HeaderTables, space: Space
    ) -> None:
        single = space.float32
        upload = space.device.from_numpy
        n_centroids, n_rest = header.centroids.shape
        n_header = len(tables.widths) - len(tables.columns)
        self._space = single
        self._n_coded = len(tables.columns)
        self.width = bits.size(tables.widths)
        """The bytes of a row's code."""
        self.centroids = single.put(np.pad(header.centroids, ((0, 0), (1, 0))).T).T
        """A row for each centroid, over all the coordinates. The first of those is zero."""
        # These are the arguments of `arraypca_encode_rows` that describe the layer, in order.
        self._layer_arguments = (
            *(upload(_coordinate_records(tables, n_rest).view(np.int32)), n_rest, self._n_coded),
            *(self.centroids, single.put(header.centroid_squares), n_centroids),
            *(single.put(tables.errors), upload(tables.twice_j)),
            *(single.put(levels), single.put(header.gains)),
            *(single.put(header.directions), len(header.directions)),
            np.float32(code_header.ANGLE_STEP),
            *(single.put(header.lengths), len(header.lengths)),
            *np.array([header.log_length, header.log_length_spread, header.length_spacing], "f4"),
            int(tables.widths[:n_header].sum()),
            *(self.width, 8 * self.width - int(tables.widths.sum())),
        )
        space.device.wait()  # so that any stream may read the tables

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        """Give this layer's uint8 codes, of shape (rows, bytes), for some rows on the GPU.

        `coordinates` has the shape (rows, components), in any layout: the other methods take its
        transpose. `lengths` has each row's length, including what the components leave out.
        """
        xp = self._space.xp
        codes = xp.empty((len(lengths), self.width), dtype=xp.uint8)
        if len(lengths):
            columns = xp.ascontiguousarray(coordinates.T, xp.float32)
            lengths = xp.ascontiguousarray(lengths, xp.float32)
            self.write(columns, self.products(columns), lengths, codes, leaves_errors=False)
        return codes

    def products(self, coordinates: Array) -> Array:
        """Multiply the centroids by `coordinates` (components, rows), to give (centroids, rows)."""
        return linalg.matmul(self.centroids, coordinates)

    def write(
        self, coordinates: Array, products: Array, lengths: Array, codes: Array, leaves_errors: bool
    ) -> None:
        """Launch the kernel that encodes rows in this layer, and writes their bytes to `codes`.

        `coordinates` has the shape (components, n), and `products`, their products with the
        centroids, (centroids, n). Both are C-ordered float32. `lengths` has the length of each row
        to encode, and any of the n columns beyond those are padding. `codes` has the shape (rows,
        bytes), and may be some columns of a wider C-ordered matrix.

        With `leaves_errors`, each row's coordinates are overwritten with their difference from the
        decoded row, and its length with that difference's, for the next layer to encode.
        """
        xp = self._space.xp
        height = len(lengths)
        stride = coordinates.shape[1]
        choices = xp.empty((self._n_coded, stride), dtype=xp.uint8)
        rows = height, stride, coordinates, products, lengths, choices
        target = codes, codes.strides[0], int(leaves_errors)
        kernel = cuda_kernels.from_file(_ENCODE_ROWS, **_MACROS)
        cuda_kernels.launch(kernel, height, *rows, *target, *self._layer_arguments)


def _coordinate_records(tables: trellis.Tables, n_rest: int) -> HostArray:
    """Make the CUDA encoder's struct for each of the `n_rest` coordinates after the first.

    A struct has the coordinate's position among all the coordinates, and what `tables` says about
    coding it. The coded coordinates come first, in the order of their fields. The others have only
    their positions, and zeros.
    """
    n_coded = len(tables.columns)
    every = np.zeros(n_rest, _COORDINATE)
    every["index"][n_coded:] = np.setdiff1d(np.arange(1, n_rest + 1), tables.columns)
    coded = every[:n_coded]
    coded["index"] = tables.columns
    coded["first_bin"] = tables.first_bins
    coded["inverse_spread"] = 1 / tables.spread
    coded["importance"] = tables.importance
    coded["gain_per_value"] = tables.gain_per_value
    coded["spread"] = tables.spread
    coded["bits"] = tables.widths[len(tables.widths) - n_coded :]
    coded["first_level"] = trellis.first_levels(coded["bits"])
    return every
