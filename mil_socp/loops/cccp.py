"""The concave–convex procedure (Algorithm 1), and the single solve of a convex model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mil_socp.backends.protocol import Backend, SolveStatus, relative_gap
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.emil import STEPS, check_step
from mil_socp.builders.hinge_problem import FORMS
from mil_socp.builders.steps import steps_for
from mil_socp.builders.subproblem import Subproblem
from mil_socp.loops.local_search import LocalSearch, is_convex
from mil_socp.loops.loop import Loop, Trace, final_status
from mil_socp.loops.result import Status
from mil_socp.loops.starts import leave_origin
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import BagModel, Hyperplane, as_hyperplane
from mil_socp.support.checks import check_choice

# The witnesses are taken this share of the last move ahead, while that gains this many times tol.
_MOMENTUM, _MIN_GAIN_FOR_MOMENTUM = 0.7, 6


@dataclass(frozen=True, kw_only=True)
class CCCP(LocalSearch):
    """Minimise a convex bound that touches the objective, again and again. It never rises.

    Parameters
    ----------
    solver : str or Backend
        Solves every subproblem, the start (Eq. 18) included. See `available_solvers`.
    step : {"tight", "paper"}
        The bound; see `emil_socp`. "paper" is Algorithm 1.
    form : {"quadratic", "epigraph"}
        How general solvers are given the bound. "epigraph" is Eq. 22 to the letter.
    loose : bool
        Take two shortcuts while tight steps gain much. eMIL's witnesses are taken a little ahead
        of the iterate, and the native backend ends a step once it has most of its possible gain.
        The last step, and every step of "paper", takes neither.
    tol : float
        Stop when a round lowers the objective by less than this share.
    max_iter : int
        The most rounds in one descent.
    time_limit : float, optional
        The most seconds, restarts included. The best iterate so far is returned.
    restarts : int
        Further descents, each from a random perturbation of the first one's end.
    random_state : int, optional
        Seeds the restarts.
    n_jobs : int, optional
        Runs the restarts in parallel, through joblib. The result does not depend on it.
    callback : callable, optional
        Called with each `Round`, the start included.
    progress : bool
        Show the rounds on standard error.
    warn : bool
        Give a `ConvergenceWarning` where the run stops short.
    """

    step: str = "tight"
    form: str = "quadratic"
    loose: bool = True
    max_iter: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("step", self.step, STEPS)
        check_choice("form", self.form, FORMS)

    def check_model(self, model: BagModel) -> None:
        """Refuse a model that has no registered steps, or no step of this kind."""
        steps_for(model)
        if isinstance(model, EMIL):
            check_step(self.step, model.loss)

    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Take steps until the objective stops falling."""
        steps, backend = steps_for(model), resolve_backend(self.solver)
        last, outcome, ahead = trace.history[-1], None, None
        convex = is_convex(model)
        loose = self.loose and self.step == "tight" and not convex
        for _ in range(self.max_iter):
            if last.gap is not None and last.gap <= self.tol:
                return Status.OPTIMAL
            if trace.out_of_time:
                return Status.TIME_LIMIT
            before = last.objective
            anchor = leave_origin(model, last.solution, before)
            subproblem = steps.bound(model, ahead or anchor, step=self.step, form=self.form)
            # A step that cannot gain tol is the last, and is therefore solved in full.
            to_beat = before - self.tol * abs(before) if loose else None
            outcome = trace.solve(
                backend,
                subproblem,
                previous=outcome,
                near=anchor,
                to_beat=to_beat,
                is_trial=bool(ahead),
            )
            point = Hyperplane(outcome.solution.w, outcome.solution.b)
            after = model.objective(point.w, point.b)
            report = outcome.report
            gap = relative_gap(min(before, after), report.bound) if convex else None
            closed = gap is not None and gap <= self.tol
            if after <= before or closed:
                best = (point, after) if after <= before else (last.solution, before)
                last = trace.record(*best, subproblem=subproblem, report=report, gap=gap)
            if closed:
                return Status.OPTIMAL
            # A bound taken ahead does not touch the iterate, so its failure proves nothing.
            if before - after <= self.tol * abs(before) and ahead is None:
                return final_status(trace, report, before, after, self.tol)
            if loose and isinstance(model, EMIL):
                ahead = self._ahead(anchor, point, before, after)
        return Status.ITERATION_LIMIT

    def _ahead(
        self, old: Hyperplane, new: Hyperplane, before: float, after: float
    ) -> Hyperplane | None:
        """Return where to take the next witnesses, or None for the iterate itself."""
        if before - after <= _MIN_GAIN_FOR_MOMENTUM * self.tol * abs(before):
            return None
        return Hyperplane(new.w + _MOMENTUM * (new.w - old.w), new.b)


_STATUSES = {
    SolveStatus.OPTIMAL: Status.OPTIMAL,
    SolveStatus.ITERATION_LIMIT: Status.ITERATION_LIMIT,
    SolveStatus.TIME_LIMIT: Status.TIME_LIMIT,
}


@dataclass(frozen=True, kw_only=True)
class OneSolve(Loop[BagModel]):
    """Solve ``build(model)`` once, with a loop's Result. A start is only a hint to the solver."""

    build: Callable[[Any], Subproblem]
    solver: str | Backend = "auto"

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
