"""A convex model needs no outer loop: one solve, with a loop's Result and manners."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mil_socp.backends.protocol import SolveStatus
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.subproblem import Subproblem
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Status
from mil_socp.loops.stopping import final_status
from mil_socp.loops.trace import Trace
from mil_socp.models.hyperplane import Hyperplane, as_hyperplane
from mil_socp.models.protocols import BagModel

_STATUSES = {
    SolveStatus.OPTIMAL: Status.OPTIMAL,
    SolveStatus.ITERATION_LIMIT: Status.ITERATION_LIMIT,
    SolveStatus.TIME_LIMIT: Status.TIME_LIMIT,
}


@dataclass(frozen=True, kw_only=True)
class OneSolve(Loop[BagModel]):
    """Solve ``build(model)``, whose solution has w and b. A start is only a hint to the solver."""

    build: Callable[[Any], Subproblem]
    solver: Any = "auto"

    def initial(self, model: BagModel) -> None:
        """Return None: no start is needed."""

    def iterate(self, model: BagModel, start: Any, trace: Trace) -> Status:
        """Record the solution as round 0."""
        subproblem = self.build(model)
        backend = resolve_backend(self.solver, cones=subproblem.needs_cones)
        near = None if start is None else as_hyperplane(start, model.n_features)
        outcome = trace.solve(backend, subproblem, near=near)
        point, report = Hyperplane(outcome.solution.w, outcome.solution.b), outcome.report
        trace.record(point, report.value, subproblem=subproblem, report=report, gap=report.gap)
        if report.status in _STATUSES:
            if report.status.cut_short:
                trace.message = f"{report.solver} stopped at a relative gap of {report.gap:.1e}."
            return _STATUSES[report.status]
        return final_status(trace, report, report.value, report.value, self.tol)
