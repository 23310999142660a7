"""Sheets of Excel workbooks: every digit, no formula without its value, and no needless cost."""

import datetime
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud

from arraypca import open_matrix

openpyxl = pytest.importorskip("openpyxl")
pytest.importorskip("fastexcel")

X = cloud(30, 3).round(3)
NAMES = ["größe", "wind speed", "rain"]
IDS = [f"{row:03}" for row in range(len(X))]
TABLE = pd.DataFrame(X, columns=NAMES).assign(site=IDS, note="fine, thanks")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.xlsx"


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in [list(TABLE), *TABLE.itertuples(index=False)]:
        book.active.append(row)
    return book


def rewrite(path, pattern, replacement):
    """Edit the XML of a workbook, to make what another program would have saved."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(re.search(pattern, part) for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, re.sub(pattern, replacement, part))


def test_the_one_sheet_with_numbers_or_the_one_that_is_named(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="notes", index=False, header=False)
        pd.DataFrame().to_excel(book, sheet_name="empty")
        TABLE.to_excel(book, sheet_name="may", index=False, startrow=2, startcol=1)
    for header in ("auto", 2):
        rows = open_matrix(path, id_column="site", header=header)
        assert (rows.names, rows.ids.tolist()) == (NAMES, IDS)
        assert rows.left_out == ["note", "sheet notes", "sheet empty"]
        assert_array_equal(rows[:], X)
    with pd.ExcelWriter(path, mode="a", engine="openpyxl") as book:
        TABLE[:12].assign(rank=range(12)).to_excel(book, sheet_name="june", index=False)
    with pytest.raises(ValueError, match="key='may' or key='june'"):
        open_matrix(path)
    with pytest.raises(ValueError, match=r"key=\['june', 'größe'"):
        open_matrix(path, key="june")
    assert_array_equal(open_matrix(path, key=["june", "rain"])[:], X[:12, 2:])


@pytest.mark.parametrize("size", [1e-30, 1e-9, 1, 1e18, 1e25])
def test_numbers_keep_their_digits(path, size):
    values = cloud(30, 3) * size
    days = [datetime.date(2020, 1, day) for day in range(1, 31)]
    pd.DataFrame(values, columns=NAMES).assign(day=days, ok=X[:, 0] > 0).to_excel(path, index=False)
    expected = np.column_stack([values, X[:, 0] > 0])
    assert_allclose(open_matrix(path)[:], expected, rtol=1e-15)


def test_an_error_in_a_cell_is_no_hole(path, book):
    book.active["B3"] = "#N/A"
    book.save(path)
    assert np.argwhere(np.isnan(open_matrix(path)[:])).tolist() == [[1, 1]]
    book.active.insert_rows(1, 2)
    book.active["C9"] = "#DIV/0!"
    book.save(path)
    with pytest.raises(ValueError, match="'rain' holds '#DIV0'"):
        open_matrix(path)


def test_cells_beside_the_table(path, book):
    book.active["H5"] = "check"
    book.active["XFD1000000"].number_format = "0.00"
    book.save(path)
    assert (open_matrix(path).names, open_matrix(path).left_out[-1]) == (NAMES, "Unnamed: 7")
    book.active["XFD1000000"] = "x"
    book.save(path)
    with pytest.raises(ValueError, match="reaches to column XFD and row 1000000"):
        open_matrix(path)


@pytest.mark.parametrize("has_value", [False, True])
@pytest.mark.parametrize("asks_to_compute", [False, True])
def test_a_formula_counts_only_if_it_was_computed(path, book, has_value, asks_to_compute):
    book.active["B3"] = "=1+1"
    book.create_sheet("notes")
    book.save(path)
    rewrite(path, rb"(<sheet [^>]*>)(<sheet [^>]*>)", rb"\2\1")  # so no part has its sheet's number
    if has_value:
        rewrite(path, rb"<v ?/>|<v></v>", b"<v>2</v>")
    if not asks_to_compute:
        rewrite(path, rb'fullCalcOnLoad="1"', b"")
    if has_value and not asks_to_compute:
        assert open_matrix(path)[1:2][0, 1] == 2
    else:
        with pytest.raises(ValueError, match="never computed, as in B3"):
            open_matrix(path)


@pytest.mark.parametrize(
    "ids",
    [[str(10**18 + row) for row in range(24)], [datetime.time(hour) for hour in range(24)]],
    ids=["long", "times"],
)
def test_ids_are_as_the_sheet_shows_them(path, ids):
    book = openpyxl.Workbook()
    for row in [
        ["id", *NAMES],
        *([label, *row] for label, row in zip(ids, X.tolist(), strict=False)),
    ]:
        book.active.append(row)
    book.save(path)
    assert list(map(str, open_matrix(path, id_column="id").ids)) == list(map(str, ids))
