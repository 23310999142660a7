"""How many rows some weighted rows count as, given the sum of the weights and of their squares.

Counts, which say how often each row occurs, have `squares >= total`, and stand for `total` rows.
Shares have smaller squares, and stand for Kish's `total**2 / squares` rows whatever their scale.
"""


def degrees_of_freedom(total: float, squares: float) -> float:
    """Give the divisor that makes a variance of the rows' weighted sum of squares."""
    return total - _weight_of_one_row(total, squares)


def effective_rows(total: float, squares: float) -> float:
    """Give the number of rows that limits and likelihoods take."""
    return total / _weight_of_one_row(total, squares)


def are_shares(total: float, squares: float) -> bool:
    """Say whether the weights are so light that their total is not the number of rows."""
    return 0 < squares < total


def _weight_of_one_row(total: float, squares: float) -> float:
    return squares / total if are_shares(total, squares) else 1
