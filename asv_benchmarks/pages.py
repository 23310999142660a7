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


def table(rows):
    """The Markdown for a list of dicts of text."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def seconds(value):
    if value < 1e-3:
        return f"{value * 1e6:.3g} µs"
    return f"{value * 1e3:.3g} ms" if value < 0.1 else f"{value:.3g} s"


def timed(row):
    """The time with its error beside it, in italics if that breaks our promise."""
    if np.isnan(getattr(row, "error", np.nan)):
        return seconds(row.seconds)
    text = f"{seconds(row.seconds)}, {row.error:.1e}".replace("-", "\N{MINUS SIGN}")  # on one line
    return text if row.error <= row.promise else f"*{text}*"


def beside_peers(rows):
    """The cells that compare our row of one case with those of its peers."""
    by_peer = rows.set_index("peer")
    ours, peers = by_peer.loc["arraypca"], by_peer.drop("arraypca")
    cells = {"arraypca": timed(ours), "scikit-learn": "", "Speed-up": ""}
    if "sklearn" in peers.index:
        default = peers.loc["sklearn"]
        cells |= {
            "scikit-learn": timed(default),
            "Speed-up": f"{default.seconds / ours.seconds:.1f}x",
        }
    accurate = peers[peers.error <= peers.promise].seconds
    rival = "none is accurate" if len(peers) else ""
    if len(accurate):
        rival = f"{accurate.min() / ours.seconds:.1f}x {accurate.idxmin()}"
    return cells | {"Over the fastest accurate peer": rival}
