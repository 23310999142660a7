"""Run benchmark cases in another process, so that a crash or a thread pool stays in there."""

import gc
import inspect
import itertools
import math
import multiprocessing
import pkgutil
import sys
import traceback
from importlib import import_module

from . import benchmarks
from .benchmarks.reference import best_time


def classes():
    """Every benchmark class by name."""
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__)]
    modules = [import_module(f"{benchmarks.__name__}.{name}") for name in names]
    members = (
        member for module in modules for member in inspect.getmembers(module, inspect.isclass)
    )
    return {name: kind for name, kind in members if name[0] != "_" and hasattr(kind, "params")}


def cases(kind):
    """Each combination of a class's parameters, by name."""
    values = itertools.product(*kind.params)
    return [dict(zip(kind.param_names, case, strict=True)) for case in values]


class Case:
    """One case, set up. A `Worker` calls these methods by name."""

    benchmark = None

    def setup(self, name, params):
        self.teardown()
        self.benchmark, self.params = classes()[name](), params.values()
        self.benchmark.setup(*self.params)

    def teardown(self):
        if hasattr(self.benchmark, "teardown"):
            self.benchmark.teardown(*self.params)
        on_gpu, self.benchmark = getattr(self.benchmark, "on_gpu", False), None
        if on_gpu:  # the other workers share the card
            gc.collect()
            sys.modules["cupy"].get_default_memory_pool().free_all_blocks()

    def seconds(self, enough, least=1):
        """The best of at least `least` calls, and of as many as start within `enough` seconds."""
        return best_time(self.benchmark.run, enough, least)[1]

    def outcome(self):
        """The error of the warm-up's result, without the floor that asv needs, and its solver."""
        first = self.benchmark.first
        found = {"error": float(self.benchmark.error(first)), "promise": self.benchmark.promise}
        return _known(found) | ({"ran": first.svd_solver_} if hasattr(first, "svd_solver_") else {})

    def tracked(self, *names):
        return _known(
            {name: getattr(self.benchmark, f"track_{name}")(*self.params) for name in names}
        )


def _known(values):
    return {name: value for name, value in values.items() if not math.isnan(value)}


class Failure(Exception):
    pass


class Worker:
    """A `Case` in a process of its own, which imports arraypca from `source` if that is given."""

    def __init__(self, source=None):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, source))
        self._process.start()
        theirs.close()

    def __call__(self, method, *arguments, timeout=None):
        """NotImplementedError means that the case is skipped, as it does to asv."""
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(timeout):
                raise Failure("a step took too long")
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            raise Failure("its process died") from None
        if error:
            raise error(result)
        return result

    def close(self):
        self._pipe.close()
        self._process.join(5)
        self._process.kill()


def _serve(pipe, source):
    if source:
        # A worker imports its parent's main module first, which must not bring the installed one.
        assert "arraypca" not in sys.modules
        sys.path.insert(0, str(source))
    case = Case()
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return case.teardown()
        try:
            pipe.send((None, getattr(case, method)(*arguments)))
        except NotImplementedError as reason:
            pipe.send((NotImplementedError, str(reason)))
        except Exception:
            pipe.send((Failure, traceback.format_exc()))
