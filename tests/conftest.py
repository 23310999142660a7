import gc
import json
import os
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import cupy_on_cpu
import pytest
from backends import BACKENDS, HAS_GPU, NO_EMULATOR, missing
from threadpoolctl import threadpool_limits

from arraypca._backend import factorisations
from arraypca._backend.cpu import extras
from arraypca._cli import main
from arraypca._pca.solvers import choice

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with others

# JAX compiles each operation for each shape, which takes longer than running it on the tests'
# small arrays. These two settings take a third off the time of its tests on a CPU.
if not HAS_GPU:
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    # XLA ends the process at a flag that it does not know, so only a release that was tried has it.
    if any(each.version.startswith("0.10.") for each in distributions(name="jaxlib")):
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

collect_ignore = ["support/cupy_on_cpu"]  # whose modules can be imported only in order


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=list(BACKENDS),
        help="run only the tests of this backend, which must be there, but for CuPy",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        # CuPy is always listed, so that its tests say why they skip.
        present = (name for name in BACKENDS if name == "cupy" or _present(name))
        names = metafunc.config.getoption("backend", None) or present
        only = metafunc.definition.get_closest_marker("backends")
        names = [name for name in names if not only or name in only.args]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if names := config.getoption("backend", None):
        wanted = {"backend", "gpu"} if "cupy" in names else {"backend"}
        items[:] = [item for item in items if wanted & set(getattr(item, "fixturenames", ()))]


def pytest_collection_finish():
    """Spare the garbage collector the imported modules and the list of tests, which both stay."""
    gc.freeze()


def pytest_report_header():
    emulated = f"CuPy is emulated, and this is not a GPU run: {cupy_on_cpu.settings}"
    return [f"backends: {', '.join(filter(_present, BACKENDS))}", *[emulated] * (not NO_EMULATOR)]


def pytest_runtest_logreport(report):
    """A run that is stopped for time would lose the failures that pytest lists at its end."""
    if report.failed and os.environ.get("ARRAYPCA_FAILURES_AT_ONCE"):
        print(f"\nFAILED {report.nodeid}: {report.longreprtext[-300:]}", flush=True)


def _present(name):
    return missing(name) is None


@pytest.fixture
def backend(request):
    """Each array library and device in turn. Call it on a NumPy array to move that there."""
    if request.param == "cupy":
        request.getfixturevalue("gpu")
    chosen = BACKENDS[request.param]()
    with chosen.context():
        yield chosen


@pytest.fixture
def two_threads():
    limits = threadpool_limits(2)  # within `with`, no other thread could change it
    yield
    limits.restore_original_limits()


@pytest.fixture(params=["compiled", "portable"])
def route(request, monkeypatch):
    """An index's search with numba, and then without."""
    if request.param == "portable":
        monkeypatch.setattr(extras, "has_numba", lambda: False)


@pytest.fixture
def symlinks(tmp_path_factory):
    """Skip without symbolic links. Windows asks for a privilege, and Wine makes none."""
    link = tmp_path_factory.mktemp("symlinks") / "link"
    with suppress(OSError):
        link.symlink_to("nothing")
    if not link.is_symlink():
        pytest.skip("symbolic links cannot be made here")


@pytest.fixture
def gpu():
    """CuPy: on a GPU where there is one, and on the emulator elsewhere."""
    if reason := missing("cupy"):
        pytest.skip(reason)
    return __import__("cupy")


@pytest.fixture
def emulator(gpu):
    """The emulator's settings and meter."""
    if NO_EMULATOR:
        pytest.skip(NO_EMULATOR)
    return cupy_on_cpu


@pytest.fixture
def start_with(monkeypatch):
    """Give a function that makes each fit run the plan `first(Z, request)` before its usual ones.

    So a test reaches a route through `PCA.fit` on rows that are too few for it to be chosen.
    """
    usual = choice.suitable_plans

    def start_with(first):
        def plans(Z, request, solver):
            return [first(Z, request), *usual(Z, request, solver)]

        monkeypatch.setattr(choice, "suitable_plans", plans)

    return start_with


@pytest.fixture
def eigh_on_the_gpu(monkeypatch):
    """Keep even a tiny `eigh` off the host, so that the emulator's meter sees it."""
    monkeypatch.setattr(factorisations, "_LARGEST_QUICKER_ON_HOST", 0)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return what it prints as JSON."""

    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def refused(capsys):
    """Run a command that must fail and change no file here, and return its one line."""

    def refused(line):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        assert main(line.split()) != 0
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return refused
