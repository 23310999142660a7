"""A file that leaves doubt is refused, and each option that the error suggests can be pasted."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from oracle import cloud

from arraypca import open_matrix
from arraypca._cli import flags, main
from arraypca._io.refusal import Option, Refusal

pytest.importorskip("pyarrow")

X = cloud(40, 12).round(3)
WORDS = ",".join("abcdefghijkl") + "\n"
WAVENUMBERS = ",".join(str(4000 - 3 * step - step % 2) for step in range(12)) + "\n"
ROWS = pd.DataFrame(X).to_csv(index=False, header=False, lineterminator="\n")
RUN = pd.DataFrame(X).add_prefix("e")
WIDE = pd.DataFrame(np.tile(X, 30), columns=[f"gene {chr(0x100 + j)}" for j in range(360)])

# Each file, and the shape that each of the suggested options gives.
DOUBTS = {
    "wavenumbers below the names": (WORDS + WAVENUMBERS + ROWS, [(40, 12), (41, 12)]),
    "wavenumbers above the names": (WAVENUMBERS + WORDS + ROWS, [(40, 12), (40, 12)]),
    "units": ("Title\n\n" + WORDS + "mm,kg," * 5 + "s,s\n" + ROWS, [(40, 12), (40, 12)]),
    "numbers in no order": ("71,6,19,4,88,2,35,9,50,3,14,7\n" + ROWS, [(40, 12), (41, 12)]),
    "another table above": ("1,2,3,4,5,6,7,8\n" + WORDS + ROWS, [(40, 12)]),
    "a header that is too long": ("m,n," + WORDS + ROWS, [(40, 12)]),
    "a run beside a label": (RUN.assign(**{"-y, in %": 1.5}).to_csv(), [(40, 12), (40, 13)]),
    "a run out of order": (RUN.sort_index(axis=1).assign(y=1).to_csv(), [(40, 12), (40, 13)]),
    "a count in a wide table": (WIDE.assign(rank=range(40)).to_csv(), [(40, 360), (40, 361)]),
    "bad columns": (WIDE.assign(**{"-it's": [1] * 39 + ["<1"], "$x": "5%"}).to_csv(), [(40, 360)]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", DOUBTS)
def test_each_suggestion_works_in_python_and_on_the_command_line(name, refused, capsys):
    content, shapes = DOUBTS[name]
    Path("t.csv").write_text(content, encoding="utf-8")
    with pytest.raises(Refusal) as caught:
        open_matrix("t.csv")
    options = [part for part in caught.value.args if isinstance(part, Option)]
    assert [open_matrix("t.csv", **dict([option])).shape for option in options] == shapes
    message = refused("fit t.csv")
    assert len(message) < 400
    for option, (n, p) in zip(options, shapes, strict=True):
        assert f"{option.name}={option.value!r}" in str(caught.value)
        assert f"{flags.spelt(option)} " in f"{message} "
        assert main(["fit", "t.csv", *shlex.split(flags.spelt(option))]) == 0
        assert f"{n} rows of {p} column" in capsys.readouterr().out


@pytest.mark.skipif(not shutil.which("bash"), reason="it pastes into bash")
def test_a_name_that_cannot_be_printed_can_still_be_pasted():
    names = ["wind\nspeed", "it's\x1b[2J\\", "no\N{NO-BREAK SPACE}break"]
    line = flags.spelt(Option("exclude", names)).removeprefix("--exclude")
    assert line.isprintable()
    pasted = subprocess.run(["bash"], input=f"printf %s {line}".encode(), capture_output=True)
    assert flags.names(pasted.stdout.decode()) == names


def test_a_header_that_is_given_is_not_questioned():
    Path("t.csv").write_text("2019,2020,2021\n1.5,2.5,0.5\n3.5,0.5,1.5\n")
    assert open_matrix("t.csv").shape == (2, 3)
    assert_array_equal(open_matrix("t.csv", header=None)[:1], [[2019, 2020, 2021]])
    with pytest.raises(ValueError, match="no row 7"):
        open_matrix("t.csv", header=7)
    with pytest.raises(ValueError, match="header=True is not valid"):
        open_matrix("t.csv", header=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "a,b\n1,2\n3,4\n5,\x1b[2J,6\n7,1\n"),
        ("t.csv", "a,\x1b]0;b\x07\n1,2\n3,4\n5,\n"),
        ("t.jsonl", '{"a": 1.5, "\\u001b[2J": "x"}\n' * 2000 + '{"a": 1, "\\u001b[2J": [1]}'),
        ("t.npy", "\x93NUMPY\x01\x00\x08\x00\x1b[2J\x9b  \n"),
    ],
    ids=range(4),
)
def test_no_error_passes_on_an_escape_sequence(refused, name, content):
    Path(name).write_bytes(content.encode("latin-1"))
    assert refused(f"fit {name}").isprintable()
