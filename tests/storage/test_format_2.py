"""Files of format 2 open whole, for good.

Never make those in `format_2/` again: they stand for the files that users hold. Each index was
given all the rows, and then lost the first five.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file

from arraypca import Compressor, load, save

FOLDER = Path(__file__).with_name("format_2")
RESULTS = load_file(FOLDER / "results.safetensors")
ROWS, COUNTS = RESULTS["rows"], np.arange(326)
IDS = {
    "index-counted": COUNTS,
    "index-integers": COUNTS * 2**40 - 7,
    "index-text": np.array([f"é{row:03}" for row in COUNTS], object),
    "index-layers": COUNTS[::-1],
}


@pytest.mark.parametrize("name", IDS)
def test_an_index_answers_and_carries_on(name):
    index, ids = load(FOLDER / f"{name}.safetensors"), IDS[name]
    assert_array_equal(index.ids, ids[5:])
    scores, found = index.search(RESULTS["queries"], 5)
    assert_allclose(scores, RESULTS[f"{name} scores"], rtol=1e-4)
    assert_array_equal(found, ids[RESULTS[f"{name} rows"]])
    assert index.search(ROWS[9], 1, rerank=ROWS, allowed=ids[9])[1] == ids[9]
    index.add(ROWS[0], None if name == "index-counted" else ids[0])
    assert index.ids[-1] == (326 if name == "index-counted" else ids[0])


def test_codes_in_layers():
    model = load(FOLDER / "layers.safetensors")
    assert_allclose(model.decode(RESULTS["layers"]), RESULTS["layers decoded"], atol=1e-6)
    assert_allclose(model.decode(model.encode(ROWS[:20])), RESULTS["layers decoded"], atol=1e-3)


def test_a_file_has_the_oldest_version_that_holds_it(tmp_path):
    for n_bytes, version in ((8, "1"), (30, "2")):
        save(Compressor(n_bytes=n_bytes).fit(ROWS), tmp_path / "model")
        with safe_open(tmp_path / "model", "np") as file:
            assert file.metadata()["arraypca"] == version
