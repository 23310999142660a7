"""`arraypca evaluate`: recall against bytes, for our codes and for the usual others."""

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

_RATIOS = (96, 48, 24, 12, 6)  # to float32
_MOST_TIMED, _TIMING_SECONDS = 21, 0.5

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


def run(
    *,
    sizes: list[list[int]] | None,
    dtype: str | None,
    plot: Path | None,
    force: bool,
    json: bool,
    **reading: Any,
) -> None:
    trial, k = Trial(**reading), arguments.count("-k", reading["k"], least=1)
    check_outputs([plot] if plot else [], trial.paths, force)
    figure = _figure(plot) if plot else None
    (n, p), fewest = trial.rows.shape, fewest_bytes(trial.metric)
    chosen = {arguments.count("--bytes", size, fewest) for some in sizes or () for size in some}
    steps = _steps(
        trial, sorted(chosen or {max(4 * p // ratio, fewest) for ratio in _RATIOS}), dtype or "int8"
    )

    # Each line is printed as soon as it is known. Beside JSON, they go to standard error.
    def say(line: str) -> None:
        tqdm.write(line, file=(stream := sys.stderr if json else sys.stdout))
        stream.flush()

    title = f"{n:,} rows of {p:,}, {trial.metric}, {trial.n_queries:,} queries left out of the fit"
    (facts, read), table = origin(trial.rows), list[_Row]()
    say(f"{read}\n{title}")
    say(f"code{'bytes':>23}  smaller{f'recall@{k}':>12}  reranked   one query")
    for step in tqdm(steps, unit=" codes", leave=False, disable=None):
        table.append(row := step())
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
        facts |= {"rows": n, "columns": p, "metric": trial.metric, "k": trial.truth.k}
        show(facts | {"results": table}, (), json)


def _steps(trial: Trial, sizes: list[int], dtype: str) -> list[Callable[[], _Row]]:
    """A function for each row of the table."""
    n, p = trial.rows.shape

    def widths(bits_a_column: int, most: int) -> set[int]:
        return {min(max(8 * size // bits_a_column, 1), most) for size in sizes}

    def int8(width: int) -> _Row:
        return _other(trial, baselines.scalar_int8(width, trial.fitted_rows, trial.metric))

    def sign_bits(width: int) -> _Row:
        return _other(trial, baselines.sign_bits(width, p))

    plain_widths = widths(8 * np.dtype(dtype).itemsize, min(p, n // 2))
    return [
        *(partial(_packed, trial, size) for size in sizes),
        *(partial(_plain, trial, width, dtype) for width in sorted(plain_widths)),
        *(partial(int8, width) for width in sorted(widths(8, p) | {p})),
        *(partial(sign_bits, width) for width in sorted(widths(1, p) | {p})),
    ]


def _packed(trial: Trial, size: int) -> _Row:
    index = Index(compressor := trial.fit(n_bytes=size))
    index.add(trial.rows)
    return _ours(trial, "packed", compressor.code_size_, partial(trial.search_index, index))


def _plain(trial: Trial, width: int, dtype: str) -> _Row:
    compressor = trial.fit(n_components=width, dtype=dtype)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        search = partial(
            trial.search, compressor, compressor.encode(trial.rows, Path(folder, "codes"))
        )
        return _ours(trial, f"plain {dtype}", compressor.code_size_, search)


def _ours(
    trial: Trial, name: str, size: int, search: Callable[[HostArray, bool], HostArray]
) -> _Row:
    row, seconds = _row(trial, name, size, search(trial.truth.queries, True)), list[float]()
    for query in trial.truth.queries[:_MOST_TIMED]:
        if sum(seconds) < _TIMING_SECONDS:
            start = time.perf_counter()
            search(query[None, :], False)
            seconds.append(time.perf_counter() - start)
    return row | {"query_seconds": float(np.median(seconds))}


def _other(trial: Trial, baseline: Baseline) -> _Row:
    """Its speed would be that of another library, so it has none."""
    return _row(trial, baseline.name, baseline.n_bytes, trial.short_list(baseline))


def _row(trial: Trial, name: str, size: int, found: HostArray) -> _Row:
    recall, reranked = trial.truth.recalls(found)
    ratio = trial.rows.shape[1] * trial.rows.dtype.itemsize / size
    row = {"code": name, "bytes": size, "ratio": ratio, "recall": recall, "reranked": reranked}
    return row | {"query_seconds": None}


def _figure(path: Path) -> Any:
    figure = extra("matplotlib.figure", "plot", "--plot").Figure((10, 4.8), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{str(path)!r} does not end in .png, .svg, .pdf or the like.")
    return figure


def _draw(figure: Any, table: list[_Row], title: str, k: int) -> None:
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
