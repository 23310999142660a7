"""What the emulated machine is like."""

import gc
import os
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace


@dataclass
class Settings:
    """Each starts from the environment variable CUPY_ON_CPU_<NAME>, if that is set."""

    capability: int = 90
    devices: int = 1
    memory: int = 80 * 2**30  # bytes on each device
    claimed_memory: int = 0  # what the driver reports instead, as if another process took some
    nvrtc: str = "ours"  # the real NVRTC must accept each kernel of arraypca's, or "all", or "off"
    failing: str = ""  # a cuSOLVER routine that gives rubbish, such as "gesvd"
    flags_failure: bool = True  # whether it then sets its status
    tensor_bias: float = -5e-9  # relative error of a tensor-core sum, for each term in it

    def update(self, **changes):
        new = replace(self, **changes)
        if new.nvrtc not in ("off", "ours", "all"):
            raise ValueError(f"nvrtc must be 'off', 'ours' or 'all', not {new.nvrtc!r}.")
        for name, least in (("capability", 75), ("devices", 0), ("memory", 0)):
            if not isinstance(value := getattr(new, name), int) or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
        vars(self).update(asdict(new))


settings = Settings()
for _field in fields(Settings):
    if _text := os.environ.get(f"CUPY_ON_CPU_{_field.name.upper()}"):
        settings.update(**{_field.name: _field.type(_text)})


@contextmanager
def configure(**changes):
    """Change settings within a `with` block."""
    if "capability" in changes:
        raise ValueError("CuPy remembers the capability: set CUPY_ON_CPU_CAPABILITY instead.")
    before = asdict(settings)
    settings.update(**changes)
    try:
        if "memory" in changes:
            gc.collect()
            _empty_pools()  # or blocks kept from earlier would get past the limit
            settings.memory += _held()  # so that it is the memory that is free
        yield settings
    finally:
        settings.update(**before)


def _held():
    import cupy

    return cupy.get_default_memory_pool().total_bytes()


def _empty_pools():
    import cupy

    for index in range(settings.devices):
        with cupy.cuda.Device(index):
            cupy.get_default_memory_pool().free_all_blocks()
