"""Keep arrays on a GPU from one call to the next, as a stream's state is kept.

Only CuPy's arrays are kept, in a space that `has_kernels`. Another library's settings can change
between calls, such as whether JAX has float64.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ..devices import Device
from ..space import HOST, Array, Space


def meeting_space(*arrays: Array) -> Space:
    """Choose where to combine arrays: in float64 on the first GPU that has one, or on the host."""
    spaces = (Space.of(array) for array in arrays)
    return next((space.float64 for space in spaces if space.is_gpu), HOST)


@contextmanager
def completing(device: Device) -> Iterator[None]:
    """Compute on `device` within a `with` block, and wait at its end until the GPU is done.

    The next call may come on another CUDA stream, which would not wait for this one's results.
    """
    with device.active():
        yield
        device.wait()
