"""All that an IncrementalPCA has seen, and its decomposition."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend.precision import DOUBLE_EPS, FLOAT32, FLOAT64
from .._backend.space import HOST, HostArray, Space, space_on, to_numpy
from .._cached import cached_property
from .._data import Dataset
from .._execute.cluster import executor_for
from .._execute.executor import Executor
from .._execute.finite import finite_rows
from .._execute.jobs import run, workspace
from .._promise import DOUBLE, SINGLE
from .._solvers.eigh import covariance_eigh
from .._solvers.full import full
from .._solvers.spectrum import Request, most_components
from .._solvers.streams import CentredSummary, summarise
from .._stats.summary import Summary
from .attributes import ARRAYS, to_attributes
from .model import Model

_FEWEST_WORTH_A_MERGE = 256  # a merge costs as much as this many rows, and rounds the whole state


@dataclass(frozen=True)
class Stream:
    """The batches so far, and the options under which they will be decomposed."""

    rank: int | float | None
    center: bool
    standardize: bool
    width: int
    home: Space
    """The device of the results."""
    summary: Summary | None = None
    waiting: tuple["_Batch", ...] = ()
    """Copies of small batches that are not in the summary yet."""
    stored_eps: float = 0.0
    """The relative rounding of the coarsest type among the batches."""
    double: bool = False
    """Whether any batch was of a type with float64 results."""

    @property
    def count(self) -> float:
        """The sum of the rows' weights."""
        return sum(part.count for part in (self.summary, *self.waiting) if part)

    @property
    def most_components(self) -> int:
        n_rows = sum(part.n_rows for part in (self.summary, *self.waiting) if part)
        return most_components(n_rows, self.count, self.width)

    def with_batch(self, data: Dataset, device: Any) -> "Stream":
        """With these rows too. `device` is the estimator's option."""
        n = data.shape[0]
        if data.n_rows == 0:
            return self
        batch = replace(
            self, summary=None, waiting=(), stored_eps=data.stored_eps, double=data.home.double
        )
        if n < _FEWEST_WORTH_A_MERGE and data.is_local and not data.home.is_gpu:
            values = finite_rows(data, np.arange(n))
            if data.stored_eps or np.abs(values).max() * data.home.eps < 1:  # none was rounded
                return self + replace(batch, waiting=(_Batch(values, data.weights),))
        return self + replace(batch, summary=batch._summarise(data, device))

    def __add__(self, other: "Stream") -> "Stream":
        """The rows of both, with the options of this one."""
        if self.center != other.center:
            raise ValueError(
                f"center={self.center}, but rows were summed with center={other.center}. Use one "
                "value throughout, or start again with fit."
            )
        both = replace(
            self,
            summary=_merged(self.summary, other.summary),
            waiting=self.waiting + other.waiting,
            stored_eps=max(self.stored_eps, other.stored_eps),
            double=self.double or other.double,
        )
        enough = sum(len(batch.values) for batch in both.waiting) >= _FEWEST_WORTH_A_MERGE
        return both.settled() if enough else both

    def settled(self) -> "Stream":
        """With no rows waiting."""
        if not self.waiting:
            return self
        data = Dataset(np.concatenate([batch.values for batch in self.waiting]))
        if any(batch.weights is not None for batch in self.waiting):
            data = data.weighted(np.concatenate([batch.all_weights for batch in self.waiting]))
        summary = _merged(self.summary, self._summarise(data, None))
        return replace(self, summary=summary, waiting=())

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The fitted attributes. There must be enough rows for them."""
        summary = self.settled().summary
        assert summary is not None
        rank = self.most_components if self.rank is None else self.rank
        home = space_on(self.home.device, FLOAT64 if self.double else FLOAT32)
        solver, promise = (full, DOUBLE) if summary.is_factor else (covariance_eigh, SINGLE)
        with np.errstate(all="ignore"):
            Z = CentredSummary.of(summary, home, self.stored_eps, self.center, self.standardize)
            spectrum = solver(Z, Request(rank or 1, promise), HOST)
            model = Model.of(spectrum, len(spectrum.variances) if rank else 0, promise, home)
            more = {"svd_solver_": solver.__name__, "var_": home.put(Z.column_variances)}
            return to_attributes(model, home) | more | {"_model": model}

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"home": None}
        if found := state.get("attributes"):
            state["attributes"] = found | {k: to_numpy(found[k]) for k in (*ARRAYS, "var_")}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, home=HOST)

    def _summarise(self, data: Dataset, device: Any) -> Summary:
        space = workspace(data, data.home.precision, device)

        def task(executor: Executor, data: Dataset) -> Summary:
            return summarise(executor, data, space, self.center, self.stored_eps <= DOUBLE_EPS)

        return run(task, executor_for(data, device), data, space, rereads=True)


@dataclass(frozen=True)
class _Batch:
    """A few rows on the host."""

    values: HostArray
    weights: HostArray | None

    @property
    def all_weights(self) -> HostArray:
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @cached_property
    def count(self) -> float:
        return Dataset(self.values).weighted(self.weights).total_weight

    @cached_property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.all_weights))


def _merged(first: Summary | None, second: Summary | None) -> Summary | None:
    if first is None or second is None:
        return first or second
    with np.errstate(all="ignore"):
        return first + second
