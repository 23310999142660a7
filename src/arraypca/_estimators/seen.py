"""All that an IncrementalPCA has seen, and its decomposition."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from .._backend import jobs
from .._backend.space import DOUBLE_EPS, HOST, HostArray, Space, to_numpy
from .._model.model import Model
from .._promise import DOUBLE, SINGLE
from .._solvers.eigh import covariance_eigh
from .._solvers.full import full
from .._solvers.spectrum import Request
from .._sources.container import Container
from .._sources.stream import Stream, StreamSource
from .._sources.survey import finite_rows
from .base import ARRAYS, fitted_attributes

_FEWEST_WORTH_A_MERGE = 256  # a merge costs as much as this many rows, and rounds the whole state


@dataclass(frozen=True)
class Seen:
    rank: int | float | None
    center: bool
    standardize: bool
    width: int
    home: Space
    """The library and the device of the results."""
    stream: Stream | None = None
    waiting: tuple[HostArray, ...] = ()
    """Small batches that are not in the stream yet."""
    stored_eps: float = 0.0
    """That of the coarsest rows."""
    double: bool = False
    """Whether any rows were of a type with float64 results."""

    @property
    def count(self) -> int:
        return (self.stream.count if self.stream else 0) + sum(map(len, self.waiting))

    def with_rows(self, rows: Container, device: Any) -> "Seen":
        n, space = rows.shape[0], rows.workspace(rows.home, device)
        if n == 0:
            return self
        batch = replace(
            self, stream=None, waiting=(), stored_eps=rows.stored_eps, double=rows.home.double
        )
        if n < _FEWEST_WORTH_A_MERGE and rows.is_local and not rows.home.is_gpu:
            values = finite_rows(rows, np.arange(n))
            if rows.stored_eps or np.abs(values).max() * rows.home.eps < 1:  # none was rounded
                return self + replace(batch, waiting=(values,))
        return self + replace(batch, stream=batch._summed(rows, space))

    def __add__(self, other: "Seen") -> "Seen":
        """The rows of both, with the options of this one."""
        if self.center != other.center:
            raise ValueError(
                f"center={self.center}, but rows were summed with center={other.center}. Use one "
                "value throughout, or start again with fit."
            )
        both = replace(
            self,
            stream=_joined(self.stream, other.stream),
            waiting=self.waiting + other.waiting,
            stored_eps=max(self.stored_eps, other.stored_eps),
            double=self.double or other.double,
        )
        return both.settled() if sum(map(len, both.waiting)) >= _FEWEST_WORTH_A_MERGE else both

    def settled(self) -> "Seen":
        """With no rows waiting."""
        if not self.waiting:
            return self
        batch = self._summed(Container(np.concatenate(self.waiting)), HOST)
        return replace(self, stream=_joined(self.stream, batch), waiting=())

    @cached_property
    def attributes(self) -> dict[str, Any]:
        stream, n = self.settled().stream, self.count
        rank = min(n, self.width) if self.rank is None else self.rank
        if stream is None or n < max(rank, 2):
            raise NotFittedError(
                f"This IncrementalPCA has seen {n} row(s), but n_components={self.rank} needs at "
                f"least {max(rank, 2)}. Pass more to partial_fit."
            )
        home = replace(self.home, double=self.double and self.home.has_double)
        promise = DOUBLE if stream.is_factor else SINGLE
        request = Request(rank or 1, promise)

        def decompose() -> dict[str, Any]:
            options = {"center": self.center, "standardize": self.standardize}
            source = StreamSource(stream, home, self.stored_eps, **options)
            solver = full if stream.is_factor else covariance_eigh
            spectrum = solver(source, request, HOST)
            model = Model.of(spectrum, len(spectrum.variances) if rank else 0, promise)
            more = {"svd_solver_": solver.__name__, "var_": home.put(source.column_variances)}
            return fitted_attributes(model, spectrum.components, home) | more

        return jobs.run(decompose, HOST, flops=self.width**3)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"home": None}
        if found := state.get("attributes"):
            state["attributes"] = found | {k: to_numpy(found[k]) for k in (*ARRAYS, "var_")}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, home=HOST)

    def _summed(self, rows: Container, space: Space) -> Stream:
        def task() -> Stream:
            is_factor = self.stored_eps <= DOUBLE_EPS
            return Stream.of(
                rows.on(space, resident=True), space, center=self.center, is_factor=is_factor
            )

        return jobs.run(task, space, flops=rows.shape[0] * self.width**2 * rows.is_local)


def _joined(first: Stream | None, second: Stream | None) -> Stream | None:
    if first is None or second is None:
        return first or second
    return jobs.run(lambda: first + second, HOST, flops=first.matrix.size)
