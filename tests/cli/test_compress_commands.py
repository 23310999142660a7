"""compress, apply, evaluate and inspect."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.preprocessing import MinMaxScaler, normalize
from test_compressor import ROWS, scores_of

from arraypca import PCA, Compressor, load, open_matrix, save
from arraypca._cli import main
from arraypca._io.writing.drafts import NpyRows

COMPRESS = "compress rows.npy -o codes.npy --model m.safetensors"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS[:3000])


@pytest.mark.parametrize("size", ["--bytes 24", "--components 40 --dtype int8 --metric l2"])
def test_apply_reproduces_compress(run, size):
    facts = run(f"{COMPRESS} {size}")
    assert np.load("codes.npy").nbytes == 3000 * facts["bytes_per_row"]
    assert not run("apply m.safetensors rows.npy -o again.npy")["worse"]
    assert Path("again.npy").read_bytes() == Path("codes.npy").read_bytes()
    assert run("inspect m.safetensors")["code_size_"] == facts["bytes_per_row"]


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_the_recall_that_is_printed_is_the_true_one(run, metric):
    np.save("queries.npy", queries := ROWS[3000:3300])
    facts = run(f"{COMPRESS} --bytes 16 --metric {metric} --queries queries.npy")
    found = load("m.safetensors").search(queries, np.load("codes.npy"), 10)[1]
    true = np.argsort(-scores_of(queries, ROWS[:3000], metric))[:, :10]
    assert facts["recall"] == pytest.approx(np.mean(found[:, :, None] == true[:, None]) * 10)
    sampled = run(f"{COMPRESS} --bytes 16 --metric {metric} --force")
    assert sampled["recall"] == pytest.approx(facts["recall"], abs=0.035)


def test_recall_picks_the_smallest_size(run, refused):
    facts = run(f"{COMPRESS} --recall 0.8")
    assert facts["recall"] >= 0.8
    assert run(f"{COMPRESS} --force --bytes {facts['bytes_per_row'] - 1}")["recall"] < 0.8
    assert "No size reaches" in refused(f"{COMPRESS} --force --recall 1 --dtype int8")


def test_apply_notices_other_rows(run, capsys):
    run(f"{COMPRESS} --bytes 24")
    np.save("noise.npy", np.random.default_rng(0).standard_normal((100, 96)))
    assert main(["apply", "m.safetensors", "noise.npy", "-o", "noise-codes.npy"]) == 0
    assert "much worse" in capsys.readouterr().err


def test_apply_and_inspect_take_a_pca(run):
    save(model := PCA(3).fit(ROWS), "pca.safetensors")
    run("apply pca.safetensors rows.npy -o scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), model.transform(ROWS[:3000]), atol=1e-6)
    assert run("inspect pca.safetensors")["n_components_"] == 3


def test_evaluate(run):
    table = run("evaluate rows.npy --plot recall.png")["results"]
    packed = [row["recall"] for row in table if row["code"] == "packed"]
    assert packed == sorted(packed)
    assert packed[-1] > 0.9
    assert Path("recall.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("symlinks")
def test_nothing_is_overwritten_by_mistake(run, refused):
    run(f"{COMPRESS} --bytes 24")
    Path("soft.npy").symlink_to("rows.npy")
    Path("hard.npy").hardlink_to("rows.npy")
    Path("model.npy").symlink_to("m.safetensors")
    assert "--force" in refused(f"{COMPRESS} --bytes 8")
    assert "Two outputs" in refused("compress rows.npy --bytes 8 -o x --model ./x")
    for name in ("rows.npy", "soft.npy", "hard.npy", "model.npy"):
        assert "also an input" in refused(f"apply m.safetensors rows.npy -o {name} --force")
    assert "also an input" in refused("compress rows.npy --bytes 8 -o x --model soft.npy --force")
    Path("notes").write_text("keep me")
    assert "not a .npy file" in refused("apply m.safetensors rows.npy -o notes --force")
    Path("codes.npy").chmod(0o444)
    assert "read-only" in refused(f"{COMPRESS} --bytes 8 --force")


def test_errors_are_one_line(refused):
    assert "No file matches" in refused("compress missing.npy --bytes 8 -o x --model y")
    assert "no folder" in refused("compress rows.npy --bytes 8 -o a/x --model y")
    assert "at least 4" in refused(f"{COMPRESS} --bytes 1")
    assert "not a model" in refused("inspect rows.npy")
    save(Compressor(2).fit(ROWS[:, :5]), "m.safetensors")
    assert "expecting 5" in refused("apply m.safetensors rows.npy -o x")


@pytest.mark.parametrize(
    "sent", [sent for sent in signal.Signals if sent.name in ("SIGINT", "SIGTERM", "SIGHUP")]
)
def test_an_interruption_leaves_the_old_outputs(run, refused, monkeypatch, sent):
    run(f"{COMPRESS} --bytes 24")
    monkeypatch.setattr(NpyRows, "__setitem__", lambda *_: signal.raise_signal(sent))
    usual = signal.default_int_handler if sent == signal.SIGINT else signal.SIG_DFL
    previous = signal.signal(sent, usual)
    try:
        assert "interrupted" in refused(f"{COMPRESS} --bytes 8 --force")
    finally:
        signal.signal(sent, previous)


def test_a_full_disk_leaves_nothing():
    pytest.importorskip("resource")
    script = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, [2**19] * 2); import arraypca.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *f"{COMPRESS} --components 96".split()],
        text=True,
        capture_output=True,
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "codes.npy" in done.stderr
    assert [path.name for path in Path().iterdir()] == ["rows.npy"]


def test_an_interruption_between_the_renames_does_not_mix_old_and_new(run, monkeypatch):
    run(f"{COMPRESS} --bytes 24")
    replace = Path.replace

    def interrupted(draft, target):
        replace(draft, target)
        if target.name == "codes.npy":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    assert main(f"{COMPRESS} --bytes 8 --force".split()) == 130
    assert load("m.safetensors").code_size_ == np.load("codes.npy").shape[1] == 8


def test_parquet_columns_are_matched_by_name(run):
    table = pd.DataFrame(ROWS[:3000]).add_prefix("x")
    table.to_parquet("a.parquet")
    table[table.columns[::-1]].to_parquet("b.parquet")
    line = "compress a.parquet --bytes 24 -o codes.npy --model m --queries b.parquet"
    assert run(line)["recall"] > 0.7
    table[table.columns[::-1]].assign(label=1).to_parquet("b.parquet")
    assert not run("apply m b.parquet -o again.npy")["worse"]
    assert Path("again.npy").read_bytes() == Path("codes.npy").read_bytes()


def test_the_commands_name_what_they_read_and_left_out(run, refused, capsys):
    labels = {"id": range(3000), "text": "a", "label": 1}
    pd.DataFrame(labels | {"v": list(ROWS[:3000])}).to_parquet("a.parquet")
    line = "compress a.parquet --bytes 24 -o codes.npy --model m --force"
    for command in (line, "apply m a.parquet -o again.npy --force", "evaluate a.parquet"):
        facts = run(command)
        assert (facts["key"], facts["left_out"]) == ("v", list(labels))
    assert main(line.split()) == 0
    assert "'v' in 1 file(s), leaving out 'id', 'text', 'label'" in capsys.readouterr().out
    pd.DataFrame(labels | {"v": [row.tobytes() for row in ROWS[:3000]]}).to_parquet("a.parquet")
    assert "'v' holds binary values" in refused(line)


@pytest.fixture
def shards():
    """Twelve files, whose natural order is not that of their names as text."""
    table = pd.DataFrame({"doc": [f"00{row}" for row in range(3000)], "v": list(ROWS[:3000])})
    Path("shards").mkdir()
    for part in range(12):
        table[250 * part : 250 * (part + 1)].to_parquet(f"shards/part-{part}.parquet", index=False)
    return table


def test_ids_travel_with_the_codes(run, shards):
    run("compress shards --bytes 24 --id-column doc -o codes.parquet --model m")
    run("apply m shards --id-column doc -o again.parquet")
    written, model = pd.read_parquet("codes.parquet"), load("m")
    assert list(written.columns) == ["doc", "code"]
    assert list(written.doc) == list(shards.doc)
    np.testing.assert_array_equal(np.stack(written.code), model.encode(ROWS[:3000]))
    assert Path("again.parquet").read_bytes() == Path("codes.parquet").read_bytes()
    assert sorted(path.name for path in Path().iterdir() if path.name[0] == ".") == []

    codes = open_matrix("codes.parquet", id_column="doc")
    assert codes.ids[model.search(ROWS[2999], codes, 1)[1]].tolist() == [["002999"]]
    other = Compressor(n_bytes=24).fit(ROWS[3000:])
    for call in (lambda: other.search(ROWS[:1], codes, 1), lambda: other.decode(codes)):
        with pytest.raises(ValueError, match="codes of another model"):
            call()


def test_index_and_search(run, shards, capsys):
    facts = run("index shards --recall 0.8 --id-column doc -o index.safetensors")
    assert 0.8 <= facts["recall"] < 0.85
    assert run("inspect index.safetensors")["rows"] == 3000
    shards[5:8].assign(doc=["a", "\x1b[2J", "c"]).to_parquet("queries.parquet")
    found = run("search index.safetensors queries.parquet -k 3 --id-column doc --rerank shards")
    assert [ids[0] for ids in found["ids"]] == ["005", "006", "007"]
    assert found["queries"] == ["a", "\x1b[2J", "c"]
    assert [scores[0] for scores in found["scores"]] == pytest.approx([1] * 3)
    assert main(["search", "index.safetensors", "queries.parquet", "--id-column", "doc"]) == 0
    assert "\x1b" not in capsys.readouterr().out


def test_search_refuses_queries_that_are_npy_only_in_name(run, refused):
    run("index rows.npy --bytes 8 -o index.safetensors")
    np.save("query.npy", ROWS[7])
    assert run("search index.safetensors query.npy -k 1")["ids"] == [[7]]
    np.savez("archive.npz", query=ROWS[7])
    archive = Path("archive.npz").read_bytes()
    damaged_header = Path("query.npy").read_bytes().replace(b"}", b" ", 1)
    for contents in (archive, archive[:50], damaged_header):
        Path("bad.npy").write_bytes(contents)
        assert "Cannot read" in refused("search index.safetensors bad.npy")


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([5, *list(range(2999))], "repeat 5"),
        ([*range(2999), None], "row 2999 has no id in 'id'"),
        (np.arange(3000) / 2, "row 1 has 0.5"),
    ],
)
def test_bad_ids_are_refused(refused, ids, message):
    pd.DataFrame({"id": ids, "v": list(ROWS[:3000])}).to_parquet("a.parquet")
    assert message in refused("index a.parquet --bytes 8 --id-column id -o i")
    assert "has no 'key' for ids" in refused("index a.parquet --bytes 8 --id-column key -o i")
    assert "cannot hold the ids" in refused(
        "compress a.parquet --bytes 8 --id-column id -o c.npy --model m"
    )


def test_evaluate_takes_sizes_and_k(run):
    facts = run("evaluate rows.npy --bytes 12,24 48 -k 5")
    table = pd.DataFrame(facts["results"]).set_index(["code", "bytes"])
    assert (facts["k"], list(table.loc["packed"].index)) == (5, [12, 24, 48])
    assert (table.reranked >= table.recall).all()
    assert (table.loc["packed"].query_seconds > 0).all()
    assert table.recall["scalar int8", 96] > 0.95 > table.recall["packed", 12]
    assert table.recall["packed", 12] > table.recall["sign bits", 12]
    assert list(table.loc["truncated int8"].index) == [12, 24, 48]


def test_reranked_recall_and_the_baselines_are_the_true_ones(run):
    rows, queries = ROWS[:3000], ROWS[3000:3200]
    np.save("queries.npy", queries)
    table = run("evaluate rows.npy --bytes 8 --queries queries.npy")["results"]
    by_code = {row["code"]: row for row in table}
    true = np.argsort(-scores_of(queries, rows, "cosine"))[:, :10]

    first = normalize(rows[:, :8])
    levels = MinMaxScaler((0, 255)).fit(first)
    rounded = levels.inverse_transform(levels.transform(first).round())
    scores = {
        "truncated int8": queries[:, :8] @ rounded.T,
        "truncated sign bits": np.sign(queries[:, :64]) @ np.sign(rows[:, :64]).T,
    }
    for code, score in scores.items():
        found = np.argsort(-score, kind="stable")
        assert by_code[code]["bytes"] == 8
        for measure, listed in (("recall", 10), ("reranked", 200)):
            share = (true[:, :, None] == found[:, None, :listed]).any(axis=2).mean()
            assert by_code[code][measure] == pytest.approx(share, abs=1e-3)


def test_evaluate_keeps_the_id_column_out_of_the_matrix(run):
    table = pd.DataFrame(ROWS[:100, :8]).add_prefix("x").assign(serial=np.arange(100) * 7)
    table.to_csv("a.csv", index=False)
    facts = run("evaluate a.csv --bytes 8 --id-column serial")
    assert (facts["columns"], facts["id_column"], facts["left_out"]) == (8, "serial", [])


def test_a_model_never_takes_the_place_of_data(refused):
    np.save("other.npy", ROWS[:50])
    for line in ("index rows.npy -o other.npy", "compress rows.npy -o c.npy --model other.npy"):
        assert "is not a model" in refused(f"{line} --bytes 8 --force")


def test_codes_and_their_originals_are_matched_by_id(run):
    table = pd.DataFrame({"id": [f"r{row}" for row in range(3000)], "v": list(ROWS[:3000])})
    table.to_parquet("a.parquet"), table[::-1].to_parquet("b.parquet")
    run("compress a.parquet --bytes 16 --id-column id -o c.parquet --model m")
    codes, rows = (open_matrix(name, id_column="id") for name in ("c.parquet", "b.parquet"))
    assert load("m").search(ROWS[:5], codes, 1, rerank=rows)[1].ravel().tolist() == [0, 1, 2, 3, 4]


def test_packed_codes_are_never_taken_for_vectors(run, refused):
    np.save("x.npy", vectors := np.random.default_rng(0).standard_normal((400, 24)))
    run("compress x.npy --bytes 24 -o codes.parquet --model c.safetensors")
    for line in ("index codes.parquet --bytes 12 -o i", "fit codes.parquet --missing impute"):
        assert "packed codes" in refused(line)
    codes, model = open_matrix("codes.parquet"), load("c.safetensors")
    for call in (PCA(2).fit, PCA(2).fit(vectors).transform, model.encode):
        with pytest.raises(ValueError, match="packed codes, which are not vectors"):
            call(codes)
    assert_array_equal(model.decode(codes), model.decode(codes[:]))


def test_recall_tries_as_many_components_as_rows_if_none_is_held_out(run):
    rows = np.random.default_rng(0).standard_normal((260, 96)).astype(np.float32)
    np.save("short.npy", rows[:60])
    np.save("queries.npy", rows[60:])
    options = "--queries queries.npy --recall 1 --dtype float32 --metric ip"
    assert run(f"compress short.npy -o codes.npy --model m {options}")["recall"] == 1
