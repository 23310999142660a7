"""Files of format 1 open whole, for good.

Release a378f69 wrote every file in `format_1/`, and the results beside them. Never make them again:
they stand for the files that users hold.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_promise
from safetensors import safe_open
from safetensors.numpy import load_file

from arraypca import Compressor, load, save

FOLDER = Path(__file__).with_name("format_1")
FIRST = load_file(FOLDER / "results.safetensors")
MORE = load_file(FOLDER / "more-results.safetensors")
NAMES = sorted(path.stem for path in FOLDER.iterdir() if "results" not in path.stem)


def stored(name):
    return load(FOLDER / f"{name}.safetensors")


@pytest.mark.parametrize("name", ["pca", "incremental", "packed", "packed-cosine", "int8"])
def test_each_kind_of_model(name):
    model = stored(name)
    if isinstance(model, Compressor):
        assert_allclose(model.decode(FIRST[name]), FIRST[f"{name} decoded"], atol=1e-4)
        assert (model.encode(FIRST["rows"]) == FIRST[name]).mean() > 0.98
    else:
        assert_allclose(model.transform(FIRST["rows"]), FIRST[name], atol=1e-5)


@pytest.mark.parametrize("name", [name for name in NAMES if f"{name} decoded" in MORE])
def test_each_metric_and_type_of_code(name):
    model, codes, queries = stored(name), MORE[name], MORE["rows"][:4]
    assert_allclose(model.decode(codes), MORE[f"{name} decoded"], atol=1e-4)
    assert_allclose(model.search(queries, codes, 3)[0], MORE[f"{name} scores"], atol=1e-3)
    assert_allclose(model.encode_queries(queries), MORE[f"{name} queries"], rtol=2e-3, atol=1e-5)
    encoded = model.encode(MORE["rows"])
    assert encoded.dtype == codes.dtype
    assert np.isclose(encoded, codes, rtol=2e-3, atol=1e-5).mean() > 0.98


@pytest.mark.parametrize("name", [name for name in NAMES if f"{name} restored" in MORE])
def test_each_option_of_a_pca(name):
    model = stored(name)
    rows = pd.DataFrame(MORE["rows"]).add_prefix("é") if name == "pca-table" else MORE["rows"]
    close = {"rtol": 1e-10 if "float64" in name else 1e-5}
    close["atol"] = close["rtol"]
    scores = model.transform(rows)
    assert type(scores) is type(rows)
    assert_allclose(scores, MORE[name], **close)
    assert_allclose(model.inverse_transform(MORE[name]), MORE[f"{name} restored"], **close)
    if name != "pca-cut":
        assert_allclose(model.score_samples(rows), MORE[f"{name} likelihoods"], **close)
        assert_allclose(model.get_covariance(), MORE[f"{name} covariance"], **close)
        assert_allclose(model.explained_variance_, MORE[f"{name} variances"], **close)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stored_stream_carries_on(dtype):
    model = stored(f"incremental-whitened-{dtype}").partial_fit(MORE["rows"].astype(dtype))
    assert_promise(model, np.vstack([MORE["fitted"], MORE["rows"]]).astype(dtype))


def test_a_stored_stream_of_no_rows_carries_on():
    assert_promise(stored("incremental-empty").partial_fit(MORE["fitted"]), MORE["fitted"])


@pytest.mark.parametrize("name", NAMES)
def test_saving_again_keeps_every_entry_under_its_name(tmp_path, name):
    def entries(path):
        with safe_open(path, "np") as file:
            document = json.loads(file.metadata()["document"])
        return document.pop("values") | load_file(path) | document

    save(stored(name), tmp_path / "again")
    before, after = entries(FOLDER / f"{name}.safetensors"), entries(tmp_path / "again")
    assert before.keys() <= after.keys()
    for key, value in before.items():
        if name == "pca-cut" and key == "fine":
            value = value[:2]  # those of the components that were kept
        if key != "model.discarded":  # which is stored again from the noise
            assert_array_equal(after[key], value, err_msg=key, strict=True)
