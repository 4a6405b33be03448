"""The fast loop for MKL and CKL, whose zeros are exact."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mil_socp.backends.native.kernel.candidates import Candidate, candidates
from mil_socp.backends.native.kernel.dual import KernelDual
from mil_socp.backends.native.kernel.working_set import finish, solutions
from mil_socp.backends.protocol import Report, SolveStatus, relative_gap
from mil_socp.builders.kernel_problem import check_ckl
from mil_socp.builders.weighted_svm import weighted_svm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Loop
from mil_socp.loops.result import Status
from mil_socp.loops.trace import Trace
from mil_socp.models.ckl import CKL, Evaluation
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.support.threads import blas_threads_for

# Where J is not convex, a tangent at equal weights drops good groups along with the noise, and
# for ever. A few rough steps of the wrapper, which drops nothing, first tell the two apart.
_START_STEPS, _START_TOL = 6, 1e-2
# A convex bound is solved at least this well, so that its zeros, which are final, are right.
_LOOSEST_BOUND, _TIGHTEST_BOUND = 1e-4, 1e-8


@dataclass(frozen=True, kw_only=True)
class Newton(Loop):
    """A primal–dual interior-point method on the dual of the whole problem. It needs q ≤ 1.

    Where J is convex a round is one Newton step, or one working set if the Gram matrices exceed
    their budget, and the loop stops on the gap. Elsewhere a round minimises a convex bound on J,
    and the loop stops when J no longer falls; a group that is dropped then stays dropped.

    Each round holds the best solution so far. `Result.subproblem` gives the SVM on its weights.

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
            _record(trace, model, start, seen.objective, seen.gap)
            if model.is_convex:
                return self._close_gap(model, seen, trace)
            return self._descend(model, seen, trace)

    def _close_gap(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        bound = -np.inf if seen.bound is None else seen.bound
        if relative_gap(seen.objective, bound) <= self.tol:
            return Status.OPTIMAL
        if trace.out_of_time:
            return Status.TIME_LIMIT
        problem = KernelDual.of(model)
        for found in islice(_stream(model, problem, self.tol, seen, trace), self.max_iter):
            best, bound = trace.history[-1], max(bound, found.bound)
            better = found.value <= best.objective
            solution = _machine(model, problem, found) if better else best.solution
            objective = min(found.value, best.objective)
            gap = relative_gap(objective, bound)
            _record(trace, model, solution, objective, gap, _report(found, trace))
            if (better and found.finished) or trace.out_of_time:
                break
        reached = relative_gap(trace.history[-1].objective, bound)
        if reached <= self.tol:
            return Status.OPTIMAL
        if len(trace.history) > self.max_iter and not trace.out_of_time:
            return Status.ITERATION_LIMIT
        return _cut_short(trace, reached)

    def _descend(self, model: CKL, seen: Evaluation, trace: Trace) -> Status:
        tol = min(max(self.tol, _TIGHTEST_BOUND), _LOOSEST_BOUND)
        for _ in range(self.max_iter):
            if trace.out_of_time:
                return Status.TIME_LIMIT
            problem = KernelDual.of(model, seen.norms)
            found = finish(_stream(model, problem, tol, seen, trace), lambda: trace.out_of_time)
            solution = _machine(model, problem, found)
            before, seen = seen.objective, model.evaluate(solution)
            if seen.objective <= before:
                _record(trace, model, solution, seen.objective, None, _report(found, trace))
            if seen.objective >= (1 - self.tol) * before:
                solved = found.gap <= _LOOSEST_BOUND and not trace.out_of_time
                return Status.CONVERGED if solved else _cut_short(trace, found.gap)
        return Status.ITERATION_LIMIT


def _checked(model: CKL) -> CKL:
    if check_ckl(model, "Newton").hierarchy.powers[-1] < 1:
        raise InputError(f"Newton needs q ≤ 1, not q={model.hierarchy.exponents[-1]}. Use Wrapper.")
    return model


def _start(model: CKL, trace: Trace) -> KernelMachine:
    solution = model.constant_machine()
    for _ in range(0 if model.is_convex else _START_STEPS):
        leaf_sigma = model.hierarchy.sigma(model.norms(solution))
        problem = KernelDual.of_svm(model, model.hierarchy.sum_by_kernel(leaf_sigma))
        stream = candidates(problem, _START_TOL, solution.alpha[problem.samples], np.ones(1))
        svm = finish(stream, lambda: trace.out_of_time)
        alpha = _spread(svm.alpha, problem.samples, len(model.y))
        solution = model.machine(leaf_sigma, alpha, svm.b)
        if trace.out_of_time:
            break
    return solution


def _stream(
    model: CKL, problem: KernelDual, tol: float, seen: Evaluation, trace: Trace
) -> Iterator[Candidate]:
    """Run the method from near the latest round, unless that is f = 0."""
    last = trace.history[-1].solution
    alpha = eta = None
    if last.alpha.any() and seen.norms.any():
        alpha = last.alpha[problem.samples]
        shares = model.hierarchy.relevance(seen.norms, level=-1)
        eta = np.bincount(problem.leaf_units, shares[problem.leaves]).astype(float)
    return solutions(problem, tol, lambda: trace.out_of_time, alpha, eta)


def _machine(model: CKL, problem: KernelDual, found: Candidate) -> KernelMachine:
    leaf_sigma = _spread(found.leaf_sigma, problem.leaves, model.hierarchy.n_leaves)
    return model.machine(leaf_sigma, _spread(found.alpha, problem.samples, len(model.y)), found.b)


def _spread(values: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(positions, values, count)


def _report(found: Candidate, trace: Trace) -> Report:
    return Report(
        solver="native",
        status=SolveStatus.OPTIMAL if found.finished else SolveStatus.SUFFICIENT,
        native_status="solved" if found.finished else "under way",
        iterations=found.iterations,
        build_seconds=0.0,
        solve_seconds=trace.seconds - trace.history[-1].seconds,
        value=found.value,
        bound=found.bound,
    )


def _record(
    trace: Trace,
    model: CKL,
    solution: KernelMachine,
    objective: float,
    gap: float | None,
    report: Report | None = None,
) -> None:
    subproblem = weighted_svm(model, solution.sigma)
    trace.record(solution, objective, subproblem=subproblem, report=report, gap=gap)


def _cut_short(trace: Trace, gap: float) -> Status:
    if trace.out_of_time:
        return Status.TIME_LIMIT
    trace.message = (
        f"Rounding error stopped it at a relative gap of {gap:.1e}. "
        "Scale the kernels, lower C, or raise tol."
    )
    return Status.STALLED
