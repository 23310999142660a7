"""Choose the model of the holes: a full Gaussian where rows and time allow, and else factors."""

import numpy as np

from ..._backend.space import HostArray
from ..solvers.spectrum import Request
from .completed import Completed
from .factors import completed_by_factors
from .full_covariance import completed_by_gaussian
from .patterns import holes_by_pattern
from .relations import mended
from .table import Table

# A full Gaussian needs this many known rows for each column. Factors were more accurate on six of
# eight small tables that had fewer.
_ROWS_PER_COLUMN = 2
# The model has at least this many factors, so that it is the same for any ten components or fewer.
_USUAL_FACTORS = 20
# The model has this many factors beyond the kept components, as the last ones are fitted worst.
_SPARE_FACTORS = 10
# If a round takes at most this many seconds, there is no need to look for a quicker model.
_AFFORDABLE = 0.1
# Only a full Gaussian sees that two columns of many nearly repeat each other. So that few holes get
# one, its products with p by p matrices may take this many times as long as a round of factors.
_PATIENCE = 10

# The seconds that the parts of a round take on one core. They predict it within a factor of two.
_FLOP = 3e-11  # for an operation in a large product
_CELL = 1e-8  # for a cell of the table
_ENTRY = 2.5e-8  # for an entry of a small matrix that is gathered, inverted and summed
_SMALL_FLOP = 2.5e-10  # for an operation on such a small matrix


def complete(table: Table, request: Request, sizes: HostArray) -> Completed:
    """Fit a model of the holes, and give the mean and the covariance that the table should have.

    The model is a full Gaussian if there are rows and time enough, and otherwise has factors.

    `sizes` has the columns' deviations in the units of the result.
    """
    if not table.absent.any():
        mean = table.weights @ table.values
        rows = (table.values - mean) * np.sqrt(table.weights)[:, None]
        return Completed(mean, rows, np.zeros(table.width))

    known_rows = table.independent_rows * table.known_shares.mean()
    kept = request.rank if isinstance(request.rank, int) else table.width
    wanted = max(_USUAL_FACTORS, kept + _SPARE_FACTORS)
    rank = int(min(wanted, known_rows / 2, table.width / 2))
    has_rows_enough = known_rows >= _ROWS_PER_COLUMN * table.width
    if rank == 0 or (has_rows_enough and _is_gaussian_affordable(table, rank)):
        return completed_by_gaussian(table)
    return mended(completed_by_factors(table, rank), table, sizes)


def _is_gaussian_affordable(table: Table, rank: int) -> bool:
    """Tell whether a round of the full Gaussian is quick, or near one of `rank` factors in time."""
    height, width = table.absent.shape
    hole_counts = np.count_nonzero(table.absent, axis=1)
    factor_seconds = _solving(hole_counts, rank) + height * width * (_CELL + 6 * rank * _FLOP)
    product_seconds = (3 * np.count_nonzero(hole_counts) + 4 * width) * width**2 * _FLOP
    if product_seconds > max(_AFFORDABLE, _PATIENCE * factor_seconds):
        return False
    allowed_seconds = max(_AFFORDABLE, factor_seconds)
    if (
        _solving(hole_counts, hole_counts) <= allowed_seconds
    ):  # even if no two rows have the same holes
        return True
    hole_counts = holes_by_pattern(table.absent)
    return _solving(hole_counts, hole_counts) <= allowed_seconds


def _solving(heights: HostArray, widths: HostArray | int) -> float:
    """Estimate the seconds for the systems of the holes, from the shapes of their matrices."""
    return float(np.sum(heights * widths * (_ENTRY + np.minimum(heights, widths) * _SMALL_FLOP)))
