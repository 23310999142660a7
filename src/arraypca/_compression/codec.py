"""A geometry and a code, applied to whole containers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._backend import memory
from .._backend.collectors import Target
from .._backend.space import HOST, HOST_SINGLE, Array, HostArray, Space
from .._sources.container import Container
from .._sources.survey import finite_range, finite_rows
from .._summaries.frame import Frame
from . import neighbours, plain
from .geometry import Geometry, lengths_of, normalised
from .packed import Packed
from .plain import Plain

_SAMPLED_CELLS, _MOST_CELLS = 2**24, 2**26
_MOST_FRESH = 4096


def sample_size(n_features: int) -> int:
    """8,192 to 65,536 rows, but fewer where they are so wide that those would fill the memory."""
    return min(max(_SAMPLED_CELLS // n_features, 8192), 2**16, max(_MOST_CELLS // n_features, 64))


def sample(rows: Container, count: int, seed: int = 0) -> tuple[HostArray, HostArray]:
    """At most `count` rows in random order, and their indices."""
    rng, n = np.random.default_rng(seed), rows.shape[0]
    if not memory.fits(needed := 32 * min(count, n) * rows.shape[1]):
        raise MemoryError(
            f"A sample of {min(count, n):,} rows needs about {needed / 1e9:,.1f} GB, which is not "
            "free. Ask for fewer components, or reduce the rows with PCA first."
        )
    chosen = np.sort(rng.choice(n, min(count, n), replace=False, shuffle=False))
    order = rng.permutation(len(chosen))
    return finite_rows(rows, chosen)[order], chosen[order]


@dataclass(frozen=True)
class Codec:
    geometry: Geometry
    code: Plain | Packed
    error: float = 0.0
    """What `error_of` gave for the fit's rows."""

    @staticmethod
    def fit_plain(rows: HostArray, metric: str, width: int, dtype: str, space: Space) -> "Codec":
        count = plain.components_for(width, rows.shape[1], metric)
        geometry = Geometry.fit(rows, metric, count, space)
        codec = Codec(geometry, Plain.fit(geometry, rows[: 2 * _MOST_FRESH], width, dtype))
        return replace(codec, error=codec.error_of(rows[:_MOST_FRESH]))

    @staticmethod
    def fit_packed(rows: HostArray, metric: str, n_bytes: int, space: Space) -> "Codec":
        held = min(len(rows) // 8, _MOST_FRESH) if len(rows) >= 128 else 0
        fresh, fitted = rows[: held or None], rows[held:]
        geometry = Geometry.fit(fitted, metric, min(fitted.shape), space)
        parts = [geometry.locate(part) for part in np.array_split(fitted, len(fitted) // 2048 + 1)]
        coordinates, lengths = map(np.concatenate, zip(*parts, strict=True))
        code = Packed.fit(metric, n_bytes, coordinates, geometry.locate(fresh)[0], lengths)
        codec = Codec(geometry, code)
        return replace(codec, error=codec.error_of(fresh[:512]))

    def error_of(self, rows: HostArray) -> float:
        """The mean of each row's squared reconstruction error, over its squared length."""
        geometry = self.geometry
        restored = geometry.restore(self.code.decode(self.code.encode(*geometry.locate(rows))))
        if geometry.metric == "cosine":
            return float(np.mean(lengths_of(normalised(HOST.put(rows)) - restored) ** 2))
        lengths = lengths_of(rows - geometry.mean * geometry.unit)
        return float(
            np.mean((lengths_of(rows - restored) / np.where(lengths, lengths, np.inf)) ** 2)
        )

    def encode(self, rows: Container, space: Space, target: Target) -> Array:
        return self._map(self.code.encode, self.code.width, rows, space, target)

    def encode_queries(self, rows: Container, space: Space, target: Target) -> Array:
        return self._map(
            lambda z, _: self.code.encode_queries(z), self.query_width, rows, space, target
        )

    @property
    def query_width(self) -> int:
        return self.code.width if isinstance(self.code, Plain) else len(self.geometry.components)

    def decode(self, codes: Container, space: Space, target: Target) -> Array:
        blocks = codes.blocks(Frame.identity(self.code.width), HOST_SINGLE, "coding")
        width = len(self.geometry.mean)

        def restore(block: HostArray) -> HostArray:
            if not np.isfinite(block).all():
                finite_range(codes, HOST)
            return HOST_SINGLE.put(self.geometry.restore(self.code.decode(block)))

        return blocks.map(restore, width, target).values

    def search(self, queries: HostArray, codes: Container, k: int) -> tuple[HostArray, HostArray]:
        """The metric between each query and its best k decoded rows, higher when better."""
        geometry, l2 = self.geometry, self.geometry.metric == "l2"
        try:
            coordinates, lengths = geometry.locate(queries)
            blocks = codes.blocks(Frame.identity(self.code.width), HOST_SINGLE, "coding")
            scores, rows = neighbours.scan(blocks, self.code.scorer(coordinates), len(queries), k)
        except FloatingPointError:
            finite_range(codes, HOST)
            raise _out_of_range() from None
        if l2:
            scores = np.minimum(2 * scores - lengths[:, None] ** 2, 0)
        return HOST.put(scores) * (1 if geometry.metric == "cosine" else geometry.unit**2), rows

    def _map(
        self,
        function: Callable[[HostArray, HostArray], HostArray],
        width: int,
        rows: Container,
        space: Space,
        target: Target,
    ) -> Array:
        """The projection runs in `space`, and `function` on the host."""

        def attempt(work: Space) -> Array:
            blocks, locate = (
                rows.blocks(self.geometry.frame(work), work, "coding"),
                self.geometry.locator(work),
            )
            return blocks.map(lambda block: function(*locate(block)), width, target).values

        for work in (space.fastest, space.precise):
            try:
                return attempt(work)
            except FloatingPointError:
                finite_range(rows, space.precise)
        raise _out_of_range()


def _out_of_range() -> ValueError:
    return ValueError(
        "A row is over 1e18 times as long as those of the fit, which is more than a code can hold. "
        "Drop it, or fit on rows like it."
    )
