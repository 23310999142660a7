"""Fit on a sample of the rows, and measure recall with queries that were left out of it."""

from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from .._backend.space import HOST, Array, HostArray
from .._cached import cached_property
from .._engine.datasets import dataset
from .._engine.executors.executor import LOCAL
from .._engine.executors.jobs import run_job
from .._pca.arguments import feature_names
from .._search import recall
from .._search.baselines import Baseline
from .._search.code_facts import CodeFacts
from .._search.codes import codec
from .._search.codes.layered import MOST_LAYERS
from .._search.codes.packed import fewest_bytes
from .._search.compressor import Compressor
from .._search.index import Index, serials_of_best
from .._search.recall import NEIGHBOURS, TrueNeighbours
from .common import describe_input, size_text
from .source import Source

# The most rows that are held out as queries. A query's recall is from 0 to 1, so the mean of 1,000
# has a standard error of at most 0.016. Each query costs an exact search of all the rows.
_QUERIES = 1000
_QUERIES_FROM_A_FILE = 10 * _QUERIES  # the most that are sampled from a file of queries
_ROWS_PER_QUERY = 10  # At most one row in so many is held out, to leave the rest for the fit.
_FEWEST_ROWS = 20  # These give two queries, and more other rows than a recall@10 looks for.


class Trial:
    """Fits compressors to some files' rows, and measures their recall at k.

    The queries come from the file `queries`, or else are rows that are held out of the fit. Nothing
    long is done until it is needed.
    """

    def __init__(
        self,
        inputs: list[str],
        source: Source,
        queries: str | None,
        metric: str,
        device: Any,
        k: int = NEIGHBOURS,
    ) -> None:
        """Open the files `inputs` and `queries`, with the options in `source`.

        `metric` and `device` are those of the compressors, and recall is measured at `k`.
        """
        self.rows = source.open(inputs)
        self.metric = metric
        self._device = device
        self._k = k
        self._queries = None
        if queries is not None:
            only_matrix = replace(source, id_column=None, tags=())
            self._queries = only_matrix.open_beside(queries, self.rows.names)
        self.paths = self.rows.paths + (self._queries.paths if self._queries is not None else [])
        """The files that are read, which no output may replace."""
        n_rows, n_columns = self.rows.shape
        if n_rows < _FEWEST_ROWS:
            raise ValueError(f"There are {n_rows} rows, but measuring recall needs {_FEWEST_ROWS}.")
        if self._queries is not None and (
            self._queries.shape[1] != n_columns or not len(self._queries)
        ):
            raise ValueError(
                f"{queries!r} has shape {self._queries.shape}, "
                f"but needs some rows of {n_columns} columns."
            )
        self._held = min(_QUERIES, n_rows // _ROWS_PER_QUERY) if queries is None else 0
        """How many rows are held out of the fit, to be the queries."""

    @property
    def n_queries(self) -> int:
        """The number of queries with which recall is measured."""
        return self._held or min(len(self._queries or ()), _QUERIES_FROM_A_FILE)

    @property
    def fitted_rows(self) -> HostArray:
        """The random rows, in memory, on which compressors are fitted. No query is among them."""
        return self._sample[0][self._held :]

    @cached_property
    def truth(self) -> TrueNeighbours:
        """The queries and their exact k nearest neighbours among all the rows, found on first use.

        The queries are the rows that are held out of the fit, or up to 10,000 from the file of
        queries. A held-out row is not its own neighbour. All the rows are searched, and not only
        the fit's sample, since recall falls as a database grows.
        """
        if self._queries is None:
            queries, own_rows = (part[: self._held] for part in self._sample)
        else:
            queries, own_rows = codec.sample(dataset(self._queries), self.n_queries)[0], None
        find = partial(
            TrueNeighbours.of, metric=self.metric, queries=queries, own_rows=own_rows, k=self._k
        )
        return run_job(find, LOCAL, dataset(self.rows), HOST)

    def fit(self, **size: Any) -> Compressor:
        """Fit a new compressor to the sample of the rows, with this trial's metric and device.

        `size` has the other arguments of `Compressor`: `n_bytes`, or `n_components` and `dtype`.
        The compressor gets the names of the input's columns, if they have any.
        """
        compressor = Compressor(**size, metric=self.metric, device=self._device).fit(
            self.fitted_rows
        )
        names = feature_names(self.rows, dataset(self.rows))  # The sample had no names.
        compressor.__dict__.update(names)
        return compressor

    def recall(self, compressor: Compressor, codes: Array | None = None) -> float:
        """Measure a compressor's recall@k, from 0 to 1, by searching the codes of all the rows.

        That is the mean share of a query's true k neighbours that are found, without reranking.
        `codes` are the compressor's codes for all the rows. If None, they are encoded into a
        temporary file.
        """
        if codes is None:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                return self.recall(compressor, compressor.encode(self.rows, Path(folder, "codes")))
        found = self.search(compressor, codes, self.truth.queries, for_reranking=False)
        return self.truth.recalls(found)[0]

    def search(
        self, compressor: Compressor, codes: Array, queries: HostArray, for_reranking: bool
    ) -> HostArray:
        """Search a compressor's `codes` of all the rows, and give the hits' row numbers.

        The result is (n_queries, n_hits), best first. There are k hits, or with `for_reranking` a
        longer list of candidates, which is not reranked here. If this trial's queries are rows of
        the input, there is one more, as each will find itself. `queries` is (n_queries, n_columns).
        """
        unnamed = copy(compressor)  # the queries are a bare array, so names would give a warning
        unnamed.__dict__.pop("feature_names_in_", None)
        return unnamed.search(queries, codes, self.truth.asked_for(for_reranking))[1]

    def search_index(self, index: Index, queries: HostArray, for_reranking: bool) -> HostArray:
        """Search an index of all the rows, and give the hits' row numbers, whatever their ids.

        The result is (n_queries, n_hits), best first. There are k hits, or with `for_reranking` a
        longer list of candidates, which is not reranked here. If this trial's queries are rows of
        the input, there is one more, as each will find itself.
        """
        return serials_of_best(index, queries, self.truth.asked_for(for_reranking))

    def short_list(self, baseline: Baseline) -> HostArray:
        """Search all the rows as a rival method of compression would, such as int8 or sign bits.

        `baseline` describes that method. Returns the row numbers of the hits for this trial's
        queries, as (n_queries, n_hits), best first. There are more than k, so that they can be
        reranked.
        """
        asked: dict[str, Any] = {
            "metric": self.metric,
            "queries": self.truth.queries,
            "k": self.truth.asked_for(True),
        }
        return run_job(
            partial(recall.nearest, **asked, way=baseline), LOCAL, dataset(self.rows), HOST
        )

    def smallest(self, goal: float, dtype: str | None = None) -> Compressor:
        """Give a fitted compressor with the smallest codes whose recall@k reaches `goal`.

        `goal` is above 0 and at most 1. The size is found by bisection, with a fit and a search for
        each try: over the bytes of packed codes, or over the components of plain vectors if their
        `dtype` is given. Raises ValueError if even the largest size falls short.
        """
        if not 0 < goal <= 1:
            raise ValueError(f"--recall must be above 0 and at most 1, not {goal}.")
        n_rows, n_columns = self.rows.shape
        fewest = fewest_bytes(self.metric)
        if dtype:
            # There are no more components than columns, or than rows that are left for the fit.
            low, high = 1, min(n_columns, n_rows - self._held)
        else:
            # One layer of code can use its header and a byte for each column, and no more.
            low, high = fewest, fewest + n_columns

        def tried(amount: int) -> tuple[Compressor, float]:
            """Fit a compressor of so many bytes or components, and give it with its recall."""
            bar.update()
            fitted = (
                self.fit(n_components=amount, dtype=dtype) if dtype else self.fit(n_bytes=amount)
            )
            return fitted, self.recall(fitted)

        with tqdm(total=high.bit_length() + 1, unit=" sizes", leave=False, disable=None) as bar:
            best, highest_recall = tried(high)
            if highest_recall < goal and not dtype:
                # Go on to codes in layers. Each gets room for a full layer and a longer header.
                low, high = high, MOST_LAYERS * (high + fewest)
                best, highest_recall = tried(high)
            if highest_recall < goal:
                raise ValueError(
                    f"No size reaches a recall of {goal}: the largest, {best.code_size_} bytes a "
                    f"row, gives {highest_recall:.4f}. "
                    "Ask for less, or keep the rows and search with rerank."
                )
            while low < high:
                middle = (low + high) // 2
                candidate, measured = tried(middle)
                if measured >= goal:
                    best, high = candidate, middle
                else:
                    low = middle + 1
        return best

    def summary(self, compressor: Compressor, measured: float) -> tuple[dict[str, Any], list[str]]:
        """Summarize a compression, as `(dict for --json, lines to print otherwise)`.

        Both say what was read, the sizes of the rows and of the compressor's codes, and the recall.
        `measured` is that recall, from 0 to 1, which the caller has already measured.
        """
        n_rows, n_columns = self.rows.shape
        code_bytes = compressor.code_size_
        row_bytes = n_columns * self.rows.dtype.itemsize
        facts, read = describe_input(self.rows)
        layers = CodeFacts(compressor).n_layers
        facts |= {
            "layers": layers,
            "rows": n_rows,
            "columns": n_columns,
            "metric": self.metric,
            "input_bytes": n_rows * row_bytes,
            "bytes_per_row": code_bytes,
            "ratio": row_bytes / code_bytes,
            "recall": measured,
            "queries": self.n_queries,
        }
        about_layers = ""
        if layers > 1:
            about_layers = f", in {layers} layers, which are many times as slow to search"
        return facts, [
            read,
            f"Rows       {n_rows:,} x {n_columns:,} {self.rows.dtype.name}, "
            f"{size_text(n_rows * row_bytes)}",
            f"Codes      {code_bytes:,} bytes a row, {size_text(n_rows * code_bytes)}: "
            f"{row_bytes / code_bytes:.1f}x smaller{about_layers}",
            f"Recall@{self._k}  {measured:.3f} ({self.metric}; {self.n_queries:,} queries left "
            "out of the fit, against all rows)",
        ]

    @cached_property
    def _sample(self) -> tuple[HostArray, HostArray]:
        """Random rows of the input, as `(their values, their row numbers)`, read on first use.

        The first `_held` are the queries, and compressors are fitted on the rest.
        """
        return codec.sample(dataset(self.rows), codec.sample_size(self.rows.shape[1]) + self._held)
