"""Store arrays and a JSON document in one safetensors file, with a version and a checksum."""

import hashlib
import json
import mmap
import os
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..._backend.cpu.cache_lines import CACHE_LINE
from ..._backend.space import HostArray
from ..matrix import PathLike
from ..shard import PIECE_BYTES, refuse_lfs_pointer
from .drafts import atomically
from .in_use import open_replaceable

VERSION = 5
"""The newest format. A file has the oldest version that can hold it, as the caller of `write`
decides. `docs/formats.md` says what each version added."""

MAPPED = "index.codes"
"""The name of the one tensor that is mapped into memory and not read: an index's codes.

It must be the first in the file. safetensors puts the tensors of uint64 first, in order of name, so
it has that type, and no other of that type may have an earlier name.
"""


class Contents(NamedTuple):
    """The format version, the JSON document and the named arrays that a saved file holds."""

    version: int
    document: dict[str, Any]
    arrays: dict[str, HostArray]
    check_unchanged: Callable[[], None]
    """A function that refuses a changed file. Call it before each use of the mapped tensor."""


def write(
    path: PathLike, version: int, document: dict[str, Any], arrays: dict[str, HostArray]
) -> None:
    """Save a JSON document and named arrays, with their checksum, as one safetensors file.

    The file appears whole or not at all. `version` is the number of arraypca's format to record.
    """
    # safetensors scrambles an array of any other layout.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(document)
    metadata = {"arraypca": str(version), "document": text, "sha256": checksum(text, arrays)}
    stored = memoryview(safetensors.numpy.save(arrays, metadata))
    # The file starts with the header's length, in 8 bytes, and the tensors follow the header.
    start = 8 + int.from_bytes(stored[:8], "little")
    # The format lets spaces pad the header. These make a search's loads start on cache lines.
    header = bytes(stored[8:start]) + b" " * (-start % CACHE_LINE)
    with atomically(path) as (draft,), draft.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, stored[start:]])


def read(path: PathLike) -> Contents:
    """Load the format version, the JSON document and the arrays of a file that `write` made.

    A file of another kind, of a newer version or with a wrong checksum is a ValueError. An index's
    codes, the tensor `MAPPED`, are mapped from the file, and the other arrays are read into memory.
    """
    name = repr(os.fspath(path))
    path = Path(path).expanduser()
    try:
        refuse_lfs_pointer(path)  # this also gives the usual error if the file cannot be read
    except ValueError as error:
        raise ValueError(f"Cannot read {name}: {error}.") from None
    while True:
        with open_replaceable(path) as file:
            try:
                return _read(path, file, name)
            except ValueError:  # try again if `save` replaced the file between two of the reads
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    raise


def may_be_model(path: Path) -> bool:
    """Tell whether a file is a model or an index that arraypca saved, or may be a damaged one.

    It is if its safetensors metadata has the key "arraypca". A file that safetensors cannot open
    counts if its suffix is .safetensors.
    """
    try:
        with safe_open(path, "np") as tensors:
            return "arraypca" in (tensors.metadata() or {})
    except SafetensorError:
        return path.resolve().suffix.lower() == ".safetensors"


def _read(path: Path, file: BinaryIO, name: str) -> Contents:
    """Load a saved model's file once, and raise a ValueError for a bad version or checksum.

    `file` is `path`, newly opened in binary mode, and an index's codes are mapped from it. `name`
    is the quoted path, for errors.
    """
    try:
        with safe_open(path, "np") as tensors:
            metadata = tensors.metadata() or {}
            keys = tensors.offset_keys()
            version = _version(metadata.get("arraypca"), name)
            arrays = {key: tensors.get_tensor(key) for key in keys if key != MAPPED}
            shape = tensors.get_slice(MAPPED).get_shape() if MAPPED in keys else None
        mapped = _Mapped(file, shape, name) if shape else None
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{name} is damaged, or is not a model saved by arraypca: {error}"
        ) from None
    text = metadata.get("document", "")
    arrays = arrays | ({MAPPED: mapped.array} if mapped else {})
    if metadata.get("sha256") != checksum(text, arrays, mapped.pieces(file) if mapped else None):
        raise ValueError(f"{name} is damaged: its checksum does not match. Restore it from a copy.")
    check_unchanged = mapped.check_unchanged if mapped else _check_nothing
    return Contents(version, json.loads(text), arrays, check_unchanged)


def _check_nothing() -> None:
    """Stand in for `check_unchanged` where no tensor is mapped, so the file may change freely."""


class _Mapped:
    """An index's codes, the first tensor of its saved file, as a memory map in `array`."""

    def __init__(self, file: BinaryIO, shape: list[int], name: str) -> None:
        """Map a uint64 tensor of this shape from `file`, which must not have been read from yet.

        `name` is the file's quoted path, for errors.
        """
        self._name = name
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        # Nothing writes to it, but for a read-only array numba would compile the scan again.
        whole = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY)
        # On Windows `mmap` rewinds the offset that `file` shares, so no read may come before it.
        self._start = 8 + int.from_bytes(file.read(8), "little")
        self.array = np.ndarray(shape, np.uint64, whole, self._start)

    def pieces(self, file: BinaryIO) -> Iterator[bytes]:
        """Yield the tensor's bytes from the open `file`, about 4 MiB at a time.

        This also keeps their CRC, so it must be run to its end before `check_unchanged` is called.
        The bytes are read from the file, as they would stay in this process's memory if they came
        through the map.
        """
        file.seek(self._start)
        self._crc = 0
        for done in range(0, self.array.nbytes, PIECE_BYTES):
            piece = file.read(min(PIECE_BYTES, self.array.nbytes - done))
            yield piece
            self._crc = zlib.crc32(piece, self._crc)

    def check_unchanged(self) -> None:
        """Raise a ValueError if the file's size or the tensor's bytes have changed since loading.

        The bytes are compared, by their CRC, only if the file's time of writing has changed.
        """
        if (stamp := self._current_stamp()) == self._stamp:
            return
        if stamp[0] != self._stamp[0] or zlib.crc32(self.array.data) != self._crc:
            raise ValueError(
                f"{self._name} was written to after it was loaded, and the index reads its codes "
                "from there. Load it again. To replace it in use, `save` to it or rename a file."
            )
        self._stamp = stamp  # only its time has changed, as `touch` does it

    def _current_stamp(self) -> tuple[int, int]:
        """Give the mapped file's present size in bytes and time of writing in nanoseconds."""
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def _version(version: str | None, name: str) -> int:
    """Convert the format `version` in a file's metadata, such as "3", to an integer.

    None, which means that arraypca did not save the file, is a ValueError, and so is a version that
    this release does not know. `name` is the file's quoted path, for those errors.
    """
    if version is None:
        raise ValueError(f"{name} is a safetensors file, but not a model saved by arraypca.")
    if version not in map(str, range(1, VERSION + 1)):
        raise ValueError(
            f"{name} has format version {version!r}, but this arraypca reads up to {VERSION}. It "
            "was saved by a newer release: upgrade arraypca."
        )
    return int(version)


def checksum(text: str, arrays: dict[str, HostArray], mapped: Iterable[bytes] | None = None) -> str:
    """Compute the hexadecimal SHA-256 of `text` and of each array's name, type, shape and bytes.

    The order of `arrays` does not matter. If `mapped` is given, its pieces supply the bytes of the
    array whose name is `MAPPED`, so that this memory map need not be read.
    """
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        for piece in mapped if mapped and name == MAPPED else [array.ravel().view(np.uint8).data]:
            digest.update(piece)
    return digest.hexdigest()
