"""Minka's choice of rank ("Automatic choice of dimensionality for PCA", 2000)."""

import numpy as np
from scipy.special import gammaln

from ..._backend.space import HostArray


def most_likely_rank(variances: HostArray, signal: HostArray, n: float) -> int:
    """Find the number of components, from 1 to p - 1, that has the greatest Bayesian evidence.

    `variances` are all p principal variances of `n` rows, largest first. The mask `signal` marks
    those that are more than rounding. If some are not, or if p is 1, the result is simply the
    number that are, and at least 1.
    """
    p = len(variances)
    if not signal.all() or p == 1:  # a model without noise has unbounded evidence
        return max(int(signal.sum()), 1)
    relative = variances / variances[0]
    ranks = np.arange(1, p)
    noise = np.cumsum(relative[::-1])[::-1][1:] / (p - ranks)
    # Up to a constant, the log-likelihood of probabilistic PCA for each number of components.
    likelihood = -n / 2 * (np.cumsum(np.log(relative[:-1])) + (p - ranks) * np.log(noise))

    # Each component costs the share of its prior that the posterior takes up, by Laplace's method.
    turns = p - ranks  # the directions into which component `rank - 1` can turn
    # `occam` is the logarithm of that share. It starts as the uniform prior on the component's
    # direction, and the next two lines add the posterior's width toward each later direction.
    occam = gammaln((turns + 1) / 2) - (turns + 1) / 2 * np.log(np.pi) - np.log(2)
    occam += turns / 2 * np.log(2 * np.pi / n)
    occam -= np.array([np.log(relative[i] - relative[i + 1 :]).sum() for i in range(p - 1)]) / 2
    penalties = np.empty(p - 1)
    for last, rank in enumerate(ranks):
        # Those widths also depend on the model's variance along each later direction. That is its
        # own for the newly kept component `last`, and the noise for the `p - rank` left out.
        occam[:last] -= np.log(1 / relative[last] - 1 / relative[:last]) / 2
        to_noise = (p - rank) / 2 * np.log(np.maximum(1 / noise[last] - 1 / relative[:rank], 0))
        # Where variances tie the approximation exceeds the whole prior, and diverges.
        penalties[last] = np.minimum(occam[:rank] - to_noise, 0).sum()
    return int(ranks[np.argmax(likelihood + penalties + ranks / 2 * np.log(2 * np.pi / n))])
