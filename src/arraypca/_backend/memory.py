"""Find how much more memory this process can take, on the host or on a GPU."""

import ctypes
import math
import os
import re
import sys
from pathlib import Path

from .space import HOST, Space

# This many bytes are assumed to fit, because asking would slow a small fit. Higher limits would let
# more allocations fail unforeseen. Both values are judgements.
_ALWAYS_FITS = 2**26
_ALWAYS_FITS_A_GPU = 2**20


class _WindowsMemory(ctypes.Structure):
    """Windows' MEMORYSTATUSEX. Its sizes are in bytes."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("percent_used", ctypes.c_uint32),
        ("total_physical", ctypes.c_uint64),
        ("free_physical", ctypes.c_uint64),
        ("total_to_commit", ctypes.c_uint64),
        ("free_to_commit", ctypes.c_uint64),
        ("total_virtual", ctypes.c_uint64),
        ("free_virtual", ctypes.c_uint64),
        ("reserved", ctypes.c_uint64),
    )


def fits(n_bytes: float, space: Space = HOST) -> bool:
    """Tell whether `n_bytes` more can be allocated on the device of `space`.

    Up to 64 MiB on the host, or 1 MiB on a GPU, are assumed to fit without asking the system.
    """
    is_small = n_bytes <= (_ALWAYS_FITS_A_GPU if space.is_gpu else _ALWAYS_FITS)
    return is_small or n_bytes <= free_bytes(space)


def free_bytes(space: Space = HOST) -> float:
    """Count the bytes that can still be allocated on the device of `space`.

    If that is not a GPU, or if its library cannot say, give the host's count, which is infinite if
    it is unknown.
    """
    on_gpu = space.device.free_bytes() if space.is_gpu else None
    return _free_on_host() if on_gpu is None else on_gpu


def _free_on_host() -> float:
    """Count the bytes of the host's memory that this process can still allocate.

    On Linux that is the least left under the machine's memory, the process's limits, and a
    container's limit. The last is seen only at the root of cgroup v2. Windows gives its free
    memory, and other systems the whole of their physical memory. Infinity means unknown.
    """
    if sys.platform == "win32":
        status = _WindowsMemory(length=ctypes.sizeof(_WindowsMemory))
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
            return math.inf
        return min(status.free_physical, status.free_to_commit)
    if sys.platform != "linux":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [
        _number("/proc/meminfo", "MemAvailable:", math.inf) * 1024,
        _number("/sys/fs/cgroup/memory.max", "", math.inf)
        - _number("/sys/fs/cgroup/memory.stat", "anon", 0),
        _number("/proc/self/limits", "Max address space", math.inf)
        - _number("/proc/self/status", "VmSize:", 0) * 1024,
        _number("/proc/self/limits", "Max data size", math.inf)
        - _number("/proc/self/status", "VmData:", 0) * 1024,
    ]
    return max(min(limits), 0)


def _number(path: str, label: str, default: float) -> float:
    """Read the whole number after `label` at the start of a line in one of Linux's status files.

    It is in the file's own unit. An empty label finds a number that starts a line. Give `default`
    if there is no such file or line, or if the line has a word such as "unlimited" in its place.
    """
    try:
        found = re.search(rf"^{label}\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return default
    return int(found[1]) if found else default
