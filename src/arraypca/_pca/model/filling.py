"""Let a kernel take rows with missing cells, by giving it the model's best guess at each."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._backend.space import HOST, Array, HostArray, Space
from ..._backend.sparse import is_sparse
from ..._cached import cached_property
from ..._engine.executors.finite import not_finite
from ..._engine.kernels.kernel import Block, BlockFunction, RowMap
from ..._engine.kernels.rows import checksum
from ..._engine.statistics.standardizer import or_one, or_zero
from .gaussian import Gaussian
from .guesses import Guesser
from .model import Model
from .projection import Projection


@dataclass(frozen=True)
class Filler:
    """Fills each hole with its mean under the model, given the rest of its row, on the host."""

    projection: Projection

    def around(self, kernel: RowMap, is_density: bool) -> RowMap:
        """Give a kernel that fills the holes in a copy of each block, and runs `kernel` on that.

        `is_density` says that `kernel` gives log-densities. They are then corrected to be the
        densities of the known cells alone.
        """

        def bind(space: Space) -> BlockFunction:
            return partial(self._apply, kernel.bind(space), is_density, space)

        return replace(kernel, bind=bind, fills_holes=True)

    def guesses(self, are_logs: bool) -> RowMap:
        """Make the kernel that gives each row back with its holes filled, in the input's units.

        `are_logs` says that the kernel will read log(1 + x), for a model of such logarithms. It
        then undoes them after filling, and gives x.
        """

        def bind(space: Space) -> BlockFunction:
            return partial(_raw_rows, are_logs, space)

        rank, width = self.projection.components.shape
        return self.around(RowMap(bind, width, cost=2 * rank), is_density=False)

    def _apply(
        self,
        function: BlockFunction,
        is_density: bool,
        space: Space,
        block: Block,
        out: HostArray | None,
    ) -> Array:
        """Give `function(block, out)`, after filling any holes in a copy of the block.

        `function` is a kernel's, and computes in `space`. An infinity in a dense block is an error.
        `is_density` says that the results are log-densities, which are then corrected to be those
        of each row's known cells alone.
        """
        if is_sparse(block.values):  # a sparse block cannot mark a cell as missing
            return function(block, out)
        stored = Space.of(block.values)
        with stored.device.active():  # it may not be the device that computes
            is_finite = math.isfinite(checksum(stored.put(block.values), stored))
        if is_finite:
            return function(block, out)
        rows = np.array(HOST.put(block.values))
        if np.isinf(rows).any():
            row, column = np.argwhere(np.isinf(rows))[0]
            raise not_finite(f"row {block.rows.start + row}, column {column}", np.inf)
        log_volumes = self._fill(rows, is_density)
        results = function(block._replace(values=stored.put(rows)), out)
        return results + space.put(log_volumes[:, None]) if is_density else results

    def _fill(self, rows: HostArray, is_density: bool) -> HostArray:
        """Replace each NaN of `rows` in place by its mean, given the rest of its row.

        `rows` is float64, in the input's units. Return a number for each row, which is zero unless
        `is_density`. It is then minus the log-density of the filled values given the known cells,
        so that adding it to the filled row's log-density gives that of the known cells alone.
        """
        columns = self._model.columns
        unit = or_one(columns.standardizer.unit)
        shift = or_zero(columns.standardizer.shift)
        remainder = or_zero(columns.standardizer.remainder)
        gain = or_one(columns.standardizer.gain)
        absent = np.isnan(rows)
        Z = (rows / unit - shift - remainder) * gain
        guesser = self._for_densities if is_density else self._for_values
        log_volumes = guesser.fill(Z, absent, is_density) / 2
        np.copyto(rows, (Z / gain + remainder + shift) * unit, where=absent)
        if is_density:
            log_volumes += absent @ np.log(math.sqrt(2 * math.pi) * columns.units)
        return log_volumes

    @cached_property
    def _model(self) -> Model:
        """The model on the host, with any edits. It raises if the variances or noise are unset."""
        model = self.projection.current()
        if np.isnan(model.variances).any() or np.isnan(model.noise):
            raise ValueError(
                "Filling in missing cells needs noise_variance_, and an explained_variance_ for "
                "each component. Set them."
            )
        return model

    @cached_property
    def _for_densities(self) -> Guesser:
        """The guesser that fills holes before a likelihood is computed."""
        return Guesser.for_densities(Gaussian.of(self._model, invertible=True))

    @cached_property
    def _for_values(self) -> Guesser:
        """The guesser that fills holes for every purpose but a likelihood."""
        return Guesser.for_values(Gaussian.of(self._model, invertible=False))


def _raw_rows(are_logs: bool, space: Space, block: Block, out: HostArray | None) -> Array:
    """Give a block's values as an array in `space`, and undo log(1 + x) if they `are_logs`.

    `out` is not used.
    """
    rows = space.put(block.values)
    return space.xp.expm1(rows) if are_logs else rows
