"""Solve a subproblem of MKL or CKL with exact zeros, on a working set of its units and samples.

Most kernels end with no weight and many samples with α = 0. Leaving them out saves time, and
lets the Gram matrices of the rest be stored where all of them would not fit in memory. Each
answer is judged on all the exact kernels, and whatever it violates joins the set.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from mil_socp.backends.native.kernel.dual import Iterate, KernelDual
from mil_socp.backends.native.kernel.interior_point import iterates
from mil_socp.backends.protocol import ENDINGS, Goal, Hints, Outcome, Report, SolveStatus
from mil_socp.builders.kernel_svms import KernelProblem
from mil_socp.models.parts import Needs
from mil_socp.support.types import Mask

NEEDS = Needs(
    loss={"hinge", "epsilon", "logistic", "squared", "cox"},
    instead="Choose `solver='auto'`, or a general solver such as 'clarabel'.",
)

# With every Gram matrix stored, the whole problem runs until its gap is this small. Units whose
# h is then near the top make the working set, unless the end is near or too little is saved.
_SCREEN_FROM, _SCREEN_UNTIL = 0.3, 30
_NEAR_TOP = 0.25
# Before that the order of the h says more than their sizes. Among this many Gram matrices, the
# leading share after one step seldom lacks a kernel of the solution.
_MANY_GRAMS, _LEADING_SHARE = 170, 0.3
# Along a path of a smooth loss, few units join whose h is under this part of those in use.
_NEAR_IN_USE = 0.9
# Margins may still move by this many times the gap.
_MARGIN_DRIFT = 4.0
_WORTH_SCREENING = 0.4
# A pass over a stored Gram matrix takes about as long as this many columns.
_COLUMNS_A_GRAM = 30
# The interpreter costs an iteration about as much as this many operations.
_INTERPRETER_COST = 3e7
# Past the budget, the first guess comes from a subsample of at most this size, with every kernel.
_PILOT_SAMPLES = 1000
_FEWEST_PILOT_SAMPLES = 100
_PILOT_TOL = 1e-3
# Samples this near the margin are likely to reach it.
_NEAR_MARGIN = 1.15
_FEWEST_NEW_UNITS = 10
# After this many passes nothing leaves the set, which rules out a cycle.
_PASSES_THAT_DROP = 4


def solve_kernel_problem(program: KernelProblem, goal: Goal, hints: Hints) -> Outcome:
    """Solve to the end; or, under `hints.stepwise`, take the step after `hints.previous`."""
    paused = hints.previous.state if hints.stepwise and hints.previous else None
    steps = paused or _steps(program, goal, hints)
    outcome = next(steps)
    return replace(outcome, state=steps) if outcome.report.status == "sufficient" else outcome


def _steps(program: KernelProblem, goal: Goal, hints: Hints) -> Iterator[Outcome]:
    """Yield each step that the loop asked for, and then the best. A working set is one step."""
    model, began = program.convex, time.perf_counter()
    problem, risk, seen, ending = KernelDual.of(model), model.risk, [], None
    start = hints.near and problem.restrict(model, program.to_convex(hints.near))
    # Where f = 0 costs the least that any scores do, the dual has no interior.
    zeros = np.zeros(len(risk.y))
    constant = risk.value(zeros + (risk.best_bias(zeros) if risk.loss.regression else 0))
    exact = math.isclose(constant, risk.dual_value(zeros), rel_tol=1e-14)
    for found in () if exact else _solutions(problem, goal, start):
        goal.iterations += 1
        seen.append(found)
        if found.finished and found.value <= min(earlier.value for earlier in seen):
            seen, ending = [found], "solved"
        if ending := ending or goal.ending(found.value, -np.inf):
            break
        if hints.stepwise:
            # A certificate costs a pass over the kernels, so only the last step gets one.
            report = Report(
                solver="native",
                status=SolveStatus.SUFFICIENT,
                native_status="under way",
                iterations=goal.iterations,
                solve_seconds=time.perf_counter() - began,
                value=found.value,
                bound=found.bound,
            )
            yield Outcome(program.from_convex(problem.extend(model, found)), report)
    ending = ending or ("no further progress" if seen else "solved")
    best = problem.extend(model, _best_of(seen)) if seen else model.constant_machine()
    yield Outcome.certified(
        program,
        program.from_convex(best),
        solver="native",
        tol=goal.tol,
        native_status=ending,
        stopped=ENDINGS[ending],
        iterations=goal.iterations,
        solve_seconds=time.perf_counter() - began,
    )


def _solutions(problem: KernelDual, goal: Goal, start: Iterate | None) -> Iterator[Iterate]:
    """Yield ever better iterates: one a step at first, and then one a working set."""
    if problem.kernels.on_demand:
        yield from _grow(problem, *_promising(start or _pilot(problem, goal)), start, goal)
        return
    if start and not problem.risk.loss.has_corner:
        units = start.levels >= _NEAR_IN_USE * start.levels[start.eta > 0].min()
        if not units.all():
            yield from _grow(problem, units, np.ones(len(start.alpha), dtype=bool), start, goal)
            return
    early = not start and min(len(problem.kernels.grams), problem.n_units) >= _MANY_GRAMS
    for guess in iterates(problem, goal.tol, start):
        yield guess
        if _SCREEN_UNTIL * goal.tol < guess.gap and (early or guess.gap < _SCREEN_FROM):
            units = guess.levels >= _NEAR_TOP * guess.levels.max()
            if guess.gap >= _SCREEN_FROM:
                units |= guess.levels >= np.quantile(guess.levels, 1 - _LEADING_SHARE)
            samples = guess.margins < _NEAR_MARGIN + _MARGIN_DRIFT * guess.gap
            if _saves_time(problem, units, samples):
                yield from _grow(problem, units, samples, guess, goal)
                return


def _grow(
    problem: KernelDual, units: Mask, samples: Mask, guess: Iterate | None, goal: Goal
) -> Iterator[Iterate]:
    """Solve on the working set, and renew it, until nothing outside it is violated."""
    for passes in count(1):
        guess = _solve_part(problem, units, samples, guess, goal)
        yield replace(guess, finished=guess.gap <= goal.tol)
        more_units, more_samples = _promising(guess)
        if not ((more_units & ~units).any() or (more_samples & ~samples).any()):
            return
        keep = passes > _PASSES_THAT_DROP or not problem.kernels.on_demand
        units, samples = more_units | (keep & units), more_samples | (keep & samples)


def _best_of(seen: list[Iterate]) -> Iterate:
    """Return the iterate with the least gap, of those that are finished if any is."""
    return min(seen, key=lambda iterate: (not iterate.finished, iterate.gap, iterate.value))


def _promising(guess: Iterate) -> tuple[Mask, Mask]:
    """Return the units and samples in use, with those that are nearest to joining them."""
    units = guess.eta > 0
    outside = np.flatnonzero(~units)
    newcomers = max(_FEWEST_NEW_UNITS, int(units.sum()))
    units[outside[np.argsort(-guess.levels[outside])[:newcomers]]] = True
    return units, (guess.margins < _NEAR_MARGIN) | (guess.alpha != 0)


def _saves_time(problem: KernelDual, units: Mask, samples: Mask) -> bool:
    """Estimate the work of an iteration, with and without the rest."""
    kernels = problem.kernels
    costs = np.where(kernels.widths > 0, kernels.widths, _COLUMNS_A_GRAM)

    def work(chosen: Mask, order: int) -> float:
        width = costs[np.unique(problem.leaf_kernels[chosen[problem.leaf_units]])].sum()
        if not kernels.grams:
            width, order = max(width, order), min(width, order)
        return float(order**2 * (width + order / 3)) + _INTERPRETER_COST

    rows = len(samples) if kernels.grams else int(samples.sum())
    return work(units, rows) < _WORTH_SCREENING * work(units | True, len(samples))


def _pilot(problem: KernelDual, goal: Goal) -> Iterate:
    """Solve on a subsample, which resembles the whole problem once its loss is weighted up."""
    risk, size = problem.risk, _PILOT_SAMPLES
    while size > _FEWEST_PILOT_SAMPLES and not problem.kernels.fits(size):
        size = int(0.8 * size)
    # Even steps through the sorted targets pick from each class in proportion.
    order, samples = np.argsort(risk.residuals), np.full(len(risk.y), _needs_all_samples(problem))
    samples[order[np.linspace(0, len(order) - 1, size).astype(int)]] = True
    risk = replace(risk, weights=risk.weights * risk.weights.sum() / risk.weights[samples].sum())
    units, goal = np.ones(problem.n_units, dtype=bool), replace(goal, tol=_PILOT_TOL)
    return _solve_part(replace(problem, risk=risk), units, samples, None, goal)


def _needs_all_samples(problem: KernelDual) -> bool:
    """Without some, stored Grams are copied, risk sets change, and covariates may be collinear."""
    copies = bool(problem.kernels.grams) and not problem.kernels.on_demand
    return copies or not problem.risk.is_entrywise or problem.risk.free.shape[1] > 1


def _solve_part(
    problem: KernelDual, units: Mask, samples: Mask, near: Iterate | None, goal: Goal
) -> Iterate:
    samples = samples | (_needs_all_samples(problem) or len(np.unique(problem.risk.y[samples])) < 2)
    part = problem.take(units=units, samples=samples)
    part = replace(part, kernels=part.kernels.within_budget())
    start = near and replace(near, alpha=near.alpha[samples], eta=near.eta[units])
    seen = []
    for step in iterates(part, goal.tol, start):
        seen.append(step)
        # A loop keeps the lowest J, so the answer that certifies itself must also be the lowest.
        if (step.finished and step.value <= (near or step).value) or goal.out_of_time:
            break
    found = _best_of(seen)
    alpha, eta = np.zeros(len(samples)), np.zeros(len(units))
    alpha[samples], eta[units] = found.alpha, found.eta
    return problem.judge(problem.risk.feasible(alpha), eta, found.b)
