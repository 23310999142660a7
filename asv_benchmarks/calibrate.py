"""Fit the rates of `arraypca/_backend/rates.py` to the sweeps of a results file."""

import argparse
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.optimize import least_squares

from arraypca._backend import rates
from arraypca._backend.space import HOST_SINGLE
from arraypca._engine.datasets import Dataset
from arraypca._pca.solvers.costs import plans
from arraypca._pca.solvers.spectrum import Request
from arraypca._promise import SINGLE

from .benchmarks.sweeps import CostLaw, Randomized


def timings(records, backend):
    """(n, p, k, solver, seconds) for each named solver on a spectrum that falls as 1/j."""
    for record in records:
        params = record["params"]
        if record["benchmark"] == "CostLaw":
            n, p, k = CostLaw.problem(params["swept"], params["size"])
        elif record["benchmark"] == "Randomized" and not params["change"].startswith("decay"):
            p, k, _ = Randomized.problem(params["change"])
            n = 2 * p
        else:
            continue
        if params["solver"] != "auto" and params["backend"] == backend and "seconds" in record:
            yield n, p, k, params["solver"], record["seconds"]


def predicted(n, p, k, solver, space):
    Z = SimpleNamespace(space=space, data=Dataset(np.broadcast_to(0, (n, p))))
    return next(
        plan.seconds for plan in plans(Z, Request(k, SINGLE), True) if plan.solver == solver
    )


def refit(measured, space, use):
    """The rates that explain the times best, and the factors by which they miss each.

    `use(rates)` must make the cost model take those rates for `space`.
    """

    def misfit(logs):
        use(rates.Rates(*(float(rate) for rate in np.exp(logs))))
        found = np.log([predicted(*case, space) / seconds for *case, seconds in measured])
        return np.append(found, (logs - start) / 100)  # a rate that no time depends on stays put

    start = np.log(rates.rates(space.float64))
    best = least_squares(misfit, start, loss="soft_l1", f_scale=0.2)
    return rates.Rates(*np.exp(best.x).tolist()), np.exp(np.abs(misfit(best.x)[: len(measured)]))


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.calibrate", description=__doc__)
    parser.add_argument("results", type=Path)
    measured = list(
        timings(json.loads(parser.parse_args().results.read_text())["records"], "numpy")
    )
    found, factors = refit(measured, HOST_SINGLE, partial(setattr, rates, "CPU"))
    print(*(f"{name}={rate:.2g}" for name, rate in found._asdict().items()), sep=", ")
    half, most = np.percentile(factors, [50, 90])
    print(f"Half of the times are within {half:.2f}x, and nine in ten within {most:.2f}x.")


if __name__ == "__main__":
    main()
