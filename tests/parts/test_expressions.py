"""Losses and poolings that are one cvxpy expression."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.expressions import values_and_slopes
from mil_socp.models.losses import as_loss
from tests.parts_support import simulated

BAGS, Y, TARGETS, WEIGHTS = simulated()
W = np.array([0.8, 0.5, -0.2, 0.1])
TIGHT = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-10)


def top(z):
    k = min(2.5, z.size)
    return cp.sum_largest(z, k) / k


def soft(z):
    return 0.5 * (cp.log_sum_exp(z / 0.5) - np.log(z.size))


def quantile(r):
    return cp.maximum(0.9 * r, -0.1 * r)


TWINS = {
    "hinge": ("ellipsoid", "hinge", "ellipsoid", lambda m: cp.pos(1 - m)),
    "logistic": ("max", "logistic", "max", lambda m: cp.logistic(-m)),
    "squared": ("ellipsoid", "squared", "ellipsoid", lambda r: cp.square(r) / 2),
    "epsilon": ("max", "epsilon", "max", lambda r: cp.pos(cp.abs(r) - 0.1)),
    "top-k": (ms.TopK(2.5), "hinge", top, "hinge"),
    "soft-max": (ms.SoftMax(0.5), "hinge", soft, "hinge"),
}


def twins(name):
    y, parts = TARGETS if name in ("squared", "epsilon") else Y, TWINS[name]
    return [
        ms.EMIL(ms.PooledBags(BAGS, pooling), y, weights=WEIGHTS, loss=loss)
        for pooling, loss in (parts[:2], parts[2:])
    ]


@pytest.mark.parametrize("name", TWINS)
def test_an_expression_gives_the_step_of_the_built_in_part(name):
    steps = [ms.emil_socp(model, W, step="tight", form="quadratic") for model in twins(name)]
    built_in = ms.backends.solve(steps[0], ms.backends.Native(tol=1e-10))
    written = ms.backends.solve(steps[1], ms.backends.Clarabel(**TIGHT))
    assert written.report.value == pytest.approx(built_in.report.value, rel=1e-6)
    assert written.report.bound == pytest.approx(built_in.report.value, rel=1e-5)
    np.testing.assert_allclose(written.solution.w, built_in.solution.w, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("loop", [ms.CCCP(), ms.LBFGS()])
def test_both_loops_end_where_the_built_in_part_does(name, loop):
    built_in, written = twins(name)
    start = ms.CCCP().initial(built_in)
    result = loop.run(written, start)
    assert result.status == "converged"
    assert result.objective == pytest.approx(loop.run(built_in, start).objective, rel=2e-3)
    assert result.objective == pytest.approx(
        built_in.objective(result.solution.w, result.solution.b)
    )


@pytest.mark.parametrize(("loop", "error"), [(ms.CCCP(), 1e-6), (ms.LBFGS(), 1e-3)])
def test_the_quantile_loss_on_bags_of_one_matches_plain_cvxpy(loop, error):
    X, w, b = np.array([bag[0] for bag in BAGS]), cp.Variable(4), cp.Variable()
    total = WEIGHTS @ (quantile(TARGETS - X @ w - b) + 3) + cp.sum_squares(w) / 2
    optimum = cp.Problem(cp.Minimize(total)).solve("CLARABEL")
    points = ms.Ellipsoids.from_bags(X[:, None])
    model = ms.EMIL(points, TARGETS, weights=WEIGHTS, loss=lambda r: quantile(r) + 3)
    assert loop.run(model).objective == pytest.approx(optimum, rel=error)


@pytest.mark.parametrize("regression", [False, True])
def test_the_smoothed_slope_is_that_of_the_smoothed_value(regression):
    loss = as_loss(quantile if regression else lambda m: cp.pos(1 - m), regression=regression)
    excess = np.random.default_rng(0).normal(size=200)
    (above, _), (below, _) = (loss.smoothed(excess + step, 0.3) for step in (1e-7, -1e-7))
    values, slopes = loss.smoothed(excess, 0.3)
    np.testing.assert_allclose(slopes, (above - below) / 2e-7, atol=1e-6)
    np.testing.assert_allclose(values, loss.value(excess), atol=0.1)


@pytest.mark.parametrize(
    "function",
    [
        top,
        soft,
        lambda z: (cp.max(z) + cp.mean(z)) / 2,
        lambda z: cp.mean(z) + 2 * cp.std(z) + cp.var(z),
        lambda z: cp.norm(cp.pos(z), 3) + cp.norm1(z - 1),
        lambda z: cp.sum(cp.huber(z) + cp.exp(z) + cp.multiply(np.arange(5), cp.square(z))),
        lambda z: cp.maximum(cp.max(z) - 1, cp.mean(z)),
        lambda z: cp.ptp(z) + z[0],
        lambda z: np.arange(5) @ cp.logistic(z),
    ],
)
def test_values_and_slopes_of_many_bags_are_cvxpys_own(function):
    z, rows = cp.Variable(5), np.random.default_rng(0).normal(size=(6, 5))
    expression = function(z)
    values, slopes = values_and_slopes(expression, rows)
    for z.value, value, slope in zip(rows, values, slopes, strict=True):
        assert value == pytest.approx(expression.value)
        np.testing.assert_allclose(slope, expression.grad[z].toarray().ravel(), atol=1e-7)


def test_equal_arguments_of_a_maximum_share_one_slope():
    pooled = ms.PooledBags([[[2.0]]], lambda z: cp.maximum(cp.max(z), cp.mean(z), cp.sum(z)))
    assert pooled.witnesses([1.0]) == [[2.0]]


def test_a_pooling_pickles_where_its_function_does():
    pooled = ms.PooledBags(BAGS, top)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(pooled)).scores(W, 0), pooled.scores(W, 0)
    )


@pytest.mark.parametrize(
    ("function", "regression", "message"),
    [
        (lambda m: cp.minimum(cp.pos(1 - m), 2), False, "not convex"),
        (lambda m: cp.sum(cp.pos(1 - m)), False, r"one value for each entry.*shape \(\)"),
        (lambda m: cp.cumsum(cp.pos(1 - m)), False, "entry by entry"),
        (lambda m: cp.square(1 - m), False, "rises with the margin"),
        (lambda m: -m, False, "falls without limit"),
        (lambda m: -cp.log(m), False, "must be finite"),
        (lambda m: np.maximum(0, 1 - m), False, "raised.*not NumPy's"),
        (lambda y, f: cp.abs(y - f), True, "raised TypeError"),
        (lambda r: cp.abs(r - 1), True, "least where that is zero"),
        (lambda r: cp.abs(r - cp.Variable()), True, "no other cvxpy variable"),
    ],
)
def test_a_bad_loss_is_refused_with_its_cause(function, regression, message):
    with pytest.raises(InputError, match=message):
        as_loss(function, regression=regression)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (cp.min, "not convex"),
        (cp.pos, r"a single value.*shape \(5,\)"),
        (lambda z: 1.0, "not a float"),
        (lambda z: cp.max(z[2:]), r"raised.*shape \([12],\)"),
    ],
)
def test_a_bad_pooling_is_refused_with_its_cause(function, message):
    with pytest.raises(InputError, match=message):
        ms.PooledBags(BAGS, function).scores(W, 0)
