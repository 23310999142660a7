"""16-bit integers are a rung of the ladder on the host, under the same bound as tensor cores."""

import numpy as np
import pytest
from hard_rows import hard_rows
from oracle import assert_promise, centred_matrix
from scipy import sparse

from arraypca import PCA, Compressor
from arraypca._backend.cpu import extras
from arraypca._backend.space import HOST_SINGLE
from arraypca._engine.datasets import dataset
from arraypca._engine.executors.executor import LOCAL
from arraypca._engine.kernels import reductions
from arraypca._engine.statistics.standardizer import Standardizer
from arraypca._pca.products import int16, int16_steps
from arraypca._pca.solvers import choice, costs, rungs
from arraypca._pca.solvers.centred import CentredMatrix
from arraypca._pca.solvers.plans import Covariance, Grade, Gram
from arraypca._pca.solvers.rungs import RoundedIntegers
from arraypca._pca.solvers.spectrum import Request
from arraypca._promise import DOUBLE, SINGLE
from arraypca._reference import exact_variances, planted, worst_error
from arraypca._search.codes import geometry

pytest.importorskip("numba")
X = planted(30_001, 70) + np.float32(1000)


@pytest.fixture
def passes(monkeypatch, start_with):
    """Start each fit on the rung, whatever its size, and list the scatters that it takes."""

    def rounded(Z, request):
        n, p = Z.data.shape
        kind = Covariance if n >= p else Gram
        return kind(RoundedIntegers(Z.space))

    start_with(rounded)
    taken = []
    for rung in (RoundedIntegers, rungs.Floats):

        def multiply(self, rows, multiply=rung.multiply):
            taken.append("int16" if self.rounds_values else self.work.host_dtype.name)
            return multiply(self, rows)

        monkeypatch.setattr(rung, "multiply", multiply)
    return taken


def fit(rows, k, sample_weight=None, **options):
    return PCA(k, svd_solver="covariance_eigh", **options).fit(rows, sample_weight=sample_weight)


@pytest.mark.parametrize("shape", [(1, 32), (513, 33), (1030, 47), (4100, 64), (700, 305)])
@pytest.mark.parametrize("layout", ["C", "F", "strided", "transposed"])
def test_the_scatter_is_the_portable_one_within_its_steps(shape, layout):
    rows = np.random.default_rng(0).normal(5, np.geomspace(1, 9, shape[1]), shape).astype("f4")
    is_transposed = layout == "transposed"
    stored = {"F": np.asfortranarray(rows), "strided": np.repeat(rows, 2, axis=1)[::-1, ::2]}
    data = dataset(rows.T.copy() if is_transposed else stored.get(layout, rows))
    origin = Standardizer(shift=4 + np.arange(data.shape[1]) % 3.0)

    matrix, sums, squares, steps = LOCAL.fold(
        data, int16.rounded_scatter(origin, shape[1]), HOST_SINGLE, is_transposed
    )
    exact, exact_sums = LOCAL.fold(
        data, reductions.scatter(origin, shape[1]), HOST_SINGLE.float64, is_transposed
    )
    lengths = np.sqrt(exact.diagonal())
    deviations = (np.outer(lengths, steps) + np.outer(steps, lengths)) / 2
    assert (np.abs(matrix - exact) <= 6 * deviations).all()
    assert (steps <= lengths / int16_steps.HIGHEST * 1.001).all()
    np.testing.assert_allclose(squares, exact.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(sums, exact_sums, atol=1e-6 * shape[0] * 9)


@pytest.mark.parametrize("share", [1 / 512, 2 / 512, 1 / 2, 1])
def test_no_sum_overflows_where_a_run_is_as_long_as_it_may_be(share):
    rows = np.zeros((512, 32), "f4")
    rows[: int(512 * share)] = np.resize([3.7, -3.7], 32)
    matrix, *_ = LOCAL.fold(dataset(rows), int16.rounded_scatter(Standardizer(), 32), HOST_SINGLE)
    np.testing.assert_allclose(matrix, rows.T.astype("f8") @ rows, rtol=2e-4)


@pytest.mark.parametrize("kind", hard_rows(None, 10, 10))
@pytest.mark.parametrize("plan", [Covariance, Gram])
def test_the_bound_covers_the_error(kind, plan):
    rows = hard_rows(kind, 20_000, 50) if plan is Covariance else hard_rows(kind, 20_000, 50).T
    exact = exact_variances(rows)
    for count in (12, 49):
        with centred_matrix(rows) as Z:
            found = plan(RoundedIntegers(Z.space)).run(Z, Request(count, SINGLE))
        assert (np.abs(found.variances - exact[:count]) <= found.errors + 1e-14 * exact[0]).all()
        assert (
            abs(found.discarded - exact[count:].sum()) <= found.discarded_error + 1e-14 * exact[0]
        )


@pytest.mark.parametrize("kind", hard_rows(None, 10, 10))
def test_a_fit_that_starts_on_the_rung_keeps_the_promise(passes, kind):
    rows = hard_rows(kind, 20_000, 50)
    assert worst_error(fit(rows, 8).explained_variance_, exact_variances(rows)) <= 1e-4
    assert passes[0] == "int16"


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"whiten": True}])
@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_ordinary_rows_take_no_other_rung_and_give_the_same_bits(passes, options, scale):
    model = fit(rows := (X - np.float32(1000)) * np.float32(scale), 8, **options)
    assert set(passes) == {"int16"}
    np.testing.assert_array_equal(model.components_, fit(rows, 8, **options).components_)
    exact = PCA(8, svd_solver="full", **options).fit(rows)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, exact.explained_variance_ratio_, 1e-5
    )


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, np.float16, sparse.csr_array])
def test_other_containers_and_weights(passes, convert):
    rows, weights = convert(X - np.float32(999)), np.arange(len(X)) % 3
    model = fit(rows, 8, weights)
    assert passes == ["int16"]
    dense = rows.toarray() if sparse.issparse(rows) else rows
    assert_promise(model, np.repeat(dense, weights, axis=0))


@pytest.mark.parametrize("k", [2, 4, 8])
@pytest.mark.parametrize("seed", range(4))
def test_mirrored_rows_keep_their_signs(passes, seed, k):
    half = planted(10_000, 128, decay=0.1, seed=seed)
    half = half @ np.linalg.qr(np.random.default_rng(seed).normal(size=(128, 128)))[0].astype("f4")
    rows = np.vstack([half, half[:, ::-1]])
    exact = PCA(k, svd_solver="full").fit(rows)
    np.testing.assert_allclose(fit(rows, k).components_, exact.components_, atol=1e-2)
    assert passes[0] == "int16"


def test_one_huge_value_needs_no_other_pass(passes, monkeypatch):
    monkeypatch.delattr(CentredMatrix, "variance_outside")
    rows = X - np.float32(1000)
    rows[77, 5] = 1e5
    found = fit(rows, 8, tol=1e-3).noise_variance_
    assert found == pytest.approx(exact_variances(rows)[8:].mean(), rel=1e-4)
    assert passes == ["int16"]


def test_nearly_equal_columns_go_straight_to_float64(passes):
    assert_promise(fit(rows := hard_rows("columns equal to 0.001", 20_000, 50), 8), rows)
    assert passes == ["int16", "float64"]


@pytest.mark.parametrize(("noise", "taken"), [(3e-2, ["int16"]), (1e-4, ["int16", "float32"])])
def test_rounding_does_not_pass_for_the_noise_of_low_rank_rows(passes, noise, taken):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(50_001, 5)) @ rng.normal(size=(5, 64))
    rows = (rows + rng.normal(0, noise, rows.shape)).astype("f4")
    assert fit(rows, 5).noise_variance_ == pytest.approx(exact_variances(rows)[5:].mean(), rel=1e-3)
    assert passes == taken


@pytest.mark.parametrize("scale", [1, 1e-21, 1e-60, 1e21, 1e60])
def test_float64_rows_of_any_scale_can_be_rounded_under_a_tol(passes, scale):
    rows = X.astype("f8") * scale
    found = fit(rows, 8, tol=1e-3).explained_variance_
    assert passes[0] == "int16"
    assert worst_error(found, exact_variances(rows)) <= 1e-4


@pytest.mark.parametrize(
    ("dtype", "promise", "is_offered"),
    [("f4", SINGLE, True), ("f8", DOUBLE, False), ("f8", SINGLE, True)],
)
def test_the_rung_is_offered_only_under_a_loose_promise(monkeypatch, dtype, promise, is_offered):
    monkeypatch.setattr(extras, "_multiplies_pairs_quickly", lambda: True)
    large = np.broadcast_to(np.ones(1024, dtype), (200_000, 1024))
    with centred_matrix(large) as Z:
        plans = costs.plans(Z, Request(8, promise))
    assert any(plan.grade is Grade.ROUNDED for plan in plans) == is_offered


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(passes, value):
    rows = X.copy()
    rows[7777, 69] = value
    with pytest.raises(ValueError, match="at row 7777, column 69"):
        fit(rows, 4)
    assert passes == ["int16"]


def test_the_gram_matrix_and_a_compressor_take_the_rung(passes, monkeypatch):
    monkeypatch.setattr(geometry, "suitable_plans", choice.suitable_plans)  # which `passes` set
    assert_promise(PCA(8, svd_solver="gram_eigh").fit(rows := planted(100, 30_000)), rows)
    Compressor(n_components=40).fit(X - np.float32(1000))
    assert passes == ["int16", "int16"]


def test_numba_that_compiles_for_another_processor_gets_no_rung(monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert not extras._multiplies_pairs_quickly.__wrapped__()
