"""Fit GPT-2's 50,257 token embeddings, beside scikit-learn.

It needs `pip install huggingface_hub`, and downloads the model's 550 MB once.
"""

import time

import numpy as np
from huggingface_hub import hf_hub_download
from sklearn import decomposition

from arraypca import PCA, open_matrix

path = hf_hub_download("openai-community/gpt2", "model.safetensors")
X = open_matrix(path, key="wte.weight")[:]
exact = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64))[::-1]
print(f"{X.shape[0]:,} tokens of {X.shape[1]} dimensions")

for name, model in {"arraypca": PCA(128), "scikit-learn": decomposition.PCA(128)}.items():
    model.fit(X)  # warm up
    start = time.perf_counter()
    model.fit(X)
    seconds = time.perf_counter() - start
    error = np.abs(model.explained_variance_ / exact[:128] - 1).max()
    share = model.explained_variance_ratio_.sum()
    print(f"{name:<14}{seconds:.2f} s, worst error {error:.1e}, {share:.1%} of the variance kept")

for fraction in (0.5, 0.9):
    print(f"{fraction:.0%} of the variance takes {PCA(fraction).fit(X).n_components_} components")
