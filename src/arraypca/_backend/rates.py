"""How fast a device is at each kind of work. Only the ratios matter: they rank the solvers."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .factorisations import LARGEST_ON_GPU
from .precision import TENSOR_CORES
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


GPU = Rates(product=4e13, reading=1e11, qr=2.5e12, eigh=4e11, entries=1e8, latency=2e-3)
"""In float64, on a card that is fast at it. They are from an H100's data sheet."""

MEASURED_GPUS = Path(__file__).with_name("gpu_rates.json")
"""Rates by compute capability, in the place of those. `python -m asv_benchmarks.gpu` adds to it."""

_TENSOR_CORE_GAIN = 8  # over float32: about 12 on an H100, and 4 on consumer cards


def rates(work: Space) -> Rates:
    if not work.is_gpu:
        return CPU if work.double else Rates(2 * CPU.product, 2 * CPU.reading, *CPU[2:])
    slowness = 64 if work.device.slow_at_double() else 1
    sheet = GPU._replace(
        product=GPU.product / slowness, qr=GPU.qr / slowness, eigh=GPU.eigh / slowness
    )
    found = measured_gpus().get(".".join(map(str, work.device.capability())), sheet)
    if work.double:
        return found
    gain = _TENSOR_CORE_GAIN if work.precision == TENSOR_CORES else 1
    return found._replace(product=found.product * slowness * gain, reading=2 * found.reading)


@cache
def measured_gpus() -> dict[str, Rates]:
    return {card: Rates(**found) for card, found in json.loads(MEASURED_GPUS.read_text()).items()}


def eigh_seconds(size: int, count: int, work: Space) -> float:
    """The time to find `count` eigenvectors of a symmetric matrix. It is always in float64."""
    rate = rates(work.float64 if size <= LARGEST_ON_GPU else HOST)
    return size**2 * ((size + count) / rate.eigh + 1 / rate.entries)
