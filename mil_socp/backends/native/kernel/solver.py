"""Solve a subproblem of MKL or CKL, with exact zeros."""

import numpy as np

from mil_socp.backends.native.goal import Goal
from mil_socp.backends.native.kernel.dual import KernelDual
from mil_socp.backends.native.kernel.iterates import Iterate
from mil_socp.backends.native.kernel.working_set import best_of, solutions
from mil_socp.backends.protocol import Hints
from mil_socp.builders.kernel_problem import KernelProblem
from mil_socp.models.kernel_machine import KernelMachine


def solve_kernels(program: KernelProblem, goal: Goal, hints: Hints) -> tuple[KernelMachine, str]:
    """Return the best solution and the ending. A working set counts as one of the iterations."""
    zeros, risk = np.zeros(len(program.model.y)), program.model.risk
    if risk.loss.regression and not risk.value(zeros + (b := risk.best_bias(zeros))):
        return program.solution(program.model.hierarchy.sigma(), zeros, b), "solved"
    problem, near = KernelDual.of(program), hints.near
    warm = isinstance(near, KernelMachine) and near.alpha.any()
    start = problem.restrict(near.alpha, program.leaf_shares(near)) if warm else ()

    def machine(found: Iterate) -> KernelMachine:
        leaf_sigma, alpha = np.zeros(len(program.leaf_scales)), np.zeros(len(program.model.y))
        leaf_sigma[problem.leaves], alpha[problem.samples] = found.leaf_sigma, found.alpha
        return program.solution(leaf_sigma, alpha, found.b)

    seen, ending = [], "no further progress"
    for found in solutions(problem, goal, *start):
        goal.iterations += 1
        seen.append(found)
        if hints.on_step:
            hints.on_step(machine(found), found.value, found.bound)
        if found.finished and found.value <= min(earlier.value for earlier in seen):
            return machine(found), "solved"
        if limit := goal.ending(found.value, -np.inf):
            ending = limit
            break
    return machine(best_of(seen)), ending
