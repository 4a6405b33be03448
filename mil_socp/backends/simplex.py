"""SciPy's simplex method for hinges under the 1-norm, on the rows and columns that matter."""

import time
from typing import cast

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from mil_socp.backends.protocol import Hints, Outcome, SolveStatus
from mil_socp.builders.hinge_problem import HingeProblem
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.builders.subproblem import Subproblem
from mil_socp.exceptions import InputError, SolverError
from mil_socp.models.parts import Needs
from mil_socp.support.types import Array, Indices, Mask

# A pass adds at least this many of the worst rows and columns, or half as many as it has.
_BATCH = 40
# Rows this near their hinge's corner, and columns this near to entering, start in the set.
_NEAR_ROW, _NEAR_COLUMN = 0.2, 0.1
_SLACK = 1e-7


class Simplex:
    """Solves hinges under λ‖w‖₁ on a growing set of terms and of columns, with exact zeros in w.

    The dual, max h·a with 0 ≤ a ≤ ω, e·a = 0 and ‖Σ a_i g_i‖∞ ≤ λ, has a variable for each term
    and a constraint for each column. Few of either are active, and dense ones are costly.
    """

    name = "simplex"
    needs = Needs(loss=("hinge", "epsilon"), penalty=("l1",))

    def can_solve(self, subproblem: Subproblem) -> bool:
        """Tell whether the subproblem is such a linear program."""
        if subproblem.structure != "hinges" or not self.needs.allows(subproblem.parts):
            return False
        hinges = cast("HingeProblem", subproblem).hinges
        return not (hinges.lam or hinges.linear_bias or hinges.factors.offsets[-1])

    def solve(self, subproblem: Subproblem, hints: Hints | None = None) -> Outcome:
        """Solve, until no term and no column that was left out is violated."""
        if not self.can_solve(subproblem):
            raise InputError(f"The simplex backend cannot solve this problem ({subproblem.title}).")
        hints, began, iterations = hints or Hints(), time.perf_counter(), 0
        hinges = cast("HingeProblem", subproblem).hinges
        lam = hinges.penalty.l1
        terms, columns = _first_sets(hinges, lam, hints)
        deadline = began + (np.inf if hints.time_limit is None else hints.time_limit)
        while True:
            point, steps = _solve_on(hinges, lam, np.flatnonzero(terms), np.flatnonzero(columns))
            iterations += steps
            violations = np.where(hinges.weights > 0, hinges.violations(point.w, point.b), 0)
            pulls = np.abs(point.a @ hinges.slopes) / lam - 1
            solved = not _grow(terms, violations) + _grow(columns, pulls)
            if solved or time.perf_counter() >= deadline:
                break
        return Outcome.certified(
            subproblem,
            point,
            solver=self.name,
            tol=1e-6,
            native_status="solved" if solved else "time limit",
            stopped=SolveStatus.INACCURATE if solved else SolveStatus.TIME_LIMIT,
            iterations=iterations,
            solve_seconds=time.perf_counter() - began,
        )


def _first_sets(hinges: Hinges, lam: float, hints: Hints) -> tuple[Mask, Mask]:
    """Choose from the hinted point, or else every falling term and as many of the others."""
    falling = hinges.signs < 0
    if hints.near is None:
        terms, columns = falling.copy(), np.zeros(hinges.n_features, dtype=bool)
        terms[np.flatnonzero(~falling)[:: max((~falling).sum() // falling.sum(), 1)]] = True
        return terms, columns
    terms = falling | (hinges.violations(hints.near.w, hints.near.b) > -_NEAR_ROW)
    columns = hints.near.w != 0
    if hints.previous is not None:
        columns |= np.abs(hints.previous.solution.a @ hinges.slopes) > (1 - _NEAR_COLUMN) * lam
    return terms, columns


def _grow(chosen: Mask, excess: Array) -> int:
    """Add the worst of those left out, and count them."""
    missing = np.flatnonzero(~chosen & (excess > _SLACK))
    worst = missing[np.argsort(-excess[missing])[: max(_BATCH, chosen.sum() // 2)]]
    chosen[worst] = True
    return len(worst)


def _solve_on(
    hinges: Hinges, lam: float, terms: Indices, columns: Indices
) -> tuple[HingePoint, int]:
    """Solve the dual on these, whose multipliers are w and b. Each pull is a bounded variable."""
    slopes, signs = hinges.slopes[terms][:, columns], hinges.signs[terms]
    origin = np.zeros(len(columns))
    if not sparse.issparse(slopes):
        # Columns far from zero would all but repeat the row of the signs.
        origin = np.median(signs[:, None] * slopes, axis=0)
        slopes = slopes - np.outer(signs, origin)
    pulls = sparse.csr_array(slopes).T
    rows = [[pulls, -sparse.eye_array(len(columns))], [signs[None], None]]
    lower = np.concatenate([np.zeros(len(terms)), np.full(len(columns), -lam)])
    upper = np.concatenate([hinges.weights[terms], np.full(len(columns), lam)])
    found = linprog(
        np.concatenate([-hinges.levels[terms], np.zeros(len(columns))]),
        A_eq=sparse.block_array(rows),
        b_eq=np.zeros(len(columns) + 1),
        bounds=np.column_stack([lower, upper]),
        method="highs-ds",
        options={"presolve": False},
    )
    if not found.success:
        raise SolverError(found.message, Simplex.name, found.message)
    w, a = np.zeros(hinges.n_features), np.zeros(len(hinges.signs))
    w[columns], a[terms] = found.eqlin.marginals[:-1], found.x[: len(terms)]
    b = float(found.eqlin.marginals[-1] - origin @ w[columns])
    return HingePoint(w, b, a, np.zeros(0)), found.nit
