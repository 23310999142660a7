"""Apply a function of rows to any container, into a new array, the caller's array or a file."""

import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import jobs
from .._backend.collectors import Rows, Target
from .._backend.space import Array, Space, to_numpy
from .._files.origins import possible_files
from .._files.output import (
    NpyRows,
    atomically,
    refuse_inputs,
    refuse_other_formats,
    refuse_possible_input,
)
from .._sources.container import Container
from .._sources.distributed import DaskContainer, check_chunk


@dataclass(frozen=True)
class RowMap:
    compute: Callable[[Container, Space, Target], Array]
    width: int
    least: Space
    """Results are float64 if this is, or if the rows are."""
    flops_per_row: int
    device: Any
    dtype: str | None = None
    """The type of the results, if it is not that float type."""

    def apply(self, rows: Container, out: Any = None) -> Array:
        home = rows.home.widest if self.least.double else rows.home
        if out is None:
            return self._into(rows, home, Target(home, dtype=self.dtype))
        rows = rows.counted()
        shape, dtype = (rows.shape[0], self.width), self.dtype or home.host.dtype
        if not isinstance(out, str | os.PathLike):
            _check_out(out, shape, self.dtype, rows)
            return self._into(rows, home, Target(Space.of(out), out, self.dtype))
        refuse_inputs(out, possible_files(rows.X))
        refuse_other_formats(out)
        if not (rows.is_local and rows.home.is_numpy):
            refuse_possible_input(out, rows.shape[1], shape)
        with atomically(out) as (draft,), draft.open("wb") as file:
            self._into(rows, home, Target(home.host, NpyRows(file, shape, dtype), self.dtype))
        return np.load(Path(out).expanduser(), mmap_mode="r")

    def _into(self, rows: Container, home: Space, target: Target) -> Array:
        if not isinstance(rows, DaskContainer):
            space = rows.workspace(home, self.device)
            return jobs.run(
                lambda: self.compute(rows.on(space, resident=False), space, target),
                space,
                flops=rows.shape[0] * self.flops_per_row,
            )
        detached = replace(self, compute=deepcopy(self.compute))  # from later edits to the model
        lazy = rows.lazily(detached.apply, self.width, self.dtype or home.dtype)
        if target.out is None:
            return lazy
        result, start = Rows(target, *lazy.shape), 0
        for block in lazy.blocks:  # one at a time, as only this process can reach `out`
            values = to_numpy(block.compute())
            check_chunk((len(values), rows.shape[1]), (block.shape[0], rows.shape[1]))
            result.write(slice(start, start := start + len(values)), values)
        return result.value()


def _check_out(out: Any, shape: tuple[int, int], dtype: str | None, rows: Container) -> None:
    name = str(getattr(out, "dtype", type(out).__name__)).rpartition(".")[2]
    wanted = (dtype,) if dtype else ("float32", "float64")
    if (
        tuple(getattr(out, "shape", ())) != shape
        or name not in wanted
        or not Space.of(out).library.mutable
    ):
        raise ValueError(
            f"out has shape {tuple(getattr(out, 'shape', ()))} and type {name}, but it must be a "
            f"writable {' or '.join(wanted)} array of shape {shape}, or the path of a .npy file."
        )
    for file in possible_files(out) if isinstance(out, np.ndarray) else ():
        refuse_inputs(file, possible_files(rows.X))
    if type(rows) is Container and rows.home.holds(out) and rows.home.library.overlap(rows.X, out):
        raise ValueError("out overlaps X, which is never written to. Pass another array.")
