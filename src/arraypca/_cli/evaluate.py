"""`arraypca evaluate`: recall against bytes, for packed codes and for plain vectors."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from .._codes.packed import fewest_bytes
from .._codes.recall import NEIGHBOURS
from .._extras import extra
from .._files.output import atomically
from .common import check_outputs, origin, show
from .trial import Trial

_RATIOS = (96, 48, 24, 12, 6)  # to float32


def run(*, dtype: str | None, plot: Path | None, force: bool, json: bool, **reading: Any) -> None:
    trial, dtype, metric = Trial(**reading), dtype or "int8", reading["metric"]
    check_outputs([plot] if plot else [], trial.paths, force)
    figure = _figure(plot) if plot else None
    (n, p), plain = trial.rows.shape, f"plain {dtype}"
    sizes = sorted({max(4 * p // ratio, fewest_bytes(metric)) for ratio in _RATIOS})
    widths = sorted({min(max(size // np.dtype(dtype).itemsize, 1), p, n // 2) for size in sizes})
    recipes: list[tuple[str, dict[str, Any]]] = [("packed", {"n_bytes": size}) for size in sizes]
    recipes += [(plain, {"n_components": width, "dtype": dtype}) for width in widths]

    table = []
    for name, recipe in tqdm(recipes, unit=" sizes", leave=False, disable=None):
        compressor = trial.fit(**recipe)
        each = compressor.code_size_
        ratio = p * trial.rows.dtype.itemsize / each
        table.append(
            {"code": name, "bytes": each, "ratio": ratio, "recall": trial.recall(compressor)}
        )

    title = f"{n:,} rows of {p:,}, {metric}, {trial.n_queries:,} queries left out of the fit"
    facts, read = origin(trial.rows)
    lines = [read, title, f"{'code':<15}{'bytes':>7}{'smaller':>9}{f'recall@{NEIGHBOURS}':>11}"]
    lines += ["{code:<15}{bytes:>7,}{ratio:>8.1f}x{recall:>11.3f}".format(**row) for row in table]
    show(facts | {"rows": n, "columns": p, "metric": metric, "results": table}, lines, json)
    if plot and figure:
        _draw(figure.subplots(), table, title)
        with atomically(plot) as (draft,):
            figure.savefig(draft, format=plot.suffix[1:].lower(), dpi=150)


def _figure(path: Path) -> Any:
    figure = extra("matplotlib.figure", "plot", "--plot").Figure(layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(f"{str(path)!r} does not end in .png, .svg, .pdf or the like.")
    return figure


def _draw(ax: Any, table: list[dict[str, Any]], title: str) -> None:
    for code in dict.fromkeys(row["code"] for row in table):
        points = [(row["bytes"], row["recall"]) for row in table if row["code"] == code]
        ax.plot(*zip(*points, strict=True), "o-", label=code)
    ticks = sorted({row["bytes"] for row in table})
    ax.set(xscale="log", ylim=(0, 1.02), xlabel="Bytes a row", ylabel=f"Recall@{NEIGHBOURS}")
    ax.set_xticks(ticks, labels=map(str, ticks))
    ax.minorticks_off()
    ax.set_title(title, fontsize="medium")
    ax.grid(alpha=0.3)
    ax.legend(loc="lower right")
