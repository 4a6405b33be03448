"""Solve on the terms near the margin alone, and check the answer against all of them.

A term left out has the multiplier zero, so the lower bound holds for the whole problem. If its
hinge is zero at the solution, the value does too, and the gap certifies the whole problem.
"""

from dataclasses import replace

import numpy as np

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.hinge.choice import choose_system, iteration_cost, softening
from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from mil_socp.backends.protocol import Hints
from mil_socp.builders.conditioning import Conditioning
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Mask

# Terms within this distance of their hinge's corner are kept. The margin is 1.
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
    near, trusted = _guess(hinges, hints)
    weighted = hinges.weights > 0
    # With a linear part in b, leaving terms out could make the problem unbounded.
    if hinges.linear_bias:
        return _solve_on(hinges, weighted, goal, near)
    if near is None or not trusted:
        near, ending = _solve_on(hinges, weighted, goal, near, may_pause=True)
        if ending != "paused":
            return near, ending
    working = np.zeros_like(weighted)
    violations = np.where(weighted, hinges.violations(near.w, near.b), -np.inf)
    for _ in range(_MOST_PASSES):
        for side in (hinges.signs > 0, hinges.signs < 0):
            working |= side & (violations > min(violations[side].max(), 0) - _NEAR)
        near, ending = _solve_on(hinges, working, goal, near)
        violations = np.where(weighted, hinges.violations(near.w, near.b), -np.inf)
        if violations[~working].max(initial=0) <= 0:
            return near, ending
        value, bound = hinges.value(near.w, near.b), hinges.dual_value(near.a, near.u)
        if whole_ending := goal.ending(value, bound):
            return near, whole_ending
    return _solve_on(hinges, weighted, goal, near)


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
    terms = np.flatnonzero(chosen)
    rows = hinges.factors.row_indices(terms)
    part = hinges.take(terms)
    conditioning = Conditioning.of(part)
    part = conditioning.apply(part)
    if near is not None:
        near = conditioning.forward(HingePoint(near.w, near.b, near.a[terms], near.u[rows]))
    if (share := softening(part)) < 1:
        # Where the bags are separable the optimum stays put, as the final gap will show.
        part, goal.to_beat, may_pause = replace(part, weights=share * part.weights), -np.inf, False
    cost = iteration_cost(part)
    pause_at = _GAP_TO_CHOOSE if may_pause and cost > _WORTH_A_PAUSE else 0.0
    with blas_threads_for(cost):
        point, ending = InteriorPoint(choose_system(part), near).run(goal, pause_at)
    a, u = np.zeros(len(hinges.signs)), np.zeros(hinges.factors.offsets[-1])
    a[terms], u[rows] = point.a, point.u
    return conditioning.restore(replace(point, a=a, u=u)), ending
