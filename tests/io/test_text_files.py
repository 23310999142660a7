"""Tables in text and in Excel, as people save them: the clean file's result, or the cause."""

import gzip
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import cloud, exact

from arraypca import PCA, open_matrix
from arraypca._io import spool
from arraypca._io.matrix import open_with_side_columns
from arraypca._io.text import lines, text_shard

pytest.importorskip("pyarrow")

X = (cloud(60, 3) * 10).round(3)
NAMES = ["größe", "wind speed", "rain"]
IDS = [f"{row:03}" for row in range(len(X))]
TABLE = pd.DataFrame(X, columns=NAMES).assign(site=IDS, note="fine, thanks")[
    ["site", *NAMES, "note"]
]
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


def csv(**options):
    return TABLE.to_csv(**{"index": False, "lineterminator": "\n"} | options)


VARIANTS = {
    "clean": CLEAN,
    "semicolons": csv(sep=";"),
    "tabs": csv(sep="\t"),
    "bars": csv(sep="|"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "all quoted": csv(quoting=1),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": csv(lineterminator="\r\n"),
    "title": "Weather in May\n\n" + CLEAN,
    "padded title": "Weather in May,,,,\n,,,,\n" + CLEAN,
    "title above semicolons": "Weather, in May\n" + csv(sep=";", decimal=","),
    "excel's hint": "sep=;\n" + csv(sep=";"),
    "empty rows": CLEAN.replace("\n010", "\n\n,,,,\n010") + "\n\n,,,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no last line end": CLEAN.rstrip(),
    "spaces": TABLE.drop(columns="note").to_csv(index=False).replace(",", ", "),
    "pandas's index": csv(index=True),
    "mixed line ends": CLEAN.replace("\n01", "\r\n01"),
    "old Mac line ends": csv(lineterminator="\r"),
    "comment": "# exported by foo, version 2, on Monday\n" + CLEAN,
    "preamble": "instrument,X1\nrun,12\n\n" + CLEAN,
    "footnotes": CLEAN + "\nSource: the weather office\n* provisional,,,,\n",
    "Unicode's minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "padded preamble": "instrument,X1,,,\nrun,12,,,\n" + CLEAN,
    "group names": ",Plant,,,\n" + CLEAN,
    "a comment between rows": CLEAN.replace("\n010", "\n# sensor 2 replaced\n010"),
    "the end of a file from DOS": CLEAN + "\x1a",
    "an inch mark": CLEAN.replace('"fine, thanks"', '5" of snow'),
    "a line end in a cell": CLEAN.replace("fine, thanks", "fine,\nthanks"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(saved, name):
    rows = open_matrix(saved(VARIANTS[name]), id_column="site")
    assert (rows.names, rows.ids.tolist()) == (NAMES, IDS)
    assert_array_equal(rows[:], X)


@pytest.mark.parametrize(
    "name", ["A.CSV", "a.tsv", "a.txt", "a.data", "a.dat", "a.raw", "a [1]'s.csv", "a.csv.gz"]
)
def test_names_of_files(saved, name):
    content = gzip.compress(CLEAN.encode()) if name.endswith("gz") else CLEAN
    assert_array_equal(open_matrix(saved(content, name))[:], X)


@pytest.mark.parametrize("options", [{"delimiter": ","}, {}, {"delimiter": ";", "fmt": "%.3f"}])
@pytest.mark.parametrize("width", [1, 3])
def test_no_header(tmp_path, options, width):
    np.savetxt(tmp_path / "a.csv", X[:, :width], **options)
    assert_array_equal(open_matrix(tmp_path / "a.csv")[:], X[:, :width])


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "header",
    [range(2), range(3), [2019, 2020], [2023, 2010, 2000], 4000 - np.arange(12) ** 1.1],
    ids=len,
)
def test_a_scale_is_a_header(saved, header, index):
    table = pd.DataFrame(np.tile(X, 4)[:, : len(header)], columns=header)
    assert_array_equal(open_matrix(saved(table.to_csv(index=index)))[:], table)


@pytest.mark.parametrize("header", [[1, 2, 3], [400.5, 402.5, 404.5], [7157, 672, 1956]])
def test_other_numbers_are_a_header_only_above_row_names(saved, header):
    table = pd.DataFrame(X, columns=header)
    assert_array_equal(open_matrix(saved(table.to_csv()))[:], X)
    with pytest.raises(ValueError, match="header=0 if it is names, or header=None"):
        open_matrix(saved(table.to_csv(index=False)))


@pytest.mark.parametrize(
    "second", ["nm,450,550,850,", "cm-1,1650,1540,2920,", ",396.1,317.9,838.2,"]
)
def test_a_few_wavelengths_below_the_names(saved, second):
    with pytest.raises(ValueError, match="header=1 if it is names, or header=0"):
        open_matrix(saved(CLEAN.replace("\n0", "\ns").replace("\n", f"\n{second}\n", 1)))


def test_wavelengths_above_spectra_that_also_rise(saved):
    table = pd.DataFrame(400 + np.abs(cloud(20, 30)).cumsum(axis=1), columns=range(400, 700, 10))
    assert open_matrix(saved(table.to_csv(index=False))).shape == (20, 30)


@pytest.mark.parametrize("first", ["Sample,450,550,850", "s0,ND,ND,1.2"])
def test_a_first_row_of_words_and_numbers_is_a_question(saved, first):
    labels = range(60) if first[0] == "S" else [f"s{row}" for row in range(1, 61)]
    with pytest.raises(ValueError, match="could be names, or data"):
        open_matrix(saved(f"{first}\n" + pd.DataFrame(X, labels).to_csv(header=False)))


@pytest.mark.parametrize("header", ["auto", 0])
@pytest.mark.parametrize("first", ["s0,ND,ND,ND", "s9,injection failed no data"])
def test_a_failed_sample_is_not_taken_for_units_or_a_remark(saved, first, header):
    body = pd.DataFrame(X).rename(index="s{}".format).to_csv(header=False)
    with pytest.raises(ValueError, match=r"holds 'ND'|has 2 cells"):
        open_matrix(saved(f"id,a,b,c\n{first}\n{body}"), header=header)


@pytest.mark.parametrize(
    ("above", "header"),
    [
        ("# channel 3 gain auto\n" * 90 + "a,b,c\n", "auto"),
        ("# channel 3 gain auto\n" * 150 + "a,b,c\n", 150),
        ("# 400,500,600\n", "auto"),
        ("60\n", "auto"),
        ("TITLE,x,\nPOINTS,60,\nDATA\n", None),
    ],
    ids=range(5),
)
def test_what_instruments_write_above_their_rows(saved, above, header):
    content = above + pd.DataFrame(X).to_csv(header=False, index=False)
    assert_array_equal(open_matrix(saved(content), header=header)[:], X)


def test_years_above_row_names_as_r_writes_them(saved):
    table = pd.DataFrame(X, columns=[2001, 2002, 2003]).rename(index="s{}".format)
    assert_array_equal(open_matrix(saved(table.to_csv(sep=" ", index_label=False)))[:], X)


def test_plinks_pedigree_is_not_genotypes(saved):
    names = "FID IID PAT MAT SEX PHENOTYPE rs1_A rs9_G"
    path = saved(names + "".join(f"\n{n}5 {n}7 0 0 1 -9 {n % 3} 1" for n in range(20)), "a.raw")
    for ids in (None, "IID"):
        assert open_matrix(path, id_column=ids).names == ["rs1_A", "rs9_G"]


def test_a_column_that_one_shard_leaves_empty(saved, tmp_path):
    saved(TABLE[1:].to_csv(index=False), "1.csv")
    path = saved(TABLE[:1].assign(rain=None).to_csv(index=False), "0.csv")
    saved("", "2.csv")
    assert np.argwhere(np.isnan(open_matrix(tmp_path)[:])).tolist() == [[0, 2]]
    assert np.isnan(open_matrix(path, key=NAMES)[:]).tolist() == [[False, False, True]]


@pytest.mark.parametrize("end", ["\n", "\n\n", "\r\r\n"])
@pytest.mark.parametrize("numbers", ["[0.1, 0.2]", "NA\t\t0.5", "True\tFalse"])
def test_a_stray_quote_in_the_last_column(saved, numbers, end):
    rows = [f"{numbers}\tsong"] * 3000
    rows[10] = f'{numbers}\t"Stairway to heaven'
    with pytest.raises(ValueError, match="runs on over rows"):
        open_matrix(saved(end.join(rows)), header=None)


def test_a_last_column_with_no_name(saved):
    rows = open_matrix(saved("a,b,\n" + TABLE[NAMES].to_csv(index=False, header=False)))
    assert rows.names == ["a", "b", "Unnamed: 2"]


def test_row_names_as_r_writes_them(saved):
    content = TABLE.set_index("site")[NAMES].rename(index="s{}".format).to_csv(index_label=False)
    rows = open_matrix(saved(content))
    assert rows.names == NAMES
    assert_array_equal(rows[:], X)


@pytest.mark.parametrize("word", ["", "NA", "n/a", "#N/A", "NaN", "null", "-", "?"])
def test_a_missing_cell(saved, word):
    path = saved(
        TABLE.assign(rain=TABLE.rain.mask(TABLE.index == 5)).to_csv(index=False, na_rep=word)
    )
    assert np.argwhere(np.isnan(open_matrix(path)[:])).tolist() == [[5, 2]]
    with pytest.raises(ValueError, match=r"row 5 of .*a.csv.*'rain'.*missing='impute'"):
        PCA().fit(open_matrix(path))


def with_cell(cell, row=5, copies=1):
    table = pd.concat([TABLE] * copies, ignore_index=True).astype({"rain": object})
    table.loc[row, "rain"] = cell
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_cell("<0.1"), "'rain' holds '<0.1'"),
        (with_cell("oops", 2990, 50), "row 2990 of 'rain' holds 'oops'"),
        (with_cell("1,234"), "comma could be"),
        (TABLE.assign(rain=TABLE.rain.map("{}%".format)).to_csv(index=False), "'rain' holds"),
        (CLEAN + "Total," + ",".join(map(str, X.sum(axis=0))) + ",\n", "totals"),
        (CLEAN.replace("\n007,", "\n007,1,"), "'007,1,.* has 6 cells"),
        (with_cell("x", 1500, 50).replace(",x,", ",1,2,"), "has 6 cells"),
        (CLEAN[:-30], "has 3 cells.*file is whole"),
        (
            CLEAN + "Total," + ",".join(map(str, X.sum(axis=0))) + ",\nSource: us\nx,1,2,3,\n",
            "'Total'",
        ),
        (CLEAN + "Mean," + ",".join(map(str, X.mean(axis=0).round(3))) + ",\n", "means"),
        (CLEAN.replace("\n", "\nid,cm,m/s,mm,-\n", 1), "two rows of names"),
        ("a;b\n1.774;20,38\n2.120;3,5\n", "'1.774', whose point could"),
        (TABLE[NAMES].to_string(index=False), "has 4 cells, but the rows below have 3"),
        ("0,1\n0,4\n2,3\n3,1\n", "names, or data"),
        ("3,1,2\n" + TABLE[NAMES].to_csv(index=False, header=False), "names, or data"),
        (TABLE.assign(rain=TABLE.rain.where(TABLE.rain > 9, "ND")).to_csv(), "holds 'ND'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        ("name,a\ns0,<0.1\ns1,0.5\ns2,0.7\ns3,0.2\n", "'a' holds '<0.1'"),
        ("a,b\n1.5,ND\n0.5,ND\n" + "0.7,0.1\n0.2,0.4\n0.3,0.9\n" * 2, "'b' holds 'ND'"),
        (
            "gene,101,57,233\n" + "".join(f"g{n},{n},300,{7 * n}\n" for n in range(0, 90, 9)),
            "names, or data",
        ),
        ("a\tb\tt\n" + "1\t2\tx\n" * 1500 + '1\t2\t"y\n3\t4\tz"\n', "runs on"),
        (CLEAN.replace("\n007,", "\ns7\n007,"), "'s7' has 1 cells"),
        ("", "empty"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("a,b\nx,y\nz,w\n", "no matrix of numbers"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_refusal_names_its_cause(saved, content, cause):
    with pytest.raises(ValueError, match=rf"a\.csv.*{cause}"):
        open_matrix(saved(content))


def test_a_column_that_starts_empty_or_whole_is_read_in_full(saved):
    table = pd.DataFrame({"a": np.arange(5000.0) % 7, "b": np.nan, "c": 1.5})
    table.loc[4990:, ["a", "b"]] = 0.25
    assert_array_equal(open_matrix(saved(table.to_csv(index=False, float_format="%g")))[:], table)


def test_vectors_in_a_cell(saved):
    rows = open_matrix(saved(pd.DataFrame({"text": "a", "v": X.tolist()}).to_csv(index=False)))
    assert rows.key == "v"
    assert_array_equal(rows[:], X)


@pytest.mark.parametrize(
    "record",
    [
        lambda row: {"text": "a", "embedding": row},
        lambda row: dict(zip(NAMES, row, strict=True)),
        lambda row: row,
        lambda row: {"embedding": {"values": row}, "mixed": row[0] > 0 or "text"},
        lambda row: dict(zip("tTp", row, strict=True)),
    ],
)
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_json_lines(saved, record, start):
    content = start + "\n".join(json.dumps(record(row)) for row in X.tolist()) + "\n\n"
    assert_array_equal(open_matrix(saved(content, "a.jsonl"))[:], X)


def test_json_lines_keep_late_fractions_and_ids_as_text(saved):
    records = [{"id": str(row), "v": [row % 5, 1]} for row in range(3000)] + [
        {"id": "7a", "v": [0.5, 1]}
    ]
    rows = open_matrix(saved("\n".join(map(json.dumps, records)), "a.jsonl"), id_column="id")
    assert (rows[-1:].tolist(), rows.ids[[0, -1]].tolist()) == ([[0.5, 1]], ["0", "7a"])


def test_json_keys_that_start_null_may_be_set_aside_or_excluded_by_a_range(saved):
    late = [None] * 1200 + [7]
    records = [{"a": row / 8, "b": 0.5, "y": y, "z": y} for row, y in enumerate(late)]
    path = saved("\n".join(map(json.dumps, records)), "a.jsonl")
    assert open_matrix(path, exclude="y..z").shape == (1201, 2)
    rows = open_with_side_columns(path, {"y": "labels"}, exclude="z")
    assert (rows.shape, rows.side_column("y").values[-1]) == ((1201, 2), 7)
    with pytest.raises(ValueError, match="row 0 has no id in 'y'"):
        _ = open_matrix(path, id_column="y", exclude="z").ids
    with pytest.raises(ValueError, match="'z' holds numbers"):
        open_matrix(path, exclude="y")


@pytest.mark.parametrize(
    ("last", "cause"), [('{"v": [1, 2]}', "row 60 has 2 values"), ('{"v": [1, 2', "line 61 is not")]
)
def test_a_bad_line_of_json(saved, last, cause):
    content = "".join(json.dumps({"v": row}) + "\n" for row in X.tolist()) + last
    with pytest.raises(ValueError, match=cause):
        open_matrix(saved(content, "a.jsonl"))


@pytest.mark.parametrize(
    ("beside", "options"),
    [
        ({}, {"key": NAMES}),
        ({}, {"key": "größe..rain"}),
        ({}, {"exclude": "note"}),
        ({}, {"exclude_if_present": ["note"]}),
        ({}, {"id_column": "note"}),
        ({"note": "tags"}, {}),
        ({"note": "labels"}, {}),
    ],
)
def test_commas_outside_the_matrix_do_not_overrule_its_points(saved, beside, options):
    path = saved(TABLE.assign(note=[f"{row},2" for row in range(len(X))]).to_csv(index=False))
    assert_array_equal(open_with_side_columns(path, beside, **options)[:], X)


def test_another_column_of_numbers_settles_a_doubtful_mark_but_tags_do_not(saved):
    path = saved("a;b;c\n1,234;1.234;1,2\n5,678;5.678;3,4\n")
    assert open_matrix(path, key=["a"])[:].tolist() == [[1.234], [5.678]]
    with pytest.raises(ValueError, match="whose point could"):
        open_matrix(path, key=["b"])
    with pytest.raises(ValueError, match="whose comma could"):
        open_with_side_columns(path, {"c": "tags"}, key=["a"])


def test_text_is_parsed_once(saved, monkeypatch):
    rows = open_matrix(saved(CLEAN))
    monkeypatch.setattr(text_shard.Text, "_read_header", None)
    model = PCA(2, svd_solver="randomized").fit(pickle.loads(pickle.dumps(rows)))
    assert_allclose(model.explained_variance_, exact(X)[0][:2])
    turned = PCA(2).fit(TABLE[NAMES[::-1]])
    assert_allclose(turned.transform(rows), turned.transform(TABLE[NAMES[::-1]]))


def test_a_folder_of_tables_with_columns_in_other_orders(saved, tmp_path):
    saved(TABLE[:30].to_csv(index=False), "1.csv")
    saved(TABLE[30:].iloc[:, ::-1].to_csv(index=False), "2.csv")
    saved(TABLE[:0].to_csv(index=False), "3.csv")
    rows = open_matrix(tmp_path, id_column="site")
    assert_array_equal(rows[:], X)
    assert rows.ids.tolist() == IDS


def test_a_key_that_appears_late_is_not_lost(saved):
    records = [{"a": row / 2, "b": 0.5, "c": None} for row in range(3000)] + [{"a": 1, "c": 2.5}]
    path = saved("\n".join(map(json.dumps, records)), "a.jsonl")
    with pytest.raises(ValueError, match="'c' holds numbers"):
        open_matrix(path)
    assert open_matrix(path, key=["a", "b"]).shape == (3001, 2)


def test_what_the_caller_names_is_a_header(saved):
    rows = open_matrix(
        saved("site,3,1,2\n" + TABLE.iloc[:, :4].to_csv(index=False, header=False)),
        id_column="site",
    )
    assert (rows.names, rows.ids.tolist()) == (["3", "1", "2"], IDS)


def test_numpys_header_and_its_way_to_print_a_vector(saved, tmp_path):
    np.savetxt(path := tmp_path / "a.txt", X, header="a b c")
    assert open_matrix(path).names == ["a", "b", "c"]
    assert_allclose(open_matrix(saved(pd.DataFrame({"v": list(X)}).to_csv()))[:], X)


def test_labels_that_look_like_numbers_are_left_out(saved):
    table = TABLE[NAMES].assign(seat=["1A", "2B"] * 30, tweet=2**60 + np.arange(60), ok=X[:, 0] > 0)
    rows = open_matrix(saved(table.to_csv(index=False)))
    assert rows.left_out == ["seat", "tweet"]
    assert_array_equal(rows[:], np.column_stack([X, X[:, 0] > 0]))
    assert open_matrix(saved(CLEAN), key="größe..rain").names == NAMES


def test_a_wide_table(saved):
    values = np.random.default_rng(0).integers(100, size=(12, 20_000))
    assert_array_equal(open_matrix(saved(pd.DataFrame(values).add_prefix("g").to_csv()))[:], values)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_file_of_many_blocks(tmp_path, suffix):
    table = pd.DataFrame(cloud(150_000, 4).round(4), columns=list("abcd")).assign(id=range(150_000))
    path = tmp_path / f"a.{suffix}"
    table.to_csv(path, index=False) if suffix == "csv" else table.to_json(
        path, orient="records", lines=True
    )
    rows = open_matrix(path, id_column="id")
    assert_array_equal(np.column_stack([rows[:], rows.ids]), table)


def test_ids_are_text_if_those_of_any_file_are(saved, tmp_path):
    saved("id,a\n1,0.5\n2,1.5\n", "1.csv"), saved("id,a\n007,2.5\n", "2.csv")
    assert open_matrix(tmp_path, id_column="id").ids.tolist() == ["1", "2", "007"]


def test_nan_as_python_writes_it_in_json(saved):
    path = saved('{"a": 1.5, "b": NaN}\n{"a": NaN, "b": 2.5}\n', "a.jsonl")
    assert_array_equal(open_matrix(path)[:], [[1.5, np.nan], [np.nan, 2.5]])


@pytest.mark.parametrize(
    ("content", "names", "values"),
    [
        ("a\tref\n1\tSmith, 2020\n3\tJones, 2018\n4\tLee, 2021\n", ["a"], [1, 3, 4]),
        ("a,gene\n1,TP53|7157\n3,EGFR|1956\n4,MYC|4609\n", ["a"], [1, 3, 4]),
        ("country,2019,2020\nFR,310,4200\nDE,1500,980\n", ["2019", "2020"], [310, 4200, 1500, 980]),
        ("0.0,1.0\n0.1,0.9\n0.2,0.8\n", ["x0", "x1"], [0, 1, 0.1, 0.9, 0.2, 0.8]),
        ("ID,0.5\nTX,0.7\nNY,0.1\n", ["x1"], [0.5, 0.7, 0.1]),
        ("s0,\ns1,0.5\ns2,0.7\n", ["x1"], [np.nan, 0.5, 0.7]),
        ("sample,Na\ns0,0.5\ns1,0.7\n", ["Na"], [0.5, 0.7]),
        ("a\n1,5\n2,25\n3,75\n", ["a"], [1.5, 2.25, 3.75]),
        ("1,5\n2,25\n3,75\n", ["x0", "x1"], [1, 5, 2, 25, 3, 75]),
        ('a,t\n1.5,red\n0.5,"1,2"\n0.7,blue\n0.1,pink\n', ["a"], [1.5, 0.5, 0.7, 0.1]),
        ("a,b\n1,2\n3,5\nSource: a survey,\n", ["a", "b"], [1, 2, 3, 5]),
        ("a,b\n1,0\n0,1\n0,0\n0,0\n1,1\n", ["a", "b"], [1, 0, 0, 1, 0, 0, 0, 0, 1, 1]),
        ("0.5,\n" * 1500 + "0.5,2\n", ["x0", "x1"], [0.5, np.nan] * 1500 + [0.5, 2]),
    ],
    ids=range(13),
)
def test_tables_that_could_be_misjudged(saved, content, names, values):
    rows = open_matrix(saved(content))
    assert rows.names == names
    assert_array_equal(rows[:].ravel(), values)


@pytest.mark.parametrize(("width", "cell"), [(9000, np.ndarray.tolist), (384, np.asarray)])
def test_long_vectors_in_a_cell(saved, width, cell):
    values = np.random.default_rng(0).random((20, width))
    assert_allclose(
        open_matrix(saved(pd.DataFrame({"v": map(cell, values)}).to_csv()))[:], values, atol=1e-8
    )


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("gap", ["   ", " \t ", " "])
def test_columns_that_are_lined_up(saved, gap, end):
    body = [gap.join([f' "s  {row}"', *(f"{x:9.3f}" for x in X[row]), ""]) for row in range(60)]
    content = end.join(["Weather in May of 2020, by site", gap.join(["site", *"abc"]), *body])
    rows = open_matrix(saved(content, "a.dat"), id_column="site")
    assert (rows.names, rows.ids[7]) == (list("abc"), "s  7")
    assert_array_equal(rows[:], X)


@pytest.mark.parametrize("names", ["abc", "012"])
def test_a_table_as_pandas_prints_it(saved, names):
    rows = open_matrix(saved(pd.DataFrame(X, columns=list(names)).to_string()))
    assert rows.names == list(names)
    assert_array_equal(rows[:], X)


@pytest.mark.parametrize("column", [0, 2, 4])
@pytest.mark.parametrize("row", [0, 10, 2000, 2998])
@pytest.mark.parametrize("closed_after", [None, 1, 500])
def test_a_stray_quote_never_hides_a_row(saved, column, row, closed_after):
    cells = [[f"an item {n}", "0.5", "a b", str(n % 7), "c d"] for n in range(3000)]
    cells[row][column] = '"Big item'
    if closed_after and row + closed_after < len(cells):
        cells[row + closed_after][column] = 'of 5"'
    with pytest.raises(ValueError, match="quote"):
        open_matrix(saved("\n".join(map(",".join, [list("nabcd"), *cells]))))


@pytest.mark.parametrize("cell", ["true1", "truefalse", "-true"])
def test_only_a_whole_cell_is_a_truth_value(saved, cell):
    content = "a,b\n" + "1.5, TRUE \n2.5,false\n0.5,\n" * 400
    assert_array_equal(open_matrix(saved(content))[:3][:, 1], [1, 0, np.nan])
    with pytest.raises(ValueError, match=f"row 1200 of 'b' holds '{cell}'"):
        open_matrix(saved(f"{content}1.5,{cell}\n"))


def test_numbers_with_an_exponent_are_not_integers(saved):
    floats = "".join(f'"[1e-05, {n}E-04, 3]",0.{n},1.{n}\n' for n in range(20))
    assert open_matrix(saved(f"v,a,b\n{floats}")).shape == (20, 3)
    integers = "".join(f'"[1, {n}, 3]",{n}e-5,3E-{n}\n' for n in range(20))
    with pytest.raises(ValueError, match="lists of integers in 'v', 2 columns of floats"):
        open_matrix(saved(f"v,a,b\n{integers}"))


@pytest.mark.parametrize("row", [0, 10, 1200, 1500])
@pytest.mark.parametrize("comment", ["# 12,1.0,2.0", "# cleaned, dried, restarted"])
@pytest.mark.parametrize("label", ["0.", "s", "# of s"])
def test_a_comment_as_wide_as_a_row_is_skipped_wherever_it_is(saved, row, comment, label):
    values = np.random.default_rng(0).random((1500, 2)).round(3)
    body = [f"{label if n % 2 else '0.'}{n},{a},{b}" for n, (a, b) in enumerate(values)]
    body.insert(row, comment)
    rows = open_matrix(saved("\n".join(["n,a,b", *body])), key=["a", "b"])
    assert_array_equal(rows[:], values)
    assert rows.left_out[-1].startswith(f"the line {comment[:4]}")


def test_a_stray_quote_in_a_comment_hides_no_rows(saved):
    body = [f"s{n},0.{n},a b" for n in range(3000)]
    body[2000], body[2010] = '# 12,0.5,"Big item', 's,0.5,of 5"'
    with pytest.raises(ValueError, match="quote"):
        open_matrix(saved("\n".join(["id,a,t", *body])))


def test_a_row_with_no_numbers_is_kept(saved):
    content = CLEAN.replace("\n010", "\nCluster: A,,,,\n010") + "Western Sahara,,,,\n"
    rows = open_matrix(saved(content), id_column="site")
    assert rows.ids[np.isnan(rows[:]).all(axis=1)].tolist() == ["Cluster: A", "Western Sahara"]


@pytest.mark.parametrize("content", ["a title\n" * 101, "# a remark\n" * 101], ids=len)
def test_only_a_few_lines_are_skipped(saved, content):
    with pytest.raises(ValueError, match="100"):
        open_matrix(saved(content + with_cell(1, copies=9)))
    with pytest.raises(ValueError, match="over 100 of its lines"):
        open_matrix(saved(with_cell(1, copies=9) + "Note: see above\n" * 101))


def test_repeated_names_are_told_apart_as_pandas_does(saved):
    path = saved("a,a,a.1,,a\n" + "1,2,3,0.5,5\n2,1,7,1.5,3\n")
    assert open_matrix(path).names == list(pd.read_csv(path))


@pytest.mark.parametrize("label", ["", "rownames", "row.names", "Unnamed: 0"])
@pytest.mark.parametrize("names", [1951 + np.arange(60), np.arange(60) / 4 + 0.1, IDS], ids=len)
def test_row_names_are_the_ids(saved, label, names):
    path = saved(pd.DataFrame(X, names, NAMES).to_csv(index_label=label))
    rows = open_matrix(path)
    assert (list(map(str, rows.ids)), rows.left_out) == (list(map(str, names)), [])
    assert_array_equal(rows[:], X)
    assert open_matrix(path, exclude=rows.id_column).ids is None


def test_row_names_that_repeat_or_have_gaps_are_only_left_out(saved, tmp_path):
    for name in ("1.csv", "2.csv"):
        saved(TABLE[NAMES].to_csv(), name)
    rows = open_matrix(tmp_path)
    assert (rows.ids, rows.left_out) == (None, ["Unnamed: 0"])
    assert (
        open_matrix(saved(TABLE[NAMES].to_csv().replace("\n7,", "\n,"))).with_own_ids().ids is None
    )


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("long", [2**53 + 1, -(10**18) - 1])
@pytest.mark.parametrize("row", [0, 2500])
def test_a_long_integer_is_never_rounded(saved, suffix, long, row):
    table = pd.DataFrame({"t": np.arange(3000) % 9, "b": 0.5, "huge": 1e30})
    table.loc[row, "t"] = long
    content = table.to_json(orient="records", lines=True)
    path = saved(table.to_csv(index=False) if suffix == "csv" else content, f"a.{suffix}")
    without_long_floats = "above 2..53, and no type on this platform"
    with pytest.raises(
        ValueError, match=rf"'t' holds '{long}'.*exclude=.'t'.|{without_long_floats}"
    ):
        open_matrix(path)
    assert_array_equal(open_matrix(path, exclude="t")[:], table[["b", "huge"]])


def test_categories_with_numbers_in_them_are_text(saved):
    table = TABLE[NAMES].assign(size=["<1l", "1.5l", ">2l"] * 20)
    assert open_matrix(saved(table.to_csv(index=False))).left_out == ["size"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("row", [0, 1500])
def test_a_long_document_beside_the_numbers(saved, suffix, row):
    table = pd.DataFrame({"a": np.arange(2000) / 7, "text": "hi", "b": 0.5}).round(3)
    table.loc[row, "text"] = "x y" * 10**6
    content = table.to_json(orient="records", lines=True)
    path = saved(table.to_csv(index=False) if suffix == "csv" else content, f"a.{suffix}")
    assert_array_equal(open_matrix(path)[:], table[["a", "b"]])


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_row_past_the_limit(saved, monkeypatch, suffix):
    monkeypatch.setattr(lines, "LONGEST_ROW", 2**21)
    table = pd.DataFrame({"a": np.arange(2000) / 7, "text": "hi"})
    table.loc[1500, "text"] = "x" * 2**24
    content = table.to_json(orient="records", lines=True)
    with pytest.raises(ValueError, match="longer than the limit"):
        open_matrix(saved(table.to_csv() if suffix == "csv" else content, f"a.{suffix}"))


@pytest.mark.parametrize(
    "cell",
    ["[" + "1234, " * 40 + "...]", "1" * 10**5 + "x", "1 " * 10**5 + "!?!", "1." * 10**5],
    ids=range(4),
)
def test_cells_and_names_on_which_a_pattern_could_backtrack(saved, cell):
    """These would not end, or not within the suite's time."""
    table = TABLE[NAMES][:5].assign(**{cell: cell})
    assert_array_equal(open_matrix(saved(table.to_csv()), key=NAMES)[:], X[:5])


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="it lists the open files")
def test_many_files_keep_only_a_few_open(saved, tmp_path):
    for part in range(60):
        saved(TABLE[part : part + 1].to_csv(index=False), f"{part}.csv")
    before = len(list(Path("/proc/self/fd").iterdir()))
    rows = open_matrix(tmp_path, id_column="site")
    blocks = list(rows.read([(slice(row, row + 1), slice(None)) for row in range(60)]))
    assert len(list(Path("/proc/self/fd").iterdir())) <= before + 2
    assert_array_equal(np.concatenate(blocks), X)
    assert rows.ids.tolist() == IDS


def test_spools_that_share_a_file():
    with spool.sharing_files():
        first, second = spool.Spool(np.int64), spool.Spool(np.int64)
    for start in range(0, 100, 10):
        first.append(np.arange(start, start + 5))
        first.append(np.arange(start + 5, start + 10))
        second.append(-np.arange(start, start + 10))
    assert_array_equal(first[7:83], np.arange(7, 83))
    assert_array_equal(second[:], -np.arange(100))


@pytest.mark.parametrize("text_columns", [{}, {"group": "ctrl"}])
@pytest.mark.parametrize("separator", ";\t")
def test_a_title_does_not_turn_decimal_commas_into_separators(saved, separator, text_columns):
    table = TABLE[NAMES].assign(**text_columns)
    rows = table.to_csv(sep=separator, decimal=",", index=False, header=False)
    with pytest.raises(ValueError, match=r"decimal marks.*Delete any title.*header=0"):
        open_matrix(saved("Weather, May, raw, final\n" + rows))
    assert_array_equal(open_matrix(saved(rows))[:], X)


def test_commas_separate_cells_beside_tabs_or_under_a_given_header(saved):
    assert open_matrix(saved("a,\tb\n" + "1,\t2\n3,\t5\n" * 9))[:1].tolist() == [[1, 2]]
    assert open_matrix(saved("a,genotype,b\n" + "1,0|1,4\n2,1|1,9\n" * 9)).names == ["a", "b"]
    assert open_matrix(saved("a,b,tags\n" + "1,4,x;y\n2,9,y;z\n" * 9)).names == ["a", "b"]
    tagged = saved("a,tags,b\n" + "1,3;7,4\n2,5;6,9\n" * 9)
    assert open_matrix(tagged, header=0)[:1].tolist() == [[1, 4]]


def test_a_column_may_mix_every_spelling_of_a_number(saved):
    spellings = ["1.5", "inf", "-Infinity", "7", ".5", "2e3", "3.", "-1.25E-2"]
    for first, last in itertools.product(spellings, repeat=2):
        rows = open_matrix(saved(f"a,b\n0.25,1.5\n{first},2.5\n{last},0.1\n"))
        assert rows[:][:, 0].tolist() == [0.25, float(first), float(last)]
