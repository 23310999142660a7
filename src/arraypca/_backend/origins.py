"""Find the files that an object reads its rows from, as far as they can be seen."""

import gc
import os
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np


def possible_files(X: Any) -> Iterator[str]:
    """Yield strings that may be the paths of files from which the object `X` reads its rows.

    They are every string or path that `X` holds, at any depth, and the file of each memory map.
    Most are not paths at all. A Dask graph can hide a file in a task's arguments, a closure or an
    open handle, so this follows references as the garbage collector does.
    """
    waiting = [X]
    seen = set[int]()
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, ModuleType | type):
            continue
        seen.add(id(item))
        if isinstance(item, str | os.PathLike):
            yield os.fsdecode(item)
        elif isinstance(item, np.ndarray):
            waiting += [item.base, getattr(item, "filename", None)]
        elif isinstance(item, FunctionType):
            # Of the function's globals, follow only the paths and arrays that its code names.
            named = map(item.__globals__.get, item.__code__.co_names)
            waiting += [one for one in named if isinstance(one, str | os.PathLike | np.ndarray)]
            waiting += [item.__closure__, item.__defaults__, item.__code__.co_consts]
        else:
            waiting += gc.get_referents(item)
