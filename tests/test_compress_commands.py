"""compress, apply, evaluate and inspect."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_compressor import ROWS, scores_of

from arraypca import PCA, Compressor, load, save
from arraypca._cli import main
from arraypca._files.output import NpyRows

COMPRESS = "compress rows.npy -o codes.npy --model m.safetensors"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS[:3000])


@pytest.fixture
def run(capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def refused(capsys):
    def refused(line):
        before = {path: path.read_bytes() for path in Path().iterdir()}
        assert main(line.split()) != 0
        assert {path: path.read_bytes() for path in Path().iterdir()} == before
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return refused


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


def test_nothing_is_overwritten_by_mistake(run, refused):
    run(f"{COMPRESS} --bytes 24")
    Path("soft.npy").symlink_to("rows.npy")
    Path("hard.npy").hardlink_to("rows.npy")
    Path("model.npy").symlink_to("m.safetensors")
    assert "--force" in refused(f"{COMPRESS} --bytes 8")
    assert "Both outputs" in refused("compress rows.npy --bytes 8 -o x --model ./x")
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


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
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
