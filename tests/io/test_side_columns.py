"""Columns that are read beside a matrix, in each format that can have them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from arraypca._io.matrix import open_matrix, open_with_side_columns

X = np.random.default_rng(0).standard_normal((6, 3)).round(4)
MATRIX = pd.DataFrame(X, columns=["a", "b", "c"])
FULL = {"code": ["007", "12", "NA", "7", "é", "12"], "year": [2020, -1, 7, 2020, 0, 5]}
HOLED = pd.DataFrame(
    {
        "code": ["007", None, "NA", "7", "é", "12"],
        "year": pd.array([2020, None, 7, 2020, 0, 5], "Int64"),
        "dose": [0.5, None, 2, 1.1, 3, 4],
    }
)


def save_table(path, others):
    table = MATRIX.join(others)
    if path.suffix == ".h5ad":
        anndata = pytest.importorskip("anndata")
        obs = others.astype({"code": "category"}).rename(index=str)
        obs.index = obs.index.astype(object)
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.AnnData(X, obs).write_h5ad(path)
    elif path.suffix == ".xlsx":
        pytest.importorskip("openpyxl")
        pytest.importorskip("fastexcel")
        table.to_excel(path, index=False)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    elif path.suffix == ".arrow":
        table.to_feather(path)
    elif path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False)


def save_arrays(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, X=X, **arrays)
    elif path.suffix == ".h5":
        with pytest.importorskip("h5py").File(path, "w") as file:
            file.update(X=X, **arrays)
    else:
        group = pytest.importorskip("zarr").open_group(path, mode="w")
        group["X"] = X
        group["year"] = np.array(arrays["year"])
        group.create_array("code", shape=(6,), dtype=str)[:] = arrays["code"]


def opened(paths, *names, **options):
    return open_with_side_columns(paths, dict.fromkeys(names, "tags"), **options)


def written(folder, *texts):
    """Write a CSV file for each text, whose words are the cells of its column t."""
    paths = [folder / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        MATRIX[:3].assign(t=text.split(" ")).to_csv(path, index=False)
    return paths


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet", "arrow", "h5ad"])
def test_a_table_gives_text_integers_and_floats_with_their_blanks(tmp_path, suffix):
    save_table(path := tmp_path / f"a.{suffix}", HOLED)
    rows = opened([path, path], *HOLED)
    assert_array_equal(rows[:6], X)
    assert rows.left_out == []
    for name, kind in {"code": "O", "year": "i", "dose": "f"}.items():
        column = rows.side_column(name)
        assert column.values.dtype.kind == kind
        assert np.flatnonzero(column.is_blank).tolist() == [1, 7]
        assert column.values[~column.is_blank].tolist() == 2 * HOLED[name].dropna().tolist()


@pytest.mark.parametrize("suffix", ["npz", "h5", "zarr"])
def test_a_file_of_arrays_gives_its_flat_ones(tmp_path, suffix):
    save_arrays(path := tmp_path / f"a.{suffix}", FULL)
    rows = opened(path, *FULL)
    assert (rows.key, rows.left_out) == ("X", [])
    assert {name: rows.side_column(name).values.tolist() for name in FULL} == FULL


def test_times_in_nanoseconds_are_text_as_other_times_are(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, at=np.arange(6).astype("M8[ns]"))
    assert open_matrix(tmp_path / "a.npz", id_column="at").ids.tolist() == list("012345")


def test_a_column_must_have_one_value_for_each_row(tmp_path):
    arrays = {"X": X, "good": np.arange(6), "short": np.arange(5), "wide": np.ones((6, 2))}
    save_file(arrays, tmp_path / "a.safetensors")
    rows = opened(tmp_path / "a.safetensors", "good", "short", "wide")
    assert_array_equal(rows.side_column("good").values, range(6))
    with pytest.raises(ValueError, match="5 tags in 'short' for 6 rows"):
        rows.side_column("short")
    with pytest.raises(ValueError, match=r"row 0 of .* has \[1.0, 1.0\] in 'wide'"):
        rows.side_column("wide")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1 2 3", "4 NA 6"], [1, 2, 3, 4, None, 6]),
        (["1 2 3", "4 007 NA"], ["1", "2", "3", "4", "007", "NA"]),
        (["1 2 3", "NA 1.10 6"], [1.0, 2.0, 3.0, None, 1.1, 6.0]),
        (["NA NA NA", "EU  US"], ["NA", "NA", "NA", "EU", None, "US"]),
        (["  ", "1 2 3"], [None, None, None, 1, 2, 3]),
    ],
)
def test_all_the_files_settle_the_type_of_a_column_of_text(tmp_path, texts, expected):
    column = opened(written(tmp_path, *texts), "t").side_column("t")
    found = np.where(column.is_blank, None, column.values).tolist()
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize(("last", "expected"), [("7", [7]), ('"7"', ["7"]), ("null", [])])
def test_a_json_key_may_be_null_in_all_the_first_lines(tmp_path, last, expected):
    lines = [f'{{"v": [0.5, 1.5], "t": {value}}}\n' for value in ["null"] * 1001 + [last]]
    (tmp_path / "a.jsonl").write_text("".join(lines))
    column = opened(tmp_path / "a.jsonl", "t").side_column("t")
    assert column.values[~column.is_blank].tolist() == expected


def test_decimals_may_stay_as_they_were_written(tmp_path):
    rows = opened(written(tmp_path, "1.1 1.10 2"), "t")
    assert rows.side_column("t", reads_decimals=False).values.tolist() == ["1.1", "1.10", "2"]


def test_files_that_disagree_on_a_type_are_refused(tmp_path):
    MATRIX.assign(t=1).to_parquet(tmp_path / "a.parquet")
    MATRIX.assign(t="1").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"b.parquet' has text in 't', .*a.parquet' has a number"):
        opened(tmp_path, "t").side_column("t")


def test_a_side_column_outlives_a_choice_of_columns_and_a_pickle(tmp_path):
    rows = opened(written(tmp_path, "4 5 6"), "t", key=["a", "b"]).with_columns(["c", "a"])
    assert pickle.loads(pickle.dumps(rows)).side_column("t").values.tolist() == [4, 5, 6]


def test_a_range_passes_over_a_tag_and_a_key_may_not_name_it(tmp_path):
    paths = written(tmp_path, "4 5 6")
    assert opened(paths, "b", key="a..c").names == ["a", "c"]
    with pytest.raises(ValueError, match="'t' cannot be both the tags and a part of the key"):
        opened(paths, "t", key=["a", "t"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_side_column_is_fitted_too_only_if_a_key_or_a_model_names_it(tmp_path, suffix):
    save_table(path := tmp_path / f"a.{suffix}", HOLED)
    beside = dict.fromkeys(["b", "code", "year"], "copying")
    unkeyed = open_with_side_columns(path, beside, exclude="dose")
    assert unkeyed.names == ["a", "c"]
    spanning = open_with_side_columns(path, beside, key="a..year", exclude="c")
    named = open_with_side_columns(path, beside, key=["a", "b", "year"])
    for rows in (spanning, named, unkeyed.with_columns(["a", "b", "year"])):
        holed = rows.with_holes().with_own_ids()
        assert_array_equal(holed[:], MATRIX[["a", "b"]].join(HOLED["year"]).astype(float))
        assert_array_equal(holed.side_column("b").values, X[:, 1])
        year = holed.side_column("year")
        assert year.values[~year.is_blank].tolist() == HOLED["year"].dropna().tolist()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "h5ad"])
def test_a_side_column_may_be_the_ids(tmp_path, suffix):
    save_table(path := tmp_path / f"a.{suffix}", pd.DataFrame(FULL))
    rows = open_with_side_columns(path, {"code": "copying", "year": "copying"}, id_column="code")
    assert_array_equal(rows[:], X)
    assert rows.ids.tolist() == rows.side_column("code").values.tolist() == FULL["code"]


def test_every_kind_of_column_in_obs_is_a_side_column(tmp_path):
    columns = {
        "code": ["x", "y", None, "x", "y", "x"],
        "cluster": pd.Categorical([3, 1, None, 3, 1, 3]),
        "is_doublet": [True, False] * 3,
        "passed": pd.array([True, False, None] * 2, "boolean"),
        "note": pd.array(["p", "q", None, "r", "s", "t"], "string"),
        "share": np.array([0.5, 1, np.nan, 2, 3, 4], "f4"),
    }
    save_table(path := tmp_path / "a.h5ad", pd.DataFrame(columns))
    beside = dict.fromkeys([*columns, "obs_names"], "copying")
    rows = open_with_side_columns(path, beside).with_own_ids().with_holes()
    found = {name: rows.side_column(name) for name in beside}
    assert {
        name: np.where(c.is_blank, None, c.values)[:3].tolist() for name, c in found.items()
    } == {
        "code": ["x", "y", None],
        "cluster": [3, 1, None],
        "is_doublet": ["True", "False", "True"],
        "passed": ["True", "False", None],
        "note": ["p", "q", None],
        "share": [0.5, 1.0, None],
        "obs_names": ["0", "1", "2"],
    }
    assert found["cluster"].values.dtype.kind == "i"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_names_that_one_file_excluded_are_left_out_of_another_that_has_them(tmp_path, suffix):
    save_table(first := tmp_path / f"a.{suffix}", pd.DataFrame(FULL))
    excluded = open_with_side_columns(first, {"a": "copying"}, exclude="c..year").excluded
    assert excluded == ["c", "code", "year"]
    save_table(second := tmp_path / f"b.{suffix}", pd.DataFrame(FULL)[["year"]])
    rows = open_with_side_columns(second, {}, exclude_if_present=excluded)
    assert (rows.names, rows.excluded) == (["a", "b"], ["c", "year"])


def test_a_float_id_that_may_have_been_rounded_is_refused(tmp_path):
    pytest.importorskip("pyarrow")
    MATRIX.assign(id=[float(2**53 + 1), 1, 2, 3, 4, 5]).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="may have been rounded"):
        _ = open_matrix(tmp_path / "a.parquet", id_column="id").ids
