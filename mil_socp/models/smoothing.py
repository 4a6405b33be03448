"""The loss of bags with its corners rounded (§3.3), and its gradient."""

import numpy as np
from scipy import sparse

from mil_socp.data.factors import Factors
from mil_socp.models.hyperplane import Slope
from mil_socp.models.losses import Hinge, Loss, terms_of
from mil_socp.models.scores import Score, images_of, pooled
from mil_socp.support.types import Array

# A bag of this many numbers is worth a call of its own, so that others can be passed over.
_LARGE_BAG = 2**14


def smoothed_loss(
    score: Score,
    y: Array,
    weights: Array,
    w: Array,
    b: float,
    delta: float,
    loss: Loss = Hinge(),  # noqa: B008
) -> Slope:
    """Return the weighted loss with its corners rounded over a width `delta`.

    It reads the data twice, and checks nothing, since it is the inner loop of L-BFGS.
    """
    factors, terms = score.factors, terms_of(loss, y)
    reach, shares = pooled(score.pooling, factors, w)
    values, slopes = loss.smoothed(terms.excess(score.linear @ w + reach + b), delta)
    pulls = weights * np.bincount(terms.owners, terms.signs * slopes)
    gradient = pulls @ score.linear + _pulled(factors, shares, pulls)
    return Slope(float(weights[terms.owners] @ values), gradient, float(pulls.sum()))


def _pulled(factors: Factors, shares: Array, pulls: Array) -> Array:
    """Return Σ pulls_i A_iᵀ shares_i. Most bags lie beyond the margin, and do not pull."""
    rows, ends = factors.rows, factors.offsets
    if sparse.issparse(rows) or rows.size < _LARGE_BAG * len(factors):
        return images_of(rows.T, shares * pulls.repeat(factors.heights))
    total = np.zeros(rows.shape[1])
    for bag in np.flatnonzero(pulls):
        part = slice(ends[bag], ends[bag + 1])
        total += pulls[bag] * images_of(rows[part].T, shares[part])
    return total
