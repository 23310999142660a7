"""Fit GPT-2's 50,257 token embeddings beside scikit-learn, on the CPU or with CuPy on a GPU.

It needs `pip install huggingface_hub`, and downloads the model's 550 MB once.
"""

import argparse
import time

import numpy as np
from sklearn import decomposition

from arraypca import PCA, open_matrix

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu", action="store_true", help="also fit the rows as a CuPy array")
parser.add_argument("--model", help="a copy of GPT-2's model.safetensors, to download nothing")
options = parser.parse_args()

if options.model is None:
    from huggingface_hub import hf_hub_download

    options.model = hf_hub_download("openai-community/gpt2", "model.safetensors")
X = open_matrix(options.model, key="wte.weight")[:]
exact = np.linalg.eigvalsh(np.cov(X.T, dtype=np.float64))[::-1]
print(f"{X.shape[0]:,} tokens of {X.shape[1]} dimensions")

rows = X
fits = {"scikit-learn": (decomposition.PCA(128), X), "arraypca": (PCA(128), X)}
if options.gpu:
    import cupy

    rows = cupy.asarray(X)
    fits["arraypca, CuPy"] = PCA(128), rows

for name, (model, data) in fits.items():
    model.fit(data)  # warm up
    start = time.perf_counter()
    variances = np.array(model.fit(data).explained_variance_.tolist())  # which waits for a GPU
    milliseconds = 1000 * (time.perf_counter() - start)
    error = np.abs(variances / exact[:128] - 1).max()
    share = variances.sum() / exact.sum()
    print(f"{name:<16}{milliseconds:6.1f} ms, worst error {error:.1e}, {share:.1%} of the variance")

for fraction in (0.5, 0.9):
    count = PCA(fraction).fit(rows).n_components_
    print(f"{fraction:.0%} of the variance takes {count} components")
