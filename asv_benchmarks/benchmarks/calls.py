"""Everyday calls beyond the headline workloads, each beside scikit-learn."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn import decomposition

import arraypca

from .common import _Benchmark, require
from .data import TINY, Planted
from .shapes import Bytes, Cells, LowRank, Text


@dataclass(frozen=True)
class Call:
    data: Any
    k: int | float | None
    method: str = "fit"
    rows: int | None = None
    """How many a call is given, if not all."""
    options: dict = field(default_factory=dict)
    """Ours alone."""
    solver: str | None = None
    """A named solver of scikit-learn's that is accurate here, if its default may not be."""


_TALL, _SPARSE_CELLS = Planted(60_000, 768), Cells(50_000, 2_000, 0.1)
CALLS = {
    "150 x 4": Call(Planted(150, 4, "float64"), 2),
    "5,000 x 50": Call(Planted(5_000, 50, "float64"), 10),
    "every component": Call(_TALL, None),
    "8-bit integers": Call(Bytes(60_000, 768), 50),
    "tol=1e-3": Call(Planted(1_000_000, 768), 128, options={"tol": 1e-3}),
    "cells": Call(Cells(50_000, 2_000, 0.1, dense=True), 50, solver="covariance_eigh"),
    "cells, CSR": Call(_SPARSE_CELLS, 50, solver="covariance_eigh"),
    "all the genes": Call(Cells(50_000, 20_000, 0.055), 50),
    "text": Call(Text(50_000, 200_000), 20),
    "rank 10, k=10": Call(LowRank(20_000, 4_000), 10),
    "rank 10, 95%": Call(LowRank(20_000, 4_000), 0.95, solver="covariance_eigh"),
    "transform 1": Call(_TALL, 128, "transform", 1),
    "transform 32": Call(_TALL, 128, "transform", 32),
    "transform 1,000": Call(_TALL, 128, "transform", 1_000),
    "transform CSR": Call(_SPARSE_CELLS, 50, "transform"),
    "inverse 1": Call(_TALL, 128, "inverse_transform", 1),
    "inverse 60,000": Call(_TALL, 128, "inverse_transform"),
    "online": Call(Planted(6_400, 384), 16, "online", 64),
    "online, float64": Call(Planted(6_400, 384, "float64"), 16, "online", 64),
    "wide stream": Call(Planted(3_000, 4_096), 16, "stream", 200),
}


class Calls(_Benchmark):
    param_names = ("call", "peer")
    params = (list(CALLS), ["arraypca", "sklearn", "sklearn-named"])
    process_by = "peer"

    def setup(self, call, peer):
        job = CALLS[call]
        require(peer != "sklearn-named" or job.solver, "its default is the one to beat")
        require(peer == "arraypca" or call != "rank 10, 95%" or peer != "sklearn", "a full SVD")
        module = arraypca if peer == "arraypca" else decomposition
        options = {"arraypca": job.options, "sklearn-named": {"svd_solver": job.solver}}
        X = self.use(job.data)
        k, self.promise = self.count(job.k, X), job.options.get("tol", self.promise)
        if job.method in ("online", "stream"):
            self._stream(module.IncrementalPCA(k), X, job)
            return
        self.call = lambda: module.PCA(k, random_state=0, **options.get(peer, {})).fit(X)
        self.warm_up()
        if job.method == "transform":
            self.transform(X[: job.rows])
        if job.method == "inverse_transform":
            self.inverse_transform(self.first.transform(X[: job.rows]))

    def _stream(self, empty, X, job):
        """`online` uses the model after each batch, and `stream` only after the last."""
        batches = np.array_split(X, 2 if TINY else len(X) // job.rows)

        def call():
            model = copy.copy(empty)
            for batch in batches:
                model.partial_fit(batch)
                if job.method == "online":
                    model.transform(batch)
            assert model.components_.size
            return model

        self.call = call
        self.warm_up()
