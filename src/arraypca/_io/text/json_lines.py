"""Read JSON Lines: an object or a list of numbers on each line.

Each JSON key is a column, and a nested one is called "outer.inner". The argument `key` is another
thing: the user's option that chooses among those columns.
"""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..._backend.cpu import blas
from ..._backend.integers import EXACT_IN_DOUBLE
from ..._backend.space import HostArray
from ..arrow import arrow_columns
from ..arrow.columnar import Columnar
from ..ranges import Columns
from ..readings import Choice, Key, unreadable_columns
from ..refusal import Option, Refusal, escaped
from . import cells, lines
from .text_shard import ParsedBatch, Text

# A line that is only a list is read as an object that has the list under this key.
_BARE = "values"
# Arrow is handed this many of its blocks at once, which its threads share. More would hold more
# text and parsed columns in memory.
_BLOCKS_AT_ONCE = 8
# The keys and their types are judged from at most this many lines. Python parses them, which is
# slow, but a key that first appears below them cannot be chosen.
_SAMPLED_LINES = 1000
# Arrow 27 refuses a line of more bytes than this, whatever its block size.
_LONGEST_FOR_ARROW = 10**6
# Each pair is a number of characters to read, in turn, and how many lines in them are enough. So
# more text is read only if the lines are long, and the last size is taken whatever it holds.
_ENOUGH_LINES = ((2**18, 16), (2**21, 0))
# Python writes NaN, which is not JSON. A string is matched so that nothing inside it is.
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?+)|NaN')
# A whole number of 16 digits or more, as 2**53 has. A shorter one is always exact in float64.
_LONG_INTEGER = re.compile(rb"[:,\[]\s*+(-?+[0-9]{16,}+)(?![.eE])")

KeyPath = tuple[str, ...]
"""The path to a value in nested objects: its keys, from the outermost in."""


class JsonLines(Text, Columnar):
    """A JSON Lines file. Python parses the first lines for their keys, and Arrow reads the rest.

    The parsed lines are Arrow batches, so two methods come from `Columnar`: `_settle` chooses the
    matrix from the first batch, and `_rows` turns any batch into a NumPy matrix.
    """

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        """Choose the matrix's columns from the first lines, and then parse the whole file.

        `key` is the user's choice of columns, or None to find them. `precedent` is the choice that
        was made for another file of the same matrix, or None. This sets `shape`, `dtype` and
        `choice`, and writes the rows to a temporary file.
        """
        pyarrow = self._library("pyarrow", "tables")
        key_paths, sample = self._first_lines()
        for index, field in enumerate(sample.schema if key is not None else ()):
            if pyarrow.types.is_null(field.type):  # it was asked for, so its numbers come later
                sample = sample.set_column(index, field.name, sample[index].cast("float64"))
        self._settle(
            sample.schema, len(sample), lambda names, height: iter([sample]), key, precedent
        )

        types = self._column_types(sample, key_paths)
        self.dtype = np.dtype(np.float64)
        fields = self._fields({key_paths[name]: types[name] for name in types})
        known_keys = None
        is_plain_columns = isinstance(self.choice.key, list)  # and not one column of vectors
        if key is None and is_plain_columns:
            # The user named no columns, so one whose numbers start later must not be lost unseen.
            known_keys = {name for name in key_paths if sample[name].null_count < len(sample)}
            known_keys.update(self.set_aside, self.exclude, self.excluded, self.exclude_if_present)
        ids_are_text = str(types.get(str(self.id_column))) == "string"
        self._spool_rows(self._pieces(pyarrow.schema(fields), known_keys), ids_are_text)

    def _column_types(self, sample: Any, key_paths: dict[str, KeyPath]) -> dict[str, Any]:
        """Map the name of each column that will be read to the Arrow type to parse it as.

        `sample` is an Arrow batch of the first lines, and `key_paths` has each name's nested keys.
        A column of the matrix stays boolean if it is so, and is otherwise float64. A column of
        vectors is a list of one of those. The ids and side columns keep their type in the sample,
        but one that is all null there gets the type of its first value in the file.
        """
        types = {name: self._type_to_parse(sample[name].type) for name in self.choice.chosen}
        outside_matrix = [name for name in self.set_aside if name not in types]
        for name in outside_matrix:
            types[name] = sample[name].type
            if sample[name].null_count == len(sample):
                types[name] = self._first_type(key_paths[name])
        return types

    def _first_lines(self) -> tuple[dict[str, KeyPath], Any]:
        """Parse up to 1,000 first lines with Python, to find the keys and their values' types.

        Return a dict from each column's name, such as "a.b", to its nested keys, ("a", "b"), and an
        Arrow batch with those columns. A column has a null at its end for each line that lacks its
        key, so the batch's rows need not be the file's. Lines that are bare lists make one column,
        "values", and set `_is_bare`. A file with no rows is an error.
        """
        pyarrow = self._library("pyarrow", "tables")
        for size, enough in _ENOUGH_LINES:
            text, is_whole = lines.beginning(self.path, size)
            if is_whole or text.count("\n") >= enough:
                break
        numbered = enumerate(islice(io.StringIO(text, newline=""), _SAMPLED_LINES), start=1)
        records = [_parsed(line, number) for number, line in numbered if line.strip()]
        if not records:
            raise ValueError("it has no rows")
        self._is_bare = isinstance(records[0], list)
        values = defaultdict[KeyPath, list[Any]](list)
        for record in records:
            for key_path, value in _flattened({_BARE: record} if self._is_bare else record):
                values[key_path].append(value)
        columns = dict[str, Any]()
        for key_path, found in values.items():
            column = self._column(found)
            absent = pyarrow.nulls(len(records) - len(found), column.type)
            columns[".".join(key_path)] = pyarrow.concat_arrays([column, absent])
        return {".".join(key_path): key_path for key_path in values}, pyarrow.record_batch(columns)

    def _first_type(self, key_path: KeyPath) -> Any:
        """Search the whole file for the first value at `key_path` that is not null.

        Return its Arrow type, or the type string if there is no such value.
        """
        for text in self._blocks_of_lines():
            for line in filter(bytes.strip, text.splitlines()):
                if (value := dict(_flattened(json.loads(line))).get(key_path)) is not None:
                    return self._column([value]).type
        return self._library("pyarrow", "tables").string()

    def _pieces(self, schema: Any, known_keys: set[str] | None) -> Iterator[ParsedBatch]:
        """Parse the whole file by an Arrow `schema`, and yield a pair for each batch of its lines.

        A pair is the matrix's rows as a float64 array, and a dict of the id and side columns by
        name, as Arrow arrays. A JSON key that holds numbers, but whose dotted name is not in
        `known_keys`, is an error, as it would be left out unnoticed. None turns that check off.
        """
        pyarrow = self._library("pyarrow", "tables")
        first_row = 0
        for text in self._blocks_of_lines():
            parse = self._by_python if _has_a_long_line(text) else self._by_arrow
            try:
                table, numeric = parse(text, schema, finds_other_keys=known_keys is not None)
            except (TypeError, ValueError) as error:
                raise self._error_with_row(error, schema, first_row) from None
            while any(map(pyarrow.types.is_struct, table.schema.types)):
                table = table.flatten()
            if known_keys is not None and (late := sorted(numeric - known_keys)):
                raise self._refusal_with_key(
                    f"{late[0]!r} holds numbers, but its first lines have none. Give it a value "
                    "there, or leave it out with "
                )
            for batch in filter(len, table.to_batches()):
                rows = self._rows(batch, first_row)
                self._refuse_lost_digits(rows, text)
                yield rows, {name: batch[name] for name in self.set_aside}
                first_row += len(batch)

    def _by_arrow(self, text: bytes, schema: Any, finds_other_keys: bool) -> tuple[Any, set[str]]:
        """Parse some whole lines of JSON with Arrow, with the types of the Arrow `schema`.

        Return an Arrow table, and the dotted names of its columns that hold one number or boolean
        in each row. JSON keys outside `schema` are in both if `finds_other_keys`, and are otherwise
        ignored.
        """
        pyarrow = self._library("pyarrow", "tables")
        library = self._library("pyarrow.json", "tables")
        reading = library.ReadOptions(blas.thread_limit() > 1, lines.BLOCK_BYTES)
        others = "infer" if finds_other_keys else "ignore"
        parsing = library.ParseOptions(schema, unexpected_field_behavior=others)
        table = library.read_json(pyarrow.py_buffer(text), reading, parsing)
        return table, set(_numeric_keys(table.schema))

    def _by_python(self, text: bytes, schema: Any, finds_other_keys: bool) -> tuple[Any, set[str]]:
        """Parse some whole lines of JSON with Python, for when one is too long for Arrow.

        Return an Arrow table of the columns in `schema`, and the dotted names of all the keys that
        hold one number or boolean in some line. That set is empty unless `finds_other_keys`.
        """
        records = [json.loads(line) for line in text.splitlines() if line.strip()]
        values = (pair for record in records for pair in _flattened(record) if finds_other_keys)
        numeric = {
            ".".join(key_path) for key_path, value in values if isinstance(value, int | float)
        }
        return self._library("pyarrow", "tables").Table.from_pylist(records, schema), numeric

    def _error_with_row(self, error: Exception, schema: Any, first_row: int) -> ValueError:
        """Reword a JSON parser's error, to say that it arose somewhere from row `first_row` on.

        That is the first row of the block that failed. If the error is about a JSON key outside
        `schema`, the Arrow schema of what is needed, it also suggests the option `key=` for the
        chosen columns, with which the others are not parsed. The new error is returned, not raised.
        """
        cause = escaped(str(error).partition(" in row ")[0].rstrip("."))
        reason = f"{cause}, somewhere from row {first_row} on"
        changed = re.search(r"Column\(/([^/)]*)", cause)
        if changed and changed[1] not in schema.names:
            return self._refusal_with_key(f"{reason}. That key is not needed, so pass ")
        return ValueError(reason)

    def _refusal_with_key(self, reason: str) -> Refusal:
        """Make an error of the text `reason`, followed by the `key=` for the chosen columns."""
        key = Columns(self.choice.entry_names).key_for(self.choice.chosen)
        return Refusal(reason, Option("key", key))

    def _refuse_lost_digits(self, rows: HostArray, text: bytes) -> None:
        """Raise an error if the matrix has a whole number that float64 had to round.

        `rows` were parsed from the JSON lines `text`, which is searched for the original digits if
        a value reaches 2**53. The error names the column, and offers to exclude it.
        """
        is_large = np.abs(rows) >= EXACT_IN_DOUBLE
        if not is_large.any():
            return
        large = set(rows[is_large].tolist())
        for digits in map(bytes.decode, _LONG_INTEGER.findall(text)):
            if float(digits) in large and cells.loses_digits(digits):
                column = np.argwhere(rows == float(digits))[0, 1]
                is_vectors = isinstance(self.choice.key, str)
                name = self.choice.chosen[0 if is_vectors else column]
                reason = f"{name!r} {cells.not_a_number(digits)}"
                raise unreadable_columns(reason, [name], self.exclude)

    def _blocks_of_lines(self) -> Iterator[bytes]:
        """Yield the file as blocks of whole lines that Arrow can parse, of about 8 MB each.

        If the lines are bare lists, each becomes `{"values": [...]}`. NaN becomes null.
        """
        for text in lines.blocks(self.path, _BLOCKS_AT_ONCE * lines.BLOCK_BYTES):
            if self._is_bare:
                lists = filter(bytes.strip, text.splitlines())
                text = b"".join(b'{"%b":%b}\n' % (_BARE.encode(), line) for line in lists)
            if b"NaN" in text:
                text = _STRING_OR_NAN.sub(lambda found: found[1] or b"null", text)
            if text and not text.isspace():
                yield text

    def _column(self, values: list[Any]) -> Any:
        """Turn the Python values that a JSON key has in some lines into an Arrow array.

        Arrow infers the type. Values of mixed types become text, unless most are numbers. Then the
        array is float64, with a null for each value that is not a float: it serves only to judge
        the column.
        """
        pyarrow = self._library("pyarrow", "tables")
        for arrow_type in (None, pyarrow.uint64()):
            try:
                return pyarrow.array(values, arrow_type)
            except (OverflowError, TypeError, ValueError):
                continue
        if 2 * sum(type(value) in (int, float) for value in values) > len(values):
            # Then they are numbers, and Arrow will name the odd one.
            return pyarrow.array(
                [value if type(value) is float else None for value in values], "float64"
            )
        return pyarrow.array([value if value is None else str(value) for value in values])

    def _type_to_parse(self, arrow_type: Any) -> Any:
        """Give the Arrow type to parse a matrix's column as, from its type in the first lines.

        A boolean stays so, and a list stays a list, with this rule applied to its items. Every
        other type becomes float64, since whole numbers may be followed by a fraction further down.
        """
        pyarrow = self._library("pyarrow", "tables")
        if pyarrow.types.is_list(arrow_type):
            return pyarrow.list_(self._type_to_parse(arrow_type.value_type))
        return arrow_type if pyarrow.types.is_boolean(arrow_type) else pyarrow.float64()

    def _fields(self, types: dict[KeyPath, Any]) -> list[tuple[str, Any]]:
        """Build the (name, type) fields of an Arrow schema, from the type at each path of keys.

        A nested object becomes a struct: `{("a", "b"): t}` gives `[("a", struct([("b", t)]))]`.
        """
        pyarrow = self._library("pyarrow", "tables")
        inner = dict[str, dict[KeyPath, Any]]()
        for (name, *rest), arrow_type in types.items():
            inner.setdefault(name, {})[tuple(rest)] = arrow_type
        return [
            (name, parts[()] if () in parts else pyarrow.struct(self._fields(parts)))
            for name, parts in inner.items()
        ]


def _has_a_long_line(text: bytes) -> bool:
    """Tell whether a line of `text` may be over the million bytes that Arrow can parse.

    The text is cut into stretches of half that length, and the answer is yes if one has no line
    end. So it may also be yes for a line that is only over half the limit.
    """
    half = _LONGEST_FOR_ARROW // 2
    return any(text.find(b"\n", at, at + half) < 0 for at in range(0, len(text) - half, half))


def _numeric_keys(fields: Any, outer: str = "") -> Iterator[str]:
    """Yield the name of each field of an Arrow schema or struct that holds a single number.

    A boolean counts as a number, and a list does not. A field within a struct is named as
    "outer.inner". `outer` is put before every name.
    """
    for field in fields:
        if arrow_columns.numpy_type(field.type) is not None:
            yield outer + field.name
        elif str(field.type).startswith("struct"):
            yield from _numeric_keys(field.type, f"{outer}{field.name}.")


def _parsed(line: str, number: int) -> Any:
    """Parse a line of JSON into a dict or a list.

    Invalid JSON, or a lone value, is a ValueError that quotes `number`, the line's number in the
    file from 1.
    """
    try:
        if isinstance(record := json.loads(line), dict | list):
            return record
        reason = "it is a single value"
    except json.JSONDecodeError as error:
        reason = error.msg
    raise ValueError(f"line {number} is not one JSON object or list ({reason})")


def _flattened(record: Any, outer: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield (path of keys, value) for each value in a parsed JSON object, at any depth.

    `{"a": {"b": 1}}` gives `(("a", "b"), 1)`, and a list is one value. `outer` is put before every
    path. A `record` that is no dict is a ValueError.
    """
    if not isinstance(record, dict):
        raise ValueError("some of its lines are objects, and others are lists")
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*outer, name))
        else:
            yield (*outer, name), value
