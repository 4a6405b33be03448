"""MKL and CKL under every loss, against formulations and solvers that share no code with them."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian
from tests.kernel_support import linear_model, random_table
from tests.parts.test_own_parts import SquaredHinge
from tests.support import CONE_SOLVERS, objectives

WEIGHTS = np.arange(60) % 3
COSTS = {
    "logistic": lambda y, f: cp.logistic(-cp.multiply(y, f)),
    "squared": lambda y, f: cp.square(y - f) / 2,
    "epsilon": lambda y, f: cp.pos(cp.abs(y - f) - 0.1),
}


def model_for(loss, p=0.5, q=0.5, C=0.3, stack=ms.KernelStack.linear):
    X, y = random_table()
    if loss in ("squared", "epsilon"):
        y = 5 + X[:, 0] - X[:, 1] + X[:, 4] + 0.3 * np.random.default_rng(1).normal(size=60)
    hierarchy = ms.Hierarchy(np.arange(12) // 3, p=p, q=q)
    return ms.CKL(stack(X), y, hierarchy, C=C, weights=WEIGHTS, loss=loss)


def optimum_of(model, cost):
    (r, s), w = model.hierarchy.powers, cp.Variable((4, 3))
    scores = random_table()[0] @ cp.vec(w, order="C") + cp.Variable()
    with warnings.catch_warnings(action="ignore"):
        norm = cp.pnorm(cp.hstack([cp.pnorm(row, s) for row in w]), r)
        objective = cp.square(norm) / 2 + model.caps @ cost(model.y, scores)
        return cp.Problem(cp.Minimize(objective)).solve("CLARABEL")


@pytest.mark.parametrize("loss", COSTS)
@pytest.mark.parametrize(("p", "q"), [(0, 1), (0.5, 0.5), (0, 0.5)])
def test_every_route_reaches_the_optimum(loss, p, q):
    model = model_for(loss, p, q, C=0.1)
    optimum, result = optimum_of(model, COSTS[loss]), ms.Newton().run(model)
    assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=2e-5))
    assert model.gap(result.solution) <= 1e-5
    assert (result.solution.sigma == 0).any() == (p + q == 1)
    assert ms.Wrapper().run(model).objective == pytest.approx(optimum, rel=1e-3)
    program = ms.mixed_norm_svm(model)
    assert program.problem.solve("CLARABEL") == pytest.approx(optimum, rel=1e-5)
    assert program.certify(program.decode()).bound == pytest.approx(optimum, rel=1e-3)
    assert program.residuals(result.solution).dual < 1e-9


@pytest.mark.parametrize("loss", COSTS)
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_every_backend_solves_the_reweighted_problem(loss, form):
    svm = ms.weighted_svm(model_for(loss), np.arange(12) / 10, form=form)
    optimum = svm.problem.solve("CLARABEL")
    for solver in [*CONE_SOLVERS, *([] if loss == "logistic" else ["libsvm"])]:
        report = ms.backends.solve(svm, solver).report
        assert (report.value, report.bound) == pytest.approx((optimum, optimum), rel=1e-3), solver
    assert ("ξ ≥ 0" in svm.formulation().text) == (loss == "epsilon" and form == "primal")


@pytest.mark.parametrize("loss", ["squared", "epsilon"])
@pytest.mark.parametrize("solver", [*CONE_SOLVERS, "libsvm"])
def test_regression_matches_the_one_shot_program_on_every_backend(loss, solver):
    model = model_for(loss)
    optimum = ms.mixed_norm_svm(model).problem.solve("CLARABEL")
    result = ms.Wrapper(solver=solver, tol=1e-4, warn=False).run(model)
    assert result.objective == pytest.approx(optimum, rel=1e-4)


def test_the_plain_sum_under_the_logistic_loss_is_logistic_regression():
    model = model_for("logistic", 0, 0)
    X, y = random_table()
    rival = LogisticRegression(C=model.C, tol=1e-10).fit(X, y, sample_weight=WEIGHTS)
    scores = model.scores(ms.Newton(tol=1e-10).run(model).solution)
    assert_allclose(scores, rival.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("loss", COSTS)
@pytest.mark.parametrize("C", [1e-3, 1e3])
@pytest.mark.parametrize(("p", "q"), [(0, 1), (0, 0.9), (1, 1)])
def test_J_never_rises_over_a_wide_range_of_C(loss, C, p, q):
    model = model_for(loss, p, q, C)
    result = ms.Newton().run(model)
    assert result.converged
    assert np.all(np.diff(objectives(result)) <= 0)
    assert result.objective == pytest.approx(model.objective(result.solution))


@pytest.mark.parametrize("loss", COSTS)
def test_kernels_made_on_demand_give_the_same_optimum(loss):
    kernels = [(Gaussian(0.5), [j]) for j in range(12)]
    stored, budgeted = (
        model_for(
            loss, stack=lambda X, gb=gb: ms.KernelStack.from_kernels(X, kernels, memory_gb=gb)
        )
        for gb in (None, 1e-4)
    )
    assert budgeted.kernels.on_demand
    expected = ms.Newton().run(stored).objective
    assert ms.Newton().run(budgeted).objective == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("loss", ["hinge", *COSTS])
def test_sparse_columns_give_the_dense_optimum(loss):
    model = model_for(loss, stack=lambda X: ms.KernelStack.linear(sparse.csr_array(X)))
    expected = ms.Newton().run(model_for(loss)).objective
    assert ms.Newton().run(model).objective == pytest.approx(expected, rel=2e-5)
    assert ms.mixed_norm_svm(model).problem.solve("CLARABEL") == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("loss", ["hinge", *COSTS])
@pytest.mark.parametrize(("C", "size"), [(1e-3, 1), (1, 1), (1e3, 1), (1e-40, 1e20), (1e40, 1e-20)])
def test_steps_in_single_precision_still_close_the_gap(loss, C, size):
    X, y = random_table(n_samples=200, n_columns=150)
    model = ms.CKL(ms.KernelStack.linear(X * size), y, C=C, loss=loss)
    assert model.gap(ms.Newton().run(model).solution) <= 1e-5


def test_a_loss_of_ones_own_goes_to_a_general_solver():
    model = model_for(SquaredHinge())
    optimum = optimum_of(model, lambda y, f: cp.square(cp.pos(1 - cp.multiply(y, f))))
    for loop in ms.Newton(tol=1e-4), ms.Wrapper():
        result = loop.run(model)
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-3))
        assert result.history[-1].report.solver == "clarabel"
    assert ms.Newton().run(model_for(SquaredHinge(), 1, 1)).converged
    with pytest.raises(InputError, match="general solver"):
        ms.Wrapper(solver="native").run(model)


def test_solvers_that_cannot_take_the_logistic_loss_say_so():
    for solver in "libsvm", "osqp":
        with pytest.raises(InputError, match="clarabel"):
            ms.Wrapper(solver=solver).run(model_for("logistic"))


@pytest.mark.parametrize("loop", [ms.Newton, ms.Wrapper])
def test_targets_within_epsilon_of_a_constant_cost_nothing(loop):
    X, y = random_table()
    result = loop().run(ms.CKL(ms.KernelStack.linear(X), y / 100, loss="epsilon"))
    assert (result.status, result.objective) == ("optimal", 0)


def test_the_wrapper_does_not_call_an_open_gap_converged():
    with pytest.warns(ConvergenceWarning, match="gap"):
        result = ms.Wrapper(solver=ms.backends.LibSVM(tol=1e-4), tol=1e-9).run(linear_model(0, 1))
    assert result.status == "stalled"


@pytest.mark.parametrize("loop", [ms.Newton, ms.Wrapper])
@pytest.mark.parametrize("huge", [1e8, 1e12])
def test_one_huge_cell_gives_the_right_fit_or_says_that_it_failed(loop, huge):
    X, y = random_table()
    for p, q in (0, 1), (1, 1):
        hierarchy = ms.Hierarchy(np.arange(12) // 3, p=p, q=q)
        reachable = loop().run(
            ms.CKL(ms.KernelStack.linear(X * (np.arange(12) != 7)), y, hierarchy)
        )
        spoilt = X.copy()
        spoilt[3, 7] = huge
        model = ms.CKL(ms.KernelStack.linear(spoilt), y, hierarchy)
        result = loop(warn=False, max_iter=15).run(model)
        assert not result.converged or model.objective(result.solution) < 1.1 * reachable.objective


def test_libsvm_in_threads_leaves_the_warning_filters_alone():
    model, before = linear_model(0, 1), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ms.Wrapper(solver="libsvm", max_iter=5, warn=False).run, [model] * 40))
    assert warnings.filters == before
