"""Draw the manual's tables and plots from the results files."""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from . import gpu_figures
from .benchmarks.calls import CALLS
from .benchmarks.sweeps import FIXED
from .benchmarks.workloads import WORKLOADS
from .pages import beside_peers, fill, finish, panels, seconds, table, tables, time_and_error
from .search_figures import at_equal_recall, draw_search
from .serving_figures import draw_serving

WITH_AVX512 = "cpu-amd-epyc-with-avx-512-2-logical-cores.json"  # a second machine, for the search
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

HEADLINES = {
    ("Workloads", "workload", "embed"): "100,000 x 1,536, k=256",
    ("Workloads", "workload", "square"): "12,000 x 8,000, k=50",
    ("Workloads", "workload", "tall"): "250,000 x 768, k=128",
    ("Calls", "call", "8-bit"): "60,000 x 768 uint8, k=50",
    ("Calls", "call", "all the genes"): "Sparse 50,000 x 20,000, k=50",
    ("Containers", "container", "stream"): "A stream of 50,000 x 768, k=128",
    ("Workloads", "workload", "small"): "The digits, 1,797 x 64, k=10",
}


def frames(records):
    """A DataFrame for each benchmark class."""
    rows = pd.DataFrame(record["params"] | record for record in records if "failed" not in record)
    return {name: group.infer_objects() for name, group in rows.groupby("benchmark")}


def compared(results, by):
    """Tabulate the times, and then the errors and the memory, for each value of parameter `by`."""
    title = by.capitalize()
    rows = []
    for name, peers in results.groupby(by, sort=False):
        memory = peers[peers.peer == "arraypca"].host_memory.iloc[0]
        rows.append({title: name} | beside_peers(peers) | {"Our memory": f"{memory / 1e6:.0f} MB"})
    times = ["arraypca", "scikit-learn", "Speed-up", "Fastest accurate peer", "Speed-up over it"]
    return tables(rows, [title, *times], [title, "Our error", "scikit-learn's error", "Our memory"])


def draw_workloads(results, to):
    everyone = []
    figure, axes = panels(3, 3, (9, 7.5))
    for ax, (name, rows) in zip(axes, results.groupby("workload", sort=False), strict=False):
        by_peer = rows.set_index("peer")
        ours = by_peer.loc["arraypca"]
        others = [*list(PEERS)[2:], "bare-product"]
        everyone += [
            {"Workload": name, "Peer": peer} | time_and_error(by_peer.loc[peer])
            for peer in others
            if peer in by_peer.index
        ]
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
        ax.tick_params(axis="y", which="minor", labelleft=False)
        ax.locator_params(axis="x", nbins=4)
    for ax in axes[6:]:
        ax.set_xlabel("Seconds")
    figure.supylabel("Worst relative error", fontsize="medium")
    finish(figure, to / "peers.png", 5)
    return {"workloads": compared(results, "workload"), "peers": table(everyone)}


def exponent(rows):
    return np.polyfit(np.log(rows["size"]), np.log(rows.seconds), 1)[0]


def draw_cost_law(results, to):
    figure, axes = panels(1, 2, (9, 4), sharey=True)
    slopes = []
    results = results[results.swept != "tall"]  # which is there to be compared with a GPU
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
    finish(figure, to / "cost_law.png", 5)
    return {"cost_law": table(sorted(slopes, key=lambda row: row["Solver"]))}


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
            **time_and_error(own.loc[change]),
            "Over full": f"{gain.full:.1f}x",
            "Over covariance_eigh": f"{gain.covariance_eigh:.2f}x",
            "auto took": auto.ran[change],
            "auto's time": seconds(auto.seconds[change]),
        }
        for change, gain in gains.iterrows()
        if change not in ("p=2048", "decay=1")  # which are the problem of k=16 again
    ]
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
    return {"randomized": table(rows)}


def draw_choice(results, to):
    rows = []
    for problem, solvers in results.groupby("problem", sort=False):
        auto, named = solvers[solvers.solver == "auto"].iloc[0], solvers[solvers.solver != "auto"]
        best = named[named.error <= named.promise].sort_values("seconds").iloc[0]
        rows.append(
            {
                "Problem": problem,
                "auto took": auto.ran,
                "Its error": f"{auto.error:.0e}",
                "Fastest": best.solver,
                "auto over it": f"{auto.seconds / best.seconds:.2f}x",
            }
        )
    return {"choice": table(rows)}


def draw_start_up(results, to):
    blank = dict.fromkeys(results.peer, "")  # no library is a peer in every row
    rows = [
        {"Rows": name} | blank | {row.peer: seconds(row.seconds) for row in peers.itertuples()}
        for name, peers in results.groupby("rows")
    ]
    return {"start_up": table(rows)}


def draw_rows(results, to):
    rows = [
        {
            "Rows of 256": f"{int(row.n):,}",
            **time_and_error(row),
            "Memory": f"{row.host_memory / 1e6:.1f} MB",
        }
        for row in results.itertuples()
    ]
    return {"rows": table(rows)}


def draw_inputs(results, to):
    peaks = {
        "Ours, a tenth of the rows": ("arraypca", "tenth"),
        "Ours, all the rows": ("arraypca", "whole"),
        "The usual way, all the rows": ("usual", "whole"),
    }
    times, memories = [], []
    for name, cases in results.groupby("input", sort=False):
        by_case = cases.set_index(["peer", "size"])
        whole = by_case.reindex([("arraypca", "whole"), ("usual", "whole")])
        ours, usual = (row for _, row in whole.iterrows())
        times.append(
            {"Input": name}
            | time_and_error(ours, "arraypca", "Our error")
            | time_and_error(usual, "The usual way", "Its error")
            | {"Speed-up": f"{usual.seconds / ours.seconds:.1f}x"}
        )
        found = by_case.reindex(list(peaks.values()), columns=["process_memory"]).process_memory
        if found.notna().any():
            cells = ["" if np.isnan(peak) else f"{peak / 1e6:,.0f} MB" for peak in found]
            memories.append({"Input": name} | dict(zip(peaks, cells, strict=True)))
    return {"inputs": table(times), "input_memory": table(memories, ["Input", *peaks])}


def draw_imputation(results, to):
    rows = [
        {"Table": name, "Method": row.peer} | time_and_error(row)
        for name, peers in results.groupby("table", sort=False)
        for row in peers.itertuples()
    ]
    return {"imputation": table(rows)}


def draw_compression(results, to):
    steps = {
        "Our fit": ("arraypca", "fit"),
        "PQ's fit": ("pq", "fit"),
        "Our encoding": ("arraypca", "encode"),
        "PQ's encoding": ("pq", "encode"),
    }
    recalls, speeds = [], []
    for (data, case), peers in results.groupby(["data", "case"], sort=False):
        peers, names = peers.set_index("peer"), {"Data": data, "Case": case}
        found = {peer: f"{1 - missed:.3f}" for peer, missed in peers.missed.items()}
        recalls.append(names | dict.fromkeys(results.peer.unique(), "") | found)
        if case.startswith("cosine"):
            times = {
                title: f"{peers.loc[peer, step]:.3g} s" if peer in peers.index else ""
                for title, (peer, step) in steps.items()
            }
            speeds.append(names | times)
    return {"recall": table(recalls), "coding": table(speeds)}


DRAWINGS = {
    "Workloads": draw_workloads,
    "Calls": lambda results, _: {"calls": compared(results, "call")},
    "StartUp": draw_start_up,
    "CostLaw": draw_cost_law,
    "Randomized": draw_randomized,
    "Choice": draw_choice,
    "Containers": lambda results, _: {"containers": compared(results, "container")},
    "Rows": draw_rows,
    "Inputs": draw_inputs,
    "Imputation": draw_imputation,
    "Compression": draw_compression,
    "Search": draw_search,
    "Serving": draw_serving,
}


def headlines(results):
    rows = [
        {"Fit": title} | beside_peers(results[name][results[name][by] == case])
        for (name, by, case), title in HEADLINES.items()
    ]
    rival = "Over the fastest accurate peer"
    rows = [row | {rival: row["Speed-up over it"] or "none is accurate"} for row in rows]
    figures = ["arraypca", "Our error", "scikit-learn", "scikit-learn's error", "Speed-up"]
    return table(rows, ["Fit", *figures, rival])


def missed_targets(results):
    for name, by, jobs in (("Workloads", "workload", WORKLOADS), ("Calls", "call", CALLS)):
        times = results[name].pivot(index=by, columns="peer", values="seconds")
        for case, gain in (times.sklearn / times.arraypca).items():
            if gain < jobs[case].target:
                yield f"{case} is {gain:.2f}x scikit-learn, and its target is {jobs[case].target}x."


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.figures", description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "asv_benchmarks/results")
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder of README.md and docs")
    options = parser.parse_args()
    (to := options.root / "docs/figures").mkdir(parents=True, exist_ok=True)
    cpu = json.loads((options.results / "cpu.json").read_text())
    results, machine = frames(cpu["records"]), cpu["machine"]
    hidden = ("cpu", "gpu", "blas", "arraypca")
    versions = ", ".join(f"{name} {value}" for name, value in machine.items() if name not in hidden)
    texts = {"machine": f"{machine['cpu']}; {machine['blas']}; {versions}.\n"}
    for name, draw in DRAWINGS.items():
        texts |= draw(results[name], to) if name in results else {}
    if (path := options.results / WITH_AVX512).exists():
        search = frames(json.loads(path.read_text())["records"])["Search"]
        texts["search_with_avx512"] = at_equal_recall(search)
    fill(options.root, texts | {"headlines": headlines(results)})
    print(*missed_targets(results), sep="\n")
    if (path := options.results / "gpu.json").exists():
        gpu = json.loads(path.read_text())
        if not gpu["rehearsal"]:
            fill(options.root, gpu_figures.draw(gpu, frames(gpu["records"]), to))


if __name__ == "__main__":
    main()
