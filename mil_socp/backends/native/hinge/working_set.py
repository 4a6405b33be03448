"""Solve on the terms near the margin alone, and check the answer against all of them.

A term left out has the multiplier zero, so the lower bound holds for the whole problem. If its
hinge is zero at the solution, the value does too, and the gap certifies the whole problem.
Under top-k pooling the same goes for instances far below their bag's top.
"""

import time
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mil_socp.backends.native.hinge.interior_point import begin
from mil_socp.backends.native.hinge.newton_system import choose_form, direct_costs, softening
from mil_socp.backends.native.hinge.terms import depths_below_top, top_of
from mil_socp.backends.protocol import ENDINGS, Goal, Hints, Outcome
from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import Conditioning, HingePoint, Hinges, usual_shares
from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of, scale_columns, scale_rows
from mil_socp.models.parts import Needs
from mil_socp.models.scores import pooled
from mil_socp.support.resources import blas_threads_for
from mil_socp.support.types import Array, Mask, Matrix

NEEDS = Needs(
    loss=("hinge", "epsilon", "logistic", "squared"),
    pooling=("top-k", "soft-max"),
    penalty=("ridge",),
    instead="Choose `solver='auto'`, or a general solver such as 'clarabel'.",
)
# A part serves a later round that needs this share of its rows, if it is small enough to keep.
_FULL_ENOUGH, _MOST_KEPT = 0.75, 2**22


class Part:
    """A smaller problem, and the way to it and back.

    Parameters
    ----------
    whole : Hinges
    chosen : ndarray of bool of shape (n_terms + n_factor_rows,)
        A row counts only if its term does.

    Attributes
    ----------
    hinges : Hinges
    form : Form
    """

    def __init__(self, whole: Hinges, chosen: Mask) -> None:
        count, owners = len(whole.signs), whole.factors.owners
        self._whole = whole
        self.chosen = np.concatenate([chosen[:count], chosen[count:] & chosen[owners]])
        self._terms, self._rows = self.chosen[:count].nonzero()[0], self.chosen[count:].nonzero()[0]
        self._owners = np.searchsorted(self._terms, owners[self._rows])
        self._heights = np.bincount(self._owners, minlength=len(self._terms))
        rows = whole.factors.rows
        rows = rows if len(self._rows) == len(owners) else rows[self._rows]
        factors = Bags(rows, offsets_of(self._heights))
        self._means: Matrix | None = None
        self._kept_rows = self._rows
        if whole.pooling is not None and len(self._rows):
            factors = self._take_out_means(factors)
        restricted = self._restrict(whole, factors)
        self._conditioning = Conditioning.of(restricted)
        self.hinges = self._conditioning.apply(restricted)
        self.form = choose_form(self.hinges)

    def updated(self, whole: Hinges, needed: Mask) -> "Part | None":
        """Return this part of the next round, in which only slopes differ, if it still serves."""
        old, count = self._whole, len(whole.signs)
        needed = np.concatenate([needed[:count], needed[count:] & needed[whole.factors.owners]])
        if whole.factors is not old.factors or (whole.parts, whole.lam) != (old.parts, old.lam):
            return None
        if (needed > self.chosen).any() or needed.sum() < _FULL_ENOUGH * self.chosen.sum():
            return None
        restricted, part = self._restrict(whole, self.hinges.factors), copy(self)
        part.hinges = self._conditioning.apply(restricted, restricted.factors)
        return part if restricted.weights.all() and self._conditioning.suits(restricted) else None

    def _restrict(self, whole: Hinges, factors: Bags) -> Hinges:
        terms = self._terms
        slopes = whole.slopes if len(terms) == len(whole.signs) else whole.slopes[terms]
        return replace(
            whole,
            weights=whole.weights[terms],
            levels=whole.levels[terms],
            signs=whole.signs[terms],
            slopes=slopes if self._means is None else slopes + self._means,
            factors=factors,
        )

    def forward(self, point: HingePoint) -> HingePoint:
        """Express a point of the whole problem in the part."""
        a, u = point.a[self._terms], point.u[self._kept_rows]
        return self._conditioning.forward(HingePoint(point.w, point.b, a, u))

    def restore(self, point: HingePoint) -> HingePoint:
        """Express a point of the part in the whole problem."""
        a, u = np.zeros(len(self._whole.signs)), np.zeros(len(self._whole.factors.owners))
        a[self._terms] = point.a
        if self._means is not None:
            u[self._rows] = point.a[self._owners] / self._heights[self._owners]
        u[self._kept_rows] = point.u
        return self._conditioning.restore(HingePoint(point.w, point.b, a, u))

    def _take_out_means(self, factors: Bags) -> Bags:
        """A pooling moves with its scores, so a bag's mean row may go to its term's slope.

        That centres a dense bag, and a sparse one's free columns. And the top k of at most k scores
        is their mean: no row is left.
        """
        owners, short = self._owners, self._heights <= max(top_of(self._whole), 1)
        shares = np.where(short[owners], 1.0, usual_shares(factors.rows, self._whole.lam))
        means = factors.combine(shares / np.bincount(owners, shares)[owners])
        kept = ~short[owners]
        rows, self._kept_rows = factors.rows[kept], self._rows[kept]
        if sparse.issparse(means):
            whole, means = means, scale_rows(means, short.astype(float))
            if self._whole.penalty.free.size:
                others = self._whole.penalty.penalised(np.ones(rows.shape[1]))
                means = scale_columns(means, others) + scale_columns(whole, 1 - others)
                rows = scale_columns(rows, others)
        else:
            rows -= means[owners[kept]]
        self._means = means
        return Bags(rows, offsets_of(self._heights * ~short))


# Terms within this distance of their hinge's corner are kept, in units of the margin.
_NEAR = 0.2
# With no trusted guess, the terms are chosen once the whole problem has reached this gap.
_GAP_TO_CHOOSE = 0.3
# Below this many operations an iteration, a second pass would cost more than it saves.
_WORTH_A_PAUSE = 3e7
_MOST_PASSES = 4
_LINEAR_REACH = 2.5
# A hyperplane's multipliers are estimated as if each hinge's corner were rounded this much.
_CORNER_WIDTH = 0.1


class Solved(NamedTuple):
    """A solution of the whole problem, how its last pass ended, and what that pass kept."""

    point: HingePoint
    ending: str
    chosen: Mask
    part: Part | None = None


def solve_hinge_problem(problem: HingeProblem, goal: Goal, hints: Hints) -> Outcome:
    """Solve the problem. The outcome's state starts the next round."""
    began = time.perf_counter()
    solved = _solve(problem.hinges, goal, hints)
    return Outcome.certified(
        problem,
        solved.point,
        solver="native",
        tol=goal.tol,
        native_status=solved.ending,
        stopped=ENDINGS[solved.ending],
        iterations=goal.iterations,
        solve_seconds=time.perf_counter() - began,
        state=solved,
    )


def _solve(hinges: Hinges, goal: Goal, hints: Hints) -> Solved:
    near, last = _guess(hinges, hints)
    count, weighted = len(hinges.signs), hinges.weights > 0
    everything = np.concatenate([weighted, weighted[hinges.factors.owners]])
    if hinges.loss.regression and (flat := _perfect_constant(hinges)):
        return Solved(flat, "solved", everything)
    # With a linear part in b, leaving terms out could make the problem unbounded.
    if hinges.linear_bias:
        return _solve_on(hinges, everything, goal, near, _reused(last, hinges, everything))
    if near is None or last is None:
        last = _solve_on(hinges, everything, goal, near, may_pause=True)
        if last.ending != "paused":
            return last
        near = last.point
    unit = hinges.penalty.unit
    depths, working = _depths(hinges, near, weighted) / unit, np.zeros_like(everything)
    for _ in range(_MOST_PASSES):
        part = _reused(last, hinges, working | (depths < _NEAR / 2))
        last = _solve_on(hinges, working | (depths < _NEAR), goal, near, part)
        near, working = last.point, last.chosen
        depths = _depths(hinges, near, weighted) / unit
        matters = np.concatenate([weighted, working[:count][hinges.factors.owners]])
        if not (matters & ~working & (depths <= 0)).any():
            return last
        value, bound = hinges.value(near.w, near.b), hinges.dual_value(near.a, near.u)
        if whole_ending := goal.ending(value, bound):
            return last._replace(ending=whole_ending)
    return _solve_on(hinges, everything, goal, near)


def _reused(last: Solved | None, hinges: Hinges, needed: Mask) -> Part | None:
    return last.part.updated(hinges, needed) if last and last.part else None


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
    if hinges.loss.kind != "logistic":
        depths -= hinges.violations(point.w, point.b)
        if factors.offsets[-1] > len(factors):
            # A linear term then costs little to keep, and a whole pass to have missed.
            depths[factors.sizes == 0] /= _LINEAR_REACH
        # Each sign keeps a term, or b would be unbounded.
        for side in (hinges.signs > 0, hinges.signs < 0):
            depths[side] -= max(depths[side].min(), 0)
    if hinges.pooling and hinges.pooling.kind == "top-k" and factors.offsets[-1]:
        below = depths_below_top(factors, factors.rows @ point.w, top_of(hinges))
        return np.concatenate([depths, below])
    return np.concatenate([depths, np.zeros(factors.offsets[-1])])


def _guess(hinges: Hinges, hints: Hints) -> tuple[HingePoint | None, Solved | None]:
    """Join the hinted hyperplane to the last round's multipliers, or else to estimates of them."""
    near, last = hints.near, hints.previous.state if hints.previous else None
    if getattr(near, "w", None) is None or len(near.w) != hinges.n_features:
        return None, None
    sizes = (len(hinges.signs), hinges.factors.offsets[-1])
    if isinstance(last, Solved) and (len(last.point.a), len(last.point.u)) == sizes:
        return HingePoint(near.w, near.b, last.point.a, last.point.u), last
    a = hinges.weights * hinges.loss.smoothed(hinges.violations(near.w, near.b), _CORNER_WIDTH)[1]
    u = a[hinges.factors.owners] * pooled(hinges.pooling, hinges.factors, near.w)[1]
    return HingePoint(near.w, near.b, a, u), None


def _solve_on(
    hinges: Hinges,
    chosen: Mask,
    goal: Goal,
    near: HingePoint | None,
    part: Part | None = None,
    *,
    may_pause: bool = False,
) -> Solved:
    part = part or Part(hinges, chosen)
    small = part.hinges
    if (share := softening(small)) < 1:
        # Where the bags are separable the optimum stays put, as the final gap will show.
        small = replace(small, weights=share * small.weights)
        goal.to_beat, may_pause = -np.inf, False
    cost = min(direct_costs(small))
    pause_at = _GAP_TO_CHOOSE if may_pause and cost > _WORTH_A_PAUSE else 0.0
    with blas_threads_for(cost):
        point, ending = begin(small, part.form, near and part.forward(near)).run(goal, pause_at)
    is_small = small.slopes.size + small.factors.rows.size <= _MOST_KEPT
    return Solved(part.restore(point), ending, part.chosen, part if is_small else None)
