"""The names under which format 1 stores each part of a model.

Each name on the left is in users' files, and never changes. Each on the right is a field in the
code, and may. `docs/formats.md` says what the entries mean.
"""

from dataclasses import dataclass
from typing import Any

from .._compression.geometry import Geometry
from .._compression.packed import Packed
from .._compression.plain import Plain
from .._model.model import Model
from .._sources.stream import Stream
from .._summaries.frame import Frame
from .._summaries.moments import Columns
from .seen import Seen


@dataclass(frozen=True)
class Record:
    """How the fields of one class are stored."""

    kind: type
    fields: dict[str, str]
    """The field that each stored name holds."""

    def entries(self, instance: Any) -> dict[str, Any]:
        """The fields of `instance`, by their stored names."""
        return {name: getattr(instance, field) for name, field in self.fields.items()}

    def build(self, entries: dict[str, Any], **others: Any) -> Any:
        """An instance from a file's entries, and from the fields that it stores elsewhere."""
        return self.kind(**{field: entries[name] for name, field in self.fields.items()}, **others)


FRAME = Record(
    Frame,
    {
        "model.columns.frame.unit": "unit",
        "model.columns.frame.shift": "shift",
        "model.columns.frame.remainder": "remainder",
        "model.columns.frame.weight": "weight",
    },
)
COLUMNS = Record(
    Columns,
    {
        "model.columns.count": "count",
        "model.columns.scale": "scale",
        "model.columns.magnitude": "magnitude",
        "model.columns.variances": "variances",
        "model.columns.rounding": "rounding",
        "model.columns.max_rank": "max_rank",
    },
)
MODEL = Record(
    Model,
    {
        "model.variances": "variances",
        "model.signal": "signal",
        "model.discarded": "discarded",
        "model.least_variance": "least_variance",
        "model.whitens_in_single": "whitens_in_single",
    },
)
SEEN = Record(
    Seen,
    {
        "rank": "rank",
        "center": "center",
        "standardize": "standardize",
        "width": "width",
        "stored_eps": "stored_eps",
        "double": "double",
    },
)
STREAM = Record(
    Stream,
    {
        "stream.count": "count",
        "stream.low": "low",
        "stream.high": "high",
        "stream.unit": "unit",
        "stream.shift": "shift",
        "stream.remainder": "remainder",
        "stream.matrix": "matrix",
        "stream.is_factor": "is_factor",
    },
)
GEOMETRY = Record(
    Geometry,
    {
        "geometry.metric": "metric",
        "geometry.unit": "unit",
        "geometry.mean": "mean",
        "geometry.components": "components",
    },
)
PLAIN = Record(
    Plain,
    {
        "plain.metric": "metric",
        "plain.dtype": "dtype",
        "plain.width": "width",
        "plain.scale": "scale",
        "plain.rotation": "rotation",
    },
)
PACKED = Record(
    Packed,
    {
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
)
