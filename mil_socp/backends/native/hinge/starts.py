"""Where the interior-point method begins."""

import numpy as np

from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from mil_socp.backends.native.hinge.newton_system import NewtonSystem
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.support.types import Array

_MOST_RETREAT = 0.3


def start_from(system: NewtonSystem, near: HingePoint | None) -> InteriorPoint:
    """Begin well inside every cone: at w = 0, or close to `near` where that is any good.

    A warm start backs away from the boundary by its own gap for each unit of weight, which puts
    it near the central path at the accuracy that it already has.
    """
    hinges = system.hinges
    balanced, total = _balanced_multipliers(hinges), hinges.weights.sum()
    if near is not None and (value := hinges.value(near.w, near.b)) <= 2 * total:
        a, u = hinges.feasible_duals(near.a, near.u)
        share = min(max((value - hinges.dual_value(a, u)) / total, 1e-9), _MOST_RETREAT)
        start = HingePoint(near.w, near.b, a + share * (balanced - a), (1 - share) * u)
        return InteriorPoint(system, start, share)
    tails = np.zeros(hinges.factors.offsets[-1])
    return InteriorPoint(system, HingePoint(np.zeros(hinges.n_features), 0.0, balanced, tails), 1.0)


def _balanced_multipliers(hinges: Hinges) -> Array:
    """Return a with 0 < a < ω and c₀ + e·a = 0: one share of ω for each sign."""
    positive = hinges.signs > 0
    plus, minus = hinges.weights[positive].sum(), hinges.weights[~positive].sum()
    share = (minus - hinges.linear_bias) / (plus + minus)
    return hinges.weights * np.where(positive, share, 1 - share)
