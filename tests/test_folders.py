"""Folders and globs: tables with a log, several zarr stores, and very many shards."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import cloud

from arraypca import open_matrix
from arraypca._files import listing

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
