"""Model files, and projections exported to other libraries."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from oracle import SOLVERS, assert_promise, cloud, host
from safetensors.numpy import save_file

from arraypca import PCA, Compressor, IncrementalPCA, load, save
from arraypca._io.writing import archive

X = (cloud(700, 12) + 50).astype(np.float32)
MODELS = {
    "pca": lambda: PCA(4, whiten=True, standardize=True, random_state=np.random.default_rng(0)),
    "incremental": lambda: IncrementalPCA(np.int64(4)),
    "packed": lambda: Compressor(n_bytes=9, metric="l2"),
    "int8": lambda: Compressor(4, dtype=np.int8),
}


def apply(model, X):
    return model.encode(X) if isinstance(model, Compressor) else model.transform(X)


@pytest.mark.parametrize("name", MODELS)
def test_saved_on_any_backend_and_opened_on_the_host(backend, tmp_path, name):
    model = MODELS[name]().fit(backend(X))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_array_equal(host(apply(loaded, backend(X))), host(apply(model, backend(X))))


def arrays_in(item):
    if isinstance(item, np.ndarray):
        return [item]
    fields = [value for name, value in getattr(item, "__dict__", {}).items() if name[0] != "_"]
    return [array for field in fields for array in arrays_in(field)]


@pytest.mark.parametrize("shape", [(700, 12), (12, 700)])
@pytest.mark.parametrize(
    "make", [*MODELS.values(), *(partial(PCA, 4, svd_solver=name) for name in SOLVERS)]
)
def test_a_fitted_matrix_has_the_memory_order_of_a_loaded_one(make, shape):
    """With some BLAS kernels the order changes a product's last bits."""
    model = make().fit(cloud(*shape, np.geomspace(1, 0.1, 12)))
    assert isinstance(model, Compressor) or model.components_.flags.c_contiguous
    assert all(array.flags.c_contiguous for array in arrays_in(getattr(model, "_codec", {})))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("seen", [0, 1, 300])
def test_a_stream_carries_on(tmp_path, dtype, seen):
    save(IncrementalPCA(4).partial_fit(X[:seen].astype(dtype)), tmp_path / "model")
    assert_promise(load(tmp_path / "model").partial_fit(X[seen:].astype(dtype)), X.astype(dtype))


def test_names_and_output_settings(tmp_path):
    table = pd.DataFrame(X[:, :3], columns=["é", '"', "a.b_"])
    save(PCA(0).set_output(transform="pandas").fit(table), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert list(loaded.feature_names_in_) == list(table)
    assert isinstance(loaded.transform(table), pd.DataFrame)


def test_an_absent_gpu_is_dropped(emulator, tmp_path):
    save(Compressor(3, device="cuda").fit(X), tmp_path / "model")
    assert load(tmp_path / "model").device == "cuda"
    with emulator.configure(devices=0):
        assert load(tmp_path / "model").device is None


def test_any_flipped_bit_or_cut_is_noticed(tmp_path):
    save(Compressor(2).fit(X), path := tmp_path / "model")
    whole = path.read_bytes()
    version = whole.index(b'"arraypca":"') + 12  # a flip there may give another valid version
    flipped = (
        whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :]
        for i in range(len(whole))
        if i != version
    )
    for damaged in (*flipped, whole[:-1], b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged|not a model|format version"):
            load(path)


def test_foreign_and_newer_files(tmp_path):
    save_file({"weight": X}, tmp_path / "foreign")
    with pytest.raises(ValueError, match="not a model saved by arraypca"):
        load(tmp_path / "foreign")
    archive.write(tmp_path / "newer", 99, {"kind": "PCA"}, {})
    with pytest.raises(ValueError, match=r"version '99'.*upgrade"):
        load(tmp_path / "newer")


def test_a_model_of_unknown_kind(tmp_path):
    archive.write(tmp_path / "model", 1, {"kind": "Forest"}, {})
    with pytest.raises(ValueError, match=r"model' holds a model of unknown kind 'Forest'.*upgrade"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "model", [PCA(4, whiten=True, standardize=True), IncrementalPCA(4), Compressor(4, metric="ip")]
)
def test_as_a_torch_layer(model):
    torch = pytest.importorskip("torch")
    weight, bias = model.fit(X).to_linear()
    layer = torch.nn.Linear(12, 4)
    layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    np.testing.assert_allclose(layer(torch.from_numpy(X)).detach(), apply(model, X), atol=2e-4)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_in_a_faiss_index(metric):
    faiss = pytest.importorskip("faiss")
    rows = X - 49
    compressor = Compressor(6, metric=metric).fit(rows)
    weight, bias = compressor.to_linear()
    linear = faiss.LinearTransform(12, 6, True)
    faiss.copy_array_to_vector(weight.ravel(), linear.A)
    faiss.copy_array_to_vector(bias, linear.b)
    linear.is_trained = True
    flat = faiss.IndexFlatL2(6) if metric == "l2" else faiss.IndexFlatIP(6)
    flat.add(codes := compressor.encode(rows))
    found = faiss.IndexPreTransform(linear, flat).search(rows[:20], 5)[1]
    np.testing.assert_array_equal(found, compressor.search(rows[:20], codes, 5)[1])


def test_packed_codes_are_not_linear():
    with pytest.raises(ValueError, match="not linear"):
        Compressor(n_bytes=8).fit(X).to_linear()


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
def test_a_flipped_component_is_saved(tmp_path, kind):
    model = kind(2).fit(X)
    model.components_[0] *= -1
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), model.transform(X))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(200, 20), (30, 400), (600, 300)])
def test_a_loaded_stream_does_not_whiten_its_rounding(tmp_path, shape, dtype):
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((shape[0], 4)) @ rng.standard_normal((4, shape[1]))).astype(dtype)
    model = IncrementalPCA(8, whiten=True)
    for batch in np.split(rows, 2):
        scores = model.partial_fit(batch).transform(rows)
    for _ in range(2):
        save(model, tmp_path / "model")
        model = load(tmp_path / "model")
        assert not model.transform(rows)[:, 4:].any()
        np.testing.assert_allclose(model.transform(rows), scores, atol=1e-5)
