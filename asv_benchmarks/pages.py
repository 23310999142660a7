"""What the manual's tables and plots share. A table goes between the two comments that name it."""

import re

import numpy as np
from matplotlib.figure import Figure

_PLACE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def fill(root, texts):
    """Replace what the pages under `root` have for each of these names."""

    def replacement(place):
        opening, name, closing = place.groups()
        return f"{opening}\n{texts[name]}\n{closing}" if name in texts else place[0]

    for page in [*root.glob("README.md"), *root.glob("docs/*.md")]:
        page.write_text(_PLACE.sub(replacement, page.read_text("utf-8")), "utf-8")


def panels(rows, columns, size, **options):
    figure = Figure(size, layout="constrained")
    axes = np.ravel(figure.subplots(rows, columns, **options))
    for ax in axes:
        ax.grid(alpha=0.25)
    return figure, axes


def finish(figure, path, columns):
    found = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        found |= dict(zip(labels, handles, strict=True))
    figure.legend(found.values(), found, loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(path, dpi=100)


def table(rows, columns=None):
    """Give the Markdown for a list of dicts of text, with these `columns` or else all of them."""
    columns = columns or list(rows[0])
    lines = [columns, ["---"] * len(columns), *([row[name] for name in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def tables(rows, *groups):
    """Give a table for each group of columns, where one table of them all would be too wide."""
    return "\n".join(table(rows, columns) for columns in groups)


def seconds(value):
    if value < 1e-3:
        return f"{value * 1e6:.3g} µs"
    return f"{value * 1e3:.3g} ms" if value < 0.1 else f"{value:.3g} s"


def time_and_error(row, time_column="Time", error_column="Error"):
    """Give the cells for a case's time and its error, in italics if that breaks our promise."""
    if np.isnan(getattr(row, "error", np.nan)):
        return {time_column: seconds(row.seconds), error_column: ""}
    error = f"{row.error:.1e}".replace("-", "\N{MINUS SIGN}")  # a line may break at a hyphen
    mark = "" if row.error <= row.promise else "*"
    return {time_column: mark + seconds(row.seconds) + mark, error_column: mark + error + mark}


def beside_peers(rows):
    """Give the cells that compare our row of one case with those of its peers."""
    by_peer = rows.set_index("peer")
    ours, peers = by_peer.loc["arraypca"], by_peer.drop("arraypca")
    cells = time_and_error(ours, "arraypca", "Our error")
    cells |= {"scikit-learn": "", "scikit-learn's error": "", "Speed-up": ""}
    if "sklearn" in peers.index:
        default = peers.loc["sklearn"]
        cells |= time_and_error(default, "scikit-learn", "scikit-learn's error")
        cells["Speed-up"] = f"{default.seconds / ours.seconds:.1f}x"
    cells["Fastest accurate peer"] = "none" if len(peers) else ""
    cells["Speed-up over it"] = ""
    accurate = peers[peers.error <= peers.promise].seconds
    if len(accurate):
        cells["Fastest accurate peer"] = accurate.idxmin()
        cells["Speed-up over it"] = f"{accurate.min() / ours.seconds:.1f}x"
    return cells
