"""The wrapper algorithm of Szafranski et al.: an SVM and the kernel weights, in turn."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.protocol import Backend, Report, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.kernel_svms import sigma_step, weighted_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Status
from mil_socp.models.ckl import CKL
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.parts import require
from mil_socp.support.threads import blas_threads_for

# A weight of zero would stay zero, so a start's weights get this part of equal ones.
_EQUAL_SHARE = 1e-3
# Near the end, a solver's error outweighs a round's fall while the gap still closes.
_MOST_ROUNDS_WITHOUT_GAIN = 10
_SOLVER_ACCURACY = 1e-6


@dataclass(frozen=True, kw_only=True)
class Wrapper(Loop[CKL]):
    """Solve the SVM for fixed σ, set σ in closed form from the norms ‖f_m‖, and repeat.

    It takes any p, q and backend. Weights shrink towards zero, and reach it only by underflow.
    Under `constraints` on σ, its step is the cone program `sigma_step`, for the same solver,
    and a start is not used, since it may break them.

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

    def check_model(self, model: CKL) -> None:
        """Refuse any model but a `CKL`, and a solver that cannot take its SVM."""
        require(model, CKL, "Wrapper", "a CKL model")
        check_backend(self.solver, lambda: weighted_svm(model))
        if model.constraints:
            if resolve_backend(self.solver).name in ("native", "libsvm"):
                raise InputError("`constraints` on σ need `solver='auto'`, or a general solver.")
            check_backend(self.solver, lambda: sigma_step(model, model.hierarchy.sigma()))

    def initial(self, model: CKL) -> KernelMachine:
        """Return the SVM on equal weights."""
        self.check_model(model)
        svm = weighted_svm(model, model.constant_machine().sigma)
        return Trace(None).solve(resolve_backend(self.solver), svm).solution

    def iterate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        """Alternate until the gap closes or J stops falling."""
        with blas_threads_for(len(model.y) ** 3):
            return self._alternate(model, None if model.constraints else start, trace)

    def _alternate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        backend, tree, outcome, best = resolve_backend(self.solver), model.hierarchy, None, None
        sigma, before, lowest, misses = model.equal_sigma(), np.inf, np.inf, 0
        if start is not None:
            best, share = model.evaluate(start), _EQUAL_SHARE * model.is_convex
            svm = weighted_svm(model, start.sigma)
            trace.record(start, best.objective, subproblem=svm, gap=best.gap)
            sigma, before = (1 - share) * tree.sigma(best.norms) + share * sigma, best.objective
            if best.gap is not None and best.gap <= self.tol:
                return Status.OPTIMAL
        for _ in range(self.max_iter + (start is None)):
            if best and trace.out_of_time:
                return Status.TIME_LIMIT
            svm = weighted_svm(model, tree.sum_by_kernel(sigma))
            outcome = trace.solve(backend, svm, previous=outcome, near=outcome and outcome.solution)
            seen, report = model.evaluate(model.shared(outcome.solution, sigma)), outcome.report
            best = seen if best is None or seen.objective <= best.objective else best
            # A refused step still bounds the optimum, which may close the best round's gap.
            gap = None if seen.bound is None else relative_gap(best.objective, seen.bound)
            closed = gap is not None and gap <= self.tol
            if best is seen or closed:
                trace.record(best.solution, best.objective, subproblem=svm, report=report, gap=gap)
            if closed:
                return Status.OPTIMAL
            misses = 0 if seen.objective < lowest else misses + 1
            level = gap is None and before - seen.objective <= self.tol / 100 * abs(seen.objective)
            failed = report.status.cut_short and best is not seen
            if level or failed or misses >= _MOST_ROUNDS_WITHOUT_GAIN:
                if report.status.cut_short or report.gap > max(self.tol, _SOLVER_ACCURACY):
                    refusal = "" if best is seen else "The step would raise J, and was refused. "
                    return stalled(trace, report, report.gap, f"{refusal}Change its limits")
                gap = trace.history[-1].gap or 0.0
                solved = gap <= _SOLVER_ACCURACY
                return Status.CONVERGED if solved else stalled(trace, report, gap, "Use Newton")
            sigma, before = tree.sigma(seen.norms), seen.objective
            lowest = min(lowest, before)
            if model.constraints:
                norms = seen.norms / (tree.norm(seen.norms) or 1.0)
                sigma = trace.solve(backend, sigma_step(model, norms)).solution.sigma
        return Status.ITERATION_LIMIT


def stalled(trace: Trace, report: Report, gap: float, remedy: str) -> Status:
    """Return the status of a run that ended with an open `gap`, and write the cause in `trace`."""
    if trace.out_of_time:
        return Status.TIME_LIMIT
    trace.message = (
        f"{report.solver} ended with status {report.status!r}, and J stopped falling at a relative "
        f"gap of {gap:.1e}. {remedy}, choose another solver, or raise tol."
    )
    return Status.STALLED
