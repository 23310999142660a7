"""Every benchmark runs, at a tiny size. Nothing here asserts a time."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from backends import HAS_GPU, NO_EMULATOR

from asv_benchmarks import gpu as gpu_command

ROOT = Path(__file__).parents[1]


def python(*arguments, check=True, tiny=True):
    paths = os.pathsep.join([str(ROOT / "tests" / "support"), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {
        "ARRAYPCA_BENCH_TINY": str(int(tiny)),
        "PYTHONPATH": paths,
        "OMP_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=env, text=True, capture_output=True
    )
    assert done.returncode == 0 or not check, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def test_every_benchmark_runs_and_is_drawn(tmp_path):
    python("-m", "asv_benchmarks.measure", tmp_path / "cpu.json", "--rounds", "1")
    records = json.loads((tmp_path / "cpu.json").read_text())["records"]
    names = {record["benchmark"] for record in records}
    assert len(names - {"SerialWork"}) == (15 if NO_EMULATOR else 16)  # which needs workers
    ours = [record for record in records if {"ran", "error"} <= record.keys()]
    exact = [record for record in ours if record["ran"] != "impute"]  # which needs more rows
    assert all(record["error"] <= record["promise"] for record in exact)
    (readme := tmp_path / "README.md").write_text(
        "<!-- generated: headlines -->\nold\n<!-- end -->"
    )
    python("-m", "asv_benchmarks.figures", "--results", tmp_path, "--root", tmp_path)
    assert "| The digits" in readme.read_text("utf-8")
    assert "old" not in readme.read_text("utf-8")
    assert (tmp_path / "docs/figures/cost_law.png").exists()
    assert not (tmp_path / "docs/figures/gpu_places.png").exists()


def test_the_pages_show_the_committed_results(tmp_path):
    manual = (
        Path(f"docs/{name}.md")
        for name in ("benchmarks", "compression", "serving", "gpu-benchmarks")
    )
    pages = [Path("README.md"), *manual]
    (tmp_path / "docs").mkdir()
    for page in pages:
        shutil.copy(ROOT / page, tmp_path / page)
    python("-m", "asv_benchmarks.figures", "--root", tmp_path)
    for page in pages:
        assert (tmp_path / page).read_text("utf-8") == (ROOT / page).read_text("utf-8")


def test_the_gpu_table_names_the_fastest_peer_that_is_accurate():
    script = """
from asv_benchmarks import figures, gpu_figures
found = {"arraypca": (0.01, 3e-6), "torch": (0.02, 0.1), "sklearn": (0.04, 1e-5), "cuml": (0.09, 0)}
records = [
    {"benchmark": "Workloads", "params": {"workload": name, "peer": peer, "backend": "cupy"}}
    | {"seconds": seconds, "error": error, "promise": 1e-4, "gpu_memory": 5e6}
    for name in gpu_figures.FITS
    for peer, (seconds, error) in found.items()
]
print(ascii(gpu_figures.fits(figures.frames(records)["Workloads"]).splitlines()[2]))
"""
    assert "| 10 ms | sklearn | 40 ms | 4x |" in python("-c", script).stdout


def test_another_machine_has_a_file_of_its_own(tmp_path):
    (tmp_path / "cpu.json").write_text(json.dumps({"machine": {"cpu": "another"}}))
    script = "import sys, asv_benchmarks.measure as m; print(m.own_file(m.Path(sys.argv[1])).name)"
    assert re.fullmatch(r"cpu-[a-z0-9-]+\.json\n", python("-c", script, tmp_path).stdout)


def test_results_of_another_machine_are_neither_mixed_nor_lost(tmp_path):
    record = {"benchmark": "Rows", "params": {"n": 200_000}}
    text = json.dumps({"machine": {}, "tiny": True, "records": [record]})
    (path := tmp_path / "cpu.json").write_text(text)
    done = python("-m", "asv_benchmarks.measure", path, "--only", "Choice", check=False)
    assert "another machine" in done.stderr
    assert path.read_text() == text


def test_a_rehearsal_of_the_gpu_command(tmp_path):
    python("-m", "asv_benchmarks.gpu", tmp_path / "gpu.json", "--rehearse")
    results = json.loads((tmp_path / "gpu.json").read_text())
    assert results["rehearsal"]
    assert results["tests"]["numpy"]["passed"]
    assert not any("failed" in record for record in results["records"])
    assert {record["benchmark"] for record in results["records"]} == {
        "CostLaw",
        "Randomized",
        "Workloads",
    }


def test_the_gpu_command_tests_the_portable_backends_only_if_time_is_left(monkeypatch, capsys):
    monkeypatch.setattr(gpu_command, "jobs", lambda backends: [])
    monkeypatch.setattr(gpu_command, "find_spec", lambda library: True)
    monkeypatch.setattr(gpu_command, "run_tests", lambda backend, seconds: {"passed": True})

    def tested_within(seconds):
        tests = {}
        run = SimpleNamespace(add_tests=tests.update, measure=lambda jobs, deadline: None)
        gpu_command.run_everything(run, time.monotonic() + seconds)
        return " ".join(tests)

    assert tested_within(500) == "cupy torch-cuda jax-gpu torch-cuda-portable jax-gpu-portable"
    assert tested_within(0) == "cupy"
    assert "`pytest tests --backend jax-gpu-portable`" in capsys.readouterr().out


def test_tests_that_crash_fail_the_gpu_command(tmp_path, monkeypatch):
    (tmp_path / "pytest.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setattr(gpu_command, "ROOT", tmp_path)
    assert not gpu_command.run_tests("numpy", 600)["passed"]


def test_a_peer_that_fails_does_not_fail_the_gpu_command():
    ours, theirs = (
        {"params": {"peer": peer, "backend": "cupy"}, "failed": "its process died"}
        for peer in ("arraypca", "cuml")
    )
    assert gpu_command.is_broken(ours)
    assert not gpu_command.is_broken(theirs)


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
@pytest.mark.skipif(not find_spec("cupy"), reason="the command first asks for CuPy")
def test_the_gpu_command_fails_without_a_gpu(tmp_path):
    done = python("-m", "asv_benchmarks.gpu", tmp_path / "gpu.json", check=False)
    assert (done.returncode, done.stderr[:15]) == (1, "There is no GPU")
    assert not (tmp_path / "gpu.json").exists()


def test_the_gpu_cases_and_their_plot_run_on_the_emulator(emulator, tmp_path):
    script = """
import pathlib, sys, cupy_on_cpu
cupy_on_cpu.install()
from asv_benchmarks import figures, gpu, gpu_figures, worker
case, records = worker.Case(), []
for name, params in gpu.jobs(["cupy", "numpy", "cupy+upload"]):
    if params.get("peer", "arraypca").startswith(("arraypca", "bare")):
        try:
            case.setup(name, params)
        except NotImplementedError:
            continue
        found = {"seconds": 1 + len(records)} | case.outcome()  # the set-up has made the call
        if name == "Workloads" and params["peer"] == "arraypca":
            found |= case.tracked("gpu_memory")
            assert ("gpu_memory" in found) == (params["backend"] != "numpy")
        assert found.get("error", 0) <= found["promise"]
        records.append({"benchmark": name, "params": params} | found)
run = {"machine": {"cpu": "emulated", "cuda:0": "emulated"}}
print(*gpu_figures.draw(run, figures.frames(records), pathlib.Path(sys.argv[1])))
"""
    texts = python("-c", script, tmp_path).stdout.split()
    assert texts == ["gpu_machine", "gpu_fits", "gpu_calls", "gpu_cost_law"]
    assert len(list(tmp_path.glob("gpu_*.png"))) == 3


def test_the_slopes_and_the_size_from_which_the_gpu_wins():
    script = """
from asv_benchmarks import figures, gpu_figures
times = {"numpy": [1, 2, 8, 32, 128], "cupy": [0.5, 3, 4, 8, 16, 32]}
records = [
    {"benchmark": "CostLaw", "seconds": seconds}
    | {"params": {"swept": "n", "size": 128 << step, "solver": "full", "backend": backend}}
    for backend in times
    for step, seconds in enumerate(times[backend])
]
print(gpu_figures.cost_law(figures.frames(records)["CostLaw"]))
"""
    assert "| full | 2.00 | 2,048 | 1.00 | 4,096 | 512 |" in python("-c", script).stdout


def test_a_crash_or_the_deadline_fails_a_case_and_not_the_run():
    script = """
import time
from asv_benchmarks.measure import measure
jobs = [("Regressions", {"case": name}) for name in ("no such case", "small")]
assert ["failed" in record for record in measure(jobs)] == [True, False]
assert measure(jobs, deadline=time.monotonic())[1]["failed"] == "out of time"
"""
    python("-c", script)


def test_a_missing_data_set_or_no_case_at_all_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    measure = ["-m", "asv_benchmarks.measure", tmp_path / "cpu.json"]
    done = python(*measure, "--only", "Compression", check=False, tiny=False)
    assert (done.returncode, "asv_benchmarks.benchmarks.embeddings" in done.stderr) == (1, True)
    done = python(*measure, "--match", "no such case", check=False)
    assert (done.returncode, done.stderr[:20]) == (1, "Nothing was measured")
    assert not (tmp_path / "cpu.json").exists()


def test_the_cases_use_only_public_names():
    folder = ROOT / "asv_benchmarks" / "benchmarks"
    for path in set(folder.glob("*.py")) - {folder / "serial.py"}:  # which counts inner calls
        assert not re.search(r"arraypca(\.| import )_", path.read_text()), path


def test_the_gpu_command_says_which_wheel_to_bring(tmp_path):
    script = "import sys, asv_benchmarks.gpu as g; sys.modules['array_api_compat'] = None; g.main()"
    done = python("-c", script, tmp_path / "gpu.json", "--rehearse", check=False)
    assert "pip download --no-deps -d wheels array-api-compat`" in done.stderr
