"""An HDF5 dataset, with what its attributes say of its values.

Those are netCDF's packing and missing values (the CF conventions), and MATLAB's order of axes.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._backend.space import HostArray
from . import encoded
from .readings import Choice, Entry, Key
from .shard import Fetch, Shard, array_entry, array_problem, as_rows


class Hdf5(Shard):
    def _read_header(self, key: Key, precedent: Choice | None) -> None:
        h5py = self._library("h5py", "hdf5")
        with h5py.File(self.path, "r") as file:
            names = _names(file, h5py)
            if isinstance(key, str):
                key = key.lstrip("/")
                names += [key] * (key not in names and file.get(key, getlink=True) is not None)
            self.choice = self._choose(
                names, lambda some: [_entry(file, name, h5py) for name in some], key, precedent
            )
            dataset = file[self.choice.key]
            self._reversed = "MATLAB_class" in dataset.attrs
            shape = _shape(dataset)
            self.shape = as_rows(shape) or (0, 0)
            self._axis = shape.index(self.shape[0])
            self._packing = _Packing.of(dataset, h5py)
            self.dtype = self._packing.unpack(np.empty((0, 0), dataset.dtype.base), 0).dtype

    @contextmanager
    def _opened(self) -> Iterator[Fetch]:
        assert self.choice is not None
        with self._library("h5py", "hdf5").File(self.path, "r") as file:
            yield partial(self._fetch, file[self.choice.key])

    def _id_pieces(self) -> Iterator[HostArray]:
        h5py = self._library("h5py", "hdf5")
        with h5py.File(self.path, "r") as file:
            dataset = file[self.id_column]
            yield (dataset.asstr("utf-8") if h5py.check_string_dtype(dataset.dtype) else dataset)[
                ...
            ]

    def _fetch(self, dataset: Any, start: int, stop: int) -> tuple[int, HostArray]:
        axis = dataset.ndim - 1 - self._axis if self._reversed else self._axis
        # Whole chunks, so that each is decoded only once, unless they are too tall to hold.
        chunk = min(dataset.chunks[axis], 32 * self.piece_height) if dataset.chunks else 1
        start, stop = start // chunk * chunk, math.ceil(stop / chunk) * chunk
        stored = dataset[(slice(None),) * axis + (slice(start, stop),)]
        rows = (stored.T if self._reversed else stored).reshape(-1, self.shape[1])
        return start, self._packing.unpack(rows, start)


@dataclass(frozen=True)
class _Packing:
    """How stored numbers stand for values."""

    unsigned: bool
    missing: HostArray
    valid: tuple[Any, Any]
    scale: HostArray | None
    offset: HostArray | None

    @staticmethod
    def of(dataset: Any, h5py: Any) -> "_Packing":
        def numbers(name: str) -> HostArray | None:
            if name not in dataset.attrs:
                return None
            if (values := np.ravel(dataset.attrs[name])).dtype.kind not in "iuf":
                raise ValueError(f"the {name} of {dataset.name!r} is {values[0]!r}, not a number")
            return values

        stored, markers = dataset.dtype.base, [numbers("_FillValue"), numbers("missing_value")]
        defined = dataset.id.get_create_plist().fill_value_defined()
        # HDF5's own marks cells that were never written. One such as 0 or -1 is also a real value.
        if defined == h5py.h5d.FILL_VALUE_USER_DEFINED and stored.itemsize > 1:
            markers += [np.ravel(dataset.fillvalue)] * bool(np.all(np.abs(dataset.fillvalue) >= 99))
        missing = np.concatenate([np.empty(0, stored), *(m for m in markers if m is not None)])
        scale, offset, both = map(numbers, ("scale_factor", "add_offset", "valid_range"))
        if any(values is not None and values.size != 1 for values in (scale, offset)):
            raise ValueError(
                f"the scale_factor or add_offset of {dataset.name!r} is not one number"
            )
        return _Packing(
            stored.kind == "i" and "true" in str(dataset.attrs.get("_Unsigned")).lower(),
            missing.astype(stored) if stored.kind == "f" else missing,
            (numbers("valid_min"), numbers("valid_max")) if both is None else (both[0], both[-1]),
            scale,
            offset,
        )

    def unpack(self, rows: HostArray, first_row: int) -> HostArray:
        """The values of these stored rows, or an error that locates a missing one."""
        absent = [rows == marker for marker in self.missing]
        rows, low, high = (self._as_meant(values) for values in (rows, *self.valid))
        values = rows
        if self.scale is not None or self.offset is not None:
            values = rows.astype(np.float64) * (1 if self.scale is None else self.scale)
            values += 0 if self.offset is None else self.offset
        for limit, beyond in ((low, np.less), (high, np.greater)):
            if limit is not None:  # a limit of the stored kind is in stored units
                stored_units = (limit.dtype.kind == "f") == (rows.dtype.kind == "f")
                absent.append(beyond(rows if stored_units else values, limit))
        for cells in filter(np.any, absent):
            row, column = np.argwhere(cells)[0]
            raise ValueError(
                f"row {first_row + row} has {rows[row, column]} in column {column}, which the file "
                "marks as missing, by a fill value or a valid range. Drop or fill in such rows"
            )
        return values

    def _as_meant(self, values: Any) -> Any:
        if self.unsigned and values is not None and values.dtype.kind == "i":
            return values.astype(f"u{values.itemsize}")
        return values


def _names(file: Any, h5py: Any) -> list[str]:
    """Each dataset once, and each link that leads out of the file or nowhere."""
    links = list[str]()
    file.visit_links(links.append)
    names = list[str]()
    file.visititems(lambda name, item: names.append(name) if hasattr(item, "shape") else None)
    return names + [name for name in links if _link_problem(file, name, h5py)]


def _link_problem(file: Any, name: str, h5py: Any) -> str | None:
    link = file.get(name, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        return f"is a link to {link.path!r} in another file, {link.filename!r}. Open that file"
    if isinstance(link, h5py.SoftLink) and file.get(name) is None:
        return f"is a link to {link.path!r}, which does not exist"
    return None


def _entry(file: Any, name: str, h5py: Any) -> Entry:
    if problem := _link_problem(file, name, h5py):
        return Entry(name, "vectors", problem=problem)
    dataset = file[name]
    if isinstance(dataset, h5py.Group):
        kind = "a sparse matrix. Load it with SciPy" if "indptr" in dataset else "a group"
        return Entry(name, "label", problem=f"is {kind}")
    shape, dtype = _shape(dataset), dataset.dtype.base
    if h5py.check_string_dtype(dtype) and len(shape) == 1:
        cells = [_as_text(cell) for cell in dataset[:16].tolist()]
        return encoded.entry(name, "text", cells, rows=shape[0])
    if h5py.check_string_dtype(dtype) or "char" in str(dataset.attrs.get("MATLAB_class")):
        return Entry(name, "label", problem="holds text, not real numbers")
    if h5py.check_vlen_dtype(dtype):
        return Entry(name, "vectors", problem="holds arrays of varying length. Save a 2D dataset")
    problem = array_problem(shape, dtype) or _storage_problem(dataset, h5py)
    if dtype.kind == "V" and dtype.name != "bfloat16":  # a record or a blob may hold many numbers
        return Entry(name, "other", math.prod(shape) * dtype.itemsize // 4, problem=problem)
    return array_entry(name, shape, dtype.kind in "iu", problem)


def _as_text(cell: bytes) -> str | bytes:
    """HDF5 has one type for text and for bytes."""
    text = cell.decode(errors="replace")
    return cell if "\ufffd" in text else text


def _shape(dataset: Any) -> tuple[int, ...]:
    shape = (dataset.shape or ()) + dataset.dtype.shape
    return shape[::-1] if "MATLAB_class" in dataset.attrs else shape


def _storage_problem(dataset: Any, h5py: Any) -> str | None:
    """HDF5 reads whatever is absent as the fill value, so all of a dataset must be in the file."""
    if dataset.is_virtual:
        sources = sorted({source.file_name for source in dataset.virtual_sources()})
        return f"is a virtual dataset. Open the files that it maps, such as {sources[:3]}"
    if dataset.external:
        return f"is stored in an external file, {dataset.external[0][0]!r}. Copy it into this one"
    settings = dataset.id.get_create_plist()
    for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return (
                f"is compressed by the HDF5 filter {code} ({name.decode(errors='replace')!r}), "
                "which is not installed. Run `pip install hdf5plugin`, and import it first"
            )
    if dataset.chunks:
        counts = (math.ceil(a / b) for a, b in zip(dataset.shape, dataset.chunks, strict=True))
        whole = dataset.id.get_num_chunks() >= math.prod(counts)
    else:
        whole = dataset.id.get_storage_size() >= dataset.nbytes
    return None if whole else f"claims shape {dataset.shape}, but not all of it is in the file"
