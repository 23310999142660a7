"""Compare two commits on the `Regressions` benchmarks. Exits with 1 on a loss, naming each.

A shared machine's speed drifts by half within seconds, which `asv continuous` would take for a
change. Here the two commits stay loaded and take turns call by call, and the median ratio counts.
"""

import argparse
import statistics
import subprocess
import tempfile
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

from .worker import Failure, Worker, cases, classes

ROOT = Path(__file__).parents[1]
LIMITS = {"time": 1.22, "host_memory": 1.25, "error": 1.5}  # 1.22 is midway to a 1.5x slowdown
_PAIRS, _MORE_PAIRS = 11, 30


def export(commit, folder):
    archive = folder / "source.zip"
    subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=ROOT, check=True)
    with zipfile.ZipFile(archive) as files:
        files.extractall(folder)
    return folder / "src"


def time_ratios(old, new, count):
    for turn in range(count):
        order = (old, new) if turn % 2 else (new, old)
        seconds = {worker: worker("seconds", 0.1, 2) for worker in order}
        yield seconds[new] / seconds[old]


def ratios(old, new):
    times = list(time_ratios(old, new, _PAIRS))
    if statistics.median(times) > LIMITS["time"] ** 0.5:  # look harder before deciding
        times += time_ratios(old, new, _MORE_PAIRS)
    before, after = (worker("tracked", "host_memory", "error") for worker in (old, new))
    return {"time": statistics.median(times)} | {
        name: after.get(name, float("inf")) / before[name] for name in before
    }


def losses(old, new):
    for params in cases(classes()["Regressions"]):
        name = f"Regressions({params['case']})"
        try:
            old("setup", "Regressions", params)
        except Failure:
            print(f"{name:<28}the older commit cannot run it")
            continue
        try:
            new("setup", "Regressions", params)
            found = ratios(old, new)
        except Failure as failure:
            yield f"{name} fails: {failure}"
            continue
        print(
            f"{name:<28}", *(f"{what} {ratio:.2f}x " for what, ratio in found.items()), flush=True
        )
        yield from (
            f"{name}: {what} is {found[what]:.2f}x" for what in found if found[what] > LIMITS[what]
        )


def main():
    parser = argparse.ArgumentParser(prog="nox -s compare --", description=__doc__)
    parser.add_argument("old", nargs="?", default="HEAD~")
    parser.add_argument("new", nargs="?", default="HEAD")
    with ExitStack() as stack:
        workers = []
        for commit in vars(parser.parse_args()).values():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            workers.append(stack.enter_context(closing(Worker(export(commit, folder)))))
        found = list(losses(*workers))
    print(*(f"WORSE {loss}" for loss in found) if found else ["No loss."], sep="\n")
    return bool(found)


if __name__ == "__main__":
    raise SystemExit(main())
