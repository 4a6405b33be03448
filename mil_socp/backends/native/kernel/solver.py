"""Solve a subproblem of MKL or CKL with exact zeros, on a working set of its units and samples.

Most kernels end with no weight and many samples with α = 0. Leaving them out saves time, and
lets the Gram matrices of the rest be stored where all of them would not fit in memory. Each
answer is judged on all the exact kernels, and whatever it violates joins the set.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from mil_socp.backends.native.kernel.dual import KernelDual
from mil_socp.backends.native.kernel.iterates import Iterate, iterates, judge
from mil_socp.backends.protocol import ENDINGS, Goal, Hints, Outcome, Report, SolveStatus
from mil_socp.builders.kernel_problem import KernelProblem
from mil_socp.models.kernel_machine import KernelMachine
from mil_socp.models.parts import Needs
from mil_socp.support.types import Array, Mask

NEEDS = Needs(
    loss={"hinge", "epsilon", "logistic", "squared"},
    instead="Choose `solver='auto'`, or a general solver such as 'clarabel'.",
)

# With every Gram matrix stored, the whole problem runs until its gap is this small. Units whose
# h is then near the top make the working set, unless the end is near or too little is saved.
_SCREEN_FROM, _SCREEN_UNTIL = 0.3, 30
_NEAR_TOP = 0.25
# Before that the order of the h says more than their sizes. Among this many Gram matrices, the
# leading share after one step seldom lacks a kernel of the solution.
_MANY_GRAMS, _LEADING_SHARE = 170, 0.3
# Margins may still move by this many times the gap.
_MARGIN_DRIFT = 4.0
_WORTH_SCREENING = 0.4
# A pass over a stored Gram matrix takes about as long as this many columns.
_COLUMNS_A_GRAM = 30
# The interpreter costs an iteration about as much as this many operations.
_INTERPRETER_COST = 3e7
# Otherwise the first guess comes from a subsample of at most this size, with every kernel.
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
    problem, near, began = KernelDual.of(program), hints.near, time.perf_counter()
    warm = isinstance(near, KernelMachine) and near.alpha.any()
    start = problem.restrict(near.alpha, program.leaf_shares(near)) if warm else ()

    def machine(found: Iterate) -> KernelMachine:
        leaf_sigma, alpha = np.zeros(len(program.leaf_scales)), np.zeros(len(program.model.y))
        leaf_sigma[problem.leaves], alpha[problem.samples] = found.leaf_sigma, found.alpha
        return program.solution(leaf_sigma, alpha, found.b)

    def progress() -> dict[str, Any]:
        seconds = time.perf_counter() - began
        counts = {"iterations": goal.iterations, "build_seconds": 0.0, "solve_seconds": seconds}
        return {"solver": "native", **counts}

    constant, seen, ending = program.model.constant_machine(), [], None
    # Where f = 0 costs nothing the dual has no interior.
    exact = not program.model.risk.value(constant.alpha + constant.b)
    for found in () if exact else _solutions(problem, goal, *start):
        goal.iterations += 1
        seen.append(found)
        if found.finished and found.value <= min(earlier.value for earlier in seen):
            seen, ending = [found], "solved"
        if ending := ending or goal.ending(found.value, -np.inf):
            break
        if hints.stepwise:
            # A certificate costs a pass over the kernels, so only the last step gets one.
            figures = {"value": found.value, "bound": found.bound, **progress()}
            report = Report(status=SolveStatus.SUFFICIENT, native_status="under way", **figures)
            yield Outcome(machine(found), report)
    ending = "solved" if exact else ending or "no further progress"
    best = (
        machine(_best_of(seen))
        if seen
        else program.solution(program.leaf_sigma(constant), constant.alpha, constant.b)
    )
    yield Outcome.certified(
        program, best, tol=goal.tol, native_status=ending, stopped=ENDINGS[ending], **progress()
    )


def _solutions(
    problem: KernelDual, goal: Goal, alpha: Array | None = None, eta: Array | None = None
) -> Iterator[Iterate]:
    """Yield ever better iterates: one a step at first, and then one a working set."""
    if problem.kernels.on_demand:
        start = None if alpha is None or eta is None else _judge_whole(problem, alpha, eta)
        chosen = _promising(start or _pilot(problem, goal))
        yield from _grow(problem, *chosen, start, goal)
        return
    early = alpha is None and min(len(problem.kernels.grams), problem.n_units) >= _MANY_GRAMS
    for guess in iterates(problem, goal.tol, alpha, eta):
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
    return min(seen, key=lambda iterate: (not iterate.finished, iterate.gap))


def _pilot_samples(problem: KernelDual) -> Mask:
    """Pick evenly from each class, as many as leave room for every kernel."""
    size = _PILOT_SAMPLES
    while size > _FEWEST_PILOT_SAMPLES and not problem.kernels.fits(size):
        size = int(0.8 * size)
    chosen = np.zeros(len(problem.risk.y), dtype=bool)
    for sign in np.unique(problem.risk.signs):
        members = np.flatnonzero(problem.risk.signs == sign)
        share = int(np.ceil(size * len(members) / len(chosen)))
        chosen[members[np.linspace(0, len(members) - 1, share).astype(int)]] = True
    return chosen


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
    units, samples = np.ones(problem.n_units, dtype=bool), _pilot_samples(problem)
    caps = problem.risk.caps
    weighted = replace(
        problem, risk=replace(problem.risk, weights=caps * caps.sum() / caps[samples].sum())
    )
    return _solve_part(weighted, units, samples, None, replace(goal, tol=_PILOT_TOL))


def _solve_part(
    problem: KernelDual, units: Mask, samples: Mask, near: Iterate | None, goal: Goal
) -> Iterate:
    # Stored Gram matrices would have to be copied, and a problem needs both classes.
    copies = problem.kernels.grams and not problem.kernels.on_demand
    samples = samples | bool(copies or len(np.unique(problem.risk.y[samples])) < 2)
    part = problem.take(units=units, samples=samples)
    part = replace(part, kernels=part.kernels.within_budget())
    start = (near.alpha[samples], near.eta[units]) if near else ()
    seen = []
    for step in iterates(part, goal.tol, *start):
        seen.append(step)
        # A loop keeps the lowest J, so the answer that certifies itself must also be the lowest.
        if (step.finished and step.value <= (near or step).value) or goal.out_of_time:
            break
    found = _best_of(seen)
    alpha, eta = np.zeros(len(samples)), np.zeros(len(units))
    alpha[samples], eta[units] = found.alpha, found.eta
    return _judge_whole(problem, alpha, eta)


def _judge_whole(problem: KernelDual, alpha: Array, eta: Array) -> Iterate:
    alpha, eta = problem.risk.feasible(alpha), eta / eta.sum()
    beta = alpha * problem.risk.signs
    squares = problem.kernels.squares(beta)
    leaf_sigma = problem.leaf_sigma(problem.values(squares), eta)
    _, scores = problem.kernels.measure(beta, problem.by_kernel(leaf_sigma), idle=False)
    return judge(problem, alpha, eta, leaf_sigma, squares, scores)
