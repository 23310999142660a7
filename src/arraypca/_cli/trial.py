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
from .._engine.executors.jobs import run
from .._pca.arguments import feature_names
from .._search import recall
from .._search.baselines import Baseline
from .._search.codes import codec
from .._search.codes.layered import MOST_LAYERS
from .._search.codes.packed import fewest_bytes
from .._search.compressor import Compressor
from .._search.index import Index
from .._search.recall import NEIGHBOURS, TrueNeighbours
from .common import origin, size
from .source import Source

_QUERIES, _FEWEST_ROWS = 1000, 20


class Trial:
    """Some files' rows, with queries for them. Nothing long is done until it is needed."""

    def __init__(
        self,
        inputs: list[str],
        source: Source,
        queries: str | None,
        metric: str,
        device: Any,
        k: int = NEIGHBOURS,
    ) -> None:
        self.rows = source.open(inputs)
        self.metric, self._device, self._k = metric, device, k
        self._queries = None
        if queries is not None:
            only_matrix = replace(source, id_column=None, tags=())
            self._queries = only_matrix.open_beside(queries, self.rows.names)
        self.paths = self.rows.paths + (self._queries.paths if self._queries is not None else [])
        n, p = self.rows.shape
        if n < _FEWEST_ROWS:
            raise ValueError(f"There are {n} rows, but measuring recall needs {_FEWEST_ROWS}.")
        if self._queries is not None and (self._queries.shape[1] != p or not len(self._queries)):
            raise ValueError(
                f"{queries!r} has shape {self._queries.shape}, but needs some rows of {p} columns."
            )
        self._held = min(_QUERIES, n // 10) if queries is None else 0

    @property
    def n_queries(self) -> int:
        return self._held or min(len(self._queries or ()), 10 * _QUERIES)

    @property
    def fitted_rows(self) -> HostArray:
        return self._sample[0][self._held :]

    @cached_property
    def truth(self) -> TrueNeighbours:
        """Among all the rows, since recall falls as a database grows."""
        if self._queries is None:
            queries, own_rows = (part[: self._held] for part in self._sample)
        else:
            queries, own_rows = codec.sample(dataset(self._queries), self.n_queries)[0], None
        find = partial(
            TrueNeighbours.of, metric=self.metric, queries=queries, own_rows=own_rows, k=self._k
        )
        return run(find, LOCAL, dataset(self.rows), HOST)

    def fit(self, **size: Any) -> Compressor:
        compressor = Compressor(**size, metric=self.metric, device=self._device).fit(
            self.fitted_rows
        )
        names = feature_names(self.rows, dataset(self.rows))  # which its sample did not have
        compressor.__dict__.update(names)
        return compressor

    def recall(self, compressor: Compressor, codes: Array | None = None) -> float:
        if codes is None:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                return self.recall(compressor, compressor.encode(self.rows, Path(folder, "codes")))
        return self.truth.recalls(self.search(compressor, codes, self.truth.queries, False))[0]

    def search(
        self, compressor: Compressor, codes: Array, queries: HostArray, reranked: bool
    ) -> HostArray:
        """The rows that the codes give, for queries that have no names for their columns."""
        unnamed = copy(compressor)
        unnamed.__dict__.pop("feature_names_in_", None)
        return unnamed.search(queries, codes, self.truth.asked_for(reranked))[1]

    def search_index(self, index: Index, queries: HostArray, reranked: bool) -> HostArray:
        """The rows that an index of all of them gives."""
        count = self.truth.asked_for(reranked)
        return index._serials_of_best(queries, count)

    def short_list(self, baseline: Baseline) -> HostArray:
        """The rows that another method would give to be reranked."""
        asked: dict[str, Any] = {
            "metric": self.metric,
            "queries": self.truth.queries,
            "k": self.truth.asked_for(True),
        }
        return run(partial(recall.nearest, **asked, way=baseline), LOCAL, dataset(self.rows), HOST)

    def smallest(self, goal: float, dtype: str | None = None) -> Compressor:
        """With that recall, by bisection: over bytes, or over components if a `dtype` is given."""
        if not 0 < goal <= 1:
            raise ValueError(f"--recall must be above 0 and at most 1, not {goal}.")
        (n, p), fewest = self.rows.shape, fewest_bytes(self.metric)
        low, high = (1, min(p, n - n // 10)) if dtype else (fewest, fewest + p)

        def tried(amount: int) -> tuple[Compressor, float]:
            bar.update()
            fitted = (
                self.fit(n_components=amount, dtype=dtype) if dtype else self.fit(n_bytes=amount)
            )
            return fitted, self.recall(fitted)

        with tqdm(total=high.bit_length() + 1, unit=" sizes", leave=False, disable=None) as bar:
            best, most = tried(high)
            if most < goal and not dtype:
                low, high = high, MOST_LAYERS * (high + fewest)
                best, most = tried(high)
            if most < goal:
                raise ValueError(
                    f"No size reaches a recall of {goal}: the largest, {best.code_size_} bytes a "
                    f"row, gives {most:.4f}. Ask for less, or keep the rows and search with rerank."
                )
            while low < high:
                candidate, measured = tried(middle := (low + high) // 2)
                if measured >= goal:
                    best, high = candidate, middle
                else:
                    low = middle + 1
        return best

    def described(
        self, compressor: Compressor, measured: float
    ) -> tuple[dict[str, Any], list[str]]:
        """The sizes and the recall of a compression, as facts and as lines."""
        (n, p), each = self.rows.shape, compressor.code_size_
        before, (facts, read) = p * self.rows.dtype.itemsize, origin(self.rows)
        layers = len(getattr(compressor._codec.code, "layers", [None]))
        facts |= {
            "layers": layers,
            "rows": n,
            "columns": p,
            "metric": self.metric,
            "input_bytes": n * before,
            "bytes_per_row": each,
            "ratio": before / each,
            "recall": measured,
            "queries": self.n_queries,
        }
        return facts, [
            read,
            f"Rows       {n:,} x {p:,} {self.rows.dtype.name}, {size(n * before)}",
            f"Codes      {each:,} bytes a row, {size(n * each)}: {before / each:.1f}x smaller"
            + f", in {layers} layers, which are many times as slow to search" * (layers > 1),
            f"Recall@{NEIGHBOURS}  {measured:.3f} ({self.metric}; {self.n_queries:,} queries left "
            "out of the fit, against all rows)",
        ]

    @cached_property
    def _sample(self) -> tuple[HostArray, HostArray]:
        return codec.sample(dataset(self.rows), codec.sample_size(self.rows.shape[1]) + self._held)
