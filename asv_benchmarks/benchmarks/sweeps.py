"""How time grows with the shape, and where the randomized solver pays."""

from .common import BACKENDS, SOLVERS, _Benchmark, require
from .data import TINY, Planted
from .shapes import Cells, Clusters, Embedded

FIXED = 1024
TALL = 2**17

# The least and the most of each sweep on the CPU, and the most on a GPU. A GPU's fixed costs hide
# the law up to about 500,000 x 1,024, and hide its square unless the other side is long.
_RANGES = {"n": (2**7, 2**15, 2**22), "p": (2**7, 2**15, 2**20), "tall": (2**7, 2**10, 2**13)}
_WIDEST_ON_THE_CPU = 3072


class CostLaw(_Benchmark):
    """One side stays at 1,024 and the other sweeps through it, or a tall matrix grows wider."""

    param_names = ("swept", "size", "solver", "backend")
    params = (list(_RANGES), [2**power for power in range(7, 23)], SOLVERS[:-1], BACKENDS)

    def setup(self, swept, size, solver, backend):
        least, most_on_the_cpu, most = _RANGES[swept]
        require(least <= size <= most, "it is outside this sweep")
        require(size <= most_on_the_cpu or backend == "cupy", "it is sized for a GPU")
        is_in_the_cpus_plot = backend == "numpy" and swept != "tall"
        require(not TINY or is_in_the_cpus_plot or size in (least, most), "the ends are enough")
        n, p, k = self.problem(swept, size)
        squared = {"covariance_eigh": p, "gram_eigh": n}.get(solver, 0)
        require(squared <= max(4096, min(n, p)), "the other side's scatter is far smaller")
        self.fit(Planted(n, p), backend, k, svd_solver=solver)

    @staticmethod
    def problem(swept, size):
        return {"n": (size, FIXED, 16), "p": (FIXED, size, 16), "tall": (TALL, size, 16)}[swept]


class Randomized(_Benchmark):
    """From k=16 of a 4,096 x 2,048 matrix whose variances fall as 1/j, change one thing."""

    param_names = ("change", "solver", "backend")
    params = (
        [
            *(f"k={k}" for k in (2, 16, 64, 128, 256, 512)),
            *(f"p={p}" for p in (256, 512, 1024, 2048, 3072, 4096, 8192)),
            *(f"decay={decay}" for decay in (0, 0.25, 0.5, 1, 2)),
        ],
        ["full", "covariance_eigh", "randomized", "auto"],
        BACKENDS,
    )

    def setup(self, change, solver, backend):
        p, k, decay = self.problem(change)
        require(p <= _WIDEST_ON_THE_CPU or backend == "cupy", "it is sized for a GPU")
        require(not TINY or backend == "numpy" or p in (256, 8192), "the ends are enough")
        self.fit(Planted(2 * p, p, decay=decay), backend, k, svd_solver=solver)

    @staticmethod
    def problem(change):
        name, value = change.split("=")
        chosen = {"p": 2048, "k": 16, "decay": 1} | {name: float(value)}
        return int(chosen["p"]), int(chosen["k"]), chosen["decay"]


class Rows(_Benchmark):
    """Ten times the rows should take ten times as long, in the same memory."""

    param_names = ("n",)
    params = ([200_000, 2_000_000],)

    def setup(self, n):
        self.fit(Planted(n, 256), "numpy", 32)


_REALISTIC = {
    "cells k=50": Cells(50_000, 2_000, 0.1, dense=True),
    "cells k=50 CSR": Cells(50_000, 2_000, 0.1),
    "cells k=10 CSR": Cells(50_000, 2_000, 0.1),
    "fewer cells k=50": Cells(8_000, 4_000, 0.1, dense=True),
    "clusters k=50 CSR": Clusters(100_000, 2_000),
    **{f"{name} k={k}": Embedded(name) for name in ("minilm", "gpt2") for k in (3, 50)},
}
_PLANTED = {
    f"{n}x{p} k={k} {dtype}": Planted(n, p, dtype)
    for n, p, dtype in [
        (700, 300, "float64"),
        (40_000, 400, "float32"),
        (15_000, 1_300, "float64"),
        (30_000, 2_500, "float32"),
        (3_000, 3_300, "float32"),
        (1_500, 20_000, "float32"),
        (600, 9_000, "float64"),
    ]
    for k in (3, 30, 150)
}


class Choice(_Benchmark):
    """`auto` beside each solver, on shapes and spectra that its cost model was not fitted to."""

    param_names = ("problem", "solver")
    params = ([*_PLANTED, *_REALISTIC], SOLVERS[1:])  # `full` does all that eigh does, and more

    def setup(self, problem, solver):
        data = (_PLANTED | _REALISTIC)[problem]
        n, p = (data.n, data.p) if hasattr(data, "n") else data.rows().shape
        squared = {"covariance_eigh": p, "gram_eigh": n}.get(solver, 0)
        require(squared <= 1.5 * min(n, p), "the other eigh solver has less to do")
        self.fit(data, "numpy", int(problem.partition("k=")[2].split()[0]), svd_solver=solver)
