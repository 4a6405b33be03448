"""The wrapper algorithm of Szafranski et al.: an SVM and the kernel weights, in turn."""

from dataclasses import dataclass

from mil_socp.backends.protocol import Backend, Outcome, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.kernel_svms import WeightedSVM, weighted_svm
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Status
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.parts import require
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array

# A weight of zero would stay zero, so a start's weights get this part of equal ones.
_EQUAL_SHARE = 1e-3
# Near the end, a solver's error outweighs a round's fall while the gap still closes.
_MOST_ROUNDS_WITHOUT_GAIN = 10
_SOLVER_ACCURACY = 1e-6


@dataclass(frozen=True, eq=False)
class SVMStep:
    """One solved SVM, as the whole problem sees it."""

    subproblem: WeightedSVM
    outcome: Outcome
    solution: KernelMachine

    def record(self, trace: Trace, best: KernelMachine, value: float, gap: float | None) -> None:
        """Add a round that solved this SVM, and holds the best solution so far."""
        trace.record(best, value, subproblem=self.subproblem, report=self.outcome.report, gap=gap)


@dataclass(frozen=True, kw_only=True)
class Wrapper(Loop[CKL]):
    """Solve the SVM for fixed σ, set σ in closed form from the norms ‖f_m‖, and repeat.

    It takes any p, q and backend. Weights shrink towards zero, and reach it only by underflow.

    Parameters
    ----------
    solver : str or Backend
        For the SVM step: "auto", "native", "libsvm", or any solver that cvxpy has.
    tol : float
        Where the problem is convex, the relative gap at which to stop. Elsewhere it stops once
        J falls by less than ``tol / 100`` of itself in a round, since its rounds are short.
    max_iter, time_limit, callback, progress, warn
        As for every loop.
    """

    solver: str | Backend = "auto"
    tol: float = 1e-3
    max_iter: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_backend(self.solver)

    def initial(self, model: CKL) -> KernelMachine:
        """Return the SVM on equal weights."""
        sigma = require(model, CKL, "Wrapper", "a CKL model").hierarchy.sigma()
        return svm_step(model, sigma, resolve_backend(self.solver), Trace(None)).solution

    def iterate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        """Alternate until the gap closes or J stops falling."""
        with blas_threads_for(len(require(model, CKL, "Wrapper", "a CKL model").y) ** 3):
            return self._alternate(model, start, trace)

    def _alternate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        backend, hierarchy = resolve_backend(self.solver), model.hierarchy
        step = None
        if start is None:
            step = svm_step(model, hierarchy.sigma(), backend, trace)
            last = model.evaluate(step.solution)
            step.record(trace, step.solution, last.objective, last.gap)
        else:
            last = model.evaluate(start)
            recipe = weighted_svm(model, start.sigma).recipe
            trace.record(start, last.objective, gap=last.gap, recipe=recipe)
        lowest, misses = last.objective if step else float("inf"), 0
        for _ in range(self.max_iter):
            if self._closed(trace):
                return Status.OPTIMAL
            if trace.out_of_time:
                return Status.TIME_LIMIT
            sigma = hierarchy.sigma(last.norms)
            if step is None and model.is_convex:
                sigma = (1 - _EQUAL_SHARE) * sigma + _EQUAL_SHARE * hierarchy.sigma()
            step = svm_step(
                model,
                sigma,
                backend,
                trace,
                previous=step and step.outcome,
                near=step and step.solution,
            )
            before, last = last.objective, model.evaluate(step.solution)
            best, fall = trace.history[-1], relative_gap(before, last.objective)
            if accepted := last.objective <= best.objective:
                step.record(trace, step.solution, last.objective, last.gap)
            elif last.bound and (gap := relative_gap(best.objective, last.bound)) <= self.tol:
                # A refused step still bounds the optimum, which may close the best round's gap.
                step.record(trace, best.solution, best.objective, gap)
            lowest, misses = (
                (last.objective, 0) if last.objective < lowest else (lowest, misses + 1)
            )
            status = self._status_after(model, step, fall, accepted, misses, trace)
            if status:
                return status
        return Status.OPTIMAL if self._closed(trace) else Status.ITERATION_LIMIT

    def _closed(self, trace: Trace) -> bool:
        gap = trace.history[-1].gap
        return gap is not None and gap <= self.tol

    def _status_after(
        self, model: CKL, step: SVMStep, fall: float, accepted: bool, misses: int, trace: Trace
    ) -> Status | None:
        """Say why the loop ends after this step, if it does."""
        report = step.outcome.report
        cut_short = report.status.cut_short
        level = not model.is_convex and fall <= self.tol / 100
        if not (level or misses >= _MOST_ROUNDS_WITHOUT_GAIN or (cut_short and not accepted)):
            return None
        if self._closed(trace) or trace.out_of_time:
            return Status.OPTIMAL if self._closed(trace) else Status.TIME_LIMIT
        if cut_short or report.gap > max(self.tol, _SOLVER_ACCURACY):
            refusal = "" if accepted else " The step would raise J, and was refused."
            trace.message = (
                f"{report.solver} ended with status {report.status!r} and a relative gap of "
                f"{report.gap:.1e}.{refusal} Tighten or lift its limits, or choose another solver."
            )
            return Status.STALLED
        if (gap := trace.history[-1].gap) is not None and gap > _SOLVER_ACCURACY:
            trace.message = (
                f"J stopped falling at a relative gap of {gap:.1e}. "
                "Use Newton, a more accurate solver, or a larger tol."
            )
            return Status.STALLED
        return Status.CONVERGED


def svm_step(
    model: CKL, leaf_sigma: Array, backend: Backend, trace: Trace, **hints: object
) -> SVMStep:
    """Solve the SVM that has these weights on the leaves."""
    subproblem = weighted_svm(model, model.hierarchy.sum_by_kernel(leaf_sigma))
    outcome = trace.solve(check_backend(backend, lambda: subproblem), subproblem, **hints)
    solution = model.machine(leaf_sigma, outcome.solution.alpha, outcome.solution.b)
    return SVMStep(subproblem, outcome, solution)
