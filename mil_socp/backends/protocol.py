"""What a backend takes and gives, and the settings that the built-in ones share."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import SolverError
from mil_socp.support.checks import check_choice, check_count, check_number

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
    native_status: str = ""
    iterations: int = 0
    build_seconds: float = 0.0
    solve_seconds: float = 0.0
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
        state: object = None,
        **costs: Any,
    ) -> "Outcome":
        """Recompute the gap of `solution`, and write the report.

        The status is "optimal" if the relative gap is at most max(10 tol, 1e-6) and the user's
        constraints hold, and otherwise `stopped`. A solution that is not finite raises
        `SolverError`. `costs` are the report's iterations and seconds.
        """
        certificate = subproblem.certify(solution)
        if not math.isfinite(certificate.value):
            text = f"{solver} gave a solution that is not finite (native status {native_status!r})."
            raise SolverError(text, solver, native_status)
        bound = certificate.bound if math.isfinite(certificate.bound) else -math.inf
        closed = relative_gap(certificate.value, bound) <= max(_GAP_SLACK * tol, _CLOSED_GAP)
        report = Report(
            solver=solver,
            status=SolveStatus.OPTIMAL if closed and certificate.feasible else stopped,
            native_status=native_status,
            value=certificate.value,
            bound=bound,
            primal_residual=certificate.primal_residual,
            dual_residual=certificate.dual_residual,
            **costs,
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
    stepwise : bool
        The loop records each step. A backend may return after one, with the status "sufficient",
        and resume from `previous`.
    """

    time_limit: float | None = None
    previous: Outcome | None = None
    near: Any = None
    to_beat: float | None = None
    is_trial: bool = False
    stepwise: bool = False


@runtime_checkable
class Backend(Protocol):
    """The protocol for a solver of your own: a name and one method."""

    @property
    def name(self) -> str:
        """The name in reports and errors."""

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve `subproblem`, or raise `SolverError`. `Outcome.certified` writes the report."""


class Settings:
    """A backend's tolerance, limits and further options.

    Parameters
    ----------
    tol : float, optional
        The relative accuracy asked for. Each backend has its own default.
    max_iter : int, optional
        The most iterations in one solve.
    time_limit : float, optional
        The most seconds in one solve.
    **options
        Settings in the solver's own words, passed on as they are.
    """

    name: str
    default_tol = 1e-8
    handles_cones = True
    # The solver's own option names, or None to leave the refusal to the solver.
    known_options: Collection[str] | None = None

    def __init__(
        self,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        time_limit: float | None = None,
        **options: Any,
    ) -> None:
        self.tol = self.default_tol if tol is None else check_number("tol", tol)
        self.max_iter = None if max_iter is None else check_count("max_iter", max_iter)
        self.time_limit = None if time_limit is None else check_number("time_limit", time_limit)
        self.options = options
        if options and (known := self.known_options) is not None:
            choices = dict.fromkeys(["tol", "max_iter", "time_limit", *sorted(known)])
            for option in options:
                check_choice(f"An option of {self.name}", option, choices)

    def settings(self) -> dict[str, Any]:
        """Return the keyword arguments that make this backend again."""
        limits = {"tol": self.tol, "max_iter": self.max_iter, "time_limit": self.time_limit}
        return {name: value for name, value in limits.items() if value is not None} | self.options

    def seconds_allowed(self, hints: Hints) -> float | None:
        """Return the shorter of this backend's time limit and the loop's."""
        limits = [limit for limit in (self.time_limit, hints.time_limit) if limit is not None]
        return min(limits, default=None)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({arguments})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))


# A trial that cannot win is still solved this well, since the loop may do better from its point.
_CLEAR_LOSS = 0.1

# The native solvers' own statuses.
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
    """When a native solver should stop. All passes of one solve share the budget."""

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
