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

# Text is read about this many bytes at a time.
BLOCK_BYTES = 2**20
LONGEST_ROW = 2**28
TOO_LONG = f"one of its rows is longer than the limit of {LONGEST_ROW // 2**20} MB"
NOT_UTF_8 = "it is not text in UTF-8. Save it as that, which Excel calls CSV UTF-8"


def beginning(path: Path, size: int) -> tuple[str, bool]:
    """Read the first `size` characters and the rest of their line, and say if that is the file.

    Return the text, and whether the file ends there.
    """
    with _open(path)("rt", encoding="utf-8-sig", newline="") as file:
        text = file.read(size)
        if 4 * text.count("\0") > len(text):  # as in UTF-16, or in binary numbers
            raise ValueError(NOT_UTF_8)
        return text + _rest_of_line(file), not file.read(1)


def blocks(path: Path, size: int) -> Iterator[bytes]:
    """Read the whole file as blocks of whole lines, each of about `size` bytes."""
    with _open(path)("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        while block := file.read(size):
            yield block + _rest_of_line(file)


@contextmanager
def expecting_utf_8() -> Iterator[None]:
    """Turn Python's and Arrow's errors about another encoding into one that says what to do."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise ValueError(NOT_UTF_8) from error
        raise


@contextmanager
def arrow_stream(path: Path, skipped: int) -> Iterator[Any]:
    """Open the file as an Arrow stream, after any byte-order mark and `skipped` more bytes."""
    with _open(path)("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
            skipped += len(codecs.BOM_UTF8)
    pyarrow = extra("pyarrow", "tables", "Reading text")
    with pyarrow.input_stream(str(path), "gzip" if is_gzipped(path) else None) as stream:
        stream.read(skipped)
        yield stream


def single_spaced(lines: bytes) -> bytes:
    """Leave one space between cells that are lined up with spaces or tabs. Quoted text is kept."""
    is_blank = np.frombuffer(b"\n" + lines, np.uint8) <= ord(" ")
    if not ((is_blank[1:] & is_blank[:-1]).any() or b"\t" in lines or lines.endswith(b" ")):
        return lines  # this check is far quicker than the steps below
    parts = (b"\n" + lines + b"\n").split(b'"')
    parts[::2] = map(_squeezed, parts[::2])
    return b'"'.join(parts)[1:-1]


def _squeezed(text: bytes) -> bytes:
    """Turn each run of spaces and tabs into one space, and drop those at the ends of lines."""
    text = text.replace(b"\t", b" ")
    while b"  " in text:
        text = text.replace(b"  ", b" ")
    for end in (b"\n", b"\r"):
        if end in text:
            text = text.replace(b" " + end, end).replace(end + b" ", end)
    return text


def _rest_of_line(file: Any) -> Any:
    """Read to the end of the current line, and refuse a line that is over the limit."""
    rest = file.readline(LONGEST_ROW)
    if len(rest) == LONGEST_ROW:
        raise ValueError(TOO_LONG)
    return rest


def _open(path: Path) -> Any:
    """Give a function that takes a mode and opens the file, through gzip if it is gzipped."""
    return partial(gzip.open if is_gzipped(path) else open, path)


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
