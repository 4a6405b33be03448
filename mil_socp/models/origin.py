"""Leave w = 0, which is stationary for eMIL where the classes differ in spread alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, SmoothModel
from mil_socp.models.losses import best_bias
from mil_socp.support.types import Array

# A point that gains less than this share over a constant classifier has learnt nothing.
_NOTHING_LEARNT = 1e-3


def leave_origin(
    model: EMIL,
    point: Hyperplane,
    objective: float,
    penalty: Callable[[Array, float], float] | None = None,
) -> Hyperplane:
    """Return `point`, or a lower one along the widest direction if `point` has learnt nothing.

    `penalty`, a function of (w, b), stands in place of the model's.
    """
    if objective < (1 - _NOTHING_LEARNT) * model.constant_objective:
        return point
    if np.ptp(model.scores(point.w, 0.0)) > np.sqrt(_NOTHING_LEARNT) * np.ptp(model.y) / 2:
        return point
    direction = _wider_when_positive(model)
    if direction is None:
        return point
    for signed in (direction, -direction):
        unit = np.ptp(model.y) / 2 / (model.scores(signed, 0.0).std() or 1.0)
        for length in 2.0 ** np.arange(-16, 6) * unit:
            scores = model.scores(length * signed, 0.0)
            b = best_bias(model.loss, model.terms, model.weights, scores)
            value = model.loss_of(scores + b) + (penalty or model.total_penalty)(length * signed, b)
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
    units = (variances > 0) / np.sqrt(
        variances + model.lam / model.weights.sum() + (variances == 0)
    )
    operator = LinearOperator((width, width), lambda v: units * contrast(units * v), dtype=float)
    guess = np.random.default_rng(0).normal(size=width)
    try:
        direction = units * eigsh(operator, k=1, which="LA", v0=guess, tol=1e-3)[1][:, 0]
    except ArpackError:
        return None
    return direction if direction.any() else None


def _wider_when_positive(model: EMIL) -> Array | None:
    above = model.y - np.average(model.y, weights=model.weights)
    if not model.score.factors.heights[above > 0].any():
        return None
    return widest_direction(model, partial(model.score.scatter_times, model.weights * above))
