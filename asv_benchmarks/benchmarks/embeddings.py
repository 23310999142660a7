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
TABLES = {  # of token embeddings: 250,002 x 768 and 250,037 x 384
    "xlmr": "FacebookAI/xlm-roberta-base",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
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


def rows(name):
    if TINY:
        return Planted(10**6, 48).rows()
    require(not missing([name]), HINT)
    return np.load(FOLDER / f"{name}.npy", mmap_mode="r")


def load(name):
    return Split(
        *np.split(np.array(rows(name)), [20, 500] if TINY else [_QUERIES, _QUERIES + _FITTED])
    )


def _glosses():
    if not (files := sorted(Path("/usr/share/wordnet").glob("data.*"))):
        raise SystemExit("The glosses need WordNet in /usr/share/wordnet: Debian's wordnet-base.")
    lines = (line for file in files for line in file.read_text().splitlines() if line[0] != " ")
    glosses = sorted({line.partition("|")[2].strip() for line in lines})
    order = np.random.default_rng(0).permutation(len(glosses))
    return [glosses[index] for index in order[: _QUERIES + _FITTED + _MOST_ENCODED]]


def _embed(name):
    if name not in SENTENCE_MODELS:
        from huggingface_hub import hf_hub_download
        from safetensors import safe_open

        path = hf_hub_download(TABLES.get(name, "openai-community/gpt2"), "model.safetensors")
        with safe_open(path, "np") as file:
            (key,) = (
                key
                for key in file.offset_keys()
                if key.endswith(("wte.weight", "word_embeddings.weight"))
            )
            return np.random.default_rng(0).permutation(file.get_tensor(key))
    from sentence_transformers import SentenceTransformer

    model, prompt = SENTENCE_MODELS[name]
    return SentenceTransformer(model).encode(_glosses(), prompt=prompt, batch_size=64)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in [*TABLES, *reversed(NAMES)]:
        if not (FOLDER / f"{name}.npy").exists():
            np.save(FOLDER / f"{name}.npy", _embed(name))
