"""Read JSON Lines: an object or a list of numbers on each line. A nested key is "outer.inner"."""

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
from .text_shard import Piece, Text

# A line that is only a list is read as an object that has the list under this key.
_BARE = "values"
_BLOCKS_AT_ONCE = 8
# The keys and their types are judged from at most this many lines.
_SAMPLED_LINES = 1000
# Arrow 27 refuses a line of more bytes than this, whatever its block size.
_LONGEST_FOR_ARROW = 10**6
# Each key is a number of characters to read, in turn, and its value is how many lines are enough.
_ENOUGH_LINES = {2**18: 16, 2**21: 0}
# Python writes NaN, which is not JSON. A string is matched so that nothing inside it is.
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?+)|NaN')
_LONG_INTEGER = re.compile(rb"[:,\[]\s*+(-?+[0-9]{16,}+)(?![.eE])")

Place = tuple[str, ...]
"""The path to a value in nested objects: its keys, from the outermost in."""


class JsonLines(Text, Columnar):
    """A JSON Lines file. Python parses the first lines for their keys, and Arrow reads the rest."""

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        pyarrow = self._library("pyarrow", "tables")
        places, head = self._head()
        for index, field in enumerate(head.schema if key is not None else ()):
            if pyarrow.types.is_null(field.type):  # it was asked for, so its numbers come later
                head = head.set_column(index, field.name, head[index].cast("float64"))
        self._settle(head.schema, len(head), lambda names, height: iter([head]), key, precedent)

        # A column of whole numbers may have a fraction further down.
        kinds = {name: self._as_floats(head[name].type) for name in self.choice.chosen}
        only_aside = [name for name in self.set_aside if name not in kinds]
        kinds |= {name: head[name].type for name in only_aside}
        unseen = [name for name in only_aside if head[name].null_count == len(head)]
        kinds |= {name: self._first_type(places[name]) for name in unseen if name in self.beside}
        self.dtype = np.dtype(np.float64)
        schema = pyarrow.schema(self._fields({places[name]: kind for name, kind in kinds.items()}))
        known = None
        if key is None and isinstance(self.choice.key, list):
            known = {name for name in places if head[name].null_count < len(head)} | {
                *self.exclude,
                *self.exclude_if_present,
            }
        ids_are_text = str(kinds.get(str(self.id_column))) == "string"
        self._keep(self._pieces(schema, known), ids_are_text)

    def _head(self) -> tuple[dict[str, Place], Any]:
        """Read the first lines, to find the keys and the types of their values.

        Return each dotted key's path, and an Arrow batch with a column of each key's values.
        """
        pyarrow = self._library("pyarrow", "tables")
        for size, enough in _ENOUGH_LINES.items():
            text, is_whole = lines.beginning(self.path, size)
            if is_whole or text.count("\n") >= enough:
                break
        numbered = enumerate(islice(io.StringIO(text, newline=""), _SAMPLED_LINES), start=1)
        records = [_parsed(line, number) for number, line in numbered if line.strip()]
        if not records:
            raise ValueError("it has no rows")
        self._is_bare = isinstance(records[0], list)
        values = defaultdict[Place, list[Any]](list)
        for record in records:
            for place, value in _flattened({_BARE: record} if self._is_bare else record):
                values[place].append(value)
        columns = dict[str, Any]()
        for place, found in values.items():
            column = self._column(found)
            absent = pyarrow.nulls(len(records) - len(found), column.type)
            columns[".".join(place)] = pyarrow.concat_arrays([column, absent])
        return {".".join(place): place for place in values}, pyarrow.record_batch(columns)

    def _first_type(self, place: Place) -> Any:
        """Look through the whole file for the Arrow type of the first value that a key has."""
        for text in self._texts():
            for line in filter(bytes.strip, text.splitlines()):
                if (value := dict(_flattened(json.loads(line))).get(place)) is not None:
                    return self._column([value]).type
        return self._library("pyarrow", "tables").string()

    def _pieces(self, schema: Any, known: set[str] | None) -> Iterator[Piece]:
        """Parse the whole file by an Arrow `schema`, and yield batches of rows and side columns.

        If `known` is not None, a key outside it that holds numbers is an error.
        """
        pyarrow = self._library("pyarrow", "tables")
        first = 0
        for text in self._texts():
            parse = self._by_python if _has_a_long_line(text) else self._by_arrow
            try:
                table, numeric = parse(text, schema, watches_other_keys=known is not None)
            except (TypeError, ValueError) as error:
                raise self._located(error, schema, first) from None
            while any(map(pyarrow.types.is_struct, table.schema.types)):
                table = table.flatten()
            if known is not None and (late := sorted(numeric - known)):
                raise self._with_key(
                    f"{late[0]!r} holds numbers, but its first lines have none. Give it a value "
                    "there, or leave it out with "
                )
            for batch in filter(len, table.to_batches()):
                rows = self._rows(batch, first)
                self._refuse_lost_digits(rows, text)
                yield rows, {name: batch[name] for name in self.set_aside}
                first += len(batch)

    def _by_arrow(self, text: bytes, schema: Any, watches_other_keys: bool) -> tuple[Any, set[str]]:
        """Parse some lines with Arrow. Return their table, and the keys that held plain numbers.

        Keys outside `schema` are looked at only if `watches_other_keys`.
        """
        pyarrow = self._library("pyarrow", "tables")
        library = self._library("pyarrow.json", "tables")
        reading = library.ReadOptions(blas.thread_limit() > 1, lines.BLOCK_BYTES)
        others = "infer" if watches_other_keys else "ignore"
        parsing = library.ParseOptions(schema, unexpected_field_behavior=others)
        table = library.read_json(pyarrow.py_buffer(text), reading, parsing)
        return table, set(_numeric_keys(table.schema))

    def _by_python(
        self, text: bytes, schema: Any, watches_other_keys: bool
    ) -> tuple[Any, set[str]]:
        """Parse lines that are too long for Arrow with Python, and return what `_by_arrow` does."""
        records = [json.loads(line) for line in text.splitlines() if line.strip()]
        values = (pair for record in records for pair in _flattened(record) if watches_other_keys)
        numeric = {".".join(place) for place, value in values if isinstance(value, int | float)}
        return self._library("pyarrow", "tables").Table.from_pylist(records, schema), numeric

    def _located(self, error: Exception, schema: Any, first: int) -> ValueError:
        """Turn a parser's error into one that says that it arose from row `first` on."""
        cause = escaped(str(error).partition(" in row ")[0].rstrip("."))
        reason = f"{cause}, somewhere from row {first} on"
        changed = re.search(r"Column\(/([^/)]*)", cause)
        if changed and changed[1] not in schema.names:
            return self._with_key(f"{reason}. That key is not needed, so pass ")
        return ValueError(reason)

    def _with_key(self, reason: str) -> Refusal:
        """Make an error that ends with the key of the chosen columns."""
        key = Columns(self.choice.names).key_for(self.choice.chosen)
        return Refusal(reason, Option("key", key))

    def _refuse_lost_digits(self, rows: HostArray, text: bytes) -> None:
        """Refuse a whole number in these lines that float64 has rounded on its way to `rows`."""
        is_large = np.abs(rows) >= EXACT_IN_DOUBLE
        if not is_large.any():
            return
        large = set(rows[is_large].tolist())
        for digits in map(bytes.decode, _LONG_INTEGER.findall(text)):
            if float(digits) in large and cells.loses_digits(digits):
                column = np.argwhere(rows == float(digits))[0, 1]
                name = self.choice.chosen[column if self.names else 0]
                reason = f"{name!r} {cells.not_a_number(digits)}"
                raise unreadable_columns(reason, [name], self.exclude)

    def _texts(self) -> Iterator[bytes]:
        """Read the file as blocks of whole lines that Arrow can parse, of some megabytes each.

        A bare list is wrapped in an object, and NaN becomes null.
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
        """Turn one key's values into an Arrow array.

        Values of mixed types become float64 if most are numbers, and otherwise text.
        """
        pyarrow = self._library("pyarrow", "tables")
        for kind in (None, pyarrow.uint64()):
            try:
                return pyarrow.array(values, kind)
            except (OverflowError, TypeError, ValueError):
                continue
        if 2 * sum(type(value) in (int, float) for value in values) > len(values):
            # Then they are numbers, and Arrow will name the odd one.
            return pyarrow.array(
                [value if type(value) is float else None for value in values], "float64"
            )
        return pyarrow.array([value if value is None else str(value) for value in values])

    def _as_floats(self, kind: Any) -> Any:
        """Give an Arrow type with float64 for its numbers, within lists too. Booleans stay."""
        pyarrow = self._library("pyarrow", "tables")
        if pyarrow.types.is_list(kind):
            return pyarrow.list_(self._as_floats(kind.value_type))
        return kind if pyarrow.types.is_boolean(kind) else pyarrow.float64()

    def _fields(self, kinds: dict[Place, Any]) -> list[tuple[str, Any]]:
        """Build the (name, type) fields of an Arrow schema, from the type at each path of keys.

        A nested object becomes a struct.
        """
        pyarrow = self._library("pyarrow", "tables")
        inner = dict[str, dict[Place, Any]]()
        for (name, *rest), kind in kinds.items():
            inner.setdefault(name, {})[tuple(rest)] = kind
        return [
            (name, parts[()] if () in parts else pyarrow.struct(self._fields(parts)))
            for name, parts in inner.items()
        ]


def _has_a_long_line(text: bytes) -> bool:
    """Tell whether a line may be too long for Arrow.

    No line is, if every stretch of half that length has a line end.
    """
    half = _LONGEST_FOR_ARROW // 2
    return any(text.find(b"\n", at, at + half) < 0 for at in range(0, len(text) - half, half))


def _numeric_keys(fields: Any, outer: str = "") -> Iterator[str]:
    """Name the fields of an Arrow schema that hold plain numbers, within any structs too."""
    for field in fields:
        if arrow_columns.numpy_type(field.type) is not None:
            yield outer + field.name
        elif str(field.type).startswith("struct"):
            yield from _numeric_keys(field.type, f"{outer}{field.name}.")


def _parsed(line: str, number: int) -> Any:
    """Parse a line as a JSON object or list, or raise an error that gives the line's `number`."""
    try:
        if isinstance(record := json.loads(line), dict | list):
            return record
        reason = "it is a single value"
    except json.JSONDecodeError as error:
        reason = error.msg
    raise ValueError(f"line {number} is not one JSON object or list ({reason})")


def _flattened(record: Any, outer: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Yield the path of keys and the value for each value in an object, nested ones included."""
    if not isinstance(record, dict):
        raise ValueError("some of its lines are objects, and others are lists")
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*outer, name))
        else:
            yield (*outer, name), value
