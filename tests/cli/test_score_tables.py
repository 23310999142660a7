"""What `fit` and `apply` write for people to go on with: labels, loadings, outliers and Excel."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud

from arraypca import PCA, IncrementalPCA, load, report, save
from arraypca._cli import main
from arraypca._io.writing import spreadsheet, tables

openpyxl = pytest.importorskip("openpyxl")

NAMES = ["=SUM(A1)", "SEPT2", "007", "身長"]
AWKWARD = ["007", "=1+1", "{=1}", "<r><t>x</t></r>", "http://example.org", "1e5", "é", "_x000D_"]
X = cloud(80, 4)
X[2] += [30, -30, 30, 0]
TABLE = pd.DataFrame(X, pd.Index(np.arange(80) * 10**16, name="id"), NAMES).assign(
    group=[*AWKWARD, None, *["plain"] * 71], year=pd.array([None, *range(2001, 2080)], "Int64")
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv")


def sheet_of(path):
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_kept_columns_are_copied_and_not_fitted(run, monkeypatch):
    monkeypatch.setattr(tables, "_CELLS_IN_A_GROUP", 32 * 7)  # so that they go in many pieces
    options = "--keep year,group --keep id --outliers"
    facts = run(f"fit t.csv --id-column id --components 2 {options} -o s.parquet --model m")
    scores = pd.read_parquet("s.parquet", dtype_backend="numpy_nullable").set_index("id")
    assert list(scores) == ["year", "group", "PC1", "PC2", "t2", "q", "outlier"]
    assert_array_equal(scores.index, TABLE.index)
    for name in ("year", "group"):
        assert scores[name].isna().tolist() == TABLE[name].isna().tolist()
        assert scores[name].dropna().tolist() == TABLE[name].dropna().tolist()
    pca = PCA(2).fit(X)
    assert_allclose(scores[["PC1", "PC2"]].astype(float), pca.transform(X), atol=1e-9)
    judged = report.outliers(pca, X)
    assert_allclose(scores[["t2", "q", "outlier"]].astype(float), judged.astype(float), atol=1e-9)
    assert facts["labels"] == ["year", "group"]
    assert facts["outliers"] == judged.outlier.sum() > 0

    run(f"apply m t.csv {options} -o again.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), pd.read_parquet("s.parquet"))


def test_a_kept_column_may_be_excluded_or_fitted_too(run):
    run("fit t.csv --id-column id --exclude year --keep year -o a.csv --model m")
    run("apply m t.csv --keep SEPT2 -o b.csv")
    run("fit t.csv --key SEPT2,007 --keep SEPT2 -o c.csv --model n")
    assert pd.read_csv("a.csv").year[1] == 2001
    for name in ("b.csv", "c.csv"):
        assert_allclose(pd.read_csv(name).SEPT2, X[:, 1])
    assert list(load("n").feature_names_in_) == ["SEPT2", "007"]


def test_in_excel_every_id_and_label_is_a_text_cell(run, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    run("fit t.csv --id-column id --keep group,year --outliers -o s.xlsx --loadings l.xlsx")
    header, *rows = sheet_of("s.xlsx")
    assert [cell.value for cell in header[:4]] == ["id", "group", "year", "PC1"]
    assert [row[0].value for row in rows] == list(map(str, TABLE.index))
    # openpyxl leaves the escapes of Excel's own form in place, as in the last of these.
    assert [row[1].value for row in rows[:7]] == AWKWARD[:7]
    assert rows[8][1].value is rows[0][2].value is None
    assert "".join(cell.data_type for cell in rows[1]) == "ssnnnnnnnb"
    assert {row[1].data_type for row in rows[:8]} == {"s"}
    assert_allclose([row[3].value for row in rows], PCA(1).fit_transform(X)[:, 0], atol=1e-9)
    assert [(row[0].value, row[0].data_type) for row in sheet_of("l.xlsx")[1:]] == [
        (name, "s") for name in NAMES
    ]
    assert not list(scratch.iterdir())


def test_no_label_in_csv_is_a_formula(capsys):
    TABLE.rename(columns={"group": "@group"}).to_csv("t.csv")
    line = "fit t.csv --exclude id,year --keep @group -o s.csv --loadings l.csv"
    assert main(line.split()) == 0
    assert "would run 2 of the ids or labels" in capsys.readouterr().err
    assert Path("s.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert pd.read_csv("s.csv")["'@group"][:2].tolist() == ["007", "'=1+1"]
    assert pd.read_csv("l.csv").feature[0] == "'=SUM(A1)"


@pytest.mark.parametrize("suffix", ["parquet", "npy"])
def test_loadings(run, suffix):
    run(f"fit t.csv --exclude id,year --standardize --components 3 --loadings l.{suffix}")
    expected = report.loadings(PCA(3, standardize=True).fit(TABLE[NAMES]))
    if suffix == "npy":
        assert_allclose(np.load("l.npy"), expected, atol=1e-9)
    else:
        found = pd.read_parquet("l.parquet").set_index("feature")
        pd.testing.assert_frame_equal(found, expected, check_names=False, check_index_type=False)


def test_outliers_under_a_model_of_batches(run):
    save(IncrementalPCA(3).fit(TABLE[NAMES]), "m")
    facts = run("apply m t.csv --outliers -o s.csv")
    assert facts["outlier_components"] == 2
    assert_allclose(pd.read_csv("s.csv").q, report.outliers(PCA(2).fit(X), X).q, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--keep group", "--keep adds columns to the scores"),
        ("--outliers -o s.npy", "--outliers adds columns"),
        ("--keep nothing -o s.csv", "'nothing'"),
        ("--color group", "Pass --report too"),
        ("--samples t.csv", "Pass one of those too"),
        ("--keep PC1 -o s.csv", "has a column 'PC1' too"),
        ("--keep long -o s.xlsx", "An Excel cell holds 32,767"),
        ("-o s.csv --loadings s.csv", "Two outputs"),
        ("--loadings t.csv --force", "is also an input"),
    ],
)
def test_what_is_refused(refused, options, message):
    TABLE.assign(PC1="a", long=["x"] * 79 + ["x" * 40_000]).to_parquet("t.parquet")
    inputs = "t.parquet" if "PC1" in options or "long" in options else "t.csv"
    assert message in refused(f"fit {inputs} --id-column id --exclude year {options}")


def test_more_rows_than_a_sheet_holds_are_refused_before_the_fit(refused, monkeypatch):
    monkeypatch.setattr(spreadsheet, "_MOST_ROWS", 79)
    monkeypatch.setattr(PCA, "fit", None)
    assert "would have 80" in refused("fit t.csv --exclude id,year -o s.xlsx")


@pytest.mark.parametrize("codes", [["1.1", "1.10"], ["1E5", "2E3"]])
def test_labels_that_only_look_like_numbers_stay_as_they_are(run, codes):
    TABLE.assign(group=codes * 40).to_csv("t.csv")
    run("fit t.csv --exclude id,year --keep group -o s.parquet")
    assert pd.read_parquet("s.parquet").group.tolist() == codes * 40


def test_na_is_copied_but_is_no_group(run, monkeypatch):
    given = []
    monkeypatch.setattr("arraypca._cli.page.page", lambda *values: given.extend(values) or "")
    TABLE.assign(group=["NA", "male"] * 40).to_csv("t.csv")
    run("fit t.csv --exclude id,year --keep group --color group -o s.parquet --report r.html")
    assert pd.read_parquet("s.parquet").group[0] == "NA"
    assert given[3].is_blank.tolist() == [True, False] * 40


@pytest.mark.parametrize("n_components", [1, 3])
def test_apply_judges_outliers_by_a_rebuilt_or_cut_model(run, refused, n_components):
    np.save("x.npy", X)
    apply = "apply m x.npy -o s.csv --outliers --force"
    whole = PCA(n_components).fit(X)
    save(whole, "m")
    expected = run(apply)["outlier_components"]
    distances = pd.read_csv("s.csv")[["t2", "q"]]

    rebuilt = PCA()
    rebuilt.components_ = whole.components_
    rebuilt.mean_ = whole.mean_
    rebuilt.explained_variance_ = whole.explained_variance_
    save(rebuilt, "m")
    assert "need noise_variance_" in refused(apply)

    rebuilt.noise_variance_ = whole.noise_variance_
    cut = PCA().fit(X)
    cut.components_ = cut.components_[:n_components]
    cut.explained_variance_ = cut.explained_variance_[:n_components]
    for model in (rebuilt, cut):
        save(model, "m")
        assert run(apply)["outlier_components"] == expected
        assert_allclose(pd.read_csv("s.csv")[["t2", "q"]], distances, rtol=1e-6)
