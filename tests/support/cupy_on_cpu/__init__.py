"""Runs the real CuPy wheel on a machine with no GPU. See README.md."""

import ctypes
import importlib.metadata
import platform
import shutil
import sys

from .counts import Meter, meter
from .options import configure, settings

__all__ = [
    "Meter",
    "configure",
    "install",
    "installed",
    "meter",
    "real_gpus",
    "settings",
    "unavailable",
]

_CUPY = "14.3."
_installed = False


def install(**changes):
    """Put the emulator under CuPy, for the rest of the process. Keywords name `settings`."""
    global _installed
    if _installed:
        if any(getattr(settings, name) != value for name, value in changes.items()):
            raise RuntimeError("The emulator is already installed, with other settings.")
        return
    if "cupy" in sys.modules:
        raise RuntimeError("Call cupy_on_cpu.install() before anything imports cupy.")
    if reason := unavailable():
        raise RuntimeError(reason)
    settings.update(**changes)

    from . import kernels, runtime

    # These two first: CuPy's other compiled modules bind their calls on being imported.
    runtime.install()
    kernels.install_driver()

    from . import cublas, cusolver, cusparse, thrust

    for part in (cublas, cusolver, cusparse, kernels, thrust):
        part.install()
    runtime.finish()
    _installed = True


def installed():
    """Whether CuPy is emulated in this process."""
    return _installed


def unavailable():
    """Why the emulator cannot run here, if it cannot."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the CuPy emulator needs Linux on x86-64"
    if not shutil.which("g++"):
        return "the CuPy emulator needs g++"
    for package, wanted in (("cupy-cuda13x", _CUPY), ("nvidia-cuda-nvrtc", "13.")):
        found = [each.version for each in importlib.metadata.distributions(name=package)]
        if not any(version.startswith(wanted) for version in found):
            return f"the CuPy emulator needs {package} {wanted}*"
    return None


def real_gpus():
    """How many GPUs the driver offers. It is asked directly, as CuPy must not be imported yet."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
