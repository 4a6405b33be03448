"""Better points to descend from, where the first convex problem's solution is a poor one."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from mil_socp.loops.descent import Descent
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import BagModel, Hyperplane
from mil_socp.models.poolings import SoftMax, Spread
from mil_socp.models.scores import images_of, pool_images
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.types import Array

# A fit that gains less than this share over w = 0 may be stuck beside it.
_LEAST_GAIN = 0.01
# Scores that differ by less than this share of a margin are those of w = 0.
_LEAST_SPREAD = 0.03
# With a large κ every instance contributes to the gradient, so rare witnesses are found.
_KAPPA = 3.0
# The maximum is approached through soft maxima, whose slopes reach more than one instance.
_TAUS = (0.5, 0.1)
# The lines that are tried, and the spread of the instances' scores along them, in margins.
_LINES, _LENGTHS = 4, (0.5, 1.0)
_TOL, _ITERATIONS = 1e-2, 30


def has_learnt(model: SupervisedBags, objective: float) -> bool:
    """Tell whether this objective is clearly below the least one at w = 0."""
    return objective < model.constant_objective - _LEAST_GAIN * abs(model.constant_objective)


def leave_origin(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one along the widest directions where it sits at w = 0.

    That point is stationary for eMIL where the classes differ in spread alone.
    """
    if not isinstance(model, EMIL) or has_learnt(model, objective):
        return point
    if np.ptp(model.scores(point.w, 0.0)) > _LEAST_SPREAD * model.datafit.unit:
        return point
    found = [(objective, point), *_along_widest(model, 2.0 ** np.arange(-16, 6))]
    return min(found, key=lambda entry: entry[0])[1]


def pooled_start(model: BagModel, centres: Hyperplane) -> Hyperplane | None:
    """Return a start for pooled bags, whose tangents would settle on the wrong instances.

    Short descents are compared from three starts: the direction in which positive bags are
    widest, the fit on the `centres`, and a fit of wide ellipsoids. Large bags take the first
    alone. Other models get None.
    """
    if not isinstance(model, EMIL) or (pooling := model.score.pooling) is None:
        return None
    if pooling.kind in ("mean", "ellipsoid") or model.lam == 0:
        return None
    is_max = pooling.kind == "top-k" and vars(pooling)["k"] == 1
    stages = [SoftMax(tau) for tau in _TAUS] if is_max else [pooling]
    first, *later, wide = model.repooled([*stages, Spread(_KAPPA)])
    starts = []
    if model.scatters:
        starts.append(min(_along_widest(first, _LENGTHS), key=lambda entry: entry[0])[1])
    if not (starts and model.score.is_large):
        moved = leave_origin(wide, centres, wide.objective(centres.w, centres.b))
        starts += [centres, _descend(wide, moved, 1.0)]
    elif not later:
        return starts[0]
    ends = [_descend(first, start, 0.5) for start in starts]
    point = min(ends, key=lambda end: first.objective(end.w, end.b))
    for stage in later:
        point = _descend(stage, point, 0.1)
    return _with_best_bias(model, point.w)


def _along_widest(model: EMIL, lengths: ArrayLike) -> list[tuple[float, Hyperplane]]:
    """Return the points at these `lengths` both ways along each widest direction, with F."""
    score, datafit, found = model.score, model.datafit, []
    for line in _widest_directions(model):
        images, linear = images_of(score.factors.rows, line), score.linear @ line
        for length in np.kron([-1, 1], np.asarray(lengths)) * np.ptp(datafit.residuals) / 2:
            scores = pool_images(score.pooling, length * images, score.factors)[0] + length * linear
            w, b = length * line, datafit.best_bias(scores)
            found.append((datafit.value(scores + b) + model.penalty.value(w, b), Hyperplane(w, b)))
    return found


def _widest_directions(model: EMIL) -> list[Array]:
    """Return directions in which bags with high targets have more spread than those with low ones.

    Spread is measured against that of all bags, so a few witnesses show beside large, shared
    differences between instances. Without the covariances, only the variances measure it.
    """
    floor, variances = model.lam / model.weights.sum(), model.columns.variances
    if model.scatters:
        high, low = model.scatters
        shared = (high + low) / 2 + np.diag(floor + 1e-5 * np.diag(high + low))
        return list(linalg.eigh(high - low, shared)[1].T[-_LINES:])
    weights, width = model.weights * model.datafit.residuals, model.n_features
    if not model.score.factors.sizes[weights > 0].any():
        return []
    line = units = (variances > 0) / np.sqrt(variances + floor + (variances == 0))
    if width > 1:
        contrast = LinearOperator(
            (width, width),
            lambda v: units * model.score.scatter_times(weights, units * v),
            dtype=float,
        )
        guess = np.random.default_rng(0).normal(size=width)
        try:
            line = units * eigsh(contrast, k=1, which="LA", v0=guess, tol=1e-3)[1][:, 0]
        except ArpackError:
            return []
    return [line / (model.scores(line, 0.0).std() or 1.0)]


def _descend(model: EMIL, start: Hyperplane, delta: float) -> Hyperplane:
    start = _with_best_bias(model, start.w)
    return Descent(model).run(start, delta, tol=_TOL, max_iter=_ITERATIONS)


def _with_best_bias(model: EMIL, w: Array) -> Hyperplane:
    return Hyperplane(w, model.datafit.best_bias(model.scores(w, 0.0)))
