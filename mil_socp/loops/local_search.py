"""What CCCP and L-BFGS share: the start, and seeded restarts."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from mil_socp.backends.protocol import Report
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.steps import steps_for
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import Message, SolverError
from mil_socp.loops.loop import Loop
from mil_socp.loops.restarts import perturbed_starts, run_restarts
from mil_socp.loops.result import Result, Status
from mil_socp.loops.starts import pooled_start
from mil_socp.loops.trace import Trace
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, as_hyperplane
from mil_socp.models.own_terms import OwnTerms
from mil_socp.models.protocols import BagModel, Reweighable, SelfStarting
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.checks import check_count
from mil_socp.support.threads import blas_threads_for

# A descent that gains less than this share over w = 0 may be stuck beside it.
_BARELY = 0.01
_NOTICEABLE = 1e-3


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
            if isinstance(model, Reweighable):
                status = self._escape(model, trace, status)
        if self.restarts and status != Status.TIME_LIMIT:
            status = self._restart(model, trace, status)
        cut_short = status in (Status.TIME_LIMIT, Status.ITERATION_LIMIT)
        if not cut_short and self._falls_outwards(model, trace):
            trace.message = Message(
                "The objective still falls when w and b are doubled, so the `penalty` may fall "
                "without limit. Bound it below, or raise `lam`."
            )
            return Status.STALLED
        return status

    def _falls_outwards(self, model: BagModel, trace: Trace) -> bool:
        """A penalty that falls ever more slowly, as −log does, looks level to a solver."""
        own, best = own_terms_of(model), trace.best
        if own is None or own.penalty is None:
            return False
        w, b = 2 * best.solution.w, 2 * best.solution.b
        fall = max(10 * self.tol, _NOTICEABLE) * max(abs(best.objective), 1)
        return own.admits(w, b) and model.objective(w, b) < best.objective - fall

    def _record_start(self, model: BagModel, start: Any, trace: Trace) -> None:
        self.check_model(model)
        subproblem = report = None
        if start is None and isinstance(model, SelfStarting):
            start = model.initial_hyperplane()
        elif start is None or not isinstance(model, BagModel):
            subproblem = steps_for(model).first(model)
            start, report = self._solve(subproblem, trace)
            if (better := pooled_start(model, start)) is not None:
                start, subproblem, report = better, None, None
        point = as_hyperplane(start, model.n_features)
        if report is None and (own := own_terms_of(model)) and not own.admits(point.w, point.b):
            subproblem = steps_for(model).bound(model, point, step="tight", form="quadratic")
            point, report = self._solve(subproblem, trace)
        gap = report.gap if report and is_convex(model) else None
        objective = model.objective(point.w, point.b)
        trace.record(point, objective, subproblem=subproblem, report=report, gap=gap)

    def _solve(self, subproblem: Subproblem, trace: Trace) -> tuple[Hyperplane, Report]:
        outcome = trace.solve(resolve_backend(self.solver), subproblem)
        return Hyperplane(outcome.solution.w, outcome.solution.b), outcome.report

    def _escape(self, model: Reweighable, trace: Trace, status: Status) -> Status:
        """Where the descent has learnt next to nothing, descend again from class-balanced fits.

        With a rare class, w = 0 is a local minimum. Only the rounds that do better are recorded.
        """
        barely = model.constant_objective - _BARELY * abs(model.constant_objective)
        if status not in (Status.CONVERGED, Status.STALLED) or trace.best.objective < barely:
            return status
        for balanced in model.balanced():
            try:
                start = self._aside(balanced, None, trace).solution
                result = self._aside(model, start, trace)
            except SolverError as error:
                error.result = trace.result(Status.FAILED, str(error))
                raise
            if result.objective < trace.best.objective - self.tol * abs(trace.best.objective):
                status, trace.message = result.status, result.message
                for entry in result.history:
                    if entry.objective <= trace.best.objective:
                        trace.add(replace(entry, index=len(trace.history), seconds=trace.seconds))
            if result.status == Status.TIME_LIMIT:
                return result.status
        return status

    def _aside(self, model: BagModel, start: Hyperplane | None, trace: Trace) -> Result:
        """Run one descent in the time that `trace` has left, without recording it there."""
        aside = Trace(trace.seconds_left)
        self._record_start(model, start, aside)
        return aside.result(self.descend(model, aside))

    def _restart(self, model: BagModel, trace: Trace, status: Status) -> Status:
        single = replace(self, restarts=0, callback=None, progress=False, warn=False)
        starts = perturbed_starts(model, trace.best.solution, self.restarts, self.random_state)
        return run_restarts(single, model, starts, trace, status, self.n_jobs)


def own_terms_of(model: BagModel) -> OwnTerms | None:
    """Return the user's penalty and constraints, if the model has any."""
    return model.own if isinstance(model, SupervisedBags) else None


def is_convex(model: BagModel) -> bool:
    """Tell whether each of the model's steps is the whole problem."""
    return isinstance(model, EMIL) and model.is_convex
