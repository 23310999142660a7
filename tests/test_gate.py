"""The regression gate, on a repository of tiny packages whose faults are known."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = """
import time
import numpy as np

class PCA:
    def __init__(self, k, **options):
        self.k = k

    def fit(self, X):
        {fault}
        time.sleep(0.02)
        self.explained_variance_ = np.linalg.eigvalsh(np.cov(X.T))[::-1][: self.k]
        return self
"""
# As with the real command, each worker imports this module and so all that `compare` does.
QUICK_GATE = """
from asv_benchmarks import compare

if __name__ == "__main__":
    compare._PAIRS, compare._MORE_PAIRS, compare.LIMITS["time"] = 1, 1, 3
    raise SystemExit(compare.main())
"""
FAULTS = {
    "sound": "pass",
    "inexact": "X = X * 1.01",
    "slow": "time.sleep(0.1)",
    "large": "np.ones(10**7)",
    "broken": "raise TypeError('too old')",
    "partial": "assert X.shape[1] == 64",
}


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    folder = tmp_path_factory.mktemp("gate")
    ignored = shutil.ignore_patterns(".*", "results")
    shutil.copytree(ROOT / "asv_benchmarks", folder / "asv_benchmarks", ignore=ignored)
    (package := folder / "src" / "arraypca").mkdir(parents=True)
    shutil.copy(ROOT / "src" / "arraypca" / "_reference.py", package)

    def git(*arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *author, *arguments], cwd=folder, check=True, capture_output=True)

    (folder / "quick_gate.py").write_text(QUICK_GATE)
    git("init")
    for name, fault in FAULTS.items():
        (package / "__init__.py").write_text(PACKAGE.format(fault=fault))
        git("add", "src"), git("commit", "--no-gpg-sign", "-m", name), git("tag", name)

    def run(old, new, *cases):
        command = [sys.executable, "-m", "quick_gate", old, new, "--only", "small", *cases]
        env = os.environ | {"ARRAYPCA_BENCH_TINY": "1"}
        done = subprocess.run(command, cwd=folder, env=env, text=True, capture_output=True)
        return done.returncode, done.stdout

    return run


@pytest.mark.parametrize(
    ("fault", "word"),
    [("inexact", ": error"), ("slow", ": time"), ("large", ": host_memory"), ("broken", " fails")],
)
def test_a_loss_is_named(gate, fault, word):
    status, shown = gate("sound", fault)
    assert status == 1
    assert f"WORSE Regressions(small){word}" in shown


def test_comparing_nothing_fails(gate):
    status, shown = gate("broken", "sound")
    assert (status, shown.splitlines()[-1]) == (1, "Nothing was compared.")
    assert "TypeError: too old" in shown


def test_a_case_that_was_not_compared_is_listed(gate):
    status, shown = gate("partial", "sound", "narrow")
    assert status == 0
    assert "NOT COMPARED Regressions(narrow)" in shown
    assert "No loss in the 1 of 2 cases" in shown
    assert re.search(r"The comparison took \d+ s", shown)
