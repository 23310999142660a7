import os

import pytest
import stand_in
from backends import BACKENDS, HAS_GPU, missing
from threadpoolctl import threadpool_limits

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with others
if not HAS_GPU:
    stand_in.install()


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=list(BACKENDS),
        help="run only the tests of this backend, and fail if it is missing (repeatable)",
    )


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend", None) or filter(_present, BACKENDS)
        only = metafunc.definition.get_closest_marker("backends")
        names = [name for name in names if not only or name in only.args]
        metafunc.parametrize("backend", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    if names := config.getoption("backend", None):
        wanted = {"backend", "gpu"} if {"cupy", "stand-in"} & set(names) else {"backend"}
        items[:] = [item for item in items if wanted & set(getattr(item, "fixturenames", ()))]


def pytest_report_header():
    return f"backends: {', '.join(filter(_present, BACKENDS))}"


def _present(name):
    return missing(name) is None


@pytest.fixture
def backend(request):
    """Each array library and device in turn. Call it on a NumPy array to move that there."""
    chosen = BACKENDS[request.param]()
    stand_in.reset()
    with chosen.context():
        yield chosen


@pytest.fixture
def two_threads():
    limits = threadpool_limits(2)  # within `with`, no other thread could change it
    yield
    limits.restore_original_limits()


@pytest.fixture
def gpu():
    """CuPy where there is a GPU, and its stand-in elsewhere."""
    stand_in.reset()
    return __import__("cupy")


@pytest.fixture
def fake():
    """The stand-in's switches and counters."""
    if HAS_GPU:
        pytest.skip("the real CuPy is in use")
    yield stand_in.reset()
    stand_in.reset()
