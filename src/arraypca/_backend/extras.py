"""Which libraries of the `fast` extra there are. Asking does not import numba, which is slow to."""

from functools import cache
from importlib.util import find_spec

_WITH_VNNI = ("icelake", "alder", "sierra")  # as NumKong names the instruction sets


@cache
def has_numba() -> bool:
    return find_spec("numba") is not None


@cache
def has_quick_int8() -> bool:
    """Whether NumKong is there, on a processor whose int8 products are known to beat `ssyrk`."""
    if find_spec("numkong") is None:
        return False
    import numkong

    found = numkong.get_capabilities()
    return any(found.get(name) for name in _WITH_VNNI)
