"""`index --tags`, and `search --where` and `--shortlist`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from arraypca import Compressor, load
from arraypca._cli import main

X = np.random.default_rng(0).standard_normal((60, 8)).round(4)
TABLE = pd.DataFrame(X).add_prefix("x")
TABLE["tenant"] = np.resize(["007", "7", "a=b,c"], 60)
TABLE["year"] = np.resize([2020, 2021, 2022, -1], 60)
INDEX = "index a.csv b.csv --bytes 4 -o i"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[:40].to_csv("a.csv", index=False)
    TABLE[40:].to_csv("b.csv", index=False)
    np.save("q.npy", X[:2])


def test_tags_are_stored_and_are_no_part_of_the_matrix(run, capsys):
    facts = run(f"{INDEX} --tags tenant --tags year --queries q.npy")
    assert (facts["columns"], facts["left_out"]) == (8, [])
    assert facts["tags"] == run("inspect i")["tags"] == {"tenant": "text", "year": "integers"}
    assert load("i").tag_types == {"tenant": str, "year": int}
    assert main(f"{INDEX} --tags tenant,year --force".split()) == 0
    assert "Tags       'tenant' (text), 'year' (integers)" in capsys.readouterr().out


def test_where_keeps_the_rows_with_those_values(run):
    run(f"{INDEX} --tags tenant,year")
    filters = {
        "--where tenant=007": TABLE.tenant == "007",
        "--where tenant=a=b,c --rerank a.csv b.csv": TABLE.tenant == "a=b,c",
        "--where year=-1 --where tenant=7 --where year=2020 --where year=1999": (
            (TABLE.tenant == "7") & TABLE.year.isin([-1, 2020])
        ),
    }
    for options, passes in filters.items():
        for ids in run(f"search i q.npy -k 60 {options}")["ids"]:
            assert sorted(ids) == np.flatnonzero(passes).tolist()


def test_a_value_that_no_row_has_gives_no_hits_and_says_so(run, capsys):
    run(f"{INDEX} --tags tenant,year")
    assert main(["search", "i", "q.npy", "--where=tenant=\x1b", "--where=year=2020", "--json"]) == 0
    shown = capsys.readouterr()
    assert json.loads(shown.out)["ids"] == [[], []]
    assert r"no hits, since no row has '\x1b' in 'tenant', and 2020 in 'year'" in shown.err


def test_a_filter_that_cannot_be_meant_is_refused(run, refused):
    run(f"{INDEX} --tags tenant,year")
    assert "Its tags are 'tenant', 'year'" in refused("search i q.npy --where owner=7")
    assert "that tag holds integers" in refused("search i q.npy --where year=2020,2021")
    with pytest.raises(SystemExit, match="2"):
        main(["search", "i", "q.npy", "--where", "year"])


def test_an_index_without_tags_says_how_to_get_them(run, refused):
    assert run(f"{INDEX} --exclude tenant,year")["tags"] == {}
    assert "arraypca index --tags" in refused("search i q.npy --where year=2020")


def test_a_bad_tag_is_found_before_the_fit(refused, monkeypatch):
    monkeypatch.delattr(Compressor, "fit")
    assert "no 'owner' for tags" in refused(f"{INDEX} --tags owner")
    assert "no 'year' for tags" in refused("index q.npy --bytes 4 -o i --tags year")
    TABLE[40:].assign(tenant=["7", "7", "7", None] * 5).to_csv("b.csv", index=False)
    missing = f"row 3 of {str(Path('b.csv').absolute())!r} has no tag in 'tenant'"
    assert missing in refused(f"{INDEX} --tags year,tenant")
    TABLE.assign(note="a\0").to_parquet("a.parquet")
    assert "NUL" in refused("index a.parquet --bytes 4 -o i --tags note,year")
    assert "tags must be integers or text" in refused(
        "index a.parquet --bytes 4 -o i --tags x0,year"
    )


def test_the_shortlist_is_how_many_rows_are_reranked(run, refused):
    run(f"{INDEX} --tags tenant,year")
    by_codes = run("search i q.npy")["ids"]
    few = run("search i q.npy --rerank a.csv b.csv --shortlist 10")["ids"]
    every = run("search i q.npy --rerank a.csv b.csv --shortlist 60")["ids"]
    assert np.sort(few).tolist() == np.sort(by_codes).tolist() != np.sort(every).tolist()
    assert "Add --rerank" in refused("search i q.npy --shortlist 10")
