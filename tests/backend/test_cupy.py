"""The CuPy-only code. Tests with `gpu` run on a GPU where there is one, and on the emulator
elsewhere. Those with `emulator` need its settings and its counts."""

import gc
import pickle
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from oracle import SOLVERS, assert_promise, cloud, host

from arraypca import PCA, Compressor, IncrementalPCA
from arraypca._backend import factorisations, memory
from arraypca._cli import main
from arraypca._engine.executors import jobs
from arraypca._reference import planted


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(jobs, "_GPU_BLOCK_BYTES", (2**16,))


@pytest.fixture(params=["resident", "streamed"])
def residence(request, monkeypatch, small_blocks):
    if request.param == "streamed":
        monkeypatch.setattr(jobs, "_ROOM_TO_STAY", np.inf)


@pytest.mark.usefixtures("gpu", "residence")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(901, 70), (70, 901)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_host_arrays_through_a_gpu(solver, shape, order):
    X = (planted(*shape) + 100).astype(np.float32, order=order)
    model = PCA(5, svd_solver=solver, device="cuda", standardize=True).fit(X)
    scores = model.transform(X)
    results = [model.components_, scores, model.inverse_transform(scores), model.score_samples(X)]
    assert all(type(result) is np.ndarray for result in results)
    assert_promise(model, X)


@pytest.mark.usefixtures("gpu", "residence")
@pytest.mark.parametrize("dtype", ["f2", ">f8", "i1", "?", "g", ml_dtypes.bfloat16])
def test_stored_types_through_a_gpu(tmp_path, dtype):
    values = (planted(3000, 20) * 9).astype(np.int8).astype(dtype)
    values.tofile(tmp_path / "X")
    X = np.memmap(tmp_path / "X", dtype, "r", shape=values.shape)[::-1]
    assert_promise(PCA(5, device="cuda").fit(X), X)


@pytest.mark.usefixtures("gpu")
def test_any_backend_through_a_gpu(backend):
    X = backend(cloud().astype(np.float32))
    model = PCA(3, device="cuda:0").fit(X)
    assert backend.holds(model.components_)
    assert backend.holds(model.transform(X))
    assert_promise(model, X)


@pytest.mark.usefixtures("gpu", "residence")
def test_a_nan_is_located_on_its_way_through_a_gpu():
    X = planted(3000, 20)
    X[2500, 3] = np.nan
    with pytest.raises(ValueError, match="row 2500, column 3"):
        PCA(5, device="cuda").fit(X)


def test_a_variance_beyond_the_range_of_the_results_gives_no_warning(gpu):
    model = PCA(2).fit(gpu.asarray(cloud() * 1e25, "f4"))
    assert np.isinf(host(model.explained_variance_)).all()


def test_a_gpu_that_does_not_exist(gpu):
    with pytest.raises(RuntimeError, match="'cuda:99' needs a GPU with that index"):
        PCA(device="cuda:99").fit(cloud())


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy-cuda13x"):
        PCA(device="cuda").fit(cloud())


def test_without_a_gpu(emulator):
    with (
        emulator.configure(devices=0),
        pytest.raises(RuntimeError, match=r"a GPU.*cudaErrorNoDevice"),
    ):
        PCA(device="cuda").fit(cloud())


def test_a_pickle_from_a_gpu_works_in_a_process_without_one(gpu, tmp_path):
    X = cloud()
    model = PCA(3, device="cuda").fit(gpu.asarray(X))
    assert pickle.loads(pickle.dumps(model)).device == "cuda"
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, model.transform(X))))
    script = (
        "import pickle, sys; sys.modules['cupy'] = None\n"
        "model, X, scores = pickle.load(open(sys.argv[1], 'rb'))\n"
        "assert model.device is None and abs(model.transform(X) - scores).max() < 1e-9"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)


def test_an_unfitted_pickle_keeps_its_device(emulator):
    with emulator.configure(devices=0):
        assert pickle.loads(pickle.dumps(PCA(device="cuda"))).device == "cuda"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("device", [None, "cuda"])
def test_traffic_to_the_host_does_not_grow_with_the_rows(gpu, emulator, solver, device):
    def traffic(n):
        X = planted(n, 32, np.float64)
        X = X if device else gpu.asarray(X)
        with emulator.meter(traffic=False) as used:
            model = PCA(4, svd_solver=solver, device=device).fit(X)
            if not device:
                model.transform(X)
        return used.downloaded, used.stalls

    assert traffic(40_000) == traffic(2_000)


@pytest.mark.usefixtures("small_blocks", "eigh_on_the_gpu")
def test_full_checks_each_block_by_a_few_vectors(gpu, emulator):
    X = gpu.asarray(planted(40_000, 32, np.float64))
    with emulator.meter(traffic=False) as used:
        PCA(4, svd_solver="full").fit(X)
    assert used.downloaded < 5 * X[0].nbytes * (X.nbytes / 2**16)


@pytest.mark.usefixtures("small_blocks")
def test_data_that_fits_is_uploaded_once(emulator):
    X = planted(40_000, 100)
    with emulator.meter(traffic=False) as used:
        PCA(4, svd_solver="randomized", device="cuda").fit(X)
    assert X.nbytes <= used.uploaded < 1.05 * X.nbytes


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("method", ["transform", "encode"])
def test_a_streamed_map_never_leaves_the_gpu_idle(emulator, method):
    X = planted(20_000, 32)
    model = (PCA(4) if method == "transform" else Compressor(n_bytes=12)).fit(X)
    expected = getattr(model, method)(X)
    getattr(model.set_params(device="cuda"), method)(X[:1])  # which waits for the model's tables
    with emulator.meter(traffic=False) as used:
        found = getattr(model, method)(X)
    assert used.stalls == 1  # for the check of all 40 blocks
    assert used.downloaded < 1.01 * found.nbytes
    assert np.isclose(found, expected, atol=1e-5).mean() > 0.99


@pytest.mark.parametrize("recipe", [{"n_bytes": 12}, {"n_components": 12, "dtype": "int8"}])
def test_compression_downloads_neither_rows_nor_codes(gpu, emulator, recipe):
    X = gpu.asarray(planted(20_000, 32))
    compressor = Compressor(**recipe).fit(X)
    with emulator.meter(traffic=False) as used:
        codes = compressor.encode(X)
        compressor.decode(codes)
        found = compressor.search(X[:3], codes, 5, rerank=X)[1]
    assert used.downloaded < codes.nbytes / 10
    assert host(found)[:, 0].tolist() == [0, 1, 2]


def test_data_larger_than_the_gpu(emulator):
    X = planted(200_000, 32)
    with emulator.configure(memory=X.nbytes // 4):
        assert_promise(PCA(4, device="cuda").fit(X), X)


def test_blocks_shrink_when_memory_runs_out(gpu, emulator):
    with emulator.configure(memory=200_000 * 32 * 4 + 2**23):
        X = gpu.asarray(planted(200_000, 32))
        model = PCA(4).fit(X)
    assert_promise(model, X)


def test_memory_that_is_taken_after_it_was_counted(emulator):
    X = planted(200_000, 32)
    with emulator.configure(memory=X.nbytes // 2, claimed_memory=2**34):
        assert_promise(PCA(4, device="cuda").fit(X), X)


def test_no_memory_at_all_is_a_clear_error(gpu, emulator):
    X = gpu.asarray(planted(20_000, 32))
    with (
        emulator.configure(memory=2**12, claimed_memory=2**34),
        gpu.cuda.using_allocator(gpu.cuda.MemoryPool().malloc),  # with nothing left in it
        pytest.raises(MemoryError, match="GPU ran out of memory, even with blocks of"),
    ):
        PCA(4).fit(X)


@pytest.mark.usefixtures("emulator")
def test_free_memory_is_that_of_the_gpu_that_holds_the_rows(gpu, monkeypatch):
    pool = gpu.cuda.MemoryPool()
    monkeypatch.setattr(gpu, "get_default_memory_pool", lambda: pool)
    pool.set_limit(size=2**10)  # for GPU 0, which stays the current one
    with gpu.cuda.Device(1):
        X = gpu.asarray(planted(200, 2000))
    (batch,) = IncrementalPCA(2).partial_fit(X)._stream.waiting
    assert batch.values.device == X.device


def test_a_named_solver_is_held_to_the_gpus_memory(gpu, emulator):
    X = gpu.asarray(planted(20, 3000))
    assert memory.fits(2**26)
    with (
        emulator.configure(memory=2**25),
        pytest.raises(MemoryError, match="svd_solver='gram_eigh'"),
    ):
        PCA(4, svd_solver="covariance_eigh").fit(X)


@pytest.mark.usefixtures("small_blocks")
def test_working_memory_is_a_few_blocks(gpu, emulator):
    X = gpu.asarray(planted(40_000, 32))
    before = gpu.get_default_memory_pool().used_bytes()
    with emulator.meter(traffic=False) as used:
        PCA(4).fit(X)
    assert used.peak - before < 4 * 2**16


@pytest.mark.parametrize("flagged", [True, False])
@pytest.mark.parametrize(
    ("routine", "solver"),
    [
        ("syevd", "auto"),
        ("syevd", "full"),
        ("geqrf", "full"),
        ("geqrf", "arpack"),
        ("orgqr", "arpack"),
    ],
)
def test_a_failed_factorisation_is_never_a_result(gpu, emulator, routine, solver, flagged):
    X = cloud(500, 99) * (np.arange(99) > 0)  # Cholesky QR leaves a constant column to `geqrf`
    with (
        emulator.configure(failing=routine, flags_failure=flagged),
        pytest.raises(np.linalg.LinAlgError),
    ):
        PCA(3, svd_solver=solver).fit(gpu.asarray(X))


@pytest.mark.parametrize("flagged", [True, False])
@pytest.mark.parametrize("solver", ["full", "gram_eigh", "randomized"])
def test_a_failed_cholesky_qr_leaves_the_work_to_householders(gpu, emulator, solver, flagged):
    with emulator.configure(failing="potrf", flags_failure=flagged):
        assert_promise(PCA(3, svd_solver=solver).fit(X := gpu.asarray(cloud(500, 50))), X)


@pytest.mark.usefixtures("eigh_on_the_gpu")
@pytest.mark.parametrize(("routine", "solver"), [("syevd", "covariance_eigh"), ("gesvd", "full")])
def test_sizes_that_cusolver_gets_wrong_go_to_the_host(gpu, emulator, monkeypatch, routine, solver):
    monkeypatch.setattr(factorisations, "LARGEST_ON_GPU", 8)
    with emulator.configure(failing=routine):
        assert_promise(PCA(3, svd_solver=solver).fit(X := gpu.asarray(cloud())), X)


@pytest.mark.parametrize("tf32", [False, True])
def test_auto_knows_the_card_and_ignores_its_settings(gpu, emulator, tf32):
    if tf32 and emulator.settings.capability < 80:
        pytest.skip("this card has no TF32")
    products, X = gpu._core._routines_linalg, gpu.asarray(planted(20_000, 400))
    usual = products.get_compute_type(np.float32)
    products.set_compute_type(np.float32, products.COMPUTE_TYPE_TF32 if tf32 else usual)
    try:
        with emulator.meter(traffic=False) as used:
            model = PCA(100).fit(X)
            model.score(X)
        assert_promise(model, X)
    finally:
        products.set_compute_type(np.float32, usual)
    in_double = used.flops["float64"] > 20_000 * 400**2 / 10
    assert (in_double, used.flops["tf32"]) == (emulator.settings.capability == 90, 0)


def test_the_commands_show_the_gpu(gpu, tmp_path, capsys):
    np.save(tmp_path / "X.npy", cloud())
    assert main(["demo", str(tmp_path / "X.npy")]) == main(["info"]) == 0
    shown = capsys.readouterr().out
    assert "arraypca, GPU" in shown
    assert "compute capability" in shown


def test_a_streamed_result_is_freed_without_the_garbage_collector(gpu):
    rows = np.random.default_rng(0).random((500, 8))
    model = PCA(2, device="cuda").fit(rows)
    gc.disable()
    try:
        scores = weakref.ref(model.transform(rows))
        assert scores() is None
    finally:
        gc.enable()
