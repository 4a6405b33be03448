"""The fast loop for MKL and CKL, whose zeros are exact."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.backend import Native
from mil_socp.backends.native.kernel.solver import NEEDS
from mil_socp.backends.protocol import Backend, Report, SolveStatus, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.kernel_svms import mixed_norm_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Status
from mil_socp.loops.wrapper import svm_step
from mil_socp.models.ckl import CKL, Evaluation
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.parts import require
from mil_socp.support.threads import blas_threads_for

# Where J is not convex, a tangent at equal weights drops good groups along with the noise, and
# for ever. A few rough steps of the wrapper, which drops nothing, first tell the two apart.
_START_STEPS, _START_TOL = 6, 1e-2
# A convex bound is solved at least this well, so that its zeros, which are final, are right.
_LOOSEST_BOUND, _TIGHTEST_BOUND = 1e-4, 1e-8
_EPSILON = 1e-16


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

    def initial(self, model: CKL) -> KernelMachine:
        """Return f = 0 where J is convex, and otherwise the wrapper's first few steps."""
        return self._start(self._checked(model), Trace(None))

    def iterate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        """Record the start and each round, and say why the run ended."""
        with blas_threads_for(len(self._checked(model).y) ** 3):
            start = self._start(model, trace) if start is None else start
            seen = model.evaluate(start)
            program = mixed_norm_svm(model, seen.norms, sigma=start.sigma)
            trace.record(start, seen.objective, subproblem=program, gap=seen.gap)
            if seen.bound is None:
                return self._descend(model, seen, trace)
            return self._close_gap(model, seen.bound, trace)

    def _close_gap(self, model: CKL, bound: float, trace: Trace) -> Status:
        start, whole, outcome = trace.best, mixed_norm_svm(model), None
        backend, best = self._backend(model, max(self.tol, _EPSILON), self.max_iter), start
        if relative_gap(start.objective, bound) <= self.tol:
            return Status.OPTIMAL
        if trace.out_of_time:
            return Status.TIME_LIMIT
        for _ in range(self.max_iter):
            outcome = trace.solve(
                backend, whole, near=start.solution, previous=outcome, stepwise=True
            )
            report, bound = outcome.report, max(bound, outcome.report.bound)
            solution = outcome.solution if report.value <= best.objective else best.solution
            objective = min(report.value, best.objective)
            program, gap = (
                mixed_norm_svm(model, sigma=solution.sigma),
                relative_gap(objective, bound),
            )
            best = trace.record(solution, objective, subproblem=program, report=report, gap=gap)
            if report.status != SolveStatus.SUFFICIENT:
                break
        # The steps' figures are updated, not recomputed, and on badly scaled kernels they drift.
        if gap <= self.tol and report.gap > 2 * self.tol:
            gap = model.gap(best.solution) or 0.0
        if gap <= self.tol:
            return Status.OPTIMAL
        if (
            len(trace.history) > self.max_iter
            and report.solver == "native"
            and not trace.out_of_time
        ):
            return Status.ITERATION_LIMIT
        return _cut_short(trace, report, gap)

    def _descend(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        backend = self._backend(model, min(max(self.tol, _TIGHTEST_BOUND), _LOOSEST_BOUND))
        for _ in range(self.max_iter):
            if trace.out_of_time:
                return Status.TIME_LIMIT
            found = trace.solve(
                backend, mixed_norm_svm(model, seen.norms), near=trace.best.solution
            )
            before, seen, report = seen, model.evaluate(found.solution), found.report
            if seen.objective <= before.objective:
                program = mixed_norm_svm(model, before.norms, sigma=found.solution.sigma)
                trace.record(found.solution, seen.objective, subproblem=program, report=report)
            if seen.objective >= (1 - self.tol) * before.objective:
                solved = report.gap <= _LOOSEST_BOUND and not trace.out_of_time
                return Status.CONVERGED if solved else _cut_short(trace, report, report.gap)
        return Status.ITERATION_LIMIT

    def _checked(self, model: CKL) -> CKL:
        hierarchy = require(model, CKL, "Newton", "a CKL model").hierarchy
        if hierarchy.powers[-1] < 1:
            raise InputError(f"Newton needs q ≤ 1, not q={hierarchy.exponents[-1]}. Use Wrapper.")
        check_backend(self.solver, lambda: mixed_norm_svm(model, np.ones(hierarchy.n_leaves)))
        return model

    def _backend(self, model: CKL, tol: float, max_iter: int | None = None) -> Backend:
        """Return the solver. Where the native one is chosen by name, it works to `tol`."""
        if self.solver in ("auto", "native") and NEEDS.allows(model.parts):
            return Native(tol=tol, max_iter=max_iter)
        return resolve_backend(self.solver)

    def _start(self, model: CKL, trace: Trace) -> KernelMachine:
        solution = model.constant_machine()
        for _ in range(0 if model.is_convex else _START_STEPS):
            sigma, backend = (
                model.hierarchy.sigma(model.norms(solution)),
                self._backend(model, _START_TOL),
            )
            solution = svm_step(model, sigma, backend, trace, near=solution).solution
            if trace.out_of_time:
                break
        return solution


def _cut_short(trace: Trace, report: Report, gap: float) -> Status:
    if trace.out_of_time:
        return Status.TIME_LIMIT
    trace.message = (
        f"{report.solver} ended with status {report.status!r} at a relative gap of {gap:.1e}. "
        "Scale the kernels, lower C, or raise tol."
    )
    return Status.STALLED
