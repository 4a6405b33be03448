"""Solve on the terms near the margin alone, and check the answer against all of them.

A term left out has the multiplier zero, so the lower bound holds for the whole problem. If its
hinge is zero at the solution, the value does too, and the gap certifies the whole problem.
Under top-k pooling the same goes for instances far below their bag's top.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.hinge.choice import choose_form, iteration_cost, softening
from mil_socp.backends.native.hinge.compiled import begin
from mil_socp.backends.native.hinge.interior_point import level_and_unit
from mil_socp.backends.native.hinge.terms import depths_below_top, top_of
from mil_socp.backends.protocol import Hints
from mil_socp.builders.conditioning import Conditioning, usual_shares
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.data.factors import Factors
from mil_socp.data.segments import offsets_of, scale_rows
from mil_socp.models.losses import Logistic
from mil_socp.models.poolings import TopK
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array, Indices, Mask

# Terms within this distance of their hinge's corner are kept, in units of the margin.
_NEAR = 0.2
# With no trusted guess, the terms are chosen once the whole problem has reached this gap.
_GAP_TO_CHOOSE = 0.3
# Below this many operations an iteration, a second pass would cost more than it saves.
_WORTH_A_PAUSE = 3e7
_MOST_PASSES = 4
# A hyperplane's multipliers are estimated as if each hinge's corner were rounded this much.
_ROUNDING = 0.1


def solve_hinges(hinges: Hinges, goal: Goal, hints: Hints) -> tuple[HingePoint, str]:
    """Return a solution of the whole problem, and how the last pass ended."""
    if hinges.loss.regression and (flat := _perfect_constant(hinges)):
        return flat, "solved"
    near, trusted = _guess(hinges, hints)
    count, weighted = len(hinges.signs), hinges.weights > 0
    everything = np.concatenate([weighted, weighted[hinges.factors.owners]])
    # With a linear part in b, leaving terms out could make the problem unbounded.
    if hinges.linear_bias:
        return _solve_on(hinges, everything, goal, near)
    if near is None or not trusted:
        near, ending = _solve_on(hinges, everything, goal, near, may_pause=True)
        if ending != "paused":
            return near, ending
    reach = _NEAR * level_and_unit(hinges)[1]
    working = _depths(hinges, near, weighted) < reach
    for _ in range(_MOST_PASSES):
        near, ending = _solve_on(hinges, working, goal, near)
        depths = _depths(hinges, near, weighted)
        matters = np.concatenate([weighted, working[:count][hinges.factors.owners]])
        if not (matters & ~working & (depths <= 0)).any():
            return near, ending
        value, bound = hinges.value(near.w, near.b), hinges.dual_value(near.a, near.u)
        if whole_ending := goal.ending(value, bound):
            return near, whole_ending
        working |= depths < reach
    return _solve_on(hinges, everything, goal, near)


def _perfect_constant(hinges: Hinges) -> HingePoint | None:
    """Return w = 0 if some b then costs nothing, as no relative gap closes on zero."""
    weighted = hinges.weights > 0
    above, below = (hinges.levels[weighted & (hinges.signs == e)].max() for e in (1, -1))
    if above + below > 0:
        return None
    a, u = np.zeros(len(weighted)), np.zeros(hinges.factors.offsets[-1])
    return HingePoint(np.zeros(hinges.n_features), float(below - above) / 2, a, u)


def _depths(hinges: Hinges, point: HingePoint, weighted: Mask) -> Array:
    """Return how far each term, and then each factor row, is from bearing on the objective."""
    factors, depths = hinges.factors, np.where(weighted, 0.0, np.inf)
    if not isinstance(hinges.loss, Logistic):
        depths -= hinges.violations(point.w, point.b)
        # Each sign keeps a term, or b would be unbounded.
        for side in (hinges.signs > 0, hinges.signs < 0):
            depths[side] -= max(depths[side].min(), 0)
    if isinstance(hinges.pooling, TopK) and factors.offsets[-1]:
        below = depths_below_top(factors, factors.rows @ point.w, hinges.pooling.k)
        return np.concatenate([depths, below])
    return np.concatenate([depths, np.zeros(factors.offsets[-1])])


def _guess(hinges: Hinges, hints: Hints) -> tuple[HingePoint | None, bool]:
    """Join the hinted hyperplane to the last round's multipliers (True), or to estimates."""
    near, last = hints.near, hints.previous.state if hints.previous else None
    if getattr(near, "w", None) is None or len(near.w) != hinges.n_features:
        return None, False
    sizes = (len(hinges.signs), hinges.factors.offsets[-1])
    if isinstance(last, HingePoint) and (len(last.a), len(last.u)) == sizes:
        return HingePoint(near.w, near.b, last.a, last.u), True
    return hinges.smoothed_point(near.w, near.b, _ROUNDING), False


def _solve_on(
    hinges: Hinges, chosen: Mask, goal: Goal, near: HingePoint | None, may_pause: bool = False
) -> tuple[HingePoint, str]:
    count, owners = len(hinges.signs), hinges.factors.owners
    terms, rows = np.flatnonzero(chosen[:count]), np.flatnonzero(chosen[count:] & chosen[owners])
    heights = np.bincount(owners[rows], minlength=count)
    part, pooled = _restrict(hinges, terms, rows, heights[terms])
    conditioning = Conditioning.of(part)
    part = conditioning.apply(part)
    if near is not None:
        near = conditioning.forward(HingePoint(near.w, near.b, near.a[terms], near.u[rows[pooled]]))
    if (share := softening(part)) < 1:
        # Where the bags are separable the optimum stays put, as the final gap will show.
        part, goal.to_beat, may_pause = replace(part, weights=share * part.weights), -np.inf, False
    cost = iteration_cost(part)
    pause_at = _GAP_TO_CHOOSE if may_pause and cost > _WORTH_A_PAUSE else 0.0
    with blas_threads_for(cost):
        point, ending = begin(part, choose_form(part), near).run(goal, pause_at)
    a, u = np.zeros(count), np.zeros(len(owners))
    a[terms] = point.a
    u[rows] = a[owners[rows]] / heights[owners[rows]]
    u[rows[pooled]] = point.u
    return conditioning.restore(replace(point, a=a, u=u)), ending


def _restrict(
    hinges: Hinges, terms: Indices, rows: Indices, heights: Indices
) -> tuple[Hinges, Mask]:
    """Return the problem on these terms and rows, and which of the rows it still has."""
    whole = len(rows) == hinges.factors.offsets[-1]
    factors = Factors(
        hinges.factors.rows if whole else hinges.factors.rows[rows], offsets_of(heights)
    )
    slopes, kept = hinges.slopes[terms], np.ones(len(rows), dtype=bool)
    if hinges.pooling is not None and len(rows):
        # The top k of at most k scores is their mean, which is linear.
        short = heights <= max(top_of(hinges), 1)
        shares = np.where(short[factors.owners], 1.0, usual_shares(factors.rows, hinges.lam))
        means = factors.combine(shares / np.bincount(factors.owners, shares)[factors.owners])
        kept = ~short[factors.owners]
        pooled = factors.rows[kept]
        if sparse.issparse(means):
            means = scale_rows(means, short.astype(float))
        else:
            # A pooling moves with its scores, so a bag's mean may go to the slope, to be centred.
            pooled -= means[factors.owners[kept]]
        slopes, factors = slopes + means, Factors(pooled, offsets_of(heights * ~short))
    chosen = {name: getattr(hinges, name)[terms] for name in ("weights", "levels", "signs")}
    return replace(hinges, slopes=slopes, factors=factors, **chosen), kept
