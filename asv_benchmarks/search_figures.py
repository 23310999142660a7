"""The tables and the plot of the `Search` benchmark."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from .pages import table

_STYLES = {
    "arraypca": "C3*-",
    "fastscan": "C1v",
    "turbovec": "C2s",
    "ivf-fastscan": "C1^-",
    "rabitqlib": "C0o-",
    "flat": "kD",
}
_TIMES = ("search_1", "search_8", "search_300")


def _cell(row):
    times = " / ".join(f"{1e3 * row[time]:,.{2 if row[time] < 0.01 else 0}f}" for time in _TIMES)
    return f"{1 - row.missed:.3f}; {times}"


def draw_search(results, to):
    scans, peers = results[results.probe == 1], ("arraypca", "fastscan", "turbovec")
    rows = [
        {"Data": data, "Bits": f"{bits:.0f}"}
        | dict.fromkeys(peers, "")
        | {row.peer: _cell(row) for _, row in case.iterrows() if row.peer in peers}
        for (data, bits), case in scans.groupby(["data", "bits"], sort=False)
    ]
    curves = results[(results.bits == 2) & ~results.data.str.contains(" x")]
    tables = list(curves.groupby("data", sort=False))
    figure = Figure((9, 3.3 * len(tables) + 0.4), layout="constrained")
    titles = {"search_1": "one query", "search_300": "300 queries"}
    for axes, (data, case) in zip(
        figure.subplots(len(tables), 2, squeeze=False), tables, strict=True
    ):
        for ax, (time, title) in zip(axes, titles.items(), strict=True):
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
    figure.savefig(to / "search.png", dpi=100)
    return {"search": table(rows)}
