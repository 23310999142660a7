import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from oracle import cloud, exact

from arraypca._cli import main
from arraypca._reference import exact_variances, planted


def errors(output, name):
    return [float(error) for error in re.findall(rf"^  {name} .* ms +(\S+)$", output, re.MULTILINE)]


def test_demo(tmp_path):
    command = [sys.executable, "-m", "arraypca", "demo"]
    shown = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, check=True).stdout
    digits, embeddings = errors(shown, "arraypca")
    assert digits < 1e-8
    assert embeddings < 1e-4
    assert len(errors(shown, "scikit-learn")) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no escape in a name")
def test_demo_on_a_file(tmp_path, capsys):
    np.save(tmp_path / "[red]\x1b.npy", (cloud() + 1e3).astype(np.float32))
    assert main(["demo", str(tmp_path / "[red]\x1b.npy"), "--components", "3"]) == 0
    shown = capsys.readouterr().out
    assert shown.startswith(r"'[red]\x1b.npy': 500 x 10 float32, 3 components")
    assert errors(shown, "arraypca")[0] < 1e-4


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: None, "No file matches"),
        (lambda path: path.write_text("1,2\n3,4\n"), "X.npy"),
        (lambda path: path.write_bytes(b""), "X.npy"),
        (lambda path: np.save(path, np.array([[{}, 1], [2, 3]])), "X.npy"),
        (lambda path: np.save(path, np.zeros(5)), "shape (5,)"),
        (lambda path: np.save(path, np.full((5, 3), np.nan)), "NaN at row 0"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, capsys, save, message):
    save(tmp_path / "X.npy")
    assert main(["demo", str(tmp_path / "X.npy")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--key", "a\nb", "line end in double quotes"),
        ("--keep", "a\rb", "line end in double quotes"),
        ("--components", "²", "must be a count"),
        ("--model", "~no-such-user/m", "home folder that is not known"),
        ("--output", "~no-such-user/scores.npy", "home folder that is not known"),
    ],
)
def test_an_argument_that_cannot_be_parsed_is_explained(capsys, option, value, message):
    if sys.platform == "win32" and value.startswith("~"):
        pytest.skip("Windows guesses the home folder of any user")
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "X.npy", option, value])
    assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_file_whose_name_is_not_utf8(tmp_path):
    name = b"caf\xe9.npy".decode(errors="surrogateescape")
    np.save(tmp_path / name, cloud())
    assert main(["fit", str(tmp_path / name), "--report", str(tmp_path / "r.html")]) == 0
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "PCA of caf?.npy" in html
    assert r"caf\xe9.npy" in html


@pytest.mark.parametrize(("action", "status"), [("default", 0), ("error", 1)])
def test_a_warning_is_one_line(monkeypatch, capsys, action, status):
    def warn():
        warnings.warn("These rows\nhave \x1b drifted.", stacklevel=1)

    monkeypatch.setattr("arraypca._cli.info_command.run", warn)
    with warnings.catch_warnings(action=action):
        assert main(["info"]) == status
    assert capsys.readouterr().err == "arraypca: These rows have \\x1b drifted.\n"


def test_help_imports_nothing_heavy():
    script = "import sys, arraypca._cli; assert not {'numpy', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_reference_is_the_oracle(shape, dtype):
    X = planted(*shape, dtype) + 1000
    np.testing.assert_allclose(exact_variances(X)[:39], exact(X)[0][:39], rtol=1e-11)
