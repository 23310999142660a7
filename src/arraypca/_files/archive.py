"""Arrays and a JSON document in one safetensors file, with a format version and a checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from .._backend.space import HostArray
from .matrix import PathLike
from .output import atomically
from .shard import refuse_lfs_pointer

VERSION = 1


def write(path: PathLike, document: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    # safetensors scrambles an array of any other layout.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(document)
    metadata = {"arraypca": str(VERSION), "document": text, "sha256": _checksum(text, arrays)}
    with atomically(path) as (draft,):
        draft.write_bytes(safetensors.numpy.save(arrays, metadata))


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, HostArray]]:
    name, path = repr(os.fspath(path)), Path(path).expanduser()
    try:
        refuse_lfs_pointer(path)  # which also gives the usual error if the file cannot be read
    except ValueError as error:
        raise ValueError(f"Cannot read {name}: {error}.") from None
    try:
        with safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            _check_version(metadata.get("arraypca"), name)
            arrays = {key: file.get_tensor(key) for key in file.offset_keys()}
    except (SafetensorError, TypeError) as error:
        raise ValueError(
            f"{name} is damaged, or is not a model saved by arraypca: {error}"
        ) from None
    text = metadata.get("document", "")
    if metadata.get("sha256") != _checksum(text, arrays):
        raise ValueError(f"{name} is damaged: its checksum does not match. Restore it from a copy.")
    return json.loads(text), arrays


def _check_version(version: str | None, name: str) -> None:
    if version is None:
        raise ValueError(f"{name} is a safetensors file, but not a model saved by arraypca.")
    if version != str(VERSION):
        raise ValueError(
            f"{name} has format version {version!r}, but this arraypca reads up to {VERSION}. It "
            "was saved by a newer release: upgrade arraypca."
        )


def _checksum(text: str, arrays: dict[str, HostArray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
