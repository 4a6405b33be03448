"""What CCCP and L-BFGS share: the start, and seeded restarts."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.steps import steps_for
from mil_socp.loops.loop import Loop
from mil_socp.loops.restarts import perturbed_starts, run_restarts
from mil_socp.loops.result import Status
from mil_socp.loops.trace import Trace
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, as_hyperplane
from mil_socp.models.origin import leave_origin
from mil_socp.models.protocols import BagModel, LeavesOrigin, SelfStarting
from mil_socp.support.checks import check_count
from mil_socp.support.threads import blas_threads_for


@dataclass(frozen=True, kw_only=True)
class LocalSearch(Loop[BagModel]):
    """A loop that finds a local minimum over hyperplanes. A subclass writes `descend`.

    A model may give its own start through `initial_hyperplane()`; otherwise the start solves
    the first of its registered `Steps`. Its `largest_product`, if it has one, decides whether
    BLAS may use several threads.
    """

    solver: Any = "auto"
    restarts: int = 0
    random_state: Any = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_backend(self.solver, cones=True)
        check_count("restarts", self.restarts, least=0)

    @abstractmethod
    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Go down from the last round in `trace`, recording each new one."""

    def check_model(self, model: BagModel) -> None:
        """Refuse a model that this loop cannot run, before any work is done."""

    def initial(self, model: BagModel) -> Hyperplane:
        """Return the start: for eMIL, the SVM on the centres (Eq. 18)."""
        trace = Trace(None)
        self._record_start(model, None, trace)
        return trace.best.solution

    def iterate(self, model: BagModel, start: Any, trace: Trace) -> Status:
        """Descend from the start, and then from each restart."""
        with blas_threads_for(getattr(model, "largest_product", math.inf)):
            self._record_start(model, start, trace)
            status = self.descend(model, trace)
        if self.restarts and status != Status.TIME_LIMIT:
            status = self._restart(model, trace, status)
        return status

    def _record_start(self, model: BagModel, start: Any, trace: Trace) -> None:
        self.check_model(model)
        subproblem = report = None
        if start is None and isinstance(model, SelfStarting):
            start = model.initial_hyperplane()
        elif start is None or not isinstance(model, BagModel):
            subproblem = steps_for(model).first(model)
            outcome = trace.solve(resolve_backend(self.solver), subproblem)
            start, report = (outcome.solution.w, outcome.solution.b), outcome.report
        point = as_hyperplane(start, model.n_features)
        trace.record(point, model.objective(point.w, point.b), subproblem=subproblem, report=report)

    def _restart(self, model: BagModel, trace: Trace, status: Status) -> Status:
        single = replace(self, restarts=0, callback=None, progress=False, warn=False)
        starts = perturbed_starts(model, trace.best.solution, self.restarts, self.random_state)
        return run_restarts(single, model, starts, trace, status, self.n_jobs)


def leave_stationary_start(model: BagModel, point: Hyperplane, objective: float) -> Hyperplane:
    """Return `point`, or a lower one where it sits at eMIL's stationary w = 0."""
    if isinstance(model, EMIL):
        return leave_origin(model, point, objective)
    return model.leave_origin(point) if isinstance(model, LeavesOrigin) else point
