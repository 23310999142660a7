"""The `Index`, which holds compressed rows with their ids and searches them.

A row is known by its id to the caller, and by four numbers inside the index:

- Its *serial* is how many rows were added before it. A serial never changes.
- Its *slot* is its position in its segment. A `Store` keeps the rows in a few segments, and each
  segment sorts its rows by their nearest centroid. The rows of one centroid are a *list*.
- Its *place* is its slot plus the number of slots in all older segments, and so its position in the
  whole store. Slots and places change when segments are merged.
- Its *handle* is `serial << 32` plus its place. It is the
  one int64 that a scan keeps beside a score: the place finds the row, and the serial breaks ties.

This module does not import scikit-learn, so that a new process answers soon.
"""

from collections.abc import Mapping
from copy import copy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._backend import forks
from .._backend.cuda import gpus
from .._backend.inputs import as_rows, column_names, is_array, on_host
from .._backend.precision import FLOAT32
from .._backend.space import HOST_SINGLE, Array, HostArray, Space
from .._engine.datasets import Dataset, dataset
from .._engine.executors.jobs import workspace
from .._engine.executors.mapping import map_rows
from .._io.matrix import FileMatrix
from .._pca import arguments
from .codes.codec import Codec
from .codes.plain import Plain
from .drift import DriftWatch
from .loose import dataset_of_codes, holds_packed_codes, with_their_ids
from .reranking import Reranker, originals_from, rows_to_find
from .scan import neighbours
from .scan.found import Found
from .scan.scanner import Scanner
from .store import filters
from .store.filters import Selection
from .store.ids import TEXT, as_ids, is_many
from .store.store import IndexedRows, Store
from .store.tags import read_tags

if TYPE_CHECKING:
    from .compressor import Compressor


class State(NamedTuple):
    """Everything that a pickle or a file holds of an index."""

    codec: Codec
    device: Any
    """The index's `device` setting, such as "cuda", or None."""
    names: list[str] | None
    """The names of the columns that the model was fitted on, or None if they had none."""
    store: Store
    id_column: str | None
    """The name of the file's column from which the ids came, or None."""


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

    def __contains__(self, id_: Any) -> bool:
        if is_many(id_):
            raise TypeError(f"`in` takes one id, not a {type(id_).__name__}. Ask for each in turn.")
        return self._store.has(on_host(id_).item() if is_array(id_) else id_)

    def __repr__(self) -> str:
        return (
            f"<Index of {len(self):,} rows, {self._scanner.width:,} bytes each, by {self.metric}>"
        )

    def __getstate__(self) -> State:
        store = self._store.purged()
        return State(self._scanner.codec, self.device, self._names, store, self.id_column)

    def __deepcopy__(self, memo: Any) -> "Index":
        """Make a copy that shares the codes, ids and tags, which is safe as they never change.

        But `copy` goes through `__getstate__`, which leaves out the rows that are marked as
        removed. If there are any, the remaining rows are copied into one new segment.
        """
        return copy(self)

    def __setstate__(self, state: State) -> None:
        self.device = gpus.device_if_present(state.device)
        self.id_column = state.id_column
        self._names = None if state.names is None else list(state.names)
        self._scanner = Scanner(state.codec)
        self._store = state.store
        self._drift_watch = DriftWatch(state.codec)

    @property
    def metric(self) -> str:
        """The metric by which rows are compared: "cosine", "ip" or "l2"."""
        return self._scanner.codec.geometry.metric

    @property
    def ids(self) -> HostArray:
        """A new array of the ids, in the order in which their rows were added."""
        return self._store.ids()

    @property
    def tag_types(self) -> dict[str, type]:
        """The name of each tag, with the type of its values: `str` or `int`."""
        return {
            name: str if id_type == TEXT else int for name, id_type in self._store.tag_types.items()
        }

    @property
    def compressor(self) -> "Compressor":
        """A new, fitted Compressor that makes the same codes as the index, on the same device."""
        from .compressor import Compressor

        return Compressor._of(self._scanner.codec, self.device, self._names)

    def add(self, X: Any, ids: Any = None, *, tags: Any = None, replace: bool = False) -> None:
        """Encode rows and keep their codes. If it fails, the index is as it was.

        It warns if the model reconstructs the rows much worse than it did those of its fit.

        Parameters
        ----------
        X : array of shape (n_rows, n_features), or one row
            Anything that `PCA.fit` takes. It may also be `open_matrix` of the Parquet files that
            `arraypca compress` or `apply` wrote with this model, whose codes are kept as they are.
        ids : integers or strings, optional
            One for each row. The default is the `id_column` of `open_matrix`, or else a count of
            the rows that were ever added.
        tags : dict or table, optional
            Under each name, a string or an integer for each row, or one for all of them. Once the
            index has a tag, every `add` must give it.
        replace : bool, default=False
            Whether rows take the place of any that have their ids, which is otherwise an error. A
            search sees either all of the old rows or all of the new.
        """
        replacing = arguments.flag("replace", replace)
        are_codes = holds_packed_codes(X)
        if are_codes and ids is None:
            X = with_their_ids(X)
        rows = dataset_of_codes(X, self._scanner.codec) if are_codes else self._rows(X)
        id_column = X.id_column if ids is None and isinstance(X, FileMatrix) else None
        n_rows = rows.shape[0]
        store = self._store
        # Ids and tags are read first, so that a bad one does not wait for the encoding.
        given_ids = rows.ids if ids is None else ids
        if given_ids is not None:
            given_ids = as_ids(given_ids, store.id_type, in_order=True)
        new_ids = store.new_ids(given_ids, n_rows, replacing)
        new_tags = read_tags(tags, store.tag_types, n_rows)
        codes = X[:] if are_codes else self._encoded(rows)
        with forks.lock_of(self):
            if self._store is not store:  # another thread has changed the index meanwhile
                new_ids = self._store.new_ids(given_ids, n_rows, replacing)
                new_tags = read_tags(new_tags, self._store.tag_types, n_rows)
            self._store = self._store.added(self._scanner, codes, new_ids, new_tags)
            self.id_column = self.id_column or id_column

    def remove(self, ids: Any) -> None:
        """Remove the rows with this id or these ids.

        If an id is unknown or is given twice, raise a ValueError and remove none.
        """
        with forks.lock_of(self):
            self._store = self._store.without(ids)

    def get(self, ids: Any) -> HostArray:
        """Decode the rows with this id or these ids. An unknown id is an error.

        Returns
        -------
        rows : float32 NumPy array of shape (n_ids, n_features)
            For cosine, they stand for the normalised rows. For an array of ids with two axes,
            the result has those and then the features.
        """
        store = self._store
        places = store.places_of(as_ids(ids, store.id_type))
        codes = dataset(store.codes_at(places, self._scanner))
        rows: HostArray = map_rows(self._scanner.codec.decoder, codes, None)
        return rows.reshape(*ids.shape, rows.shape[1]) if getattr(ids, "ndim", 1) > 1 else rows

    def search(
        self,
        Q: Any,
        k: int,
        *,
        allowed: Any = None,
        where: Mapping[str, Any] | None = None,
        rerank: Any = None,
        shortlist: int | None = None,
        probe: float = 1.0,
    ) -> tuple[Array, Array]:
        """Find each query's best k rows, best first, or all the eligible rows if there are fewer.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features), or one query
        k : int
            How many rows to find for each query.
        allowed : ids, or a list of ids for each query, optional
            Choose only among these. A list of lists or a 2-D array is one filter for each query.
            An id that the index lacks is an error, also if another thread has just removed it.
        where : dict, optional
            Choose only among rows whose tags have these values, as in `{"tenant": "acme"}`. A list
            means any of its values, and several names must all hold. A value that no row has
            matches nothing.
        rerank : function, array or the result of `open_matrix`, optional
            The original rows, against which a short list is scored exactly. A function is given a
            NumPy array of distinct ids, and returns their rows in that order. An array has the
            rows in the order in which they were added, with or without the removed ones. If it
            has those, later rows may follow. Files with an `id_column` are matched by id, in any
            order, also where the index's ids are the default count.
        shortlist : int, optional
            How many rows to rerank for each query. The default is 20 times k, and at least 200.
        probe : float, default=1.0
            The share of the centroids' lists to scan. Less is faster, and finds fewer neighbours.

        Returns
        -------
        scores : float32 array of shape (n_queries, k)
            Cosines, inner products or squared distances.
        ids : array of shape (n_queries, k)
            Of integers, or of Python's strings. If one query's filter leaves it fewer rows than
            another's, its results end in the worst score, which is infinite, and in an id that no
            row has: None among strings, the lowest int64, or the highest uint64. int64 ids are on
            the queries' device, like the scores, if it has 64-bit types. Others are NumPy's.
        """
        k = arguments.count("k", k, least=1)
        n_to_find = rows_to_find(k, rerank, shortlist)
        # `float` is named first because a check against the abstract `Real` is slower.
        if not (isinstance(probe, float | Real) and 0 < float(probe) <= 1):
            raise ValueError(f"probe={probe!r} is not valid: it must be above 0 and at most 1.")
        # A store never changes, so this search sees the same rows whatever other threads do.
        store = self._store
        query_rows = self._rows(Q)
        reranker = None
        if rerank is not None:
            originals = originals_from(rerank, self._rows)
            reranker = Reranker(self._scanner.codec, IndexedRows(store, self._scanner), originals)
        selection = Selection.of(store, where)
        places = None
        if allowed is not None:
            places = filters.read_allowed(allowed, query_rows.shape[0], store)
        space = self._search_space(query_rows)

        with neighbours.queries_of(query_rows) as queries:
            found = self._scan_allowed(queries, selection, places, n_to_find, float(probe), space)
            if reranker is not None:
                found = reranker.best(found, queries, k)

        ids = store.ids_at(found.places)
        if allowed is not None and found.vacant.any():
            # A result is vacant where a query's own filter left it too few rows.
            ids[found.vacant] = store.unused_id()
        home = query_rows.home.device
        on_device = ids.dtype == np.int64 and home.has_double  # JAX may have only 32 bits
        scores = home.from_numpy(neighbours.as_reported(found.scores, self.metric))
        return scores, home.from_numpy(ids) if on_device else ids

    def _encoded(self, rows: Dataset) -> Array:
        """Encode new rows as packed codes, and warn if they are coded much worse than the fit's.

        The result is uint8, of shape (rows, bytes of a code). It may be on the GPU that encoded
        them.
        """
        codes = self._scanner.empty_codes(rows.shape[0], workspace(rows, FLOAT32, self.device))
        map_rows(self._scanner.codec.encoder(compiled=True), rows, self.device, codes)
        self._drift_watch.observe(rows, codes)
        return codes

    def _search_space(self, query_rows: Dataset) -> Space:
        """Choose the device and precision in which to scan for these queries.

        The device is the one that `self.device` names, or the queries' own if that is None. The
        result is its float32 if it is a GPU, and otherwise NumPy's float32.
        """
        space = workspace(query_rows, FLOAT32, self.device)
        return space if space.is_gpu else HOST_SINGLE

    def _scan_allowed(
        self,
        queries: Array,
        selection: Selection,
        allowed: HostArray | list[filters.Group] | None,
        k: int,
        probe: float,
        space: Space,
    ) -> Found:
        """Find each query's best k rows by their codes, among the selected rows that it may see.

        `allowed` is None for no further filter, an array of the places that all the queries may
        find, or a list of groups of queries that each have their own places. `probe` is the share
        of the centroids' lists to scan, and `space` is where the scan runs.

        The result has a score and a handle for each hit, best first, in arrays with a row for each
        query. A query with fewer hits than another is padded with vacancies (entries with no row).
        """
        scan = partial(self._scan, k=k, probe=probe, space=space)
        if allowed is None:
            return scan(queries, selection)
        if not isinstance(allowed, list):
            return scan(queries, selection.among(allowed))
        if space.has_kernels:  # CuPy's take many filters in one call
            search = partial(self._scanner.search, probe=probe, space=space)
            return filters.search_together(search, queries, allowed, selection, k)
        return filters.search_in_turn(scan, queries, allowed, selection)

    def _scan(
        self, queries: Array, selection: Selection, k: int, probe: float, space: Space
    ) -> Found:
        """Find each query's best k selected rows by their codes, or all of them if there are fewer.

        `probe` is the share of the centroids' lists to scan, and `space` is where the scan runs.
        The result has a score and a handle for each hit, best first, in arrays with a row for each
        query.
        """
        count = min(k, selection.n_rows)
        if not (queries.shape[0] and count):
            return Found.nothing(queries.shape[0], count)
        return self._scanner.search(queries, selection.parts, count, probe, space)

    def _rows(self, X: Any) -> Dataset:
        """Wrap rows or queries in a dataset, and raise unless they have the columns of the fit.

        `X` may be a single 1-D row. If the fit's columns had names, a file's columns are picked by
        those names, and a table must have them in the same order.
        """
        if self._names and isinstance(X, FileMatrix):
            X = X.with_columns(self._names)
        elif self._names:
            names = column_names(X) or ()
            # A table's only column may hold whole vectors, and its name is then not a feature's.
            if len(names) > 1 and names != self._names:
                # This is called only to raise scikit-learn's error, which says how they differ.
                self.compressor._rows(X)
        rows = dataset(as_rows(X)).counted()
        arguments.check_width(rows, len(self._scanner.codec.geometry.mean), "Index")
        return rows


def serials_of_best(index: Index, queries: HostArray, k: int) -> HostArray:
    """Search the whole index, and give the serials of each query's best k rows, best first.

    A serial is a row's number in the order of adding, whatever its id. `queries` is a plain matrix,
    whose width and column names are not checked.
    """
    space = index._search_space(dataset(queries))
    every_row = Selection.of(index._store, None)
    with np.errstate(all="ignore"):
        return index._scan(queries, every_row, k, 1.0, space).serials
