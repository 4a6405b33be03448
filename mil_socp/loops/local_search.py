"""What CCCP and L-BFGS share: the start, and seeded restarts."""

import math
import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mil_socp.backends.protocol import Backend, Report
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.composite import CompositeStep
from mil_socp.builders.steps import steps_for
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import Message, SolverError
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Result, Status
from mil_socp.loops.starts import has_learnt, pooled_start
from mil_socp.models.hyperplane import BagModel, Hyperplane, as_hyperplane
from mil_socp.models.penalties import Penalties
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.checks import check_count, check_seed
from mil_socp.support.threads import blas_threads_for, return_as
from mil_socp.support.types import Seed

# Doubling the solution must gain this share before a penalty counts as falling without limit.
_LEAST_FALL = 1e-3
# The length of a restart's perturbation, relative to the solution that it perturbs.
_PERTURBATION = 2.0


@dataclass(frozen=True, kw_only=True)
class LocalSearch(Loop[BagModel]):
    """A loop that finds a local minimum over hyperplanes. A subclass writes `descend`.

    A model may give its own start through `initial_hyperplane()`; otherwise the start solves
    the first of its registered `Steps`. Its `largest_product`, if it has one, decides whether
    BLAS may use several threads.
    """

    solver: str | Backend = "auto"
    restarts: int = 0
    random_state: Seed = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_backend(self.solver)
        check_count("restarts", self.restarts, least=0)

    @abstractmethod
    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Go down from the last round in `trace`, recording each new one."""

    def initial(self, model: BagModel) -> Hyperplane:
        """Return the start: for eMIL, the SVM on the centres (Eq. 18)."""
        self.check_model(model)
        trace = Trace(None)
        self._record_start(model, None, trace)
        return trace.best.solution

    def iterate(self, model: BagModel, start: Any, trace: Trace) -> Status:
        """Descend from the start, and then from each restart."""
        with blas_threads_for(getattr(model, "largest_product", math.inf)):
            self._record_start(model, start, trace)
            status = self.descend(model, trace)
            if isinstance(model, SupervisedBags):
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
        extra, best = _extra_of(model), trace.best
        if extra.own is None or extra.own.penalty is None:
            return False
        w, b = 2 * best.solution.w, 2 * best.solution.b
        fall = max(10 * self.tol, _LEAST_FALL) * max(abs(best.objective), 1)
        return extra.admits(w, b) and model.objective(w, b) < best.objective - fall

    def _record_start(self, model: BagModel, start: Any, trace: Trace) -> None:
        subproblem = report = None
        if start is None and hasattr(model, "initial_hyperplane"):
            start = model.initial_hyperplane()
        elif start is None or not isinstance(model, BagModel):
            subproblem = steps_for(model).first(model)
            start, report = self._solve(subproblem, trace)
            if (better := pooled_start(model, start)) is not None:
                start, subproblem, report = better, None, None
        point = as_hyperplane(start, model.n_features)
        if report is None and not _extra_of(model).admits(point.w, point.b):
            subproblem = steps_for(model).bound(model, point, step="tight", form="quadratic")
            point, report = self._solve(subproblem, trace)
        # The gap of a composite start is that of a fixed σ.
        is_whole = is_convex(model) and not isinstance(subproblem, CompositeStep)
        gap = report.gap if report and is_whole else None
        trace.record(*evaluated(model, point), subproblem=subproblem, report=report, gap=gap)

    def _solve(self, subproblem: Subproblem, trace: Trace) -> tuple[Hyperplane, Report]:
        outcome = trace.solve(resolve_backend(self.solver), subproblem)
        found = outcome.solution
        found = subproblem.restore(found) if isinstance(subproblem, CompositeStep) else found
        return Hyperplane(found.w, found.b), outcome.report

    def _escape(self, model: SupervisedBags, trace: Trace, status: Status) -> Status:
        """Where the descent has learnt next to nothing, descend again from class-balanced fits.

        With a rare class, w = 0 is a local minimum. Only the rounds that do better are recorded.
        """
        if status not in (Status.CONVERGED, Status.STALLED) or has_learnt(
            model, trace.best.objective
        ):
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
        """Add each restart to `trace`. Return the best run's status, unless time ran out."""
        from joblib import Parallel, delayed

        loop = replace(self, restarts=0, callback=None, progress=False, warn=False)
        starts = _perturbed(model, trace.best.solution, self.restarts, self.random_state)
        left = trace.seconds_left
        deadline = None if left is None else time.time() + left
        pool = Parallel(self.n_jobs, return_as=return_as())
        try:
            runs = pool(delayed(_run_until)(loop, model, start, deadline) for start in starts)
            for number, result in enumerate(runs, 1):
                if result is None or result.status == Status.TIME_LIMIT:
                    status, trace.message = Status.TIME_LIMIT, ""
                elif result.objective < trace.best.objective and status != Status.TIME_LIMIT:
                    status, trace.message = result.status, result.message
                _append(trace, result, number)
        except SolverError as error:
            _append(trace, error.result, trace.history[-1].restart + 1)
            error.result = trace.result(Status.FAILED, str(error))
            raise
        return status


def evaluated(model: BagModel, point: Hyperplane) -> tuple[Hyperplane, float]:
    """Return the solution to record for `point`, and its objective."""
    if isinstance(model, SupervisedBags):
        return model.evaluate(point)
    return point, model.objective(point.w, point.b)


def is_convex(model: BagModel) -> bool:
    """Tell whether the model says that it is convex, so that its steps' bounds are its own."""
    return getattr(model, "is_convex", False)


def _extra_of(model: BagModel) -> Penalties:
    return model.extra if isinstance(model, SupervisedBags) else Penalties()


def _perturbed(model: BagModel, point: Hyperplane, count: int, seed: Seed) -> list[Hyperplane]:
    """Draw every start here, so that the fit does not depend on the number of jobs."""
    columns = getattr(model, "columns", None)
    spreads = np.sqrt(columns.variances) if columns else np.ones(model.n_features)
    varying = spreads > 0
    size = (
        _PERTURBATION * (np.linalg.norm(point.w * spreads) or 1.0) / np.sqrt(max(varying.sum(), 1))
    )
    noise = check_seed(seed).normal(size=(count, varying.sum()))
    moves = np.zeros((count, model.n_features))
    moves[:, varying] = size * noise / spreads[varying]
    shifts = moves @ columns.means if columns else np.zeros(count)
    return [Hyperplane(point.w + k, point.b - s) for k, s in zip(moves, shifts, strict=True)]


def _run_until(
    loop: Loop, model: BagModel, start: Hyperplane, deadline: float | None
) -> Result | None:
    left = None if deadline is None else deadline - time.time()
    if left is not None and left <= 0:
        return None
    return replace(loop, time_limit=left).run(model, start)


def _append(trace: Trace, result: Result | None, restart: int) -> None:
    if result is None:
        return
    began = max(trace.seconds - result.seconds, trace.history[-1].seconds)
    for entry in result.history:
        seconds = min(began + entry.seconds, trace.seconds)
        trace.add(replace(entry, index=len(trace.history), seconds=seconds, restart=restart))
