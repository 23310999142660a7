"""`arraypca compile` compiles numba's loops ahead of time, so that no later call waits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._extras import extra
from .common import printable


def run() -> None:
    """Compile all of numba's loops into the cache on disk, so that no later process waits for it.

    Prints how many loops were compiled or found for each use, such as sparse PCA, and then the
    cache's folder, the processor and the time. Raises an error if numba is missing or disabled, or
    if that folder (`NUMBA_CACHE_DIR`, if it is set) is a relative path or cannot be written.
    """
    started = time.perf_counter()
    if extra("numba", "fast", "Compiling the loops").config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set, so nothing can be compiled. Unset it.")
    # These modules import numba, whose absence had to be explained first.
    from .._backend.cpu import cache_folders, compiler
    from . import warm_up

    folder = cache_folders.preferred()
    if not folder.is_absolute():
        raise ValueError(
            "NUMBA_CACHE_DIR is a relative path, so a process in another working folder would not "
            "find the cache. Set it to an absolute path."
        )
    with _explaining_failure(folder):
        cache_folders.prepare(folder)  # before any long work
    for purpose, step in warm_up.steps().items():
        step_started = time.perf_counter()
        before = compiler.counts()
        step()
        after = compiler.counts()
        print(
            f"{purpose:<24}{after.compiled - before.compiled} loops compiled and "
            f"{after.loaded - before.loaded} found in the cache, "
            f"in {time.perf_counter() - step_started:.1f} s",
            flush=True,
        )
    with _explaining_failure(folder):
        compiler.keep_all(folder)
    print(f"{'Cache':<24}{printable(folder)}")
    print(f"{'Processor':<24}{printable(compiler.processor())}")
    print(f"{'Time':<24}{time.perf_counter() - started:.1f} s")


@contextmanager
def _explaining_failure(folder: Path) -> Iterator[None]:
    """Reword an OSError from within the context, to name the cache's folder and the fix."""
    try:
        yield
    except OSError as error:
        raise OSError(
            f"The compiled loops cannot be kept in {str(folder)!r}: {error.strerror or error}. Run "
            "this as the user who installed arraypca, or set NUMBA_CACHE_DIR, now and at run time, "
            "to a folder that has room and that only you can write to."
        ) from None
