"""A primal–dual interior-point method for `Hinges`: Nesterov–Todd scaling, Mehrotra's corrector.

With the notation of terms.py, it follows the slack s and the multipliers z to

    λ w + c + Mᵀz = 0,    Cᵀs + h + M w + e b = ∇ψ(z),    s ∘ ((ω, 0, …) + C z) = 0.

The multipliers are always feasible, so every iterate gives a value and a lower bound.
"""

import math
from typing import NamedTuple

import numpy as np

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.backends.native.hinge.newton_system import NewtonSystem
from mil_socp.backends.native.hinge.terms import DualTerms, dual_terms
from mil_socp.builders.conditioning import usual_shares
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99
_MOST_RETREAT = 0.3
# The method gives up after this many iterations that do not narrow the gap.
_PATIENCE = 12
_NEAR_THE_END = 1e-5


class Step(NamedTuple):
    """A direction for the whole iterate, and how far along it the cones reach."""

    w: Array
    b: float
    pair: Array
    longest: float


class InteriorPoint:
    """The iterate, and the loop that moves it.

    Attributes
    ----------
    pair : ndarray of shape (2, size)
        The slack and the multipliers, as they lie in the cones.
    value, bound : float
        The objective at the iterate, and the dual objective.
    """

    def __init__(self, system: NewtonSystem, near: HingePoint | None = None) -> None:
        self.system, self.hinges = system, system.hinges
        self.terms = terms = dual_terms(self.hinges)
        damping = _damping(self.hinges)
        start, room = _interior_start(terms, near, damping)
        self.w, self.b = start.w, start.b
        self._images = system.images(self.w, self.b)
        duals = terms.spread(np.concatenate([start.a, start.u]))
        duals[: terms.count] += self.hinges.weights if terms.capped else start.a
        self.pair = np.stack([terms.slack_at(self._excess(duals), room, damping), duals])
        self._measure()

    @property
    def point(self) -> HingePoint:
        """The iterate."""
        count = self.terms.count
        z = self.pair[1, count : count + self.terms.size]
        return HingePoint(self.w, float(self.b), z[:count], z[count:])

    def run(self, goal: Goal, pause_at: float = 0.0) -> tuple[HingePoint, str]:
        """Step until `goal` ends it, or the relative gap is below `pause_at`, which gives "paused".

        Returns the best primal point together with the best multipliers.
        """
        value, bound, least_gap, idle = self.value, self.bound, math.inf, 0
        primal = dual = self.point
        while not (ending := goal.ending(value, bound)):
            if value - bound <= pause_at * abs(value):
                return self.point, "paused"
            idle = 0 if value - bound < 0.99 * least_gap else idle + 1
            least_gap = min(least_gap, value - bound)
            if idle >= _PATIENCE or not self.step():
                near_the_end = self.pair[0] @ self.pair[1] <= _NEAR_THE_END * abs(value)
                ending = "limited by rounding" if near_the_end else "no further progress"
                break
            goal.iterations += 1
            if self.value < value:
                value, primal = self.value, self.point
            if self.bound > bound:
                bound, dual = self.bound, self.point
        return HingePoint(primal.w, primal.b, dual.a, dual.u), ending

    @np.errstate(divide="raise", invalid="raise", over="raise")
    def step(self) -> bool:
        """Scale, factor, predict, correct and move. False means that rounding prevented it."""
        try:
            scaling = NesterovTodd(self.terms.cones, self.pair)
            self.system.factor(self.terms.weighting(scaling), scaling.determinants.mean())
            excess = self._excess(self.pair[1])
            predictor = self._direction(scaling, excess, np.zeros_like(self.pair[0]))
            step = self._direction(scaling, excess, self._centring(scaling, predictor))
            length = min(1.0, _TO_BOUNDARY * step.longest)
            self.w, self.b = self.w + length * step.w, self.b + length * step.b
            self.pair = self.pair + length * step.pair
            self._images = self.system.images(self.w, self.b)
            self.terms.settle(self.pair, self._images)
            self._measure()
        except (np.linalg.LinAlgError, FloatingPointError):
            return False
        return True

    def _excess(self, duals: Array) -> Array:
        """Return h + M w + e b − ∇ψ."""
        excess = self._images - self.terms.gradient(duals)
        excess[: self.terms.count] += self.hinges.levels
        return excess

    def _measure(self) -> None:
        hinges, point = self.hinges, self.point
        rest, pull = hinges.dual_parts(point.a, point.u)
        imbalance = hinges.linear_bias + float(hinges.signs @ point.a)
        self._residuals = hinges.lam * self.w + pull, imbalance
        self.value = hinges.value(self.w, self.b)
        # Rounding leaves c₀ + e·a slightly off zero, and restoring it costs about the last part.
        ridge = float(pull @ pull) / (2 * hinges.lam)
        self.bound = rest - ridge - abs(imbalance) * (1 + abs(self.b))

    def _direction(self, scaling: NesterovTodd, excess: Array, target: Array) -> Step:
        """Solve the Newton equations with s + ds + W² C dz = target."""
        found = self.system.solve(excess + self.terms.gather(target), *self._residuals)
        duals = self.terms.spread(found.z)
        pair = np.stack([target - self.pair[0] - scaling.apply_twice(duals), duals])
        return Step(found.w, found.b, pair, scaling.longest_step(pair))

    def _centring(self, scaling: NesterovTodd, predictor: Step) -> Array:
        """Aim nearer the central path the less the predictor gained, and undo its curvature."""
        cones, (slack, dual) = self.terms.cones, self.pair
        reached = self.pair + min(1.0, predictor.longest) * predictor.pair
        products = slack @ dual
        barrier = (reached[0] @ reached[1] / products) ** 3 * products / cones.count
        scaled, scaled_step = scaling.apply(dual), scaling.apply(predictor.pair[1])
        wanted = cones.product(scaled + scaled_step, scaled_step)
        wanted[: cones.count] += barrier
        return scaling.apply(cones.divide(wanted, scaled, scaling.determinants))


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
