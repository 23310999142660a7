"""All that an IncrementalPCA has seen, and its decomposition."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._backend import memory
from ..._backend.cuda import resident
from ..._backend.devices import is_out_of_memory
from ..._backend.precision import DOUBLE_EPS, FLOAT32, FLOAT64
from ..._backend.space import HOST, Array, HostArray, Space, space_on, to_numpy
from ..._cached import cached_property
from ..._engine.datasets import Dataset
from ..._engine.executors.cluster import executor_for
from ..._engine.executors.executor import LOCAL, Executor
from ..._engine.executors.jobs import run_job, workspace
from ..._engine.statistics.summary import Summary
from ..._promise import DOUBLE, SINGLE
from ..solvers.centred import CentredMatrix
from ..solvers.choice import solve
from ..solvers.eigh import by_eigh, by_products
from ..solvers.full import full
from ..solvers.leading import Goal
from ..solvers.plans import RESIDUAL_SHARE
from ..solvers.spectrum import Request, Spectrum, most_components
from ..solvers.streams import CentredSummary, Form, summarise
from .attributes import ARRAYS, to_attributes
from .batches import Batch, Batches, compacted, joined
from .model import Model

Result = TypeVar("Result")

# Fewer rows than this wait: a merge costs as much as this many rows, and rounds the whole state.
_FEWEST_WORTH_A_MERGE = 256
# The most features for which a warm start uses a scatter while there are still fewer rows than
# features. Beyond it, the Cholesky proof outweighs the Gram matrix.
_WIDEST_WORTH_AN_EARLY_SCATTER = 1024
# `eigh` takes about as long as this many products with one vector, for each feature.
_PRODUCTS_PER_FEATURE = 3


class _Subtotal(NamedTuple):
    """The scatter that a warm start last used, to which the next one adds only the newer rows."""

    summary: Summary
    n_waiting: int
    """How many waiting rows the subtotal includes, besides the rows of the stream's summary."""


@dataclass(frozen=True)
class Stream:
    """The batches so far, and the options under which they will be decomposed.

    What CuPy has summed up stays on its GPU, for as long as that has room to merge and decompose.
    """

    rank: int | float | None
    center: bool
    standardize: bool
    width: int
    home: Space
    """The device of the results."""
    summary: Summary | None = None
    waiting: Batches = ()
    """Rows that are not in the summary yet: a few, or fewer than there are columns."""
    stored_eps: float = 0.0
    """The relative rounding of the coarsest type among the batches."""
    double: bool = False
    """Whether any batch was of a type with float64 results."""
    start: Array | None = None
    """Rows near the leading components, from the last time that a result was read."""
    device: Any = None
    """The estimator's option, which says where to compute."""
    subtotal: _Subtotal | None = None
    """The last warm start's scatter. It is kept only on the host, until `summary` changes."""

    @property
    def count(self) -> float:
        """The sum of the rows' weights."""
        return sum(part.count for part in (self.summary, *self.waiting) if part)

    @property
    def weight_squares(self) -> float:
        """The sum of the squares of the rows' weights."""
        return sum(part.weight_squares for part in (self.summary, *self.waiting) if part)

    @property
    def n_rows(self) -> int:
        """How many rows have any weight."""
        return sum(part.n_rows for part in (self.summary, *self.waiting) if part)

    @property
    def most_components(self) -> int:
        """The greatest number of components that the rows so far can give."""
        return most_components(self.n_rows, self.count, self.width)

    @property
    def on_host(self) -> "Stream":
        """A copy of this stream, with nothing on a GPU and nothing to be computed on one."""
        start = self._next_start
        return replace(
            self,
            summary=self.summary and self.summary.moved_to(HOST),
            waiting=tuple(batch.on_host for batch in self.waiting),
            start=None if start is None else to_numpy(start),
            device=None,
            subtotal=None,
        )

    def with_batch(self, data: Dataset) -> "Stream":
        """Give a new stream that has these rows too: summed up, or if few copied to wait."""
        n = data.shape[0]
        if data.n_rows == 0:
            return self
        of_batch = partial(
            replace, self, stored_eps=data.stored_eps, double=data.home.double, subtotal=None
        )
        few = n < _FEWEST_WORTH_A_MERGE and not data.home.is_gpu
        if data.is_local and (few or self._is_wide(n)) and (copied := self._copied(data)):
            return self + of_batch(summary=None, waiting=(copied,))
        summary = self._summarise(data, _needs_factor(data.stored_eps), self._n_waiting)
        return self + of_batch(summary=summary, waiting=())

    def _copied(self, data: Dataset) -> Batch | None:
        """Copy rows that are to wait. They stay on their GPU, if that has room for them.

        Return None if a copy could round them, in which case they must be summed up at once.
        """
        n_rows = 3 * (self._n_waiting + data.shape[0])  # with the work arrays that they will need
        may_stay = data.space.has_kernels and str(self.device) != "cpu"
        stays = may_stay and memory.fits(8 * n_rows * self.width, data.space)
        if not stays:
            self._check_room(n_rows)
        return Batch.of(data, on_gpu=stays)

    def __add__(self, other: "Stream") -> "Stream":
        """Give a stream of the rows of both streams, with the options of this one."""
        if self.center != other.center:
            raise ValueError(
                f"center={self.center}, but rows were summed with center={other.center}. Use one "
                "value throughout, or start again with fit."
            )
        return self._within_memory(Stream._joined_with, other)

    def _within_memory(self, compute: Callable[..., Result], *others: "Stream") -> Result:
        """Give `compute(self, *others)`, and try again on the host if a GPU runs out of memory.

        With `device="cpu"`, the streams are moved to the host from the start.
        """
        streams = self, *others
        if str(self.device) != "cpu":
            try:
                return compute(*streams)
            except Exception as error:
                is_full = isinstance(error, MemoryError) or is_out_of_memory(error)
                if not (is_full and any(stream._uses_a_gpu for stream in streams)):
                    raise
        on_host = (stream.on_host if stream._uses_a_gpu else stream for stream in streams)
        return compute(*on_host)

    def _joined_with(self, other: "Stream") -> "Stream":
        """Merge two streams, and sum up their waiting rows if those are now worth a merge."""
        start = self._next_start
        both = replace(
            self,
            summary=_merged(self.summary, other.summary),
            waiting=compacted(self.waiting + other.waiting),
            stored_eps=max(self.stored_eps, other.stored_eps),
            double=self.double or other.double,
            start=other._next_start if start is None else start,
            subtotal=self._subtotal_with(other),
        )
        return (
            both if both._n_waiting < _FEWEST_WORTH_A_MERGE or both._is_wide() else both.settled()
        )

    def _subtotal_with(self, other: "Stream") -> _Subtotal | None:
        """Give a subtotal that still holds when the other stream's rows follow these."""
        if self.summary is None and not self.waiting:
            return other._next_subtotal
        return self._next_subtotal if other.summary is None else None

    def settled(self) -> "Stream":
        """Give this stream with all its waiting rows added to its summary."""
        summary = self._within_memory(lambda stream: stream._all_rows(self._keeps_factor))
        return replace(self, summary=summary, waiting=(), subtotal=None)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The fitted attributes by name, computed on first use. There must be enough rows."""
        return self._within_memory(Stream._decomposed)

    def _decomposed(self) -> dict[str, Any]:
        """Decompose the rows by the first route that applies, and give the fitted attributes.

        The result also holds the model, and the basis and the subtotal for the next warm start.
        """
        rank = self.most_components if self.rank is None else self.rank
        home = space_on(self.home.device, FLOAT64 if self.double else FLOAT32)
        request = Request(rank or 1, DOUBLE if self._keeps_factor else SINGLE)
        with np.errstate(all="ignore"):
            found = self._from_start(request, home) or self._from_rows(request, home)
            found = found or self._from_summary(request, home)
        device = Space.of(found.spectrum.components).device
        with np.errstate(all="ignore"), resident.completing(device):
            count = len(found.spectrum.variances) if rank else 0
            model = Model.of(found.spectrum, count, request.promise, home)
            more = {"svd_solver_": found.solver, "var_": home.put(found.column_variances)}
            # A copy, as a view could keep all of a GPU's eigenvectors in its memory.
            basis = 1 * found.basis if _warm_goal(request, self.width) else None
            private = {"_model": model, "_basis": basis, "_subtotal": found.subtotal}
            return to_attributes(model, home) | more | private

    def _from_rows(self, request: Request, home: Space) -> "_Decomposition | None":
        """Decompose the waiting rows as `PCA` would, while they are fewer than the columns.

        Return None if the stream is past that stage, or holds fewer rows than the components asked
        for.
        """
        if not self._is_wide() or request.least_count > self._n_waiting:
            return None
        data = joined(self.waiting).data.stored_as(self.stored_eps)
        space = workspace(data, home.precision, self.device)

        def task(executor: Executor, data: Dataset) -> tuple[str, Spectrum]:
            Z = CentredMatrix(executor, data, space, self.center, self.standardize)
            return solve(Z, replace(request, whiten=True), "auto")

        solver, spectrum = run_job(task, LOCAL, data, space, rereads=True)
        columns = spectrum.columns
        variances = (
            columns.variances * (columns.dof / columns.count) * columns.units * columns.units
        )
        return _Decomposition(solver, spectrum, variances, spectrum.components)

    def _from_start(self, request: Request, home: Space) -> "_Decomposition | None":
        """Decompose the scatter by iterating from the last components, which is a warm start.

        Return None if there are no such components, if `eigh` should be quicker, or if the answer
        is not accurate enough.
        """
        goal = _warm_goal(request, self.width)
        if self.start is None or goal is None or not self._is_worth_a_scatter:
            return None
        subtotal = None if self._uses_a_gpu else _Subtotal(self._host_scatter(), self._n_waiting)
        summary = subtotal.summary if subtotal else self._all_rows(as_factor=False)
        Z = self._centred(summary, home, request)
        with Z.summary.space.device.active():
            found = by_products(Z.covariance(), request, goal, self.start)
        if found is None or not found.is_final(request):
            return None
        return _Decomposition("covariance_eigh", found, Z.column_variances, found.basis, subtotal)

    def _host_scatter(self) -> Summary:
        """Sum up all the rows as a scatter, going on from the subtotal if there is one."""
        summary, n_summed = self.subtotal or (self.summary and self.summary.squared, 0)
        if summary is not None and n_summed == self._n_waiting:
            return summary
        newer = joined(self.waiting).after(n_summed).data
        if summary is None:
            return self._summarise_as("scatter", newer)
        return summary + self._summarise_as("rows", newer) if newer.n_rows else summary

    def _from_summary(self, request: Request, home: Space) -> "_Decomposition":
        """Decompose a summary of all the rows: by an SVD if it is a factor, or else by `eigh`."""
        Z = self._centred(self._all_rows(self._keeps_factor), home, request)
        with Z.summary.space.device.active():
            if Z.summary.is_factor:
                solver, spectrum = "full", full(Z, request, Z.summary.space)
            else:
                solver, spectrum = "covariance_eigh", by_eigh(Z.covariance(), request)
        return _Decomposition(solver, spectrum, Z.column_variances, spectrum.components)

    def _centred(self, summary: Summary | None, home: Space, request: Request) -> CentredSummary:
        """Wrap a summary as the centred matrix that solvers take, under this stream's options.

        A factor that has fewer rows than the components asked for is padded with zeros.
        """
        assert summary is not None
        if (missing := request.least_count - len(summary.matrix)) > 0:  # only for heavy weights
            summary = replace(summary, matrix=np.pad(summary.matrix, [(0, missing), (0, 0)]))
        with summary.space.device.active():
            return CentredSummary.of(summary, home, self.stored_eps, self.center, self.standardize)

    def _all_rows(self, as_factor: bool) -> Summary | None:
        """Give a summary of all the rows, including the waiting ones, or None if there are none.

        `as_factor` says whether the waiting rows are summed up as a factor, or as a scatter.
        """
        if not self.waiting:
            return self.summary
        summary = self.summary
        data = joined(self.waiting).data
        is_alike = summary and len(summary.matrix) == self.width and summary.is_factor == as_factor
        if is_alike and not self._uses_a_gpu:
            # The rows join it as they are, which spares them a square matrix of their own.
            return _merged(summary, self._summarise_as("rows", data))
        return _merged(summary, self._summarise(data, as_factor))

    @property
    def _keeps_factor(self) -> bool:
        """Whether the summary must be a factor, as a scatter would lose digits of the rows."""
        return _needs_factor(self.stored_eps)

    @property
    def _uses_a_gpu(self) -> bool:
        """Whether any rows or sums are on a GPU, or waiting rows would be sent to one."""
        if self.summary is not None and self.summary.space.is_gpu:
            return True
        if self.waiting and str(self.device).startswith("cuda"):
            return True
        return resident.meeting_space(*(batch.values for batch in self.waiting)).is_gpu

    @cached_property
    def _n_waiting(self) -> int:
        """The number of waiting rows, including any without weight."""
        return sum(len(batch.values) for batch in self.waiting)

    @property
    def _next_start(self) -> Array | None:
        """The rows for the next warm start: from this stream's decomposition, or else `start`."""
        return vars(self)["attributes"].get("_basis") if "attributes" in vars(self) else self.start

    @property
    def _next_subtotal(self) -> _Subtotal | None:
        """The subtotal for the next warm start: from this stream's decomposition, or inherited."""
        return vars(self).get("attributes", {}).get("_subtotal") or self.subtotal

    @property
    def _is_worth_a_scatter(self) -> bool:
        """Whether the rows are so many that a warm start on their scatter beats a fit to them."""
        if not self._stays_short(self._n_waiting):
            return True
        is_narrow = self.width <= _WIDEST_WORTH_AN_EARLY_SCATTER and not self._uses_a_gpu
        return is_narrow and 2 * self.n_rows > self.width

    def _is_wide(self, more: int = 0) -> bool:
        """Tell whether the stream has no summary, and `more` rows would still be worth keeping.

        Rows are kept as they came while they take less room than their summary would.
        """
        return self.summary is None and self._stays_short(self._n_waiting + more)

    def _stays_short(self, more: int) -> bool:
        """Tell whether the summary, with `more` rows added, can be a factor that is not square."""
        height = 0 if self.summary is None else len(self.summary.matrix) + 1
        return height + more < self.width and self.width > _FEWEST_WORTH_A_MERGE

    def _check_room(self, n_rows: int) -> None:
        """Raise MemoryError unless the host has room for work arrays of `n_rows` float64 rows."""
        if not memory.fits(needed := 8 * n_rows * self.width):
            raise MemoryError(
                f"IncrementalPCA needs about {needed / 1e9:,.1f} GB for {self.width:,} features, "
                f"but {memory.free_bytes() / 1e9:,.1f} GB is free. Save the batches, and fit "
                "PCA(n_components) on open_matrix(those files)."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Give the state with every array on the host, so that a pickle opens without a GPU."""
        state = vars(self.on_host) | {"home": None}
        if found := vars(self).get("attributes"):
            arrays = {name: to_numpy(found[name]) for name in (*ARRAYS, "var_")}
            state["attributes"] = found | arrays | {"_basis": state["start"], "_subtotal": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, home=HOST)

    def _summarise(self, data: Dataset, as_factor: bool, n_following: int = 0) -> Summary:
        """Sum up rows that will join the summary, in the form that suits it.

        That is a short factor while the rows are few, and then a square factor if `as_factor`, or
        else a scatter. `n_following` counts the waiting rows that will join the summary too.
        """
        space = workspace(data, data.home.precision, self.device)
        # The host makes short factors, so a GPU asks for none that is about to become square.
        n_joining = data.shape[0] + (n_following if space.is_gpu else 0)
        form: Form = "factor" if as_factor else "scatter"
        if data.is_local and self._stays_short(n_joining):
            form = "short"
        elif self.summary is None or len(self.summary.matrix) < self.width:
            self._check_room(7 * self.width)
        return self._summarise_as(form, data)

    def _summarise_as(self, form: Form, data: Dataset) -> Summary:
        """Read a dataset, and give the summary of its rows in this form."""
        space = workspace(data, data.home.precision, self.device)

        def task(executor: Executor, data: Dataset) -> Summary:
            with resident.completing(space.device):
                return summarise(executor, data, space, self.center, form)

        return run_job(task, executor_for(data, self.device), data, space, rereads=True)


class _Decomposition(NamedTuple):
    """What one route found: the spectrum, each column's variance, and the next warm start."""

    solver: str
    spectrum: Spectrum
    column_variances: HostArray
    basis: Array
    """The rows from which the next decomposition can start its iteration."""
    subtotal: _Subtotal | None = None


def _needs_factor(stored_eps: float) -> bool:
    """Tell whether rows with this rounding have more digits than a scatter would keep."""
    return stored_eps <= DOUBLE_EPS


def _warm_goal(request: Request, n_features: int) -> Goal | None:
    """Give the goal of an iteration from the last components, or None if `eigh` should beat it."""
    count = request.rank
    if not (isinstance(count, int) and n_features >= max(128, 6 * count)):
        return None
    width = 8 * math.ceil((count + max(count // 2, 8)) / 8)  # the BLAS pays for whole tiles
    patience = _PRODUCTS_PER_FEATURE * n_features / width
    return Goal(count, width, RESIDUAL_SHARE * request.promise.tolerance, patience, round_cost=2)


def _merged(first: Summary | None, second: Summary | None) -> Summary | None:
    """Give the summary of the rows of both summaries, either of which may be None."""
    if first is None or second is None:
        return first or second
    with np.errstate(all="ignore"):
        return first + second
