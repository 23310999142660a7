"""The options of `open_matrix` on a command line: how they are read, and how they are suggested."""

import argparse
import csv
import io
import shlex

from .._files.refusal import Option, escaped


def names(text: str) -> str | list[str]:
    """Read one name, or several with commas between them. One that has a comma is in quotes."""
    cells = next(csv.reader([text])) or [""]
    return cells if len(cells) > 1 else cells[0]


def header(text: str) -> int | str | None:
    """Read the number of a row, "none" or "auto"."""
    if text.isdecimal():
        return int(text)
    if text.lower() not in ("none", "auto"):
        raise argparse.ArgumentTypeError(f"{text!r} must be a row's number from 0, or none")
    return None if text.lower() == "none" else "auto"


def spelt(option: Option) -> str:
    """Write an option so that it can be pasted into a shell."""
    if option.name == "header":
        return f"--header {str(option.value).lower()}"
    line = io.StringIO()
    csv.writer(line).writerow([option.value] if isinstance(option.value, str) else option.value)
    value = line.getvalue().removesuffix("\r\n")
    joint = "=" if value.startswith("-") else " "  # which would be taken for the next option
    return f"--{option.name}{joint}{_quoted(value)}"


def _quoted(text: str) -> str:
    """Quote text for a shell. Only $'...' can hold a line end that is spelt out."""
    if text.isprintable():
        return shlex.quote(text)
    inner = text.replace("\\", "\\\\").replace("'", "\\'")
    spelt_out = (escaped(letter) if letter.isascii() else _as_bytes(letter) for letter in inner)
    return f"$'{''.join(spelt_out)}'"


def _as_bytes(letter: str) -> str:
    return letter if letter.isprintable() else "".join(f"\\x{byte:02x}" for byte in letter.encode())
