"""The native backend."""

import time

from mil_socp.backends.native.goal import ENDINGS, Goal
from mil_socp.backends.native.hinge.working_set import solve_hinges
from mil_socp.backends.native.kernel.solver import solve_kernels
from mil_socp.backends.protocol import Hints, Outcome, Settings
from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.kernel_problem import KernelProblem
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError
from mil_socp.models.losses import is_built_in

_MOST_ITERATIONS = 300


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

    name = "native"

    def can_solve(self, subproblem: Subproblem) -> bool:
        """Tell whether the subproblem has a form that this backend knows."""
        if isinstance(subproblem, KernelProblem):
            return is_built_in(subproblem.model.loss)
        return subproblem.structure == "hinges" and subproblem.as_hinges() is not None

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve the subproblem, starting near the last round's solution where there is one."""
        hints = hints or Hints()
        began = time.perf_counter()
        goal = Goal(tol=self.tol, max_iter=self.max_iter or _MOST_ITERATIONS)
        if (seconds := self.seconds_allowed(hints)) is not None:
            goal.deadline = began + seconds
        if hints.to_beat is not None:
            goal.to_beat, goal.is_trial = hints.to_beat, hints.is_trial
        if isinstance(subproblem, KernelProblem) and self.can_solve(subproblem):
            built, state, (solution, ending) = began, None, solve_kernels(subproblem, goal, hints)
        elif self.can_solve(subproblem):
            hinges = subproblem.hinges
            built, state = time.perf_counter(), solve_hinges(hinges, goal, hints)
            solution, ending = state.point, state.ending
        else:
            part = subproblem.hinges.own_part if isinstance(subproblem, HingeProblem) else None
            what = f"with your own `{part}`" if part else f"({subproblem.title})"
            raise InputError(
                f"The native backend cannot solve this problem {what}. Choose `solver='auto'`, "
                "or a general solver such as 'clarabel'.",
                setting="solver",
            )
        return Outcome.certified(
            subproblem,
            solution,
            solver=self.name,
            tol=self.tol,
            native_status=ending,
            stopped=ENDINGS[ending],
            iterations=goal.iterations,
            build_seconds=built - began,
            solve_seconds=time.perf_counter() - built,
            state=state,
        )
