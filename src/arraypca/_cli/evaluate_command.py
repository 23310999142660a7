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
from .common import check_outputs, describe_input, show
from .trial import Trial

_RATIOS = (96, 48, 24, 12, 6)  # By default, the codes are so many times smaller than float32.
# Single queries are timed until there have been so many, or they have taken so long in all. More
# would steady the median, but are paid for in every row of the table.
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
"""One row of the table, which has these keys:

- "code" names the kind of code, and "bytes" is its size.
- "ratio" says how many times smaller that is than a row of the input.
- "recall" is the recall@k from the codes alone, and "reranked" that after exact reranking.
- "query_seconds" is the median time of a search for one query, or None if it was not timed.
"""


def run(
    *,
    sizes: list[list[int]] | None,
    dtype: str | None,
    plot: Path | None,
    force: bool,
    json: bool,
    **trial_options: Any,
) -> None:
    """Print a table of the recall of each kind of code at several sizes, as JSON if `json`.

    `sizes` has a list of byte counts for each value of `--bytes`, which are all pooled. None means
    five sizes, from 96 to 6 times smaller than float32. `dtype` is the type of the plain vectors,
    by default int8. `plot` is the path of a picture of the table to write, and `force` lets it be
    replaced.

    `trial_options` are the arguments of `Trial`: the input files and how to read them, any file of
    queries, the metric, the device and k.
    """
    trial = Trial(**trial_options)
    k = arguments.count("-k", trial_options["k"], least=1)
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
    facts, read = describe_input(trial.rows)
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
    """List a function for each row of the table, which measures one code and gives that row.

    Each takes no arguments, and gives a dict of the code's name, bytes, recall and speed. `trial`
    holds the input rows and the queries. There are four kinds of code, each at about these `sizes`
    in bytes: packed codes, plain PCA vectors of `dtype`, and the input's first columns as int8 or
    as sign bits. The last two are also measured with all the columns.
    """
    n_rows, n_columns = trial.rows.shape

    def widths(bits_a_column: int, most: int) -> set[int]:
        """Give the number of columns that fits each size, from 1 up to `most`."""
        return {min(max(8 * size // bits_a_column, 1), most) for size in sizes}

    def int8(width: int) -> _Row:
        """Measure the input's first `width` columns as int8."""
        return _baseline_row(trial, baselines.scalar_int8(width, trial.fitted_rows, trial.metric))

    def sign_bits(width: int) -> _Row:
        """Measure the signs of the input's first `width` columns."""
        return _baseline_row(trial, baselines.sign_bits(width, n_columns))

    # A fit needs at least as many rows as components. Up to a tenth are held out as queries, so
    # half of the rows is a round limit that is always safe.
    plain_widths = widths(8 * np.dtype(dtype).itemsize, min(n_columns, n_rows // 2))
    return [
        *(partial(_packed_row, trial, size) for size in sizes),
        *(partial(_plain_row, trial, width, dtype) for width in sorted(plain_widths)),
        *(partial(int8, width) for width in sorted(widths(8, n_columns) | {n_columns})),
        *(partial(sign_bits, width) for width in sorted(widths(1, n_columns) | {n_columns})),
    ]


def _packed_row(trial: Trial, size: int) -> _Row:
    """Build an index of the trial's rows with packed codes of `size` bytes, and measure it.

    Returns a row of `evaluate`'s table: a dict of the code's name, bytes and compression ratio, its
    recall before and after reranking, and the seconds for one query.
    """
    compressor = trial.fit(n_bytes=size)
    index = Index(compressor)
    index.add(trial.rows)
    return _timed_row(trial, "packed", compressor.code_size_, partial(trial.search_index, index))


def _plain_row(trial: Trial, width: int, dtype: str) -> _Row:
    """Encode the trial's rows as plain vectors of `width` components in `dtype`, and measure them.

    Returns a row of `evaluate`'s table: a dict of the code's name, bytes and compression ratio, its
    recall before and after reranking, and the seconds for one query.
    """
    compressor = trial.fit(n_components=width, dtype=dtype)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        search = partial(
            trial.search, compressor, compressor.encode(trial.rows, Path(folder, "codes"))
        )
        return _timed_row(trial, f"plain {dtype}", compressor.code_size_, search)


def _timed_row(
    trial: Trial, name: str, size: int, search: Callable[[HostArray, bool], HostArray]
) -> _Row:
    """Measure the recall and the speed of `search`, on the trial's queries.

    `search(queries, for_reranking)` gives the row numbers of each query's hits: k, or with True
    enough to rerank. It searches codes that are called `name`, of `size` bytes each. Returns a row
    of `evaluate`'s table: a dict of the name, the bytes, the compression ratio, the recall before
    and after reranking, and the median seconds for one query.
    """
    row = _untimed_row(trial, name, size, search(trial.truth.queries, True))
    seconds = list[float]()
    for query in trial.truth.queries[:_MOST_TIMED]:
        if sum(seconds) < _TIMING_SECONDS:
            start = time.perf_counter()
            search(query[None, :], False)
            seconds.append(time.perf_counter() - start)
    return row | {"query_seconds": float(np.median(seconds))}


def _baseline_row(trial: Trial, baseline: Baseline) -> _Row:
    """Measure the recall of a rival method, such as sign bits, and give its row of the table.

    `baseline` describes the method, which is tried on the trial's rows and queries. The result is a
    dict of its name, bytes and compression ratio, and its recall before and after reranking. Its
    "query_seconds" is None, since in use the speed would be that of another library.
    """
    return _untimed_row(trial, baseline.name, baseline.n_bytes, trial.short_list(baseline))


def _untimed_row(trial: Trial, name: str, size: int, found: HostArray) -> _Row:
    """Make a row of `evaluate`'s table, for a code called `name` of `size` bytes.

    `found` is (n_queries, n_hits): the row numbers of the hits for the trial's queries, best first.
    The dict has "code" (the name), "bytes", "ratio" (how many times smaller than an input row),
    "recall" (of the first k hits), "reranked" (the recall once all the hits are scored exactly),
    and None for "query_seconds".
    """
    recall, reranked = trial.truth.recalls(found)
    ratio = trial.rows.shape[1] * trial.rows.dtype.itemsize / size
    row = {"code": name, "bytes": size, "ratio": ratio, "recall": recall, "reranked": reranked}
    return row | {"query_seconds": None}


def _figure(path: Path) -> Any:
    """Make an empty matplotlib Figure for `--plot`, which is later to be saved as `path`.

    Raises ValueError if matplotlib has no format for that suffix. Nothing is written.
    """
    figure = extra("matplotlib.figure", "plot", "--plot").Figure((10, 4.8), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{str(path)!r} does not end in .png, .svg, .pdf or the like.")
    return figure


def _draw(figure: Any, table: list[_Row], title: str, k: int) -> None:
    """Plot recall@k against bytes on an empty `figure`, with a line for each kind of code.

    `table` has a dict for each measurement, with its "code", "bytes", "recall" and "reranked". One
    panel has the recall from the codes alone, and the other that after reranking.
    """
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
