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
    """Name this machine's CPU, or its architecture if the system has no other name for it."""
    table = Path("/proc/cpuinfo")
    name = processor_in(table.read_text()) if table.exists() else None
    return name or platform.processor() or platform.machine()


def processor_in(cpuinfo: str) -> str | None:
    """Name the CPU that the text of /proc/cpuinfo describes, or give None if it has no model name.

    The name says so if the CPU has AVX-512. A virtual machine may give generations with and without
    it one name, though their times cannot be compared.
    """
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    if model is None:
        return None
    return f"{model[1]} with AVX-512" if "avx512f" in cpuinfo.split() else model[1]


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
