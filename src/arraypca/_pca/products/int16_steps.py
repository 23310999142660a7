"""How rows are rounded to 16-bit integers, for the loops that do it and the plans that use it.

A value is rounded to a whole number of steps. A step is thus the value that the integer 1 stands
for, and each column has a new one for each run of rows.
"""

from typing import NamedTuple

import numpy as np

from ..._backend.space import HostArray

RUN = 512
"""The rows in a run, which share their steps and whose products are summed in int32.

More would make the steps coarser. With fewer, more time would go on adding the sums to float64.
"""

LONGEST = 46_300
"""The greatest Euclidean norm of one column of a run, in steps.

Rounding adds up to `sqrt(RUN)` to that, which leaves its square below 2**31. By Cauchy and Schwarz,
so is every sum of products.
"""

HIGHEST = 32_760
"""The greatest absolute value, in steps, which leaves room to round it up within int16."""

NARROWEST = 32
"""The fewest columns, which fill the widest strip of any processor."""

USUAL_STEP = RUN**0.5 / LONGEST
"""The usual size of a step, as a share of the root mean square of its column."""

# The most that random rounding adds to a column's sum of squares, as a share of that sum.
_MOST_NOISE = RUN / HIGHEST**2 / 4
DRIFT = 8 * float(np.finfo(np.float32).eps) + _MOST_NOISE
"""The relative error that leans one way. It is float32's rounding of the shifted values and of
their sums of squares, plus the noise of rounding to integers.
"""


class Shift(NamedTuple):
    """The float32 values still to be subtracted from a block: one for each row and each column."""

    of_rows: HostArray
    of_columns: HostArray
