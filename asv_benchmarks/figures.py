"""Draw the manual's tables and plots from the results files."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .benchmarks.sweeps import FIXED
from .benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
COLOURS = {
    "full": "C0",
    "covariance_eigh": "C1",
    "gram_eigh": "C2",
    "randomized": "C3",
    "auto": "k",
}
PEERS = {
    "arraypca": ("C3", "*"),
    "sklearn": ("C0", "o"),
    "sklearn-eigh": ("C0", "s"),
    "sklearn-arpack": ("C0", "D"),
    "intelex": ("C2", "^"),
    "faiss": ("C1", "v"),
    "torch": ("C4", "P"),
    "torch-accurate": ("C4", "X"),
}


def frames(records):
    """A DataFrame for each benchmark class."""
    rows = pd.DataFrame(record["params"] | record for record in records if "failed" not in record)
    return dict(iter(rows.groupby("benchmark")))


def table(path, rows):
    """`rows` is a list of dicts of text."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    path.write_text("".join(f"| {' | '.join(line)} |\n" for line in lines))


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.1 else f"{value:.3g} s"


def timed(row):
    """The time with its error beside it, in italics if that breaks our promise."""
    if np.isnan(row.error):
        return seconds(row.seconds)
    text = f"{seconds(row.seconds)}, {row.error:.1e}".replace("-", "\N{MINUS SIGN}")  # on one line
    return text if row.error <= row.promise else f"*{text}*"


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


def draw_workloads(results, to):
    summary, everyone, gains = [], [], []
    figure, axes = panels(3, 3, (9, 7.5))
    for ax, (name, rows) in zip(axes, results.groupby("workload", sort=False), strict=False):
        by_peer = rows.set_index("peer")
        ours, default = by_peer.loc["arraypca"], by_peer.loc["sklearn"]
        accurate = by_peer[by_peer.error <= by_peer.promise].drop("arraypca").seconds
        gains.append(default.seconds / ours.seconds)
        rival = (
            f"{accurate.idxmin()}: {accurate.min() / ours.seconds:.2f}x"
            if len(accurate)
            else "none"
        )
        summary.append(
            {
                "Workload": name,
                "arraypca": timed(ours),
                "scikit-learn": timed(default),
                "Speed-up": f"{gains[-1]:.2f}x",
                "Target": f"{WORKLOADS[name].target:g}x",
                "Over the best accurate peer": rival,
                "Memory": f"{ours.host_memory / 1e6:.0f} MB",
            }
        )
        others = [*list(PEERS)[2:], "bare-product"]
        everyone.append(
            {"Workload": name}
            | {peer: timed(by_peer.loc[peer]) if peer in by_peer.index else "" for peer in others}
        )
        for peer, row in by_peer[by_peer.index.isin(list(PEERS))].iterrows():
            colour, marker = PEERS[peer]
            ax.plot(
                row.seconds,
                max(row.error, 1e-16),
                marker,
                color=colour,
                label=peer,
                markersize=13 if peer == "arraypca" else 7,
            )
        ax.axhline(ours.promise, color="0.4", linestyle="--", linewidth=1, label="our promise")
        ax.set(title=name, yscale="log", xlim=(0, 1.12 * by_peer.seconds.max()))
        ax.margins(y=0.12)
        ax.locator_params(axis="x", nbins=4)
    mean = {
        "Workload": "geometric mean",
        "Speed-up": f"{np.exp(np.mean(np.log(gains))):.2f}x",
        "Target": "5x",
    }
    table(to / "workloads.md", [*summary, dict.fromkeys(summary[0], "") | mean])
    table(to / "peers.md", everyone)
    for ax in axes[6:]:
        ax.set_xlabel("Seconds")
    figure.supylabel("Worst relative error", fontsize="medium")
    finish(figure, to / "peers.png", 5)


def exponent(rows):
    return np.polyfit(np.log(rows["size"]), np.log(rows.seconds), 1)[0]


def draw_cost_law(results, to):
    figure, axes = panels(1, 2, (9, 4), sharey=True)
    slopes = []
    for ax, (swept, sweep) in zip(axes, results.groupby("swept"), strict=True):
        for solver, rows in sweep.groupby("solver", sort=False):
            ax.loglog(rows["size"], rows.seconds, "o-", color=COLOURS[solver], label=solver)
            parts = {"below": rows[rows["size"] <= FIXED], "above": rows[rows["size"] >= FIXED]}
            slopes.append(
                {"Solver": solver, "Swept": swept}
                | {
                    f"Exponent {side} n = p": f"{exponent(part):.2f}"
                    for side, part in parts.items()
                }
                | {"Worst error": f"{rows.error.max():.0e}"}
            )
        full = sweep[sweep.solver == "full"]
        law = full["size"] * np.minimum(full["size"], FIXED)
        ax.loglog(
            full["size"],
            law / law.iloc[-1] * full.seconds.iloc[-1],
            "--",
            color="0.4",
            label="min(n²p, np²), scaled",
        )
        ax.axvline(FIXED, color="0.6", linewidth=1)
        ax.set(xlabel=f"{swept}, with {'p' if swept == 'n' else 'n'} = {FIXED:,}")
    axes[0].set_ylabel("Seconds")
    table(to / "cost_law.md", sorted(slopes, key=lambda row: row["Solver"]))
    finish(figure, to / "cost_law.png", 5)


def draw_randomized(results, to):
    times = results.pivot(index="change", columns="solver", values="seconds").loc[
        results.change.unique()
    ]
    gains = times[["full", "covariance_eigh"]].div(times.randomized, axis=0)
    own, auto = (
        results[results.solver == name].set_index("change") for name in ("randomized", "auto")
    )
    rows = [
        {
            "Change": change,
            "randomized": timed(own.loc[change]),
            "Over full": f"{gain.full:.1f}x",
            "Over covariance_eigh": f"{gain.covariance_eigh:.2f}x",
            "auto": f"{auto.ran[change]}, {seconds(auto.seconds[change])}",
        }
        for change, gain in gains.iterrows()
    ]
    table(to / "randomized.md", rows)
    figure, axes = panels(1, 3, (9, 3.5), sharey=True)
    titles = {
        "k": "Components k",
        "p": "Columns p, with n = 2p",
        "decay": "d, for variances 1 / j^d",
    }
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        some = gains[gains.index.str.startswith(f"{name}=")]
        values = [float(change.partition("=")[2]) for change in some.index]
        for solver in some:
            ax.semilogy(values, some[solver], "o-", color=COLOURS[solver], label=f"over {solver}")
        ax.axhline(1, color="0.4", linestyle="--", linewidth=1, label="no gain")
        ax.set(xlabel=title, xscale="linear" if name == "decay" else "log")
        ax.set_xticks(values, [f"{value:g}" for value in values], fontsize="x-small")
        ax.set_xticks([], minor=True)
    axes[0].set_ylabel("Speed-up of randomized")
    finish(figure, to / "randomized.png", 3)


def draw_choice(results, to):
    rows = []
    for problem, solvers in results.groupby("problem", sort=False):
        auto, named = solvers[solvers.solver == "auto"].iloc[0], solvers[solvers.solver != "auto"]
        best = named[named.error <= named.promise].sort_values("seconds").iloc[0]
        rows.append(
            {
                "Problem": problem,
                "auto took": auto.ran,
                "auto": timed(auto),
                "Fastest": best.solver,
                "auto over it": f"{auto.seconds / best.seconds:.2f}x",
            }
        )
    table(to / "choice.md", rows)


def draw_containers(results, to):
    rows = []
    for container, peers in results.groupby("container", sort=False):
        ours, *rivals = peers.itertuples()
        row = {
            "Input": container,
            "arraypca": timed(ours),
            "Memory": f"{ours.host_memory / 1e6:.0f} MB",
        }
        rival = {"Peer": "", "Speed-up": ""}
        for peer in rivals:
            rival = {
                "Peer": f"{peer.peer}: {timed(peer)}",
                "Speed-up": f"{peer.seconds / ours.seconds:.2f}x",
            }
        rows.append(row | rival)
    table(to / "containers.md", rows)


def draw_rows(results, to):
    rows = [
        {
            "Rows of 256": f"{int(row.n):,}",
            "Time": timed(row),
            "Memory": f"{row.host_memory / 1e6:.1f} MB",
        }
        for row in results.itertuples()
    ]
    table(to / "rows.md", rows)


def draw_compression(results, to):
    recalls, speeds = [], []
    for (data, case), peers in results.groupby(["data", "case"], sort=False):
        peers, names = peers.set_index("peer"), {"Data": data, "Case": case}
        found = {peer: f"{1 - missed:.3f}" for peer, missed in peers.missed.items()}
        recalls.append(names | dict.fromkeys(results.peer.unique(), "") | found)
        if case.startswith("cosine"):
            both = peers[peers.index.isin(["arraypca", "pq"])]
            steps = {
                "Fit": "fit",
                "Encode": "encode",
                "1,000 queries": "search_batch",
                "One query": "search_one",
            }
            speeds.append(
                names
                | {
                    title: " / ".join(f"{value:.3g}" for value in both[step])
                    for title, step in steps.items()
                }
            )
    table(to / "recall.md", recalls)
    table(to / "coding.md", speeds)


def draw_gpu(results, to):
    """The CPU beside the GPU of the same machine, on the workloads and on both sweeps."""
    figure, axes = panels(2, 2, (10, 8))
    workloads = results["Workloads"]
    times = workloads[workloads.peer == "arraypca"].pivot(
        index="workload", columns="backend", values="seconds"
    )
    times.plot.barh(ax=axes[0], logx=True, xlabel="Seconds", legend=False)
    law, change = results["CostLaw"], results["Randomized"]
    change = change[change.change.str.startswith("k=")].assign(
        size=lambda rows: rows.change.str[2:].astype(int)
    )
    sweeps = {"n": law[law.swept == "n"], "p": law[law.swept == "p"], "k": change}
    styles = {"numpy": ":", "cupy": "-", "cupy+upload": "--"}
    for ax, (name, sweep) in zip(axes[1:], sweeps.items(), strict=True):
        for (solver, backend), rows in sweep.sort_values("size").groupby(["solver", "backend"]):
            ax.loglog(
                rows["size"],
                rows.seconds,
                styles[backend],
                color=COLOURS[solver],
                label=f"{solver}, {backend}",
            )
        ax.set(xlabel=name, ylabel="Seconds")
    finish(figure, to / "gpu.png", 4)
    rows = [
        {"Workload": row.workload, "Peer": row.peer, "Backend": row.backend, "Time": timed(row)}
        | {"GPU memory": "" if np.isnan(row.gpu_memory) else f"{row.gpu_memory / 1e6:.0f} MB"}
        for row in workloads.sort_values(["workload", "backend"]).itertuples()
    ]
    table(to / "gpu.md", rows)


DRAWINGS = {
    "Workloads": draw_workloads,
    "CostLaw": draw_cost_law,
    "Randomized": draw_randomized,
    "Choice": draw_choice,
    "Containers": draw_containers,
    "Rows": draw_rows,
    "Compression": draw_compression,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.figures", description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "asv_benchmarks/results")
    parser.add_argument("--to", type=Path, default=ROOT / "docs/figures")
    options = parser.parse_args()
    options.to.mkdir(exist_ok=True)
    cpu = json.loads((options.results / "cpu.json").read_text())
    for name, results in frames(cpu["records"]).items():
        if name in DRAWINGS:
            DRAWINGS[name](results, options.to)
    shown = [
        f"{name} {value}"
        for name, value in cpu["machine"].items()
        if name not in ("cpu", "gpu", "blas", "arraypca")
    ]
    machine = f"{cpu['machine']['cpu']}; {cpu['machine']['blas']}; {', '.join(shown)}.\n"
    (options.to / "machine.md").write_text(machine)
    if (path := options.results / "gpu.json").exists() and not (
        gpu := json.loads(path.read_text())
    )["rehearsal"]:
        draw_gpu(frames(gpu["records"]), options.to)


if __name__ == "__main__":
    main()
