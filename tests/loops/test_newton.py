import pickle
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

import mil_socp as ms
from mil_socp.backends.native.kernel import solver as working_set
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian
from tests.kernel_support import CONVEX, cvxpy_optimum, gram_model, linear_model, random_table
from tests.support import CONE_SOLVERS, objectives


@pytest.mark.parametrize(("p", "q"), CONVEX)
@pytest.mark.parametrize("kind", ["wide", "tall", "grams"])
def test_it_matches_the_one_shot_program_and_its_zeros(kind, p, q):
    shape = (
        {"n_samples": 40, "n_columns": 60}
        if kind == "wide"
        else {"n_samples": 200, "n_columns": 30}
    )
    model = gram_model(p, q) if kind == "grams" else linear_model(p, q, C=0.1, **shape)
    problem = ms.mixed_norm_svm(model).problem
    optimum, norms = problem.solve("CLARABEL"), problem.var_dict["a"].value
    result = ms.Newton().run(model)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=2e-5)
    assert result.objective == pytest.approx(model.objective(result.solution), rel=1e-10)
    assert model.gap(result.solution) <= 1e-5
    assert np.count_nonzero(result.solution.sigma) < 1.15 * np.sum(norms > 1e-6 * norms.max())
    assert np.all(np.diff(objectives(result)) <= 0)


@pytest.mark.parametrize(("p", "q"), [((0.25, 0.25), 0.5), ((0, 0.5), 0.5), ((0.1, 0.2), 0.3)])
def test_three_levels_match_an_independent_formulation(p, q):
    X, y = random_table()
    tree = [[[0, 1], [2]], [[3, 4, 5], [6, 7]], [[8], [9], [10, 11]]]
    groups = {top: dict(enumerate(branch)) for top, branch in enumerate(tree)}
    model = ms.CKL(ms.KernelStack.linear(X), y, ms.Hierarchy(groups, p=p, q=q), C=0.3)
    powers = 2 / (1 + np.array([p[0] + p[1] + q, p[1] + q, q]))
    assert_all_routes_reach(model, cvxpy_optimum(X, y, 0.3, tree, powers.tolist()))


@pytest.mark.parametrize(("p", "q"), CONVEX)
def test_overlap_matches_an_independent_formulation(p, q):
    X, y = random_table()
    tree = [[0, 1, 2, 3], [1, 4, 5], [0, 4, 6, 7, 8], [8, 9, 10, 11]]
    hierarchy = ms.Hierarchy(dict(enumerate(tree)), p=p, q=q)
    model = ms.CKL(ms.KernelStack.linear(X), y, hierarchy, C=0.3)
    assert_all_routes_reach(model, cvxpy_optimum(X, y, 0.3, tree, (2 / (1 + p + q), 2 / (1 + q))))


def assert_all_routes_reach(model, optimum):
    for loop in (ms.Newton(), ms.Wrapper(solver="libsvm", tol=2e-4)):
        result = loop.run(model)
        assert model.objective(result.solution) == pytest.approx(optimum, rel=2e-4)
    assert ms.mixed_norm_svm(model).problem.solve("CLARABEL") == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize(("p", "q"), [(0.5, 0.5), (1, 1)])
@pytest.mark.parametrize("solver", CONE_SOLVERS)
def test_it_hands_its_program_to_any_backend(solver, p, q):
    model = linear_model(p, q)
    result = ms.Newton(solver=solver, tol=1e-3).run(model)
    assert result.converged
    assert {entry.report.solver for entry in result.history[1:]} == {solver}
    assert result.objective == pytest.approx(ms.Newton().run(model).objective, rel=2e-3)


def test_overlap_does_not_copy_gram_matrices():
    X, y = random_table(n_samples=200)
    stack = ms.KernelStack.from_kernels(X, [(Gaussian(0.5), [j]) for j in range(5)])
    hierarchy = ms.Hierarchy({g: [g % 5, (g + 1) % 5, (g + 2) % 5] for g in range(40)})
    tracemalloc.start()
    ms.Newton(tol=1e-3).run(ms.CKL(stack, y, hierarchy))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * stack.grams[0].triangle().nbytes < hierarchy.n_leaves * 200 * 100 * 8


@pytest.mark.parametrize(("p", "q"), [(1, 1), (1, 0.5), (2, 0), ((0.5, 0.5), 1)])
def test_a_problem_that_is_not_convex_ends_sparse_at_a_fixed_point_of_the_wrapper(p, q):
    X, y = random_table()
    groups = [(j // 6, j // 3) for j in range(12)] if np.ndim(p) else np.arange(12) // 3
    model = ms.CKL(ms.KernelStack.linear(X), y, ms.Hierarchy(groups, p=p, q=q), C=0.5)
    result = ms.Newton().run(model)
    assert (result.status, result.gap) == ("converged", None)
    assert np.all(np.diff(objectives(result)) <= 0)
    assert not result.solution.sigma[6:].any()
    assert result.solution.sigma[[0, 1]].all()
    polished = ms.Wrapper().run(model, result.solution)
    assert polished.objective == pytest.approx(result.objective, rel=1e-4)


def test_many_noise_groups_do_not_sweep_the_good_ones_away():
    model = linear_model(1, 1, C=1, n_samples=100, n_columns=1500)
    result = ms.Newton().run(model)
    assert result.solution.sigma[[0, 1, 4]].all()
    assert result.objective <= 1.05 * ms.Wrapper(solver="libsvm").run(model).objective


def test_ties_on_the_margin_do_not_stall_it():
    X = np.repeat([[1, 3], [2, 1], [3, 3], [4, 1]], 4, axis=0) - [2.5, 2]
    result = ms.Newton(tol=1e-8).run(ms.CKL(ms.KernelStack.linear(X), X[:, 1]))
    assert (result.status, result.objective) == ("optimal", pytest.approx(0.5))


@pytest.mark.parametrize(("p", "q"), [(0, 1), (0.5, 0.5), (0, 0.9), (0, 0)])
@pytest.mark.parametrize(("C", "n_samples"), [(1e-4, 100), (1e3, 100), (1e5, 100), (1e6, 20)])
def test_it_closes_the_gap_over_a_wide_range_of_C(p, q, C, n_samples):
    model = linear_model(p, q, C=C, n_samples=n_samples)
    assert model.gap(ms.Newton().run(model).solution) <= 1e-5


def test_it_closes_the_gap_where_f_is_zero_at_the_optimum():
    X, _ = random_table(n_columns=5)
    model = ms.CKL(ms.KernelStack.linear(np.tile(X, (3, 1))), np.repeat([1, -1, -1], 60))
    result = ms.Newton().run(model)
    assert (result.status, result.objective) == ("optimal", pytest.approx(120))


def test_a_working_set_of_stored_kernels_gives_the_whole_problems_optimum(monkeypatch):
    model = linear_model(0, 1, C=0.2, n_samples=400, n_columns=600)
    monkeypatch.setattr(working_set, "_grow", grow := Mock(wraps=working_set._grow))
    result = ms.Newton().run(model)
    assert grow.called
    assert model.gap(result.solution) <= 1e-5


@pytest.mark.parametrize("share", [0.3, 0.01])
def test_many_grams_are_screened_at_once_and_the_missed_come_back(monkeypatch, share):
    X, y = random_table(n_samples=200, n_columns=30)
    kernels = [(Gaussian(gamma), [j]) for j in range(30) for gamma in np.logspace(-2, 1, 8)]
    stack = ms.KernelStack.from_kernels(X, kernels).scaled()
    model = ms.CKL(stack, y, ms.Hierarchy(np.arange(240), p=0, q=1))
    monkeypatch.setattr(working_set, "_LEADING_SHARE", share)
    monkeypatch.setattr(working_set, "_NEAR_TOP", 1 - share)
    monkeypatch.setattr(working_set, "_grow", grow := Mock(wraps=working_set._grow))
    screened = ms.Newton().run(model)
    assert grow.call_args.args[3].gap >= working_set._SCREEN_FROM
    monkeypatch.setattr(working_set, "_WORTH_SCREENING", 0)
    whole = ms.Newton().run(model)
    assert screened.rounds < whole.rounds
    assert model.gap(screened.solution) <= 1e-5
    assert screened.objective == pytest.approx(whole.objective, rel=2e-5)


@pytest.mark.parametrize(("p", "q"), [(0, 1), (0.5, 0.5), (1, 1)])
def test_kernels_made_on_demand_give_the_same_optimum(p, q):
    X, y = random_table(n_samples=160)
    kernels = [(Gaussian(gamma), [j]) for j in range(12) for gamma in (0.1, 1)]
    hierarchy = ms.Hierarchy(np.arange(24) // 2, p=p, q=q)
    stored, budgeted = (
        ms.CKL(ms.KernelStack.from_kernels(X, kernels, memory_gb=budget), y, hierarchy)
        for budget in (None, 1.5e-3)
    )
    result = ms.Newton().run(budgeted)
    assert budgeted.kernels.on_demand
    assert result.converged
    assert result.objective == pytest.approx(stored.objective(result.solution), rel=1e-10)
    assert result.objective == pytest.approx(ms.Newton().run(stored).objective, rel=1e-4)


def test_a_start_saves_steps_and_can_bring_kernels_back():
    sparse_start = ms.Newton().run(linear_model(0, 1, C=0.05)).solution
    near_start = ms.Newton().run(linear_model(0, 1, C=2.5)).solution
    model = linear_model(0, 1, C=3)
    cold = ms.Newton().run(model)
    assert ms.Newton().run(model, near_start).rounds < cold.rounds
    assert ms.Newton().run(model, cold.solution).rounds == 0
    assert_allclose(ms.Newton().run(model, sparse_start).objective, cold.objective, rtol=2e-5)


@pytest.mark.parametrize("loop", [ms.Newton, ms.Wrapper])
@pytest.mark.parametrize(("p", "q"), [(0, 1), (1, 1)])
def test_limits_give_a_warning_a_status_and_the_best_iterate(loop, p, q):
    model = linear_model(p, q)
    for settings, status in ({"max_iter": 1}, "iteration limit"), ({"time_limit": 0}, "time limit"):
        with pytest.warns(ConvergenceWarning, match=status):
            result = loop(**settings).run(model)
        assert result.status == status
        assert result.objective == pytest.approx(model.objective(result.solution))


@pytest.mark.parametrize("loop", [ms.Newton, ms.Wrapper])
def test_every_round_can_be_rebuilt_and_the_result_pickles(loop):
    model, seen = linear_model(0.5, 0.5), []
    result = pickle.loads(pickle.dumps(loop(callback=seen.append).run(model)))
    assert [entry.index for entry in seen] == list(range(result.rounds + 1))
    for entry in seen:
        assert_allclose(result.subproblem(model, entry.index).sigma, entry.subproblem.sigma)
    assert result.subproblem(model, -1).problem.solve() == pytest.approx(result.objective, rel=1e-3)


@pytest.mark.parametrize(("p", "q"), [(0, 1), (1, 1), (1, 0.5)])
def test_a_round_rebuilds_the_program_that_it_solved(p, q):
    model = gram_model(p, q)
    result = ms.Newton().run(model)
    k = -1 if model.is_convex else 1
    program, report = result.subproblem(model, k), result.history[k].report
    assert program.problem.solve("CLARABEL") == pytest.approx(report.value, rel=2e-5)
    assert program.certify(program.decode()).bound == pytest.approx(report.value, rel=1e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_compare_takes_both_loops(order):
    table = ms.compare(gram_model(0.5, 0.5), [ms.Newton(), ms.Wrapper()][::order])
    assert table["wrapper"].objective == pytest.approx(table["newton"].objective, rel=1e-3)
    assert "gap" in str(table)


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match=r"q ≤ 1.*Wrapper"):
        ms.Newton().run(linear_model(0, 2))
    with pytest.raises(InputError, match="libsvm cannot solve"):
        ms.Newton(solver="libsvm").run(linear_model(0, 1))
    with pytest.raises(InputError, match="takes a CKL model"):
        ms.Newton().run("model")
    with pytest.raises(InputError, match="6 kernels and 40 samples"):
        ms.Newton().run(linear_model(0, 1), gram_model(0, 1).constant_machine())
