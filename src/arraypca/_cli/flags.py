"""Parse the options that name columns and rows, and write options as a shell would need them."""

import argparse
import csv
import io
import shlex
from collections.abc import Sequence

from .._io.refusal import Option, escaped


def name_list(text: str) -> list[str]:
    """Read a list of names with commas between them. A name that has a comma must be in quotes."""
    try:
        return next(csv.reader([text])) or [""]
    except csv.Error:
        raise argparse.ArgumentTypeError(
            f"{text!r} must be names with commas between them. Put a name that has a line end in "
            "double quotes"
        ) from None


def names(text: str) -> str | list[str]:
    """Read one name as a string, or several as a list."""
    cells = name_list(text)
    return cells if len(cells) > 1 else cells[0]


def condition(text: str) -> tuple[str, str]:
    """Split `--where`'s `name=value` into a tag's name and a value, which may hold an `=` too."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} must be a tag and a value, as in tenant=acme")
    return name, value


def header(text: str) -> int | str | None:
    """Read `--header` as a row's number, as "auto", or as None for "none"."""
    if text.isdecimal():
        return int(text)
    if text.lower() not in ("none", "auto"):
        raise argparse.ArgumentTypeError(f"{text!r} must be a row's number from 0, or none")
    return None if text.lower() == "none" else "auto"


def spelt(option: Option) -> str:
    """Write an option that an error suggests as a flag and its value, quoted for a shell."""
    if option.name == "header":
        return f"--header {str(option.value).lower()}"
    line = io.StringIO()
    csv.writer(line).writerow([option.value] if isinstance(option.value, str) else option.value)
    value = line.getvalue().removesuffix("\r\n")
    if option.name == "id_column":  # This is one name, and so is not read as a line of CSV.
        value = str(option.value)
    # After a space, a value that starts with a dash would be taken for the next option.
    separator = "=" if value.startswith("-") else " "
    return f"--{option.name.replace('_', '-')}{separator}{_quoted(value)}"


def command_line(arguments: Sequence[str]) -> str:
    """Write the `arraypca` command with these arguments, so that it can be pasted into a shell."""
    return " ".join(["arraypca", *map(_quoted, arguments)])


def _quoted(text: str) -> str:
    """Quote text for a shell. Only $'...' can hold a line end that is spelt out."""
    if text.isprintable():
        return shlex.quote(text)
    inner = text.replace("\\", "\\\\").replace("'", "\\'")
    spelt_out = (escaped(letter) if letter.isascii() else _as_bytes(letter) for letter in inner)
    return f"$'{''.join(spelt_out)}'"


def _as_bytes(letter: str) -> str:
    """Spell an unprintable character as escapes of the bytes that a shell would pass for it.

    A printable one is kept. A byte that is not UTF-8, which Python holds as a lone surrogate, is
    spelt as that byte.
    """
    if letter.isprintable():
        return letter
    return "".join(f"\\x{byte:02x}" for byte in letter.encode(errors="surrogateescape"))
