"""The names under which a file stores a model and a stream.

Each name in quotes is in users' files, and never changes. `docs/formats.md` says what they mean.
"""

from typing import Any

import numpy as np

from ..._backend.space import HOST
from ..._engine.statistics.columns import ColumnStats
from ..._engine.statistics.counts import are_shares
from ..._engine.statistics.standardizer import Standardizer, or_one, or_zero, unless_all
from ..._engine.statistics.summary import Summary
from .model import Model
from .stream import Stream


def model_entries(model: Model) -> dict[str, Any]:
    """Give the arrays and numbers that a file stores of `model`, under their names in the file.

    They are the columns' statistics, the variances, the noise, and what float32 rounded off the
    components. The components themselves are left out, as they are stored with the attributes.
    """
    columns = model.columns
    standardizer = model.columns.standardizer
    count = len(model.variances)
    width = len(columns.scale)
    noise = np.nan_to_num(model.noise)
    entries = {
        "model.columns.frame.unit": np.full(width, or_one(standardizer.unit)),
        "model.columns.frame.shift": np.full(width, or_zero(standardizer.shift)),
        "model.columns.frame.remainder": np.full(width, or_zero(standardizer.remainder)),
        "model.columns.frame.weight": np.full(width, or_one(standardizer.gain)),
        "model.columns.count": columns.count,
        "model.columns.scale": columns.scale,
        "model.columns.magnitude": columns.magnitude,
        "model.columns.variances": columns.variances,
        "model.columns.rounding": columns.rounding,
        "model.columns.max_rank": columns.max_rank,
        "model.variances": model.variances,
        "model.signal": model.signal,
        "model.discarded": noise * (width - count),
        "model.noise": noise,
        "model.least_variance": model.least_variance,
        "model.whitens_in_single": model.whitens_in_single,
        "fine": model.rounded_off,
    }
    if model.discarded_variances is not None:
        entries["model.discarded_variances"] = model.discarded_variances
    if are_shares(columns.count, columns.weight_squares):
        entries["model.columns.weight_squares"] = columns.weight_squares
    return entries


def model_from(entries: dict[str, Any]) -> Model:
    """Rebuild a model on the host from a file's arrays and numbers, which `entries` has by name.

    It needs "components_" besides what `model_entries` gave. Components may have been dropped
    before saving, so there may be more variances than components.
    """
    standardizer = Standardizer(
        unit=unless_all(1, entries["model.columns.frame.unit"]),
        shift=entries["model.columns.frame.shift"],
        remainder=entries["model.columns.frame.remainder"],
        gain=unless_all(1, entries["model.columns.frame.weight"]),
    )
    columns = ColumnStats(
        count=entries["model.columns.count"],
        weight_squares=entries.get("model.columns.weight_squares", entries["model.columns.count"]),
        standardizer=standardizer,
        scale=entries["model.columns.scale"],
        magnitude=entries["model.columns.magnitude"],
        variances=entries["model.columns.variances"],
        rounding=entries["model.columns.rounding"],
        max_rank=entries["model.columns.max_rank"],
    )
    components = entries["components_"].copy()
    rounded_off = entries["fine"]
    if rounded_off is not None:  # there are more of these rows if components were dropped
        rounded_off = rounded_off[: len(components)]
        rounded_off = rounded_off if rounded_off.shape == components.shape else None
    left_out = len(columns.scale) - len(entries["model.variances"])
    return Model(
        columns,
        components,
        rounded_off,
        variances=entries["model.variances"],
        signal=entries["model.signal"],
        noise=entries.get("model.noise", entries["model.discarded"] / max(left_out, 1)),
        least_variance=entries["model.least_variance"],
        discarded_variances=entries.get("model.discarded_variances"),
    )


def stream_entries(stream: Stream) -> dict[str, Any]:
    """Give the arrays and numbers that a file stores of an IncrementalPCA's rows, by name.

    They are the stream's options, and the count, range, mean and scatter (or its factor) of all its
    rows. No row itself is stored. A stream of no rows has its options and `"stream": None`.
    """
    options = {
        "rank": stream.rank,
        "center": stream.center,
        "standardize": stream.standardize,
        "width": stream.width,
        "stored_eps": stream.stored_eps,
        "double": stream.double,
    }
    if (summary := stream.settled().summary) is None:
        return options | {"stream": None}
    entries = options | {
        "stream.count": summary.count,
        "stream.rows": summary.n_rows,
        "stream.low": summary.low,
        "stream.high": summary.high,
        "stream.unit": summary.unit,
        "stream.shift": summary.shift,
        "stream.remainder": summary.remainder,
        "stream.matrix": HOST.put(summary.matrix),
        "stream.is_factor": summary.is_factor,
    }
    if summary.weight_squares != summary.count:  # later batches may turn counts into shares
        entries["stream.weight_squares"] = summary.weight_squares
    return entries


def stream_from(entries: dict[str, Any]) -> Stream:
    """Rebuild an IncrementalPCA's stream, on the host, from a file's arrays and numbers by name.

    It has the saved options and the summary of all the saved rows, if there were any.
    """
    summary = None
    if "stream" not in entries:
        summary = Summary(
            count=entries["stream.count"],
            weight_squares=entries.get("stream.weight_squares", entries["stream.count"]),
            n_rows=entries.get("stream.rows", entries["stream.count"]),
            low=entries["stream.low"],
            high=entries["stream.high"],
            unit=entries["stream.unit"],
            shift=entries["stream.shift"],
            remainder=entries["stream.remainder"],
            matrix=entries["stream.matrix"],
            is_factor=entries["stream.is_factor"],
        )
    return Stream(
        rank=entries["rank"],
        center=entries["center"],
        standardize=entries["standardize"],
        width=entries["width"],
        home=HOST,
        summary=summary,
        stored_eps=entries["stored_eps"],
        double=entries["double"],
    )
