"""arraypca fit, and its page."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import cloud
from scipy import sparse

from arraypca import PCA, load
from arraypca._cli import main, page

pytest.importorskip("pyarrow")

NAMES = ["<script>alert(1)</script>", "{{ 7 * 7 }}", "$x_$", "身長"]
IDS = ["007", "=1+1", "<b>bold</b>", *(f"site {row}" for row in range(77))]
X = cloud(80, 4)
X[2] += 30
TABLE = pd.DataFrame(X, pd.Index(IDS, name="site"), NAMES).assign(note="text")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv")


def cells(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_scores_and_model(run):
    facts = run(
        "fit t.csv --components 2 --standardize --whiten --id-column site -o s.parquet --model m"
    )
    expected = PCA(2, standardize=True, whiten=True).fit(X)
    scores = pd.read_parquet("s.parquet").set_index("site")
    assert (list(scores.index), list(scores)) == (IDS, ["PC1", "PC2"])
    assert_allclose(scores, expected.transform(X), atol=1e-9)
    assert_allclose(facts["variances"], expected.explained_variance_)
    assert (facts["left_out"], list(load("m").feature_names_in_)) == (["note"], NAMES)
    run("fit t.csv --components 0.5 --id-column site -o s.npy")
    assert_allclose(np.load("s.npy"), PCA(0.5).fit_transform(X), atol=1e-9)


@pytest.mark.parametrize(
    ("ids", "written"),
    [
        (
            ["007", "=1+1", "@a", "-b", "+1", "1e5", "3/4", "SEPT2", "true", "'x", "1.10"],
            [
                "'007",
                "'=1+1",
                "'@a",
                "'-b",
                "'+1",
                "'1e5",
                "'3/4",
                "'SEPT2",
                "'true",
                "''x",
                "'1.10",
            ],
        ),
        (["a,b", 'say "é"', "12", "doc-7", "3f2a", "A1"], None),
        ([-5, 0, 10**17 + 1], ["-5", "0", "'100000000000000001"]),
    ],
)
def test_a_spreadsheet_keeps_the_ids_as_text(run, ids, written):
    pd.DataFrame(X[: len(ids)], pd.Index(ids, name="=id"), list("abcd")).to_csv("u.csv")
    run("fit u.csv --id-column =id --components 2 -o s.csv")
    header, *rows = cells("s.csv")
    assert (header, [row[0] for row in rows]) == (["'=id", "PC1", "PC2"], written or ids)
    assert_allclose(np.array([row[1:] for row in rows], float), PCA(2).fit_transform(X[: len(ids)]))
    assert Path("s.csv").read_bytes().startswith(b"\xef\xbb\xbf") == (written is None)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_missing_cells(run, refused, suffix):
    holed = TABLE.assign(**{"$x_$": TABLE["$x_$"].mask(np.arange(80) % 9 == 4)})
    getattr(holed, f"to_{suffix}")(f"h.{suffix}")
    assert re.search(r"'\$x_\$'.*--missing impute", refused(f"fit h.{suffix} -o s.npy"))
    facts = run(f"fit h.{suffix} --components 2 --missing impute -o s.npy --model m")
    assert facts["missing_cells"] == 9
    assert_allclose(
        np.load("s.npy"), PCA(2, missing="impute").fit_transform(holed[NAMES]), atol=1e-9
    )
    run(f"apply m h.{suffix} --id-column site -o again.csv")
    assert_allclose(pd.read_csv("again.csv", index_col="site"), np.load("s.npy"))


def test_an_h5ad_file_brings_its_own_ids(run):
    anndata = pytest.importorskip("anndata")
    anndata.AnnData(sparse.csr_matrix(X), pd.DataFrame(index=IDS)).write_h5ad("a.h5ad")
    run("fit a.h5ad -o s.parquet")
    assert list(pd.read_parquet("s.parquet").obs_names) == IDS


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_stands_alone_and_names_stay_text(run):
    run("fit t.csv --components 2 --id-column site --report r.html")
    found = Page("r.html")
    assert [address[:15] for address in found.addresses] == ["data:image/png;"] * 4
    assert not found.tags & {"script", "b", "link"}
    assert {*NAMES, "note", "<b>bold</b>", "Outliers", "Loadings"} <= set(found.texts)


@pytest.mark.parametrize("rows", [X[:, :1], X[:2], np.ones((5, 3))], ids=["column", "pair", "flat"])
def test_the_page_of_a_slight_table(run, rows):
    np.save("a.npy", rows)
    run("fit a.npy --report r.html")
    assert not re.search(r"\b(nan|inf)\b", " ".join(Page("r.html").texts))


def test_outputs_appear_together_or_not_at_all(refused, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(page, "page", full)
    assert "No space" in refused("fit t.csv -o s.csv --model m --report r.html")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-o t.csv --force", "also an input"),
        ("--report t.csv --force", "also an input"),
        ("-o s.npy --model m --report m", "Two outputs are 'm'"),
        ("--model x.npy --force", "not a model"),
        ("--report x.npy --force", "not a page"),
        ("--components 9", "have only 4"),
        ("--id-column nope", "no 'nope' for ids"),
        ("--model no/m", "no folder"),
    ],
)
def test_refusals(refused, line, cause):
    np.save("x.npy", X)
    assert cause in refused(f"fit t.csv {line}")


def test_what_it_prints(capsys):
    assert main(["fit", "t.csv"]) == 0
    shown = capsys.readouterr().out
    assert "leaving out 'site', 'note'" in shown
    assert main(["fit", "t.csv", "--json"]) == 0
    assert f"{json.loads(capsys.readouterr().out)['shares'][0]:.1%}" in shown
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"arraypca \d+\.\d+\S*\n", capsys.readouterr().out)
