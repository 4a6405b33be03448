"""Every use of what cvxpy does not promise to keep.

If a release of cvxpy breaks this package, it breaks here, and tests/conic/test_cvxpy_internals.py
names what has changed.
"""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from mil_socp.support.types import Array

# `Problem.solve` keeps these keywords for itself, and hands the rest to the solver.
COMPILING_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp")
CVXPY_OPTIONS = (*COMPILING_OPTIONS, "solver_verbose", "verbose", "warm_start")

CURVED_CONES = {cp.SOC: "second-order", cp.ExpCone: "exponential", cp.PowCone3D: "power"}


def solver_names() -> list[str]:
    """List cvxpy's solvers of cone and quadratic programs, installed or not, in lower case."""
    return [name.lower() for name in SOLVER_MAP_CONIC | SOLVER_MAP_QP]


def takes_quadratics(solver: str) -> bool:
    """Tell whether cvxpy hands this solver quadratic programs as they are."""
    return solver.upper() in SOLVER_MAP_QP


def cones_taken(solver: str) -> set[str]:
    """Name the curved cones that this solver takes."""
    interface = SOLVER_MAP_CONIC.get(solver.upper())
    return _named(interface.SUPPORTED_CONSTRAINTS if interface else [])


def cones_needed(problem: cp.Problem) -> set[str]:
    """Name the curved cones in a continuous problem, by compiling it for a solver with all."""
    twin = cp.Problem(problem.objective, problem.constraints)
    return _named(map(type, Compiled(twin, "clarabel", {}).constraints))


def _named(kinds: Any) -> set[str]:
    # Later releases pack a semidefinite cone's triangle, under a class of another name.
    names = ("semidefinite" if "PSD" in kind.__name__ else CURVED_CONES.get(kind) for kind in kinds)
    return set(filter(None, names))


def set_multipliers(constraint: cp.Constraint, values: Array) -> None:
    """Give a constraint the dual values that a solver would have."""
    constraint.save_dual_value(values)


def set_value(variable: cp.Variable, values: Array) -> None:
    """Give a variable a solver's values, which may breach its attributes a little."""
    variable.save_value(values)


def multipliers_of(constraint: cp.Constraint) -> list[Any]:
    """Return a constraint's dual values, one array for each of its arguments."""
    return [variable.value for variable in constraint.dual_variables]


class Compiled:
    """A problem as cvxpy hands it to one solver: the three stages of `Problem.solve`, apart.

    Attributes
    ----------
    data : dict
        The solver's arrays.
    """

    def __init__(self, problem: cp.Problem, solver: str, options: Mapping[str, Any]) -> None:
        self._problem = problem
        self._options = {key: value for key, value in options.items() if key not in CVXPY_OPTIONS}
        self._verbose = options.get("solver_verbose", options.get("verbose", False))
        compiling = {key: options[key] for key in COMPILING_OPTIONS if key in options}
        self.data, self._chain, self._inverse = problem.get_problem_data(
            solver.upper(), solver_opts=dict(self._options), **compiling
        )

    @property
    def constraints(self) -> list[cp.Constraint]:
        """Those of the cone program, in the order of its rows."""
        return list(self.data[cp.settings.PARAM_PROB].constraints)

    @property
    def columns(self) -> list[tuple[int, cp.Variable]]:
        """The first column of each of the cone program's variables, in ascending order."""
        program = self.data[cp.settings.PARAM_PROB]
        starts = [(int(program.var_id_to_col[entry.id]), entry) for entry in program.variables]
        return sorted(starts, key=lambda pair: pair[0])

    @property
    def offset(self) -> float:
        """The constant that the cone program's objective leaves out."""
        return float(self._inverse[-1][cp.settings.OFFSET])

    def run(self, *, warm: bool = False) -> Any:
        """Call the solver on `data`, and return its own answer."""
        options = dict(self._options)
        return self._chain.solve_via_data(self._problem, self.data, warm, self._verbose, options)

    def unpack(self, raw: Any) -> tuple[str, Any]:
        """Set the problem's variables, with no warning. Return cvxpy's status and statistics."""
        solution = self._chain.invert(raw, self._inverse)
        if solution.status in cp.settings.SOLUTION_PRESENT:
            self._problem.unpack(solution)
        statistics = cp.problems.problem.SolverStats.from_dict(solution.attr, "")
        return solution.status, statistics
