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
_NEGLIGIBLE_EPS = 8
# The longest mean that float32 may take off the scores, in deviations of the first component. A
# float32 score that holds such a mean is off by up to 3e-5.
_LONGEST_MEAN = 64


class Projection:
    """A fitted model, with the kernels that turn rows into scores and scores into rows.

    It is kept between calls with the operands that it has prepared, so that a small call is quick.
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
        """Whether the model is float64, and so gives float64 results for any rows."""
        self._standardizers = Memo[Space, Standardizer]()
        self._forwards = Memo[Space, at_once.Forward]()
        self._backwards = Memo[Space, at_once.Backward]()
        self._gains = Memo[Space, Array]()

    def current(self) -> Model:
        """Give the model on the host, with any edits that were made in place to the components.

        It raises ValueError if they are no longer finite.
        """
        return with_components(self._model, self.components)

    @cached_property
    def scores(self) -> RowMap:
        """The kernel of `transform`, which turns rows into their scores, whitened if so asked.

        It computes in the fastest precision, or in float64 if whitening would magnify the rounding
        of float32 too much.
        """
        count = len(self._model.variances)
        needs_float64 = self.whiten and not self._model.whitens_in_single
        bind = self._bind_exact_scores if needs_float64 else self._bind_scores
        block_shape = UNCOPIED if self._shifts_afterwards else PRODUCTS
        standardizer = self._model.columns.standardizer
        # A sparse block that is multiplied just as it is stored may be tall and unsorted.
        if self._shifts_afterwards or not (self.whiten or standardizer.steps):
            block_shape = block_shape._replace(only_multiplies=True)
        needs: Any = "float64" if needs_float64 else "speed"
        shortcut = None if needs_float64 else self._project_at_once
        return RowMap(
            bind,
            width=count,
            block_shape=block_shape,
            cost=count,
            needs=needs,
            double=self.double,
            check_operands=self.current,  # which raises if an edit has put a NaN in the components
            at_once=shortcut,
        )

    @cached_property
    def restored(self) -> RowMap:
        """The kernel of `inverse_transform`, which turns scores into rows in the input's units."""
        width = len(self._model.columns.scale)
        return RowMap(
            self._bind_restored,
            width,
            cost=width,
            double=self.double,
            # A NaN among a row's scores reaches every column, so one shows it.
            checked_columns=slice(0, 1),
            at_once=self._restore_at_once,
        )

    @property
    def restored_from_logs(self) -> RowMap:
        """The kernel that turns scores back into rows x, for a model of log(1 + x)."""
        return replace(self.restored, bind=self._bind_restored_from_logs, at_once=None)

    @property
    def squared_errors(self) -> RowMap:
        """The kernel that gives each row's squared reconstruction error, as one column.

        That is its squared distance from `inverse_transform(transform(row))`, in the input's units.
        """
        cost = 2 * len(self._model.variances)
        return RowMap(
            self._bind_squared_errors, 1, cost=cost, needs="precision", double=self.double
        )

    def only(self, chosen: list[int]) -> "Projection":
        """Give a new projection onto the `chosen` components alone, in that order.

        They count from 0. Any edits that were made in place to the components are included.
        """
        model = self.current()
        model = replace(model, variances=model.variances[chosen], signal=model.signal[chosen])
        model = with_components(model, model.components[chosen])
        return Projection(model, model.components, self.whiten, self._tol)

    def linear(self) -> tuple[HostArray, HostArray]:
        """Give `(weight, bias)`, such that `X @ weight.T + bias` is the scores of X.

        Both are float64 on the host. `weight` is components by features, and includes any
        standardizing and whitening. `bias` has an entry for each component.
        """
        standardizer = self._model.columns.standardizer
        basis = self.current().exact_components * or_one(self._gain).reshape(-1, 1)
        gain = or_one(standardizer.gain)
        mean = self._centre(standardizer)
        return basis * (gain / or_one(standardizer.unit)), -(basis @ (mean * gain))

    def standardizer(self, space: Space) -> Standardizer:
        """Give the standardizer that centres rows and puts them in working units, for `space`.

        Its shift is the mean, rounded to the precision of `space`. What that rounds off is its
        remainder, which is left out if it is negligible beside every column's standard deviation.
        The result is cached.
        """
        if space not in self._standardizers:
            columns = self._model.columns
            shifted = columns.standardizer.shifted(offset=0, space=space)
            if shifted.remainder is not None:
                harmless = _NEGLIGIBLE_EPS * space.eps * np.sqrt(columns.variances)
                if (np.abs(shifted.remainder * or_one(shifted.gain)) <= harmless).all():
                    shifted = shifted.without_remainder
            self._standardizers[space] = shifted
        return self._standardizers[space]

    @cached_property
    def _shifts_afterwards(self) -> bool:
        """Whether to project the rows uncentred, and then subtract the mean's own scores.

        That saves a copy of each block, but magnifies each term's rounding by its column's mean
        over its deviation. So it is done only for a mean that is small but not zero, and never if
        the columns are scaled or the scores are whitened.
        """
        standardizer = self._model.columns.standardizer
        if self.whiten or standardizer.shift is None or standardizer.gain is not None:
            return False
        return self._has_small_mean and bool(standardizer.shift.any())

    @cached_property
    def _has_small_mean(self) -> bool:
        """Whether the mean is so near zero that a product with uncentred rows loses few digits.

        Each column's mean must be within 8 of its standard deviations of zero. For a float32 model,
        the mean's length must also be within 64 standard deviations of the first component. It is
        always False for values so large or small that the standardizer divides them by a unit.
        """
        if not has_small_mean(self._model.columns):
            return False
        standardizer = self._model.columns.standardizer
        length = np.linalg.norm(self._centre(standardizer) * or_one(standardizer.gain))
        largest_variance = self._model.variances.max(initial=0)  # there may be no components
        return self.double or bool(length**2 <= _LONGEST_MEAN**2 * largest_variance)

    @cached_property
    def _gain(self) -> HostArray | None:
        """For each component, what `transform` multiplies a score in working units by.

        None means all ones, which is usual without whitening. With whitening it is one over the
        component's standard deviation, or zero if its variance is only rounding.
        """
        model = self._model
        if not self.whiten:
            return unless_all(1, np.full(len(model.variances), model.columns.magnitude))
        return model.signal / np.sqrt(np.where(model.signal, model.variances, 1))

    @cached_property
    def _inverse(self) -> tuple[Standardizer, Standardizer]:
        """Two standardizers that hold what `inverse_transform` applies around its product.

        The first has a gain for each component, which takes scores to working units and so undoes
        any whitening. The second is applied backwards to the product with the components: its gain
        multiplies each column into the input's units, and its shift and remainder add the mean.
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
        backwards = Standardizer(
            shift=shift, remainder=remainder, gain=unless_all(1, columns.units)
        )
        return scaling, backwards

    def _gain_in(self, space: Space) -> Array | None:
        """Give the multiplier of each component's scores, as a cached vector in `space`.

        The multipliers whiten the scores, or take them out of working units. None means all ones.
        """
        if space not in self._gains:
            self._gains[space] = space.put_or_none(self._gain)
        return self._gains[space]

    def _centre(self, standardizer: Standardizer) -> HostArray:
        """Give the shift plus the remainder of `standardizer`, with an entry for each column.

        That is the mean that it subtracts, or zeros if it does not centre. It is float64, and in
        the input's units divided by the standardizer's `unit`, if that has one.
        """
        zeros = np.zeros_like(self._model.columns.scale)
        return zeros + or_zero(standardizer.shift) + or_zero(standardizer.remainder)

    def _project_at_once(self, space: Space, block: Block, out: Array) -> bool:
        """Write the scores of `block`, which holds all the rows on a GPU, to `out` with CuPy.

        The operands for `space` are cached. Return whether `out` holds valid scores. It does not if
        one is not finite or could overflow. The caller must then work block by block.
        """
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
        """Turn `block`, which holds all the scores on a GPU, back into rows in `out` with CuPy.

        Return whether `out` holds valid rows. It does not if a score is not finite or could
        overflow, or if the fit's values were so large or small that they were divided by a unit.
        The caller must then work block by block.
        """
        if self._model.columns.standardizer.unit is not None:  # the basis cannot take such units
            return False
        if space not in self._backwards:
            scaling, inverse = self._inverse
            # The product itself adds a small mean. A large one is added after it, to round once.
            # A bias is subtracted, and so it is minus that mean.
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
        """Put the operands in `space`, and give the function `(block, out)` that gives scores.

        `components`, if given, are used in place of the public `components_`.
        """
        basis = linalg.contiguous(space.put(self.components if components is None else components))
        operands = self.standardizer(space), basis, self._gain_in(space)
        transpose = rows.SharedTranspose()
        return partial(rows.project, *operands, self._shifts_afterwards, space, transpose=transpose)

    def _bind_exact_scores(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that gives scores from float64 components, in `space`.

        Whitening needs those if it would magnify the rounding of float32 ones too much.
        """
        return self._bind_scores(space, self.current().exact_components)

    def _bind_restored(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that turns scores into rows in the input's units.

        Its operands are put in `space`, where it computes.
        """
        scaling, inverse = self._inverse
        basis = linalg.contiguous(space.put(self.components))
        return partial(rows.restore, scaling, basis, inverse, space)

    def _bind_restored_from_logs(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that turns scores into rows and undoes log(1 + x)."""
        restore = self._bind_restored(space)
        return lambda block, out: space.xp.expm1(restore(block, out))

    def _bind_squared_errors(self, space: Space) -> BlockFunction:
        """Give the function `(block, out)` that gives each row's squared reconstruction error.

        It computes in `space`, and gives one column in the input's units. With whitening, the
        components whose variance is only rounding are left out, as their scores are zero.
        """
        kept = self.current().exact_components[self._model.signal if self.whiten else slice(None)]
        basis, units = map(space.put, (kept, self._model.columns.units))
        return partial(rows.squared_errors, self.standardizer(space), basis, units, space)
