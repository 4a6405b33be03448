"""When the interior-point method should stop, and the best that it has seen."""

import math
import time
from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from mil_socp.backends.protocol import SolveStatus
from mil_socp.builders.hinges import HingePoint

# A loose round ends once its gap is this multiple of its gain: it has half of what is possible.
_LOOSENESS = 1.0
_PATIENCE = 12
_NEAR_THE_END = 1e-5

ENDINGS = {
    "solved": SolveStatus.INACCURATE,
    "limited by rounding": SolveStatus.INACCURATE,
    "no further progress": SolveStatus.STALLED,
    "enough gained": SolveStatus.SUFFICIENT,
    "iteration limit": SolveStatus.ITERATION_LIMIT,
    "time limit": SolveStatus.TIME_LIMIT,
}


@dataclass(kw_only=True)
class Goal:
    """The accuracy wanted and the budget, which all passes of one solve share."""

    tol: float
    max_iter: int
    deadline: float = math.inf
    to_beat: float = -math.inf
    iterations: int = 0

    def ending(self, value: float, bound: float) -> str | None:
        """Return the key of `ENDINGS` that applies, or None to go on."""
        if value - bound <= self.tol * abs(value):
            return "solved"
        if value - bound <= _LOOSENESS * (self.to_beat - value):
            return "enough gained"
        if self.iterations >= self.max_iter:
            return "iteration limit"
        return "time limit" if time.perf_counter() >= self.deadline else None


def advance(method: InteriorPoint, goal: Goal, pause_at: float = 0.0) -> tuple[HingePoint, str]:
    """Step until `goal` ends it, or the relative gap is below `pause_at`, which gives "paused".

    Returns the best primal point together with the best multipliers.
    """
    value, bound = method.value, method.bound
    primal = dual = method.point
    least_gap, idle = math.inf, 0
    while not (ending := goal.ending(value, bound)):
        if value - bound <= pause_at * abs(value):
            return method.point, "paused"
        idle = 0 if value - bound < 0.99 * least_gap else idle + 1
        least_gap = min(least_gap, value - bound)
        if idle >= _PATIENCE or not _stepped(method):
            near_the_end = method.complementarity <= _NEAR_THE_END * abs(value)
            ending = "limited by rounding" if near_the_end else "no further progress"
            break
        goal.iterations += 1
        point = method.point
        if method.value < value:
            value, primal = method.value, point
        if method.bound > bound:
            bound, dual = method.bound, point
    return HingePoint(primal.w, primal.b, dual.a, dual.u), ending


def _stepped(method: InteriorPoint) -> bool:
    try:
        with np.errstate(divide="raise", invalid="raise", over="raise"):
            method.step()
    except (np.linalg.LinAlgError, FloatingPointError):
        return False
    return True
