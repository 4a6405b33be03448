"""Bounds and the 1-norm: exact zeros by L-BFGS-B, and the optimum that cvxpy finds."""

from itertools import cycle

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.penalties import L1, Bounds, Penalties
from tests.parts_support import POOLINGS
from tests.support import random_bags, real_bags, sparse_bags

BAGS, Y = random_bags(n_bags=40, n_features=8)
MEANS = np.array([bag.mean(axis=0) for bag in BAGS])
LOW = np.array([0.9, -np.inf, 0, 0, -0.1, -np.inf, 0, -1])
HIGH = np.array([2, 0.2, 0, np.inf, 0.1, 0, 1, -0.3])
SETTINGS = {
    "not negative": {"bounds": (0, None)},
    "arrays": {"bounds": (LOW, HIGH)},
    "l1": {"l1": 3.0},
    "lasso": {"l1": 3.0, "lam": 0},
    "both": {"l1": 3.0, "bounds": (LOW, HIGH)},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_convex_model_matches_plain_cvxpy_with_exact_zeros(name, form):
    settings, w, b = SETTINGS[name], cp.Variable(8), cp.Variable()
    model = ms.EMIL(ms.PooledBags(list(map(form, BAGS)), "mean"), Y, loss="logistic", **settings)
    total = cp.sum(cp.logistic(-cp.multiply(Y, MEANS @ w + b))) + model.lam / 2 * cp.sum_squares(w)
    total += settings.get("l1", 0) * cp.norm1(w)
    low, high = np.clip(model.penalty.bounds or [[-9], [9]], -9, 9)
    optimum = cp.Problem(cp.Minimize(total), [w >= low, w <= high]).solve("CLARABEL")
    descended, stepped = ms.LBFGS().run(model), ms.CCCP().run(model)
    assert descended.objective == pytest.approx(optimum, rel=1e-6)
    assert (stepped.status, stepped.objective) == ("optimal", pytest.approx(optimum, rel=1e-6))
    assert (descended.solution.w == 0).any()
    np.testing.assert_array_equal(descended.solution.w == 0, np.abs(w.value) < 1e-5)


@pytest.mark.parametrize(
    ("pooling", "name"), list(zip(POOLINGS, cycle(["both", "lasso", "not negative"])))
)
def test_descent_ends_as_low_as_cccp_and_never_leaves_the_bounds(pooling, name):
    model = ms.EMIL(bag_score(BAGS, POOLINGS[pooling][0]), Y, **SETTINGS[name])
    descended, stepped = ms.LBFGS(restarts=1, random_state=0).run(model), ms.CCCP().run(model)
    assert descended.objective <= 1.01 * stepped.objective
    for entry in (*descended.history, *stepped.history):
        np.testing.assert_array_equal(model.penalty.clip(entry.solution.w), entry.solution.w)
    assert all(entry.report is None for entry in descended.history)


def test_columns_that_were_screened_out_return_when_they_should():
    bags, y = sparse_bags(n_bags=120, n_features=900, words=12)
    model = ms.EMIL(ms.PooledBags(bags, "mean"), y, lam=0.01, l1=0.03, loss="logistic")
    found = ms.LBFGS(deltas=[1], tol=1e-10).run(model).solution
    slopes, zero = model.smoothed(found.w, found.b, 1).w, found.w == 0
    assert 0 < zero.mean() < 1
    assert np.abs(slopes[zero]).max() <= 0.03 + 1e-5
    np.testing.assert_allclose(slopes[~zero], -0.03 * np.sign(found.w[~zero]), atol=1e-4)


@pytest.mark.parametrize("loop", [ms.LBFGS(), ms.CCCP()])
def test_an_l1_that_zeroes_the_fit_of_the_centres_does_not_end_the_fit(loop):
    X, y = np.random.default_rng(0).normal(size=(60, 20, 8)), np.resize([1, -1], 60)
    X[y > 0, 0, 0] += 7
    model = ms.EMIL(ms.Ellipsoids.from_bags(X), y, l1=20.0)
    assert not ms.LBFGS().initial(model).w.any()
    assert loop.run(model).objective <= 1.01 * loop.run(model, (np.eye(8)[0], -2.0)).objective < 55


@pytest.mark.parametrize("kind", [ms.EMILClassifier, ms.MISVMClassifier, ms.RobustSVMClassifier])
def test_a_general_solvers_zeros_are_exact_too(kind):
    w = kind(solver="clarabel", bounds=(0, None), l1=1.0).fit(BAGS, Y).coef_[0]
    assert w.min() == 0 and (w[w > 0] > 1e-5).all()


def test_corners_leave_no_haze_of_tiny_weights(data_dir):
    w = ms.EMILClassifier(l1=2.0).fit(*real_bags(data_dir, "musk1", standardise=True)).coef_[0]
    assert np.count_nonzero(w) < 75


def test_a_tiny_weight_on_a_huge_column_is_kept():
    model = ms.EMIL(ms.PooledBags([bag * [1e9, *[1] * 7] for bag in BAGS], "mean"), Y, l1=1.0)
    assert 0 < abs(ms.LBFGS().run(model).solution.w[0]) < 1e-8


def test_a_constant_column_keeps_to_its_bounds():
    bags = [np.column_stack([bag, np.full(len(bag), 7.0)]) for bag in BAGS]
    fits = [
        ms.LBFGS().run(ms.EMIL(ms.PooledBags(some, "mean"), Y, bounds=(0.1, None)))
        for some in (bags, BAGS)
    ]
    assert fits[0].solution.w[-1] == 0.1
    assert fits[0].objective == pytest.approx(fits[1].objective + 0.1**2 / 2, rel=1e-4)


@pytest.mark.parametrize("lam", [0.0, 0.7])
def test_the_penalties_part_of_the_dual_is_their_least_value(lam):
    slope, w = np.array([-9, -5, 4, 1, 3, -4, 0, 5.0]), cp.Variable(8)
    total = slope @ w + lam / 2 * cp.sum_squares(w) + 2 * cp.norm1(w)
    box = [w >= LOW.clip(-99), w <= HIGH.clip(max=99)]
    least = cp.Problem(cp.Minimize(total), box).solve("CLARABEL")
    assert Penalties((L1(2), Bounds(LOW, HIGH))).least_with(slope, lam) == pytest.approx(least)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": (1, 0)}, "low 1 above high 0 in column 0"),
        ({"bounds": (np.zeros(3), None)}, r"shape \(3,\), but there are 8 columns"),
        ({"bounds": 0}, "must be a pair"),
        ({"bounds": [(0, 1)] * 8}, "must be a pair"),
        ({"bounds": (np.nan, 1)}, "low end of bounds must be numbers"),
        ({"bounds": (0, "none")}, "high end of bounds must be numbers"),
        ({"bounds": (np.inf, None)}, "low end of bounds must be numbers"),
        ({"l1": -1}, "l1 must be"),
        ({"bounds": (0, None), "lam": 0}, "lam must be"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        ms.EMIL(ms.PooledBags(BAGS, "mean"), Y, **settings)
