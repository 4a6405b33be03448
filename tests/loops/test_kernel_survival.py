"""Cox's loss and covariates for kernels, against formulations that share no code with them."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import Gaussian
from tests.kernel_support import random_table
from tests.support import objectives

X, LABELS = random_table()
Z = np.column_stack([50 + 10 * X[:, 1] + 10 * random_table(3)[0][:, 0], np.arange(60) % 2])
WEIGHTS = np.arange(60) % 3 / 2


def survival(X, seed=0):
    """Simulated rows of an event and a time, with ties."""
    rng = np.random.default_rng(seed)
    times = np.round(rng.exponential(np.exp(X[:, 1] - X[:, 0] - X[:, 4])), 1)
    return np.column_stack([rng.random(len(X)) < 0.7, times])


def cox_cost(y, f, weights):
    at_risk = [(y[:, 1] >= time) & (weights > 0) for time in y[:, 1]]
    return sum(
        weights[i] * (cp.log_sum_exp(f[at_risk[i]] + np.log(weights[at_risk[i]])) - f[i])
        for i in np.flatnonzero(y[:, 0] * weights)
    )


NUMBERS = X[:, 0] - X[:, 1] + 0.05 * Z[:, 0] + 0.3 * random_table(4)[0][:, 0]
CASES = {
    "hinge": (LABELS, lambda y, f, weights: weights @ cp.pos(1 - cp.multiply(y, f))),
    "logistic": (LABELS, lambda y, f, weights: weights @ cp.logistic(-cp.multiply(y, f))),
    "squared": (NUMBERS, lambda y, f, weights: weights @ cp.square(y - f) / 2),
    "epsilon": (NUMBERS, lambda y, f, weights: weights @ cp.pos(cp.abs(y - f) - 0.1)),
    "cox": (survival(X), cox_cost),
}


def model_for(loss, p=1, q=0, C=0.3, stack=None, covariates=Z):
    tree, stack = ms.Hierarchy(np.arange(12) // 3, p=p, q=q), stack or ms.KernelStack.linear(X)
    y = CASES[loss][0]
    return ms.CKL(stack, y, tree, C=C, weights=WEIGHTS, loss=loss, covariates=covariates)


@pytest.mark.parametrize("loss", CASES)
def test_covariates_match_the_same_problem_in_cvxpy(loss):
    model, (y, cost), w, gamma = model_for(loss), CASES[loss], cp.Variable(12), cp.Variable(2)
    scores = X @ w + Z @ gamma + (0 if loss == "cox" else cp.Variable())
    norm = sum(cp.norm(w[at : at + 3]) for at in range(0, 12, 3))
    problem = cp.Problem(cp.Minimize(cp.square(norm) / 2 + 0.3 * cost(y, scores, WEIGHTS)))
    optimum = problem.solve("CLARABEL")
    for loop in ms.Newton(tol=1e-8), ms.Newton(solver="clarabel"), ms.Wrapper(tol=1e-5):
        result = loop.run(model)
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=2e-5))
        assert_allclose(
            result.solution.covariate_coef, gamma.value, rtol=1e-4 if loop.tol < 1e-6 else 1e-2
        )
    assert ms.mixed_norm_svm(model).problem.solve("CLARABEL") == pytest.approx(optimum, rel=1e-5)
    assert "z_i·γ" in ms.weighted_svm(model).formulation().text


@pytest.mark.parametrize("loss", ["hinge", "squared", "epsilon"])
def test_the_dual_form_reads_the_covariates_from_its_duals(loss):
    dual = ms.weighted_svm(model_for(loss), form="dual")
    general, native = (ms.backends.solve(dual, solver) for solver in ("clarabel", "native"))
    assert general.report.value == pytest.approx(native.report.value, rel=1e-4)


@pytest.mark.parametrize("loss", CASES)
def test_multipliers_that_ignore_the_covariates_give_no_false_bound(loss):
    model, plain = model_for(loss), ms.Newton().run(model_for(loss, covariates=None)).solution
    start = model.completed(plain.sigma, plain.alpha, np.zeros(2))
    assert model.evaluate(start).bound <= ms.Newton().run(model, start).objective


def test_one_linear_kernel_is_ridge_cox_with_breslows_ties():
    y = survival(X)

    def objective(w):
        f = X @ w
        terms = (logsumexp(f[y[:, 1] >= y[i, 1]]) - f[i] for i in np.flatnonzero(y[:, 0]))
        return w @ w / 2 + 0.5 * sum(terms)

    expected = minimize(objective, np.zeros(12), tol=1e-10)
    model = ms.CKL(ms.KernelStack.from_grams([X @ X.T]), y, C=0.5, loss="cox")
    result = ms.Newton().run(model)
    assert result.objective == pytest.approx(expected.fun, rel=1e-8)
    assert_allclose(result.solution.alpha @ X, expected.x, atol=1e-4)
    report = ms.backends.solve(ms.weighted_svm(model), "clarabel").report
    assert (report.value, report.bound) == pytest.approx((expected.fun,) * 2, rel=1e-5)


@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("p", "q"), [(0, 1), (0.5, 0.5), (0, 0.9), (0, 0), (1, 1)])
@pytest.mark.parametrize("grams", [False, True])
def test_cox_converges_over_a_wide_range_of_C(grams, p, q, C):
    kernels = [(Gaussian(0.5), [j]) for j in range(12)]
    model = model_for("cox", p, q, C, ms.KernelStack.from_kernels(X, kernels) if grams else None)
    result = ms.Newton().run(model)
    assert result.converged
    assert (result.gap or 0) <= 1e-5
    assert np.all(np.diff(objectives(result)) <= 0)
    assert result.objective == pytest.approx(model.objective(result.solution))


@pytest.mark.parametrize("loss", ["hinge", "cox"])
def test_sparse_columns_kernels_on_demand_and_starts_change_nothing(loss):
    kernels = [(Gaussian(0.5), [j]) for j in range(12)]
    for stacks in (
        [ms.KernelStack.linear(table) for table in (X, sparse.csr_array(X))],
        [ms.KernelStack.from_kernels(X, kernels, memory_gb=gb) for gb in (None, 1e-4)],
    ):
        start = ms.Newton().run(model_for(loss, C=3, stack=stacks[1])).solution
        plain, other = (model_for(loss, stack=stack) for stack in stacks)
        expected = pytest.approx(ms.Newton().run(plain).objective, rel=1e-4)
        assert ms.Newton().run(other).objective == expected
        assert ms.Newton().run(other, start).objective == expected


@pytest.mark.parametrize(
    "y", [[[1, 2]] * 60, [[1, 1], *[[0, 2]] * 59], [[1, 3], *[[0, 2]] * 59], [[0, 2], [1, 1]] * 30]
)
def test_one_time_of_events_is_no_trouble(y):
    for loop in ms.Newton(), ms.Wrapper():
        assert loop.run(ms.CKL(ms.KernelStack.linear(X), y, loss="cox")).status == "optimal"


def test_cox_on_many_samples_makes_no_square_matrix():
    table = np.random.default_rng(0).normal(size=(10_000, 20))
    y = survival(table) + [0, 1e-3] * np.random.default_rng(1).random((10_000, 1))
    model = ms.CKL(ms.KernelStack.linear(table), y, C=0.001, loss="cox")
    tracemalloc.start()
    result = ms.Newton().run(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.status == "optimal"
    assert np.flatnonzero(result.solution.sigma).tolist() == [0, 1, 4]
    assert peak < 20 * table.nbytes


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="libsvm cannot take covariates"):
        ms.Wrapper(solver="libsvm").run(model_for("hinge"))
    with pytest.raises(InputError, match="libsvm cannot"):
        ms.Wrapper(solver="libsvm").run(model_for("cox", covariates=None))
    with pytest.raises(InputError, match="form='primal'"):
        ms.weighted_svm(model_for("cox"), form="dual")
    for covariates in Z[1:], np.where(Z == 0, np.nan, Z):
        with pytest.raises(InputError, match="finite numbers"):
            model_for("hinge", covariates=covariates)
