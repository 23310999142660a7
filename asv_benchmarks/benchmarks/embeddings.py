"""Real embeddings, made once by `python -m asv_benchmarks.benchmarks.embeddings`.

The sentences are glosses of WordNet 3.0 (Princeton University), from Debian's `wordnet-base`.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .common import require
from .data import TINY, Planted

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "arraypca")
SENTENCE_MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", ""),
    "e5": ("intfloat/e5-small-v2", "query: "),
}
NAMES = [*SENTENCE_MODELS, "gpt2"]
HINT = "Run `python -m asv_benchmarks.benchmarks.embeddings` first."
_QUERIES, _FITTED, _MOST_ENCODED = 1_000, 10_000, 50_000


class Split(NamedTuple):
    """No row is in two of these."""

    queries: np.ndarray
    fitted: np.ndarray
    encoded: np.ndarray


def missing(names):
    """Those of these data sets that have not been made."""
    return [] if TINY else [name for name in names if not (FOLDER / f"{name}.npy").exists()]


def load(name):
    if TINY:
        return Split(*np.split(Planted(10**6, 48).rows(), [20, 500]))
    require(not missing([name]), HINT)
    return Split(*np.split(np.load(FOLDER / f"{name}.npy"), [_QUERIES, _QUERIES + _FITTED]))


def _glosses():
    files = sorted(Path("/usr/share/wordnet").glob("data.*"))
    lines = (line for file in files for line in file.read_text().splitlines() if line[0] != " ")
    glosses = sorted({line.partition("|")[2].strip() for line in lines})
    order = np.random.default_rng(0).permutation(len(glosses))
    return [glosses[index] for index in order[: _QUERIES + _FITTED + _MOST_ENCODED]]


def _embed(name):
    if name == "gpt2":
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as file:
            return np.random.default_rng(0).permutation(file.get_tensor("wte.weight"))
    from sentence_transformers import SentenceTransformer

    model, prompt = SENTENCE_MODELS[name]
    return SentenceTransformer(model).encode(_glosses(), prompt=prompt, batch_size=64)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in reversed(NAMES):
        if not (FOLDER / f"{name}.npy").exists():
            np.save(FOLDER / f"{name}.npy", _embed(name))
