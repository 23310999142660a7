"""Rows to scores and back, block by block, in the library and on the device of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._backend import linalg
from .._backend.collectors import Target
from .._backend.space import HOST, Array, HostArray, Space
from .._sources.blocks import Mapped
from .._sources.container import Container
from .._sources.survey import finite_range
from .._summaries.frame import Frame
from .model import Model


@dataclass(frozen=True)
class Projection:
    model: Model
    frame: Frame
    components: Array
    fine: HostArray | None
    """What rounding to float32 took off the components."""
    whiten: bool

    def scores(
        self, X: Container, space: Space, target: Target, chosen: list[int] | None = None
    ) -> Array:
        """On every component, or on the `chosen` ones."""
        model, gain = self.model, self.gain()[chosen or slice(None)]
        scaled = (gain != 1).any()

        def project(work: Space) -> Mapped:
            frame = self.frame.rounded(work)
            blocks = X.blocks(frame.coarse, work, "products")
            basis = blocks.work.put(self.basis(HOST)[chosen]) if chosen else self.basis(blocks.work)
            basis, factors = basis.T, blocks.work.put(gain)
            bias = blocks.work.put(frame.leftover) @ basis

            def block_scores(block: Array) -> Array:
                scores = block @ basis
                scores -= bias
                if scaled:
                    scores *= factors
                return scores

            return blocks.map(block_scores, len(gain), target)

        delicate = self.whiten and not model.whitens_in_single
        return finite(project, X, space.precise if delicate else space.fastest)

    def rows(self, scores: Container, space: Space, target: Target) -> Array:
        model, frame, (count, width) = self.model, self.frame, self.components.shape
        gain = np.sqrt(model.variances[:count]) if self.whiten else 1 / model.columns.magnitude
        scaled = replace(Frame.identity(count), weight=np.ones(count) * gain)

        def restore(work: Space) -> Mapped:
            basis, units = self.basis(work), work.put(model.columns.units)
            small, large = (work.put(part * frame.unit) for part in (frame.remainder, frame.shift))
            blocks = scores.blocks(scaled, work)
            return blocks.map(lambda block: (block @ basis) * units + small + large, width, target)

        return finite(restore, scores, space.fastest)

    def squared_errors(self, X: Container, space: Space, target: Target) -> Array:
        """Of each row's reconstruction, in the input's units, as a column."""

        def measure(work: Space) -> Mapped:
            basis, units = self.basis(work), work.put(self.model.columns.units)

            def block_errors(block: Array) -> Array:
                residual = linalg.outside(block, basis.T) * units
                return linalg.column_squares(residual.T, work)[:, None]

            return X.blocks(self.frame.rounded(work), work).map(block_errors, 1, target)

        return finite(measure, X, space.widest)

    def linear(self) -> tuple[HostArray, HostArray]:
        """The weight and the bias of `scores`."""
        frame, basis = self.frame, self.basis(HOST) * self.gain()[:, None]
        mean = (frame.shift + frame.remainder) * frame.weight
        return basis * (frame.weight / frame.unit), -(basis @ mean)

    def gain(self) -> HostArray:
        """From scores in working units to those that are returned."""
        model, count = self.model, self.components.shape[0]
        if not self.whiten:
            return np.full(count, model.columns.magnitude)
        return np.where(model.signal, 1 / np.sqrt(model.variances), 0)[:count]

    def basis(self, work: Space) -> Array:
        basis = linalg.contiguous(work.put(self.components))
        if work.double and self.fine is not None:
            return basis + work.put(self.fine[: basis.shape[0]])
        return basis


def finite(compute: Callable[[Space], Mapped], X: Container, work: Space) -> Array:
    """`compute(work)`, whose result shows a NaN in `X` for much less than a look at `X` costs."""
    result = compute(work)
    if result.finite or 0 in X.shape:
        return result.values
    finite_range(X, work)
    return (result if work.double else compute(work.precise)).values  # a product overflowed
