"""Compare two commits on every short benchmark. A loss, or comparing nothing, exits with 1.

A shared machine's speed drifts by half within seconds, which `asv continuous` would take for a
change. Here the two commits stay loaded and take turns call by call, and the median ratio counts.
"""

import argparse
import fnmatch
import statistics
import subprocess
import tempfile
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

from .benchmarks import counts
from .worker import Failure, Worker, cases, classes

ROOT = Path(__file__).parents[1]
LIMITS = {"time": 1.22, "host_memory": 1.25, "error": 1.5}  # 1.22 is midway to a 1.5x slowdown
LIMITS |= dict.fromkeys(counts.MEASURES, 1.15)
_PAIRS, _MORE_PAIRS = 11, 30
_TIMING = {"Regressions": (0.1, 2), "Interfaces": (0.01, 1), "StartUp": (0, 1)}
"""For each turn of a commit, the seconds to spend and the fewest calls."""


def export(commit, folder):
    archive = folder / "source.zip"
    # Without the package, a worker would import the installed one and compare that with itself.
    subprocess.run(["git", "archive", "-o", archive, commit, "src/arraypca"], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    return folder / "src"


def time_ratios(old, new, benchmark, count):
    for turn in range(count):
        order = (old, new) if turn % 2 else (new, old)
        seconds = {worker: worker("seconds", *_TIMING[benchmark]) for worker in order}
        yield seconds[new] / seconds[old]


def ratios(old, new, benchmark):
    found, tracked = {}, counts.MEASURES
    if benchmark in _TIMING:
        times = list(time_ratios(old, new, benchmark, _PAIRS))
        if statistics.median(times) > LIMITS["time"] ** 0.5:  # look harder before deciding
            times += time_ratios(old, new, benchmark, _MORE_PAIRS)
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
    counted = {name.replace("short", "gpu"): ("GpuCounts", {"case": name}) for name in counts.SHORT}
    return timed | start | counted


def compare(old, new, names):
    """Run these cases in both workers. Returns the losses, and the cases that were not compared."""
    losses, skipped = [], []
    for benchmark, params in map(every_case().get, names):
        title, case = f"{benchmark}({next(iter(params.values()))})", ("setup", benchmark, params)
        try:
            new(*case)
        except NotImplementedError as reason:
            skipped.append(f"{title}, which cannot run here: {reason}")
            continue
        except Failure as failure:
            losses.append(f"{title} fails: {failure}")
            continue
        try:
            old(*case)
        except (Failure, NotImplementedError) as failure:
            reason = str(failure).strip().rpartition("\n")[2]
            skipped.append(f"{title}, which the older commit cannot run: {reason}")
            continue
        try:
            found = ratios(old, new, benchmark)
        except Failure as failure:
            losses.append(f"{title} fails: {failure}")
            continue
        print(
            f"{title:<48}", *(f"{what} {ratio:.2f}x " for what, ratio in found.items()), flush=True
        )
        worse = [what for what in found if not found[what] <= LIMITS[what]]
        losses += [f"{title}: {what} is {found[what]:.2f}x" for what in worse]
    return losses, skipped


def main():
    names = list(every_case())
    parser = argparse.ArgumentParser(prog="nox -s compare --", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD~")
    parser.add_argument("new", nargs="?", default="HEAD")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="CASE", help="names or globs")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.only if not fnmatch.filter(names, pattern)]:
        parser.error(f"No case matches {unknown[0]!r}. They are: {', '.join(names)}")
    names = [name for name in names if any(fnmatch.fnmatch(name, glob) for glob in options.only)]
    with ExitStack() as stack:
        workers = []
        for commit in (options.old, options.new):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            workers.append(stack.enter_context(closing(Worker(export(commit, folder)))))
        losses, skipped = compare(*workers, names)
    compared = len(names) - len(skipped)
    print(
        *(f"NOT COMPARED {line}\n" for line in skipped),
        *(f"WORSE {line}\n" for line in losses),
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
