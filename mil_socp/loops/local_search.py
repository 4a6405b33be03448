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
from mil_socp.exceptions import Message
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Result, Status
from mil_socp.loops.starts import has_learnt, pooled_start
from mil_socp.models.hyperplane import BagModel, ColumnMoments, Hyperplane, as_hyperplane
from mil_socp.models.penalties import Penalties
from mil_socp.models.supervised import SupervisedBags
from mil_socp.support.checks import check_count, check_seed
from mil_socp.support.threads import blas_threads_for, return_as
from mil_socp.support.types import Seed

# Doubling the solution must gain this share before a penalty counts as falling without limit.
_LEAST_FALL = 1e-3
# The length of a restart's perturbation, relative to the solution that it perturbs.
_PERTURBATION = 2.0
_CUT_SHORT = (Status.TIME_LIMIT, Status.ITERATION_LIMIT)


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
            status = self._restart(model, trace, self._escape(model, trace, status))
        if status not in _CUT_SHORT and self._falls_outwards(model, trace):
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

    def _escape(self, model: BagModel, trace: Trace, status: Status) -> Status:
        """Where the descent has learnt next to nothing, descend again from class-balanced fits.

        With a rare class, w = 0 is a local minimum. Only the rounds that do better are recorded.
        """
        if not isinstance(model, SupervisedBags) or status in (Status.OPTIMAL, *_CUT_SHORT):
            return status
        for balanced in [] if has_learnt(model, trace.best.objective) else model.balanced():
            start = self._aside(balanced, None, _deadline(trace)).solution
            result = self._aside(model, start, _deadline(trace))
            if result.objective < trace.best.objective - self.tol * abs(trace.best.objective):
                status, trace.message = result.status, result.message
                for entry in result.history:
                    if entry.objective <= trace.best.objective:
                        trace.repeat(entry)
            if trace.out_of_time:
                return Status.TIME_LIMIT
        return status

    def _restart(self, model: BagModel, trace: Trace, status: Status) -> Status:
        """Add each restart to `trace`. Return the best run's status, unless time ran out."""
        if not self.restarts:
            return status
        from joblib import Parallel, delayed

        descend, deadline = delayed(replace(self, callback=None)._aside), _deadline(trace)
        starts = _perturbed(model, trace.best.solution, self.restarts, self.random_state)
        jobs = (descend(model, start, deadline) for start in starts if not trace.out_of_time)
        for number, result in enumerate(Parallel(self.n_jobs, return_as=return_as())(jobs), 1):
            if result.objective < trace.best.objective:
                status, trace.message = result.status, result.message
            began = max(trace.seconds - result.seconds, trace.history[-1].seconds)
            for entry in result.history:
                seconds = min(began + entry.seconds, trace.seconds)
                trace.repeat(entry, restart=number, seconds=seconds)
        return Status.TIME_LIMIT if trace.out_of_time else status

    def _aside(self, model: BagModel, start: Hyperplane | None, deadline: float | None) -> Result:
        """Run one descent, in a trace of its own."""
        aside = Trace(deadline and max(deadline - time.time(), 0))
        self._record_start(model, start, aside)
        return aside.result(self.descend(model, aside))


def _deadline(trace: Trace) -> float | None:
    """Return the end of the time limit, by a clock that other processes share."""
    return None if trace.seconds_left is None else time.time() + trace.seconds_left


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
    width = model.n_features
    columns = getattr(model, "columns", None) or ColumnMoments(np.zeros(width), np.ones(width))
    spreads = np.sqrt(columns.variances)
    varying = np.flatnonzero(spreads)
    size = _PERTURBATION * (np.linalg.norm(point.w * spreads) or 1.0) / np.sqrt(len(varying) or 1)
    moves, noise = np.zeros((count, width)), check_seed(seed).normal(size=(count, len(varying)))
    moves[:, varying] = size * noise / spreads[varying]
    return [Hyperplane(point.w + move, point.b - move @ columns.means) for move in moves]
