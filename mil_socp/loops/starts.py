"""Better points to descend from, where the first convex problem's solution is a poor one."""

import numpy as np
from scipy import linalg

from mil_socp.loops.descent import Descent
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.losses import best_bias
from mil_socp.models.origin import leave_origin
from mil_socp.models.pooled_bags import PooledBags
from mil_socp.models.poolings import SoftMax, Spread, TopK
from mil_socp.models.protocols import BagModel, LeavesOrigin
from mil_socp.models.scores import images_of
from mil_socp.support.types import Array

# A wide ellipsoid feels every instance, and so finds the direction in which rare witnesses lie.
_KAPPA = 3.0
# The maximum is approached through soft maxima, whose slopes reach more than one instance.
_TAUS = (0.5, 0.1)
# The lines that are tried, and the spread of the instances' scores along them, in margins.
_LINES, _LENGTHS = 4, (-1.0, -0.5, 0.5, 1.0)
_TOL, _ITERATIONS = 1e-2, 30


def leave_stationary_start(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one where it sits at eMIL's stationary w = 0."""
    if isinstance(model, EMIL):
        return leave_origin(model, point, objective)
    return model.leave_origin(point) if isinstance(model, LeavesOrigin) else point


def pooled_start(model: BagModel, centres: Hyperplane) -> Hyperplane | None:
    """Return a start for pooled bags, whose tangents would lock on to the wrong instances.

    Short descents race from the fit on the `centres`, from a fit of wide ellipsoids, and from the
    direction in which positive bags are widest. Large bags take the last alone. Other models get
    None.
    """
    if not (isinstance(model, EMIL) and isinstance(score := model.score, PooledBags)):
        return None
    if score.is_linear or isinstance(score.pooling, Spread) or model.lam == 0:
        return None
    shared = {"columns": model.columns, "scatters": model.scatters, "own": None}
    stages = [SoftMax(tau) for tau in _TAUS] if score.pooling == TopK(1) else [score.pooling]
    first, *later = (model.changed(score=score.repooled(stage), **shared) for stage in stages)
    starts = [widest] if (widest := _widest(first)) else []
    if not (starts and score.is_large):
        wide = model.changed(score=score.repooled(Spread(_KAPPA)), **shared)
        moved = leave_origin(wide, centres, wide.objective(centres.w, centres.b))
        starts += [centres, _descend(wide, moved, 1.0)]
    elif not later:
        return starts[0]
    ends = [_descend(first, start, 0.5) for start in starts]
    point = min(ends, key=lambda end: first.objective(end.w, end.b))
    for stage in later:
        point = _descend(stage, point, 0.1)
    return _with_best_bias(model, point.w)


def _widest(model: EMIL) -> Hyperplane | None:
    """Return the best point on the few lines along which high bags outspread low ones the most.

    Spread is measured against that of all bags, so a few witnesses show beside large, shared
    differences between instances.
    """
    if model.scatters is None or (pooling := model.score.pooling) is None:
        return None
    high, low = model.scatters
    floor = model.lam / model.weights.sum() + 1e-5 * np.diag(high + low)
    lines = linalg.eigh(high - low, (high + low) / 2 + np.diag(floor))[1][:, -_LINES:]
    factors, found = model.score.factors, []
    for line in lines.T * np.ptp(model.y) / 2:
        z = images_of(factors.rows, line)
        for length in _LENGTHS:
            scores = pooling(length * z, factors.offsets)[0]
            b = best_bias(model.loss, model.terms, model.weights, scores)
            value = model.loss_of(scores + b) + model.total_penalty(length * line, b)
            found.append((value, Hyperplane(length * line, b)))
    return min(found, key=lambda entry: entry[0])[1]


def _descend(model: EMIL, start: Hyperplane, delta: float) -> Hyperplane:
    start = _with_best_bias(model, start.w)
    return Descent(model).run(start, delta, tol=_TOL, max_iter=_ITERATIONS)


def _with_best_bias(model: EMIL, w: Array) -> Hyperplane:
    return Hyperplane(w, best_bias(model.loss, model.terms, model.weights, model.scores(w, 0.0)))
