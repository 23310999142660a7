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
    "ids",
    [
        ["007", "2012-01-01", "1e5", "3/4", "SEPT2", "true", "'x", "1.10", "-1.5", "+1", "NA"],
        ["a,b", 'say "é"', "12", "doc-7", "3f2a", "A1"],
        [-5, 0, 10**17 + 1],
    ],
    ids=len,
)
def test_ids_come_back_from_csv_as_they_went_in(ids, capsys):
    pd.DataFrame(X[: len(ids)], pd.Index(ids, name="day"), list("abcd")).to_csv("u.csv")
    assert main("fit u.csv --id-column day --components 2 -o s.csv".split()) == 0  # noqa: SIM905
    header, *rows = cells("s.csv")
    assert (header, [row[0] for row in rows]) == (["day", "PC1", "PC2"], list(map(str, ids)))
    assert_allclose(np.array([row[1:] for row in rows], float), PCA(2).fit_transform(X[: len(ids)]))
    assert Path("s.csv").read_bytes().startswith(b"\xef\xbb\xbf") == ("A1" in ids)
    assert not capsys.readouterr().err


def test_a_formula_is_escaped_and_the_command_says_so(capsys):
    ids = ["=1+1", "@a", "-b", "+1+1", "-2+3", "plain"]
    pd.DataFrame(X[:6], pd.Index(ids, name="=id"), list("abcd")).to_csv("u.csv")
    assert main(["fit", "u.csv", "--id-column", "=id", "-o", "s.csv"]) == 0
    written = [row[0] for row in cells("s.csv")]
    assert written == ["'=id", *(f"'{formula}" for formula in ids[:5]), "plain"]
    assert "would run 6 of the ids as formulas" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_row_names_reach_the_scores(run, suffix):
    getattr(TABLE[3:].rename_axis(None), f"to_{suffix}")(f"r.{suffix}")
    run(f"fit r.{suffix} -o s.parquet --model m")
    run(f"apply m r.{suffix} -o again.parquet")
    run(f"apply m r.{suffix} -o again.npy")
    for name in ("s.parquet", "again.parquet"):
        assert list(pd.read_parquet(name).iloc[:, 0]) == IDS[3:]


def test_apply_remembers_the_id_column(run):
    run("fit t.csv --id-column site --model m")
    assert run("apply m t.csv -o s.parquet")["id_column"] == "site"
    assert list(pd.read_parquet("s.parquet").site) == IDS
    assert run("apply m t.csv --id-column note -o t.parquet")["id_column"] == "note"
    TABLE.to_csv("bare.csv", index=False)
    assert run("apply m bare.csv -o u.parquet")["id_column"] is None


@pytest.mark.parametrize("options", ["", "--standardize --whiten", "--missing impute"])
def test_apply_says_when_rows_reconstruct_worse(capsys, options):
    rows = cloud(900, 6, [9, 8, 0.3, 0.3, 0.3, 0.3])
    noise = np.random.default_rng(1).standard_normal((300, 6))
    for name, part in ("fit", rows[:600]), ("same", rows[600:]), ("other", rows[600:] + noise):
        np.save(name, part)
    assert main(f"fit fit.npy --components 2 --model m {options}".split()) == 0
    for name in ("same", "other"):
        capsys.readouterr()
        assert main(f"apply m {name}.npy -o {name}.csv --json".split()) == 0
        out, err = capsys.readouterr()
        assert json.loads(out)["worse"] == ("reconstruct much worse" in err) == (name == "other")


def test_missing_cells_do_not_hide_rows_that_reconstruct_worse(run):
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((900, 3)) @ rng.standard_normal((3, 40))
    noise = rng.standard_normal((900, 40)) / 2
    np.save("fit", (signal + noise)[:600])
    run("fit fit.npy --components 3 --missing impute --model m")
    holes = np.where(rng.random((300, 40)) < 0.7, np.nan, 0)
    for gain in (1, 2):
        np.save("new", (signal + gain * noise)[600:] + holes)
        assert run("apply m new.npy -o s.npy --force")["worse"] == (gain == 2)
    np.save("new", np.full((5, 40), np.nan))
    assert "worse" not in run("apply m new.npy -o s.npy --force")


def test_missing_columns_that_had_little_error_do_not_raise_it(run):
    rows = np.random.default_rng(0).standard_normal((900, 10)) * [9, 8, 2, *[0.1] * 7]
    np.save("fit", rows[:600])
    run("fit fit.npy --components 2 --missing impute --model m")
    rows[:, 3:] = np.nan
    np.save("new", rows[600:])
    assert not run("apply m new.npy -o s.npy")["worse"]


@pytest.mark.parametrize("n", [30, 60])
def test_apply_allows_for_a_fit_on_few_rows(run, n):
    rows = cloud(160, 300, 1 / np.arange(1, 301))
    np.save("fit", rows[:n])
    np.save("new", rows[60:])
    run("fit fit.npy --model m")
    assert not run("apply m new.npy -o s.npy").get("worse")


def test_rows_with_no_cell_are_listed(run, capsys):
    TABLE.mask(np.tile(np.isin(np.arange(80), [5, 9])[:, None], 5)).to_csv("e.csv")
    facts = run("fit e.csv --id-column site --missing impute")
    assert (facts["empty_rows"], facts["missing_cells"]) == ([IDS[5], IDS[9]], 0)
    assert main(["fit", "e.csv", "--missing", "impute"]) == 0
    assert "2 row(s) with no cell, whose scores are zero: 5, 9" in capsys.readouterr().out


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
