"""Run the GPU tests and benchmarks from a checkout, within 9 minutes, into one results file."""

import argparse
import os
import shutil
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
_SECONDS = 530
_SECONDS_FOR_A_QUICK_RUN = 120  # at most. Its 40 or so cases are each timed for half a second
_SECONDS_FOR_CUPY = 100  # of tests, which took 45 on 12 processes beside an H200
_SECONDS_FOR_ANOTHER_LIBRARY = 60
_MOST_TEST_PROCESSES = 12
_REHEARSED_TESTS = "tests/test_estimator.py::test_every_solver_on_every_shape"
_ACCURATE_PEERS = ("arraypca", "sklearn", "sklearn-eigh", "torch-accurate", "cuml")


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


def run_tests(backend, seconds, tests="tests"):
    """One backend's tests in a process of their own, with each failure shown as it happens."""
    pytest = [sys.executable, "-m", "pytest", tests, "-q", "--tb=line", "-p", "no:cacheprovider"]
    # A borrowed machine has whatever versions it has, and they must not stop the run.
    pytest += ["-W", "default::DeprecationWarning", "--continue-on-collection-errors"]
    pytest += ["-p", "no:benchmark", "--ignore", "tests/test_benchmarks.py"]
    if find_spec("xdist") and backend != "numpy":
        pytest += ["-n", str(min(os.cpu_count(), _MOST_TEST_PROCESSES))]
    env = {"OMP_NUM_THREADS": "1", "ARRAYPCA_FAILURES_AT_ONCE": "1", "PYTHONUNBUFFERED": "1"}
    env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX's first process would fill the card
    lines = []
    with subprocess.Popen(
        [*pytest, "--backend", backend],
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
    finished = run.returncode >= 0
    passed = run.returncode == 0 if finished else not failures  # as far as there was time
    return {
        "passed": passed,
        "finished": finished,
        "failures": failures[:100],
        "output": lines[-10:],
    }


def jobs(backends):
    """List the cases, with the headline table first, then the plots' data, and then the rest."""
    from .worker import cases, classes

    known = classes()
    names = ("Workloads", "GpuCalls", "Coding", "Randomized", "CostLaw")
    every = [(name, case) for name in names for case in cases(known[name])]
    ranked = [(urgency(*job), job) for job in every if job[1]["backend"] in backends]
    ranked = [(rank, job) for rank, job in ranked if rank is not None]
    return [job for _, job in sorted(ranked, key=lambda pair: pair[0])]


def urgency(name, case):
    """Rank a case, from 0 for the headline table. None if no table or plot has a use for it."""
    peer = case.get("peer", "arraypca")
    is_on_the_card = case["backend"] == "cupy"
    if name in ("CostLaw", "Randomized"):
        is_plotted = case["solver"] != "auto" and case.get("change", "p=").startswith("p=")
        if not is_plotted or case["backend"] == "cupy+upload":
            return None
        return 2 if is_on_the_card else 3
    if name != "Workloads":
        return 1
    if is_on_the_card and peer in _ACCURATE_PEERS and case["workload"] != "transform":
        return 0
    if peer == "arraypca":
        return 3
    return None if case["backend"] == "numpy" else 4


def commit():
    """Name the commit that is measured, if the checkout has git, and say if it has been edited."""
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude", "*"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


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
    parser.add_argument(
        "--commit", default=commit(), help="its name, where the checkout has no git"
    )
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
            {"numpy": run_tests("numpy", _SECONDS_FOR_CUPY, _REHEARSED_TESTS)},
            ["numpy"],
        )
    else:
        try:
            cuda.gpu()
        except (ImportError, RuntimeError) as error:
            parser.exit(1, f"There is no GPU to run on: {error}\n")
        if options.quick:
            headlines = [job for job in jobs(["cupy"]) if urgency(*job) == 0]
            records = measure(headlines, deadline=time.monotonic() + _SECONDS_FOR_A_QUICK_RUN)
            write(options.output, records, rehearsal=False, commit=options.commit, tests={})
            return any(map(is_broken, records))
        tests, backends = (
            {"cupy": run_tests("cupy", _SECONDS_FOR_CUPY)},
            ["cupy", "numpy", "cupy+upload"],
        )
    more = {"rehearsal": options.rehearse, "commit": options.commit, "tests": tests}

    def save(records):  # after each step, in case the next is the last
        write(options.output, records, **more)

    save([])
    libraries = {} if options.rehearse else {"torch": "torch-cuda", "jax": "jax-gpu"}
    others = [backend for library, backend in libraries.items() if find_spec(library)]
    reserved = len(others) * _SECONDS_FOR_ANOTHER_LIBRARY
    records = measure(jobs(backends), deadline=deadline - reserved, save=save)
    for done, backend in enumerate(others):
        tests[backend] = run_tests(backend, (deadline - time.monotonic()) / (len(others) - done))
        save(records)
    return any(map(is_broken, records)) or not all(test["passed"] for test in tests.values())


if __name__ == "__main__":
    raise SystemExit(main())
