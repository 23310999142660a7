"""The names under which format 1 stores a codec.

Each name in quotes is in users' files, and never changes. `docs/formats.md` says what they mean.
"""

from typing import Any

from .codec import Codec
from .geometry import Geometry
from .packed import Packed
from .plain import Plain

_FIELDS: dict[type, dict[str, str]] = {  # the field in the code that each stored name holds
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
    parts = codec.geometry, codec.code
    found = {
        name: getattr(part, field) for part in parts for name, field in _FIELDS[type(part)].items()
    }
    return found | {"error": codec.error}


def codec_from(entries: dict[str, Any]) -> Codec:
    def build(kind: type) -> Any:
        return kind(**{field: entries[name] for name, field in _FIELDS[kind].items()})

    return Codec(
        build(Geometry), build(Packed if "packed.bits" in entries else Plain), entries["error"]
    )
