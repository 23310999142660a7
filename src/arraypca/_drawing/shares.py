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
# The axis is stretched to show a threshold of up to so many times the total. A higher one would
# flatten the curve, and is only named in the legend.
_MOST_STRETCH = 1.25
_HEADROOM = 1.04  # An axis ends at so many times its highest value, to clear the frame.
# A log axis whose ends differ by less than this factor has at most three powers of ten, and so gets
# ticks at 2 and 5 as well.
_SHORT_LOG_AXIS = 300
_ROUNDING = 1e-7  # about that of float32 shares, so that a total of 1 reaches a threshold of 1
_WIDE_AXES = 4  # inches, beyond which the legend's three entries go side by side


def draw(
    ax: Any, shares: HostArray, is_signal: HostArray, threshold: float | None, log: bool
) -> None:
    """Draw a scree plot on `ax`: a bar for each component, and a line for their running total.

    `shares` has each component's share of the variance, from 0 to 1. `threshold` is a total share
    to mark, with the number of components that it takes, or None. `log` puts the bars on a log
    scale. That reaches down only to the components that are True in `is_signal`, whose variances
    are more than rounding.

    The total gets an axis of its own on the right if `log` is True, or if the tallest bar would be
    under half the plot's height. Over 100 bars are drawn as one filled outline.
    """
    ticker = extra("matplotlib.ticker", "plot", "A plot")
    totals = np.cumsum(shares)
    numbers = np.arange(1, len(shares) + 1)
    few = len(shares) <= _MOST_BARS
    if few:
        bars = ax.bar(numbers, shares, label="Each")
    else:
        bars = ax.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, label="Each")
    shown_threshold = threshold if threshold and threshold < _MOST_STRETCH * totals[-1] else 0
    top = max(totals[-1], shown_threshold) or 1
    ax.set(xlabel="Component", ylabel="Share of the variance", xlim=(0.3, len(shares) + 0.7))

    totals_ax = ax
    if log or shares.max() < _LEAST_TO_SHARE_AN_AXIS * top:
        if log and (shown := shares[is_signal & (shares > 0)]).size:
            ax.set(yscale="log", ylim=(shown.min() / 1.5, shown.max() * 1.2))
        else:
            ax.set_ylim(0, _HEADROOM * shares.max() or 1)
        totals_ax = ax.twinx()
        totals_ax.set_ylabel("Cumulative share", color="C1")
    totals_ax.set_ylim(0, _HEADROOM * top)
    for axis in {ax.yaxis, totals_ax.yaxis}:
        axis.set_major_formatter(_tick)
        axis.set_minor_formatter(ticker.NullFormatter())
    if ax.get_yscale() == "log" and ax.get_ylim()[1] < _SHORT_LOG_AXIS * ax.get_ylim()[0]:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))

    marker = "." if few else ""
    handles = [bars, *totals_ax.plot(numbers, totals, "C1", marker=marker, label="Cumulative")]
    if threshold is not None:
        handles.append(_mark_threshold(totals_ax, totals, threshold, top))
    legend_options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    legend_options["ncols"] = 3 if ax.bbox.width > _WIDE_AXES * ax.figure.dpi else 1
    ax.legend(
        handles=handles, fontsize="small", columnspacing=1, handletextpad=0.4, **legend_options
    )


def _mark_threshold(ax: Any, totals: HostArray, threshold: float, top: float) -> Any:
    """Mark on a scree plot where the running `totals` of the variance's shares reach `threshold`.

    A dashed line goes across at the threshold, and a dotted one up at the first component to reach
    it. Returns the dashed line, whose label for the legend says how many components that takes. It
    is invisible if the threshold is above `top`, the highest share that `ax` shows.
    """
    needed = int((totals < threshold - _ROUNDING).sum()) + 1
    plural = "s" if needed > 1 else ""
    outcome = f"takes {needed} component{plural}"
    if needed > len(totals):
        outcome = f"is not reached by these {len(totals)}"
    else:
        ax.axvline(needed, color="0.4", linestyle=":")
    label = f"{100 * threshold:g}% {outcome}"
    style = "--" if threshold <= top else "none"
    return ax.axhline(threshold, color="0.4", linestyle=style, label=label)


def _tick(share: float, position: int) -> str:
    """Format a share as a percentage on an axis. matplotlib passes `position`, which is unused."""
    return f"{100 * share:.4g}%"


def percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage: with one decimal, or two digits if under 1%.

    So 0.925 gives "92.5%", and 0.00042 gives "0.042%". A share under 1e-6 gives "0.0%".
    """
    return f"{share:.1%}" if share >= 0.01 or share < 1e-6 else f"{100 * share:.2g}%"


def titles_of(fitted: Fitted) -> list[str]:
    """List a title for each component of a PCA, with its share of the variance: "PC1 (92.5%)"."""
    shares = fitted.shares()
    names = numbered(len(shares))
    return [f"{name} ({percent(share)})" for name, share in zip(names, shares, strict=True)]
