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
_SECONDS_FOR_A_QUICK_RUN = 120  # at most. Its 40 or so cases are each timed for a fifth of a second
_SECONDS_FOR_CUPY = 100  # of tests, which took 45 on 12 processes beside an H200
_SECONDS_TO_START_TESTS = 20  # a guess at the least in which pytest gets beyond its imports
_MOST_TEST_PROCESSES = 12
_REHEARSED_TESTS = "tests/pca/test_estimator.py::test_every_solver_on_every_shape"
_VIEWED_AS_CUPY = {"torch": "torch-cuda", "jax": "jax-gpu"}  # each library's backend in the tests
_PORTABLE = {"torch": "torch-cuda-portable", "jax": "jax-gpu-portable"}
_HEADLINE, _OTHER_CALL, _GPU_SWEEP, _FOR_COMPARISON, _OPTIONAL = range(5)  # the cases' order
_SLOW_FOR_FULL_ON_A_CPU = ("p=2048", "p=3072")  # the first took 22 s a call beside an H100
_ACCURATE_PEERS = ("arraypca", "sklearn", "sklearn-eigh", "torch-accurate", "cuml")


def check_packages(rehearse):
    """A borrowed machine may be offline, so say at once all that has to be brought."""
    wheels = {
        "array_api_compat": "array-api-compat",
        "sklearn": "scikit-learn",
        "cupy": "cupy-cuda13x",
    }
    needed = ["array_api_compat", "ml_dtypes", "numpy", "safetensors", "scipy", "sklearn"]
    needed += ["threadpoolctl", "tqdm", "pytest", "pandas", "matplotlib"]
    if not rehearse:
        needed.append("cupy")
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
    pytest += ["--ignore", "tests/backend/test_loop_cache.py"]  # which uses numba, and no GPU
    if find_spec("xdist") and backend != "numpy":
        pytest += ["-n", str(min(os.cpu_count(), _MOST_TEST_PROCESSES))]
    env = {"OMP_NUM_THREADS": "1", "ARRAYPCA_FAILURES_AT_ONCE": "1", "PYTHONUNBUFFERED": "1"}
    env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX's first process would fill the card
    lines = []
    deadline = time.monotonic() + seconds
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
    finished = run.returncode == 0 or time.monotonic() < deadline  # so a crash is a failure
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
    """Rank a case by how soon it should run. None if it should not run at all."""
    peer = case.get("peer", "arraypca")
    is_on_the_card = case["backend"] == "cupy"
    if name in ("CostLaw", "Randomized"):
        is_plotted = case["solver"] != "auto" and case.get("change", "p=").startswith("p=")
        if not is_plotted or case["backend"] == "cupy+upload":
            return None
        if is_on_the_card:
            return _GPU_SWEEP
        is_slow = case["solver"] == "full" and case.get("change") in _SLOW_FOR_FULL_ON_A_CPU
        return _OPTIONAL if is_slow else _FOR_COMPARISON
    if name != "Workloads":
        return _OTHER_CALL
    if is_on_the_card and peer in _ACCURATE_PEERS and case["workload"] != "transform":
        return _HEADLINE
    if peer == "arraypca":
        return _FOR_COMPARISON
    return None if case["backend"] == "numpy" else _OPTIONAL


def commit():
    """Name the commit that is measured, if the checkout has git, and say if it has been edited."""
    if not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude", "*"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None


def is_broken(record):
    """Say if a case of ours failed. A peer's failure, the deadline or a slow CPU does not count."""
    params = record["params"]
    excused = [None, "out of time"]
    if params["backend"] == "numpy":
        excused.append("a step took too long")
    return params.get("peer", "arraypca") == "arraypca" and record.get("failed") not in excused


def run_tests_of_other_libraries(backends, deadline):
    """Yield the results of each backend whose library is installed. They share the time left."""
    installed = [backend for library, backend in backends.items() if find_spec(library)]
    for done, backend in enumerate(installed):
        seconds = (deadline - time.monotonic()) / (len(installed) - done)
        if seconds < _SECONDS_TO_START_TESTS:
            print(f"{backend}: no time is left. Run `pytest tests --backend {backend}`.")
        else:
            yield backend, run_tests(backend, seconds)


class Run:
    """The results so far. They are saved after each step, in case the next is the last."""

    def __init__(self, options):
        self.options = options
        self.records = []
        self.tests = {}
        self.save()

    def save(self, newer_records=()):
        from .measure import write

        about = {"rehearsal": self.options.rehearse, "commit": self.options.commit}
        write(self.options.output, [*self.records, *newer_records], **about, tests=self.tests)

    def measure(self, jobs, deadline):
        from .measure import measure

        self.records += measure(jobs, deadline=deadline, save=self.save)

    def add_tests(self, results):
        for backend, result in results:
            self.tests[backend] = result
            self.save()

    def has_failed(self):
        tests_passed = all(test["passed"] for test in self.tests.values())
        return any(map(is_broken, self.records)) or not tests_passed


def run_everything(run, deadline):
    """Take the steps in the order of their worth, so that the deadline cuts off the least."""
    every = jobs(["cupy", "numpy", "cupy+upload"])
    run.add_tests([("cupy", run_tests("cupy", _SECONDS_FOR_CUPY))])
    run.measure([job for job in every if urgency(*job) < _OPTIONAL], deadline)
    run.add_tests(run_tests_of_other_libraries(_VIEWED_AS_CUPY, deadline))
    run.measure([job for job in every if urgency(*job) == _OPTIONAL], deadline)
    run.add_tests(run_tests_of_other_libraries(_PORTABLE, deadline))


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
    options = parser.parse_args()
    deadline = time.monotonic() + (_SECONDS_FOR_A_QUICK_RUN if options.quick else _SECONDS)

    # These must be set before the libraries are imported, here and in each worker.
    sys.path.insert(0, str(ROOT / "src"))
    os.environ["PYTHONPATH"] = os.pathsep.join([sys.path[0], os.environ.get("PYTHONPATH", "")])
    os.environ["SCIPY_ARRAY_API"] = "1"
    if options.rehearse:
        os.environ["ARRAYPCA_BENCH_TINY"] = "1"
    check_packages(options.rehearse)
    from arraypca._backend.cuda import gpus

    if not options.rehearse:
        try:
            gpus.gpu()
        except (ImportError, RuntimeError) as error:
            parser.exit(1, f"There is no GPU to run on: {error}\n")
    run = Run(options)
    if options.rehearse:
        run.add_tests([("numpy", run_tests("numpy", _SECONDS_FOR_CUPY, _REHEARSED_TESTS))])
        run.measure(jobs(["numpy"]), deadline)
    elif options.quick:
        run.measure([job for job in jobs(["cupy"]) if urgency(*job) == _HEADLINE], deadline)
    else:
        run_everything(run, deadline)
    return run.has_failed()


if __name__ == "__main__":
    raise SystemExit(main())
