"""A primal–dual interior-point method for `Hinges`: Nesterov–Todd scaling, Mehrotra's corrector.

Term i has the slack ξ_i ≥ 0, with multiplier ν_i = ω_i − a_i, and the cone
(ξ_i − h_i − g_i·w − e_i b, −A_i w), with multiplier (a_i, u_i). Every iterate is primal feasible
and has feasible multipliers, so each gives a value and a lower bound.
"""

import math

import numpy as np

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.hinge.cones import Cones, NesterovTodd
from mil_socp.backends.native.hinge.newton_system import NewtonSystem, Step
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99
_MOST_RETREAT = 0.3
# The method gives up after this many iterations that do not narrow the gap.
_PATIENCE = 12
_NEAR_THE_END = 1e-5


class InteriorPoint:
    """The iterate, and the loop that moves it. Vectors in the cones are laid out (ξ, heads, tails).

    Attributes
    ----------
    value, bound : float
        The objective at the iterate, and the dual objective.
    """

    def __init__(self, system: NewtonSystem, near: HingePoint | None = None) -> None:
        self.system, self.hinges = system, system.hinges
        self.count = count = system.count
        self.cones = Cones(2 * count, self.hinges.factors.owners + count)
        start, room = _interior_start(self.hinges, near)
        self.w, self.b = start.w, start.b
        slack = -system.images(start.w, start.b)
        slack[:count] -= self.hinges.levels
        xi = np.maximum(self.hinges.factors.norms(slack[count:]) - slack[:count], 0) + room
        slack[:count] += xi
        duals = np.concatenate([self.hinges.weights - start.a, start.a, start.u])
        self.pair = np.stack([np.concatenate([xi, slack]), duals])
        self._measure()

    @property
    def point(self) -> HingePoint:
        """The iterate."""
        duals = self.pair[1, self.count :]
        return HingePoint(self.w, float(self.b), duals[: self.count], duals[self.count :])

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
        residuals = self._residual_w, self._residual_b
        try:
            if not (step := self.system.whole_step(self.pair, self._determinants, *residuals)):
                scaling = NesterovTodd(self.cones, self.pair, self._determinants)
                self.system.factor(scaling)
                predictor = self._direction(-self.pair[0])
                step = self._direction(self._corrected_target(scaling, predictor))
            length = min(1.0, _TO_BOUNDARY * step.longest)
            self.w, self.b = self.w + length * step.w, self.b + length * step.b
            self.pair = self.pair + length * step.pair
            self._measure()
        except (np.linalg.LinAlgError, FloatingPointError):
            return False
        return True

    def _measure(self) -> None:
        hinges, count = self.hinges, self.count
        heads, norms = self.pair[:, : 2 * count], self.cones.tail_norms(self.pair)
        depths = heads - norms
        self._determinants = depths * (heads + norms)
        a = heads[1, count:]
        pull = hinges.linear + self.system.transposed @ self.pair[1, count:]
        self._residual_w = hinges.lam * self.w + pull
        self._residual_b = hinges.linear_bias + float(hinges.signs @ a)
        loss = hinges.weights @ np.maximum(heads[0, :count] - depths[0, count:], 0)
        linear = hinges.linear @ self.w + hinges.linear_bias * self.b
        self.value = float(hinges.constant + 0.5 * hinges.lam * (self.w @ self.w) + linear + loss)
        self.bound = float(hinges.constant + a @ hinges.levels - (pull @ pull) / (2 * hinges.lam))
        # Rounding leaves c₀ + e·a slightly off zero, and restoring it costs about this much.
        self.bound -= abs(self._residual_b) * (1 + abs(self.b))

    def _direction(self, target: Array) -> Step:
        """Solve the Newton equations with ds + W² dz = target."""
        count = self.count
        reduced = target[count:].copy()
        reduced[:count] -= target[:count]
        found = self.system.solve(reduced, self._residual_w, self._residual_b)
        pair = np.empty_like(self.pair)
        xi = target[:count] + self.pair[0, :count] / self.pair[1, :count] * found.z[:count]
        pair[0, :count] = xi
        np.negative(found.images, out=pair[0, count:])
        pair[0, count : 2 * count] += xi
        np.negative(found.z[:count], out=pair[1, :count])
        pair[1, count:] = found.z
        longest = self.cones.longest_step(self.pair, self._determinants, pair)
        return Step(found.w, found.b, pair, longest)

    def _corrected_target(self, scaling: NesterovTodd, predictor: Step) -> Array:
        """Aim nearer the central path the less the predictor gained, and undo its curvature."""
        cones, (slack, dual) = self.cones, self.pair
        reached = self.pair + min(1.0, predictor.longest) * predictor.pair
        products = slack @ dual
        barrier = (reached[0] @ reached[1] / products) ** 3 * products / cones.count
        scaled, scaled_step = scaling.apply(dual), scaling.apply(predictor.pair[1])
        wanted = cones.product(scaled + scaled_step, scaled_step)
        wanted[: cones.count] += barrier
        return scaling.apply(cones.divide(wanted, scaled, scaling.determinants)) - slack


def _interior_start(hinges: Hinges, near: HingePoint | None) -> tuple[HingePoint, float]:
    """Return a point well inside every cone, and by how much ξ should exceed what it needs.

    A warm start backs away from the boundary by its own gap for each unit of weight, which puts
    it near the central path at the accuracy that it already has.
    """
    positive, total = hinges.signs > 0, hinges.weights.sum()
    # One share of ω for each sign gives 0 < a < ω and c₀ + e·a = 0.
    share = (hinges.weights[~positive].sum() - hinges.linear_bias) / total
    balanced = hinges.weights * np.where(positive, share, 1 - share)
    if near is None or (value := hinges.value(near.w, near.b)) > 2 * total:
        tails = np.zeros(hinges.factors.offsets[-1])
        return HingePoint(np.zeros(hinges.n_features), 0.0, balanced, tails), 1.0
    a, u = hinges.feasible_duals(near.a, near.u)
    room = min(max((value - hinges.dual_value(a, u)) / total, 1e-9), _MOST_RETREAT)
    return HingePoint(near.w, near.b, a + room * (balanced - a), (1 - room) * u), room
