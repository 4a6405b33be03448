"""The fast loop for MKL and CKL, whose zeros are exact."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.backend import Native
from mil_socp.backends.native.kernel.solver import NEEDS
from mil_socp.backends.protocol import Backend, SolveStatus, relative_gap
from mil_socp.backends.registry import check_backend, resolve_backend
from mil_socp.builders.kernel_svms import mixed_norm_svm, weighted_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop, Trace
from mil_socp.loops.result import Status
from mil_socp.loops.wrapper import stalled
from mil_socp.models.ckl import CKL, Evaluation
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.parts import require
from mil_socp.support.threads import blas_threads_for

# Where J is not convex, a tangent at equal weights drops good groups along with the noise, and
# for ever. A few rough steps of the wrapper, which drops nothing, first tell the two apart.
_START_STEPS, _START_TOL = 6, 1e-2
# A convex bound is solved at least this well, so that its zeros, which are final, are right.
_LOOSEST_BOUND, _TIGHTEST_BOUND = 1e-4, 1e-8
_FINEST_TOL = 1e-16
_REMEDY = "Scale the kernels, lower C"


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
