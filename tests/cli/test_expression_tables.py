"""A table of genes by samples takes one command, and `apply` then reads another in the same way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from arraypca import PCA, load
from arraypca._cli import main, page

SAMPLES = [f"S{number:02}" for number in range(12)]
GENES = pd.Index([f"gene{number}" for number in range(150)], name="gene")
RATES = np.random.default_rng(0).lognormal(3, 1, (150, 1)) * np.ones(12)
RATES[:30, 6:] *= 8
COUNTS = pd.DataFrame(np.random.default_rng(1).poisson(RATES), GENES, SAMPLES)
SHEET = pd.DataFrame({"name": SAMPLES, "treated": ["no"] * 6 + ["yes"] * 6, "dose": range(12)})
FIT = "fit counts.csv --exclude Length --transpose --log --components 3"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    COUNTS.assign(Length=np.arange(150) * 100).to_csv("counts.csv")
    SHEET[::-1].to_csv("sheet.csv", index=False)


def test_one_command_fits_the_logged_samples_and_labels_them(run, monkeypatch):
    given = []
    monkeypatch.setattr(page, "page", lambda *arguments: given.extend(arguments) or "")
    line = f"{FIT} --samples sheet.csv --color treated --keep dose -o s.csv --report r.html"
    facts = run(line)
    scores = pd.read_csv("s.csv", index_col=0)
    assert (list(scores.index), list(scores.dose)) == (SAMPLES, list(range(12)))
    assert_allclose(scores.iloc[:, 1:], PCA(3).fit_transform(np.log1p(COUNTS.T)), atol=1e-8)
    assert (facts["rows"], facts["columns"], facts["log"]) == (12, 150, True)
    colour, command = given[3:]
    assert (colour.values.tolist(), command) == (list(SHEET.treated), f"arraypca {line} --json")


@pytest.mark.parametrize("options", ["", "--id-column gene", "--missing impute"])
def test_apply_does_the_same_to_other_samples_with_their_genes_in_any_order(run, capsys, options):
    run(f"{FIT} {options} -o s.csv --model m")
    expected = pd.read_csv("s.csv", index_col=0)
    assert not run("apply m counts.csv -o same.csv")["worse"]
    assert_allclose(pd.read_csv("same.csv", index_col=0), expected, atol=1e-9)
    COUNTS.iloc[::-1, [7, 2]].to_csv("new.csv")  # which has no Length to exclude
    run("apply m new.csv -o new_scores.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new_scores.csv", index_col=0), expected.iloc[[7, 2]])
    assert_allclose(load("m").transform(COUNTS.T), expected, atol=1e-9)


def test_apply_names_a_gene_that_is_missing(run, refused):
    run(f"{FIT} --model m")
    COUNTS.drop("gene7").to_csv("new.csv")
    assert "'gene7'" in refused("apply m new.csv -o s.csv")


def test_a_sheet_is_matched_by_id_for_an_ordinary_table_too(run, refused):
    COUNTS.T.rename_axis("name").assign(site="here").to_csv("rows.csv")
    SHEET[["dose", "name"]].to_csv("sheet.csv", index=False)
    options = "--samples sheet.csv --keep dose,site -o s.csv"
    assert "Pass --id-column" in refused(f"fit rows.csv {options}")
    run(f"fit rows.csv --id-column name {options}")
    assert pd.read_csv("s.csv").iloc[5, :3].tolist() == ["S05", 5, "here"]


def test_what_is_refused(refused):
    labelled = f"{FIT} --samples sheet.csv --keep"
    assert "The sheet has 'name', 'treated'" in refused(f"{labelled} batch -o s.csv")
    assert "is also an input" in refused(f"{labelled} dose -o sheet.csv --force")
    assert "passed as --samples" in refused(f"{FIT} --keep dose -o s.csv")
    SHEET.drop(4).to_csv("sheet.csv", index=False)
    assert "'S04'" in refused(f"{labelled} dose -o s.csv")
    assert not Path("s.csv").exists()


def test_an_imputing_model_takes_a_batch_with_a_blank_column(run):
    table = COUNTS.reset_index(drop=True).astype(float)
    table.to_csv("full.csv", index=False)
    run("fit full.csv --missing impute --components 2 --model m")
    batch = table[:3].assign(S03=np.nan)
    batch.to_csv("batch.csv", index=False)
    run("apply m batch.csv --outliers -o s.csv")
    assert_allclose(pd.read_csv("s.csv")[["PC1", "PC2"]], load("m").transform(batch))


def test_a_label_is_not_fitted_if_the_table_repeats_it(run, capsys):
    COUNTS.T.rename_axis("name").assign(dose=np.arange(12) % 3 * 1e6).to_csv("rows.csv")
    line = "fit rows.csv --id-column name --samples sheet.csv --keep dose -o s.csv"
    facts = run(line)
    assert (facts["columns"], facts["left_out"]) == (150, ["dose"])
    assert main([*line.split(), "--force"]) == 0
    assert "'dose' from 'sheet.csv', matched by its column 'name'" in capsys.readouterr().out


def test_the_suggested_column_of_genes_can_be_pasted(run, refused):
    COUNTS.assign(**{"name, long": "x" + GENES}).to_csv("two.csv")
    message = refused("fit two.csv --transpose")
    assert "--id-column gene or --id-column 'name, long'" in message
    assert run("fit two.csv --transpose --id-column gene")["columns"] == 150


def test_a_sample_of_any_file_can_be_excluded(run, refused):
    COUNTS.iloc[:, :6].to_csv("a.csv")
    COUNTS.iloc[:, 6:].to_csv("b.csv")
    assert run("fit a.csv b.csv --transpose --exclude S09,S01..S02")["rows"] == 9
    assert "None of the files has 'S99'" in refused("fit a.csv b.csv --transpose --exclude S99")


def test_apply_projects_a_sample_that_the_fit_excluded_if_asked(run):
    run("fit counts.csv --exclude Length,S03 --transpose --model m")
    assert run("apply m counts.csv -o a.csv")["rows"] == 11
    assert run("apply m counts.csv --key S03 -o b.csv")["rows"] == 1


def test_apply_never_scores_what_the_key_of_the_fit_left_out_unasked(run, refused):
    run("fit counts.csv --key S00..S11 --transpose --model m")
    COUNTS.iloc[:, :3].assign(Length=np.arange(150) % 7 * 100).to_csv("new.csv")
    assert "pass --exclude Length" in refused("apply m new.csv -o s.csv")
    assert run("apply m new.csv --exclude Length -o s.csv")["rows"] == 3


def test_apply_takes_the_logs_of_the_layer_that_was_fitted(run, refused):
    anndata = pytest.importorskip("anndata")
    counts = COUNTS.T.to_numpy(float)
    anndata.AnnData(np.log1p(counts), layers={"counts": counts}).write_h5ad("both.h5ad")
    anndata.AnnData(counts).write_h5ad("raw.h5ad")
    run("fit both.h5ad --key layers/counts --log --components 2 -o fit.npy --model m")
    run("apply m both.h5ad -o both.npy")
    assert "pass --key X" in refused("apply m raw.h5ad -o raw.npy")
    run("apply m raw.h5ad --key X -o raw.npy")
    for name in ("both.npy", "raw.npy"):
        assert_allclose(np.load(name), np.load("fit.npy"), atol=1e-9)
