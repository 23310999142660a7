"""JSON Lines: an object or a list of numbers on each line. A nested key is "outer.inner"."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backend import blas
from .._backend.space import HostArray
from . import arrow
from .columnar import Columnar
from .readings import Choice, Key
from .text import BLOCK_BYTES, Text, binary_stream, first_lines

_BARE = "values"  # the name of a line that is only a list
_BLOCKS_AT_ONCE = 8
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*")|NaN')  # Python writes NaN, which is not JSON

Place = tuple[str, ...]


class JsonLines(Text, Columnar):
    """Python's parser shows the first lines' keys, and Arrow's reads the chosen ones."""

    def _parse(self, key: Key, precedent: Choice | None) -> None:
        pyarrow, lines = self._library("pyarrow", "tables"), first_lines(self.path)[0]
        records = [_parsed(line, number) for number, line in enumerate(lines, 1) if line.strip()]
        if not records:
            raise ValueError("it has no rows")
        self._is_bare = isinstance(records[0], list)
        flat = [dict(_flattened({_BARE: one} if self._is_bare else one)) for one in records]
        places = {".".join(place): place for record in flat for place in record}
        head = pyarrow.record_batch(
            {name: self._column([one.get(place) for one in flat]) for name, place in places.items()}
        )
        for index, field in enumerate(head.schema if key is not None else ()):
            if pyarrow.types.is_null(field.type):  # it was asked for, so its numbers come later
                head = head.set_column(index, field.name, head[index].cast("float64"))
        self._settle(head.schema, len(head), lambda names, height: iter([head]), key, precedent)

        # A column of whole numbers may have a fraction further down.
        kinds = {name: self._as_floats(head[name].type) for name in self.choice.chosen}
        if self.id_column is not None:
            kinds[self.id_column] = head[self.id_column].type
        self.dtype, block = np.dtype(np.float64), max(BLOCK_BYTES, 16 * max(map(len, lines)))
        watched = key is None and isinstance(self.choice.key, list)
        schema = pyarrow.schema(self._fields({places[name]: kind for name, kind in kinds.items()}))
        known = {name for name in places if head[name].null_count < len(head)}
        pieces = self._pieces(schema, block, known if watched else None)
        self._keep(pieces, ids_are_text=str(kinds.get(str(self.id_column))) == "string")

    def _pieces(
        self, schema: Any, block: int, known: set[str] | None
    ) -> Iterator[tuple[HostArray, Any]]:
        """If there are `known` keys, any other that holds numbers is an error."""
        pyarrow, library = (self._library(name, "tables") for name in ("pyarrow", "pyarrow.json"))
        reading, first = library.ReadOptions(blas.thread_limit() > 1, block), 0
        parsing = library.ParseOptions(
            schema, unexpected_field_behavior="ignore" if known is None else "infer"
        )
        for text in self._texts(_BLOCKS_AT_ONCE * block):
            try:
                table = library.read_json(pyarrow.py_buffer(text), reading, parsing)
            except ValueError as error:
                reason = str(error).partition(" in row ")[0].rstrip(".")
                hint = ". If that key is not needed, name the others with key=" * (
                    "Column(" in reason
                )
                raise ValueError(f"{reason}, somewhere from row {first} on{hint}") from None
            while any(map(pyarrow.types.is_struct, table.schema.types)):
                table = table.flatten()
            for field in table.schema if known is not None else ():
                if field.name not in (known or ()) and arrow.numpy_type(field.type) is not None:
                    raise ValueError(
                        f"{field.name!r} holds numbers, but its first lines have none. Give it a "
                        "value there, or name the other columns with key="
                    )
            for batch in filter(len, table.to_batches()):
                ids = None if self.id_column is None else batch[self.id_column].cast("string")
                yield self._rows(batch, first), ids
                first += len(batch)

    def _texts(self, size: int) -> Iterator[bytes]:
        """Whole lines of objects, about so many bytes at a time."""
        with binary_stream(self.path) as stream:
            rest = b""
            while (more := stream.read(size)) or rest:
                text, _, rest = (rest + more).rpartition(b"\n") if more else (rest, b"", b"")
                if self._is_bare:
                    lines = filter(bytes.strip, text.splitlines())
                    text = b"".join(b'{"%b":%b}\n' % (_BARE.encode(), line) for line in lines)
                text = (
                    _STRING_OR_NAN.sub(lambda found: found[1] or b"null", text)
                    if b"NaN" in text
                    else text
                )
                if text and not text.isspace():
                    yield text

    def _column(self, values: list[Any]) -> Any:
        """As text, if they are of no one type."""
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
        pyarrow = self._library("pyarrow", "tables")
        if pyarrow.types.is_list(kind):
            return pyarrow.list_(self._as_floats(kind.value_type))
        return kind if pyarrow.types.is_boolean(kind) else pyarrow.float64()

    def _fields(self, kinds: dict[Place, Any]) -> list[tuple[str, Any]]:
        """Those of the objects that have values of these types in these places."""
        pyarrow, inner = self._library("pyarrow", "tables"), dict[str, dict[Place, Any]]()
        for (name, *rest), kind in kinds.items():
            inner.setdefault(name, {})[tuple(rest)] = kind
        return [
            (name, parts[()] if () in parts else pyarrow.struct(self._fields(parts)))
            for name, parts in inner.items()
        ]


def _parsed(line: str, number: int) -> Any:
    try:
        if isinstance(record := json.loads(line), dict | list):
            return record
        reason = "it is a single value"
    except json.JSONDecodeError as error:
        reason = error.msg
    raise ValueError(f"line {number} is not one JSON object or list ({reason})")


def _flattened(record: Any, outer: Place = ()) -> Iterator[tuple[Place, Any]]:
    if not isinstance(record, dict):
        raise ValueError("some of its lines are objects, and others are lists")
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, (*outer, name))
        else:
            yield (*outer, name), value
