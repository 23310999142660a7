"""Fit the CPU rates in `arraypca/_backend/rates.py` to the sweeps of a results file."""

import argparse
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.optimize import least_squares

from arraypca._backend import rates
from arraypca._backend.space import HOST_SINGLE
from arraypca._data import Dataset
from arraypca._promise import SINGLE
from arraypca._solvers.plans import plans
from arraypca._solvers.spectrum import Request

from .benchmarks.sweeps import CostLaw, Randomized


def timings(records):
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
        if params["solver"] != "auto":
            yield n, p, k, params["solver"], record["seconds"]


def predicted(n, p, k, solver):
    Z = SimpleNamespace(space=HOST_SINGLE, data=Dataset(np.broadcast_to(0, (n, p))))
    return next(plan.seconds for plan in plans(Z, Request(k, SINGLE)) if plan.solver == solver)


def main():
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.calibrate", description=__doc__)
    parser.add_argument("results", type=Path)
    measured = list(timings(json.loads(parser.parse_args().results.read_text())["records"]))

    def misfit(logs):
        rates.CPU = rates.Rates(*(float(rate) for rate in np.exp(logs)))
        return np.log([predicted(*case) / seconds for *case, seconds in measured])

    best = least_squares(misfit, np.log(rates.CPU), loss="soft_l1", f_scale=0.2)
    factors = np.exp(np.percentile(np.abs(misfit(best.x)), [50, 90]))
    print(*(f"{name}={rate:.2g}" for name, rate in rates.CPU._asdict().items()), sep=", ")
    print("Half of the times are within {:.2f}x, and nine in ten within {:.2f}x.".format(*factors))


if __name__ == "__main__":
    main()
