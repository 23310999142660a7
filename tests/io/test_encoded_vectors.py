"""Text that could be vectors in another form."""

from arraypca._io import encoded


def test_printed_bytes_are_vectors():
    cells = [repr(bytes([first]) + bytes(127)) for first in range(3)]
    assert encoded.entry("v", "text", cells).role == "vectors"


def test_a_long_cell_that_only_starts_as_printed_bytes_is_a_label():
    """A pattern that backtracks would take minutes over these cells."""
    cells = ["b'" + "\\x" * 300_000 + f"\n{last}" for last in "ab"]
    assert encoded.entry("v", "text", cells).role == "label"
