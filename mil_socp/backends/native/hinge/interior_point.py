"""A primal–dual interior-point method for `Hinges`: Nesterov–Todd scaling, Mehrotra's corrector.

Term i has the slack ξ_i ≥ 0, with multiplier ν_i = ω_i − a_i, and the cone
(ξ_i − h_i − g_i·w − e_i b, −A_i w), with multiplier (a_i, u_i). Every iterate is primal feasible
and has feasible multipliers, so each gives a value and a lower bound.
"""

import numpy as np

from mil_socp.backends.native.hinge.cones import Cones, Scaling
from mil_socp.backends.native.hinge.newton_system import NewtonSystem, Step
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99


class InteriorPoint:
    """The iterate, and one step from it. Vectors in the cones are laid out (ξ, heads, tails).

    Attributes
    ----------
    value, bound : float
        The objective at the iterate, and the dual objective.
    """

    def __init__(self, system: NewtonSystem, start: HingePoint, room: float) -> None:
        """Begin at `start`, whose multipliers are interior, with ξ higher than needed by `room`."""
        self.system = system
        self.hinges: Hinges = system.hinges
        self.count = count = system.count
        self.cones = Cones(2 * count, self.hinges.factors.owners + count)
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

    @property
    def complementarity(self) -> float:
        """What the gap would be if the multipliers balanced w exactly."""
        return float(self.pair[0] @ self.pair[1])

    def step(self) -> None:
        """Take one predictor–corrector step. Raises `LinAlgError` where rounding prevents it."""
        if not self._determinants.min() > 0:
            raise np.linalg.LinAlgError("The iterate has reached the boundary of a cone.")
        residuals = self._residual_w, self._residual_b
        corrector = self.system.whole_step(self.pair, self._determinants, *residuals)
        if corrector is None:
            scaling = Scaling(self.cones, self.pair, self._determinants)
            self.system.factor(scaling)
            predictor = self._direction(-self.pair[0])
            corrector = self._direction(self._corrected_target(scaling, predictor))
        length = min(1.0, _TO_BOUNDARY * corrector.longest)
        self.w = self.w + length * corrector.w
        self.b = self.b + length * corrector.b
        self.pair = self.pair + length * corrector.pair
        self._measure()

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

    def _corrected_target(self, scaling: Scaling, predictor: Step) -> Array:
        """Aim nearer the central path the less the predictor gained, and undo its curvature."""
        cones, (slack, dual) = self.cones, self.pair
        reached = self.pair + min(1.0, predictor.longest) * predictor.pair
        products = self.complementarity
        barrier = (reached[0] @ reached[1] / products) ** 3 * products / cones.count
        scaled, scaled_step = scaling.apply(dual), scaling.apply(predictor.pair[1])
        wanted = cones.product(scaled + scaled_step, scaled_step)
        wanted[: cones.count] += barrier
        return scaling.apply(cones.divide(wanted, scaled, scaling.determinants)) - slack
