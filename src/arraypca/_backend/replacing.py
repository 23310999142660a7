"""Replace the NaN of an array of any library, and leave every other bit as it is."""

from contextlib import nullcontext

import array_api_compat as compat

from .devices import Array, device_of
from .inputs import is_dask
from .precision import stored_eps, type_name


def with_nan_replaced(cells: Array, others: Array) -> Array:
    """Copy `cells` in their own type, with the entry of `others` in place of each NaN."""
    xp = compat.array_namespace(cells)
    has_floats = stored_eps(cells) > 0 or type_name(cells) == "longdouble"
    with nullcontext() if is_dask(cells) else device_of(cells).active():
        if not has_floats:
            return xp.asarray(cells, copy=True)
        return xp.where(xp.isnan(cells), xp.astype(others, cells.dtype, copy=False), cells)
