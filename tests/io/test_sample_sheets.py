"""Sample sheets, as people save them, and how their rows are matched to a matrix's ids."""

import numpy as np
import pandas as pd
import pytest

from arraypca._io.sheet import read_sheet

SHEET = pd.DataFrame(
    {
        "name": ["007", "7", "b 1"],
        "group": ["Day 1", None, "Day 2"],
        "batch": pd.array([1, 2, None], "Int64"),
        "dose": [0.5, 1.0, None],
    }
)


def with_none(column):
    return np.where(column.is_blank, None, column.values).tolist()


def from_text(folder, text, id_name=None, names=("group",)):
    (folder / "sheet.txt").write_text(text, encoding="utf-8")
    return read_sheet(folder / "sheet.txt", id_name, names)


@pytest.mark.parametrize("with_row_names", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "feather"])
def test_each_format_gives_its_ids_as_text_and_its_columns_with_blanks(
    tmp_path, suffix, with_row_names
):
    path = tmp_path / f"sheet.{suffix}"
    table = SHEET.set_index("name").rename_axis(None) if with_row_names else SHEET
    if suffix == "xlsx":
        pytest.importorskip("openpyxl")
        pytest.importorskip("fastexcel")
        table.to_excel(path, index=with_row_names)
    elif suffix == "csv":
        table.to_csv(path, index=with_row_names)
    else:
        getattr(table, f"to_{suffix}")(path)
    sheet = read_sheet(path, "sample", ["group", "absent", "batch", "dose"])
    assert sheet.ids.tolist() == ["007", "7", "b 1"]
    assert sheet.all_names == [sheet.id_column, "group", "batch", "dose"]
    matched = sheet.matched(["b 1", 7, "007"])
    assert {name: with_none(column) for name, column in matched.items()} == {
        "group": ["Day 2", None, "Day 1"],
        "batch": [None, 2, 1],
        "dose": [None, 1.0, 0.5],
    }
    assert [column.values.dtype.kind for column in matched.values()] == ["O", "i", "f"]


@pytest.mark.parametrize("names", [["group"], []])
@pytest.mark.parametrize(
    "text",
    [
        "id,group\na,Day 1\nb,Day 2\n",
        "\ufeffid;group\r\na;Day 1\r\nb;Day 2\r\n",
        "My samples\n\nid\tgroup\na\tDay 1\nb\tDay 2\n",
        "My samples,\n,\nid,group\na,Day 1\nb,Day 2\n,\n",
        "# made by hand\nid,group,\na, Day 1,\nb, Day 2,\n",
        '"","group"\n"a","Day 1"\n"b","Day 2"\n',
        '"group" "kind"\n"a" "Day 1" "x"\n"b" "Day 2" "x"\n',
        "group\tkind\na\tDay 1\tx, y\nb\tDay 2\tx, z\n",
        "#SampleID\tgroup\na\tDay 1\nb\tDay 2\n",
        "id,group,age\na,Day 1,unknown\nb,Day 2,31\n",
    ],
)
def test_a_sheet_of_words_is_split_and_its_header_is_found(tmp_path, text, names):
    sheet = from_text(tmp_path, text, names=names)
    assert sheet.ids.tolist() == ["a", "b"]
    assert sheet.all_names[1] == "group"
    for column in sheet.columns.values():
        assert column.values.tolist() == ["Day 1", "Day 2"]


def test_the_ids_are_in_the_column_with_their_name_if_there_is_one(tmp_path):
    sheet = from_text(tmp_path, ",group,sample\n1,x,2\n2,y,1\n", "sample")
    assert sheet.id_column == "sample"
    assert sheet.matched(np.array([1, 2]))["group"].values.tolist() == ["y", "x"]


def test_only_the_ids_that_are_needed_must_have_one_row(tmp_path):
    sheet = from_text(tmp_path, "id,group\na,x\nb,y\nb,z\n,w\n")
    assert sheet.matched(["a", "a"])["group"].values.tolist() == ["x", "x"]
    with pytest.raises(ValueError, match="has 2 rows for 'b' in its column 'id'"):
        sheet.matched(["a", "b"])
    with pytest.raises(ValueError, match=r"no row for 'A' in its column 'id'.* 1 of the 2 ids"):
        sheet.matched(["a", "A"])


def test_a_missing_id_is_traced_to_a_line_that_was_taken_for_a_remark(tmp_path):
    sheet = from_text(tmp_path, "id,group\na,x\nb,y,z\nc,x\nd,x\n")
    with pytest.raises(ValueError, match="The line 'b,y,z' was skipped"):
        sheet.matched(["b"])


def test_a_workbook_gives_the_worksheet_that_has_the_columns(tmp_path):
    pytest.importorskip("openpyxl")
    pytest.importorskip("fastexcel")
    with pd.ExcelWriter(path := tmp_path / "study.xlsx") as writer:
        SHEET[["name", "dose"]].to_excel(writer, sheet_name="doses", index=False)
        SHEET.to_excel(writer, sheet_name="samples", index=False)
    assert list(read_sheet(path, None, ["group"]).columns) == ["group"]
    with pytest.raises(ValueError, match="'doses', 'samples' could each describe the samples"):
        read_sheet(path, None, ["dose"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "it is empty"),
        ("a.csv", b"id,group\n", "no rows below its header"),
        ("a.csv", b"id,group\na,caf\xe9\n", "not text in UTF-8"),
        ("a.csv", b"id,group\na,x\nb,y,3\nc,x\nd,x\n", "has 3 cells, but the others have 2"),
        ("a.npy", b"", "must be CSV, TSV, Excel, Parquet or Arrow"),
    ],
)
def test_an_error_names_the_sheet_and_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"Cannot read .*{name}.*{cause}"):
        read_sheet(tmp_path / name, None, ["group"])


@pytest.mark.parametrize("first", [0, 1])
def test_a_count_of_the_rows_is_not_taken_for_the_ids(tmp_path, first):
    sheet = from_text(tmp_path, f",id,group\n{first},2,a\n{first + 1},1,b\n")
    assert sheet.matched([1, 2])["group"].values.tolist() == ["b", "a"]
    assert from_text(tmp_path, ",group\n1,a\n2,b\n").ids.tolist() == ["1", "2"]
