"""The kernels that turn rows into scores and scores into rows, for `map_rows`."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._backend import linalg
from ..._backend.space import Array, HostArray, Memo, Space
from ..._cached import cached_property
from ..._engine.kernels import at_once, halves, rows
from ..._engine.kernels.kernel import PRODUCTS, UNCOPIED, Block, BlockFunction, RowMap
from ..._engine.statistics.columns import has_small_mean
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero, unless_all
from ..._promise import SINGLE
from .attributes import with_components
from .model import Model

# A remainder of the mean is dropped if it is within this many eps of its column's deviation, which
# is about what the product rounds away in any case.
_NEGLIGIBLE = 8
# The longest mean that float32 may take off the scores, in deviations of the first component. A
# float32 score that holds such a mean is off by up to 3e-5.
_LONGEST_MEAN = 64


class Projection:
    """A model, ready to be applied. It is kept between calls, so that a small one is quick.

    `components` is the public array itself, as comparing it with a copy would cost more than a
    small product does. So an edit in place takes effect with no need to be noticed.
    """

    def __init__(self, model: Model, components: Array, whiten: bool, tol: float = 0.0) -> None:
        """Keep the model and the public `components`. `whiten` and `tol` are the estimator's."""
        self._tol = tol
        self._model = model
        self.components = components
        self.whiten = whiten
        self.double = Space.of(model.components).double
        self._standardizers = Memo[Space, Standardizer]()
        self._forwards = Memo[Space, at_once.Forward]()
        self._backwards = Memo[Space, at_once.Backward]()
        self._gains = Memo[Space, Array]()

    def current(self) -> Model:
        """Give the model on the host, with any edits that were made in place to the components."""
        return with_components(self._model, self.components)

    @cached_property
    def scores(self) -> RowMap:
        """The kernel that turns rows into their scores."""
        count = len(self._model.variances)
        delicate = self.whiten and not self._model.whitens_in_single
        bind = self._bind_exact_scores if delicate else self._bind_scores
        block_shape = UNCOPIED if self._shifts_afterwards else PRODUCTS
        standardizer = self._model.columns.standardizer
        if self._shifts_afterwards or not (self.whiten or standardizer.steps):
            block_shape = block_shape._replace(only_multiplies=True)
        needs: Any = "float64" if delicate else "speed"
        shortcut = None if delicate else self._project_at_once
        return RowMap(
            bind,
            count,
            block_shape,
            count,
            needs,
            self.double,
            explain=self.current,
            at_once=shortcut,
        )

    @cached_property
    def restored(self) -> RowMap:
        """The kernel that turns scores back into rows, in the input's units."""
        width = len(self._model.columns.scale)
        return RowMap(
            self._bind_restored,
            width,
            cost=width,
            double=self.double,
            checked=slice(0, 1),
            at_once=self._restore_at_once,
        )

    @property
    def restored_from_logs(self) -> RowMap:
        """The kernel that turns scores back into raw rows, for a model of log(1 + X)."""
        return replace(self.restored, bind=self._bind_restored_from_logs, at_once=None)

    @property
    def squared_errors(self) -> RowMap:
        """The kernel that gives each row's squared reconstruction error, in the input's units."""
        cost = 2 * len(self._model.variances)
        return RowMap(
            self._bind_squared_errors, 1, cost=cost, needs="precision", double=self.double
        )

    def only(self, chosen: list[int]) -> "Projection":
        """Give the projection onto the `chosen` components alone, which count from 0."""
        model = self.current()
        model = replace(model, variances=model.variances[chosen], signal=model.signal[chosen])
        model = with_components(model, model.components[chosen])
        return Projection(model, model.components, self.whiten, self._tol)

    def linear(self) -> tuple[HostArray, HostArray]:
        """Give `(weight, bias)` on the host, such that `X @ weight.T + bias` is the scores of X."""
        standardizer = self._model.columns.standardizer
        basis = self.current().exact_components * or_one(self._gain).reshape(-1, 1)
        gain = or_one(standardizer.gain)
        mean = self._centre(standardizer)
        return basis * (gain / or_one(standardizer.unit)), -(basis @ (mean * gain))

    def standardizer(self, space: Space) -> Standardizer:
        """Give the model's standardizer, with a shift that is exact in `space`.

        The remainder of the mean is left out if it is negligible. The result is cached.
        """
        if space not in self._standardizers:
            columns = self._model.columns
            shifted = columns.standardizer.shifted(0, space)
            if shifted.remainder is not None:
                harmless = _NEGLIGIBLE * space.eps * np.sqrt(columns.variances)
                if (np.abs(shifted.remainder * or_one(shifted.gain)) <= harmless).all():
                    shifted = shifted.without_remainder
            self._standardizers[space] = shifted
        return self._standardizers[space]

    @cached_property
    def _shifts_afterwards(self) -> bool:
        """Whether the mean may be taken off the scores, which saves a copy of each block.

        That magnifies each term's rounding by its column's mean over its deviation. A few bits are
        far inside the promise, unless whitening magnifies them again.
        """
        standardizer = self._model.columns.standardizer
        if self.whiten or standardizer.shift is None or standardizer.gain is not None:
            return False
        return self._has_small_mean and bool(standardizer.shift.any())

    @cached_property
    def _has_small_mean(self) -> bool:
        """Whether the mean is small in each column, and for float32 also as a whole."""
        if not has_small_mean(self._model.columns):
            return False
        standardizer = self._model.columns.standardizer
        length = np.linalg.norm(self._centre(standardizer) * or_one(standardizer.gain))
        largest_variance = self._model.variances.max(initial=0)  # there may be no components
        return self.double or bool(length**2 <= _LONGEST_MEAN**2 * largest_variance)

    @cached_property
    def _gain(self) -> HostArray | None:
        """The factor for each score, from working units to those returned. None means all ones.

        With whitening it is one over the deviation, or zero for a component that is not signal.
        """
        model = self._model
        if not self.whiten:
            return unless_all(1, np.full(len(model.variances), model.columns.magnitude))
        return model.signal / np.sqrt(np.where(model.signal, model.variances, 1))

    @cached_property
    def _inverse(self) -> tuple[Standardizer, Standardizer]:
        """The two standardizers that `rows.restore` needs.

        The first scales the scores to working units. The second holds the mean and the units that
        take the product back to the input's units.
        """
        model = self._model
        columns = self._model.columns
        deviations = np.sqrt(model.variances) if self.whiten else or_one(self._gain) ** -1
        used = self.standardizer(Space.of(model.components).host)
        shift, remainder = (
            None if part is None else part * or_one(used.unit)
            for part in (used.shift, used.remainder)
        )
        scaling = Standardizer(gain=unless_all(1, deviations * np.ones(len(model.variances))))
        return scaling, Standardizer(None, shift, remainder, unless_all(1, columns.units))

    def _gain_in(self, space: Space) -> Array | None:
        """Give `_gain` as an array in `space`, which is copied there only once."""
        if space not in self._gains:
            self._gains[space] = space.put_or_none(self._gain)
        return self._gains[space]

    def _centre(self, standardizer: Standardizer) -> HostArray:
        """Give all that a standardizer subtracts from each column."""
        zeros = np.zeros_like(self._model.columns.scale)
        return zeros + or_zero(standardizer.shift) + or_zero(standardizer.remainder)

    def _project_at_once(self, space: Space, block: Block, out: Array) -> bool:
        """Write all the rows' scores to `out` by CuPy's shortcut. Tell whether that worked."""
        if space not in self._forwards:
            standardizer = self.standardizer(space)
            centre = self._centre(standardizer)[None, :]
            leaves_mean_in = self._has_small_mean and not self.whiten
            self._forwards[space] = at_once.Forward(
                standardizer,
                gain=self._gain_in(space),
                centre=space.put(centre) if leaves_mean_in else None,
                column_gain=space.put_or_none(standardizer.gain),
                allowance=halves.Allowance(
                    tolerance=float(self._tol) or SINGLE.tolerance,
                    deviation=math.sqrt(self._model.variances.max()),
                    mean_length=float(np.linalg.norm(centre)),
                ),
            )
        basis = space.put(self.components)
        return at_once.project(self._forwards[space], basis, space, block, out)

    def _restore_at_once(self, space: Space, block: Block, out: Array) -> bool:
        """Write all the restored rows to `out` by CuPy's shortcut. Tell whether that worked."""
        if self._model.columns.standardizer.unit is not None:  # the basis cannot take such units
            return False
        if space not in self._backwards:
            scaling, inverse = self._inverse
            bias = None if self._has_small_mean or inverse.shift is None else -inverse.shift
            small_part = self._centre(inverse if bias is None else replace(inverse, shift=None))
            mean_rows = at_once.mean_rows(small_part, len(self._model.variances))
            self._backwards[space] = at_once.Backward(
                gain=space.put_or_none(scaling.gain),
                units=space.put_or_none(inverse.gain),
                mean_rows=space.put(mean_rows),
                bias=space.put_or_none(bias),
            )
        basis = space.put(self.components)
        return at_once.restore(self._backwards[space], basis, space, block, out)

    def _bind_scores(self, space: Space, components: Array = None) -> BlockFunction:
        """Give the function that projects a block in `space`.

        `components`, if given, are used in place of the public ones.
        """
        basis = linalg.contiguous(space.put(self.components if components is None else components))
        operands = self.standardizer(space), basis, self._gain_in(space)
        transpose = rows.SharedTranspose()
        return partial(rows.project, *operands, self._shifts_afterwards, space, transpose=transpose)

    def _bind_exact_scores(self, space: Space) -> BlockFunction:
        """Give the function that projects a block on the float64 components, for whitening."""
        return self._bind_scores(space, self.current().exact_components)

    def _bind_restored(self, space: Space) -> BlockFunction:
        """Give the function that turns a block of scores into rows, in `space`."""
        scaling, inverse = self._inverse
        basis = linalg.contiguous(space.put(self.components))
        return partial(rows.restore, scaling, basis, inverse, space)

    def _bind_restored_from_logs(self, space: Space) -> BlockFunction:
        """Give the function that turns a block of scores into rows, and undoes log(1 + x)."""
        restore = self._bind_restored(space)
        return lambda block, out: space.xp.expm1(restore(block, out))

    def _bind_squared_errors(self, space: Space) -> BlockFunction:
        """Give the function that finds a block's squared reconstruction errors, in `space`."""
        kept = self.current().exact_components[self._model.signal if self.whiten else slice(None)]
        basis, units = map(space.put, (kept, self._model.columns.units))
        return partial(rows.squared_errors, self.standardizer(space), basis, units, space)
