"""How much more memory this process can take, on the host or on a GPU."""

import ctypes
import math
import os
import re
import sys
from pathlib import Path

from .space import HOST, Space

_ALWAYS_FITS, _ALWAYS_FITS_A_GPU = 2**26, 2**20  # asking takes a share of a small fit's time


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
    is_trifling = n_bytes <= (_ALWAYS_FITS_A_GPU if space.is_gpu else _ALWAYS_FITS)
    return is_trifling or n_bytes <= free_bytes(space)


def free_bytes(space: Space = HOST) -> float:
    on_gpu = space.device.free_bytes() if space.is_gpu else None
    return _free_on_host() if on_gpu is None else on_gpu


def _free_on_host() -> float:
    """The tightest of the machine's, the container's and the process's limits."""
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
    """The number after `label` in a kernel file, which has a word there when there is no limit."""
    try:
        found = re.search(rf"^{label}\s*(\d+)", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return default
    return int(found[1]) if found else default
