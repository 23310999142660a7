"""Folders and globs: tables with a log, several zarr stores, and very many shards."""

import cProfile
import json
import pstats
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracle import cloud

from arraypca import open_matrix
from arraypca._io import listing

X = cloud(60, 4)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("metadata/00002-9f3c-4b1a.metadata.json", "Iceberg"),
        ("metadata/v3.gz.metadata.json", "Iceberg"),
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_no_part_of_a_table_with_a_log_is_read(tmp_path, log, kind):
    touch(tmp_path / "t", log, "data/a.parquet", "data/day=1/a.parquet", "data/01/10/a.parquet")
    folders = ["t", "t/data", "t/data/day=1", "t/data/01/10"]
    globs = ["*", "t/*", "t/data/*.parquet", "t/data/*/*/*", "**/*.parquet"]
    for pattern in folders + globs:
        with pytest.raises(ValueError, match=f"t' is an? {kind} table.*Read it with"):
            open_matrix(tmp_path / pattern)


@pytest.mark.usefixtures("symlinks")
def test_a_table_is_seen_from_inside_and_through_links(tmp_path, monkeypatch):
    touch(tmp_path, "t/metadata/v1.metadata.json", "t/data/a.parquet", "disk/a.parquet")
    (tmp_path / "into").symlink_to(tmp_path / "t" / "data")
    (tmp_path / "t" / "moved").symlink_to(tmp_path / "disk")
    monkeypatch.chdir(tmp_path / "t" / "data")
    for pattern in (".", "*.parquet", tmp_path / "into", tmp_path / "t" / "moved"):
        with pytest.raises(ValueError, match="Iceberg table"):
            open_matrix(pattern)
    assert listing.expand(Path("../../disk")).files == [Path("../../disk/a.parquet")]


def test_a_file_of_a_table_is_read_when_it_is_named(tmp_path):
    touch(tmp_path, "_delta_log/0.json", "a.parquet")
    assert listing.expand(tmp_path / "a.parquet").files == [tmp_path / "a.parquet"]


def test_other_metadata_makes_no_table(tmp_path):
    touch(tmp_path, "metadata/1-intro.pdf.metadata.json", "metadata/a.json", "data/a.parquet")
    assert listing.expand(tmp_path / "data").files == [tmp_path / "data" / "a.parquet"]


@pytest.mark.parametrize("suffix", [".txt", ".tab", ".data", ".dat", ".raw"])
def test_files_that_may_be_notes_are_data_only_when_a_glob_names_them(tmp_path, suffix):
    touch(tmp_path, name := f"a{suffix}")
    assert listing.expand(tmp_path / f"*{suffix}").files == [tmp_path / name]
    with pytest.raises(FileNotFoundError, match="has no file"):
        listing.expand(tmp_path)
    touch(tmp_path, "b.csv")
    assert listing.expand(tmp_path) == ([tmp_path / "b.csv"], [name])


def test_several_zarr_stores_are_one_matrix(tmp_path):
    zarr = pytest.importorskip("zarr")
    paths = [tmp_path / "run" / name for name in ("april.zarr", "june.zarr", "march.zarr")]
    for path, rows, version in zip(paths, np.split(X, 3), (2, 3, 3), strict=True):
        zarr.create_array(path, data=rows, chunks=(8, 4), zarr_format=version)
    for given in (paths, tmp_path / "run", tmp_path / "*/*.zarr", tmp_path / "**"):
        assert_array_equal(open_matrix(given)[:], X)
    with pytest.raises(ValueError, match=r"data in a subfolder, 'run'.*\*\.zarr"):
        open_matrix(tmp_path)


def test_several_zarr_groups_keep_their_ids(tmp_path):
    zarr = pytest.importorskip("zarr")
    for name, rows in (("a.zarr", np.arange(30)), ("b.zarr", np.arange(30, 60))):
        group = zarr.open_group(tmp_path / name)
        group["x"] = X[rows]
        group["id"] = rows
    rows = open_matrix(tmp_path, id_column="id")
    assert_array_equal(rows[:], X)
    assert rows.ids.tolist() == list(range(60))


def partitions(folder, count):
    touch(folder, *(f"data/day={day}/a.npy" for day in range(count)))
    touch(folder, *(f"metadata/{day}.json" for day in range(count)))
    return [folder / "data", folder / "data" / "*" / "*.npy", folder / "data" / "**"]


def saved_by_hugging_face(folder, count):
    names = [f"data-{number}.arrow" for number in range(count)]
    touch(folder, "dataset_info.json", *names)
    files = [{"filename": name} for name in names]
    (folder / "state.json").write_text(json.dumps({"_data_files": files}))
    return [folder]


@pytest.mark.parametrize("layout", [partitions, saved_by_hugging_face])
def test_listing_takes_work_in_proportion_to_the_shards(tmp_path, layout):
    def calls_to_list(count):
        patterns = layout(tmp_path / str(count), count)
        with cProfile.Profile() as profile:
            assert all(len(listing.expand(pattern).files) == count for pattern in patterns)
        return pstats.Stats(profile).total_calls

    assert calls_to_list(120) < 6 * calls_to_list(30)


TABLE = pd.DataFrame(X, columns=["age", "height", "mass", "pulse"])


def saved_tables(folder, suffix, *tables):
    pytest.importorskip("pyarrow")
    for number, table in enumerate(tables):
        getattr(table, f"to_{suffix}")(folder / f"{number}.{suffix}", index=False)
    return folder


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_is_empty_in_the_first_file_is_not_dropped_from_all(tmp_path, suffix):
    folder = saved_tables(tmp_path, suffix, TABLE.assign(mass=None), TABLE)
    with pytest.raises(ValueError, match=r"numbers in 'mass'.*exclude=\['mass'\] or key="):
        open_matrix(folder)
    assert open_matrix(folder, exclude="mass").names == ["age", "height", "pulse"]
    assert open_matrix(folder, key=list(TABLE)).names == list(TABLE)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_text_and_ids_may_be_empty_in_the_first_file(tmp_path, suffix):
    blank = TABLE.assign(note=None, doc_id=None)
    filled = TABLE.assign(note="fine", doc_id=range(len(X)))
    assert open_matrix(saved_tables(tmp_path, suffix, blank, filled)).names == list(TABLE)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_column_of_fractions_that_is_text_in_one_file_is_refused(tmp_path, suffix, order):
    tables = [TABLE.assign(mass="pending"), TABLE.assign(mass=TABLE.mass + 0.25)][::order]
    folder = saved_tables(tmp_path, suffix, *tables)
    with pytest.raises(ValueError, match=r"'mass' holds.*exclude=\['mass'\]"):
        open_matrix(folder)
    assert open_matrix(folder, exclude="mass").names == ["age", "height", "pulse"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("label", [21, 21.0, None, np.nan])
def test_labels_may_be_whole_numbers_or_blank_in_a_later_file(tmp_path, suffix, label):
    tables = TABLE.assign(chromosome="X"), TABLE.assign(chromosome=label)
    assert open_matrix(saved_tables(tmp_path, suffix, *tables)).names == list(TABLE)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_ids_may_look_like_fractions_in_a_later_file(tmp_path, suffix):
    tables = TABLE.assign(paper="hep-th/9901001"), TABLE.assign(paper="1706.03762")
    rows = open_matrix(saved_tables(tmp_path, suffix, *tables), id_column="paper")
    assert rows.names == list(TABLE)


@pytest.mark.parametrize("n_rows", [0, 1])
def test_a_tiny_parquet_file_does_not_decide_which_columns_are_ids(tmp_path, n_rows):
    table = TABLE[:8].assign(uv_index=[0, 2, 2, 3, 1, 5, 4, 4])
    folder = saved_tables(tmp_path, "parquet", table[:n_rows], table)
    with pytest.raises(ValueError, match="numbers in 'uv_index'"):
        open_matrix(folder)
    assert_array_equal(open_matrix(folder, key=list(table))[n_rows:], table)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_small_files_keep_the_first_ones_order_and_ids(tmp_path, suffix):
    table = TABLE.assign(row_index=range(len(X)))
    rows = open_matrix(saved_tables(tmp_path, suffix, table[:8], table.iloc[8:17, ::-1]))
    assert rows.names == list(TABLE)
    assert_array_equal(rows[:], X[:17])
