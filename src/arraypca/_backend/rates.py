"""The speeds of a device at each kind of work. Only their ratios matter, to rank the solvers."""

import math
from functools import cache
from typing import NamedTuple

from .factorisations import eigh_space
from .space import HOST, Space


class Rates(NamedTuple):
    """The speeds of one device, in one precision."""

    product: float
    """The floating-point operations a second in a large matrix product."""
    reading: float
    """The cells that are read and centred in a second."""
    qr: float
    """The floating-point operations a second in a float64 QR factorisation."""
    eigh: float
    """The cube of a large symmetric matrix's size, divided by the seconds to decompose it."""
    entries: float
    """The rate of the quadratic part of `eigh`: for n rows it adds `n**2 / entries` seconds."""
    latency: float
    """The seconds taken by a step that does next to nothing."""


CPU = Rates(product=1.5e11, reading=1.3e9, qr=6.2e10, eigh=4.6e10, entries=2.5e7, latency=1.7e-4)
"""The float64 rates of two cores, as `python -m asv_benchmarks.calibrate` fits them to timings."""

GPU = Rates(product=5.5e13, reading=1.3e11, qr=1e13, eigh=1.5e12, entries=math.inf, latency=6e-4)
"""The float64 rates measured on an H100. Its QR is Cholesky QR, and a step is some 30 launches."""

# The rows a second in cuSOLVER's `eigh`, which makes several launches for each row of the matrix.
_GPU_EIGH_ROWS = 1.1e5
# How many times slower float64 is than float32, on the GPUs that are slow at it.
_SLOWNESS_AT_DOUBLE = 64


def rates(work: Space) -> Rates:
    """Give the assumed speeds of the device of `work`, for products and reading in its precision.

    They are constants that were measured on two CPU cores or on an H100. Nothing is timed here.
    """
    if not work.is_gpu:
        # A vector register and a cache line each hold twice as many float32 values.
        return CPU if work.double else Rates(2 * CPU.product, 2 * CPU.reading, *CPU[2:])
    return _gpu_rates(work.device.slow_at_double(), work.double)


@cache
def _gpu_rates(slow_at_double: bool, double: bool) -> Rates:
    """Give a GPU's speeds, for work in float64 if `double`, and otherwise in float32.

    They are an H100's. If the GPU is `slow_at_double`, its float64 products and its factorisations,
    which are always float64, are taken to be 64 times as slow.
    """
    slowness = _SLOWNESS_AT_DOUBLE if slow_at_double else 1
    found = GPU._replace(qr=GPU.qr / slowness, eigh=GPU.eigh / slowness)
    if double:
        return found._replace(product=GPU.product / slowness)
    return found._replace(reading=2 * GPU.reading)  # an H100's float32 products are no faster


def eigh_seconds(size: int, count: int, work: Space) -> float:
    """Predict the seconds to find `count` eigenvectors of a symmetric matrix of `size` rows.

    The decomposition is always in float64. It is on the device of the space `work` if that is a GPU
    with room for it, and otherwise on the host.
    """
    space = eigh_space(size, work) if work.is_gpu else HOST
    rate = rates(space)
    if space.is_gpu:  # a GPU finds every eigenvector, whatever `count` is
        return 2 * size**3 / rate.eigh + size / _GPU_EIGH_ROWS
    return size**2 * ((size + count) / rate.eigh + 1 / rate.entries)
