"""Where a sharded fit starts: the SVM on the centres, or beside it where that is w = 0."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mil_socp.cluster.objective import ShardedObjective
from mil_socp.cluster.shard import Shard
from mil_socp.data.factors import Factors
from mil_socp.loops.descent import Descent
from mil_socp.models.columns import ColumnMoments
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.origin import leave_origin, widest_direction

# Each iteration is a round trip to the workers, and the descent that follows moves far from here.
_DELTAS = (1.0, 0.1, 0.01)
_ITERATIONS_A_STAGE = 30
_TOLERANCE = 1e-3
# Scores that vary less than this share of the margin are as good as constant.
_FLAT = 0.03
# A start that gains less than this share over a constant score may descend to one.
_LITTLE_LEARNT = 0.02
# Classes whose weights differ by less than this share are balanced already.
_BALANCED = 0.2


def fit_centres(model: ShardedObjective) -> Hyperplane:
    """Solve Eq. 18 roughly."""
    origin = Hyperplane(np.zeros(model.n_features), 0.0)
    return _descend(replace(model, centres_only=True), origin, _DELTAS)


def is_flat(columns: ColumnMoments, point: Hyperplane, spread: float = _FLAT) -> bool:
    """Tell whether `point` gives the bags scores that vary by `spread` at most."""
    return bool(np.sqrt(point.w**2 @ columns.variances) <= spread)


def leave_flat_start(model: ShardedObjective, point: Hyperplane) -> Hyperplane:
    """Return `point` or, if it has learnt nothing, the lowest of it and two other starts.

    One lies along the widest direction. The other comes down from the fit with balanced classes,
    in which a rare class cannot be given up.
    """
    least = model.objective(point.w, point.b)
    if least < (1 - _LITTLE_LEARNT) * 2 * model.weights.min():
        return point
    starts = [_along_widest(model, point)]
    if np.ptp(model.weights) > _BALANCED * model.weights.mean():
        balanced = model.balanced()
        start = _along_widest(balanced, fit_centres(balanced))
        starts.append(_descend(model, _descend(balanced, start, _DELTAS[:2]), _DELTAS[1:]))
    for start in starts:
        if start is not point and (value := model.objective(start.w, start.b)) < least:
            point, least = start, value
    return point


def _descend(model: ShardedObjective, point: Hyperplane, deltas: Sequence[float]) -> Hyperplane:
    descent = Descent(model)
    for delta in deltas:
        point = descent.run(point, delta, tol=_TOLERANCE, max_iter=_ITERATIONS_A_STAGE)
    return point


def _along_widest(model: ShardedObjective, point: Hyperplane) -> Hyperplane:
    """Return `point` or, if its scores are flat, a lower one along the widest direction.

    Along one direction the model has one feature, so the search for the length and for b runs on
    the client, from four numbers a bag.
    """
    if not is_flat(model.columns, point):
        return point
    pool, shares = model.pool, model.balanced().coding
    direction = widest_direction(
        model, lambda v: np.sum(pool.map(Shard.scatter_times, shares, v), 0)
    )
    if direction is None:
        return point
    direction /= np.linalg.norm(direction)
    centres, radii, y, weights = np.hstack(pool.map(Shard.along, model.coding, direction))
    shapes = Ellipsoids(centres[:, None], Factors(radii[:, None], np.arange(len(y) + 1)))
    origin = Hyperplane(np.zeros(1), point.b)
    line = EMIL(shapes, y, lam=model.lam, weights=weights)
    found = leave_origin(line, origin, model.objective(point.w, point.b))
    return point if found is origin else replace(found, w=found.w[0] * direction)
