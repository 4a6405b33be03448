"""The concave–convex procedure (Algorithm 1), and the single solve of a convex model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mil_socp.backends.protocol import Backend, Outcome, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.hinge_problem import FORMS, HingeProblem
from mil_socp.builders.steps import STEPS, check_step, steps_for
from mil_socp.builders.subproblem import Subproblem
from mil_socp.loops.local_search import LocalSearch, evaluated, leave_origin
from mil_socp.loops.loop import Loop, Status, Trace, final_status
from mil_socp.loops.weight_search import WeightSearch
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import BagModel, Hyperplane, as_hyperplane
from mil_socp.support.checks import check_choice

# The witnesses are taken this share of the last move ahead, while that gains this many times tol.
_MOMENTUM, _MIN_GAIN_FOR_MOMENTUM = 0.7, 6


class _PlainSteps:
    """The steps of one descent, each the model's own bound. `WeightSearch` does the same job."""

    is_plain = True

    def __init__(self, model: BagModel, start: Hyperplane, tol: float, **settings: str) -> None:
        self._model, self._tol, self._settings = model, tol, settings

    def build(self, at: Hyperplane, anchor: Hyperplane) -> tuple[Subproblem, Hyperplane]:
        return steps_for(self._model).bound(self._model, at, **self._settings), anchor

    def read(self, outcome: Outcome) -> tuple[Hyperplane, float, float]:
        point = Hyperplane(outcome.solution.w, outcome.solution.b)
        return *evaluated(self._model, point), outcome.report.bound

    def ends(self, before: float, after: float, closed: bool, was_ahead: bool) -> bool:
        # A bound taken ahead does not touch the iterate, so its failure proves nothing.
        return closed or (before - after <= self._tol * abs(before) and not was_ahead)


@dataclass(frozen=True, kw_only=True)
class CCCP(LocalSearch):
    """Minimise a convex bound that touches the objective, again and again. It never rises.

    Under a mixed norm each step holds the blocks' weights σ fixed. They then move beyond their
    closed form by momentum, and groups that are dying out are set to exactly zero. A step that
    would raise the objective is refused, and taken again with the closed form.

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
    restarts : int
        Further descents, each from a random perturbation of the first one's end.
    random_state : int, optional
        Seeds the restarts.
    n_jobs : int, optional
        Runs the restarts in parallel, through joblib. The result does not depend on it.
    time_limit, callback, progress, warn
        As for `extend.Loop`. The time includes the restarts.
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
        """Refuse a model that has no registered steps, or none that this solver takes."""
        super().check_model(model)
        steps, settings = steps_for(model), {"step": self.step, "form": self.form}
        if isinstance(model, EMIL):
            check_step(self.step, model.loss)
        point = Hyperplane(np.ones(model.n_features), 0.0)
        check_backend(self.solver, lambda: steps.bound(model, point, **settings))

    def descend(self, model: BagModel, trace: Trace) -> Status:
        """Take steps until the objective stops falling."""
        last, outcome, ahead, bound = trace.history[-1], None, None, -np.inf
        kind: Any = WeightSearch if isinstance(model, CompositeEMIL) else _PlainSteps
        if last.gap is not None and last.gap <= self.tol:
            return Status.OPTIMAL
        backend, convex = resolve_backend(self.solver), getattr(model, "is_convex", False)
        loose = self.loose and self.step == "tight" and not convex
        anchor = leave_origin(model, last.solution, last.objective)
        steps = kind(model, anchor, self.tol, step=self.step, form=self.form)
        for _ in range(self.max_iter):
            if trace.out_of_time:
                return Status.TIME_LIMIT
            before, (subproblem, near) = last.objective, steps.build(ahead or anchor, anchor)
            # A plain step that cannot gain tol is the last, and is therefore solved in full.
            to_beat = before - self.tol * abs(before) * steps.is_plain if loose else None
            is_trial = bool(ahead) or not steps.is_plain
            outcome = trace.solve(
                backend, subproblem, previous=outcome, near=near, to_beat=to_beat, is_trial=is_trial
            )
            point, after, lower = steps.read(outcome)
            report, bound = outcome.report, max(bound, lower)
            gap = relative_gap(min(before, after), bound) if convex else None
            closed = gap is not None and gap <= self.tol
            if after <= before or closed:
                best = (point, after) if after <= before else (last.solution, before)
                last = trace.record(*best, subproblem=subproblem, report=report, gap=gap)
            if steps.ends(before, after, closed, ahead is not None):
                if closed:
                    return Status.OPTIMAL
                return final_status(trace, report, before, after, self.tol)
            ahead, least_gain = None, _MIN_GAIN_FOR_MOMENTUM * self.tol * abs(before)
            if loose and isinstance(model, EMIL) and before - after > least_gain:
                ahead = Hyperplane(point.w + _MOMENTUM * (point.w - anchor.w), point.b)
            anchor = leave_origin(model, last.solution, last.objective)
        return Status.ITERATION_LIMIT


@dataclass(frozen=True, kw_only=True)
class CompositeCCCP(CCCP):
    """`CCCP` with a `max_iter` of 1000, since a `CompositeEMIL` takes many short steps."""

    max_iter: int = 1000


@dataclass(frozen=True, kw_only=True)
class OneSolve(Loop[BagModel]):
    """Solve ``build(model)`` once, with a loop's Result. A start is only a hint to the solver."""

    build: Callable[[Any], HingeProblem]
    solver: str | Backend = "auto"

    def iterate(self, model: BagModel, start: Any, trace: Trace) -> Status:
        """Record the solution as round 0."""
        subproblem = self.build(model)
        backend = check_backend(self.solver, lambda: subproblem)
        near = None if start is None else as_hyperplane(start, model.n_features)
        outcome = trace.solve(backend, subproblem, near=near)
        hinges, b, report = subproblem.hinges, outcome.solution.b, outcome.report
        w, value = hinges.penalty.settle(outcome.solution.w, lambda w: hinges.value(w, b))
        trace.record(Hyperplane(w, b), value, subproblem=subproblem, report=report, gap=report.gap)
        if report.status not in set(Status) - {Status.STALLED}:
            return final_status(trace, report, report.value, report.value, self.tol)
        if report.status.cut_short:
            trace.message = f"{report.solver} stopped at a relative gap of {report.gap:.1e}."
        return Status(report.status)
