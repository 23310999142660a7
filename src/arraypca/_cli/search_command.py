"""`arraypca search` finds each query's neighbours in a saved index."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._io.matrix import FileMatrix
from .._search.index import Index
from .._storage.saving import load
from . import tag_options
from .common import describe_input, printable, show, warn
from .source import Source

_SCORES = {"cosine": "cosine", "ip": "inner product", "l2": "squared distance"}
_WIDEST_PADDING = 40  # characters, so that one long id does not push every line off the screen


def run(
    *,
    index: Path,
    queries: str,
    k: int,
    probe: float,
    where: list[tuple[str, str]],
    rerank: list[str] | None,
    shortlist: int | None,
    source: Source,
    device: str | None,
    json: bool,
) -> None:
    """Search the saved `index` for each row of the file `queries`, and print its best `k` hits.

    `probe` is the share of the index's lists (its clusters of rows) to scan, from 0 to 1. `where`
    has `(tag, value)` pairs: a hit must have one of the given values in each tag that is named.
    `rerank` has the paths of the original rows, against which the best `shortlist` hits are scored
    exactly. `shortlist` is by default 20 times k, and at least 200.

    `source` has the options for reading the queries and the original rows, and `device` names a GPU
    or is None. The hits are printed as a table, or as JSON if `json`.
    """
    if shortlist is not None and not rerank:
        raise ValueError(
            "--shortlist is how many rows are reranked. Add --rerank, or leave it out."
        )
    saved = load(index)
    if not isinstance(saved, Index):
        raise ValueError(
            f"{str(index)!r} holds a {type(saved).__name__}, and no rows to search. Make an index "
            "with `arraypca index`."
        )
    saved.device = device
    wanted = tag_options.read_where(where, saved)
    asked: Any = _one_query(queries)
    if asked is None:
        asked = source.open_beside(queries, _column_names(saved))
    exact = _originals(rerank, source, saved) if rerank else None
    scores, ids = saved.search(
        asked, k, where=wanted or None, rerank=exact, shortlist=shortlist, probe=probe
    )
    if wanted and len(ids) and not ids.size:
        warn(f"there are no hits, since no row has {tag_options.in_words(wanted)}.")

    facts = describe_input(asked)[0] if isinstance(asked, FileMatrix) else {}
    query_ids = list(range(len(ids))) if getattr(asked, "ids", None) is None else asked.ids.tolist()
    facts |= {
        "query_id_column": getattr(asked, "id_column", None),
        "metric": saved.metric,
        "id_column": saved.id_column,
        "where": wanted,
        "queries": query_ids,
    }
    facts |= {"ids": ids.tolist(), "scores": scores.tolist()}
    show(facts, () if json else _table(facts, asked), json)


def _originals(paths: list[str], source: Source, index: Index) -> FileMatrix:
    """Open the files `paths`, which hold the uncompressed rows of `index`, for `--rerank`.

    `source` has the options for reading them, but its id column is the queries' and is not used.
    The matrix gets its ids from the column that gave the index its own, if the files have it.
    Otherwise it is opened with no id column, and its rows must be in the order in which they were
    added.
    """
    names = _column_names(index)
    with suppress(ValueError):
        return replace(source, id_column=index.id_column).open_beside(paths, names)
    return replace(source, id_column=None).open_beside(paths, names)


def _column_names(index: Index) -> list[str] | None:
    """List the names of the columns that the index was fitted on, or give None if it has none."""
    names = getattr(index.compressor, "feature_names_in_", None)
    return None if names is None else list(names)


def _one_query(path: str) -> HostArray | None:
    """Read the file `path` into memory as a single query, of shape (n_columns,).

    Returns None unless it is a .npy file that can be read and has one dimension.
    """
    file = Path(path).expanduser()
    if file.suffix.lower() == ".npy" and file.is_file():
        # A damaged header raises errors of many kinds. `open_matrix` will say what is wrong.
        with suppress(Exception):
            array = np.lib.format.open_memmap(file, mode="r")
            return np.array(array) if array.ndim == 1 else None
    return None


def _table(facts: dict[str, Any], asked: Any) -> Iterator[str]:
    """Yield a table's lines: a heading, and then each hit's query, rank from 1, score and id.

    `facts` is the search's result as `--json` prints it, with the "metric", the index's
    "id_column", the ids of the "queries", and for each query a list of "ids" and one of "scores".
    `asked` holds the queries. If it is a `FileMatrix`, a line on what was read from its files comes
    first.
    """
    if isinstance(asked, FileMatrix):
        yield describe_input(asked)[1]
    rows = [("query", "rank", _SCORES[facts["metric"]], printable(facts["id_column"] or "id"))]
    for query, ids, scores in zip(facts["queries"], facts["ids"], facts["scores"], strict=True):
        hits = enumerate(zip(ids, scores, strict=True), start=1)
        rows += [
            (printable(query), str(rank), f"{score:.6g}", printable(id_))
            for rank, (id_, score) in hits
        ]
    query_width, rank_width, score_width = (
        min(max(len(row[column]) for row in rows), _WIDEST_PADDING) for column in range(3)
    )
    yield from (
        f"{query:<{query_width}}  {rank:>{rank_width}}  {score:>{score_width}}  {id_}"
        for query, rank, score, id_ in rows
    )
