"""The Index. It does not import scikit-learn, so that a new process answers soon."""

from copy import copy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._backend import cuda, forks
from .._backend.inputs import as_rows, column_names
from .._backend.precision import FLOAT32
from .._backend.space import HOST_SINGLE, Array, HostArray
from .._codes import filters, neighbours, originals
from .._codes.codec import Codec
from .._codes.found import Found
from .._codes.ids import as_ids
from .._codes.plain import Plain
from .._codes.scanner import Scanner
from .._codes.store import Store
from .._data import Dataset, dataset
from .._execute.jobs import workspace
from .._execute.mapping import map_rows
from .._files.matrix import FileMatrix
from . import arguments

if TYPE_CHECKING:
    from .compressor import Compressor


class State(NamedTuple):
    """All that a pickle or a file holds of an index."""

    codec: Codec
    device: Any
    names: list[str] | None
    """Those of the fit's columns."""
    store: Store
    id_column: str | None


class Index:
    """Compressed rows with your ids, to be searched in milliseconds.

    Any number of threads may search it at once, also while another adds or removes rows. `save`
    writes the model, the codes and the ids to one file.

    Parameters
    ----------
    compressor : Compressor
        Fitted with `n_bytes`. Fitting it again does not affect the index.

    Attributes
    ----------
    device : str or None
        Where to encode and search, as for `PCA`. It starts as the compressor's.
    id_column : str or None
        The name of the ids, if they came from a file's column.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import Compressor, Index
    >>> X = load_digits().data
    >>> index = Index(Compressor(n_bytes=16).fit(X))
    >>> index.add(X, ids=[f"digit-{row}" for row in range(len(X))])
    >>> scores, ids = index.search(X[5], 1)
    >>> ids
    array([['digit-5']], dtype=object)
    """

    def __init__(self, compressor: "Compressor") -> None:
        if not hasattr(type(compressor), "_fitted"):
            raise TypeError(f"Index takes a fitted Compressor, not a {type(compressor).__name__}.")
        if isinstance(compressor._fitted.code, Plain):
            raise ValueError(
                "An Index holds packed codes, but this Compressor makes plain vectors. Fit it with "
                "n_bytes instead of n_components."
            )
        names = getattr(compressor, "feature_names_in_", None)
        self.__setstate__(State(compressor._fitted, None, names, Store(), None))
        self.device = compressor.device

    def __len__(self) -> int:
        return self._store.n_rows

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self):,} rows, {self._scanner.width:,} bytes each, by {self.metric}>"
        )

    def __getstate__(self) -> State:
        store = self._store.purged()
        return State(self._scanner.codec, self.device, self._names, store, self.id_column)

    def __deepcopy__(self, memo: Any) -> "Index":
        """Share the codes and ids, which never change. NumPy 2.1 crashes on a deep copy of text."""
        return copy(self)

    def __setstate__(self, state: State) -> None:
        self.device, self.id_column = cuda.unless_absent(state.device), state.id_column
        self._names = None if state.names is None else list(state.names)
        self._scanner, self._store = Scanner(state.codec), state.store

    @property
    def metric(self) -> str:
        """The metric by which rows are compared: "cosine", "ip" or "l2"."""
        return self._scanner.codec.geometry.metric

    @property
    def ids(self) -> HostArray:
        """A new array of the ids, in the order in which their rows were added."""
        return self._store.ids()

    @property
    def compressor(self) -> "Compressor":
        """A new Compressor with the index's model."""
        from .compressor import Compressor

        return Compressor._of(self._scanner.codec, self.device, self._names)

    def add(self, X: Any, ids: Any = None) -> None:
        """Encode rows and keep their codes. If it fails, the index is as it was.

        Parameters
        ----------
        X : array of shape (n_rows, n_features), or one row
            Anything that `PCA.fit` takes.
        ids : integers or strings, optional
            One for each row, which the index does not have yet. The default is the `id_column` of
            `open_matrix`, or else a count of the rows that were ever added.
        """
        rows = self._rows(X)
        name = X.id_column if ids is None and isinstance(X, FileMatrix) else None
        if (ids := rows.ids if ids is None else ids) is not None:
            ids = as_ids(ids, self._store.id_type, in_order=True)
        if rows.shape[0] > 1000:  # so that a bad id does not wait for the encoding
            self._store.new_ids(ids, rows.shape[0])
        codes = self._scanner.room_for_codes(rows.shape[0], workspace(rows, FLOAT32, self.device))
        map_rows(self._scanner.codec.encoder(compiled=True), rows, self.device, codes)
        with forks.lock_of(self):
            self._store = self._store.added(self._scanner, codes, ids)
            self.id_column = self.id_column or name

    def remove(self, ids: Any) -> None:
        """Remove the rows with this id or these ids. If one is unknown, none is removed."""
        with forks.lock_of(self):
            self._store = self._store.without(ids)

    def search(
        self, Q: Any, k: int, *, allowed: Any = None, rerank: Any = None, probe: float = 1.0
    ) -> tuple[Array, Array]:
        """Each query's best k rows, best first, or all that there are to choose from if fewer.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or one query
        k : int
        allowed : ids, or a list of ids for each query, optional
            Choose only among these. A list of lists or a 2-D array is one filter for each query.
        rerank : array or the result of `open_matrix`, optional
            The original rows, against which a short list is scored exactly. They are in the order
            in which they were added, with or without the removed ones. With an `id_column`, they
            may be in any order.
        probe : float, default=1.0
            The share of the centroids' lists to scan. Less is faster, and finds fewer neighbours.

        Returns
        -------
        scores : float32 array of shape (n_queries, k)
            Cosines, inner products or squared distances.
        ids : array of shape (n_queries, k)
            Of integers, or of Python's strings. If one query's filter leaves it fewer rows than
            another's, its results end in the worst score, which is infinite, and in an id that no
            row has: None among strings, the lowest int64, or the highest uint64.
        """
        k = arguments.count("k", k, least=1)
        if not (isinstance(probe, float | Real) and 0 < float(probe) <= 1):
            raise ValueError(f"probe={probe!r} is not valid: it must be above 0 and at most 1.")
        if isinstance(rerank, bool):
            raise ValueError(f"rerank={rerank} is not valid: it takes the original rows.")
        store, asking = self._store, self._rows(Q)
        exact = None if rerank is None else self._rows(rerank)
        found = self._found(store, asking, k, allowed, exact, float(probe))
        ids = store.ids_at(found.places)
        if allowed is not None and found.vacant.any():
            ids[found.vacant] = store.unused_id()
        home = asking.home.device
        on_device = ids.dtype == np.int64 and home.has_double  # JAX may have only 32 bits
        scores = home.from_numpy(neighbours.as_reported(found.scores, self.metric))
        return scores, home.from_numpy(ids) if on_device else ids

    def _found(
        self,
        store: Store,
        asking: Dataset,
        k: int,
        allowed: Any,
        exact: Dataset | None,
        probe: float,
    ) -> Found:
        """Find each query's best k rows by their codes, or by the `exact` rows if there are any."""
        if allowed is not None:
            allowed = filters.read(allowed, asking.shape[0], store.id_type)
        listed = k if exact is None else neighbours.short_list(k)
        space = workspace(asking, FLOAT32, self.device)
        space = space if space.is_gpu else HOST_SINGLE

        def scan(queries: Array, ids: HostArray | None) -> Found:
            parts, eligible = store.parts(ids)
            count = min(listed, eligible)
            if not (queries.shape[0] and count):
                return Found.nothing(queries.shape[0], count)
            return self._scanner.search(queries, parts, count, probe, space)

        with neighbours.queries_of(asking) as queries:
            if not isinstance(allowed, list):
                found = scan(queries, allowed)
            elif space.has_kernels:
                search = partial(self._scanner.search, probe=probe, space=space)
                found = filters.search_together(search, queries, allowed, store, listed)
            else:
                found = filters.search_in_turn(scan, queries, allowed)
            return found if exact is None else self._reranked(found, queries, exact, store, k)

    def _reranked(
        self, found: Found, queries: Array, exact: Dataset, store: Store, k: int
    ) -> Found:
        """Score the short lists against the `exact` rows, and keep the best k of each."""
        if not found.ranks.size:
            return Found(found.scores[:, :k], found.ranks[:, :k])
        # Any real row fills the vacancies for a moment, so that one pass serves every query.
        filled = found._replace(ranks=np.where(found.vacant, found.ranks.min(), found.ranks))
        rows = originals.rows_for(filled, exact, store, self._scanner)
        scores = neighbours.exact_scores(queries, exact, rows, self.metric)
        scores[found.vacant] = -np.inf
        return Found(*neighbours.best_first(scores, found.ranks, k))

    def _rows(self, X: Any) -> Dataset:
        """The dataset of `X`, which must have the columns of the fit."""
        if self._names and isinstance(X, FileMatrix):
            X = X.with_columns(self._names)
        elif self._names and len(names := column_names(X) or ()) > 1 and names != self._names:
            self.compressor._rows(X)  # for scikit-learn's account of the difference
        rows = dataset(as_rows(X)).counted()
        arguments.width(rows, len(self._scanner.codec.geometry.mean), "Index")
        return rows
