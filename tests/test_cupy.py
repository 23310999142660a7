"""The CuPy-only code. Tests with `gpu` run on a GPU where there is one; those with `fake` need the
stand-in's switches and counters."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import stand_in
from oracle import SOLVERS, assert_promise, cloud, host

from arraypca import PCA
from arraypca._backend import linalg, memory
from arraypca._cli import main
from arraypca._execute import jobs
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


def test_a_gpu_that_does_not_exist(gpu):
    with pytest.raises(RuntimeError, match="'cuda:99' needs a GPU with that index"):
        PCA(device="cuda:99").fit(cloud())


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy-cuda13x"):
        PCA(device="cuda").fit(cloud())


def test_without_a_gpu(fake):
    fake.devices = 0
    with pytest.raises(RuntimeError, match=r"needs a GPU.*cudaErrorNoDevice"):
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


def test_an_unfitted_pickle_keeps_its_device(fake):
    fake.devices = 0
    assert pickle.loads(pickle.dumps(PCA(device="cuda"))).device == "cuda"


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize("device", [None, "cuda"])
def test_traffic_to_the_host_does_not_grow_with_the_rows(gpu, fake, solver, device):
    def traffic(n):
        X = planted(n, 32)
        X = X if device else gpu.asarray(X)
        fake.downloaded = fake.synchronisations = 0
        model = PCA(4, svd_solver=solver, device=device).fit(X)
        if not device:
            model.transform(X)
        return fake.downloaded, fake.synchronisations

    # Rounding decides whether a Krylov block is orthogonalised once more.
    assert traffic(40_000) == pytest.approx(traffic(2_000), rel=0.2 * (solver == "randomized"))


@pytest.mark.usefixtures("small_blocks")
def test_data_that_fits_is_uploaded_once_while_the_products_run(fake):
    X = planted(40_000, 100)
    PCA(4, svd_solver="randomized", device="cuda").fit(X)
    assert X.nbytes <= fake.uploaded < 1.05 * X.nbytes
    last_upload = len(fake.log) - fake.log[::-1].index("upload")
    assert fake.log[:last_upload].count("product float64") > 100


def test_data_larger_than_the_gpu(fake):
    X = planted(200_000, 32)
    fake.memory = X.nbytes // 4
    assert_promise(PCA(4, device="cuda").fit(X), X)


def test_blocks_shrink_when_memory_runs_out(gpu, fake):
    X = gpu.asarray(planted(200_000, 32))
    fake.memory = X.nbytes + 2**23
    assert_promise(PCA(4).fit(X), X)


def test_memory_that_is_taken_after_it_was_counted(fake):
    X = planted(200_000, 32)
    fake.memory, fake.claimed_memory = X.nbytes // 2, 2**34
    assert_promise(PCA(4, device="cuda").fit(X), X)


def test_no_memory_at_all_is_a_clear_error(gpu, fake):
    X = gpu.asarray(planted(20_000, 32))
    fake.memory, fake.claimed_memory = X.nbytes + 2**16, 2**34
    with pytest.raises(MemoryError, match="GPU ran out of memory, even with blocks of"):
        PCA(4).fit(X)


def test_a_named_solver_is_held_to_the_gpus_memory(gpu, fake):
    X = gpu.asarray(planted(20, 3000))
    fake.memory = 2**25
    assert memory.fits(2**26)
    with pytest.raises(MemoryError, match="Use svd_solver='gram_eigh'"):
        PCA(4, svd_solver="covariance_eigh").fit(X)


@pytest.mark.usefixtures("small_blocks")
def test_working_memory_is_a_few_blocks(gpu, fake):
    X = gpu.asarray(planted(40_000, 32))
    PCA(4).fit(X)
    assert fake.peak - X.nbytes < 4 * 2**16


@pytest.mark.parametrize("flagged", [True, False])
@pytest.mark.parametrize(
    ("routine", "solver"), [("eigh", "auto"), ("svd", "full"), ("qr", "full"), ("qr", "randomized")]
)
def test_a_failed_factorisation_is_never_a_result(gpu, fake, routine, solver, flagged):
    fake.failing, fake.flags_failure = routine, flagged
    with pytest.raises(np.linalg.LinAlgError):
        PCA(3, svd_solver=solver).fit(gpu.asarray(cloud()))


@pytest.mark.parametrize(("routine", "solver"), [("eigh", "covariance_eigh"), ("svd", "full")])
def test_sizes_that_cusolver_gets_wrong_go_to_the_host(gpu, fake, monkeypatch, routine, solver):
    monkeypatch.setattr(linalg, "LARGEST_ON_GPU", 8)
    fake.failing, X = routine, gpu.asarray(cloud())
    assert_promise(PCA(3, svd_solver=solver).fit(X), X)


@pytest.mark.parametrize(
    ("capability", "tf32", "product"),
    [("90", False, "float64"), ("89", False, "float32"), ("89", True, "float64")],
)
def test_auto_knows_the_card_and_its_settings(gpu, fake, capability, tf32, product):
    fake.capability, fake.tf32 = capability, tf32
    X = gpu.asarray(planted(20_000, 400))
    model = PCA(100).fit(X)
    assert fake.log[3] == f"product {product}"
    assert_promise(model, X)
    assert host(model.transform(X)).shape == (20_000, 100)


def test_the_commands_show_the_gpu(gpu, tmp_path, capsys):
    np.save(tmp_path / "X.npy", cloud())
    assert main(["demo", str(tmp_path / "X.npy")]) == main(["info"]) == 0
    shown = capsys.readouterr().out
    assert "arraypca, GPU" in shown
    assert "compute capability" in shown


def test_every_call_to_the_stand_in_exists_in_the_real_cupy(gpu, fake):
    """It checks the calls of all the tests before it, and makes the chief ones itself."""
    for solver in SOLVERS:
        PCA(3, svd_solver=solver, device="cuda").fit(cloud()).score(gpu.asarray(cloud()))
    script = Path(__file__).with_name("real_cupy.py")
    calls = json.dumps(list(stand_in.calls))
    done = subprocess.run([sys.executable, script], input=calls, text=True, capture_output=True)
    if "No module named 'cupy'" in done.stderr:
        pytest.skip("CuPy is not installed")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert len(stand_in.calls) > 30
