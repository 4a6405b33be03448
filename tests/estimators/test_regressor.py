import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

from mil_socp import EMILRegressor, SoftMax, TopK
from mil_socp.exceptions import InputError
from tests.support import WEIGHT_EQUIVALENCE_CHECKS

RNG = np.random.default_rng(0)
BAGS, W = RNG.normal(size=(150, 6, 4)), np.array([2.0, -1.0, 0.5, 0.0])
NOISE = 0.05 * RNG.normal(size=150)
MEANS = BAGS.mean(axis=1)
Y = MEANS @ W + 3 + NOISE


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (EMILRegressor(lam=2), Ridge(alpha=2)),
        (
            EMILRegressor(lam=2, loss="epsilon", epsilon=0.2),
            SVR(kernel="linear", C=0.5, epsilon=0.2, tol=1e-8),
        ),
    ],
    ids=["ridge", "svr"],
)
def test_under_the_mean_it_is_scikit_learns_model_of_the_bags_means(ours, theirs):
    weights = np.resize([1, 3, 0.5], 150)
    ours.fit(BAGS, Y, weights)
    assert ours.result_[0].status == "optimal"
    expected = theirs.fit(MEANS, Y, weights).predict(MEANS)
    np.testing.assert_allclose(ours.predict(BAGS), expected, atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "cccp"])
@pytest.mark.parametrize("loss", ["squared", "epsilon"])
def test_max_pooling_recovers_the_weights_of_a_simulated_target(loss, method):
    y = (BAGS @ W).max(axis=1) + 3 + NOISE
    fit = EMILRegressor(pooling="max", loss=loss, epsilon=0.02, lam=0.01, method=method).fit(
        BAGS, y
    )
    np.testing.assert_allclose([*fit.coef_[0], *fit.intercept_], [*W, 3], atol=0.05)


@pytest.mark.parametrize("pooling", ["ellipsoid", TopK(2), SoftMax(0.5)], ids=repr)
def test_each_pooling_learns_back_its_own_predictions(pooling):
    teacher = EMILRegressor(pooling=pooling).fit(BAGS, Y)
    teacher.coef_ = W[None]
    pupil = EMILRegressor(pooling=pooling, lam=0.01).fit(BAGS, teacher.predict(BAGS))
    np.testing.assert_allclose(pupil.coef_[0], W, atol=0.02)


def test_a_kernel_fits_what_no_line_can():
    y = np.square(BAGS[..., 0]).mean(axis=1)
    scores = [
        EMILRegressor(kernel=kernel, lam="auto", max_basis=60)
        .fit(BAGS[:100], y[:100])
        .score(BAGS[100:], y[100:])
        for kernel in ("poly", "rbf")
    ]
    assert min(scores) > 0.85 > 0.2 > EMILRegressor().fit(BAGS, y).score(BAGS, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("width", [5, 50])
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_the_closed_form_across_lam_scores_as_the_solver_does(form, width):
    bags = [form(bag) for bag in np.random.default_rng(0).normal(1, 1, size=(24, 2, width))]
    closed, solved = (
        EMILRegressor(lam="auto", cv=2, solver=solver).fit(bags, Y[:24], np.resize([1, 3], 24))
        for solver in ("auto", "native")
    )
    losses = [fit.cv_results_["mean_test_loss"][:10] for fit in (closed, solved)]
    np.testing.assert_allclose(*losses, rtol=1e-3)


def test_constraints_hold():
    fit = EMILRegressor(constraints=lambda w, b: [w >= 0, cp.sum(w) <= 1]).fit(BAGS, Y)
    np.testing.assert_allclose(fit.coef_[0], [1, 0, 0, 0], atol=1e-4)


def test_each_target_is_fitted_and_tuned_as_if_alone():
    noisy = 0.5 * MEANS[:, 0] + np.random.default_rng(1).normal(size=150)
    both = EMILRegressor(lam="auto").fit(BAGS, pd.DataFrame({"clean": Y, "noisy": noisy}))
    alone = [EMILRegressor(lam="auto").fit(BAGS, y) for y in (Y, noisy)]
    assert both.target_names_ == ["clean", "noisy"]
    assert both.lam_.tolist() == [fit.lam_ for fit in alone]
    assert both.lam_[0] < both.lam_[1]
    np.testing.assert_allclose(both.predict(BAGS).T, [fit.predict(BAGS) for fit in alone])
    assert len(pd.DataFrame(both.cv_results_)) == len(alone[0].cv_results_["params"])
    assert EMILRegressor().fit(BAGS, Y[:, None]).predict(BAGS).shape == (150, 1)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.full(150, 2.5), "y is constant: it is 2.5"),
        (np.column_stack([Y, np.ones(150)]), "Column 1 of y is constant"),
        (np.resize(["low", "high"], 150), "'low'.*use a classifier"),
        (np.where(np.arange(150) == 7, np.nan, Y), "target of bag 7 is missing"),
        (pd.array([*Y[:149], None], dtype="Float64"), "target of bag 149 is missing"),
        (np.where(np.arange(150) == 7, np.inf, Y), "bag 7 is infinite"),
        (np.repeat(Y, 6), "150 bags, but y has 900 targets"),
    ],
)
def test_a_target_that_cannot_be_learnt_is_named(y, message):
    with pytest.raises(InputError, match=message):
        EMILRegressor().fit(BAGS, y)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(EMILRegressor(), expected_failed_checks=WEIGHT_EQUIVALENCE_CHECKS)
