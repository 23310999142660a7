"""Check an Excel workbook's XML before its cells are read, for what no library reports."""

import posixpath
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

# A part is one file of the workbook's zip archive, and is unpacked in memory. It may have this many
# bytes of XML, which is about 100 million cells.
_LARGEST_PART = 2**32
# A sheet's span is the rectangle from A1 to its last filled row and column, and fastexcel takes
# memory for all of it. It may have this many cells, however few of them are filled.
_SPAN_THAT_IS_ALWAYS_READ = 2**22
# A larger sheet may span this many cells for each one that is filled. That lets a sparse table
# through, but not one stray cell in a far corner.
_SPAN_FOR_EACH_FILLED_CELL = 100

# These match at the address of a cell. Any tag may have a prefix, as in <x:c>.
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3}+)([0-9]{1,7}+)"[^<>/]*+>\s*+<[^/]')
# A cell with a formula, <f>. The two %b are conditions on its attributes and on what follows.
_FORMULA = (
    rb' r="([A-Z]{1,3}+[0-9]{1,7}+)"%b[^<>/]*+>\s*+<(?:\w+:)?+f\b[^<>]*+>[^<]*+</(?:\w+:)?+f>\s*+%b'
)
_ANY_FORMULA = re.compile(_FORMULA % (b"", b""))
# No value, <v>, follows. A formula of the type "str" is let off, as its value may be empty text.
_FORMULA_WITHOUT_VALUE = re.compile(_FORMULA % (rb'(?![^<>]*t="str")', rb"(?!<(?:\w+:)?v>[^<])"))


class Workbook:
    """An .xlsx file's list of worksheets, and the checks that each must pass before it is read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        book = ElementTree.fromstring(self._part("xl/workbook.xml"))
        parts = {
            link.get("Id"): posixpath.join("/xl", link.get("Target", "")).lstrip("/")
            for link in ElementTree.fromstring(self._part("xl/_rels/workbook.xml.rels"))
            if link.get("Type", "").endswith("/worksheet")
        }
        self.sheets = {
            sheet.get("name", ""): parts[link]
            for sheet in book.iterfind(".//{*}sheet")
            for attribute, link in sheet.items()
            if attribute.endswith("}id") and link in parts
        }
        """The name of each sheet, and that of its part in the archive."""
        # A library that writes a formula stores zero or nothing, and asks Excel to compute it.
        self._was_computed = not any(
            options.get("fullCalcOnLoad") in ("1", "true") for options in book.iterfind("{*}calcPr")
        )

    def check(self, sheet: str) -> None:
        """Raise a ValueError if the sheet of this name should not be read.

        That is so if a few cells are spread over a vast area, which would exhaust the memory, or if
        it has formulas whose values Excel has never computed.
        """
        xml = self._part(self.sheets[sheet])
        _refuse_a_wide_span(xml, sheet)
        uncomputed = _FORMULA_WITHOUT_VALUE if self._was_computed else _ANY_FORMULA
        if b"f>" in xml and (found := uncomputed.search(xml)):
            raise ValueError(
                f"it has formulas whose values were never computed, as in {found[1].decode()}. "
                "Open it in Excel and save it, or write the values themselves"
            )

    def check_extent(self, sheet: str) -> None:
        """Raise a ValueError if a sheet's few cells are spread over too vast an area to load.

        That is over 2**22 cells, from A1 on, of which under one in a hundred is filled.
        """
        _refuse_a_wide_span(self._part(self.sheets[sheet]), sheet)

    def _part(self, name: str) -> bytes:
        """Unpack the file `name` of the workbook's zip archive. One of over 4 GB is an error."""
        with zipfile.ZipFile(self._path) as archive:
            if archive.getinfo(name).file_size > _LARGEST_PART:
                raise ValueError("it has a sheet of over 4 GB when unpacked. Save that as CSV")
            return archive.read(name)


def _refuse_a_wide_span(xml: bytes, sheet: str) -> None:
    """Raise a ValueError if a sheet's few filled cells are spread over a vast area.

    `xml` is the sheet's XML, and `sheet` its name. fastexcel takes memory for every cell up to the
    farthest that is filled. So an area of over 2**22 cells must have one in a hundred filled.
    """
    addresses = _FILLED_CELL.findall(xml)
    if not addresses:
        return
    letters = max({column for column, _ in addresses}, key=lambda column: (len(column), column))
    width = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
    height = max(map(int, {row for _, row in addresses}))
    if width * height > max(_SPAN_THAT_IS_ALWAYS_READ, _SPAN_FOR_EACH_FILLED_CELL * len(addresses)):
        raise ValueError(
            f"the sheet {sheet!r} reaches to column {letters.decode()} and row {height}, but only "
            f"{len(addresses):,} of its cells are filled. Delete those that are far from the table"
        )
