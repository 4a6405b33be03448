"""Each test's name says what the package expects of cvxpy beyond its documented interface."""

import re
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from mil_socp.conic import cvxpy_internals as internals


@pytest.fixture
def problem():
    x = cp.Variable(2, name="x")
    return cp.Problem(cp.Minimize(cp.sum(x) + 3), [cp.SOC(cp.Constant(1), x)])


def test_the_solver_tables_list_names_and_cones():
    assert {"clarabel", "scs", "osqp"} <= set(internals.solver_names())
    assert internals.takes_quadratics("osqp")
    assert internals.cones_taken("osqp") == set()
    assert internals.cones_taken("ecos") == {"second-order", "exponential"}
    assert internals.cones_taken("scs") == {"second-order", "exponential", "power", "semidefinite"}


def test_the_problem_data_hold_the_cone_program_and_its_offset(problem):
    compiled = internals.Compiled(problem, "clarabel", {})
    assert [(start, variable.name()) for start, variable in compiled.columns] == [(0, "x")]
    assert [entry.id for entry in compiled.constraints] == [problem.constraints[0].id]
    assert compiled.offset == 3
    assert internals.cones_needed(problem) == {"second-order"}


def test_the_solving_chain_runs_and_inverts_in_separate_calls(problem):
    compiled = internals.Compiled(problem, "clarabel", {})
    status, statistics = compiled.unpack(compiled.run())
    assert status == cp.OPTIMAL
    assert statistics.num_iters > 0
    assert problem.value == pytest.approx(3 - np.sqrt(2))


def test_values_and_multipliers_can_be_set_without_a_solve(problem):
    (x,), (cone,) = problem.variables(), problem.constraints
    internals.set_value(x, np.ones(2))
    internals.set_multipliers(cone, np.array([3.0, 1, 2]))
    assert x.value.tolist() == [1, 1]
    assert [np.ravel(part).tolist() for part in internals.multipliers_of(cone)] == [[3], [1, 2]]


def test_no_other_file_reads_them():
    marks = r"cvxpy\.reductions|PARAM_PROB|save_(dual_)?value|\.dual_variables|solve_via_data"
    files = Path(ms.__file__).parent.rglob("*.py")
    users = [path.name for path in files if re.search(marks, path.read_text(encoding="utf-8"))]
    assert users == ["cvxpy_internals.py"]
