"""The interior-point step in NumPy: what the compiled core is tested against, and stands in for."""

from typing import NamedTuple

import numpy as np

from mil_socp.backends.native.hinge.by_columns import ByColumns
from mil_socp.backends.native.hinge.by_iteration import ByIteration
from mil_socp.backends.native.hinge.by_rows import ByRows
from mil_socp.backends.native.hinge.choice import Form
from mil_socp.backends.native.hinge.cones import NesterovTodd
from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from mil_socp.backends.native.hinge.newton_system import NewtonSystem, images_of
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99


class Step(NamedTuple):
    """A direction for the whole iterate, and how far along it the cones reach."""

    plane: Array
    pair: Array
    longest: float


class ReferencePoint(InteriorPoint):
    """An iterate that NumPy moves."""

    def __init__(self, hinges: Hinges, form: Form, near: HingePoint | None) -> None:
        super().__init__(hinges, near)
        self._cones, self._corrections = self.terms.cones(), form.corrections
        self._system = _system_for(hinges, form)
        self._images = images_of(hinges, self.plane[:-1], self.plane[-1])
        self._measure()

    @np.errstate(divide="raise", invalid="raise", over="raise")
    def step(self) -> bool:
        """Scale, factor, predict, correct and move."""
        try:
            scaling = NesterovTodd(self._cones, self.pair)
            self._system.factor(self.terms.weighting(scaling), scaling.determinants.mean())
            predictor = self._direction(scaling, np.zeros_like(self.pair[0]))
            self._move(self._correct(scaling, predictor))
            self._measure()
        except (np.linalg.LinAlgError, FloatingPointError):
            return False
        return True

    def _direction(self, scaling: NesterovTodd, target: Array) -> Step:
        """Solve the Newton equations with s + ds + W² C dz = target."""
        found = self._system.solve(self._excess + self.terms.gather(target), *self._residuals)
        duals = self.terms.spread(found.z)
        pair = np.array([target - self.pair[0] - scaling.apply_twice(duals), duals])
        return Step(np.append(found.w, found.b), pair, scaling.longest_step(pair))

    def _correct(self, scaling: NesterovTodd, step: Step) -> Step:
        """Aim nearer the central path the less the predictor gained, and undo its curvature.

        The corrector has a curvature of its own, which is undone in turn while that helps.
        """
        cones, products = self._cones, self.pair[0] @ self.pair[1]
        reached = self.pair + min(1.0, step.longest) * step.pair
        barrier = (reached[0] @ reached[1] / products) ** 3 * products / cones.count
        scaled = scaling.apply(self.pair[1])
        for repeated in range(self._corrections):
            wanted = -cones.product(
                scaling.apply_inverse(step.pair[0]), scaling.apply(step.pair[1])
            )
            wanted[: cones.count] += barrier
            target = scaling.apply(cones.divide(wanted, scaled, scaling.determinants))
            trial = self._direction(scaling, target)
            if repeated and trial.longest <= step.longest:
                break
            step = trial
            if _TO_BOUNDARY * step.longest >= 1:
                break
        return step

    def _move(self, step: Step) -> None:
        length = min(1.0, _TO_BOUNDARY * step.longest)
        self.plane += length * step.plane
        self.pair += length * step.pair
        self._images = images_of(self.hinges, self.plane[:-1], self.plane[-1])
        self.terms.settle(self.pair, self._images)

    def _measure(self) -> None:
        hinges, point = self.hinges, self.point
        rest, pull = hinges.dual_parts(point.a, point.u)
        imbalance = hinges.linear_bias + float(hinges.signs @ point.a)
        self._residuals = hinges.lam * point.w + pull, imbalance
        self._excess = self.terms.excess(self._images, self.pair[1])
        self.value = hinges.value(point.w, point.b)
        # Rounding leaves c₀ + e·a slightly off zero, and restoring it costs about the last part.
        ridge = float(pull @ pull) / (2 * hinges.lam)
        self.bound = rest - ridge - abs(imbalance) * (1 + abs(point.b))


def _system_for(hinges: Hinges, form: Form) -> NewtonSystem:
    if form.by == "iteration":
        return ByIteration(hinges, form.patience)
    return ByColumns(hinges) if form.by == "columns" else ByRows(hinges)
