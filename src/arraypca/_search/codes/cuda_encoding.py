"""CuPy's kernels for packed codes: one scales the rows for a product, and one encodes them.

Coordinates here have a column for each row, so that neighbouring threads read neighbouring cells.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._backend import linalg
from ..._backend.cuda import cuda_kernels
from ..._backend.cuda.cuda_kernels import c_type
from ..._backend.space import Array, HostArray, Space
from ..._engine.kernels.kernel import Block
from ..._engine.kernels.standardize import is_fusable, must_split, standardize
from ..._engine.statistics.standardizer import Standardizer
from . import bits, code_header, trellis

_SCALE_ROWS = Path(__file__).with_name("scale_rows.cu")
_ENCODE_ROWS = Path(__file__).with_name("encode_rows.cu")
# Sides are padded to multiples of this many cells, since tensor cores are slow unless lines start
# on multiples of 16 bytes.
_ALIGNMENT = 8

_MACROS = {
    **code_header.CUDA_MACROS,
    "CELLS": trellis.CELLS,
    "REACH": trellis.REACH,
    "GAIN_OF_ONE": trellis.GAIN_OF_ONE,
    "GAINS_AN_OCTAVE": trellis.GAINS_AN_OCTAVE,
    "LARGEST_GAIN": trellis.LARGEST_GAIN,
    "STEPS_A_REBASE": trellis.STEPS_A_REBASE,
}

_COORDINATE = np.dtype(
    [
        ("index", "i4"),
        ("first_cell", "i4"),
        ("inverse_spread", "f4"),
        ("importance", "f4"),
        ("outlying", "f4"),
        ("spread", "f4"),
        ("bits", "i4"),
        ("first_level", "i4"),
    ]
)
"""The struct `Coordinate` of encode_rows.cu."""


def aligned(count: int) -> int:
    """Round a number of rows or columns up to one that suits the tensor cores."""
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
        parts = standardizer.unit, standardizer.shift, standardizer.remainder
        self._operands = [None if part is None else space.put(part) for part in parts]
        self.check = space.float32.zeros()
        """A scalar that is not finite once a row was not, or was as long as `longest`."""

    def scale(self, block: Block) -> tuple[Array, Array]:
        """Give a dense block's standardized and scaled rows, and their lengths before scaling.

        The matrix of rows is padded with zeros, so that both of its sides are `aligned`.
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


class Header(NamedTuple):
    """The tables that say what each value in a code's header stands for."""

    centroids: HostArray
    """A row for each centroid, over the coordinates after the first."""
    centroid_squares: HostArray
    directions: HostArray
    """The cosine and the sine of each angle. The last entry marks a zero row, and both are 0."""
    gains: HostArray
    """The gain that each step stands for."""
    lengths: HostArray
    """The length that each step stands for. It is empty if the code stores no length."""
    log_length: float
    log_length_spread: float
    length_step: float


class LayerEncoder:
    """Encodes one layer of a packed code on one GPU, with the tables of the CPU's compiled loop."""

    def __init__(
        self, tables: trellis.Tables, levels: HostArray, meanings: Header, space: Space
    ) -> None:
        single = space.float32
        upload = space.device.from_numpy
        n_centroids, n_rest = meanings.centroids.shape
        n_header = len(tables.widths) - len(tables.coded)
        self._space = single
        self._n_coded = len(tables.coded)
        self.width = bits.size(tables.widths)
        """The bytes of a row's code."""
        self.centroids = single.put(np.pad(meanings.centroids, ((0, 0), (1, 0))).T).T
        """A row for each centroid, over all the coordinates. The first of those is zero."""
        # These are the arguments of `arraypca_encode_rows` that describe the code, in its order.
        self._code = (
            *(upload(_coordinates(tables, n_rest).view(np.int32)), n_rest, self._n_coded),
            *(self.centroids, single.put(meanings.centroid_squares), n_centroids),
            *(single.put(tables.errors), upload(tables.indices)),
            *(single.put(levels), single.put(meanings.gains)),
            *(single.put(meanings.directions), len(meanings.directions)),
            np.float32(code_header.ANGLE_STEP),
            *(single.put(meanings.lengths), len(meanings.lengths)),
            *np.array(
                [meanings.log_length, meanings.log_length_spread, meanings.length_step], "f4"
            ),
            int(tables.widths[:n_header].sum()),
            *(self.width, 8 * self.width - int(tables.widths.sum())),
        )
        space.device.wait()  # so that any stream may read the tables

    def encode(self, coordinates: Array, lengths: Array) -> Array:
        """Give uint8 codes of shape (rows, width), from rows' coordinates and whole lengths.

        Unlike the other methods, this takes `coordinates` with a row for each row, in any layout.
        """
        xp = self._space.xp
        codes = xp.empty((len(lengths), self.width), dtype=xp.uint8)
        if len(lengths):
            columns = xp.ascontiguousarray(coordinates.T, xp.float32)
            lengths = xp.ascontiguousarray(lengths, xp.float32)
            self.write(columns, self.products(columns), lengths, codes, leaves_errors=False)
        return codes

    def products(self, coordinates: Array) -> Array:
        """Give each centroid's product with each column of `coordinates`, as (centroids, rows)."""
        return linalg.matmul(self.centroids, coordinates)

    def write(
        self, coordinates: Array, products: Array, lengths: Array, codes: Array, leaves_errors: bool
    ) -> None:
        """Launch the kernel that encodes rows into `codes`, which may be columns of a wider matrix.

        `codes` is part of a C-ordered matrix. `coordinates` and their `products` with the centroids
        are C-ordered float32, with a column for each row. They have the same width, which is at
        least the number of `lengths`. With `leaves_errors`, the coordinates and the lengths are
        overwritten with those of the code's errors, for the next layer to encode.
        """
        xp = self._space.xp
        height = len(lengths)
        stride = coordinates.shape[1]
        choices = xp.empty((self._n_coded, stride), dtype=xp.uint8)
        rows = height, stride, coordinates, products, lengths, choices
        target = codes, codes.strides[0], int(leaves_errors)
        kernel = cuda_kernels.from_file(_ENCODE_ROWS, **_MACROS)
        cuda_kernels.launch(kernel, height, *rows, *target, *self._code)


def _coordinates(tables: trellis.Tables, n_rest: int) -> HostArray:
    """Make the kernel's `Coordinate` record for each of the `n_rest` coordinates after the first.

    The coded coordinates come first, in the order of their fields.
    """
    n_coded = len(tables.coded)
    every = np.zeros(n_rest, _COORDINATE)
    every["index"][n_coded:] = np.setdiff1d(np.arange(1, n_rest + 1), tables.coded)
    coded = every[:n_coded]
    coded["index"] = tables.coded
    coded["first_cell"] = tables.first_cells
    coded["inverse_spread"] = 1 / tables.spread
    coded["importance"] = tables.importance
    coded["outlying"] = tables.outlying
    coded["spread"] = tables.spread
    coded["bits"] = tables.widths[len(tables.widths) - n_coded :]
    coded["first_level"] = trellis.first_levels(coded["bits"])
    return every
