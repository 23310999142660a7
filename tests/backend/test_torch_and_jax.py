"""The types and the global settings of torch and JAX."""

import ml_dtypes
import numpy as np
import pytest
from oracle import SOLVERS, assert_promise, cloud, host
from test_memory_use import peak_bytes

from arraypca import PCA
from arraypca._backend.space import Space

on_torch = pytest.mark.backends("torch", "torch-view", "torch-cuda")
on_jax = pytest.mark.backends("jax", "jax-view", "jax-gpu")


def data():
    return (cloud(20_000, 128) + 3).astype(np.float32)


@on_torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_16_bit_tensors(backend, dtype, device):
    import torch

    X = backend(data()).to(getattr(torch, dtype))
    model = PCA(5, device=device).fit(X)
    assert model.components_.dtype == model.transform(X).dtype == torch.float32
    assert_promise(model, X)


@pytest.mark.backends("numpy", "jax", "jax-view", "jax-gpu", "cupy")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_arrays(backend, dtype):
    X = backend(data().astype(dtype))
    model = PCA(5).fit(X)
    assert model.components_.dtype == model.transform(X).dtype == np.float32
    assert_promise(model, X)


@on_torch
@pytest.mark.parametrize("solver", [name for name in SOLVERS if name != "gram_eigh"])
def test_autocast_and_gradients(backend, solver):
    import torch

    X = backend(data()).requires_grad_()
    with torch.autocast(X.device.type, dtype=torch.bfloat16):
        model = PCA(5, svd_solver=solver).fit(X)
        assert_promise(model, X)
        assert torch.is_autocast_enabled(X.device.type)
    assert X.requires_grad
    assert not model.components_.requires_grad


@on_torch
@pytest.mark.parametrize("setting", ["high", "medium"])
def test_reduced_precision_in_torch_is_avoided_and_left_set(backend, setting):
    import torch

    X = backend(data())
    assert not Space.of(X).ladder[0].double
    torch.set_float32_matmul_precision(setting)
    try:
        assert Space.of(X).ladder[0].double
        assert_promise(PCA(5).fit(X), X)
        assert torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")


@on_torch
def test_sparse_tensors_are_refused(backend):
    with pytest.raises(TypeError, match="to_dense"):
        PCA().fit(backend(cloud()).to_sparse())


@on_jax
def test_jax_settings_are_overridden_and_left_set(backend):
    import jax

    X = backend(data())
    with jax.default_matmul_precision("bfloat16"), jax.numpy_rank_promotion("raise"):
        with Space.of(X).device.active():
            assert jax.config.jax_default_matmul_precision == "highest"
        assert_promise(PCA(5).fit(X), X)
        assert jax.config.jax_default_matmul_precision == "bfloat16"


@pytest.mark.backends("jax-x64")
def test_a_factorisation_that_gives_nan_is_an_error(backend, monkeypatch):
    import jax.numpy as jnp

    monkeypatch.setattr(jnp.linalg, "eigh", lambda matrix: (matrix[0] * np.nan, matrix * np.nan))
    with pytest.raises(np.linalg.LinAlgError, match="failed on"):
        PCA(3).fit(backend(cloud()))


@pytest.mark.backends("numpy", "torch", "torch-view", "torch-cuda", "cupy")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
@pytest.mark.parametrize("center", [False, True])
def test_the_input_is_never_written_to(backend, solver, shape, center):
    values = cloud(*shape)
    X = backend(values.copy())
    model = PCA(svd_solver=solver, center=center).fit(X)
    model.score(X)
    model.inverse_transform(model.transform(X))
    np.testing.assert_array_equal(host(X), values)


@pytest.mark.backends("torch-view", "jax-view")
def test_an_array_on_the_cpu_takes_numpys_path_without_a_copy(backend):
    X = backend(values := data())
    assert peak_bytes(lambda: PCA(5).fit_transform(X)) < values.nbytes / 3
    scores = PCA(5).fit_transform(X)
    assert backend.holds(scores)
    np.testing.assert_array_equal(host(scores), PCA(5).fit_transform(values))


@pytest.mark.backends("torch-view")
def test_a_view_leaves_torchs_own_rules_in_force(backend):
    import torch

    X, out = backend(cloud().astype("f4")).clone(), torch.zeros(500, 3)
    model, version = PCA(3).fit(X), out._version
    assert model.transform(X, out=out)._version > version  # so that autograd notices
    with pytest.raises(RuntimeError, match="more than one element"):
        model.transform(X, out=torch.zeros(1, 3).expand(500, 3))
    coarse = X.to(torch.float8_e4m3fn)
    np.testing.assert_allclose(
        PCA(3).fit(coarse).components_, PCA(3).fit(coarse.double()).components_, atol=1e-9
    )
    assert X.resize_(1000, 10).shape == (1000, 10)


@on_torch
@pytest.mark.parametrize("step", [-32, 33])
def test_a_single_component_may_have_any_stride_between_rows(backend, step):
    X = cloud(50, 8).astype(np.float32)
    model = PCA(1).fit(X)
    expected = model.transform(X)
    model.components_ = np.lib.stride_tricks.as_strided(model.components_.copy(), strides=(step, 4))
    np.testing.assert_allclose(host(model.transform(backend(X))), expected, atol=1e-4)


@pytest.mark.backends("torch", "torch-view")
def test_out_may_not_overlap_a_tensor_that_has_another_storage(backend):
    import torch

    rows = cloud(100, 8).astype(np.float32)
    model = PCA(8).fit(rows)
    X = torch.from_numpy(rows[:50])
    with pytest.raises(ValueError, match="out overlaps X"):
        model.transform(X, out=torch.from_numpy(rows[49:99]))
    model.transform(X, out=torch.from_numpy(rows[50:]))
    np.testing.assert_allclose(rows[50:], model.transform(rows[:50]), atol=1e-4)
