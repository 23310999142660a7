"""Parse the options that name columns and rows, and write options as a shell would need them."""

import argparse
import csv
import io
import shlex
from collections.abc import Sequence

from .._io.refusal import Option, escaped


def name_list(text: str) -> list[str]:
    """Split an argument at its commas into a list of names, as a line of CSV is split.

    A name that has a comma or a line end must be in double quotes, so `a,"b,c"` gives "a" and
    "b,c". Empty text gives [""]. Raises ArgumentTypeError for a line end within an unquoted name.
    """
    try:
        return next(csv.reader([text])) or [""]
    except csv.Error:
        raise argparse.ArgumentTypeError(
            f"{text!r} must be names with commas between them. Put a name that has a line end in "
            "double quotes"
        ) from None


def names(text: str) -> str | list[str]:
    """Split an argument at its commas, and give a lone name as a string, or several as a list."""
    cells = name_list(text)
    return cells if len(cells) > 1 else cells[0]


def condition(text: str) -> tuple[str, str]:
    """Split an argument of `--where` at its first `=`, into `(tag's name, value as text)`.

    Raises ArgumentTypeError if it has no `=`.
    """
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} must be a tag and a value, as in tenant=acme")
    return name, value


def header(text: str) -> int | str | None:
    """Read `--header`, which says which row of a text table has the columns' names.

    Gives that row's number from 0, "auto" to have it guessed, or None for "none", which means that
    no row has them. Raises ArgumentTypeError for any other text.
    """
    if text.isdecimal():
        return int(text)
    if text.lower() not in ("none", "auto"):
        raise argparse.ArgumentTypeError(f"{text!r} must be a row's number from 0, or none")
    return None if text.lower() == "none" else "auto"


def spelt(option: Option) -> str:
    """Write an option of `open_matrix` as the flag and value that a user could paste into a shell.

    `option` has the argument's `name` and `value`. A list of names is joined with commas, as a line
    of CSV, so `Option("exclude", ["a", "b"])` gives `--exclude a,b`. Quotes are added where a shell
    would need them.
    """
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
    """Quote text so that a shell reads it as one argument. Text that needs no quotes gets none.

    Text with an unprintable character, such as a line end, is written as bash's $'...', with that
    character as a backslash escape.
    """
    if text.isprintable():
        return shlex.quote(text)
    inner = text.replace("\\", "\\\\").replace("'", "\\'")
    spelt_out = (escaped(letter) if letter.isascii() else _as_bytes(letter) for letter in inner)
    return f"$'{''.join(spelt_out)}'"


def _as_bytes(letter: str) -> str:
    """Spell one character for bash's $'...' quotes: as it is if printable, or else by its bytes.

    Each byte of its UTF-8 becomes a backslash, "x" and two hex digits. A byte that is not UTF-8,
    which Python holds as a lone surrogate, is spelt as that byte.
    """
    if letter.isprintable():
        return letter
    return "".join(f"\\x{byte:02x}" for byte in letter.encode(errors="surrogateescape"))
