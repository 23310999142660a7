"""`arraypca demo` shows the time and the error of a fit, beside scikit-learn's."""

import warnings
from pathlib import Path
from typing import Any

from sklearn import decomposition
from sklearn.datasets import load_digits

from .._backend import memory
from .._backend.cuda import gpus
from .._backend.space import HOST, HostArray, Space
from .._io.matrix import FileMatrix
from .._pca.pca import PCA
from .._reference import best_time, exact_variances, planted, worst_error
from .source import Source

_ROW = "  {:<27}{:<17}{:>10}{:>22}"


def run(file: Path | None, components: int | None, source: Source) -> None:
    """Print the time and the error of arraypca's PCA and of scikit-learn's, on the same matrix.

    The matrix is read into memory from `file`, with the options in `source`. If `file` is None, two
    built-in examples are used. `components` is how many to fit, and None means a sixth of the
    matrix's shorter side, from 1 to 256. arraypca is timed on a GPU too, if there is one.
    """
    if file is not None:
        rows = source.open(str(file))
        if rows.key:
            print(f"Read {rows.origin}")
        _compare(repr(file.name), _in_memory(rows), components)
        return
    _compare("Handwritten digits", load_digits().data, components)
    print()
    _compare("Synthetic embeddings", planted(25_000, 1_536), components)


def _in_memory(rows: FileMatrix) -> HostArray:
    """Read all the rows into an array, or raise MemoryError unless three copies would fit.

    scikit-learn needs the rows in memory, and so the times leave out the disk.
    """
    if not memory.fits(3 * rows.shape[0] * rows.shape[1] * Space.of(rows[:0]).host_dtype.itemsize):
        raise MemoryError(f"{rows} is too large to compare in memory. Pass a part of it.")
    return rows[:]


def _compare(title: str, X: HostArray, components: int | None) -> None:
    """Fit X with arraypca and with scikit-learn, and print each one's solver, time and error.

    The table is headed by `title`. The error is the worst relative error of a variance, against a
    float64 reference. `components` is how many to fit, and None means a sixth of X's shorter side,
    from 1 to 256. arraypca is timed on a GPU too, if there is one.
    """
    k = max(min(min(X.shape) // 6, 256), 1) if components is None else components
    if k < 1:
        raise ValueError(f"--components must be at least 1, not {k}.")
    ours, seconds = best_time(lambda: PCA(k).fit(X))
    print(f"{title}: {X.shape[0]:,} x {X.shape[1]:,} {X.dtype.name}, {k} components")
    print(_ROW.format("", "solver", "time", "worst variance error"))
    exact = exact_variances(X)

    def report(name: str, model: Any, seconds: float) -> None:
        """Print the table's line for one fitted model."""
        solver = getattr(model, "svd_solver_", None) or getattr(model, "_fit_svd_solver", "auto")
        error = worst_error(HOST.put(model.explained_variance_), exact)
        print(_ROW.format(name, solver, f"{seconds * 1e3:,.1f} ms", f"{error:.1e}"), flush=True)

    report("arraypca", ours, seconds)
    if gpus.has_gpu():  # results reach the host inside the time, so the GPU has finished
        PCA(k, device="cuda").fit(X)  # compiles its kernels
        report("arraypca, GPU with upload", *best_time(lambda: PCA(k, device="cuda").fit(X)))
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = best_time(lambda: decomposition.PCA(k, random_state=0).fit(X))
    except (MemoryError, ValueError) as error:
        print(f"  scikit-learn failed: {error}")
    else:
        report("scikit-learn", *theirs)
