"""Check the options that `Index.search` and `Compressor.search` share."""

from typing import Any

from .._pca import arguments
from .reranking import default_short_list


def rows_to_find(k: int, rerank: Any, shortlist: Any) -> int:
    """Check a search's `rerank` and `shortlist`, and give how many rows to scan for per query.

    The count is k without reranking, and otherwise the length of the short list.
    """
    if isinstance(rerank, bool):
        raise ValueError(
            f"rerank={rerank} is not valid: it must be the original rows, or a function from ids "
            "to their rows."
        )
    if rerank is None and shortlist is not None:
        raise ValueError(
            f"shortlist={shortlist!r} is how many rows to rerank, but there is no rerank. Pass "
            "that too, or leave out shortlist."
        )
    if rerank is None:
        return k
    if shortlist is None:
        return default_short_list(k)
    return arguments.count("shortlist", shortlist, least=k, otherwise=", which is k")
