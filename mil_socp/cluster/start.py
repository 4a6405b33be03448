"""Where a sharded fit starts: the SVM on the centres, or beside it where that is w = 0."""

from dataclasses import replace

import numpy as np

from mil_socp.cluster.pool import ShardPool
from mil_socp.cluster.shard import Coding, Shard
from mil_socp.data.factors import Factors
from mil_socp.loops.descent import Descent
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.origin import leave_origin, widest_direction
from mil_socp.models.protocols import SmoothModel
from mil_socp.support.types import Array

# Each iteration is a round trip to the workers, and the descent that follows moves far from here.
_DELTAS = (1.0, 0.1, 0.01)
_ITERATIONS_A_STAGE = 30
_TOLERANCE = 1e-3
# Scores that vary less than this share of the margin are as good as constant.
_FLAT = 0.03


def descend_roughly(model: SmoothModel) -> Hyperplane:
    """Return a point near the least of a convex model."""
    descent = Descent(model)
    point = Hyperplane(np.zeros(model.n_features), 0.0)
    for delta in _DELTAS:
        point = descent.run(point, delta, tol=_TOLERANCE, max_iter=_ITERATIONS_A_STAGE)
    return point


def leave_flat_start(
    model: SmoothModel, pool: ShardPool, coding: Coding, point: Hyperplane
) -> Hyperplane:
    """Return `point` or, if its scores are flat, a lower one along the widest direction.

    Along one direction the model has one feature, so the search for the length and for b runs on
    the client, from four numbers a bag.
    """
    if np.sqrt(point.w**2 @ model.columns.variances) > _FLAT:
        return point
    direction = _wider_when_positive(model, pool, coding)
    if direction is None:
        return point
    direction /= np.linalg.norm(direction)
    centres, radii, y, weights = np.hstack(pool.map(Shard.along, coding, direction))
    shapes = Ellipsoids(centres[:, None], Factors(radii[:, None], np.arange(len(y) + 1)))
    origin = Hyperplane(np.zeros(1), point.b)
    line = EMIL(shapes, y, lam=model.lam, weights=weights)
    found = leave_origin(line, origin, model.objective(point.w, point.b))
    return point if found is origin else replace(found, w=found.w[0] * direction)


def _wider_when_positive(model: SmoothModel, pool: ShardPool, coding: Coding) -> Array | None:
    shares = {
        label: (sign, weight / model.weights[int(sign > 0)])
        for label, (sign, weight) in coding.items()
    }
    return widest_direction(model, lambda v: np.sum(pool.map(Shard.scatter_times, shares, v), 0))
