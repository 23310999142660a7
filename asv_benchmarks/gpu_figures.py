"""Draw the GPU's tables and plots. Each plot asks one question, and a colour is always a place."""

import numpy as np
from matplotlib.ticker import LogLocator

from .benchmarks.sweeps import FIXED, TALL
from .pages import finish, panels, seconds, table, tables, time_and_error

PLACES = {
    "numpy": ("CPU", "C0"),
    "cupy+upload": ("GPU, from host memory", "C1"),
    "cupy": ("GPU", "C2"),
}
FITS = {
    "million": "1,000,000 x 768, k=128",
    "tall": "250,000 x 768, k=128",
    "embed": "100,000 x 1,536, k=256",
    "activations": "500,000 x 4,096, k=256",
    "narrow": "5,000,000 x 32, k=8",
    "square": "12,000 x 8,000, k=50",
    "wide": "2,000 x 50,000, k=50",
    "fraction": "20,000 x 2,048, 95%",
    "small": "The digits, 1,797 x 64, k=10",
    "full": "`full`, 50,000 x 512 float64",
}
SWEEPS = {"n": f"n, at p = {FIXED:,}", "p": f"p, at n = {FIXED:,}", "tall": f"p, at n = {TALL:,}"}
_SIZES_IN_A_SLOPE = 3  # the largest, where a call's fixed costs matter least
_PLAIN_NUMBER = "{x:,.10g}"  # for an axis: 1,000 rather than a power of ten


def draw(gpu, results, to):
    """Draw whatever the results have. Returns the text for each named place in the manual."""
    machine = gpu["machine"]
    versions = ", ".join(f"{name} {value}" for name, value in machine.items() if value[0].isdigit())
    where = f"{machine.get('cuda:0')}, beside an {machine['cpu']}"
    commit = f"Commit {gpu['commit']}" if gpu.get("commit") else "An unnamed commit"
    texts = {
        "gpu_machine": f"**{commit}**, on an {where}; {versions}.\n",
        "gpu_fits": fits(results["Workloads"]),
    }
    # A quick run has only the fits. An earlier run's tables must not stay under this one's commit.
    texts |= dict.fromkeys(["gpu_calls", "gpu_cost_law"], "This run did not measure these.\n")
    calls = [results[name] for name in ("GpuCalls", "Coding") if name in results]
    if calls:
        texts["gpu_calls"] = table([_call(row) for some in calls for row in some.itertuples()])
    if "CostLaw" in results:
        source = f"{commit}, on an {machine['cuda:0'].partition(',')[0]}"
        _draw_places(results["Workloads"], source, to / "gpu_places.png")
        _draw_cost_law(results["CostLaw"], source, to / "gpu_cost_law.png")
        _draw_randomized(results["Randomized"], source, to / "gpu_randomized.png")
        texts["gpu_cost_law"] = cost_law(results["CostLaw"])
    return texts


def fits(workloads):
    """Tabulate our fits of CuPy arrays, each beside the fastest peer that keeps our promise."""
    rows = []
    for name, title in FITS.items():
        cases = workloads[(workloads.workload == name) & (workloads.backend == "cupy")]
        if "arraypca" not in set(cases.peer):
            continue
        ours = cases.set_index("peer").loc["arraypca"]
        accurate = cases[(cases.error <= cases.promise) & (cases.peer != "arraypca")]
        row = {"Fit": title} | time_and_error(ours, "arraypca", "Our error")
        row |= dict.fromkeys(["Fastest accurate peer", "Its time", "Peer's error", "Speed-up"], "")
        if len(accurate):
            rival = accurate.loc[accurate.seconds.idxmin()]
            row |= time_and_error(rival, "Its time", "Peer's error")
            row["Fastest accurate peer"] = rival.peer
            row["Speed-up"] = f"{rival.seconds / ours.seconds:.2g}x"
        rows.append(row | {"Our working memory": f"{ours.gpu_memory / 1e6:,.0f} MB"})
    return tables(
        rows,
        ["Fit", "arraypca", "Fastest accurate peer", "Its time", "Speed-up"],
        ["Fit", "Our error", "Peer's error", "Our working memory"],
    )


def cost_law(results):
    """Tabulate each sweep's slopes, and the size from which the GPU is always the faster."""
    rows = []
    for (swept, solver), cases in results.groupby(["swept", "solver"], sort=False):
        times = cases.pivot(index="size", columns="backend", values="seconds")
        times = times.reindex(columns=["numpy", "cupy"])
        rows.append(
            {
                "Swept": SWEEPS[swept],
                "Solver": solver,
                **_slope(times["numpy"].dropna(), "CPU"),
                **_slope(times["cupy"].dropna(), "GPU"),
                "The GPU wins from": _first_of_the_wins(times.dropna()),
            }
        )
    return table(sorted(rows, key=lambda row: (row["Swept"], row["Solver"])))


def _slope(times, place):
    """Give the cells for the slope at the end of a sweep, and for the size at which it ends."""
    times = times.iloc[-_SIZES_IN_A_SLOPE:]
    if len(times) < 2:
        return {f"{place} slope": "", f"{place} up to": ""}
    slope = np.polyfit(np.log(times.index.astype(float)), np.log(times), 1)[0]
    return {f"{place} slope": f"{slope:.2f}", f"{place} up to": f"{times.index[-1]:,.0f}"}


def _first_of_the_wins(times):
    wins_from_here_on = (times["cupy"] < times["numpy"])[::-1].cummin()[::-1]
    if not len(times):
        return ""
    return f"{wins_from_here_on.idxmax():,.0f}" if wins_from_here_on.any() else "no size"


def _call(row):
    return {"Call": row.step, "Where": PLACES[row.backend][0], "Time": seconds(row.seconds)}


def _draw_places(workloads, source, path):
    ours = workloads[(workloads.peer == "arraypca") & workloads.workload.isin(list(FITS))]
    names = [name for name in FITS if name in set(ours.workload)][::-1]
    figure, (ax,) = panels(1, 1, (8, 4.5))
    for backend, (label, colour) in PLACES.items():
        cases = ours[ours.backend == backend]
        heights = list(map(names.index, cases.workload))
        ax.semilogx(1e3 * cases.seconds, heights, "o", color=colour, label=label)
    ax.set_yticks(range(len(names)), [FITS[name].replace("`", "") for name in names])
    ax.set_xlabel("Milliseconds")
    ax.xaxis.set_major_formatter(_PLAIN_NUMBER)
    figure.suptitle(f"How long does a fit take in each place?\n{source}")
    finish(figure, path, 3)


def _draw_cost_law(results, source, path):
    sweeps = [swept for swept in SWEEPS if swept in set(results.swept)]
    solvers = list(results.solver.unique())
    size = 9, 1.2 + 2.4 * len(sweeps)
    figure, axes = panels(len(sweeps), len(solvers), size, sharey=True)
    for (swept, solver, backend), cases in results.groupby(["swept", "solver", "backend"]):
        ax = axes[sweeps.index(swept) * len(solvers) + solvers.index(solver)]
        label, colour = PLACES[backend]
        cases = cases.sort_values("size")
        ax.loglog(cases["size"], 1e3 * cases.seconds, ".-", color=colour, label=label)
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_locator(LogLocator(base=2, numticks=3))
        ax.xaxis.set_major_formatter(_PLAIN_NUMBER)
        ax.tick_params(axis="x", labelsize="small")
        ax.set_title(solver, fontsize="medium")
        ax.set_xlabel(SWEEPS[swept])
        ax.set_xticks([], minor=True)
        ax.yaxis.set_major_formatter(_PLAIN_NUMBER)
    for ax in axes:
        ax.set_visible(bool(ax.lines))
    figure.supylabel("Milliseconds", fontsize="medium")
    figure.suptitle(f"How does each solver's time grow with the size?\n{source}")
    finish(figure, path, 3)


def _draw_randomized(results, source, path):
    by_width = results[results.change.str.startswith("p=") & (results.backend != "cupy+upload")]
    by_width = by_width.assign(p=by_width.change.str[2:].astype(int))
    figure, axes = panels(1, 2, (8, 4), sharey=True)
    for ax, rival in zip(axes, ("full", "covariance_eigh"), strict=True):
        for backend, cases in by_width.groupby("backend"):
            times = cases.pivot(index="p", columns="solver", values="seconds")
            times = times.reindex(columns=[rival, "randomized"]).dropna()
            label, colour = PLACES[backend]
            ax.loglog(times[rival] / times.randomized, "o-", color=colour, label=label)
        ax.axhline(1, color="0.4", linestyle="--", linewidth=1, label="No gain")
        widths = sorted(by_width.p.unique())
        ax.set_xticks(widths, [f"{width:,}" for width in widths], fontsize="small")
        ax.set_xticks([], minor=True)
        ax.set_title(f"Over {rival}", fontsize="medium")
        ax.set_xlabel("Columns p, with n = 2p and k = 16")
    axes[0].set_ylabel("Speed-up of randomized")
    axes[0].yaxis.set_major_formatter("{x:g}x")
    figure.suptitle(f"From what width does the randomized solver pay?\n{source}")
    finish(figure, path, 3)
