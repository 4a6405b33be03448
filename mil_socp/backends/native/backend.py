"""The native backend."""

import time
from collections.abc import Callable
from typing import Any

from mil_socp.backends.native.hinge import working_set as hinges
from mil_socp.backends.native.kernel import solver as kernels
from mil_socp.backends.protocol import Goal, Hints, Outcome, Settings
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError
from mil_socp.models.parts import Needs

_MOST_ITERATIONS = 300
# What the solver for each `Subproblem.structure` needs, and the solver.
_SOLVERS: dict[str | None, tuple[Needs, Callable[[Any, Goal, Hints], Outcome]]] = {
    "hinges": (hinges.NEEDS, hinges.solve_hinge_problem),
    "kernels": (kernels.NEEDS, kernels.solve_kernel_problem),
}


class Native(Settings):
    """An interior-point method that knows the subproblems' structure, on BLAS.

    It reads a subproblem's arrays, and never imports cvxpy.

    Parameters
    ----------
    tol : float, default 1e-8
        The relative duality gap to reach.
    max_iter : int, default 300
    time_limit : float, optional
    """

    name, known_options = "native", ()

    def can_solve(self, subproblem: Subproblem) -> bool:
        """Tell whether the subproblem has a form that this backend knows."""
        structure = subproblem.structure
        return structure in _SOLVERS and _SOLVERS[structure][0].allows(subproblem.parts)

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve the subproblem, starting near the last round's solution where there is one."""
        if subproblem.structure not in _SOLVERS:
            raise InputError(
                f"The native backend cannot solve this problem ({subproblem.title}). Choose "
                "`solver='auto'`, or a general solver such as 'clarabel'."
            )
        (needs, solve), hints = _SOLVERS[subproblem.structure], hints or Hints()
        needs.check(subproblem.parts, "The native backend")
        goal = Goal(tol=self.tol, max_iter=self.max_iter or _MOST_ITERATIONS)
        if (seconds := self.seconds_allowed(hints)) is not None:
            goal.deadline = time.perf_counter() + seconds
        if hints.to_beat is not None:
            goal.to_beat, goal.is_trial = hints.to_beat, hints.is_trial
        return solve(subproblem, goal, hints)
