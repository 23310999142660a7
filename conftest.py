"""Set-up for the examples in docstrings, the README and the manual."""

import os
import sys
from importlib.util import find_spec

import pytest

os.environ["MPLBACKEND"] = "agg"

_PAGES_NEED = {
    "single-cell.md": ("anndata",),
    "arraypca.single_cell.pca": ("anndata",),
    "exports.md": ("faiss", "lancedb", "onnx", "onnxruntime", "sentence_transformers"),
}


@pytest.fixture(autouse=True)
def _tidy_examples(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        for name in _PAGES_NEED.get(request.node.name, ()):
            if not find_spec(name):
                pytest.skip(f"{name} is not installed")
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
