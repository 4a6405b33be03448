"""When a native solver should stop, and what each way of stopping is called."""

import math
import time
from dataclasses import dataclass

from mil_socp.backends.protocol import SolveStatus

# A trial that cannot win is still solved this well, since the loop may do better from its point.
_CLEAR_LOSS = 0.1

ENDINGS = {
    "solved": SolveStatus.INACCURATE,
    "limited by rounding": SolveStatus.INACCURATE,
    "no further progress": SolveStatus.STALLED,
    "enough gained": SolveStatus.SUFFICIENT,
    "no gain to be had": SolveStatus.SUFFICIENT,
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
    is_trial: bool = False
    iterations: int = 0

    @property
    def out_of_time(self) -> bool:
        """Whether the deadline has passed."""
        return time.perf_counter() >= self.deadline

    def ending(self, value: float, bound: float) -> str | None:
        """Return the key of `ENDINGS` that applies, or None to go on."""
        if value - bound <= self.tol * abs(value):
            return "solved"
        # A gap no larger than the gain means that half of the possible gain is in hand.
        if value - bound <= self.to_beat - value:
            return "enough gained"
        if self.is_trial and value - bound <= _CLEAR_LOSS * (bound - self.to_beat) < math.inf:
            return "no gain to be had"
        if self.iterations >= self.max_iter:
            return "iteration limit"
        return "time limit" if self.out_of_time else None
