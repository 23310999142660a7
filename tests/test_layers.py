"""The shape of the source."""

import ast
from pathlib import Path

import pytest

import arraypca

ROOT = Path(arraypca.__file__).parent
LAYERS = [
    "_promise",
    "_backend",
    "_files",
    "_summaries",
    "_sources",
    "_solvers",
    "_model",
    "_compression",
    "_estimators",
]
FILES = [
    (layer, path)
    for layer in LAYERS
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/*.py")]
]


def imported(path):
    """The layers and the outside packages that a file imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level != 1:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(("layer", "path"), FILES, ids=[f"{a}/{b.name}" for a, b in FILES])
def test_imports_point_downward_and_only_the_backend_knows_libraries(layer, path):
    forbidden = {*LAYERS[LAYERS.index(layer) + 1 :], "_cli", "_reference"}
    if layer != "_backend":
        forbidden |= {"array_api_compat", "cupy", "cupyx", "jax", "torch"}
    if layer != "_estimators":
        forbidden |= {"sklearn"}
    assert not forbidden & set(imported(path))
