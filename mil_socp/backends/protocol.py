"""What a backend takes and gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import SolverError

# Solvers measure their tolerance on their own scaled problem, so the recomputed gap gets slack.
_GAP_SLACK = 10
_CLOSED_GAP = 1e-6


class SolveStatus(StrEnum):
    """How one solve ended. Each member equals its text."""

    OPTIMAL = "optimal"
    """The gap recomputed from the data is closed."""
    INACCURATE = "inaccurate"
    """The solver stopped by its own rule, but the recomputed gap is open."""
    SUFFICIENT = "sufficient"
    """The loop asked only for most of the possible fall, and got it."""
    ITERATION_LIMIT = "iteration limit"
    TIME_LIMIT = "time limit"
    STALLED = "stalled"
    """The solver could make no more progress, far from the optimum."""

    @property
    def cut_short(self) -> bool:
        """Whether the solver stopped before its own rule was met."""
        return self in (self.ITERATION_LIMIT, self.TIME_LIMIT, self.STALLED)

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True, kw_only=True)
class Report:
    """What happened in one solve.

    Attributes
    ----------
    solver : str
        The backend that did the work; never "auto".
    status : SolveStatus
    native_status : str
        The solver's own word.
    iterations : int
    build_seconds, solve_seconds : float
        Time spent preparing the solver's input, and inside the solver.
    value, bound : float
        The subproblem's objective at the solution and a lower bound on its optimum. Both are
        recomputed from the data, and include the offset.
    primal_residual, dual_residual : float or None
        Only where a part is the user's own. The bound is then the standard form's, and holds to
        within these.
    """

    solver: str
    status: SolveStatus
    native_status: str
    iterations: int
    build_seconds: float
    solve_seconds: float
    value: float
    bound: float
    primal_residual: float | None = None
    dual_residual: float | None = None

    @property
    def gap(self) -> float:
        """The relative duality gap, (value − bound) / |value|."""
        return relative_gap(self.value, self.bound)


def relative_gap(value: float, bound: float) -> float:
    """Return (value − bound) / |value|, and never less than zero."""
    return max(value - bound, 0.0) / max(abs(value), 1e-300)


@dataclass(frozen=True, eq=False)
class Outcome:
    """A backend's answer.

    Attributes
    ----------
    solution
        The subproblem's own kind of solution, duals included.
    report : Report
    state
        Anything that the backend wants back in the next round, through `Hints.previous`.
    """

    solution: Any
    report: Report
    state: Any = None

    @classmethod
    def certified(
        cls,
        subproblem: Subproblem,
        solution: Any,
        *,
        solver: str,
        tol: float = 0.0,
        native_status: str = "",
        stopped: SolveStatus = SolveStatus.INACCURATE,
        iterations: int = 0,
        build_seconds: float = 0.0,
        solve_seconds: float = 0.0,
        state: Any = None,
    ) -> "Outcome":
        """Recompute the gap of `solution`, and write the report.

        The status is "optimal" if the relative gap is at most max(10 tol, 1e-6) and the user's
        constraints hold, and otherwise `stopped`. A solution that is not finite raises
        `SolverError`.
        """
        certificate = subproblem.certify(solution)
        if not math.isfinite(certificate.value):
            raise SolverError(
                f"{solver} gave a solution that is not finite (native status {native_status!r}).",
                solver,
                native_status,
            )
        bound = certificate.bound if math.isfinite(certificate.bound) else -math.inf
        closed = relative_gap(certificate.value, bound) <= max(_GAP_SLACK * tol, _CLOSED_GAP)
        report = Report(
            solver=solver,
            status=SolveStatus.OPTIMAL if closed and certificate.feasible else stopped,
            native_status=native_status,
            iterations=iterations,
            build_seconds=build_seconds,
            solve_seconds=solve_seconds,
            value=certificate.value,
            bound=bound,
            primal_residual=certificate.primal_residual,
            dual_residual=certificate.dual_residual,
        )
        return cls(solution, report, state)


@dataclass(frozen=True, eq=False, kw_only=True)
class Hints:
    """What a loop knows that may save a backend time. A backend may ignore all of it.

    Attributes
    ----------
    time_limit : float or None
        The seconds that the loop has left.
    previous : Outcome or None
        This backend's answer in the round before.
    near : Hyperplane, KernelMachine or None
        A point thought to be near the optimum.
    to_beat : float or None
        Where given, a solution that achieves most of the possible fall from this value is enough.
    is_trial : bool
        The loop has another step to fall back on, so proof that `to_beat` is out of reach is
        enough too.
    on_step : callable or None
        Takes each solution on the way, with its value and a lower bound on the optimum.
    """

    time_limit: float | None = None
    previous: Outcome | None = None
    near: Any = None
    to_beat: float | None = None
    is_trial: bool = False
    on_step: Callable[[Any, float, float], object] | None = None


@runtime_checkable
class Backend(Protocol):
    """The protocol for a solver of your own: a name and one method."""

    @property
    def name(self) -> str:
        """The name in reports and errors."""

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve `subproblem`, or raise `SolverError`. `Outcome.certified` writes the report."""
