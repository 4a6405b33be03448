"""Better points to descend from, where the first convex problem's solution is a poor one."""

from mil_socp.loops.descent import Descent
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.losses import best_bias
from mil_socp.models.origin import leave_origin
from mil_socp.models.pooled_bags import PooledBags
from mil_socp.models.poolings import Spread
from mil_socp.models.protocols import BagModel, LeavesOrigin

# A wide ellipsoid feels every instance, and so finds the direction in which rare witnesses lie.
_KAPPA = 3.0
_DELTA, _TOL, _ITERATIONS = 1.0, 1e-2, 30


def leave_stationary_start(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one where it sits at eMIL's stationary w = 0."""
    if isinstance(model, EMIL):
        return leave_origin(model, point, objective)
    return model.leave_origin(point) if isinstance(model, LeavesOrigin) else point


def pooled_start(model: BagModel, centres: Hyperplane) -> Hyperplane | None:
    """Return a start for pooled bags, whose tangents would lock on to the wrong instances.

    It is a short descent on their ellipsoids, from the fit on the `centres`. Other models get None.
    """
    if not (isinstance(model, EMIL) and isinstance(score := model.score, PooledBags)):
        return None
    if score.is_linear or isinstance(score.pooling, Spread) or model.lam == 0:
        return None
    rough = model.changed(score=score.repooled(Spread(_KAPPA)), columns=model.columns, own=None)
    point = leave_origin(rough, centres, rough.objective(centres.w, centres.b))
    w = Descent(rough).run(point, _DELTA, tol=_TOL, max_iter=_ITERATIONS).w
    return Hyperplane(w, best_bias(model.loss, model.terms, model.weights, model.scores(w, 0.0)))
