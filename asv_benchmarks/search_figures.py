"""The tables and the plots of the `Search` benchmark."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from .pages import table

_STYLES = {
    "arraypca": "C3*-",
    "fastscan": "C1v-",
    "turbovec": "C2s-",
    "ivf-fastscan": "C1^-",
    "rabitqlib": "C0o-",
    "flat": "kD",
}
_OF_SEVERAL_SIZES = ("arraypca", "fastscan", "turbovec")
_TIMES = {"search_1": "1 query", "search_8": "8 queries", "search_300": "300 queries"}
_BATCHES = {"search_1": "one query", "search_300": "300 queries"}


def draw_search(results, to):
    scans = results[results.probe == 1]
    _plot(_without_blends(results[results.bits == 2]), to / "search.png")
    _plot(_scans_at_several_sizes(results), to / "search_sizes.png")
    return {"search": _at_equal_bits(scans), "search_at_equal_recall": at_equal_recall(results)}


def _without_blends(results):
    """Drop the results of data sets that were enlarged with blends of rows, such as "xlmr x10"."""
    return results[~results.data.str.contains(" x")]


def _scans_at_several_sizes(results):
    """Keep the full scans of real rows, by the libraries that have codes of several sizes."""
    return _without_blends(results[(results.probe == 1) & results.peer.isin(_OF_SEVERAL_SIZES)])


def _milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 0}f}"


def _at_equal_bits(scans):
    """Tabulate each peer's recall and times, at each size that several of them have."""
    compared = scans[scans.peer.isin(_OF_SEVERAL_SIZES)]
    rows = [
        {"Data": data, "Bits": f"{bits:g}", "Library": row.peer}
        | {"Recall@10": f"{1 - row.missed:.3f}"}
        | {title: _milliseconds(row[time]) for time, title in _TIMES.items()}
        for (data, bits), case in compared.groupby(["data", "bits"], sort=False)
        if len(case) > 1
        for _, row in case.iterrows()
    ]
    return table(rows)


def at_equal_recall(results):
    """Tabulate our size and time at each recall of turbovec's, beside its own time."""
    sizes = _scans_at_several_sizes(results)
    rows = []
    for _, theirs in sizes[sizes.peer == "turbovec"].iterrows():
        ours = sizes[(sizes.peer == "arraypca") & (sizes.data == theirs.data)]
        for time, batch in _BATCHES.items():
            row = {
                "Data": theirs.data,
                "Batch": batch,
                "Recall@10": f"{1 - theirs.missed:.3f}",
                "turbovec's bits": f"{theirs.bits:g}",
                "turbovec's ms": _milliseconds(theirs[time]),
            }
            cells = ["", "", ""]  # unless our sizes lie on either side of that recall
            if ours.missed.min() < theirs.missed < ours.missed.max():
                bits = _read_off(ours, "bits", theirs.missed)
                seconds = _read_off(ours, time, theirs.missed)
                cells = [f"{bits:.1f}", _milliseconds(seconds), f"{seconds / theirs[time]:.2f}"]
            names = ["Our bits", "Our ms", "Our time over turbovec's"]
            rows.append(row | dict(zip(names, cells, strict=True)))
    return table(rows) if rows else "turbovec was not measured.\n"


def _read_off(curve, column, missed):
    """Interpolate a column in the logarithm of `missed`, which each bit lowers about alike."""
    curve = curve[curve.missed > 0].sort_values("missed")
    return np.interp(np.log(missed), np.log(curve.missed), curve[column])


def _plot(curves, path):
    """Draw recall against time, with a line for each peer and a panel for each data and batch."""
    tables = list(curves.groupby("data", sort=False))
    figure = Figure((9, 3.3 * len(tables) + 0.4), layout="constrained")
    for axes, (data, case) in zip(
        figure.subplots(len(tables), 2, squeeze=False), tables, strict=True
    ):
        for ax, (time, title) in zip(axes, _BATCHES.items(), strict=True):
            for peer, curve in case.groupby("peer", sort=False):
                ax.semilogx(1e3 * curve[time], 1 - curve.missed, _STYLES[peer], label=peer)
            ax.set(title=f"{data}, {title}", xlabel="Milliseconds", ylabel="Recall@10")
            ax.xaxis.set(
                major_locator=LogLocator(subs=(1, 2, 5)),
                major_formatter=StrMethodFormatter("{x:,g}"),
                minor_formatter=NullFormatter(),
            )
            ax.grid(alpha=0.25, which="both")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    figure.savefig(path, dpi=100)
