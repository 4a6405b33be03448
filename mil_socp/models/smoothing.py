"""The loss of bags with its corners rounded (§3.3), and its gradient."""

import numpy as np

from mil_socp.models.hyperplane import Slope
from mil_socp.models.losses import Hinge, Loss, terms_of
from mil_socp.models.scores import Score, images_of, pooled
from mil_socp.support.types import Array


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
    gradient = pulls @ score.linear + images_of(factors.rows.T, shares * pulls[factors.owners])
    return Slope(float(weights[terms.owners] @ values), gradient, float(pulls.sum()))
