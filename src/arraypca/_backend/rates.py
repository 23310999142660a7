"""How fast a device is at each kind of work. Only the ratios matter: they rank the solvers."""

import math
from functools import cache
from typing import NamedTuple

from .factorisations import eigh_space
from .space import HOST, Space


class Rates(NamedTuple):
    """The speeds of one device, in one precision."""

    product: float
    """Operations a second in a large matrix product."""
    reading: float
    """Cells a second, read and centred."""
    qr: float
    """Operations a second in a float64 QR factorisation."""
    eigh: float
    """The cube of a symmetric matrix's size, over the time to decompose it, when it is large."""
    entries: float
    """Entries of that matrix a second, for the part of the work that grows with their number."""
    latency: float
    """Seconds for a step that does next to nothing."""


CPU = Rates(product=1.5e11, reading=1.3e9, qr=6.2e10, eigh=4.6e10, entries=2.5e7, latency=1.7e-4)
"""In float64 on two cores, as `python -m asv_benchmarks.calibrate` fits them to the sweeps."""

GPU = Rates(product=5.5e13, reading=1.3e11, qr=1e13, eigh=1.5e12, entries=math.inf, latency=6e-4)
"""In float64, as an H100 measured. Its QR is Cholesky's, and a step is some thirty launches."""

_GPU_EIGH_ROWS = 1.1e5  # a second: cuSOLVER makes several launches for each row of the matrix
_SLOWNESS_AT_DOUBLE = 64  # of the cards that are slow at it


def rates(work: Space) -> Rates:
    """Give the rates of the device of `work`, in its precision."""
    if not work.is_gpu:
        return CPU if work.double else Rates(2 * CPU.product, 2 * CPU.reading, *CPU[2:])
    return _gpu_rates(work.device.slow_at_double(), work.double)


@cache
def _gpu_rates(slow_at_double: bool, double: bool) -> Rates:
    slowness = _SLOWNESS_AT_DOUBLE if slow_at_double else 1
    found = GPU._replace(qr=GPU.qr / slowness, eigh=GPU.eigh / slowness)
    if double:
        return found._replace(product=GPU.product / slowness)
    return found._replace(reading=2 * GPU.reading)


def eigh_seconds(size: int, count: int, work: Space) -> float:
    """The time to find `count` eigenvectors of a symmetric matrix. It is always in float64."""
    space = eigh_space(size, work) if work.is_gpu else HOST
    rate = rates(space)
    if space.is_gpu:  # which finds every eigenvector
        return 2 * size**3 / rate.eigh + size / _GPU_EIGH_ROWS
    return size**2 * ((size + count) / rate.eigh + 1 / rate.entries)
