"""Apply netCDF's attributes for packed and missing values (the CF conventions) to an array."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend.space import HostArray


@dataclass(frozen=True)
class Packing:
    """The rules by which an array's stored numbers stand for values."""

    unsigned: bool
    """Whether the stored signed integers are meant as unsigned ones."""
    missing: HostArray
    """The stored numbers that mark a missing value."""
    valid: tuple[Any, Any]
    """The lowest and the highest valid value, each None if there is no such limit."""
    scale: HostArray | None
    offset: HostArray | None

    @staticmethod
    def of(
        attributes: Mapping[str, Any], stored: np.dtype[Any], array: str, unwritten: Any = None
    ) -> "Packing":
        """Read the packing from the `attributes` of an array whose stored type is `stored`.

        `array` is the array's name, for errors. `unwritten` has any further numbers that mark a
        missing value.
        """

        def numbers(name: str) -> HostArray | None:
            if name not in attributes:
                return None
            if (values := np.ravel(attributes[name])).dtype.kind not in "iuf":
                raise ValueError(f"the {name} of {array!r} is {values[0]!r}, not a number")
            return values

        markers = [numbers("_FillValue"), numbers("missing_value"), unwritten]
        missing = np.concatenate([np.empty(0, stored), *(m for m in markers if m is not None)])
        scale, offset, valid_range = map(numbers, ("scale_factor", "add_offset", "valid_range"))
        if any(values is not None and values.size != 1 for values in (scale, offset)):
            raise ValueError(f"the scale_factor or add_offset of {array!r} is not one number")
        return Packing(
            stored.kind == "i" and "true" in str(attributes.get("_Unsigned")).lower(),
            missing.astype(stored) if stored.kind == "f" else missing,
            (numbers("valid_min"), numbers("valid_max"))
            if valid_range is None
            else (valid_range[0], valid_range[-1]),
            scale,
            offset,
        )

    def unpack(self, rows: HostArray, first_row: int) -> HostArray:
        """Turn stored rows into their values, by the scale and the offset. Refuse a missing value.

        `first_row` is the index of the first of the rows, for that error.
        """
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
        """Convert signed integers to unsigned ones, if the attribute `_Unsigned` asks for it."""
        if self.unsigned and values is not None and values.dtype.kind == "i":
            return values.astype(f"u{values.itemsize}")
        return values
