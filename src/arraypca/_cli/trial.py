"""Fit on a sample of the rows, and measure recall with queries that were left out of it."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._backend.space import HOST, Array
from .._codes import codec
from .._codes.recall import TrueNeighbours
from .._data import Dataset, dataset
from .._estimators.compressor import Compressor
from .._execute.executor import LOCAL, Executor
from .._execute.jobs import run
from .._files.matrix import open_matrix

_QUERIES, _FEWEST_ROWS = 1000, 20


class Trial:
    def __init__(
        self, inputs: list[str], key: str | None, queries: str | None, metric: str, device: Any
    ) -> None:
        self.rows, self._metric, self._device = open_matrix(inputs, key=key), metric, device
        self._queries = None if queries is None else _open_queries(queries, key)
        if self._queries is not None and self.rows.names:
            self._queries = self._queries.with_columns(self.rows.names)
        self.paths = self.rows.paths + (self._queries.paths if self._queries is not None else [])
        n, p = self.rows.shape
        if n < _FEWEST_ROWS:
            raise ValueError(f"There are {n} rows, but measuring recall needs {_FEWEST_ROWS}.")
        if self._queries is not None and (self._queries.shape[1] != p or not len(self._queries)):
            raise ValueError(
                f"{queries!r} has shape {self._queries.shape}, but needs some rows of {p} columns."
            )
        self._held = min(_QUERIES, n // 10) if queries is None else 0
        self._sample: Any = None
        self._truth: TrueNeighbours | None = None

    @property
    def n_queries(self) -> int:
        return self._held or min(len(self._queries or ()), 10 * _QUERIES)

    def fit(self, **size: Any) -> Compressor:
        if self._sample is None:
            wanted = codec.sample_size(self.rows.shape[1]) + self._held
            self._sample = codec.sample(dataset(self.rows), wanted)
        compressor = Compressor(**size, metric=self._metric, device=self._device)
        return compressor.fit(self._sample[0][self._held :])

    def recall(self, compressor: Compressor, codes: Array | None = None) -> float:
        """Against all the rows, since it falls as a database grows."""
        if codes is None:
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                return self.recall(compressor, compressor.encode(self.rows, Path(folder, "codes")))
        self._truth = truth = self._truth or run(self._find_truth, LOCAL, dataset(self.rows), HOST)
        return truth.recall(compressor.search(truth.queries, codes, truth.asked_for)[1])

    def _find_truth(self, executor: Executor, rows: Dataset) -> TrueNeighbours:
        if self._queries is None:
            queries, own_rows = (part[: self._held] for part in self._sample)
        else:
            queries, own_rows = codec.sample(dataset(self._queries), self.n_queries)[0], None
        return TrueNeighbours.of(executor, rows, self._metric, queries, own_rows)


def _open_queries(queries: str, key: str | None) -> Any:
    """The rows' key, if their file has it."""
    try:
        return open_matrix(queries, key=key)
    except ValueError:
        return open_matrix(queries)
