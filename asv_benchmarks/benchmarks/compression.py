"""Recall@10 on real embeddings at equal bytes, beside faiss. The fit never sees an encoded row."""

from importlib.util import find_spec

import numpy as np

import arraypca

from . import embeddings
from .common import require, unit
from .data import TINY
from .reference import best_time


def normalised(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Ours:
    def __init__(self, metric, **size):
        self.compressor = arraypca.Compressor(**size, metric=metric)

    def fit(self, rows):
        self.compressor.fit(rows)

    def encode(self, rows):
        self.codes = self.compressor.encode(rows)

    def search(self, queries):
        return self.compressor.search(queries, self.codes, 10)[1]


class Faiss:
    """For cosine it gets unit rows, and is searched by L2, which serves its codes best."""

    def __init__(self, metric, recipe, n_features, n_bytes):
        require(find_spec("faiss"), "faiss is not installed")
        import faiss

        kind = faiss.METRIC_INNER_PRODUCT if metric == "ip" else faiss.METRIC_L2
        self.prepare = normalised if metric == "cosine" else np.asarray
        # With a threshold of 1 it trains over ten times as fast. PQ keeps the default at 12x,
        # where fit times are compared.
        as_shipped = recipe == "pq" and 3 * n_bytes == n_features
        faiss.cvar.distance_compute_blas_threshold = 128_000 if as_shipped else 1
        if recipe == "rabitq":
            # As many bits as all the components can have, or else fewer components.
            bits = max(8 * (n_bytes - 8) // n_features, 1)
            kept = min(8 * (n_bytes - (8 if bits == 1 else 20)) // bits, n_features) // 8 * 8
            require(kept > 0, "too few bytes")
            name = f"PCAR{kept},RaBitQ{bits if bits > 1 else ''}"
        else:
            name = f"OPQ{n_bytes}," * (recipe == "opq") + f"PQ{n_bytes}np"
        self.index = faiss.index_factory(n_features, name, kind)
        assert self.index.sa_code_size() <= n_bytes, name

    def fit(self, rows):
        self.index.train(self.prepare(rows))

    def encode(self, rows):
        self.index.reset()
        self.index.add(self.prepare(rows))

    def search(self, queries):
        return self.index.search(self.prepare(queries), 10)[1]


class Compression:
    """Sizes are ratios to float32. A fit by faiss takes minutes, so the set-up times it."""

    param_names = ("data", "case", "peer")
    params = (
        embeddings.NAMES,
        ["cosine 12x", "cosine 24x", "cosine 48x", "cosine 96x", "ip 24x", "l2 24x"],
        ["arraypca", "arraypca-int8", "pq", "rabitq", "opq"],
    )
    process_by = "peer"
    timeout = 3600

    def setup(self, data, case, peer):
        self.metric, ratio = case.split()
        self.split = embeddings.load(data)
        require(not TINY or (data == "e5" and ratio == "12x" and peer != "opq"), "one is enough")
        contested = self.metric == "cosine" and ratio != "96x"
        require(contested or peer not in ("opq", "rabitq"), "PQ stands for faiss here")
        p = self.split.fitted.shape[1]
        n_bytes = 4 * p // int(ratio[:-1])
        if peer.startswith("arraypca"):
            size = (
                {"n_components": n_bytes, "dtype": "int8"}
                if "int8" in peer
                else {"n_bytes": n_bytes}
            )
            self.coder = Ours(self.metric, **size)
        else:
            self.coder = Faiss(self.metric, peer, p, n_bytes)
        self.fit_seconds = _seconds(self.coder.fit, self.split.fitted)
        if peer == "arraypca":
            self.coder.encode(self.split.encoded)  # which may compile its loops
        self.encode_seconds = _seconds(self.coder.encode, self.split.encoded)

    @unit("1 - recall@10")
    def track_missed(self, *params):
        found = self.coder.search(self.split.queries)
        return 1 - float(np.mean((found[:, :, None] == self.true[:, None]).any(axis=2)))

    @unit("seconds")
    def track_fit(self, *params):
        return self.fit_seconds

    @unit("seconds per million rows")
    def track_encode(self, *params):
        return self.per_million(self.encode_seconds)

    def per_million(self, seconds):
        return seconds * 1e6 / len(self.split.encoded)

    @property
    def true(self):
        queries, rows = self.split.queries, self.split.encoded
        scores = queries @ (normalised(rows) if self.metric == "cosine" else rows).T
        scores -= (self.metric == "l2") * np.square(rows).sum(axis=1) / 2
        return np.argpartition(-scores, 10)[:, :10]


def _seconds(function, argument):
    return best_time(lambda: function(argument), 0 if TINY else 1)[1]
