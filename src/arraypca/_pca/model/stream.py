"""All that an IncrementalPCA has seen, and its decomposition.

A stream holds its rows in two parts. Waiting rows are copies of rows as they came. The rest are
reduced to a `Summary`: their count, their mean, and their scatter or a factor R of it, for which
`R.T @ R` is the scatter. A stream of p features is in one of these states:

    State          When                                        Decomposed by
    only rows      p > 256, and fewer than p rows              `solve`, as in `PCA`
    short factor   the same, but some rows could not be kept   an SVD of R, which has under p rows
    square factor  otherwise, if all are float64 or integers   an SVD of R
    scatter        otherwise, if any are float32 or 16-bit     `eigh`

A file keeps no rows, so a stream that was saved in the first state is loaded in the second. A Dask
batch gives a square at once. In the last three states, up to 255 rows may wait beside the summary,
which they join before it is decomposed.

In any state a warm start may come first, if few components of at least 128 features are wanted and
it should be the quicker way. It is an iteration on the scatter, which starts from the components of
the previous decomposition.
"""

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
# A stream of up to this many features goes straight to a square summary. By the time that its rows
# are worth a merge, they are at least as many as its features.
_WIDEST_ALWAYS_SQUARE = _FEWEST_WORTH_A_MERGE
# The most features for which a warm start uses a scatter while there are still fewer rows than
# features. Beyond it, the Cholesky factorisation that checks a warm start takes longer than a new
# fit to the rows' Gram matrix.
_WIDEST_WORTH_AN_EARLY_SCATTER = 1024

# Allowances by which a lack of memory is found before the work starts. Larger ones would refuse
# streams that fit, and smaller ones would let a stream run out when it is decomposed.
_COPIES_OF_WAITING_ROWS = 3  # the batches, their concatenation, and that centred
_COPIES_OF_A_SQUARE = 7  # the summaries in a merge, and the work arrays of their decomposition

# `eigh` takes about as long as this many products with one vector, for each feature.
_PRODUCTS_PER_FEATURE = 3
# With fewer features, `eigh` is so quick that an iteration's many small calls would save little.
_FEWEST_FEATURES_TO_ITERATE = 128
# The iteration has 1.5 vectors or more for each component. So with fewer features than this for
# each, `eigh` takes less time than 12 products with those vectors.
_FEWEST_FEATURES_PER_COMPONENT = 6
# An allowance for the time that a round of the iteration takes to orthonormalize and check its
# vectors, counted in products with them. A larger one gives way to `eigh` sooner.
_ROUND_COST = 2
# The iteration's vectors come in multiples of this, as the BLAS pays for whole tiles.
_TILE = 8


class _Subtotal(NamedTuple):
    """The scatter that a warm start last used, to which the next one adds only the newer rows."""

    summary: Summary
    """The summary of the rows that the warm start covered, which holds their scatter."""
    n_waiting: int
    """How many waiting rows the subtotal includes, besides the rows of the stream's summary."""


@dataclass(frozen=True)
class Stream:
    """All the rows that an IncrementalPCA has seen, as copies or as a summary, with its options.

    A stream is immutable: adding a batch gives a new one. What CuPy has summed up stays on its GPU,
    for as long as that has room to merge and decompose.
    """

    rank: int | float | None
    """The `n_components` option: a number, a fraction of the variance, or None for all."""
    center: bool
    standardize: bool
    width: int
    """The number of features."""
    home: Space
    """A space on the device of the results. Their precision comes from `double`."""
    summary: Summary | None = None
    """The count, mean and scatter of the rows that are no longer kept. None if there are none."""
    waiting: Batches = ()
    """Rows that are not in the summary yet: a few, or fewer than there are columns."""
    stored_eps: float = 0.0
    """The machine epsilon of the coarsest floating-point type among the batches, or else 0."""
    double: bool = False
    """Whether any batch was of a type with float64 results."""
    start: Array | None = None
    """The leading eigenvectors of the previous decomposition, as rows, for a warm start."""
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
        """A copy of this stream with all its arrays in NumPy, and its `device` option reset.

        The copy keeps the vectors for the next warm start, but no cached attributes or scatter. Its
        results still go to the device of `home`.
        """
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
        """Give a new stream that has the rows of `data` too. This stream is not changed.

        The rows are copied to wait for a later merge if they are fewer than 256 and on the host, or
        if a stream of over 256 features has no summary and would still have fewer rows than
        features. Otherwise, and always for a Dask array, they are reduced to their mean and scatter
        at once. If no row has any weight, this very stream is returned.
        """
        n = data.shape[0]
        if data.n_rows == 0:
            return self
        # The batch becomes a stream of its own, with this one's options, which is then added.
        stream_of_batch = partial(
            replace, self, stored_eps=data.stored_eps, double=data.home.double, subtotal=None
        )
        are_few = n < _FEWEST_WORTH_A_MERGE and not data.home.is_gpu
        should_wait = data.is_local and (are_few or self._keeps_only_rows(n))
        if should_wait and (copied := self._copy_to_wait(data)):
            return self + stream_of_batch(summary=None, waiting=(copied,))
        summary = self._summarise(data, _needs_factor(data.stored_eps), self._n_waiting)
        return self + stream_of_batch(summary=summary, waiting=())

    def _copy_to_wait(self, data: Dataset) -> Batch | None:
        """Copy the rows of `data` into a `Batch`, which will wait to join the stream's summary.

        CuPy's rows stay on their GPU, unless it lacks room or the `device` option is "cpu". Any
        others go to the host, and MemoryError is raised if that lacks room. Return None if a copy
        could round the values, as it could large integers.
        """
        n_rows = _COPIES_OF_WAITING_ROWS * (self._n_waiting + data.shape[0])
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

        The second try gets host copies of the streams that use a GPU. If this stream's `device`
        option is "cpu", it is the only try. Any other error is raised.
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
        """Give a stream of this one's rows and then `other`'s, with this one's options.

        The summaries are merged, and the waiting rows are put together. Once 256 rows wait, they
        join the summary, unless there is none yet and they are still fewer than the features.
        """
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
        if both._n_waiting < _FEWEST_WORTH_A_MERGE or both._keeps_only_rows():
            return both
        return both.settled()

    def _subtotal_with(self, other: "Stream") -> _Subtotal | None:
        """Give the cached scatter that stays valid when `other`'s rows follow this stream's.

        A warm start leaves such a scatter, so that the next one need add only newer waiting rows.
        If this stream is empty, it is `other`'s. Otherwise it is this stream's, provided that
        `other` has only waiting rows. Return None if there is no valid one.
        """
        if self.summary is None and not self.waiting:
            return other._next_subtotal
        return self._next_subtotal if other.summary is None else None

    def settled(self) -> "Stream":
        """Give a copy of this stream in which all the waiting rows have joined the summary."""
        summary = self._within_memory(
            lambda stream: stream._summary_of_all_rows(self._keeps_factor)
        )
        return replace(self, summary=summary, waiting=(), subtotal=None)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The fitted attributes by name, computed on first use. There must be enough rows."""
        return self._within_memory(Stream._decomposed)

    def _decomposed(self) -> dict[str, Any]:
        """Compute the PCA of all the rows, and give the fitted attributes by name.

        It tries an iteration from the previous components, then a fit to the kept rows, and then a
        decomposition of the summary. Besides the public attributes, the result has the `Model` as
        "_model". For the next warm start it has the leading eigenvectors as "_basis" and the
        scatter as "_subtotal", either of which may be None.
        """
        rank = self.most_components if self.rank is None else self.rank
        home = space_on(self.home.device, FLOAT64 if self.double else FLOAT32)
        # A model of no components still needs the first variance, which sets its floor.
        request = Request(rank or 1, DOUBLE if self._keeps_factor else SINGLE)
        with np.errstate(all="ignore"):
            found = (
                self._from_warm_start(request, home)
                or self._from_waiting_rows(request, home)
                or self._from_summary(request, home)
            )
        device = Space.of(found.spectrum.components).device
        with np.errstate(all="ignore"), resident.completing(device):
            n_components = len(found.spectrum.variances) if rank else 0
            model = Model.of(found.spectrum, n_components, request.promise, home)
            more = {"svd_solver_": found.solver, "var_": home.put(found.column_variances)}
            # A copy, as a view could keep all of a GPU's eigenvectors in its memory.
            basis = 1 * found.basis if _warm_goal(request, self.width) else None
            private = {"_model": model, "_basis": basis, "_subtotal": found.subtotal}
            return to_attributes(model, home) | more | private

    def _from_waiting_rows(self, request: Request, home: Space) -> "_Decomposition | None":
        """Decompose a wide stream that still has copies of all its rows, by `PCA`'s "auto" solver.

        Return None unless the stream has no summary, over 256 features, fewer rows than features,
        and at least as many rows as the components asked for. The answer is accurate enough to
        whiten, whatever `request.whiten` says. `home` gives only the precision to compute in.
        """
        if not self._keeps_only_rows() or request.least_count > self._n_waiting:
            return None
        data = joined(self.waiting).data.stored_as(self.stored_eps)
        space = workspace(data, home.precision, self.device)

        def task(executor: Executor, data: Dataset) -> tuple[str, Spectrum]:
            Z = CentredMatrix(executor, data, space, self.center, self.standardize)
            # The estimator may be told to whiten after this, without another decomposition.
            return solve(Z, replace(request, whiten=True), "auto")

        solver, spectrum = run_job(task, LOCAL, data, space, rereads=True)
        columns = spectrum.columns
        uncorrected = columns.variances * (columns.dof / columns.count)  # `var_` has ddof 0
        variances = uncorrected * columns.units * columns.units
        return _Decomposition(solver, spectrum, variances, spectrum.components)

    def _from_warm_start(self, request: Request, home: Space) -> "_Decomposition | None":
        """Decompose the scatter of all the rows by iterating from the previous components.

        `home` is the space of the results. Return None if the stream has no previous components, if
        `eigh` or a fit to the kept rows should be quicker, or if the iteration gives up or is less
        accurate than `request` asks.
        """
        goal = _warm_goal(request, self.width)
        if self.start is None or goal is None or not self._is_worth_a_warm_start:
            return None
        subtotal = None if self._uses_a_gpu else _Subtotal(self._host_scatter(), self._n_waiting)
        summary = subtotal.summary if subtotal else self._summary_of_all_rows(as_factor=False)
        Z = self._centred(summary, home, request)
        with Z.summary.space.device.active():
            found = by_products(Z.covariance(), request, goal, self.start)
        if found is None or not found.is_final(request):
            return None
        return _Decomposition("covariance_eigh", found, Z.column_variances, found.basis, subtotal)

    def _host_scatter(self) -> Summary:
        """Give a summary of all the rows that holds their scatter, and not a factor of it.

        If the last warm start left its scatter in `subtotal`, only the newer waiting rows are added
        to that. The stream must have some rows, all on the host.
        """
        summary: Summary | None
        if self.subtotal is not None:
            summary, n_summed = self.subtotal
        else:
            summary = None if self.summary is None else self.summary.squared
            n_summed = 0
        if summary is not None and n_summed == self._n_waiting:
            return summary
        newer = joined(self.waiting).after(n_summed).data
        if summary is None:
            return self._summarise_as("scatter", newer)
        if newer.n_rows == 0:  # none of them has any weight
            return summary
        return summary + self._summarise_as("rows", newer)

    def _from_summary(self, request: Request, home: Space) -> "_Decomposition":
        """Decompose the summary of all the rows, including the waiting ones. This always applies.

        A summary that holds a factor of the scatter gets an SVD, and one that holds the scatter
        itself gets `eigh`. `home` is the space of the results.
        """
        Z = self._centred(self._summary_of_all_rows(self._keeps_factor), home, request)
        with Z.summary.space.device.active():
            if Z.summary.is_factor:
                solver, spectrum = "full", full(Z, request, Z.summary.space)
            else:
                solver, spectrum = "covariance_eigh", by_eigh(Z.covariance(), request)
        return _Decomposition(solver, spectrum, Z.column_variances, spectrum.components)

    def _centred(self, summary: Summary | None, home: Space, request: Request) -> CentredSummary:
        """Wrap `summary`, which must not be None, as the centred matrix that solvers take.

        The stream's `center` and `standardize` apply, and the working units suit results in `home`.
        If the summary holds a factor with fewer rows than the components that `request` asks for,
        that is padded with rows of zeros.
        """
        assert summary is not None
        # Weights above 1 count as repeated rows, and so allow more components than there are rows.
        if (missing := request.least_count - len(summary.matrix)) > 0:
            summary = replace(summary, matrix=np.pad(summary.matrix, [(0, missing), (0, 0)]))
        with summary.space.device.active():
            return CentredSummary.of(summary, home, self.stored_eps, self.center, self.standardize)

    def _summary_of_all_rows(self, as_factor: bool) -> Summary | None:
        """Give the stream's summary merged with its waiting rows, or None if it has no rows.

        With `as_factor`, the waiting rows are reduced to a factor R of their scatter `R.T @ R`, and
        otherwise to the scatter itself. With over 256 features and fewer rows than features, they
        give a factor either way. The stream is not changed.
        """
        if not self.waiting:
            return self.summary
        summary = self.summary
        data = joined(self.waiting).data
        is_square_of_that_form = (
            summary and len(summary.matrix) == self.width and summary.is_factor == as_factor
        )
        if is_square_of_that_form and not self._uses_a_gpu:
            # The rows join it as they are, which spares them a square matrix of their own.
            return _merged(summary, self._summarise_as("rows", data))
        return _merged(summary, self._summarise(data, as_factor))

    @property
    def _keeps_factor(self) -> bool:
        """Whether all batches were float64 or integers, whose digits a scatter would not keep."""
        return _needs_factor(self.stored_eps)

    @property
    def _uses_a_gpu(self) -> bool:
        """Whether the summary or any waiting rows are on a GPU.

        It is also True if there are waiting rows, and the `device` option would send them to one.
        """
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
        """The vectors from which the next warm start can iterate, as rows. None if there are none.

        They are the leading eigenvectors of this stream if it has been decomposed, or else `start`.
        """
        found = vars(self).get("attributes")  # None unless that cached property has been computed
        return self.start if found is None else found.get("_basis")

    @property
    def _next_subtotal(self) -> _Subtotal | None:
        """The scatter that this stream's warm start left, or else an earlier one's, or None."""
        found = vars(self).get("attributes", {})  # empty until that cached property is computed
        return found.get("_subtotal") or self.subtotal

    @property
    def _is_worth_a_warm_start(self) -> bool:
        """Whether an iteration on the features' scatter should beat a new fit to the rows.

        It should, except in a stream of over 256 features and fewer rows than features. Such a
        stream must be on the host, with at most 1,024 features and over half as many rows.
        """
        if not self._factor_stays_short(self._n_waiting):
            return True
        is_narrow = self.width <= _WIDEST_WORTH_AN_EARLY_SCATTER and not self._uses_a_gpu
        return is_narrow and 2 * self.n_rows > self.width

    def _keeps_only_rows(self, n_new: int = 0) -> bool:
        """Tell whether the stream, given `n_new` more rows, would keep them all and no summary.

        That needs over 256 features, no summary so far, and fewer rows in all than features. The
        rows then take less room than their scatter would.
        """
        return self.summary is None and self._factor_stays_short(self._n_waiting + n_new)

    def _factor_stays_short(self, n_joining: int) -> bool:
        """Tell whether the summary, once `n_joining` rows join it, can be a short factor.

        That is a matrix R with fewer rows than features, for which `R.T @ R` is the scatter.
        Waiting rows count only if the caller includes them in `n_joining`. The answer is always
        False for up to 256 features.
        """
        # A merge adds one row to a factor, for the difference between the two means.
        height = 0 if self.summary is None else len(self.summary.matrix) + 1
        return height + n_joining < self.width and self.width > _WIDEST_ALWAYS_SQUARE

    def _check_room(self, n_rows: int) -> None:
        """Raise MemoryError unless the host has room for `n_rows` float64 rows of all features."""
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
        """Give the `Summary` of the rows of `data` alone, in a form fit to join the stream's.

        While a stream of over 256 features has fewer rows than features, the summary holds a short
        factor R, for which `R.T @ R` is the scatter. Otherwise, and always for a Dask array, it
        holds a square factor if `as_factor`, or else the scatter. `n_following` counts the waiting
        rows that will join the stream's summary too, which matters only on a GPU. MemoryError is
        raised if the host lacks room for the stream's first square matrix.
        """
        space = workspace(data, data.home.precision, self.device)
        # The host makes short factors, so a GPU asks for none that is about to become square.
        n_joining = data.shape[0] + (n_following if space.is_gpu else 0)
        form: Form = "factor" if as_factor else "scatter"
        if data.is_local and self._factor_stays_short(n_joining):
            form = "short"
        elif self.summary is None or len(self.summary.matrix) < self.width:
            self._check_room(_COPIES_OF_A_SQUARE * self.width)
        return self._summarise_as(form, data)

    def _summarise_as(self, form: Form, data: Dataset) -> Summary:
        """Read `data`, and give the `Summary` of its rows alone: their count, mean and a matrix.

        `form` says which matrix. "scatter" is the centred sums of products, features by features.
        The other three are factors R, for which `R.T @ R` is that scatter: "factor" is a square
        triangle, "short" has no more rows than `data`, and "rows" is the centred rows themselves.
        """
        space = workspace(data, data.home.precision, self.device)

        def task(executor: Executor, data: Dataset) -> Summary:
            with resident.completing(space.device):
                return summarise(executor, data, space, self.center, form)

        return run_job(task, executor_for(data, self.device), data, space, rereads=True)


class _Decomposition(NamedTuple):
    """A stream's spectrum, with its columns' variances and what the next warm start needs."""

    solver: str
    """The value for `svd_solver_`."""
    spectrum: Spectrum
    column_variances: HostArray
    """The value for `var_`: each column's variance in the input's units, with ddof 0."""
    basis: Array
    """The rows from which the next decomposition can start its iteration."""
    subtotal: _Subtotal | None = None
    """The scatter that was decomposed, if this was a warm start on the host."""


def _needs_factor(stored_eps: float) -> bool:
    """Tell whether rows need a factor R of their scatter, as `R.T @ R` would lose their digits.

    `stored_eps` is the machine epsilon of their type, or 0 for integers. The answer is True for
    float64 and integers, and False for narrower floats.
    """
    return stored_eps <= DOUBLE_EPS


def _warm_goal(request: Request, n_features: int) -> Goal | None:
    """Give the settings of an iteration that starts from the previous components.

    They say how many vectors to carry, how small their residuals must get, and after how many
    products to give way to `eigh`. Return None if `request` asks for a fraction of the variance, or
    if `eigh` should be quicker: under 128 features, or under 6 for each component.
    """
    n_components = request.rank
    if not isinstance(n_components, int):
        return None
    if n_features < max(_FEWEST_FEATURES_TO_ITERATE, _FEWEST_FEATURES_PER_COMPONENT * n_components):
        return None
    n_spare = max(n_components // 2, _TILE)  # further vectors speed the wanted ones up
    n_vectors = _TILE * math.ceil((n_components + n_spare) / _TILE)
    tolerance = RESIDUAL_SHARE * request.promise.tolerance
    patience = _PRODUCTS_PER_FEATURE * n_features / n_vectors  # the time of `eigh`, in products
    return Goal(n_components, n_vectors, tolerance, patience, round_cost=_ROUND_COST)


def _merged(first: Summary | None, second: Summary | None) -> Summary | None:
    """Give the summary of the rows of both summaries. If one is None, give the other."""
    if first is None or second is None:
        return first or second
    with np.errstate(all="ignore"):
        return first + second
