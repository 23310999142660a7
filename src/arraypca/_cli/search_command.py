"""`arraypca search` finds each query's neighbours in a saved index."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._io.matrix import FileMatrix
from .._search.index import Index
from .._storage.saving import load
from . import tag_options
from .common import origin, printable, show, warn
from .source import Source

_SCORES = {"cosine": "cosine", "ip": "inner product", "l2": "squared distance"}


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
    """Search a saved index for the rows of the file `queries`, and print each one's best k hits.

    The arguments are the command's options.
    """
    if shortlist is not None and not rerank:
        raise ValueError(
            "--shortlist is how many rows are reranked. Add --rerank, or leave it out."
        )
    loaded = load(index)
    if not isinstance(loaded, Index):
        raise ValueError(
            f"{str(index)!r} holds a {type(loaded).__name__}, and no rows to search. Make an index "
            "with `arraypca index`."
        )
    loaded.device = device
    wanted = tag_options.read_where(where, loaded)
    asked: Any = _one_query(queries)
    asked = source.open_beside(queries, _column_names(loaded)) if asked is None else asked
    exact = _originals(rerank, source, loaded) if rerank else None
    scores, ids = loaded.search(
        asked, k, where=wanted or None, rerank=exact, shortlist=shortlist, probe=probe
    )
    if wanted and len(ids) and not ids.size:
        warn(f"there are no hits, since no row has {tag_options.in_words(wanted)}.")

    facts = origin(asked)[0] if isinstance(asked, FileMatrix) else {}
    labels = list(range(len(ids))) if getattr(asked, "ids", None) is None else asked.ids.tolist()
    facts |= {
        "query_id_column": getattr(asked, "id_column", None),
        "metric": loaded.metric,
        "id_column": loaded.id_column,
        "where": wanted,
        "queries": labels,
    }
    facts |= {"ids": ids.tolist(), "scores": scores.tolist()}
    show(facts, () if json else _table(facts, asked), json)


def _originals(paths: list[str], source: Source, index: Index) -> FileMatrix:
    """Open the original rows for `--rerank`, with the index's id column if the files have it.

    Files that lack that column must have their rows in the order in which they were added.
    """
    names = _column_names(index)
    with suppress(ValueError):
        return replace(source, id_column=index.id_column).open_beside(paths, names)
    return replace(source, id_column=None).open_beside(paths, names)


def _column_names(index: Index) -> list[str] | None:
    """List the names of the columns that the index was fitted on, or give None if it has none."""
    names = getattr(index.compressor, "feature_names_in_", None)
    return None if names is None else list(names)


def _one_query(path: str) -> Any:
    """Load `path` as a single query if it is a .npy file of one dimension. Otherwise give None."""
    file = Path(path).expanduser()
    if file.suffix.lower() == ".npy" and file.is_file():
        with suppress(ValueError, EOFError):  # open_matrix will say what is wrong
            array = np.load(file, mmap_mode="r")
            return np.array(array) if array.ndim == 1 else None
    return None


def _table(facts: dict[str, Any], asked: Any) -> Iterator[str]:
    """Yield the lines that show a search's hits: the query, the rank, the score and the id.

    `facts` is the result as `--json` prints it. If the queries `asked` were opened as a matrix, a
    line on what was read comes first.
    """
    if isinstance(asked, FileMatrix):
        yield origin(asked)[1]
    rows = [("query", "rank", _SCORES[facts["metric"]], printable(facts["id_column"] or "id"))]
    for query, ids, scores in zip(facts["queries"], facts["ids"], facts["scores"], strict=True):
        hits = enumerate(zip(ids, scores, strict=True), start=1)
        rows += [
            (printable(query), str(rank), f"{score:.6g}", printable(id_))
            for rank, (id_, score) in hits
        ]
    query_width, rank_width, score_width = (
        min(max(len(row[column]) for row in rows), 40) for column in range(3)
    )
    yield from (
        f"{query:<{query_width}}  {rank:>{rank_width}}  {score:>{score_width}}  {id_}"
        for query, rank, score, id_ in rows
    )
