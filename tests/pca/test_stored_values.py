"""The stored values are the data: none is rounded before it is shifted, or taken for rounding."""

import datetime
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import SOLVERS, cloud, exact, host
from scipy import sparse

from arraypca import PCA, Compressor, IncrementalPCA, open_matrix

da, pl, pa = map(pytest.importorskip, ["dask.array", "polars", "pyarrow"])

SMALL = np.rint(cloud(300, 5) * 20).astype("i8")
SMALL[:, 4] = 77
NOW = 1_800_000_000_000_000_001
TIMES = SMALL + np.array([NOW, -NOW, 0, NOW, NOW])


def assert_as_without_the_offset(model, X, small=SMALL, tolerance=1e-8):
    plain = PCA(3, whiten=model.whiten, standardize=model.standardize).fit(small.astype("f8"))
    assert_allclose(host(model.explained_variance_), plain.explained_variance_, rtol=tolerance)
    assert_allclose(host(model.scale_), plain.scale_, rtol=tolerance)
    scores = model.transform(X)
    scores = scores.compute() if hasattr(scores, "compute") else host(scores)
    assert_allclose(scores, plain.transform(small), atol=100 * tolerance)
    assert model.score(X) == pytest.approx(plain.score(small), rel=100 * tolerance)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{}, {"standardize": True, "whiten": True}])
def test_integers_beyond_the_floats_digits(backend, solver, options):
    X = backend(TIMES) if backend.has_double else backend.asarray((SMALL + 2**30).astype("i4"))
    model = PCA(3, svd_solver=solver, **options).fit(X)
    assert_as_without_the_offset(model, X, tolerance=1e-8 if backend.has_double else 1e-4)


def mixed():
    return {f"x{j}": column * 1.0 if j == 2 else column for j, column in enumerate(TIMES.T)}


def in_files(folder):
    pd.DataFrame(mixed()).to_parquet(folder / "a.parquet")
    return open_matrix(folder)


CONTAINERS = {
    "unsigned": lambda _: SMALL.astype("u8") + np.uint64(2**64 - 1000),
    "big-endian": lambda _: TIMES.astype(">i8"),
    "sparse": lambda _: sparse.csr_array(TIMES),
    "dask": lambda _: da.from_array(TIMES, 70),
    "pandas": lambda _: pd.DataFrame(mixed()),
    "nullable": lambda _: pd.DataFrame(mixed()).convert_dtypes(),
    "polars": lambda _: pl.DataFrame(mixed()),
    "arrow": lambda _: pa.table(mixed()),
    "lists": lambda _: pd.DataFrame(mixed()).astype(object).to_numpy().tolist(),
    "objects": lambda _: TIMES.astype(object),
    "parquet": in_files,
}


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("device", [None, "cuda"])
@pytest.mark.usefixtures("gpu")
def test_nanoseconds_in_every_container(tmp_path, name, kind, device):
    X = CONTAINERS[name](tmp_path)
    with da.core.config.set(scheduler="synchronous"):
        assert_as_without_the_offset(kind(3, standardize=True, device=device).fit(X), X)


@pytest.mark.parametrize(
    "convert", [list, partial(np.array, dtype=object), partial(pd.DataFrame, dtype=object)]
)
def test_python_integers_where_a_long_double_is_a_float64(monkeypatch, convert):
    monkeypatch.setattr(np, "longdouble", np.float64)  # as on Windows and on ARM Macs
    rows = (SMALL + NOW).tolist()
    X = convert(rows)
    assert_as_without_the_offset(PCA(3).fit(X), X)
    rows[0][0] = 0.5
    with pytest.raises(ValueError, match=r"^X mixes floats with integers above 2..53"):
        PCA(3).fit(convert(rows))


def test_nanoseconds_in_small_batches():
    model = IncrementalPCA(3, whiten=True)
    for batch in np.array_split(TIMES, 70):
        model.partial_fit(batch)
    assert_as_without_the_offset(model, TIMES)


def test_integers_across_their_whole_range():
    X = np.random.default_rng(0).integers(2**62 - 2**63, 2**63, (200, 3))
    assert_allclose(PCA().fit(X).explained_variance_, exact(X)[0], rtol=1e-8)


@pytest.mark.parametrize("kind", [PCA, IncrementalPCA])
@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"standardize": True, "whiten": True}])
@pytest.mark.parametrize(
    ("dtype", "start"), [("f2", 2018), ("f2", -1030), (ml_dtypes.bfloat16, 200)]
)
@pytest.mark.parametrize(
    "steps", [[0, 1, 2, 3, 4, 5], [0, 1, 2], [0] * 99 + [2], [1] * 48 + [0, 2]]
)
def test_16_bit_values_that_vary_are_as_in_float64(kind, options, dtype, start, steps):
    X = np.column_stack([start + np.resize(steps, 600), cloud(600, 2)]).astype(dtype)
    found, expected = (kind(**options).fit(rows) for rows in (X, X.astype("f8")))
    assert_allclose(found.scale_, expected.scale_, rtol=1e-4)
    assert_allclose(found.transform(X), expected.transform(X), atol=1e-3)
    assert found.score(X) == pytest.approx(expected.score(X), rel=1e-4)


@pytest.mark.parametrize("pair", [(100, 100.06), (-2047, -2048), (2048, 2050)])
@pytest.mark.parametrize("every", [2, 7, 500])
def test_a_16_bit_column_of_two_neighbouring_values_is_constant(pair, every):
    X = np.column_stack([np.where(np.arange(600) % every, *pair), cloud(600, 2)]).astype("f2")
    assert len(set(X[:, 0])) == 2
    assert PCA(standardize=True).fit(X).scale_[0] == 1
    assert PCA().fit(X).score(X) == pytest.approx(PCA().fit(X.astype("f8")).score(X), rel=1e-3)


DAYS = pd.date_range("2020", periods=300)


@pytest.mark.parametrize(
    "times",
    [DAYS, DAYS.tz_localize("UTC"), DAYS.date, DAYS - DAYS[0], [datetime.time(1)] * 300],
    ids=["datetime", "zoned", "date", "duration", "time"],
)
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.table, pa.record_batch])
@pytest.mark.parametrize("others", [0, 3])
def test_dates_are_refused_by_name(library, times, others):
    table = library(pd.DataFrame(cloud(300, 3)[:, :others]).add_prefix("x").assign(day=times))
    with pytest.raises(ValueError, match="Column 'day' of X holds"):
        PCA(1).fit(table)


def test_a_query_is_refused():
    with pytest.raises(TypeError, match="X is a lazy"):
        PCA(1).fit(pl.DataFrame(mixed()).lazy())


def test_a_compressor_does_not_round_times_away():
    with pytest.raises(ValueError, match="Subtract the first row"):
        Compressor(2, metric="l2").fit(TIMES)


def test_dates_among_objects_are_refused():
    with pytest.raises(ValueError, match="dates or times"):
        PCA(1).fit([[1.5, np.datetime64("2020")], [2.5, np.datetime64("2021")]])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("first", [[1.0, 2, 4], [1, 2, 4], [True, False, True]])
@pytest.mark.parametrize("second", [[1.0, None, 3], [1, None, 3], [True, None, False]])
def test_a_hole_in_a_table_is_named(library, first, second):
    with pytest.raises(ValueError, match=r"NaN at row 1, column 1 \('b'\)"):
        PCA(1).fit(library({"a": first, "b": second}))


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "int64[pyarrow]"])
def test_a_hole_in_a_nullable_column_is_named(dtype):
    table = pd.DataFrame({"a": [1, 0, 1], "b": [1, None, 0]}, dtype=dtype)
    with pytest.raises(ValueError, match=r"NaN at row 1, column 1 \('b'\)"):
        PCA(1).fit(table)


def test_a_hole_in_a_file_is_named(tmp_path):
    pl.DataFrame({"a": [1.0, 2, 4], "b": [1.0, np.inf, 3]}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"infinity at row 1 of .*, column 1 \('b'\)"):
        PCA(1).fit(open_matrix(tmp_path))
