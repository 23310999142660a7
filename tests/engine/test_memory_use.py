"""Memory does not grow with the rows."""

import tracemalloc

import numpy as np
import pytest

from arraypca import PCA
from arraypca._reference import planted

pytestmark = pytest.mark.usefixtures("two_threads")


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f2", "C"), ("f8", "F"), ("i2", "C")])
def test_a_read_only_memory_map_is_never_copied(tmp_path, solver, dtype, order):
    np.save(tmp_path / "X.npy", (planted(400_000, 32) * 50).astype(dtype, order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = PCA(2, svd_solver=solver, standardize=True, whiten=True)
    assert peak_bytes(lambda: model.fit(X)) < 6e6
    assert peak_bytes(lambda: model.transform(X)) < 6e6 + 400_000 * 2 * 8
