"""The shape of the source."""

import ast
import graphlib
import importlib.util
import re
from collections import Counter
from pathlib import Path

import pytest

import arraypca

ROOT = Path(arraypca.__file__).parent
LAYERS = [
    "_cached",
    "_extras",
    "_signals",
    "_promise",
    "_reference",
    "_backend",
    "_io",
    "_engine.statistics",
    "_engine.kernels",
    "_engine.datasets",
    "_engine.executors",
    "_engine",
    "_pca.products",
    "_pca.solvers",
    "_pca.imputation",
    "_pca.model",
    "_pca",
    "_search",
    "_storage",
    "_drawing",
    "report",
    "plot",
    "single_cell",
    "_cli",
]
KERNELS_AND_BACKEND = ["_backend", "_engine.kernels", "_pca.products", "_search.scan"]
BELOW_THE_INDEX = ["_search.codes", "_search.scan", "_search.store"]
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path.parent != ROOT or not path.name.startswith("__")
}
LIBRARY_CHECK = re.compile(
    r"is_numpy|is_(cupy|torch|jax)|issparse|\bCuPy\(|\b(Torch|Jax)\b|\bxp is\b"
    r"|(is|is not|==|!=) HOST_DEVICE|isinstance\([^()]*ndarray|type\(\w+\) is np|__module__"
)


def imported(module):
    """The modules that this one imports, anywhere in its code."""
    path = MODULES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else source for name in names)


def is_within(module, folders):
    return f"{module}.".startswith(tuple(f"arraypca.{folder}." for folder in folders))


def height(module):
    """The place in `LAYERS` of the innermost folder that holds this module."""
    return next(place for place, layer in enumerate(LAYERS) if is_within(module, [layer]))


@pytest.mark.parametrize("module", MODULES)
def test_imports_point_downward(module):
    ours = [name for name in imported(module) if name in MODULES]
    assert all(height(name) <= height(module) for name in ours)
    if height(module) < LAYERS.index("_pca") or is_within(module, BELOW_THE_INDEX):
        assert not any(name.startswith("sklearn") for name in imported(module))


@pytest.mark.parametrize("module", [m for m in MODULES if not is_within(m, KERNELS_AND_BACKEND)])
def test_only_the_backend_and_the_kernels_ask_which_library_they_hold(module):
    packages = {name.partition(".")[0] for name in imported(module)}
    assert not packages & {"array_api_compat", "cupy", "cupyx", "jax", "torch"}
    assert not LIBRARY_CHECK.search(MODULES[module].read_text())


def test_there_is_no_cycle_of_imports():
    order = graphlib.TopologicalSorter({module: set(imported(module)) for module in MODULES})
    assert set(order.static_order()) >= set(MODULES)


def test_no_two_modules_have_one_name():
    names = Counter(path.name for path in MODULES.values() if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("module", [m for m in MODULES if height(m) >= LAYERS.index("_drawing")])
def test_the_commands_and_the_plots_use_no_private_state_of_the_estimators(module):
    tree = ast.parse(MODULES[module].read_text())
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    private = [node for node in attributes if re.fullmatch("_[a-z_]*[a-z]", node.attr)]
    of_others = [node for node in private if ast.unparse(node.value) != "self"]
    assert {node.attr for node in of_others} <= {"_asdict", "_fields", "_replace"}
