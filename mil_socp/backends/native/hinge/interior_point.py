"""A primal–dual interior-point method for `Hinges`: Nesterov–Todd scaling, Mehrotra's corrector.

With the notation of terms.py, it follows the slack s and the multipliers z to

    λ w + c + Mᵀz = 0,    Cᵀs + h + M w + e b = ∇ψ(z),    s ∘ ((ω, 0, …) + C z) = 0.

The multipliers are always feasible, so every iterate gives a value and a lower bound.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.hinge.newton_system import images_of
from mil_socp.backends.native.hinge.terms import DualTerms, dual_terms
from mil_socp.builders.conditioning import usual_shares
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_MOST_RETREAT = 0.3
# The method gives up after this many iterations that bring it no nearer.
_PATIENCE = 12
_NEAR_THE_END = 1e-5


class InteriorPoint(ABC):
    """The iterate, and the loop that moves it. A subclass takes the steps.

    Attributes
    ----------
    plane : ndarray of shape (n_features + 1,)
        w, and then b.
    pair : ndarray of shape (2, length)
        The slack and the multipliers, as they lie in the cones.
    value, bound : float
        The objective at the iterate, and the dual objective.
    """

    value: float
    bound: float

    def __init__(self, hinges: Hinges, near: HingePoint | None) -> None:
        self.hinges, self.terms = hinges, dual_terms(hinges)
        terms, damping = self.terms, _damping(hinges)
        start, room = _interior_start(terms, near, damping)
        duals = terms.spread(np.concatenate([start.a, start.u]))
        duals[: terms.count] += hinges.weights if terms.capped else start.a
        excess = terms.excess(images_of(hinges, start.w, start.b), duals)
        self.plane = np.append(start.w, start.b)
        self.pair = np.array([terms.slack_at(excess, room, damping), duals])

    @property
    def point(self) -> HingePoint:
        """A copy of the iterate."""
        count = self.terms.count
        z = self.pair[1, count : count + self.terms.size].copy()
        return HingePoint(self.plane[:-1].copy(), float(self.plane[-1]), z[:count], z[count:])

    @abstractmethod
    def step(self) -> bool:
        """Move the iterate, and measure it. False means that rounding prevented that."""

    def run(self, goal: Goal, pause_at: float = 0.0) -> tuple[HingePoint, str]:
        """Step until `goal` ends it, or the relative gap is below `pause_at`, which gives "paused".

        Returns the best primal point together with the best multipliers.
        """
        value, bound, nearest, idle = self.value, self.bound, math.inf, 0
        primal = dual = self.point
        while not (ending := goal.ending(value, bound)):
            if value - bound <= pause_at * abs(value):
                return self.point, "paused"
            # From a warm start far off the central path, the products fall long before the gap.
            products = float(self.pair[0] @ self.pair[1])
            distance = max(value - bound, products)
            idle = 0 if distance < 0.99 * nearest else idle + 1
            nearest = min(nearest, distance)
            if idle >= _PATIENCE or not self.step():
                near_the_end = products <= _NEAR_THE_END * abs(value)
                ending = "limited by rounding" if near_the_end else "no further progress"
                break
            goal.iterations += 1
            point = self.point
            if self.value < value:
                value, primal = self.value, point
            if self.bound > bound:
                bound, dual = self.bound, point
        return HingePoint(primal.w, primal.b, dual.a, dual.u), ending


def level_and_unit(hinges: Hinges) -> tuple[float, float]:
    """Return a b that suits w = 0, and the size of a margin: 1, or the spread of the targets."""
    if not hinges.loss.regression:
        return 0.0, 1.0
    shares = hinges.weights / hinges.weights.sum()
    b = -float(shares @ (hinges.signs * hinges.levels))
    return b, float(shares @ np.abs(hinges.levels + hinges.signs * b)) or 1.0


def _damping(hinges: Hinges) -> Array:
    """Return 1 for each term, but less for a linear one whose pull would drown the others'."""
    shares = np.sqrt(usual_shares(hinges.slopes, hinges.lam))
    return np.where(hinges.linear_bias or hinges.factors.heights, 1.0, shares)


def _interior_start(
    terms: DualTerms, near: HingePoint | None, damping: Array
) -> tuple[HingePoint, float]:
    """Return a point whose multipliers are well inside every cone, and the slacks' room.

    A warm start backs away from the boundary by its own gap for each unit of weight, which puts
    it near the central path at the accuracy that it already has.
    """
    hinges = terms.hinges
    positive, weights = hinges.signs > 0, hinges.weights * damping
    b, unit = level_and_unit(hinges)
    slope = 1.0 if terms.capped else unit
    # One share of ω for each sign gives 0 < a < ω and c₀ + e·a = 0.
    share = (weights[~positive].sum() - hinges.linear_bias) / weights.sum()
    a = slope * weights * np.where(positive, share, 1 - share)
    u, worst = terms.even_tails(a), hinges.weights.sum() * slope * unit
    if near is None or (value := hinges.value(near.w, near.b)) > 2 * worst:
        return HingePoint(np.zeros(hinges.n_features), b, a, u), unit
    near_a, near_u = hinges.feasible_duals(near.a, near.u)
    back = min(max((value - hinges.dual_value(near_a, near_u)) / worst, 1e-9), _MOST_RETREAT)
    a, u = near_a + back * (a - near_a), near_u + back * (u - near_u)
    return HingePoint(near.w, near.b, a, u), back * unit
