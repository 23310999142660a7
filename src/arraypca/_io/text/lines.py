"""Read the lines of a text file, which may be gzipped or start with a byte-order mark."""

import codecs
import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._extras import extra

# Text is read about this many bytes at a time, which is also Arrow's default for CSV and JSON.
BLOCK_BYTES = 2**20
# A row must fit in memory whole. This limit, in bytes, stops a file with no line ends or with an
# unclosed quote from being taken for one row.
LONGEST_ROW = 2**28
TOO_LONG = f"one of its rows is longer than the limit of {LONGEST_ROW // 2**20} MB"
NOT_UTF_8 = "it is not text in UTF-8. Save it as that, which Excel calls CSV UTF-8"


def beginning(path: Path, size: int) -> tuple[str, bool]:
    """Read a text file's first `size` characters, and on to the end of their last line.

    Return the text, and whether the file ends there. The file may be gzipped, and a byte-order mark
    is dropped. What is not UTF-8 is a ValueError.
    """
    with _open(path)("rt", encoding="utf-8-sig", newline="") as file:
        text = file.read(size)
        # In UTF-16, half the bytes of digits and Latin letters are zero. UTF-8 text has none.
        if 4 * text.count("\0") > len(text):
            raise ValueError(NOT_UTF_8)
        return text + _rest_of_line(file), not file.read(1)


def blocks(path: Path, size: int) -> Iterator[bytes]:
    """Yield the whole file as blocks of whole lines, each of about `size` bytes.

    A gzipped file is unzipped, and a byte-order mark is dropped. Only a line feed ends a block, so
    a file with bare carriage returns is one block. A line of over `LONGEST_ROW` is a ValueError.
    """
    with _open(path)("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        while block := file.read(size):
            yield block + _rest_of_line(file)


@contextmanager
def expecting_utf_8() -> Iterator[None]:
    """Turn a decoding error in the `with` block into a ValueError that says to save as UTF-8.

    The error may be Python's or Arrow's. Any other passes through.
    """
    try:
        yield
    except ValueError as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(NOT_UTF_8) from error
        raise


@contextmanager
def arrow_stream(path: Path, skipped: int) -> Iterator[Any]:
    """Open the file as an Arrow input stream, in a context manager, and unzip it if it is gzipped.

    The stream starts after any byte-order mark and `skipped` more bytes of the unzipped text.
    """
    with _open(path)("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            skipped += len(codecs.BOM_UTF8)
    pyarrow = extra("pyarrow", "tables", "Reading text")
    with pyarrow.input_stream(str(path), "gzip" if is_gzipped(path) else None) as stream:
        stream.read(skipped)
        yield stream


def single_spaced(lines: bytes) -> bytes:
    """Turn each run of spaces and tabs in some whole lines into one space.

    Those at the start or the end of a line are dropped, and text in double quotes is kept as it is.
    The quotes are simply paired from the first on, so a lone one keeps all the text after it.
    """
    is_blank = np.frombuffer(b"\n" + lines, np.uint8) <= ord(" ")
    if not ((is_blank[1:] & is_blank[:-1]).any() or b"\t" in lines or lines.endswith(b" ")):
        return lines  # this check is far quicker than the steps below
    parts = (b"\n" + lines + b"\n").split(b'"')
    parts[::2] = map(_squeezed, parts[::2])
    return b'"'.join(parts)[1:-1]


def _squeezed(text: bytes) -> bytes:
    """Turn each run of spaces and tabs into one space, and drop those next to a line end."""
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        if end in text:
            text = text.replace(b" " + end, end).replace(end + b" ", end)
    return text


def _rest_of_line(file: Any) -> Any:
    """Read an open file to the end of its current line, and return that text or those bytes.

    The line end is included. A rest that reaches `LONGEST_ROW`, which is 256 MB, is a ValueError.
    """
    rest = file.readline(LONGEST_ROW)
    if len(rest) == LONGEST_ROW:
        raise ValueError(TOO_LONG)
    return rest


def _open(path: Path) -> Any:
    """Give a function that takes a mode and opens the file, through gzip if it is gzipped."""
    return partial(gzip.open if is_gzipped(path) else open, path)


def is_gzipped(path: Path) -> bool:
    """Tell whether a file's name ends in ".gz". Its contents are not examined."""
    return path.suffix.lower() == ".gz"
