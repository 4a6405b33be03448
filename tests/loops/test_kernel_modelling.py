"""Constraints on σ, weights on groups, and losses written in cvxpy, against direct programs."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.kernel_support import CONVEX, linear_model, random_table
from tests.support import CONE_SOLVERS, objectives

X, Y = random_table(n_columns=6)
STACK, NUMBERS = ms.KernelStack.linear(X), 5 + X[:, 0] - X[:, 1] + random_table(2)[0][:, 0]
UNEVEN = {"a": [0], "b": [1, 2], "c": [2, 3, 4, 5]}


def hinges(scores):
    return 0.3 * cp.sum(cp.pos(1 - cp.multiply(Y, scores + cp.Variable())))


def joint_optimum(constraints, simplex):
    w, sigma = cp.Variable(6), cp.Variable(6, nonneg=True)
    penalty = sum(cp.quad_over_lin(w[m], sigma[m]) for m in range(6)) / 2
    limits = [simplex(sigma) <= 1, *constraints(sigma)]
    problem = cp.Problem(cp.Minimize(penalty + hinges(X @ w)), limits)
    problem.solve("CLARABEL")
    return problem.solution.opt_val


def floor_and_cap(sigma):
    return [sigma[5] >= 0.2, sigma[0] <= 0.1]


@pytest.mark.parametrize("solver", ["auto", *(name for name in CONE_SOLVERS if name != "native")])
def test_mkl_under_constraints_reaches_the_joint_optimum(solver):
    model = ms.CKL(STACK, Y, C=0.3, constraints=floor_and_cap)
    result, optimum = ms.Wrapper(solver=solver).run(model), joint_optimum(floor_and_cap, cp.sum)
    assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-4))
    assert result.objective * (1 - result.gap) <= optimum * (1 + 1e-6)
    assert result.objective > 1.01 * ms.Newton().run(ms.CKL(STACK, Y, C=0.3)).objective
    assert_allclose(result.solution.sigma[[5, 0]], [0.2, 0.1], atol=1e-4)
    assert np.all(np.diff(objectives(result)) <= 0)


@pytest.mark.parametrize(
    ("p", "q", "simplex"),
    [
        (0, 0.5, cp.norm),
        (0.5, 0.5, lambda sigma: cp.norm(sigma[:3]) + cp.norm(sigma[3:])),
        (1, 0, lambda sigma: cp.max(sigma[:3]) + cp.max(sigma[3:])),
    ],
)
def test_groups_ties_and_forced_zeros_from_a_start_that_breaks_them(p, q, simplex):
    def limits(sigma):
        return [sigma[0] == 0, sigma[1] == sigma[5]]

    tree = ms.Hierarchy(np.arange(6) // 3, p=p, q=q)
    start = ms.Newton().run(ms.CKL(STACK, Y, tree)).solution
    result = ms.Wrapper(tol=1e-4).run(ms.CKL(STACK, Y, tree, C=0.3, constraints=limits), start)
    assert result.objective == pytest.approx(joint_optimum(limits, simplex), rel=1e-4)


@pytest.mark.parametrize(("p", "q"), [*CONVEX, (0.2, 0.3)])
def test_the_sigma_step_with_no_constraints_is_the_closed_form(p, q):
    tree, norms = ms.Hierarchy(UNEVEN, p=p, q=q, group_weights="size"), np.arange(1.0, 8)
    step, optimum = ms.sigma_step(ms.CKL(STACK, Y, tree), norms), tree.norm(norms) ** 2 / 2
    assert step.problem.solve("CLARABEL") == pytest.approx(optimum, rel=1e-6)
    assert_allclose(
        step.problem.var_dict["sigma"].value, tree.sum_by_kernel(tree.sigma(norms)), 2e-3
    )
    report = ms.backends.solve(step).report
    assert (report.solver, report.status) == ("clarabel", "optimal")
    assert (report.value, report.bound) == pytest.approx((optimum, optimum), rel=1e-6)
    assert step.title in str(step.summary())
    assert step.residuals().gap < 1e-6
    assert "simplex" in step.formulation().text


def test_bad_constraints_are_refused_before_any_work():
    for limits, message in [
        (lambda sigma: [sigma >= 0.2], "No σ on the hierarchical simplex"),
        (lambda sigma: [sigma[0] <= -1], "No σ on the hierarchical simplex"),
        (lambda sigma: [cp.square(sigma[0]) >= 0.2], "not convex"),
        (lambda w, b: [w >= 0], "sigma of shape"),
        ([], "must be a function"),
    ]:
        with pytest.raises(InputError, match=message):
            ms.CKL(STACK, Y, constraints=limits)
    with pytest.raises(InputError, match="convex model"):
        ms.CKL(STACK, Y, ms.Hierarchy(UNEVEN, p=1, q=1), constraints=floor_and_cap)
    model = ms.CKL(STACK, Y, constraints=floor_and_cap)
    with pytest.raises(InputError, match="use Wrapper"):
        ms.Newton().run(model)
    for solver in "native", "libsvm", "osqp":
        with pytest.raises(InputError, match="solver='auto'"):
            ms.Wrapper(solver=solver).run(model)


def test_weights_on_groups_match_cvxpy_for_kernels_and_for_bags():
    tree = ms.Hierarchy(UNEVEN, p=1, q=0, group_weights={"a": 3, "c": 0.5})
    parts = [cp.Variable(len(columns)) for columns in UNEVEN.values()]
    scores = sum(X[:, columns] @ w for columns, w in zip(UNEVEN.values(), parts, strict=True))
    norm = 3 * cp.norm(parts[0]) + cp.norm(parts[1]) + 0.5 * cp.norm(parts[2])
    optimum = cp.Problem(cp.Minimize(cp.square(norm) / 2 + hinges(scores))).solve("CLARABEL")
    model = ms.CKL(STACK, Y, tree, C=0.3)
    for loop in ms.Newton(), ms.Newton(solver="clarabel"), ms.Wrapper(tol=1e-4):
        assert model.objective(loop.run(model).solution) == pytest.approx(optimum, rel=1e-4)
    bags = ms.CompositeEMIL(ms.Ellipsoids.from_bags(X[:, None]), Y, tree, lam=1 / 0.3)
    plane = ms.CompositeCCCP().run(bags).solution
    assert 0.3 * bags.objective(plane.w, plane.b, plane.split) == pytest.approx(optimum, rel=1e-4)


def test_weights_on_groups_that_are_not_convex_are_a_scaling_of_the_columns():
    groups = np.arange(6) // 2
    tree = ms.Hierarchy(groups, p=1, q=1, group_weights={0: 2})
    halved = ms.KernelStack.linear(X / np.where(groups == 0, 2, 1))
    expected = ms.Newton().run(ms.CKL(halved, Y, ms.Hierarchy(groups, p=1, q=1))).objective
    assert ms.Newton().run(ms.CKL(STACK, Y, tree)).objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "function"),
    [("hinge", lambda m: cp.pos(1 - m)), ("logistic", lambda m: cp.logistic(-m))],
)
def test_a_built_in_loss_as_an_expression_has_the_same_optimum_and_bound(name, function):
    built_in, written = (ms.CKL(STACK, Y, C=0.3, loss=loss) for loss in (name, function))
    best = ms.Newton(tol=1e-8).run(built_in)
    assert written.evaluate(best.solution).bound == pytest.approx(best.objective, rel=1e-6)
    result = ms.Newton().run(written)
    assert (result.status, result.objective) == ("optimal", pytest.approx(best.objective, rel=1e-5))


@pytest.mark.parametrize("loss", [cp.huber, lambda r: cp.maximum(0.9 * r, -0.1 * r) + 1])
def test_a_loss_of_the_residuals_matches_a_direct_program(loss):
    w, weights = cp.Variable(6), np.arange(60) % 3
    cost = weights @ loss(NUMBERS - X @ w - cp.Variable())
    optimum = cp.Problem(cp.Minimize(cp.square(cp.norm1(w)) / 2 + cost)).solve("CLARABEL")
    for loop in ms.Newton(), ms.Wrapper():
        result = loop.run(ms.CKL(STACK, NUMBERS, weights=weights, loss=loss))
        assert (result.status, result.objective) == (
            "optimal",
            pytest.approx(optimum, rel=loop.tol),
        )
        assert result.objective * (1 - result.gap) <= optimum * (1 + 1e-6)


@pytest.mark.parametrize("solver", [*CONE_SOLVERS, "libsvm", "osqp"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_squared_loss_follows_the_units_of_y_on_every_backend(unit, solver):
    tree, loop = linear_model(0, 0.5, n_columns=6).hierarchy, ms.Wrapper(solver=solver, tol=1e-5)
    plain, other = (ms.CKL(STACK, y, tree, loss="squared") for y in (NUMBERS, unit * NUMBERS))
    expected = plain.scores(ms.Newton().run(plain).solution)
    assert_allclose(other.scores(loop.run(other).solution) / unit, expected, atol=1e-2)
