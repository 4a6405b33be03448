"""The fast loop for MKL and CKL, whose zeros are exact."""

from dataclasses import dataclass

import numpy as np

from mil_socp.backends.native.backend import Native
from mil_socp.backends.protocol import Backend, Hints, Report, SolveStatus, relative_gap
from mil_socp.backends.registry import resolve_backend
from mil_socp.builders.mixed_norm_svm import mixed_norm_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Status
from mil_socp.loops.trace import Trace
from mil_socp.loops.wrapper import svm_step
from mil_socp.models.ckl import CKL, Evaluation
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.losses import is_built_in
from mil_socp.models.protocols import require
from mil_socp.support.threads import blas_threads_for

# Where J is not convex, a tangent at equal weights drops good groups along with the noise, and
# for ever. A few rough steps of the wrapper, which drops nothing, first tell the two apart.
_START_STEPS, _START_TOL = 6, 1e-2
# A convex bound is solved at least this well, so that its zeros, which are final, are right.
_LOOSEST_BOUND, _TIGHTEST_BOUND = 1e-4, 1e-8
_EPSILON = 1e-16


@dataclass(frozen=True, kw_only=True)
class Newton(Loop[CKL]):
    """A primal–dual interior-point method on the dual of the whole problem. It needs q ≤ 1.

    Where J is convex a round is one Newton step, or one working set if the Gram matrices exceed
    their budget, and the loop stops on the gap. Elsewhere a round minimises a convex bound on J,
    and the loop stops when J no longer falls; a group that is dropped then stays dropped.

    Each round holds the best solution so far. `Result.subproblem` gives its `mixed_norm_svm`.
    Under a loss of your own those programs go to Clarabel, which leaves no exact zeros.

    Parameters
    ----------
    tol : float
        The relative gap, or the relative fall of J, at which to stop.
    max_iter, time_limit, callback, progress, warn
        As for every loop.
    """

    tol: float = 1e-5
    max_iter: int = 200

    def initial(self, model: CKL) -> KernelMachine:
        """Return f = 0 where J is convex, and otherwise the wrapper's first few steps."""
        return _start(_checked(model), Trace(None))

    def iterate(self, model: CKL, start: KernelMachine | None, trace: Trace) -> Status:
        """Record the start and each round, and say why the run ended."""
        with blas_threads_for(len(_checked(model).y) ** 3):
            start = _start(model, trace) if start is None else start
            seen = model.evaluate(start)
            program = mixed_norm_svm(model, seen.norms, sigma=start.sigma)
            trace.record(start, seen.objective, subproblem=program, gap=seen.gap)
            if model.is_convex:
                return self._close_gap(model, seen, trace)
            return self._descend(model, seen, trace)

    def _close_gap(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        bound = -np.inf if seen.bound is None else seen.bound
        if relative_gap(seen.objective, bound) <= self.tol:
            return Status.OPTIMAL
        if trace.out_of_time:
            return Status.TIME_LIMIT

        def record(
            found: KernelMachine, value: float, lower: float, report: Report | None = None
        ) -> None:
            nonlocal bound
            best, bound = trace.history[-1], max(bound, lower)
            solution = found if value <= best.objective else best.solution
            objective, closed = min(value, best.objective), relative_gap(value, lower) <= self.tol
            report = report or Report(
                solver="native",
                status=SolveStatus.OPTIMAL if closed else SolveStatus.SUFFICIENT,
                native_status="solved" if closed else "under way",
                iterations=len(trace.history),
                build_seconds=0.0,
                solve_seconds=trace.seconds - best.seconds,
                value=value,
                bound=lower,
            )
            program, gap = (
                mixed_norm_svm(model, sigma=solution.sigma),
                relative_gap(objective, bound),
            )
            trace.record(solution, objective, subproblem=program, report=report, gap=gap)

        program, start = mixed_norm_svm(model), trace.best.solution
        if is_built_in(model.loss):
            hints = Hints(time_limit=trace.seconds_left, near=start, on_step=record)
            backend = Native(tol=max(self.tol, _EPSILON), max_iter=self.max_iter)
            final = backend.solve(program, hints).report
        else:
            outcome = trace.solve(resolve_backend("auto"), program)
            final = outcome.report
            record(outcome.solution, final.value, final.bound, final)
        reached = relative_gap(trace.best.objective, bound)
        # The steps' figures are updated, not recomputed, and on badly scaled kernels they drift.
        if reached <= self.tol and trace.best.solution is not start and final.gap > 2 * self.tol:
            reached = model.gap(trace.best.solution) or 0.0
        if reached <= self.tol:
            return Status.OPTIMAL
        if len(trace.history) > self.max_iter and not trace.out_of_time:
            return Status.ITERATION_LIMIT
        return _cut_short(trace, reached)

    def _descend(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        backend = _backend(model, min(max(self.tol, _TIGHTEST_BOUND), _LOOSEST_BOUND))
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
                return Status.CONVERGED if solved else _cut_short(trace, report.gap)
        return Status.ITERATION_LIMIT


def _checked(model: CKL) -> CKL:
    if require(model, CKL, "Newton", "a CKL model").hierarchy.powers[-1] < 1:
        raise InputError(f"Newton needs q ≤ 1, not q={model.hierarchy.exponents[-1]}. Use Wrapper.")
    return model


def _backend(model: CKL, tol: float) -> Backend:
    return Native(tol=tol) if is_built_in(model.loss) else resolve_backend("auto")


def _start(model: CKL, trace: Trace) -> KernelMachine:
    solution = model.constant_machine()
    for _ in range(0 if model.is_convex else _START_STEPS):
        sigma = model.hierarchy.sigma(model.norms(solution))
        solution = svm_step(
            model, sigma, _backend(model, _START_TOL), trace, near=solution
        ).solution
        if trace.out_of_time:
            break
    return solution


def _cut_short(trace: Trace, gap: float) -> Status:
    if trace.out_of_time:
        return Status.TIME_LIMIT
    trace.message = (
        f"Rounding error stopped it at a relative gap of {gap:.1e}. "
        "Scale the kernels, lower C, or raise tol."
    )
    return Status.STALLED
