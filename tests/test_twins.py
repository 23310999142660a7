"""Each native shortcut gives what its portable twin gives."""

import numpy as np
import pytest
from oracle import cloud, host, planted

from arraypca._backend import linalg
from arraypca._backend.collectors import Total
from arraypca._backend.elementwise import prepared_blocks
from arraypca._backend.space import HOST, Space

strict = pytest.importorskip("array_api_strict")


def both(function, X):
    """`function(X, space)` by the NumPy path and by the portable one."""
    return [function(array, Space.of(array)) for array in (X, strict.asarray(X))]


def uneven(X):
    return [X[:1, :], X[1:200, :], X[200:, :]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_scatter(dtype, order):
    def scatter(X, space):
        return linalg.scatter(uneven(X), 150, space)

    native, portable = both(scatter, cloud(500, 150).astype(dtype, order=order))
    np.testing.assert_allclose(native, host(portable), atol=2e4 * np.finfo(dtype).eps)


def test_triangle():
    native, portable = both(
        lambda X, space: linalg.triangle(uneven(X), 150, space), cloud(500, 150)
    )
    np.testing.assert_allclose(np.abs(native), np.abs(host(portable)), atol=1e-11)


def test_column_squares():
    native, portable = both(linalg.column_squares, cloud())
    np.testing.assert_allclose(native, host(portable))


def test_orthonormal_rows():
    native, portable = both(lambda X, _: linalg.orthonormal_rows(X), cloud(70, 300))
    np.testing.assert_allclose(np.abs(native @ host(portable).T), np.eye(70), atol=1e-12)


@pytest.mark.parametrize("count", [1, 10, 100, 200])
def test_leading_eigenpairs(count):
    X = planted(300, 200, np.linspace(2, 1, 200))
    native, portable = both(lambda C, _: linalg.leading_eigenpairs(C, lambda _: count), X.T @ X)
    np.testing.assert_allclose(native[0], portable[0])
    np.testing.assert_allclose(np.abs(native[1] @ host(portable[1]).T), np.eye(count), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_graded_svd(shape):
    graded, plain = linalg.graded_svd(cloud(*shape)), linalg.right_svd(cloud(*shape))
    np.testing.assert_allclose(graded[0], plain[0])
    np.testing.assert_allclose(np.abs(graded[1] @ plain[1].T), np.eye(12), atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_prepared_blocks(order):
    windows = [(slice(0, 4096), slice(0, 10)), (slice(4096, 5000), slice(3, 7))]
    steps = [(name, np.arange(1.0, 11)) for name in ("divide", "subtract", "multiply")]

    def blocks(X, space):
        return [HOST.put(block).copy() for block in prepared_blocks(X, windows, steps, space)]

    for native, portable in zip(*both(blocks, np.asarray(cloud(5000), order=order)), strict=True):
        np.testing.assert_array_equal(native, portable)


def test_a_total_without_float64_is_as_precise_as_one_with_it():
    terms = np.random.default_rng(0).random((2000, 3), dtype=np.float32)
    on_device = strict.asarray(terms, device=strict.Device("no_float64"))
    total = Total(Space.of(on_device), 3)
    for index in range(len(terms)):
        total.add(on_device[index, :])
    np.testing.assert_allclose(total.value(), terms.sum(axis=0, dtype=np.float64), rtol=1e-11)
