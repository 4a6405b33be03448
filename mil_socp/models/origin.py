"""Leave w = 0, which is stationary for eMIL where the classes differ in spread alone."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.losses import best_bias
from mil_socp.models.protocols import SmoothModel
from mil_socp.support.types import Array

# A point that gains less than this share over a constant classifier has learnt nothing.
_NOTHING_LEARNT = 1e-3


def leave_origin(model: EMIL, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one along the widest direction if `point` has learnt nothing."""
    positive = model.y > 0
    constant_loss = 2 * min(model.weights[positive].sum(), model.weights[~positive].sum())
    if objective < (1 - _NOTHING_LEARNT) * constant_loss:
        return point
    if np.ptp(model.scores(point.w, 0.0)) > np.sqrt(_NOTHING_LEARNT):
        return point
    direction = _wider_when_positive(model)
    if direction is None:
        return point
    for signed in (direction, -direction):
        scores = model.scores(signed, 0.0)
        for length in 2.0 ** np.arange(-16, 6) / (scores.std() or 1.0):
            b = best_bias(model.loss, model.terms, model.weights, length * scores)
            value = model.loss_of(length * scores + b) + model.lam / 2 * length**2 * signed @ signed
            if value < objective:
                point, objective = Hyperplane(length * signed, b), value
    return point


def widest_direction(model: SmoothModel, contrast: Callable[[Array], Array]) -> Array | None:
    """Return the top eigenvector, in the columns' own units, of a difference of covariances.

    `contrast` multiplies by the positive bags' mean covariance less the negative bags'.
    """
    width, variances = model.n_features, model.columns.variances
    if width == 1:
        return np.ones(1)
    units = (variances > 0) / np.sqrt(variances + model.lam / model.weights.sum())
    operator = LinearOperator((width, width), lambda v: units * contrast(units * v), dtype=float)
    guess = np.random.default_rng(0).normal(size=width)
    try:
        direction = units * eigsh(operator, k=1, which="LA", v0=guess, tol=1e-3)[1][:, 0]
    except ArpackError:
        return None
    return direction if direction.any() else None


def _wider_when_positive(model: EMIL) -> Array | None:
    factors, positive = model.ellipsoids.factors, model.y > 0
    if not factors.heights[positive].any():
        return None
    totals = np.where(positive, model.weights[positive].sum(), -model.weights[~positive].sum())
    shares = (model.weights / totals)[factors.owners]
    return widest_direction(model, lambda v: (shares * (factors.rows @ v)) @ factors.rows)
