"""Each native shortcut gives what its portable twin gives."""

import itertools

import numpy as np
import pytest
from oracle import cloud, host, planted

from arraypca._backend import factorisations, linalg
from arraypca._backend.accumulators import Total
from arraypca._backend.cpu import blas
from arraypca._backend.space import HOST, Space
from arraypca._engine.datasets import dataset
from arraypca._engine.kernels.standardize import standardize
from arraypca._engine.statistics.standardizer import Standardizer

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
        total = linalg.scatter_total(space, 150, alone=False)
        for block in uneven(X):
            total.add(block)
        return total.value()

    native, portable = both(scatter, cloud(500, 150).astype(dtype, order=order))
    np.testing.assert_allclose(native, host(portable), atol=2e4 * np.finfo(dtype).eps)


def test_triangle():
    native, portable = both(
        lambda X, space: factorisations.triangle(uneven(X), 150, space), cloud(500, 150)
    )
    np.testing.assert_allclose(np.abs(native), np.abs(host(portable)), atol=1e-11)


def test_column_squares():
    native, portable = both(linalg.column_squares, cloud())
    np.testing.assert_allclose(native, host(portable))


def test_orthonormal_rows():
    native, portable = both(lambda X, _: factorisations.orthonormal_rows(X), cloud(70, 300))
    np.testing.assert_allclose(np.abs(native @ host(portable).T), np.eye(70), atol=1e-12)


@pytest.mark.parametrize("count", [1, 10, 100, 200])
def test_leading_eigenpairs(count):
    X = planted(300, 200, np.linspace(2, 1, 200))
    native, portable = both(lambda C, _: factorisations.eigenpairs(C, lambda _: count), X.T @ X)
    np.testing.assert_allclose(native[0], portable[0])
    np.testing.assert_allclose(np.abs(native[1] @ host(portable[1]).T), np.eye(count), atol=1e-9)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30), (300, 40), (40, 300), (50, 50)])
def test_right_svd(shape):
    native, portable = both(lambda X, _: factorisations.right_svd(X), cloud(*shape))
    np.testing.assert_allclose(native[0], portable[0])
    np.testing.assert_allclose(
        np.abs(native[1] @ host(portable[1]).T), np.eye(min(shape)), atol=1e-9
    )


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_graded_svd(shape):
    graded, plain = (
        factorisations.graded_svd(cloud(*shape)),
        factorisations.right_svd(cloud(*shape)),
    )
    np.testing.assert_allclose(graded[0], plain[0])
    np.testing.assert_allclose(np.abs(graded[1] @ plain[1].T), np.eye(12), atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("transposed", "height"), [(False, 4096), (True, 4)])
def test_standardize(order, transposed, height):
    standardizer = Standardizer(*np.arange(1.0, 41).reshape(4, 10))

    def blocks(X, space):
        raw = (
            dataset(X)
            .weighted(np.arange(5000.0))
            .blocks(0, X.shape[transposed], height, transposed)
        )
        return [HOST.put(standardize(block, standardizer, space)).copy() for block in raw]

    for native, portable in zip(*both(blocks, np.asarray(cloud(5000), order=order)), strict=True):
        np.testing.assert_array_equal(native, portable)


LAYOUTS = [
    np.asarray,
    np.asfortranarray,
    lambda X: np.pad(X, 3)[3:-3, 3:-3],
    lambda X: X.repeat(2, 1)[::-1, ::2][::-1],
    lambda X: np.broadcast_to(X[:1], X.shape),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(70, 300, 50), (1, 900, 400), (400, 900, 1), (600, 1, 600)])
def test_the_serial_product(dtype, shape):
    rng = np.random.default_rng(0)
    operands = rng.random(shape[:2]).astype(dtype), rng.random(shape[1:]).astype(dtype)
    for first, second in itertools.product(LAYOUTS, repeat=2):
        a, b = first(operands[0]), second(operands[1])
        np.testing.assert_allclose(blas.matmul(a, b), a @ b, rtol=100 * np.finfo(dtype).eps)


def test_a_total_without_float64_is_as_precise_as_one_with_it():
    terms = np.random.default_rng(0).random((2000, 3), dtype=np.float32)
    on_device = strict.asarray(terms, device=strict.Device("no_float64"))
    total = Total(Space.of(on_device))
    for index in range(len(terms)):
        total.add(on_device[index, :])
    np.testing.assert_allclose(total.value(), terms.sum(axis=0, dtype=np.float64), rtol=1e-11)


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(200),
        np.ones(200),
        np.repeat([3.0, 2, 0, 0], 50),
        np.repeat(0.5 ** np.arange(50), 4),
    ],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_few_eigenvectors_of_repeated_eigenvalues(values, mixed):
    axes = np.linalg.qr(cloud(200, 200))[0] if mixed else np.eye(200)
    matrix = axes * values @ axes.T
    found, vectors = factorisations.eigenpairs(matrix, lambda _: 22)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(22), atol=1e-12)
    np.testing.assert_allclose(vectors @ matrix, found[:22, None] * vectors, atol=1e-12)
