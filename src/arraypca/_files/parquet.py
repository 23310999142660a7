"""A Parquet file's matrix: one column of vectors, or several of plain numbers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .shards import Key, Shard, is_identifier


class Parquet(Shard):
    key: str | list[str]

    def _read_header(self, key: Key) -> None:
        with self._open() as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
            types = {
                field.name: getattr(field.type, "storage_type", field.type) for field in schema
            }
            vectors = [name for name, kind in types.items() if _numpy_type(_element(kind))]
            numbers = [name for name, kind in types.items() if _numpy_type(kind)]
            if key is None:
                index = (schema.pandas_metadata or {}).get("index_columns", [])
                plain = [name for name in numbers if not is_identifier(name) and name not in index]
                key = self._guess(vectors, plain, types)
            if isinstance(key, str) and key not in numbers:
                self.key = self._choose(key, vectors + numbers, [])
                first = next(file.iter_batches(1, columns=[self.key]), None) if count else None
                width = 0 if first is None else int(self._lengths(_plain(first[0]), 0)[0])
                self.shape, self.dtype = (
                    (count, width),
                    np.dtype(_numpy_type(_element(types[self.key]))),
                )
                return
            self.key = [
                self._choose(name, numbers, []) for name in ([key] if isinstance(key, str) else key)
            ]
            self.shape = count, len(self.key)
            self.dtype = np.result_type(*{_numpy_type(types[name]) for name in self.key})

    def _guess(
        self, vectors: list[str], plain: list[str], types: dict[str, Any]
    ) -> str | list[str]:
        """The only column of vectors, or else all the plain numbers."""
        vectors = [name for name in vectors if not is_identifier(name)]
        if plain and not vectors:
            return plain
        chosen = self._choose(None, list(types), vectors)
        floats = [name for name in plain if "float" in str(_numpy_type(types[name]))]
        if "int" in str(_numpy_type(_element(types[chosen]))) and len(floats) > 1:
            raise ValueError(
                f"it has lists of integers in {chosen!r}, and {len(floats)} columns of floats. "
                "Name the first, or list the others, as the key"
            )
        return chosen

    def _pieces(self, start: int) -> Iterator[HostArray]:
        with self._open() as file:
            groups = range(file.num_row_groups)
            ends = np.cumsum([0, *(file.metadata.row_group(group).num_rows for group in groups)])
            first = int(np.searchsorted(ends, start, side="right")) - 1
            row, columns = int(ends[first]), [self.key] if isinstance(self.key, str) else self.key
            for group in groups[first:]:  # one at a time, or pyarrow holds on to what it has read
                for batch in file.iter_batches(self._height, [group], columns, use_threads=False):
                    skipped = min(max(start - row, 0), len(batch))
                    if skipped < len(batch):
                        yield self._matrix(batch[skipped:], row + skipped)
                    row += len(batch)

    def _open(self) -> Any:
        parquet = self._library("pyarrow.parquet", "parquet")
        return parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False)

    def _matrix(self, batch: Any, row: int) -> HostArray:
        if not isinstance(self.key, str):
            columns = [_values(batch[name], name, row, 1) for name in self.key]
            return np.array(columns, self.dtype).T
        vectors, width = _plain(batch[0]), self.shape[1]
        lengths = self._lengths(vectors, row)
        if (lengths != width).any():
            odd = int((lengths != width).argmax())
            raise ValueError(
                f"row {row + odd} has {lengths[odd]} values, but the first has {width}"
            )
        return _values(vectors.flatten(), self.key, row, width).reshape(len(batch), width)

    def _lengths(self, vectors: Any, row: int) -> HostArray:
        lengths = self._library("pyarrow.compute", "parquet").list_value_length(vectors)
        return _values(lengths, str(self.key), row, 1)


def _values(array: Any, name: str, row: int, per_row: int) -> HostArray:
    if array.null_count:
        row += int(array.is_null().to_numpy(zero_copy_only=False).argmax()) // per_row
        raise ValueError(f"row {row} has a null in {name!r}. Drop such rows, or fill them in")
    return array.to_numpy(zero_copy_only=False)


def _plain(array: Any) -> Any:
    """Without an extension type, such as a fixed-shape tensor."""
    return getattr(array, "storage", array)


def _element(kind: Any) -> Any:
    return kind.value_type if "list" in str(kind).partition("<")[0] else None


def _numpy_type(kind: Any) -> str | None:
    """NumPy's name for an Arrow type, if it is one of real numbers."""
    name = str(kind)
    if name.startswith(("int", "uint", "bool")) and not name.startswith("interval"):
        return name
    floats = {"halffloat": "float16", "float": "float32", "double": "float64"}
    return "float64" if name.startswith("decimal") else floats.get(name)
