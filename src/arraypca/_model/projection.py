"""Rows to scores and back, block by block, in the library and on the device of the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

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

    def scores(self, X: Container, space: Space, target: Target) -> Array:
        model, count = self.model, self.components.shape[0]
        gain = self.gain()
        scaled = (gain != 1).any()

        def project(work: Space) -> Mapped:
            frame = self.frame.rounded(work)
            blocks = X.blocks(frame.coarse, work, "products")
            basis, factors = self.basis(blocks.work).T, blocks.work.put(gain)
            bias = blocks.work.put(frame.leftover) @ basis

            def block_scores(block: Array) -> Array:
                scores = block @ basis
                scores -= bias
                if scaled:
                    scores *= factors
                return scores

            return blocks.map(block_scores, count, target)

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
        basis = work.put(self.components)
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
