"""Tables in text, which DuckDB parses. Their numbers go to a spool, so that it happens once."""

import glob
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from .._backend import blas
from .._backend.space import HostArray
from . import arrow
from .columnar import Columnar
from .readings import Choice, Key
from .shard import Fetch, Shard
from .spool import Spool

_CELLS_IN_A_BATCH = 2**19
_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"


class Text(Columnar):
    """A format subclasses this with `_parse`, which ends by calling `_keep`."""

    has_holes = True

    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        self._library("pyarrow", "tables")
        duckdb, settings = self._library("duckdb", "tables"), {"threads": blas.thread_limit()}
        # It is to read this file, and neither fetch an extension nor write beside the caller.
        settings |= {"autoinstall_known_extensions": False, "temp_directory": ""}  # type: ignore[dict-item]
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            self._parse(database, key, precedent)

    @abstractmethod
    def _parse(self, database: Any, key: Key, precedent: Choice | None) -> None:
        """Set `shape`, `dtype` and `choice`, and fill the spools."""

    def _keep(self, pieces: Iterable[tuple[HostArray, Any]], ids_are_text: bool) -> None:
        """Spool these rows, each piece with an Arrow column of its ids as text, or None."""
        self._values, self._ids = Spool(self.dtype), Spool(np.uint8)
        self._id_ends, self._ids_are_integers, count = [0], not ids_are_text, 0
        for rows, ids in pieces:
            self._values.append(rows)
            if ids is not None and len(ids):
                self._keep_ids(ids)
            count += len(rows)
        self.shape = count, self.shape[1]
        self._spooled = self.choice.chosen

    def _keep_ids(self, ids: Any) -> None:
        compute, pyarrow = (
            self._library(name, "tables") for name in ("pyarrow.compute", "pyarrow")
        )
        self._ids_are_integers &= (
            compute.all(compute.match_substring_regex(ids, _PLAIN_INTEGER)).as_py() is not False
        )
        batch = pyarrow.record_batch([ids.cast(pyarrow.string())], ["id"])
        self._ids.append(np.frombuffer(batch.serialize(), np.uint8))
        self._id_ends.append(len(self._ids))

    def _id_pieces(self) -> Iterator[HostArray]:
        pyarrow = self._library("pyarrow", "tables")
        for start, stop in pairwise(self._id_ends):
            stored = pyarrow.py_buffer(self._ids[start:stop])
            ids = pyarrow.ipc.read_record_batch(stored, pyarrow.schema({"id": pyarrow.string()}))[0]
            yield arrow.cells(ids.cast("int64") if self._ids_are_integers else ids)

    def _opened(self) -> AbstractContextManager[Fetch]:
        fetch = partial(self._values.rows, len(self._values) // max(self.shape[0], 1))
        if self.choice.chosen == self._spooled:
            return nullcontext(fetch)
        places = {name: place for place, name in enumerate(self._spooled)}
        columns = [places[name] for name in self.choice.chosen]
        return nullcontext(lambda start, stop: (start, fetch(start, stop)[1][:, columns]))

    def with_columns(self, names: list[str]) -> "Shard":
        if not set(names) <= set(self._spooled):
            return super().with_columns(names)
        other = copy(self)
        other.choice, other.shape = self.choice._replace(key=names), (self.shape[0], len(names))
        return other


class JsonLines(Text):
    """One object to a line, or one list of numbers."""

    def _parse(self, database: Any, key: Key, precedent: Choice | None) -> None:
        source = f"read_json({file_arguments(self.path)}, format = 'newline_delimited'"
        unlimited = (
            "map_inference_threshold = -1, field_appearance_threshold = 0, sample_size = 2048"
        )
        with in_plain_words():
            types = {
                row[0]: row[1]
                for row in database.execute(f"DESCRIBE FROM {source}, {unlimited})").fetchall()
            }
        records = "true" if list(types) != ["json"] else "false"

        def batches(types: dict[str, str], height: int) -> Any:
            columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
            query = f"FROM {source}, records = '{records}', columns = {{{columns}}})"
            return batches_of(database, query, height)

        # Dates and the like stay text, as nothing here needs their values.
        seen = {
            name: re.sub(r"^(UUID|DATE|TIME.*)$", "VARCHAR", kind) for name, kind in types.items()
        }
        head = next(batches(seen, 256), None)
        if head is None:
            raise ValueError("it has no rows")
        self._settle(head.schema, len(head), lambda names, height: iter([head]), key, precedent)
        # A column of whole numbers may have a fraction further down, which a cast would round.
        wanted = {name: re.sub(r"^\w*INT", "DOUBLE", seen[name]) for name in self.choice.chosen}
        self.dtype = np.dtype(np.float64)
        if self.id_column is not None:
            wanted[self.id_column] = "VARCHAR"

        def pieces(first: int = 0) -> Iterator[tuple[HostArray, Any]]:
            for batch in batches(wanted, height_for(self.shape[1])):
                yield self._rows(batch, first), self.id_column and batch[self.id_column]
                first += len(batch)

        self._keep(pieces(), ids_are_text=seen.get(str(self.id_column)) == "VARCHAR")


def height_for(width: int) -> int:
    return min(max(_CELLS_IN_A_BATCH // max(width, 1), 16), 2**15)


def literal(text: str) -> str:
    """As SQL has it."""
    return "'" + text.replace("'", "''") + "'"


def file_arguments(path: Path) -> str:
    """Those that make DuckDB read this one file, whatever its name and folders seem to say."""
    compression = "gzip" if path.suffix.lower() == ".gz" else "none"
    name = literal(glob.escape(str(path.absolute())))
    return f"{name}, compression = '{compression}', hive_partitioning = false"


def batches_of(database: Any, query: str, height: int) -> Iterator[Any]:
    with in_plain_words(), database.cursor() as cursor:  # so that several queries can be open
        cursor.execute("SET enable_progress_bar = false")
        yield from cursor.sql(query).to_arrow_reader(height)


@contextmanager
def in_plain_words() -> Iterator[None]:
    """DuckDB's errors go on to suggest options of its own, which nobody can pass here."""
    try:
        yield
    except Exception as error:
        reason = re.split(
            r"\n\s*(Possible|Try |The search space|\s*file ?=|LINE \d)|\n\n\n", str(error)
        )[0]
        reason = re.sub(r"^[\w ]+ Error: |(?<=Original Line: .{80}).*", "", reason)
        if re.search("unicode|utf-?8|utf-?16", str(error), re.IGNORECASE):
            reason = "its text is not in UTF-8. Save it as that, which Excel calls CSV UTF-8"
        elif "sniffing" in reason:
            reason = (
                "no separator gives it rows and columns. Check that it is text in UTF-8, that each "
                "quote is closed, and that all of its lines end in the same way"
            )
        raise ValueError("".join(char if char.isprintable() else " " for char in reason)) from error
