"""Show the components' shares of the variance: as bars with a running total, and in titles."""

from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .._pca.fitted import Fitted
from .._pca.table_labels import numbered

# More shares than this are drawn as one filled outline, and not as bars.
_MOST_BARS = 100
# The running total gets an axis of its own if the tallest bar is below this share of its height.
_LEAST_TO_SHARE_AN_AXIS = 0.5


def draw(ax: Any, shares: HostArray, real: HostArray, threshold: float | None, log: bool) -> None:
    """Draw a scree plot: a bar for each share, their running total, and any `threshold`.

    `real` marks the shares that are more than rounding. A `log` scale reaches down only to those.
    """
    ticker = extra("matplotlib.ticker", "plot", "A plot")
    totals = np.cumsum(shares)
    numbers = np.arange(1, len(shares) + 1)
    few = len(shares) <= _MOST_BARS
    if few:
        bars = ax.bar(numbers, shares, label="Each")
    else:
        bars = ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="Each")
    top = max(totals[-1], threshold if threshold and threshold < 1.25 * totals[-1] else 0) or 1
    ax.set(xlabel="Component", ylabel="Share of the variance", xlim=(0.3, len(shares) + 0.7))

    totals_ax = ax
    if log or shares.max() < _LEAST_TO_SHARE_AN_AXIS * top:
        if log and (shown := shares[real & (shares > 0)]).size:
            ax.set(yscale="log", ylim=(shown.min() / 1.5, shown.max() * 1.2))
        else:
            ax.set_ylim(0, 1.04 * shares.max() or 1)
        totals_ax = ax.twinx()
        totals_ax.set_ylabel("Cumulative share", color="C1")
    totals_ax.set_ylim(0, 1.04 * top)
    for axis in {ax.yaxis, totals_ax.yaxis}:
        axis.set_major_formatter(_tick)
        axis.set_minor_formatter(ticker.NullFormatter())
    if ax.get_yscale() == "log" and ax.get_ylim()[1] < 300 * ax.get_ylim()[0]:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))

    marker = "." if few else ""
    handles = [bars, *totals_ax.plot(numbers, totals, "C1", marker=marker, label="Cumulative")]
    if threshold is not None:
        needed = int((totals < threshold - 1e-7).sum()) + 1
        plural = "s" if needed > 1 else ""
        outcome = f"takes {needed} component{plural}"
        if needed > len(shares):
            outcome = f"is not reached by these {len(shares)}"
        else:
            totals_ax.axvline(needed, color="0.4", linestyle=":")
        label = f"{100 * threshold:g}% {outcome}"
        style = "--" if threshold <= top else "none"
        handles.append(totals_ax.axhline(threshold, color="0.4", linestyle=style, label=label))
    legend_options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    legend_options["ncols"] = 3 if ax.bbox.width > 4 * ax.figure.dpi else 1
    ax.legend(
        handles=handles, fontsize="small", columnspacing=1, handletextpad=0.4, **legend_options
    )


def _tick(share: float, position: int) -> str:
    """Format a share as a percentage on an axis. matplotlib passes `position`, which is unused."""
    return f"{100 * share:.4g}%"


def percent(share: float) -> str:
    """Format a share as a percentage: with one decimal, or more if that would hide a small one."""
    return f"{share:.1%}" if share >= 0.01 or share < 1e-6 else f"{100 * share:.2g}%"


def titles_of(fitted: Fitted) -> list[str]:
    """Name each component with its share of the variance, as in "PC1 (92.5%)"."""
    shares = fitted.shares()
    names = numbered(len(shares))
    return [f"{name} ({percent(share)})" for name, share in zip(names, shares, strict=True)]
