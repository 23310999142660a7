"""Print each recorded call that the real CuPy would refuse. It imports without a GPU."""

import inspect
import json
import re
import sys
from functools import reduce

import cupy
import cupyx.scipy.sparse


def signature(target):
    """Cython's functions give theirs only in the docstring, with C types."""
    try:
        return inspect.signature(target)
    except ValueError:
        listed = re.search(r"\((.*)\)", target.__doc__)[1].replace("\\", "")
        words = [part.partition("=") for part in listed.split(",") if part]
        parameters = ", ".join(name.split()[-1] + "=0" * bool(equals) for name, equals, _ in words)
        return inspect.signature(eval(f"lambda {parameters}: 0"))


if __name__ == "__main__":
    for name, count, keywords in json.load(sys.stdin):
        root, *path = name.split(".")
        try:
            target = reduce(getattr, path, {"cupy": cupy, "cupyx": cupyx}[root])
            if count is not None:
                count -= inspect.isclass(target)  # the stand-in recorded `self`
                signature(target).bind(*[None] * count, **dict.fromkeys(keywords))
        except (AttributeError, TypeError) as error:
            print(name, count, keywords, error)
