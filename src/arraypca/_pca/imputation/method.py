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

# A full Gaussian needs the columns to average this many times as many known cells as there are
# columns. Factors were more accurate on six of eight small tables that had fewer.
_ROWS_PER_COLUMN = 2
# A factor model asks for at least this many factors, so that it is the same for any ten components
# or fewer. It gets no more than half of the columns, or of a column's average of known cells.
_USUAL_FACTORS = 20
# It asks for this many factors beyond the kept components, as the last ones are fitted worst.
_SPARE_FACTORS = 10
# If a round of EM takes at most this many seconds, there is no need to look for a quicker model.
_AFFORDABLE = 0.1
# Only a full Gaussian sees that two columns of many nearly repeat each other. So it is preferred
# for a table with few holes, even if its products with matrices of the covariance's size take this
# many times as long as a round of the factor model.
_MOST_SLOWDOWN = 10

# The seconds that the parts of a round take on one core. They predict it within a factor of two.
_FLOP = 3e-11  # for an operation in a large product
_CELL = 1e-8  # for a cell of the table
_ENTRY = 2.5e-8  # for an entry of a small matrix that is gathered, inverted and summed
_SMALL_FLOP = 2.5e-10  # for an operation on such a small matrix


def complete(table: Table, request: Request, result_deviations: HostArray) -> Completed:
    """Fit a model of the holes, and give the expected mean and covariance in standard units.

    The model is a full Gaussian if its rounds of EM are quick, and the columns average at least
    twice as many known cells as there are columns. Otherwise it is a factor model, with more
    factors than `request` has components where the table's size allows. A table too small for even
    one factor gets the Gaussian if that is quick. A table with no holes gets its plain mean and
    covariance. Cells are counted by `table.independent_rows`, so a weighted table may get factors
    where its repeated rows would get the Gaussian.

    `result_deviations` has each column's standard deviation in the units that will be decomposed:
    the input's, or 1 when standardizing. It tells which columns are so large that a factor model's
    guesses for them must be checked.
    """
    if not table.absent.any():
        mean = table.weights @ table.values
        root = (table.values - mean) * np.sqrt(table.weights)[:, None]
        return Completed(mean, root, np.zeros(table.width))

    known_rows = table.independent_rows * table.known_shares.mean()
    kept = request.rank if isinstance(request.rank, int) else table.width
    wanted = max(_USUAL_FACTORS, kept + _SPARE_FACTORS)
    n_factors = int(min(wanted, known_rows / 2, table.width / 2))
    has_rows_enough = known_rows >= _ROWS_PER_COLUMN * table.width
    # A single column, or weights that fall nearly all on one row, leave no room for a factor. Then
    # the Gaussian is preferred however few the rows. If it is too slow, one factor has to do.
    prefers_gaussian = has_rows_enough or n_factors == 0
    n_factors = max(n_factors, 1)
    if prefers_gaussian and _is_gaussian_affordable(table, n_factors):
        return completed_by_gaussian(table)
    return mended(completed_by_factors(table, n_factors), table, result_deviations)


def _is_gaussian_affordable(table: Table, n_factors: int) -> bool:
    """Tell whether a round of EM for a full Gaussian is predicted to be quick enough for `table`.

    It is compared with a round for a model of `n_factors` factors. Its solves for the holes may
    take as long as that round, and its large products `_MOST_SLOWDOWN` times as long. Each of the
    two may always take `_AFFORDABLE` seconds.
    """
    height, width = table.absent.shape
    hole_counts = np.count_nonzero(table.absent, axis=1)
    # A round of factors has three products of the table with `n_factors` vectors, each of two
    # operations for a cell and a vector.
    factor_seconds = _solving_seconds(hole_counts, n_factors) + height * width * (
        _CELL + 6 * n_factors * _FLOP
    )
    # The Gaussian multiplies each incomplete row by the precision matrix (2 width**2 operations)
    # and by itself (width**2). Its factorisations and inverses are put at 4 width**3.
    product_seconds = (3 * np.count_nonzero(hole_counts) + 4 * width) * width**2 * _FLOP
    if product_seconds > max(_AFFORDABLE, _MOST_SLOWDOWN * factor_seconds):
        return False
    allowed_seconds = max(_AFFORDABLE, factor_seconds)
    # Rows with the same holes share one system, but finding them takes a sort. So try without.
    if _solving_seconds(hole_counts, hole_counts) <= allowed_seconds:
        return True
    hole_counts = holes_by_pattern(table.absent)
    return _solving_seconds(hole_counts, hole_counts) <= allowed_seconds


def _solving_seconds(heights: HostArray, widths: HostArray | int) -> float:
    """Estimate the seconds that a round of EM spends on the small linear systems for the holes.

    There is one system for each row or pattern of holes, and system i has a matrix of `heights[i]`
    by `widths[i]`. An integer `widths` holds for them all. The result is their total on one core.
    """
    return float(np.sum(heights * widths * (_ENTRY + np.minimum(heights, widths) * _SMALL_FLOP)))
