"""What a live service asks of an index: filters, reranking and replacing, one call at a time."""

import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from copy import copy
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import arraypca

from . import embeddings
from .common import require, unit
from .compression import normalised
from .data import TINY

_QUERIES = 3 if TINY else 41
_COPIES = 1 if TINY else 4  # of the real rows, each later one blended with other rows
_SHARES = {"0.1%": 0.001, "5%": 0.05, "50%": 0.5}
_FOR_TURBOVEC = ["no filter", *(f"allowed {share}" for share in _SHARES)]
CALLS = [
    *_FOR_TURBOVEC,
    *(f"where {share}" for share in _SHARES),
    "beside allowed 50%",
    "rerank function",
    "rerank parquet",
    "replace",
]


class Corpus:
    """A million rows of 768 at 2 bits, with a rank for each by which any share can be picked."""

    def __init__(self):
        self.queries, real = np.split(normalised(embeddings.rows("xlmr")), [_QUERIES])
        blends = [normalised(real + np.roll(real, shift, axis=0)) for shift in range(1, _COPIES)]
        self.rows = np.concatenate([real, *blends])
        self.order = np.random.default_rng(0).permutation(len(self.rows))
        self.ids = np.array([f"doc-{row}" for row in range(len(self.rows))], object)

    def picked(self, share):
        """List a random share of the rows, in random order."""
        return self.order[: max(int(_SHARES[share] * len(self.rows)), 1)]

    def tags(self, rows):
        """Give these rows a tag for each share, which is "yes" for those that it picks."""
        return {
            share: np.where(np.isin(rows, self.picked(share)), "yes", "no") for share in _SHARES
        }


corpus = cache(Corpus)


@cache
def our_index():
    rows = corpus().rows
    index = arraypca.Index(arraypca.Compressor(n_bytes=rows.shape[1] // 4).fit(rows[:40_000]))
    index.add(rows, corpus().ids, tags=corpus().tags(np.arange(len(rows))))
    return index


@cache
def turbovec_index():
    rows = corpus().rows
    index = import_module("turbovec").IdMapIndex(rows.shape[1], 2)
    index.calibrate(rows[:40_000])
    index.add_with_ids(rows, np.arange(len(rows), dtype=np.uint64))
    return index


class Serving:
    """Our ids are strings, and turbovec's are integers, as it takes no others."""

    param_names = ("call", "peer")
    params = (CALLS, ["arraypca", "turbovec"])
    process_by = "peer"
    timeout = 600

    def setup(self, call, peer):
        self.afterwards = ExitStack()
        require(peer == "arraypca" or (call in _FOR_TURBOVEC and find_spec(peer)), "no such call")
        self.call = self.ours(call) if peer == "arraypca" else self.turbovec(call)
        self.call(corpus().queries[:1])

    def teardown(self, *params):
        self.afterwards.close()

    @unit("seconds")
    def track_seconds(self, call, peer):
        """The median, over calls that each have another query."""
        times = []
        for query in corpus().queries[: 3 if call == "rerank parquet" else None, None]:
            start = time.perf_counter()
            self.call(query)
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def turbovec(self, call):
        kind, share = call.split()
        allowed = corpus().picked(share).astype(np.uint64) if kind == "allowed" else None
        return partial(turbovec_index().search, k=10, allowlist=allowed)

    def ours(self, call):
        data, search = corpus(), partial(our_index().search, k=10)
        match call.split():
            case ["allowed", share]:
                return partial(search, allowed=data.ids[data.picked(share)].tolist())
            case ["where", share]:
                return partial(search, where={share: "yes"})
            case ["beside", "allowed", share]:
                self.keep_calling(self.ours(f"allowed {share}"))
            case ["rerank", "function"]:
                return partial(search, rerank=lambda ids: data.rows[[int(i[4:]) for i in ids]])
            case ["rerank", "parquet"]:
                folder = self.afterwards.enter_context(tempfile.TemporaryDirectory())
                path = Path(folder, "rows.parquet")
                pd.DataFrame({"id": data.ids, "v": list(data.rows)}).to_parquet(path)
                return partial(search, rerank=arraypca.open_matrix(path, id_column="id"))
            case ["replace"]:
                tags = data.tags([0])
                return partial(copy(our_index()).add, ids=data.ids[:1], tags=tags, replace=True)
        return search

    def keep_calling(self, search):
        """Have another thread search again and again, until the case is over."""
        done = threading.Event()

        def repeat():
            while not done.is_set():
                search(corpus().queries[:1])

        neighbour = threading.Thread(target=repeat)
        neighbour.start()
        self.afterwards.callback(neighbour.join)
        self.afterwards.callback(done.set)
