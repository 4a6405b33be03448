"""The loops of MKL and CKL: the wrapper of Szafranski et al., and Newton's, with exact zeros."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.backend import Native
from mil_socp.backends.native.kernel.solver import NEEDS
from mil_socp.backends.protocol import Backend, Report, SolveStatus, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.kernel_svms import mixed_norm_svm, sigma_step, weighted_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop, Status, Trace
from mil_socp.models.ckl import CKL, Evaluation, KernelMachine
from mil_socp.models.parts import require
from mil_socp.support.resources import blas_threads_for

# A weight of zero would stay zero, so a start's weights get this part of equal ones.
_EQUAL_SHARE = 1e-3
# Near the end, a solver's error outweighs a round's fall while the gap still closes.
_MOST_ROUNDS_WITHOUT_GAIN = 10
_SOLVER_ACCURACY = 1e-6
# Where J is not convex, a tangent at equal weights drops good groups along with the noise, and
# for ever. A few rough steps of the wrapper, which drops nothing, first tell the two apart.
_START_STEPS, _START_TOL = 6, 1e-2
# A convex bound is solved at least this well, so that its zeros, which are final, are right.
_LOOSEST_BOUND, _TIGHTEST_BOUND = 1e-4, 1e-8
_FINEST_TOL = 1e-16
_REMEDY = "Scale the kernels, lower C"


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


@dataclass(frozen=True, kw_only=True)
class Newton(Loop[CKL]):
    """Solve the whole problem, `mixed_norm_svm`, with no alternation. It needs q ≤ 1.

    Where J is convex the loop stops on the gap. On the native backend, an interior-point method
    with exact zeros, a round is one Newton step or one working set; any other backend takes one
    round. Elsewhere a round minimises a convex bound on J, and the loop stops when J no longer
    falls; a group that is dropped then stays dropped. Each round holds the best solution so far.

    Parameters
    ----------
    solver : str or Backend
        "auto", "native", or any cone solver that cvxpy has. Those leave small weights, not zeros.
    tol : float
        The relative gap, or the relative fall of J, at which to stop.
    max_iter, time_limit, callback, progress, warn
        As for every loop.
    """

    solver: str | Backend = "auto"
    tol: float = 1e-5
    max_iter: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_backend(self.solver)

    def check_model(self, model: CKL) -> None:
        """Refuse any model but a `CKL` with q ≤ 1, and a solver that has no cones."""
        hierarchy = require(model, CKL, "Newton", "a CKL model").hierarchy
        if hierarchy.powers[-1] < 1:
            raise InputError(f"Newton needs q ≤ 1, not q={hierarchy.exponents[-1]}. Use Wrapper.")
        program = mixed_norm_svm(model, np.ones(hierarchy.n_leaves))
        check_backend(self.solver, lambda: program)

    def initial(self, model: CKL) -> KernelMachine:
        """Return f = 0 where J is convex, and otherwise the wrapper's first few steps."""
        self.check_model(model)
        return self._start(model, Trace(None))

    def iterate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        """Record the start and each round, and say why the run ended."""
        with blas_threads_for(len(model.y) ** 3):
            start = self._start(model, trace) if start is None else start
            seen = model.evaluate(start)
            program = mixed_norm_svm(model, seen.norms, sigma=start.sigma)
            trace.record(start, seen.objective, subproblem=program, gap=seen.gap)
            if seen.bound is None:
                return self._descend(model, seen, trace)
            return self._close_gap(model, seen.bound, trace)

    def _close_gap(self, model: CKL, bound: float, trace: Trace) -> Status:
        best, start, whole, outcome = trace.best, trace.best.solution, mixed_norm_svm(model), None
        # Hazard ratios err by the root of the gap, and for fixed σ a step or two squares it.
        fixed = len(model.kernels) == 1 or not any(model.hierarchy.exponents)
        tol = self.tol**2 if fixed and model.loss.kind == "cox" else self.tol
        backend = self._backend(model, max(tol, _FINEST_TOL), self.max_iter)
        if relative_gap(best.objective, bound) <= self.tol:
            return Status.OPTIMAL
        if trace.out_of_time:
            return Status.TIME_LIMIT
        for _ in range(self.max_iter):
            outcome = trace.solve(backend, whole, near=start, previous=outcome, stepwise=True)
            report, bound = outcome.report, max(bound, outcome.report.bound)
            solution = outcome.solution if report.value <= best.objective else best.solution
            objective = min(report.value, best.objective)
            gap = relative_gap(objective, bound)
            program = mixed_norm_svm(model, sigma=solution.sigma)
            best = trace.record(solution, objective, subproblem=program, report=report, gap=gap)
            if report.status != SolveStatus.SUFFICIENT:
                break
        # The steps' figures are updated, not recomputed, and on badly scaled kernels they drift.
        if gap <= self.tol and report.gap > 2 * self.tol:
            gap = model.gap(best.solution) or 0.0
        if gap <= self.tol:
            return Status.OPTIMAL
        spent = len(trace.history) > self.max_iter and report.status == SolveStatus.ITERATION_LIMIT
        return Status.ITERATION_LIMIT if spent else stalled(trace, report, gap, _REMEDY)

    def _descend(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        backend = self._backend(model, min(max(self.tol, _TIGHTEST_BOUND), _LOOSEST_BOUND))
        for _ in range(self.max_iter):
            if trace.out_of_time:
                return Status.TIME_LIMIT
            found = trace.solve(backend, mixed_norm_svm(model, seen.norms), near=seen.solution)
            before, seen, report = seen, model.evaluate(found.solution), found.report
            if seen.objective <= before.objective:
                program = mixed_norm_svm(model, before.norms, sigma=found.solution.sigma)
                trace.record(found.solution, seen.objective, subproblem=program, report=report)
            if relative_gap(before.objective, seen.objective) <= self.tol:
                solved = report.gap <= _LOOSEST_BOUND and not trace.out_of_time
                return Status.CONVERGED if solved else stalled(trace, report, report.gap, _REMEDY)
        return Status.ITERATION_LIMIT

    def _backend(self, model: CKL, tol: float, max_iter: int | None = None) -> Backend:
        """Return the solver. Where the native one is chosen by name, it works to `tol`."""
        if self.solver in ("auto", "native") and NEEDS.allows(model.parts):
            return Native(tol=tol, max_iter=max_iter)
        return resolve_backend(self.solver)

    def _start(self, model: CKL, trace: Trace) -> KernelMachine:
        tree, solution = model.hierarchy, model.constant_machine()
        for _ in range(0 if model.is_convex else _START_STEPS):
            sigma = tree.sigma(model.norms(solution))
            svm = weighted_svm(model, tree.sum_by_kernel(sigma))
            outcome = trace.solve(self._backend(model, _START_TOL), svm, near=solution)
            solution = model.shared(outcome.solution, sigma)
            if trace.out_of_time:
                break
        return solution
