"""How fast a device is at each kind of work. Only the ratios matter: they rank the solvers."""

from typing import NamedTuple

from .linalg import LARGEST_ON_GPU
from .space import HOST, Space

# The GPU rates come from data sheets, not measurement. With these compute capabilities (P100, V100,
# A100, H100, B200) float64 is at least half as fast as float32. On the rest it can be 1/64.
_FAST_AT_DOUBLE = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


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


def rates(work: Space) -> Rates:
    gain = 8 / work.host_dtype.itemsize
    if not work.is_gpu:
        return CPU if work.double else Rates(CPU.product * gain, CPU.reading * gain, *CPU[2:])
    double = 4e13 if work.device.capability() in _FAST_AT_DOUBLE else 4e13 / 64
    product = double if work.double else 4e13
    return Rates(product, 5e10 * gain, qr=double / 16, eigh=double / 100, entries=1e8, latency=2e-3)


def eigh_seconds(size: int, count: int, work: Space) -> float:
    """The time to find `count` eigenvectors of a symmetric matrix. It is always in float64."""
    rate = rates(work.float64 if size <= LARGEST_ON_GPU else HOST)
    return size**2 * ((size + count) / rate.eigh + 1 / rate.entries)
