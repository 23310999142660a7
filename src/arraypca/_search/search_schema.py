"""Convert a codec and an index's store to and from the named entries of a model file.

Each name in quotes is in users' files, and never changes. `docs/formats.md` says what they mean.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backend.inputs import is_array
from .._backend.space import HostArray
from .._io.writing import archive
from .codes.codec import Codec
from .codes.geometry import Geometry
from .codes.layered import Layered
from .codes.packed import Packed
from .codes.plain import Plain
from .store import ids
from .store.lookup import Ids
from .store.segment import Segment
from .store.store import Store
from .store.tags import Tag, TagTypes
from .store.texts import Texts

# For each class, this maps a stored name to the attribute that it holds.
_FIELDS: dict[type, dict[str, str]] = {
    Geometry: {
        "geometry.metric": "metric",
        "geometry.unit": "unit",
        "geometry.mean": "mean",
        "geometry.components": "components",
    },
    Plain: {
        "plain.metric": "metric",
        "plain.dtype": "dtype",
        "plain.width": "width",
        "plain.scale": "scale",
        "plain.rotation": "rotation",
    },
    Packed: {
        "packed.metric": "metric",
        "packed.centroids": "centroids",
        "packed.coded": "coded",
        "packed.bits": "bits",
        "packed.spread": "spread",
        "packed.importance": "importance",
        "packed.levels": "levels",
        "packed.log_length": "log_length",
        "packed.log_length_spread": "log_length_spread",
    },
}


def codec_entries(codec: Codec) -> dict[str, Any]:
    """Give a codec's arrays and plain values, under the names that they have in a model file.

    The names are such as "geometry.mean", "packed.bits", "layer2.packed.bits" and "error".
    """
    first, *later = (codec.code,) if isinstance(codec.code, Plain) else codec.code.layers
    prefixed = [("", codec.geometry), ("", first)]
    prefixed += [(f"layer{number}.", layer) for number, layer in enumerate(later, start=2)]
    entries = {
        prefix + name: getattr(owner, field)
        for prefix, owner in prefixed
        for name, field in _FIELDS[type(owner)].items()
    }
    return entries | {"error": codec.error}


def codec_from(entries: dict[str, Any]) -> Codec:
    """Rebuild a codec from the named arrays and values that `codec_entries` gave for its file."""

    def build(cls: type, prefix: str = "") -> Any:
        return cls(**{field: entries[prefix + name] for name, field in _FIELDS[cls].items()})

    code = build(Packed if "packed.bits" in entries else Plain)
    # The layers after the first have the prefixes "layer2." and "layer3.".
    prefixes = sorted(
        name[: -len("packed.bits")] for name in entries if name.endswith(".packed.bits")
    )
    if prefixes:
        code = Layered((code, *(build(Packed, prefix) for prefix in prefixes)))
    return Codec(build(Geometry), code, entries["error"])


def hash_of(codec: Codec) -> str:
    """Give the SHA-256, in hexadecimal, that identifies a codec. It is kept for later calls.

    It is the same in any process, and after `save` and `load`.
    """
    if "hash" not in codec.memo:
        codec.memo["hash"] = _hash_of_entries(codec_entries(codec))
    return codec.memo["hash"]


def _hash_of_entries(entries: dict[str, Any]) -> str:
    """Give the SHA-256, in hexadecimal, of a codec's arrays and plain values, which come by name.

    As for a model file, the plain values are hashed first, as JSON, and then the arrays.
    """
    arrays = {name: entry for name, entry in entries.items() if is_array(entry) and entry.ndim}
    values = {name: entry for name, entry in entries.items() if name not in arrays}
    return archive.checksum(json.dumps(values, sort_keys=True), arrays)


def store_entries(store: Store) -> dict[str, Any]:
    """Give a store's codes, ids and tags, under the names that they have in an index's file.

    The rows are given as one segment, without those that were removed. An empty store gives only
    the count of rows ever added, and the types of its ids and tags.
    """
    entries: dict[str, Any] = {"index.added": store.n_added, "index.id_type": store.id_type}
    if store.tag_types:
        entries["index.tags"] = [list(pair) for pair in store.tag_types.items()]
    if (whole := store.whole()) is None:
        return entries
    entries |= {
        archive.MAPPED: whole.tiles.view(np.uint64),
        "index.scales": whole.scales,
        "index.starts": whole.starts,
        "index.serials": whole.serials,
    }
    if whole.ids is not None:
        entries["index.text" if store.id_type == ids.TEXT else "index.ids"] = _as_one_array(
            whole.ids
        )
    for number, name in enumerate(store.tag_types):
        if (tag := whole.tags.get(name)) is not None and len(tag.values):
            entries[f"index.tag{number}.values"] = _as_one_array(tag.values)
            entries[f"index.tag{number}.numbers"] = tag.numbers
    return entries


def store_from(entries: dict[str, Any], check_unchanged: Callable[[], object]) -> Store:
    """Rebuild a store, of at most one segment, from a file's arrays and values by name.

    The `entries` are those that `store_entries` gave. The codes may be mapped from the file. The
    store will call `check_unchanged` before it reads them, which must raise if the file has
    changed.
    """
    tag_types = dict(entries.get("index.tags", []))
    segments = []
    if archive.MAPPED in entries:
        tiles = entries[archive.MAPPED].view(np.uint8)
        text = entries.get("index.text")
        segment = Segment(
            tiles=tiles,
            scales=entries["index.scales"],
            starts=entries["index.starts"],
            serials=entries["index.serials"],
            ids=entries.get("index.ids") if text is None else _texts_from(text),
            removed=np.zeros(len(tiles), np.uint64),
            check=check_unchanged,
            tags=_tags_from(entries, tag_types),
        )
        segments.append(segment)
    return Store(tuple(segments), entries["index.added"], entries["index.id_type"], tag_types)


def _tags_from(entries: dict[str, Any], tag_types: TagTypes) -> dict[str, Tag]:
    """Rebuild the tags by name from a file's `entries`, except any of which no row has a value.

    `tag_types` maps each tag's name to "int64", "uint64" or "text", in the order in which the file
    numbers the tags.
    """
    tags = {}
    for number, (name, id_type) in enumerate(tag_types.items()):
        if (values := entries.get(f"index.tag{number}.values")) is not None:
            values = _texts_from(values) if id_type == ids.TEXT else values
            tags[name] = Tag(values, entries[f"index.tag{number}.numbers"])
    return tags


def _as_one_array(values: Ids) -> HostArray:
    """Give ids or a tag's values as one array: integers as they are, or strings as UTF-8 bytes.

    A NUL separates the strings, of which there must be at least one.
    """
    return values.as_bytes[:-1] if isinstance(values, Texts) else values


def _texts_from(stored: HostArray) -> Texts:
    """Rebuild strings from a uint8 array of their UTF-8, in which a NUL separates them."""
    return Texts.from_bytes(stored.tobytes() + b"\0")
