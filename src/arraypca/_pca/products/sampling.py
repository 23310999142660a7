"""Learn from a few rows where each column's values lie, before a pass over all of them."""

import numpy as np

from ..._backend import linalg
from ..._backend.space import HOST, Array, HostArray, Space
from ..._engine.kernels import fused
from ..._engine.kernels.standardize import in_two_parts, is_fusable, must_split
from ..._engine.statistics.standardizer import Standardizer

# The share of a column's mean square that its squared mean may be, if it is not to be shifted. The
# variance is then at least a sixteenth, so subtracting the mean afterwards cancels at most 4 bits.
_LARGEST_SHARE_OF_THE_MEAN = 15 / 16


def near_mean(sample: Array, unit: HostArray | None, space: Space, robust: bool) -> Standardizer:
    """Give a standardizer that shifts by the centre of some `sample` rows, in place of the mean.

    It first divides each column by its `unit`, unless that is None. The shift is exact in `space`,
    and equals the value of a constant column. The centre is the sample's mean, or if `robust` its
    median, as the few large entries of a sparse column would throw a mean off. Integers too long
    for `space` get a remainder too.
    """
    centre = _median if robust else _mean
    found = Standardizer(unit, centre(_in_units(sample, unit, space), space))
    if not must_split(sample, found, space):
        return found
    remainder = centre(in_two_parts(sample, found.operands(space), space), space)
    return Standardizer(unit, found.shift, remainder)


def reach(sample: Array, unit: HostArray | None, space: Space) -> HostArray:
    """Give each column's greatest distance from its first value in the `sample`, on the host.

    The columns are first divided by their `unit`, unless that is None.
    """
    rows = _in_units(sample, unit, space)
    if is_fusable(rows, space):
        return HOST.put(fused.centre_and_reach(rows, space)[1])
    return HOST.put(space.xp.max(space.xp.abs(rows - rows[0, :]), axis=0))


def is_near_zero(sample: Array, space: Space) -> bool:
    """Tell whether each column's mean in `sample` is within about four deviations of zero.

    Such rows need no shift. The answer is always False outside NumPy, as a GPU gains nothing.
    """
    if not space.is_numpy:
        return False
    rows = space.put(sample)
    sums = linalg.column_sums(rows, space)
    squares = linalg.column_squares(rows, space)
    return bool((_LARGEST_SHARE_OF_THE_MEAN * len(rows) * squares - sums * sums).min() >= 0)


def _in_units(sample: Array, unit: HostArray | None, space: Space) -> Array:
    """Give the sample in `space`, with each column divided by its `unit` if there is one."""
    rows = space.put(sample)
    return rows if unit is None else rows / space.put(unit)


def _mean(rows: Array, space: Space) -> HostArray:
    """Give each column's mean on the host. It is exact for a constant column."""
    if is_fusable(rows, space):
        return HOST.put(fused.centre_and_reach(rows, space)[0])
    first = rows[0, :]
    differences = rows - first
    # On so few rows, NumPy's own sum is done before a product with ones is set up.
    sums = differences.sum(axis=0) if space.is_numpy else linalg.column_sums(differences, space)
    return HOST.put(first + sums / rows.shape[0])


def _median(rows: Array, space: Space) -> HostArray:
    """Give each column's median on the host. Of two middle values, a GPU takes the greater."""
    if space.is_gpu:  # so that only one row is downloaded
        return HOST.put(space.xp.sort(rows, axis=0)[rows.shape[0] // 2, :])
    return np.median(HOST.put(rows), axis=0)
