"""`arraypca evaluate` tabulates recall against bytes, for our codes and for the usual others."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tqdm import tqdm

from .._backend.space import HostArray
from .._extras import extra
from .._io.writing.drafts import atomically
from .._pca import arguments
from .._search import baselines
from .._search.baselines import Baseline
from .._search.codes.packed import fewest_bytes
from .._search.index import Index
from .common import check_outputs, origin, show
from .trial import Trial

_RATIOS = (96, 48, 24, 12, 6)  # By default, the codes are so many times smaller than float32.
# Single queries are timed until there have been so many, or they have taken so long in all.
_MOST_TIMED = 21
_TIMING_SECONDS = 0.5

# Truncation and the quantiser that follows it share a colour. Our own codes take the first two.
_STYLES = {
    "packed": "C0o-",
    "plain float32": "C1o-",
    "plain float16": "C1o-",
    "plain int8": "C1o-",
    "truncated int8": "C2^--",
    "scalar int8": "C2D",
    "truncated sign bits": "C3v--",
    "sign bits": "C3s",
}

_Row = dict[str, Any]
"""One row of the table: a code's name, bytes, ratio, two recalls and seconds for one query."""


def run(
    *,
    sizes: list[list[int]] | None,
    dtype: str | None,
    plot: Path | None,
    force: bool,
    json: bool,
    **reading: Any,
) -> None:
    """Print a table of the recall of each kind of code at several sizes, and plot it if asked.

    `sizes` has a list of byte counts for each value of `--bytes`. `dtype` is the type of the plain
    vectors, and `reading` has `Trial`'s arguments.
    """
    trial = Trial(**reading)
    k = arguments.count("-k", reading["k"], least=1)
    check_outputs([plot] if plot else [], trial.paths, force)
    figure = _figure(plot) if plot else None
    n_rows, n_columns = trial.rows.shape
    fewest = fewest_bytes(trial.metric)
    chosen = {arguments.count("--bytes", size, fewest) for some in sizes or () for size in some}
    steps = _steps(
        trial,
        sorted(chosen or {max(4 * n_columns // ratio, fewest) for ratio in _RATIOS}),
        dtype or "int8",
    )

    # Each line is printed as soon as it is known. Beside JSON, they go to standard error.
    def say(line: str) -> None:
        stream = sys.stderr if json else sys.stdout
        tqdm.write(line, file=stream)
        stream.flush()

    title = (
        f"{n_rows:,} rows of {n_columns:,}, {trial.metric}, "
        f"{trial.n_queries:,} queries left out of the fit"
    )
    facts, read = origin(trial.rows)
    table = list[_Row]()
    say(f"{read}\n{title}")
    say(f"code{'bytes':>23}  smaller{f'recall@{k}':>12}  reranked   one query")
    for step in tqdm(steps, unit=" codes", leave=False, disable=None):
        row = step()
        table.append(row)
        taken = "" if row["query_seconds"] is None else f"{1e3 * row['query_seconds']:,.2f} ms"
        say(
            "{code:<20}{bytes:>7,}{ratio:>8.1f}x{recall:>12.3f}{reranked:>10.3f}".format(**row)
            + f"{taken:>12}"
        )
    if plot and figure:
        _draw(figure, table, title, trial.truth.k)
        with atomically(plot) as (draft,):
            figure.savefig(draft, format=plot.suffix[1:].lower(), dpi=150)
    if json:
        facts |= {"rows": n_rows, "columns": n_columns, "metric": trial.metric, "k": trial.truth.k}
        show(facts | {"results": table}, (), json)


def _steps(trial: Trial, sizes: list[int], dtype: str) -> list[Callable[[], _Row]]:
    """List a function for each row of the table, which measures one code when it is called.

    The codes are packed ones, plain vectors of `dtype`, int8 and sign bits, each at about these
    `sizes` in bytes. The last two are also measured with all the columns.
    """
    n_rows, n_columns = trial.rows.shape

    def widths(bits_a_column: int, most: int) -> set[int]:
        """Give the number of columns that fits each size, from 1 up to `most`."""
        return {min(max(8 * size // bits_a_column, 1), most) for size in sizes}

    def int8(width: int) -> _Row:
        return _other(trial, baselines.scalar_int8(width, trial.fitted_rows, trial.metric))

    def sign_bits(width: int) -> _Row:
        return _other(trial, baselines.sign_bits(width, n_columns))

    plain_widths = widths(8 * np.dtype(dtype).itemsize, min(n_columns, n_rows // 2))
    return [
        *(partial(_packed, trial, size) for size in sizes),
        *(partial(_plain, trial, width, dtype) for width in sorted(plain_widths)),
        *(partial(int8, width) for width in sorted(widths(8, n_columns) | {n_columns})),
        *(partial(sign_bits, width) for width in sorted(widths(1, n_columns) | {n_columns})),
    ]


def _packed(trial: Trial, size: int) -> _Row:
    """Measure an index of packed codes of `size` bytes, and give its row of the table."""
    compressor = trial.fit(n_bytes=size)
    index = Index(compressor)
    index.add(trial.rows)
    return _ours(trial, "packed", compressor.code_size_, partial(trial.search_index, index))


def _plain(trial: Trial, width: int, dtype: str) -> _Row:
    """Measure plain vectors of `width` components in `dtype`, and give their row of the table."""
    compressor = trial.fit(n_components=width, dtype=dtype)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        search = partial(
            trial.search, compressor, compressor.encode(trial.rows, Path(folder, "codes"))
        )
        return _ours(trial, f"plain {dtype}", compressor.code_size_, search)


def _ours(
    trial: Trial, name: str, size: int, search: Callable[[HostArray, bool], HostArray]
) -> _Row:
    """Give the table's row for one of our codes, with its recalls and the median time of a query.

    `size` is a code's bytes. `search(queries, reranked)` gives the numbers of the rows that it
    finds, and with `reranked` a short list that is long enough to rerank.
    """
    row = _row(trial, name, size, search(trial.truth.queries, True))
    seconds = list[float]()
    for query in trial.truth.queries[:_MOST_TIMED]:
        if sum(seconds) < _TIMING_SECONDS:
            start = time.perf_counter()
            search(query[None, :], False)
            seconds.append(time.perf_counter() - start)
    return row | {"query_seconds": float(np.median(seconds))}


def _other(trial: Trial, baseline: Baseline) -> _Row:
    """Give the table's row for another library's method, with its recalls.

    The row has no time, since the speed would be that of the other library.
    """
    return _row(trial, baseline.name, baseline.n_bytes, trial.short_list(baseline))


def _row(trial: Trial, name: str, size: int, found: HostArray) -> _Row:
    """Make a row of the table, with no time yet, for a code of `size` bytes.

    `found` has each query's short list of row numbers, from which both recalls are measured.
    """
    recall, reranked = trial.truth.recalls(found)
    ratio = trial.rows.shape[1] * trial.rows.dtype.itemsize / size
    row = {"code": name, "bytes": size, "ratio": ratio, "recall": recall, "reranked": reranked}
    return row | {"query_seconds": None}


def _figure(path: Path) -> Any:
    """Make an empty figure for `--plot`, or raise an error if it could not be saved as `path`."""
    figure = extra("matplotlib.figure", "plot", "--plot").Figure((10, 4.8), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{str(path)!r} does not end in .png, .svg, .pdf or the like.")
    return figure


def _draw(figure: Any, table: list[_Row], title: str, k: int) -> None:
    """Plot the table's recall against bytes in two panels: from the codes alone, and reranked."""
    ticker = extra("matplotlib.ticker", "plot", "--plot")
    codes = dict.fromkeys(row["code"] for row in table)
    panels = {"recall": "From the codes alone", "reranked": "Reranked from the original rows"}
    for ax, (measure, heading) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for code in codes:
            points = [(row["bytes"], row[measure]) for row in table if row["code"] == code]
            ax.plot(*zip(*points, strict=True), _STYLES[code], label=code)
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
        ax.set(ylim=(0, 1.03), xlabel="Bytes a row", ylabel=f"Recall@{k}", title=heading)
        ax.grid(alpha=0.3)
    figure.suptitle(title, fontsize="medium")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=len(codes))
