"""Run the GPU tests and benchmarks from a checkout, within 8 minutes, into one results file."""

import argparse
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
_SECONDS, _SECONDS_FOR_TESTS = 450, 150


def run_tests(backends, extra):
    """Each backend in its own process, side by side, so that a crash in one spares the rest."""
    pytest = [sys.executable, "-m", "pytest", "tests", "-q", "--tb=line", "-p", "no:cacheprovider"]
    # A borrowed machine has whatever versions it has, and they must not stop the run.
    pytest += ["-W", "default::DeprecationWarning", "--continue-on-collection-errors"]
    runs = {
        backend: subprocess.Popen(
            [*pytest, "--backend", backend, *extra],
            cwd=ROOT,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for backend in backends
    }
    deadline, results = time.monotonic() + _SECONDS_FOR_TESTS, {}
    for backend, run in runs.items():
        try:
            output = run.communicate(timeout=max(deadline - time.monotonic(), 1))[0]
        except subprocess.TimeoutExpired:
            run.kill()
            output = run.communicate()[0] + "\nout of time"
        results[backend] = {"passed": run.returncode == 0, "output": output.splitlines()[-60:]}
        print(backend, *results[backend]["output"], sep="\n", flush=True)
    return results


def jobs(backends):
    """The most telling first, in case time runs out. The CPU runs only what is compared with it."""
    from .worker import cases, classes

    known = classes()
    every = [
        (name, case)
        for name in ("Workloads", "Randomized", "CostLaw")
        for case in cases(known[name])
    ]

    def urgency(job):
        name, case = job
        if name == "Workloads":
            return 0 if case["peer"] in ("arraypca", "bare-product", "bare-upload") else 1
        return 2 + backends.index(case["backend"]) + 3 * (case["solver"] == "full")

    def wanted(job):
        case = job[1]
        compared = case["backend"] != "numpy" or case.get("peer", "arraypca") == "arraypca"
        return case["backend"] in backends and compared

    return sorted(filter(wanted, every), key=urgency)


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.gpu", description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--rehearse", action="store_true", help="try this harness on the CPU, with tiny cases"
    )
    options, deadline = parser.parse_args(), time.monotonic() + _SECONDS

    # These must be set before the libraries are imported, here and in each worker.
    sys.path.insert(0, str(ROOT / "src"))
    os.environ.update(
        PYTHONPATH=os.pathsep.join([str(ROOT / "src"), os.environ.get("PYTHONPATH", "")]),
        SCIPY_ARRAY_API="1",
        **({"ARRAYPCA_BENCH_TINY": "1"} if options.rehearse else {}),
    )
    from arraypca._backend import cuda

    from .measure import measure, write

    if options.rehearse:
        tests, backends = run_tests(["numpy"], ["-k", "every_shape"]), ["numpy"]
    else:
        try:
            cuda.gpu()
        except (ImportError, RuntimeError) as error:
            parser.exit(1, f"There is no GPU to run on: {error}\n")
        others = [
            f"{name}-{kind}"
            for name, kind in (("torch", "cuda"), ("jax", "gpu"))
            if find_spec(name)
        ]
        tests, backends = run_tests(["cupy", *others], []), ["cupy", "numpy", "cupy+upload"]
    records = measure(jobs(backends), deadline=deadline)
    write(options.output, records, rehearsal=options.rehearse, tests=tests)
    broken = [record for record in records if record.get("failed", "out of time") != "out of time"]
    return bool(broken) or not all(test["passed"] for test in tests.values())


if __name__ == "__main__":
    raise SystemExit(main())
