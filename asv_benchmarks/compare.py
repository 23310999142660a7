"""Compare two commits on every short benchmark. A loss, or comparing nothing, exits with 1.

A shared machine's speed drifts by half within seconds, which `asv continuous` would take for a
change. Here the two commits stay loaded and take turns call by call, and the median ratio counts.
"""

import argparse
import fnmatch
import os
import statistics
import subprocess
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from .worker import Failure, Worker, cases, classes

ROOT = Path(__file__).parents[1]
LIMITS = {"time": 1.22, "host_memory": 1.25, "error": 1.5}  # 1.22 is midway to a 1.5x slowdown
_COUNTS = ("launches", "waits", "moved", "downloaded", "estimate")
LIMITS |= dict.fromkeys(_COUNTS, 1.15) | {"estimate": 1.1}
_SERIAL_COUNTS = ("one_thread",)
LIMITS |= dict.fromkeys(_SERIAL_COUNTS, 1.25)
_PAIRS, _MORE_PAIRS = 11, 30
_FEWEST_PAIRS = 3  # of which a median outvotes one that the machine disturbed
_BUDGET, _MORE_BUDGET = 1.5, 6  # seconds for a case's pairs, so that 200 cases take 5 minutes
_TIMING = {"Regressions": (0.1, 2), "Interfaces": (0.01, 1), "StartUp": (0, 1)}
_TIMING |= dict.fromkeys(["Inputs", "Imputation"], (0, 1))
"""For each turn of a commit, the seconds to spend and the fewest calls."""
_SET_UP_AT_ONCE = ("Interfaces", "GpuCounts")
"""These set-ups compile loops or emulate a card. In others, both would write one large file."""


def export(commit, folder):
    archive = folder / "source.zip"
    # Without the package, a worker would import the installed one and compare that with itself.
    subprocess.run(["git", "archive", "-o", archive, commit, "src/arraypca"], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    return folder / "src"


def time_ratios(old, new, benchmark, count, budget):
    """Time up to `count` pairs of calls. After the first few, none starts beyond the budget."""
    deadline = time.monotonic() + budget
    for turn in range(count):
        if turn >= _FEWEST_PAIRS and time.monotonic() > deadline:
            return
        order = (old, new) if turn % 2 else (new, old)
        seconds = {worker: worker("seconds", *_TIMING[benchmark]) for worker in order}
        yield seconds[new] / seconds[old]


def ratios(old, new, benchmark):
    found = {}
    tracked = _SERIAL_COUNTS if benchmark == "SerialWork" else _COUNTS
    if benchmark in _TIMING:
        times = list(time_ratios(old, new, benchmark, _PAIRS, _BUDGET))
        if statistics.median(times) > LIMITS["time"] ** 0.5:  # look harder before deciding
            times += time_ratios(old, new, benchmark, _MORE_PAIRS, _MORE_BUDGET)
        found, tracked = {"time": statistics.median(times)}, ("host_memory", "error")
    before, after = (worker("tracked", *tracked) for worker in (old, new))
    return found | {name: after.get(name, float("inf")) / (before[name] or 1) for name in before}


def every_case():
    """The benchmark and the case of each name that `--only` takes."""
    known = classes()
    timed = {
        case["case"]: (name, case)
        for name in ("Regressions", "Interfaces")
        for case in cases(known[name])
    }
    start = {"start-up": ("StartUp", {"rows": "dense", "peer": "arraypca"})}
    counted = {
        case["case"].replace("short", "gpu"): ("GpuCounts", case)
        for case in cases(known["GpuCounts"])
        if case["case"].startswith("short")
    }
    timed |= {
        f"input/{case['input']}": ("Inputs", case)
        for case in cases(known["Inputs"])
        if (case["size"], case["peer"]) == ("tenth", "arraypca")
    }
    timed["impute"] = "Imputation", {"table": "10,000 x 12", "peer": "arraypca"}
    serial = {f"serial/{case['case']}": ("SerialWork", case) for case in cases(known["SerialWork"])}
    return timed | start | serial | counted


def set_up(old, new, benchmark, params):
    """Set a case up in both workers, and return a finished future for each."""
    with ThreadPoolExecutor(2 if benchmark in _SET_UP_AT_ONCE else 1) as pool:
        return [pool.submit(worker, "setup", benchmark, params) for worker in (old, new)]


def compare(old, new, names):
    """Run these cases in both workers. Returns their losses, and those that were not compared."""
    losses, skipped, known = {}, [], every_case()
    for name in names:
        benchmark, params = known[name]
        title = f"{benchmark}({next(iter(params.values()))})"
        start = time.monotonic()
        old_setup, new_setup = set_up(old, new, benchmark, params)
        try:
            new_setup.result()
        except NotImplementedError as reason:
            skipped.append(f"{title}, which cannot run here: {reason}")
            continue
        except Failure as failure:
            losses[name] = [f"{title} fails: {failure}"]
            continue
        try:
            old_setup.result()
        except (Failure, NotImplementedError) as failure:
            reason = str(failure).strip().rpartition("\n")[2]
            skipped.append(f"{title}, which the older commit cannot run: {reason}")
            continue
        try:
            found = ratios(old, new, benchmark)
        except Failure as failure:
            losses[name] = [f"{title} fails: {failure}"]
            continue
        shown = "  ".join(f"{what} {ratio:.2f}x" for what, ratio in found.items())
        print(f"{title:<52}{time.monotonic() - start:5.1f} s  {shown}", flush=True)
        if worse := [what for what in found if not found[what] <= LIMITS[what]]:
            losses[name] = [f"{title}: {what} is {found[what]:.2f}x" for what in worse]
    return losses, skipped


def in_fresh_workers(sources, names):
    with closing(Worker(sources[0])) as old, closing(Worker(sources[1])) as new:
        return compare(old, new, names)


def main():
    start = time.monotonic()
    names = list(every_case())
    parser = argparse.ArgumentParser(prog="nox -s compare --", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD~")
    parser.add_argument("new", nargs="?", default="HEAD")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="CASE", help="names or globs")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.only if not fnmatch.filter(names, pattern)]:
        parser.error(f"No case matches {unknown[0]!r}. They are: {', '.join(names)}")
    names = [name for name in names if any(fnmatch.fnmatch(name, glob) for glob in options.only)]
    counted = fnmatch.filter(names, "gpu-*")  # whose emulator must come before CuPy's import
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        sources = export(options.old, Path(old)), export(options.new, Path(new))
        losses, skipped = in_fresh_workers(sources, [name for name in names if name not in counted])
        # One process can be slow at a case throughout, by the luck of its memory's layout.
        losses = in_fresh_workers(sources, list(losses))[0] if losses else {}
        if counted:
            os.environ["OMP_NUM_THREADS"] = "1"  # as the two workers now run side by side
            more, not_counted = in_fresh_workers(sources, counted)
            losses, skipped = losses | more, skipped + not_counted
    compared = len(names) - len(skipped)
    print(f"The comparison took {time.monotonic() - start:.0f} s.")
    print(
        *(f"NOT COMPARED {line}\n" for line in skipped),
        *(f"WORSE {line}\n" for lines in losses.values() for line in lines),
        sep="",
        end="",
    )
    if not compared:
        print("Nothing was compared.")
    elif not losses:
        print(f"No loss in the {compared} of {len(names)} cases that were compared.")
    return bool(losses or not compared)


if __name__ == "__main__":
    raise SystemExit(main())
