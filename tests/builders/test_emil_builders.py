import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import random_bags, random_model

W = np.array([1.0, 0.5, -0.2, 0.1])


@given(seed=st.integers(0, 999))
def test_both_steps_bound_the_objective_and_touch_it(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    paper, tight = (ms.emil_socp(model, W, step=step).hinges for step in ("paper", "tight"))
    w, b = rng.normal(size=4), rng.normal()
    assert model.objective(w, b) - 1e-9 <= tight.value(w, b) <= paper.value(w, b) + 1e-9
    assert paper.value(W, b) == pytest.approx(model.objective(W, b))
    assert tight.value(W, b) == pytest.approx(model.objective(W, b))


@pytest.mark.parametrize("form", ["epigraph", "quadratic"])
def test_the_paper_step_is_equation_21_less_its_offset(form):
    bags, y = random_bags(sizes=(2, 7))
    weights = np.linspace(0.5, 2, len(y))
    model = ms.EMIL(ms.Ellipsoids.from_bags(bags), y, lam=0.7, weights=weights)
    w, b = cp.Variable(4), cp.Variable()
    bound = 0.35 * cp.sum_squares(w)
    for bag, label, weight in zip(bags, y, weights, strict=True):
        centre, covariance = bag.mean(axis=0), np.cov(bag.T)
        score = cp.norm((bag - centre) @ w) / np.sqrt(len(bag) - 1) + centre @ w + b
        bound += weight * cp.pos(score - label)
        if label > 0:
            witness = centre + covariance @ W / np.sqrt(W @ covariance @ W)
            bound -= weight * (witness @ w + b - 1)
    expected = cp.Problem(cp.Minimize(bound)).solve(cp.CLARABEL)

    socp = ms.emil_socp(model, W, form=form)
    assert socp.offset == pytest.approx(weights[y > 0].sum())
    assert socp.problem.solve(cp.CLARABEL) + socp.offset == pytest.approx(expected, rel=1e-6)
    assert socp.certify(socp.decode()).bound == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(socp.problem.var_dict["w"].value, w.value, atol=1e-3)


def test_equation_22_is_a_plain_problem_with_named_variables():
    socp = ms.emil_socp(random_model(), W)
    assert type(socp.problem) is cp.Problem
    assert not socp.problem.parameters()
    assert set(socp.problem.var_dict) == {"w", "b", "xi", "theta"}
    with pytest.raises(InputError, match="not solved"):
        socp.decode()
    value = socp.problem.solve(cp.CLARABEL)
    assert pickle.loads(pickle.dumps(socp)).problem.solve(cp.CLARABEL) == pytest.approx(value)


def test_equation_18_is_the_svm_on_the_centres():
    model = random_model(lam=2.0)
    reference = SVC(kernel="linear", C=0.5, tol=1e-9).fit(model.score.centres, model.y)
    solution = ms.backends.solve(ms.centre_svm(model)).solution
    np.testing.assert_allclose(solution.w, reference.coef_[0], atol=1e-5)


def test_the_robust_svm_is_equation_17():
    bags, y = random_bags(sizes=(2, 7), shift=9.0)
    w, b, xi = cp.Variable(4), cp.Variable(), cp.Variable(len(y), nonneg=True)
    margins = [
        label * (bag.mean(axis=0) @ w + b)
        >= 1 - xi[i] + 0.3 * cp.norm((bag - bag.mean(axis=0)) @ w) / np.sqrt(len(bag) - 1)
        for i, (bag, label) in enumerate(zip(bags, y, strict=True))
    ]
    expected = cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + 4 * cp.sum(xi)), margins)
    problem = ms.robust_svm(ms.EMIL(ms.Ellipsoids.from_bags(bags, kappa=0.3), y, lam=0.25)).problem
    assert 4 * problem.solve(cp.CLARABEL) == pytest.approx(expected.solve(cp.CLARABEL), rel=1e-6)


@given(seed=st.integers(0, 999), step=st.sampled_from(["paper", "tight"]))
def test_any_multipliers_give_a_true_lower_bound(seed, step):
    rng = np.random.default_rng(seed)
    socp = ms.emil_socp(random_model(seed), W, step=step)
    best, hinges = ms.backends.solve(socp), socp.hinges
    noise = 10.0 ** rng.integers(-4, 2)
    a, u = hinges.feasible_duals(
        best.solution.a + noise * rng.normal(size=best.solution.a.shape),
        best.solution.u + noise * rng.normal(size=best.solution.u.shape),
    )
    assert hinges.linear_bias + hinges.signs @ a == pytest.approx(0, abs=1e-10)
    assert np.all((hinges.factors.norms(u) <= a + 1e-12) & (a <= hinges.weights + 1e-12))
    assert hinges.dual_value(a, u) <= best.report.value + 1e-9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"step": "tite"}, "Did you mean 'tight'"), ({"form": "x"}, "form"), ({"w": [1]}, "shape")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        ms.emil_socp(random_model(), **{"w": W} | arguments)
