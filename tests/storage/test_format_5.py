"""Files of format 5 open whole, for good.

Never make the files in `format_5/` again: they stand for the files that users hold. Each is a
standardized PCA of `COUNTS` with two components. The first was fitted on their logarithms.
"""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from arraypca import PCA, load

FOLDER = Path(__file__).with_name("format_5")
COUNTS = np.arange(48).reshape(12, 4) ** 3 % 101


def test_a_logged_model_takes_and_gives_raw_rows():
    model = load(FOLDER / "pca-log.safetensors")
    plain = PCA(2, standardize=True).fit(np.log1p(COUNTS))
    scores = plain.transform(np.log1p(COUNTS))
    assert model.log_ is True
    assert not hasattr(model, "transposed_")
    assert_allclose(model.transform(COUNTS), scores, atol=1e-9)
    assert_allclose(model.inverse_transform(scores), np.expm1(plain.inverse_transform(scores)))


def test_a_transposed_model_remembers_how_its_table_was_read():
    model = load(FOLDER / "pca-transposed.safetensors")
    assert model.transposed_ is True
    assert model.excluded_ == ["length", "gène"]
    assert not hasattr(model, "log_")
    scores = PCA(2, standardize=True).fit_transform(COUNTS)
    assert_allclose(model.transform(COUNTS), scores, atol=1e-9)
