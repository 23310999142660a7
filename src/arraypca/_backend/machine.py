"""A description of the libraries and the hardware, for `arraypca info` and for results files."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path

from .cpu import loader
from .cuda import gpus

_PACKAGES = re.compile(
    r"arraypca|numpy|scipy|scikit-learn(-intelex)?|array-api-compat|threadpoolctl"
    r"|cupy.*|torch|jax|faiss.*|cuml.*|dask|numba|numkong"
)


def describe() -> dict[str, str]:
    """Describe Python, the packages, the CPU, the BLAS and the GPUs, in a line of text for each.

    The keys are "python", the name of each relevant package that is installed, "cpu", "blas", and
    "cuda:0" and so on. If no GPU can be used, "gpu" says why.
    """
    versions = {
        str(found.name).lower().replace("_", "-"): found.version for found in distributions()
    }
    pools = (
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'generic')}, "
        f"{pool['num_threads']} threads)"
        for pool in (library.info() for library in loader.blas_libraries())
    )
    return {
        "python": platform.python_version(),
        **{name: versions[name] for name in sorted(versions) if _PACKAGES.fullmatch(name)},
        "cpu": f"{_processor()}, {os.cpu_count()} logical cores",
        "blas": "; ".join(sorted(pools)),
        **_gpus(),
    }


def _processor() -> str:
    """Give the name of the CPU's model, or that of its architecture if the system has no other."""
    table = Path("/proc/cpuinfo")
    found = table.exists() and re.search(r"^model name\s*: (.*)", table.read_text(), re.MULTILINE)
    return found[1] if found else platform.processor() or platform.machine()


def _gpus() -> dict[str, str]:
    """Give each GPU's name, memory and compute capability as text, under a key such as "cuda:0".

    If CuPy or a GPU is missing, the only key is "gpu", and its text says why.
    """
    try:
        gpus.gpu()
    except (ImportError, RuntimeError) as error:
        return {"gpu": f"none: {error}"}
    from cupy.cuda import runtime

    cards = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return {
        f"cuda:{index}": f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"compute capability {card['major']}.{card['minor']}"
        for index, card in enumerate(cards)
    }
