"""Rows on which rounded values go wrong most easily."""

import numpy as np
from oracle import planted as with_variances

from arraypca._reference import planted


def hard_rows(kind, n=40_000, p=96, seed=0):
    rng, rows = np.random.default_rng(seed), planted(n, p, seed=seed)
    noise, direction = rng.standard_normal((n, p)), rng.choice([-1, 1], p)

    def with_outliers(count, columns):
        """A few rows hold the first variance, though no cell of theirs rules its column."""
        noise[:count, :columns] += (2 * n / count / columns) ** 0.5 * direction[:columns]
        return noise

    made = {
        "plain": lambda: rows,
        "repeated": lambda: np.tile(rows[:128], (n // 128, 1)),
        "binary": lambda: (noise + rows > 0) * 0.3,
        "counts": lambda: rng.poisson(np.exp(2 * rows)),
        "mostly zeros": lambda: rows * (rng.random((n, p)) < 0.01),
        "heavy cells": lambda: rows * rng.standard_t(2.5, (n, p)),
        "heavy rows": lambda: rows * rng.standard_t(2.5, (n, 1)),
        "one outlying row": lambda: with_outliers(1, p),
        "twenty outlying rows": lambda: with_outliers(20, 20),
        "one huge value": lambda: rows + 1e7 * (np.arange(n * p).reshape(n, p) == 777 * p + 5),
        "whitened": lambda: with_variances(n, p, np.ones(p), seed),
        "mixed units": lambda: rows * np.geomspace(1e6, 1e-6, p),
        "sorted": lambda: rows * np.geomspace(1e-6, 1, n)[:, None],
        "constant and rare": lambda: np.column_stack([rows, np.ones(n), np.arange(n) == 5]),
        **{
            f"columns equal to {gap}": lambda gap=gap: noise[:, :1] + gap * rows
            for gap in (3, 1, 0.1, 1e-3)
        },
    }
    return list(made) if kind is None else made[kind]().astype("f4")
