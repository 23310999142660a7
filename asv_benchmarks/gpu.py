"""Run the GPU tests and benchmarks from a checkout, within 9 minutes, into one results file."""

import argparse
import os
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
_SECONDS, _SECONDS_FOR_CUPY, _SECONDS_FOR_OTHERS = 530, 130, 40


def check_packages(rehearse):
    """A borrowed machine may be offline, so say at once all that has to be brought."""
    wheels = {
        "array_api_compat": "array-api-compat",
        "sklearn": "scikit-learn",
        "cupy": "cupy-cuda13x",
    }
    needed = ["array_api_compat", "ml_dtypes", "numpy", "safetensors", "scipy", "sklearn"]
    needed += [
        "threadpoolctl",
        "tqdm",
        "pytest",
        "pandas",
        "matplotlib",
        *["cupy"] * (not rehearse),
    ]
    if missing := [wheels.get(name, name) for name in needed if not find_spec(name)]:
        raise SystemExit(
            f"These packages are missing: {' '.join(missing)}. On a machine with a network, run "
            f"`pip download --no-deps -d wheels {' '.join(missing)}`. Bring that folder, and "
            "install its wheels. One that is pure Python also works on PYTHONPATH, as it is."
        )


def run_tests(backend, seconds, *extra):
    """One backend's tests in a process of their own, with each failure shown as it happens."""
    pytest = [sys.executable, "-m", "pytest", "tests", "-q", "--tb=line", "-p", "no:cacheprovider"]
    # A borrowed machine has whatever versions it has, and they must not stop the run.
    pytest += ["-W", "default::DeprecationWarning", "--continue-on-collection-errors"]
    env = {"OMP_NUM_THREADS": "1", "ARRAYPCA_FAILURES_AT_ONCE": "1", "PYTHONUNBUFFERED": "1"}
    command, lines = [*pytest, "--backend", backend, *extra], []
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as run:
        timer = threading.Timer(seconds, run.kill)
        timer.start()
        for line in run.stdout:
            lines.append(line.rstrip())
            print(f"{backend}: {lines[-1]}", flush=True)
        timer.cancel()
    failures = [line for line in lines if line.startswith(("FAILED", "ERROR"))]
    started = any(line.startswith(".") for line in lines)  # which is a test that passed
    finished = run.returncode >= 0
    passed = run.returncode == 0 if finished else started and not failures
    return {
        "passed": passed,
        "finished": finished,
        "failures": failures[:100],
        "output": lines[-10:],
    }


def jobs(backends):
    """The most telling first, in case time runs out. The CPU runs only what is compared with it."""
    from .worker import cases, classes

    known = classes()
    names = ("Workloads", "Coding", "Randomized", "CostLaw")
    every = [(name, case) for name in names for case in cases(known[name])]

    def urgency(job):
        name, case = job
        if case["backend"] == "numpy":  # whose data is slow to make
            return 3 if name == "Workloads" else 6
        if name in ("Workloads", "Coding"):
            return int(not case.get("peer", "arraypca").startswith(("arraypca", "sklearn", "bare")))
        return 2 if case["backend"] == "cupy" and case["solver"] != "auto" else 4

    def wanted(job):
        case = job[1]
        compared = case["backend"] != "numpy" or case.get("peer", "arraypca") == "arraypca"
        return case["backend"] in backends and compared

    return sorted(filter(wanted, every), key=urgency)


def headline_jobs():
    """The workloads' fits of CuPy arrays, for us and for the peers that can be as accurate."""
    peers = ("arraypca", "sklearn", "sklearn-eigh", "torch-accurate", "cuml")
    return [
        (name, case)
        for name, case in jobs(["cupy"])
        if case.get("peer") in peers and case["workload"] != "transform"
    ]


def is_broken(record):
    """A case may be cut off by the deadline, and a peer or the CPU may be slow."""
    params, reason = record["params"], record.get("failed")
    ours = params.get("peer", "arraypca") == "arraypca" and params["backend"] != "numpy"
    return ours if reason == "a step took too long" else reason not in (None, "out of time")


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.gpu", description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--rehearse", action="store_true", help="try this harness on the CPU, with tiny cases"
    )
    parser.add_argument("--quick", action="store_true", help="time the workloads, and no more")
    options, deadline = parser.parse_args(), time.monotonic() + _SECONDS

    # These must be set before the libraries are imported, here and in each worker.
    sys.path.insert(0, str(ROOT / "src"))
    os.environ.update(
        PYTHONPATH=os.pathsep.join([str(ROOT / "src"), os.environ.get("PYTHONPATH", "")]),
        SCIPY_ARRAY_API="1",
        **({"ARRAYPCA_BENCH_TINY": "1"} if options.rehearse else {}),
    )
    check_packages(options.rehearse)
    from arraypca._backend import cuda

    from .measure import measure, write

    if options.rehearse:
        tests, backends = (
            {"numpy": run_tests("numpy", _SECONDS_FOR_CUPY, "-k", "every_shape")},
            ["numpy"],
        )
    else:
        try:
            cuda.gpu()
        except (ImportError, RuntimeError) as error:
            parser.exit(1, f"There is no GPU to run on: {error}\n")
        if options.quick:
            records = measure(headline_jobs(), deadline=deadline)
            write(options.output, records, rehearsal=False, tests={})
            return any(map(is_broken, records))
        tests, backends = (
            {"cupy": run_tests("cupy", _SECONDS_FOR_CUPY)},
            ["cupy", "numpy", "cupy+upload"],
        )
    more = {"rehearsal": options.rehearse, "tests": tests}

    def save(records):  # after each step, in case the next is the last
        write(options.output, records, **more)

    save([])
    records = measure(jobs(backends), deadline=deadline - 2 * _SECONDS_FOR_OTHERS, save=save)
    for library, backend in (("torch", "torch-cuda"), ("jax", "jax-gpu")):
        if find_spec(library) and not options.rehearse:
            tests[backend] = run_tests(backend, _SECONDS_FOR_OTHERS)
            save(records)
    return any(map(is_broken, records)) or not all(test["passed"] for test in tests.values())


if __name__ == "__main__":
    raise SystemExit(main())
