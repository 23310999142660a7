"""Check outputs and print results, for the commands that read and write files."""

import json
import sys
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

from .._io.matrix import FileMatrix
from .._io.writing import archive
from .._io.writing.drafts import refuse_inputs, refuse_protected


def check_outputs(outputs: list[Path], inputs: Iterable[Path], force: bool) -> None:
    """Raise an error for an output that must not or cannot be written, before any long work.

    That is one that is named twice, is one of the files `inputs`, has no folder, is read-only or
    not a regular file, or exists without `force`. Nothing is written.
    """
    inputs = list(inputs)
    for one, other in combinations(outputs, 2):
        if one.resolve() == other.resolve():
            raise ValueError(f"Two outputs are {str(one)!r}. Give each a name of its own.")
    for path in outputs:
        refuse_inputs(path, inputs)
        if not path.resolve().parent.is_dir():
            raise FileNotFoundError(f"There is no folder for {str(path)!r}. Create it first.")
        if path.exists() and not force:
            raise FileExistsError(f"{str(path)!r} exists. Pass --force to replace it.")
        refuse_protected(path)


def refuse_other_than_model(path: Path) -> None:
    """Raise an error if `path` is a file with contents that are not a model or an index.

    Even `--force` does not put a model in the place of data, as when its name was forgotten.
    """
    if path.is_file() and path.stat().st_size and not archive.may_be_model(path):
        raise ValueError(
            f"The output {str(path)!r} exists and is not a model or an index, so it is not "
            "replaced. Name another file, or delete that one."
        )


def describe_input(rows: FileMatrix) -> tuple[dict[str, Any], str]:
    """Describe what was read from the input files, as `(dict for --json, line to print)`.

    The dict has "key" (the name of the matrix within the files, a list of its columns, or None),
    "id_column" (a name or None), and "left_out" (a list of what else the files hold). The line is
    such as "Read 'a', 'b' in 1 file(s), with ids in 'name'".
    """
    return {
        "key": rows.key,
        "id_column": rows.id_column,
        "left_out": rows.left_out,
    }, f"Read       {'' if rows.key else 'the rows '}{rows.origin}"


def show(facts: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    """Print a command's result: the `facts` as JSON if `as_json`, and otherwise the `lines`."""
    print(json.dumps(facts, indent=2) if as_json else "\n".join(lines))


def warn(message: str) -> None:
    """Tell the user something on standard error, where it does not mix with the results."""
    print(f"arraypca: {message}", file=sys.stderr)


def printable(value: Any) -> str:
    """Give a value as text that is safe to print on a terminal.

    Text that is empty, has spaces at an end or has unprintable characters is quoted and escaped.
    """
    text = str(value)
    is_plain = text != "" and text.isprintable() and text == text.strip()
    return text if is_plain else repr(text)


def size_text(n_bytes: int) -> str:
    """Format a number of bytes for people: in MB from 0.1 MB up, and otherwise in bytes."""
    return f"{n_bytes / 1e6:,.2f} MB" if n_bytes >= 1e5 else f"{n_bytes:,} bytes"
