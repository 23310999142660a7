"""Help to compute with arrays that stay on a GPU between calls, as `IncrementalPCA`'s sums do.

Callers keep only CuPy's arrays there. Another library's settings can change between calls, such as
whether JAX has float64.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..devices import Device
from ..space import HOST, Array, Space


def meeting_space(*arrays: Array) -> Space:
    """Choose the float64 space in which to combine `arrays`, which may be on different devices.

    It is on the device of the first array that is on a GPU. It is the host's if there is no such
    array, or if that device has no float64.
    """
    spaces = (Space.of(array) for array in arrays)
    return next((space.float64 for space in spaces if space.is_gpu), HOST)


@contextmanager
def completing(device: Device) -> Iterator[None]:
    """Enter `device.active()` for a `with` block, and wait at its end until the GPU is done.

    The user's next call may come on another CUDA stream, which would not wait for these results.
    The wait is for CuPy's current stream, so other libraries have none. It is skipped if the block
    raises an error, since its results are then dropped.
    """
    with device.active():
        yield
        device.wait()
