"""The meter: what a piece of code asks of the GPU."""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from . import clock

_open = []
_lock = threading.RLock()


@dataclass(frozen=True)
class Launch:
    """One kernel, library call, memset or copy within the device."""

    name: str
    shape: tuple = ()  # (grid, block) of a kernel, or (m, n, k, batches) of a product
    read: int = 0
    written: int = 0
    flops: int = 0
    kind: str = ""  # the type in which a product multiplies


@dataclass
class Meter:
    """Totals over all threads and devices. Sizes are in bytes."""

    traffic: bool = True
    syncs: int = 0  # waits for a stream, event or device, and blocking copies to or from the host
    stalls: int = 0  # those of them that leave the GPU with no work: not events or side streams
    uploaded: int = 0
    downloaded: int = 0
    peak: int = 0  # the most in use on a device after an allocation, earlier arrays included
    log: list = field(default_factory=list, repr=False)

    @property
    def launches(self):
        return len(self.log)

    @property
    def calls(self):
        """Launches by name."""
        return Counter(launch.name for launch in self.log)

    @property
    def read(self):
        """Distinct bytes read by each launch, summed: the traffic with a perfect cache."""
        return self._total("read")

    @property
    def written(self):
        return self._total("written")

    @property
    def flops(self):
        """Of library products, by the type in which they multiply."""
        totals = Counter()
        for launch in self.log:
            totals[launch.kind] += launch.flops
        return +totals

    @property
    def milliseconds(self):
        """An estimate of the time on an H100, which is never a GPU time. See `clock`."""
        return sum(self.milliseconds_by_cause.values())

    @property
    def milliseconds_by_cause(self):
        """The parts of that estimate, largest first. Without `traffic`, kernels seem free."""
        return clock.by_cause(self)

    def _total(self, name):
        return sum(getattr(launch, name) for launch in self.log) if self.traffic else None

    def __repr__(self):
        names = ("launches", "syncs", "uploaded", "downloaded", "read", "written", "peak")
        totals = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"Meter({totals}, flops={dict(self.flops)})"


@contextmanager
def meter(traffic=True):
    """Count within a `with` block. Meters nest.

    For `read` and `written`, kernels are compiled again with their loads and stores traced, and
    run slower. `traffic=False` saves that, and leaves the two None.
    """
    from . import installed

    if not installed():
        raise RuntimeError("The meter counts nothing before cupy_on_cpu.install().")
    _open.append(new := Meter(traffic))
    try:
        yield new
    finally:
        _open[:] = [other for other in _open if other is not new]


def tracing():
    return any(each.traffic for each in _open)


def add(name, amount=1):
    with _lock:
        for each in _open:
            setattr(each, name, getattr(each, name) + amount)


def holding(size):
    with _lock:
        for each in _open:
            each.peak = max(each.peak, size)


def launched(name, shape=(), read=0, written=0, flops=0, kind=""):
    for each in _open:
        each.log.append(Launch(name, shape, read, written, flops, kind))
