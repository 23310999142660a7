"""How fast a device is at each kind of work. Only the ratios matter: they rank the solvers."""

from dataclasses import dataclass

from .linalg import LARGEST_ON_GPU
from .space import HOST, Space

# The GPU rates come from data sheets, not measurement. With these compute capabilities (P100, V100,
# A100, H100, B200) float64 is at least half as fast as float32. On the rest it can be 1/64.
_FAST_AT_DOUBLE = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


@dataclass(frozen=True)
class Rates:
    product: float
    """Operations a second in a large matrix product."""
    thin_product: float
    """The same, when one side has a few dozen rows."""
    reading: float
    """Cells a second, read and centred."""
    qr: float
    """Operations a second in a float64 QR factorisation."""
    eigh: float
    """The cube of the size of a symmetric matrix that takes a second to decompose."""
    latency: float
    """Seconds for a step that does next to nothing."""


CPU = Rates(product=5.5e10, thin_product=5e10, reading=2e9, qr=3e10, eigh=1.2e10, latency=3e-4)
"""In float64 on two cores, as `python -m asv_benchmarks.calibrate` fits them to the sweeps."""


def rates(work: Space) -> Rates:
    gain = 8 / work.itemsize
    if not work.is_gpu:
        products = CPU.product * gain, CPU.thin_product * gain
        return Rates(*products, CPU.reading * gain, CPU.qr, CPU.eigh, CPU.latency)
    double = 4e13 if work.library.capability() in _FAST_AT_DOUBLE else 4e13 / 64
    product = double if work.double else 4e13
    return Rates(product, min(product, 2e13), 5e10 * gain, double / 16, double / 200, 2e-3)


def eigh_seconds(size: int, count: int, work: Space) -> float:
    """The time to find `count` eigenvectors of a symmetric matrix. It is always in float64."""
    space = work.precise if size <= LARGEST_ON_GPU else HOST
    return size**2 * (size + count) / rates(space).eigh
