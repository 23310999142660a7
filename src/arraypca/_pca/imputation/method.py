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

_ROWS_PER_COLUMN = 2  # factors were nearer on six of eight small tables that had fewer
_USUAL_FACTORS = 20  # so that the model is the same for any ten components or fewer
_SPARE_FACTORS = 10  # beyond the components that are kept, as the last ones are fitted worst
_AFFORDABLE = 0.1  # seconds for a round, at which there is no need to look for a quicker model
# Only a full Gaussian sees that two columns of many nearly repeat each other. So that few holes get
# one, its products with p by p matrices may take this many times as long as a round of factors.
_PATIENCE = 10

# The seconds that the parts of a round take on one core. They predict it within a factor of two.
_FLOP = 3e-11
_CELL = 1e-8
_ENTRY = 2.5e-8  # of a small matrix that is gathered, inverted and summed
_SMALL_FLOP = 2.5e-10


def complete(table: Table, request: Request, sizes: HostArray) -> Completed:
    """Give the mean and the covariance that the complete table is expected to have.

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
    """Say whether a round is quick, or not much slower than one of `rank` factors."""
    height, width = table.absent.shape
    counts = np.count_nonzero(table.absent, axis=1)
    of_factors = _solving(counts, rank) + height * width * (_CELL + 6 * rank * _FLOP)
    products = (3 * np.count_nonzero(counts) + 4 * width) * width**2 * _FLOP
    if products > max(_AFFORDABLE, _PATIENCE * of_factors):
        return False
    allowed = max(_AFFORDABLE, of_factors)
    if _solving(counts, counts) <= allowed:  # even if no two rows have the same holes
        return True
    counts = holes_by_pattern(table.absent)
    return _solving(counts, counts) <= allowed


def _solving(heights: HostArray, widths: HostArray | int) -> float:
    """Estimate the seconds for the systems of the holes, from the shapes of their matrices."""
    return float(np.sum(heights * widths * (_ENTRY + np.minimum(heights, widths) * _SMALL_FLOP)))
