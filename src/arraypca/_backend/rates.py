"""How fast a device is at each kind of work. Only the ratios matter: they rank the solvers."""

from dataclasses import dataclass

from .space import Space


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


def rates(work: Space) -> Rates:
    narrowness = 8 / work.itemsize
    return Rates(
        product=1.1e11 * narrowness,
        thin_product=6e10 * narrowness,
        reading=2e9 * narrowness,
        qr=4.5e10,
        eigh=1.2e10,
        latency=3e-4,
    )
