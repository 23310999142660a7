"""The emulator refuses what a card would, and its clock follows the work that it meters."""

import numpy as np
import pytest

KERNELS = {
    "vector": "(const float4* x, float* out) { const float4 v = *x; *out = v.x + v.w; }",
    "index": "(int row, int width, long long* out) { *out = row * width; }",
    "shared": "(float* out) { extern __shared__ float s[]; s[0] = 1; *out = s[0]; }",
}


@pytest.fixture
def launch(gpu, emulator):
    def launch(name, *arguments, grid=(1,), block=(1,), **options):
        source = f'extern "C" __global__ void {name}_test{KERNELS[name]}'
        gpu.RawKernel(source, f"{name}_test")(grid, block, arguments, **options)

    return launch


def test_a_misaligned_vector_load(gpu, launch):
    X, out = gpu.ones((2, 9), "f4"), gpu.zeros(1, "f4")
    launch("vector", X, out)
    assert out.item() == 2
    with pytest.raises(RuntimeError, match="misaligned address"):
        launch("vector", X[:, 1:], out)


def test_an_index_that_overflows_32_bits(gpu, launch):
    out = gpu.zeros(1, "i8")
    launch("index", np.int32(2**20), np.int32(2**10), out)
    assert out.item() == 2**30
    with pytest.raises(RuntimeError, match="signed integer overflow"):
        launch("index", np.int32(2**20), np.int32(2**11), out)


def test_our_elementwise_kernels_are_held_to_the_same(gpu, emulator):
    kernel = gpu.ElementwiseKernel("int32 a", "int64 b", "b = a * a", "arraypca_test_square")
    with pytest.raises(RuntimeError, match="signed integer overflow"):
        kernel(gpu.asarray([2**16], "i4"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"grid": (1, 65_536)}, "grid"),
        ({"block": (1025,)}, "block"),
        ({"shared_mem": 48 * 1024 + 1}, "shared_mem"),
    ],
)
def test_a_launch_past_a_limit(gpu, launch, options, reason):
    with pytest.raises(RuntimeError, match=reason):
        launch("shared", gpu.zeros(1, "f4"), **options)


def test_the_clock_adds_up_the_cards_work_and_the_hosts(gpu, emulator):
    matrix = gpu.asarray(np.eye(768))
    with emulator.meter() as used:
        gpu.linalg.eigh(matrix @ matrix)[1].get(order="F")
    causes = used.milliseconds_by_cause
    assert causes["eigh"] == 8.1
    assert causes["float64 products"] == pytest.approx(2 * 768**3 / 52e9)
    assert causes["downloads"] == pytest.approx(1.8 * 8 * 768**2 / 1e6)
    assert used.milliseconds == pytest.approx(sum(causes.values()))
