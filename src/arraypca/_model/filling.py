"""Let a kernel take rows with missing cells, by giving it the model's best guess at each."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._backend import factorisations, linalg
from .._backend.space import HOST, Array, HostArray, Space
from .._backend.sparse import is_sparse
from .._cached import cached_property
from .._execute.finite import not_finite
from .._kernels.kernel import Block, BlockFunction, RowMap
from .._kernels.rows import checksum
from .._stats import holes
from .._stats.standardizer import or_one, or_zero
from .gaussian import Gaussian
from .projection import Projection


@dataclass(frozen=True)
class Filler:
    """Puts in each hole its mean under the model, given the rest of its row. It uses the host."""

    projection: Projection

    def around(self, kernel: RowMap, is_density: bool) -> RowMap:
        """If the kernel gives log-densities, they become those of the known cells alone."""

        def bind(space: Space) -> BlockFunction:
            return partial(self._apply, kernel.bind(space), is_density, space)

        return replace(kernel, bind=bind)

    def _apply(
        self,
        function: BlockFunction,
        is_density: bool,
        space: Space,
        block: Block,
        out: HostArray | None,
    ) -> Array:
        if is_sparse(block.values):  # which has no way to say that a cell is missing
            return function(block, out)
        stored = Space.of(block.values)
        if math.isfinite(checksum(stored.put(block.values), stored)):
            return function(block, out)
        rows = np.array(HOST.put(block.values))
        for row, column in np.argwhere(np.isinf(rows))[:1]:
            raise not_finite(f"row {block.rows.start + row}, column {column}", np.inf)
        log_volumes = self._fill(rows, is_density)
        results = function(block._replace(values=stored.put(rows)), out)
        return results + space.put(log_volumes[:, None]) if is_density else results

    def _fill(self, rows: HostArray, is_density: bool) -> HostArray:
        """Returns, if asked, minus the log-density of each row's holes at their mean."""
        (loadings, noise), columns = self._loadings, self._gaussian.columns
        standardizer, absent = columns.standardizer, np.isnan(rows)
        unit, shift, gain = (
            or_one(standardizer.unit),
            or_zero(standardizer.shift),
            or_one(standardizer.gain),
        )
        Z = (rows / unit - shift - or_zero(standardizer.remainder)) * gain
        Z[absent] = 0
        scores, log_volumes = linalg.matmul(Z, loadings), np.zeros(len(rows))
        for group in holes.grouped(absent, loadings.shape[1]):
            group.fill(Z, loadings, scores)
            if is_density:
                M = loadings[group.columns]
                sizes = np.log(math.sqrt(2 * math.pi) * columns.units[group.columns]).sum(axis=1)
                log_volumes[group.rows] = sizes + holes.log_determinants(M, noise) / 2
        np.copyto(rows, (Z / gain + or_zero(standardizer.remainder) + shift) * unit, where=absent)
        return log_volumes

    @cached_property
    def _gaussian(self) -> Gaussian:
        model = self.projection.current()
        if np.isnan(model.variances).any() or np.isnan(model.noise):
            raise ValueError(
                "Filling in missing cells needs noise_variance_, and an explained_variance_ for "
                "each component. Set them."
            )
        return Gaussian.of(model, invertible=True)

    @cached_property
    def _loadings(self) -> tuple[HostArray, float]:
        """B and s, as `holes` has them."""
        basis, variances, noise = (
            self._gaussian.basis,
            self._gaussian.variances,
            self._gaussian.noise,
        )
        noise = noise if math.isfinite(noise) else variances.min() / 2
        noise = max(noise, holes.LEAST_NOISE * variances.max(initial=0))
        strengths = np.sqrt(1 - noise / np.maximum(variances, noise))
        exact = (
            factorisations.orthonormal_rows(basis) if len(basis) else basis
        )  # float32's are not enough
        return np.ascontiguousarray(exact.T * strengths), noise
