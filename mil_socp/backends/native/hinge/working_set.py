"""Solve on the terms near the margin alone, and check the answer against all of them.

A term left out has the multiplier zero, so the lower bound holds for the whole problem. If its
hinge is zero at the solution, the value does too, and the gap certifies the whole problem.
"""

from dataclasses import replace

import numpy as np

from mil_socp.backends.native.hinge.choice import choose_system, iteration_cost, softening
from mil_socp.backends.native.hinge.progress import Goal, advance
from mil_socp.backends.native.hinge.starts import start_from
from mil_socp.builders.conditioning import Conditioning
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Indices, Mask

# Terms within this distance of their hinge's corner are kept. The margin is 1.
_NEAR = 0.2
# With no trusted guess, the terms are chosen once the whole problem has reached this gap.
_GAP_TO_CHOOSE = 0.3
# Below this many operations an iteration, a second pass would cost more than it saves.
_WORTH_A_PAUSE = 3e7
_MOST_PASSES = 4


def solve_hinges(hinges: Hinges, goal: Goal, near: HingePoint | None) -> tuple[HingePoint, str]:
    """Return a solution of the whole problem, and how the last pass ended."""
    weighted = hinges.weights > 0
    # With a linear part in b, leaving terms out could make the problem unbounded.
    if hinges.linear_bias:
        return _solve_on(hinges, weighted, goal, near)
    if near is None or not _is_trusted(hinges, near):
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
        certificate = hinges.certify(near)
        if whole_ending := goal.ending(certificate.value, certificate.bound):
            return near, whole_ending
    return _solve_on(hinges, weighted, goal, near)


def _is_trusted(hinges: Hinges, near: HingePoint) -> bool:
    certificate = hinges.certify(near)
    return certificate.value - certificate.bound <= _GAP_TO_CHOOSE * abs(certificate.value)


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
        point, ending = advance(start_from(choose_system(part), near), goal, pause_at)
    return _with_all_terms(hinges, conditioning.restore(point), terms, rows), ending


def _with_all_terms(hinges: Hinges, point: HingePoint, terms: Indices, rows: Indices) -> HingePoint:
    a, u = np.zeros(len(hinges.signs)), np.zeros(hinges.factors.offsets[-1])
    a[terms], u[rows] = point.a, point.u
    return HingePoint(point.w, point.b, a, u)
