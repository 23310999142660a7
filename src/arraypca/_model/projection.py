"""Rows to scores and back, block by block, in the library and on the device of the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._backend.space import Array, HostArray, Space
from .._sources.blocks import Blocks, Mapped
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

    def scores(self, X: Array, space: Space, home: Space) -> Array:
        """Computed in `space`, and returned in `home`."""
        model, count = self.model, self.components.shape[0]
        if self.whiten:
            gain = np.where(model.signal, 1 / np.sqrt(model.variances), 0)[:count]
        else:
            gain = np.full(count, model.columns.magnitude)

        scaled = (gain != 1).any()

        def project(work: Space) -> Mapped:
            frame, basis, factors = self.frame.rounded(work), self.basis(work).T, work.put(gain)
            bias = work.put(frame.leftover) @ basis

            def block_scores(block: Array) -> Array:
                scores = block @ basis
                scores -= bias
                if scaled:
                    scores *= factors
                return scores

            return Blocks(X, frame.coarse, work).map(block_scores, count, home)

        delicate = self.whiten and not model.whitens_in_single
        return finite(project, X, space.precise if delicate else space.fastest)

    def rows(self, scores: Array, space: Space, home: Space) -> Array:
        model, frame, (count, width) = self.model, self.frame, self.components.shape
        gain = np.sqrt(model.variances[:count]) if self.whiten else 1 / model.columns.magnitude
        scaled = Frame(np.ones(count), np.zeros(count), np.zeros(count), np.ones(count) * gain)

        def restore(work: Space) -> Mapped:
            basis, units = self.basis(work), work.put(model.columns.units)
            small, large = (work.put(part * frame.unit) for part in (frame.remainder, frame.shift))
            blocks = Blocks(scores, scaled, work)
            return blocks.map(lambda block: (block @ basis) * units + small + large, width, home)

        return finite(restore, scores, space.fastest)

    def basis(self, work: Space) -> Array:
        basis = work.put(self.components)
        if work.double and self.fine is not None:
            return basis + work.put(self.fine[: basis.shape[0]])
        return basis


def finite(compute: Callable[[Space], Mapped], X: Array, work: Space) -> Array:
    """`compute(work)`, whose result shows a NaN in `X` for much less than a look at `X` costs."""
    result = compute(work)
    if result.finite or 0 in X.shape:
        return result.values
    finite_range(X, work)
    return (result if work.double else compute(work.precise)).values  # a product overflowed
