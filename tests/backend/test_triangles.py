"""Each way to NumPy's triangle is as accurate as one call of LAPACK."""

import numpy as np
import pytest
from test_factorisations import EPS, every_matrix

from arraypca._backend.cpu import triangles


def assert_is_the_triangle(R, X):
    assert not np.tril(R, -1).any()
    scale = np.maximum(np.abs(X).max(axis=0), 1e-300)
    found, exact = (np.linalg.svd(matrix / scale, compute_uv=False) for matrix in (R, X))
    np.testing.assert_allclose(found[: len(exact)], exact, rtol=1e-13, atol=4 * EPS * exact[0])


@every_matrix
@pytest.mark.parametrize("height", [40, 200, 360, 400, 700])
def test_gathered_blocks(monkeypatch, X, height):
    monkeypatch.setattr(triangles, "WORTH_THREADS", 0)
    blocks = np.split(X[:height], [1, 30])
    assert_is_the_triangle(triangles.of_blocks(blocks, 90), X[:height])


@every_matrix
def test_merged_triangles(X):
    both = [triangles.of_blocks([rows], 90) for rows in np.split(X, [30])]
    before = [R.copy() for R in both]
    assert_is_the_triangle(triangles.merged(*both), X)
    np.testing.assert_equal(both, before)


@every_matrix
def test_rows_join_a_triangle_that_is_left_as_it_was(X):
    width = X.shape[1]
    first, second = (triangles.of_blocks([rows], width) for rows in (X[::3], X[1::3]))
    before = first.copy()
    assert triangles.is_triangle(first)
    assert not triangles.is_triangle(np.ones((2, 2)))
    assert_is_the_triangle(triangles.with_rows(first, [X[2::6], second, X[5::6]]), X)
    np.testing.assert_array_equal(first, before)
