"""An index of 250,000 real rows, by cosine, beside the fastest libraries of compressed search."""

import statistics
import time
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import arraypca

from . import embeddings
from .common import require, unit
from .compression import normalised
from .data import TINY

_LISTS, _FITTED, _QUERIES = 256, 40_000, 900
_PACKAGES = {"fastscan": "faiss", "ivf-fastscan": "faiss", "flat": "faiss"}


def ours(sample, parts, bits):
    n_bytes = int(sample.shape[1] * bits / 8)
    index = arraypca.Index(arraypca.Compressor(n_bytes=n_bytes).fit(sample))
    for part in parts:
        index.add(part)
    return lambda queries, probe: index.search(queries, 10, probe=probe)[1]


def faiss_of(recipe):
    def build(sample, parts, bits):
        faiss = import_module("faiss")
        name = recipe.format(lists=4 if TINY else _LISTS, bits=bits if bits > 1 else "")
        index = faiss.index_factory(sample.shape[1], name, faiss.METRIC_INNER_PRODUCT)
        index.train(sample)
        for part in parts:
            index.add(part)

        def search(queries, probe):
            if lists := faiss.try_extract_index_ivf(index):
                lists.nprobe = max(int(probe * lists.nlist), 1)
            return index.search(queries, 10)[1]

        return search

    return build


def turbovec(sample, parts, bits):
    index = import_module("turbovec").TurboQuantIndex(sample.shape[1], bits)
    index.calibrate(sample)  # which is a random one, as the rows are stored in random order
    for part in parts:
        index.add(part)
    return lambda queries, probe: index.search(queries, 10)[1]


def rabitqlib(sample, parts, bits):
    index = import_module("rabitqlib").IvfIndex(
        sample.shape[1], _LISTS, nbits=bits, metric="ip", seed=0
    )
    index.train(sample)
    for part in parts:
        index.add(part)
    return lambda queries, probe: index.search(queries, 10, int(probe * _LISTS))[0]


PEERS = {
    "arraypca": ours,
    "fastscan": faiss_of("RR,RaBitQfs{bits}"),
    "turbovec": turbovec,
    "ivf-fastscan": faiss_of("RR,IVF{lists},RaBitQfs{bits}"),
    "rabitqlib": rabitqlib,
    "flat": faiss_of("Flat"),
}

# Our sizes lie on either side of each recall of turbovec's, so that our time there can be read off.
_BITS = {"arraypca": [1, 1.5, 2, 3, 4], "fastscan": [1, 2, 4], "turbovec": [2, 4]}


def parts_of(data):
    """The unit rows. For ten times as many, each later part blends every row with another."""
    name, _, times = data.partition(" x")
    rows = normalised(embeddings.rows(name)[20 if TINY else _QUERIES :])
    yield rows
    for shift in range(1, int(times or 1)):
        yield normalised(rows + np.roll(rows, shift, axis=0))


@cache
def queries_and_truth(data):
    queries = normalised(embeddings.rows(data.partition(" x")[0])[: 20 if TINY else _QUERIES])
    scores, rows, start = [], [], 0
    for part in (piece for whole in parts_of(data) for piece in np.array_split(whole, 8)):
        products = queries @ part.T
        best = np.argpartition(products, -10)[:, -10:]
        scores.append(np.take_along_axis(products, best, 1))
        rows.append(best + start)
        start += len(part)
    return queries, np.take_along_axis(np.hstack(rows), np.argsort(np.hstack(scores))[:, -10:], 1)


@lru_cache(1)
def built(data, bits, peer):
    return PEERS[peer](next(parts_of(data))[:_FITTED], parts_of(data), bits)


class Search:
    """`bits` are for each dimension, and `probe` is the share of 256 lists that is scanned."""

    param_names = ("data", "bits", "peer", "probe")
    params = (
        [*embeddings.TABLES, "multilingual x10"],
        _BITS["arraypca"],
        list(PEERS),
        [1.0, 0.25, 0.125, 0.03125],
    )
    process_by = "peer"
    timeout = 1200

    def setup(self, data, bits, peer, probe):
        require(find_spec(_PACKAGES.get(peer, peer)), "it is not installed")
        require(not TINY or (data == "xlmr" and bits == 2 and peer != "rabitqlib"), "one is enough")
        require(
            probe == 1 or (bits == 2 and peer in ("arraypca", "ivf-fastscan", "rabitqlib")),
            "no curve",
        )
        require(bits in _BITS.get(peer, [2]), "no such code")
        tenfold = bits == 2 and peer in ("arraypca", "turbovec") and probe == 1
        require(" x" not in data or tenfold, "one size is enough")
        (self.queries, self.true), self.probe = queries_and_truth(data), probe
        self.search = built(data, bits, peer)
        self.found = self.search(self.queries, probe)

    @unit("1 - recall@10")
    def track_missed(self, *params):
        return 1 - float(np.mean((self.found[:, :, None] == self.true[:, None]).any(axis=2)))

    @unit("seconds")
    def track_search_1(self, *params):
        return self.seconds(1, 101)

    @unit("seconds")
    def track_search_8(self, *params):
        return self.seconds(8, 21)

    @unit("seconds")
    def track_search_300(self, *params):
        return self.seconds(300, 3)

    def seconds(self, count, calls):
        """The median, over calls that each have other queries."""
        times = []
        for call in range(1 if TINY else calls):
            queries, start = self.queries[call * count : (call + 1) * count], time.perf_counter()
            self.search(queries, self.probe)
            times.append(time.perf_counter() - start)
        return statistics.median(times)
