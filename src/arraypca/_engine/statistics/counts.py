"""Find the sample size of weighted rows, from the sum of the weights and of their squares.

Counts, which say how often each row occurs, have `squares >= total`, and stand for `total` rows.
Lighter weights, such as each row's share of a total of 1, have smaller squares. They are called
shares here, and stand for Kish's `total**2 / squares` rows whatever their scale.
"""


def degrees_of_freedom(total: float, squares: float) -> float:
    """Give the divisor that turns a weighted sum of squares into a variance: n - 1 if unweighted.

    `total` is the sum of the rows' weights, and `squares` the sum of their squares.
    """
    return total - _weight_of_one_row(total, squares)


def effective_rows(total: float, squares: float) -> float:
    """Give the sample size that the weighted rows stand for, in limits and likelihoods.

    `total` is the sum of the rows' weights, and `squares` the sum of their squares.
    """
    return total / _weight_of_one_row(total, squares)


def are_shares(total: float, squares: float) -> bool:
    """Tell whether the weights are shares, which are too light for their total to count rows.

    `total` is the sum of the rows' weights, and `squares` the sum of their squares.
    """
    return 0 < squares < total


def _weight_of_one_row(total: float, squares: float) -> float:
    """Give the weight that counts as one observation: 1 for counts, and less for shares."""
    return squares / total if are_shares(total, squares) else 1
