"""Apply netCDF's attributes for packed and missing values (the CF conventions) to an array."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend.space import HostArray


@dataclass(frozen=True)
class Packing:
    """netCDF's rules for an array: how to scale its stored numbers, and which mean "missing"."""

    unsigned: bool
    """Whether the stored signed integers are meant as unsigned ones."""
    missing: HostArray
    """The stored numbers that mark a missing value."""
    valid: tuple[Any, Any]
    """The lowest and the highest valid value, each None if there is no such limit."""
    scale: HostArray | None
    """An array of the one number by which stored numbers are multiplied, or None."""
    offset: HostArray | None
    """An array of the one number that is added after the scale, or None."""

    @staticmethod
    def of(
        attributes: Mapping[str, Any], stored: np.dtype[Any], array_name: str, unwritten: Any = None
    ) -> "Packing":
        """Read the rules from the netCDF `attributes` of an array whose type on disk is `stored`.

        Those are `scale_factor`, `add_offset`, `_Unsigned`, `_FillValue`, `missing_value`, and
        `valid_range` or else `valid_min` and `valid_max`. `unwritten` is an array of further stored
        numbers that mark a missing value, or None. An attribute that should be a number and is not
        is a ValueError, which quotes `array_name`.
        """

        def numbers(name: str) -> HostArray | None:
            if name not in attributes:
                return None
            if (values := np.ravel(attributes[name])).dtype.kind not in "iuf":
                raise ValueError(f"the {name} of {array_name!r} is {values[0]!r}, not a number")
            return values

        markers = [numbers("_FillValue"), numbers("missing_value"), unwritten]
        missing = np.concatenate([np.empty(0, stored), *(m for m in markers if m is not None)])
        scale, offset, valid_range = map(numbers, ("scale_factor", "add_offset", "valid_range"))
        if any(values is not None and values.size != 1 for values in (scale, offset)):
            raise ValueError(f"the scale_factor or add_offset of {array_name!r} is not one number")
        if valid_range is None:
            valid = numbers("valid_min"), numbers("valid_max")
        else:
            valid = valid_range[0], valid_range[-1]
        return Packing(
            unsigned=stored.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower(),
            missing=missing.astype(stored) if stored.kind == "f" else missing,
            valid=valid,
            scale=scale,
            offset=offset,
        )

    def unpack(self, rows: HostArray, first_row: int) -> HostArray:
        """Turn a matrix of stored numbers into their values, `rows * scale + offset`.

        The result is float64 if there is a scale or an offset. Otherwise it keeps the stored type,
        or its unsigned twin if `unsigned`. A cell that is marked as missing or is outside the valid
        range is always a ValueError, and never NaN. That error numbers the rows from `first_row`.
        """
        absent = [rows == marker for marker in self.missing]
        rows, low, high = (self._as_meant(values) for values in (rows, *self.valid))
        values = rows
        if self.scale is not None or self.offset is not None:
            values = rows.astype(np.float64) * (1 if self.scale is None else self.scale)
            values += 0 if self.offset is None else self.offset
        for limit, beyond in ((low, np.less), (high, np.greater)):
            if limit is not None:
                # A limit bounds the stored numbers if it and they are both floats or both integers.
                # Otherwise it bounds the values, as a limit of 2.5 does for scaled integers.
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
        """Convert an array of signed integers to unsigned ones of the same bits, if `unsigned`.

        For example, int8's -1 becomes 255. Anything else, None too, is returned as it is.
        """
        if self.unsigned and values is not None and values.dtype.kind == "i":
            return values.astype(f"u{values.itemsize}")
        return values
