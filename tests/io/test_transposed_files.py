"""Tables of genes by samples, which are opened as samples by genes."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from arraypca import PCA, load, open_matrix, save
from arraypca._backend import memory
from arraypca._io import held, shard
from arraypca._io.text.delimited import Delimited

COUNTS = np.random.default_rng(0).poisson(40, (12, 4))
GENES = [f"{letter}2M" for letter in "ABCDEFGHIJKL"]
SAMPLES = ["liver", "lung", "skin", "bone"]
TABLE = pd.DataFrame(COUNTS, GENES, SAMPLES)


def saved(path, table=TABLE):
    """Save a table with its row names in the column "gene"."""
    table = table.rename_axis("gene").reset_index()
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    elif path.suffix == ".jsonl":
        table.to_json(path, orient="records", lines=True)
    elif path.suffix == ".xlsx":
        pytest.importorskip("openpyxl")
        pytest.importorskip("fastexcel")
        table.to_excel(path, index=False)
    else:
        table.to_parquet(path)
    return path


def turned(paths, **options):
    return open_matrix(paths, transpose=True, **options)


def written(folder, head, labels, tail=""):
    """Write the counts as TSV, with `labels(row)` before those of each row."""
    rows = ["\t".join(map(str, [*labels(row), *COUNTS[row]])) + "\n" for row in range(12)]
    path = folder / "counts.txt.gz"
    path.write_bytes(
        gzip.compress((head + "\t".join(SAMPLES) + "\n" + "".join(rows) + tail).encode())
    )
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl", "parquet"])
def test_the_columns_become_the_ids_and_the_labels_become_the_names(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(shard, "PIECE_BYTES", 120)  # so that it is turned in several pieces
    path = saved(tmp_path / f"a.{suffix}", TABLE.assign(length=range(500, 512)))
    rows = pickle.loads(pickle.dumps(turned(path, exclude="length").with_own_ids()))
    assert_array_equal(rows[:], COUNTS.T)
    assert (rows.ids.tolist(), rows.names) == (SAMPLES, GENES)
    assert (rows.id_column, rows.stored_id_column) == ("sample", "gene")
    assert (rows.paths, rows.left_out, rows.excluded) == ([path], ["length"], ["length"])
    assert rows.is_transposed
    assert "transposed, with names in 'gene', leaving out 'length'" in repr(rows)


def test_an_array_has_no_ids_or_names_and_keeps_its_type(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS.astype("i2"))
    rows = turned(tmp_path / "a.npy").with_holes()
    assert_array_equal(rows[:], COUNTS.T.astype("i2"), strict=True)
    assert (rows.ids, rows.id_column, rows.names) == (None, None, None)


def test_a_sparse_matrix_stays_sparse(tmp_path):
    anndata = pytest.importorskip("anndata")
    values = np.where(COUNTS > 40, COUNTS, 0.0)
    data = anndata.AnnData(sparse.csr_matrix(values))
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(tmp_path / "a.h5ad")
    rows = turned(tmp_path / "a.h5ad").with_columns(["5", "0", "3"])
    expected = values[[5, 0, 3]].T
    assert rows.n_stored == np.count_nonzero(expected)
    assert_array_equal(rows[:], expected)
    assert_allclose(PCA(2).fit_transform(rows), PCA(2).fit_transform(expected), atol=1e-9)


def test_a_model_finds_its_genes_by_name(tmp_path):
    pca = PCA(2).fit(turned(saved(tmp_path / "a.csv")))
    other = pd.concat([TABLE[:1].rename(lambda _: "new"), TABLE[::-1]])
    scores = pca.transform(turned(saved(tmp_path / "b.parquet", other)))
    assert_allclose(scores, PCA(2).fit_transform(COUNTS.T.astype(float)), atol=1e-9)
    with pytest.raises(ValueError, match=r"no row 'A2M' in 'gene'\. It lacks 2 of the 12"):
        pca.transform(turned(saved(tmp_path / "c.csv", TABLE[2:])))


def test_a_choice_of_genes_can_be_narrowed_again(tmp_path):
    rows = turned(saved(tmp_path / "a.csv")).with_columns(GENES[::-1]).with_columns(GENES[:2])
    assert_array_equal(rows.with_holes()[:], COUNTS[:2].T)


def test_repeated_genes_fit_and_are_matched_only_in_the_same_order(tmp_path):
    table = TABLE.rename({"B2M": "1-Mar", "E2M": "1-Mar"})
    rows = turned(saved(tmp_path / "a.csv", table))
    save(PCA(2).fit(rows), tmp_path / "model")
    pca = load(tmp_path / "model")
    assert_allclose(pca.transform(rows), PCA(2).fit_transform(COUNTS.T.astype(float)), atol=1e-9)
    table.T.to_csv(tmp_path / "by_rows.csv")
    for other in (
        turned(saved(tmp_path / "b.csv", table[::-1])),
        open_matrix(tmp_path / "by_rows.csv"),
    ):
        with pytest.raises(ValueError, match="named '1-Mar'"):
            pca.transform(other)
    with pytest.raises(ValueError, match="'1-Mar' more than once"):
        open_matrix(tmp_path / "by_rows.csv", key=rows.names)
    with pytest.raises(ValueError, match="Several rows are named '1-Mar'"):
        rows.with_columns(["A2M", "1-Mar"])
    assert_array_equal(rows.with_columns(["C2M", "A2M"])[:], COUNTS[[2, 0]].T)


def test_several_files_are_more_samples_of_the_same_genes(tmp_path):
    first = saved(tmp_path / "a.csv", TABLE[SAMPLES[:1]])
    rows = turned([first, saved(tmp_path / "b.parquet", TABLE[SAMPLES[1:]][::-1])])
    assert_array_equal(rows.with_columns(GENES[::-1])[:], COUNTS[::-1].T)
    assert rows.ids.tolist() == SAMPLES
    assert rows.place(1) == f"sample 'lung' of {str(tmp_path / 'b.parquet')!r}"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (TABLE[:6], TABLE[6:], "both have the column 'liver'"),
        (TABLE[["liver"]], TABLE[["lung"]][1:], "b.csv' has no row 'A2M'"),
        (TABLE[["liver"]][1:], TABLE[["lung"]], "a.csv' has no row 'A2M'"),
    ],
)
def test_any_other_files_are_refused(tmp_path, first, second, cause):
    with pytest.raises(ValueError, match=cause):
        turned([saved(tmp_path / "a.csv", first), saved(tmp_path / "b.csv", second)])


def test_several_arrays_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS)
    with pytest.raises(ValueError, match="does not name both its rows and columns"):
        turned([tmp_path / "a.npy"] * 2)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_hole_is_imputed_or_named_by_its_sample_and_its_gene(tmp_path, suffix):
    table = TABLE.astype("Int64")
    table.loc["C2M", "lung"] = None
    rows = turned(saved(tmp_path / f"a.{suffix}", table))
    with pytest.raises(ValueError, match=r"sample 'lung' of .*'C2M'.*impute"):
        PCA(1).fit(rows)
    assert np.argwhere(np.isnan(rows.with_holes()[:])).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("head", "labels", "tail"),
    [
        pytest.param("", lambda row: [f'"{GENES[row]}"'], "", id="R"),
        pytest.param(
            '# Program:featureCounts v2.0.1; Command:"featureCounts"\n'
            "Geneid\tChr\tStart\tEnd\tStrand\tLength\t",
            lambda row: [GENES[row], 1, 900 * row, 901 * row, "+", 50 + row],
            "",
            id="featureCounts",
        ),
        pytest.param(
            '!Series_title\t"Mice"\n\n!Sample_title\t"a"\t"b"\t"c"\t"d"\n'
            '!Sample_channel_count\t"1"\t"1"\t"1"\t"1"\n!series_matrix_table_begin\n"ID_REF"\t',
            lambda row: [GENES[row]],
            "!series_matrix_table_end\n",
            id="GEO",
        ),
    ],
)
def test_the_tables_of_common_tools_need_no_options(tmp_path, head, labels, tail):
    rows = turned(written(tmp_path, head, labels, tail))
    assert_array_equal(rows[:], COUNTS.T)
    assert (rows.ids.tolist(), rows.names) == (SAMPLES, GENES)


@pytest.mark.parametrize("head", ["", "GeneID\t", "ID_REF\t"])
def test_numeric_gene_ids_are_names(tmp_path, head):
    rows = turned(written(tmp_path, head, lambda row: [900 - 7 * row]))
    assert rows.names == [str(900 - 7 * row) for row in range(12)]


@pytest.mark.parametrize(
    ("head", "labels", "options"),
    [
        ("code\tgene\t", lambda row: [f"EN{row}", GENES[row]], "'code' or id_column='gene'"),
        ("gene\t", lambda row: [row + 1, GENES[row]], "'gene' or id_column='Unnamed: 0'"),
    ],
)
def test_doubt_about_the_genes_names_is_refused_with_the_options(tmp_path, head, labels, options):
    path = written(tmp_path, head, labels)
    with pytest.raises(ValueError, match=f"id_column={options}"):
        turned(path)
    assert turned(path, id_column="gene").names == GENES


def test_a_table_over_the_limit_or_the_free_memory_is_refused(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", COUNTS)
    monkeypatch.setattr(memory, "fits", lambda n_bytes: False)
    with pytest.raises(MemoryError, match="Transposing holds the table in memory"):
        turned(tmp_path / "a.npy")
    monkeypatch.setattr(held, "MOST_CELLS", 47)
    with pytest.raises(ValueError, match="48 cells, but the limit for transposing is 47"):
        turned(tmp_path / "a.npy")


def test_text_over_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.csv", pd.concat([TABLE] * 30))
    monkeypatch.setattr(held, "MOST_CELLS", TABLE.size * 30)
    assert turned(path).shape == (4, 360)
    monkeypatch.setattr(held, "MOST_CELLS", 100)
    monkeypatch.delattr(Delimited, "_pieces")
    with pytest.raises(ValueError, match="the limit for transposing is 100"):
        turned(path)


def test_a_file_that_has_changed_is_refused(tmp_path):
    rows = turned(saved(tmp_path / "a.csv"))
    saved(tmp_path / "a.csv", TABLE[1:])
    with pytest.raises(ValueError, match="has changed since it was opened"):
        rows[:]
