"""Better points to descend from, where the first convex problem's solution is a poor one."""

from mil_socp.loops.descent import Descent
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.losses import best_bias
from mil_socp.models.origin import leave_origin
from mil_socp.models.pooled_bags import PooledBags
from mil_socp.models.poolings import SoftMax, Spread, TopK
from mil_socp.models.protocols import BagModel, LeavesOrigin
from mil_socp.models.scores import Pooling
from mil_socp.support.types import Array

# A wide ellipsoid feels every instance, and so finds the direction in which rare witnesses lie.
_KAPPA = 3.0
# The maximum is approached through soft maxima, whose slopes reach more than one instance.
_TAUS = (0.5, 0.1)
_TOL, _ITERATIONS = 1e-2, 30


def leave_stationary_start(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one where it sits at eMIL's stationary w = 0."""
    if isinstance(model, EMIL):
        return leave_origin(model, point, objective)
    return model.leave_origin(point) if isinstance(model, LeavesOrigin) else point


def pooled_start(model: BagModel, centres: Hyperplane) -> Hyperplane | None:
    """Return a start for pooled bags, whose tangents would lock on to the wrong instances.

    Two short descents race: one from the fit on the `centres`, and one by way of wide ellipsoids.
    Other models get None.
    """
    if not (isinstance(model, EMIL) and isinstance(score := model.score, PooledBags)):
        return None
    if score.is_linear or isinstance(score.pooling, Spread) or model.lam == 0:
        return None

    def pooled_by(pooling: Pooling) -> EMIL:
        return model.changed(score=score.repooled(pooling), columns=model.columns, own=None)

    wide = pooled_by(Spread(_KAPPA))
    starts = [
        centres,
        _descend(wide, leave_origin(wide, centres, wide.objective(centres.w, centres.b)), 1.0),
    ]
    stages = [SoftMax(tau) for tau in _TAUS] if score.pooling == TopK(1) else [score.pooling]
    first = pooled_by(stages[0])
    ends = [_descend(first, start, 0.5) for start in starts]
    point = min(ends, key=lambda end: first.objective(end.w, end.b))
    for pooling in stages[1:]:
        point = _descend(pooled_by(pooling), point, 0.1)
    return _with_best_bias(model, point.w)


def _descend(model: EMIL, start: Hyperplane, delta: float) -> Hyperplane:
    start = _with_best_bias(model, start.w)
    return Descent(model).run(start, delta, tol=_TOL, max_iter=_ITERATIONS)


def _with_best_bias(model: EMIL, w: Array) -> Hyperplane:
    return Hyperplane(w, best_bias(model.loss, model.terms, model.weights, model.scores(w, 0.0)))
