"""Everyday calls beyond the headline workloads, each beside scikit-learn."""

from dataclasses import dataclass, field
from typing import Any

from sklearn import decomposition

import arraypca

from .common import _Benchmark, require
from .data import Planted, Wine
from .shapes import Bytes, Cells, LowRank, Text


@dataclass(frozen=True)
class Call:
    data: Any
    k: int | float | None
    target: float
    """The required speed-up over scikit-learn's default."""
    method: str = "fit"
    rows: int | None = None
    """How many a call is given, if not all."""
    options: dict = field(default_factory=dict)
    """Ours alone."""
    suits_eigh: bool = False
    """Whether scikit-learn's `covariance_eigh` is a rival, and not already its default."""


_TALL = Planted(60_000, 768)
_SPARSE_CELLS = Cells(50_000, 2_000, 0.1)
_TEXT = Text(50_000, 200_000)
CALLS = {
    "150 x 4": Call(Planted(150, 4, "float64"), 2, 1),
    "wine": Call(Wine(), None, 1),
    "5,000 x 50": Call(Planted(5_000, 50, "float64"), 10, 1),
    "every component": Call(_TALL, None, 1),
    "8-bit": Call(Bytes(60_000, 768), 50, 3),
    "full, nearly square": Call(Planted(4_096, 2_048), None, 1, options={"svd_solver": "full"}),
    "cells": Call(Cells(50_000, 2_000, 0.1, dense=True), 50, 1, suits_eigh=True),
    "cells, CSR": Call(_SPARSE_CELLS, 50, 3, suits_eigh=True),
    "all the genes": Call(Cells(50_000, 20_000, 0.055), 50, 3),
    "text": Call(_TEXT, 20, 1.5),
    "rank 10, k=10": Call(LowRank(20_000, 4_000), 10, 1),
    "rank 10, 95%": Call(LowRank(20_000, 4_000), 0.95, 1, suits_eigh=True),
    "transform 1": Call(_TALL, 128, 3, "transform", 1),
    "transform 32": Call(_TALL, 128, 1.5, "transform", 32),
    "transform 1,000": Call(_TALL, 128, 1, "transform", 1_000),
    "transform CSR": Call(_SPARSE_CELLS, 50, 1.2, "transform"),
    "transform text": Call(_TEXT, 20, 1.2, "transform"),
    "inverse 1": Call(_TALL, 128, 2, "inverse_transform", 1),
    "inverse 60,000": Call(_TALL, 128, 1, "inverse_transform"),
    "online": Call(Planted(6_400, 384), 16, 0.5, "online", 64),
    "online, float64": Call(Planted(6_400, 384, "float64"), 16, 0.5, "online", 64),
    "wide stream": Call(Planted(3_000, 4_096), 16, 1, "stream", 200),
}


class Calls(_Benchmark):
    param_names = ("call", "peer")
    params = (list(CALLS), ["arraypca", "sklearn", "sklearn-eigh"])
    process_by = "peer"

    def setup(self, call, peer):
        job = CALLS[call]
        require(peer != "sklearn-eigh" or job.suits_eigh, "its default is the one to beat")
        require((call, peer) != ("rank 10, 95%", "sklearn"), "its default is a slow, full SVD")
        module = arraypca if peer == "arraypca" else decomposition
        options = {"arraypca": job.options, "sklearn-eigh": {"svd_solver": "covariance_eigh"}}
        X = self.use(job.data)
        k = self.count(job.k, X)
        if job.method in ("online", "stream"):
            self.stream(lambda: module.IncrementalPCA(k), X, job.rows, job.method == "online")
            return
        self.call = lambda: module.PCA(k, random_state=0, **options.get(peer, {})).fit(X)
        self.warm_up()
        if job.method == "transform":
            self.transform(X[: job.rows])
        if job.method == "inverse_transform":
            self.inverse_transform(self.first.transform(X[: job.rows]))
