import json
import pickle
import tracemalloc

import clarabel
import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import random_bags, random_model

CONES = {
    "zero": clarabel.ZeroConeT,
    "nonnegative": clarabel.NonnegativeConeT,
    "second-order": clarabel.SecondOrderConeT,
    "power": clarabel.PowerConeT,
}


def test_the_matrices_have_the_subproblems_optimum(subproblem, optimum):
    form = subproblem.standard_form()
    cones = [CONES[cone.kind](cone.exponent or cone.size) for cone in form.cones]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    upper = sparse.triu(form.P, format="csc")
    solved = clarabel.DefaultSolver(upper, form.c, form.A, form.b, cones, settings).solve()
    value = solved.obj_val + form.offset
    assert (-value if form.negated else value) == pytest.approx(optimum, rel=1e-6)


def test_each_bags_rows_hold_its_own_mean_and_covariance(eq22):
    bags, y = random_bags()
    form = eq22.standard_form()
    for index, bag in enumerate(bags):
        rows = [row for row in form.rows_of(index) if form.source_of(row).startswith("margin")]
        head, *tail = form.A[rows][:, form.columns_of("w")].toarray()
        factor = np.reshape(tail, (-1, 4))
        assert head == pytest.approx(bag.mean(axis=0))
        assert factor.T @ factor == pytest.approx(np.cov(bag.T) if tail else np.zeros((4, 4)))
        assert form.b[rows[0]] == y[index]
        assert str(form.source_of(rows[-1])) == f"margin of bag {index}"


@pytest.mark.parametrize("subproblem", ["mixed norm"], indirect=True)
def test_rows_are_traced_to_samples_kernels_and_groups(subproblem):
    form = subproblem.standard_form()

    def touched(rows):
        return {form.entry_name(column) for column in form.A[rows].nonzero()[1]}

    assert {name for name in touched(form.rows_of(7)) if "xi" in name} == {"xi[7]"}
    assert {"w[4]", "a[4]"} <= touched(form.rows_of(4, unit="kernel"))
    assert "g[1]" in touched(form.rows_of(1, unit="group"))
    assert "g[0]" not in touched(form.rows_of(1, unit="group"))


def test_the_summary_counts_what_eq_22_has(eq22):
    bags, y = random_bags()
    heights = np.minimum([len(bag) - 1 for bag in bags], 4)
    summary = eq22.summary()
    assert summary.variables == {"w": 4, "b": 1, "xi": 24, "theta": 1}
    assert summary.cones == {
        "nonnegative": 24 + np.sum(heights == 0),
        "second-order": 1 + np.sum(heights > 0),
    }
    assert summary.n_rows == (2 + 4) + np.sum(1 + heights) + 24
    assert (summary.objective, summary.offset) == ("linear", np.sum(y > 0))


def test_the_summary_adds_up_prints_and_is_json(subproblem):
    summary, form = subproblem.summary(), subproblem.standard_form()
    data = json.loads(json.dumps(summary.to_dict()))
    assert data["nonzeros"] == np.count_nonzero(form.A.toarray())
    assert sum(entry["nonzeros"] for entry in data["constraints"]) == data["nonzeros"]
    assert sum(entry["rows"] for entry in data["constraints"]) == len(form.b)
    assert sum(cone.size for cone in form.cones) == len(form.b)
    assert sum(data["variables"].values()) == len(form.c)
    assert str(summary).startswith(subproblem.title)
    assert f"{summary.nonzeros:,} in A" in subproblem._repr_html_()


def test_inspection_leaves_a_solved_problem_as_it_was(eq22, tmp_path):
    problem = eq22.problem
    value = problem.solve(solver="SCS")
    before, cold = eq22.decode(), problem.solver_stats.num_iters
    other = ms.backends.solve(eq22, "native")
    eq22.summary(), eq22.residuals(), eq22.residuals(other), eq22.duals(other)
    eq22.write(tmp_path / "step.cbf")
    eq22.standard_form().A.data[:] = 0
    after = eq22.decode()
    assert eq22.problem is problem and problem.value == value
    assert np.array_equal(before.w, after.w) and np.array_equal(before.a, after.a)
    assert problem.solve(solver="SCS", warm_start=True) == pytest.approx(value, abs=1e-3)
    assert problem.solver_stats.num_iters < cold
    assert pickle.loads(pickle.dumps(eq22)).summary().to_dict() == eq22.summary().to_dict()


@pytest.mark.parametrize("form", ["epigraph", "quadratic"])
def test_wide_sparse_bags_stay_sparse(form, tmp_path):
    rng = np.random.default_rng(0)
    bags = [sparse.random_array((6, 20_000), density=5e-4, rng=rng).tocsr() for _ in range(100)]
    model = ms.EMIL(ms.Ellipsoids.from_bags(bags), np.resize([1, -1], 100))
    step = ms.emil_socp(model, np.ones(20_000), form=form)
    tracemalloc.start()
    rows = step.summary().n_rows
    step.coefficient_range()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows >= 600 and peak < 8 * 600 * 20_000 / 3


def test_a_round_is_rebuilt_and_inspected():
    model = random_model()
    result = ms.CCCP(solver="clarabel", step="paper").run(model)
    step = result.subproblem(model, 1)
    residuals = step.residuals(ms.backends.solve(step))
    assert residuals.value == pytest.approx(result.history[1].report.value, rel=1e-5)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda form: form.rows_of(24), "No row belongs to bag 24"),
        (lambda form: form.rows_of(0, unit="kernel"), "unit must be one of 'bag'"),
        (lambda form: form.source_of(10**6), "no row 1000000"),
        (lambda form: form.entry_name(30), "no column 30"),
        (lambda form: form.columns_of("thetta"), "Did you mean 'theta'"),
    ],
)
def test_a_place_that_does_not_exist_is_named(eq22, ask, message):
    with pytest.raises(InputError, match=message):
        ask(eq22.standard_form())
