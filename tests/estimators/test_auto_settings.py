"""Settings that are given as "auto", and probabilities: both rest on held-out scores."""

import warnings

import numpy as np
import pytest
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_circles
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold, cross_validate
from sklearn.utils.estimator_checks import estimator_checks_generator

import mil_socp as ms
from mil_socp import EMILRegressor
from mil_socp.data.survival import as_survival, concordance
from mil_socp.data.targets import encode_targets, numeric_targets
from mil_socp.exceptions import FitWarning, InputError
from mil_socp.tuning.folds import Folds, draw_splits, fit_sigmoids
from mil_socp.tuning.search import choose, tabulate, try_grid
from tests.support import random_bags, real_bags

BAGS, Y = random_bags(n_bags=60, shift=2)
NUMBERS = np.array([bag[:, 0].mean() for bag in BAGS]) + np.random.default_rng(1).normal(size=60)


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (ms.EMILClassifier(pooling="mean"), Y, None),
        (ms.EMILClassifier(pooling="mean", pos_label=-1), Y, "roc_auc"),
        (ms.InstanceSVMClassifier(), Y, "f1"),
        (EMILRegressor(), NUMBERS, None),
        (EMILRegressor(), NUMBERS, "neg_mean_absolute_error"),
    ],
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_a_convex_search_scores_as_grid_search_does_and_refits_exactly(estimator, y, scoring):
    cv = KFold(3, shuffle=True, random_state=0)
    ours = clone(estimator).set_params(lam="auto", cv=cv, scoring=scoring).fit(BAGS, y)
    # At the largest λ the hinge leaves b undetermined.
    lams = ours.cv_results_["param_lam"][2:7]
    theirs = GridSearchCV(estimator, {"lam": lams}, cv=cv, scoring=scoring).fit(BAGS, y)
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"][2:7], theirs.cv_results_["mean_test_score"], atol=1e-4
    )
    assert ours.best_score_ == pytest.approx(ours.cv_results_["mean_test_score"].max())
    assert (ours.lam, ours.best_params_) == ("auto", {"lam": ours.lam_})
    exact = clone(estimator).set_params(lam=ours.lam_).fit(BAGS, y)
    np.testing.assert_array_equal(ours.coef_, exact.coef_)


@pytest.mark.parametrize(
    "kind",
    [ms.EMILClassifier, ms.RobustSVMClassifier, ms.MISVMClassifier, ms.CompositeEMILClassifier],
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_the_grid_follows_the_scale_of_the_columns(kind):
    small = [bag / 1000 for bag in BAGS]
    fits = [kind(lam="auto", cv=2).fit(bags, Y) for bags in (BAGS, small)]
    assert fits[1].best_score_ == pytest.approx(fits[0].best_score_, abs=0.05)
    assert fits[1].make_models(small, Y)[0].lam == fits[1].lam_
    with pytest.raises(InputError, match="before fit"):
        kind(lam="auto").make_models(BAGS, Y)


@pytest.mark.parametrize(
    "estimator",
    [ms.EMILClassifier(kernel="rbf"), ms.CompositeEMILClassifier(kernels=["rbf"], lam=10)],
    ids=["emil", "composite"],
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_gamma_is_a_multiple_of_the_default_and_the_refit_is_exact(estimator):
    X, y = make_circles(60, noise=0.05, factor=0.6, random_state=0)
    default = clone(estimator).fit(X, y)
    tuned = clone(estimator).set_params(gamma="auto", cv=3).fit(X, y)
    assert tuned.best_params_["gamma_factor"] != 1
    assert tuned.gamma_ == pytest.approx(tuned.best_params_["gamma_factor"] * default.gamma_)
    exact = clone(estimator).set_params(gamma=float(np.ravel(tuned.gamma_)[0])).fit(X, y)
    np.testing.assert_array_equal(tuned.decision_function(X), exact.decision_function(X))


def test_gamma_is_not_searched_where_no_kernel_has_one():
    assert not hasattr(ms.EMILClassifier(gamma="auto").fit(BAGS, Y), "cv_results_")


def test_groups_keep_a_search_from_scoring_on_what_it_has_memorised():
    rng = np.random.default_rng(0)
    groups, labels = np.repeat(np.arange(40), 3), np.resize([0, 1], 40)
    bags = rng.normal(size=(40, 1, 60))[groups] + 0.1 * rng.normal(size=(120, 2, 60))
    search = ms.EMILClassifier(lam="auto", pooling="mean")
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        assert search.fit(bags, labels[groups]).best_score_ > 0.95
        assert search.fit(bags, labels[groups], groups=groups).best_score_ < 0.7


def test_groups_for_an_outer_splitter_are_routed_past_the_estimator():
    with config_context(enable_metadata_routing=True):
        params = {"groups": np.arange(60) // 6}
        found = cross_validate(ms.EMILClassifier(), BAGS, Y, cv=GroupKFold(2), params=params)
    assert found["test_score"].min() > 0.6


def test_the_grid_reaches_down_to_the_narrow_columns():
    X, y = np.random.default_rng(0).normal(size=(100, 6, 5)), np.arange(100) % 2
    X[y == 1, 0, :2] += 4
    X[:, :, 4] *= 1e5
    assert ms.EMILClassifier(lam="auto", cv=2).fit(X, y).score(X, y) > 0.95


def scores_that_peak_at(best, folds):
    def held_out(candidates):
        errors = [np.log(one["lam"] / best) for one in candidates]
        return np.add.outer(errors, folds.targets.values.T[folds.held])

    return held_out


@pytest.mark.parametrize("best", [4.0**-5, 4.0**7])
def test_a_search_follows_the_score_past_either_edge_and_warns_if_it_never_turns(best):
    folds = Folds(numeric_targets(NUMBERS, 60, "bag"), draw_splits(3, np.zeros(60)))
    grids = {"lam": [16, 4, 1]}
    trials = try_grid(folds, grids, scores_that_peak_at(best, folds))
    assert choose(folds, trials, tabulate(folds, trials))[0]["lam"] == pytest.approx(best, rel=0.02)
    trials = try_grid(folds, grids, scores_that_peak_at(best**5, folds))
    with pytest.warns(FitWarning, match="the last value that it tried"):
        choose(folds, trials, tabulate(folds, trials))


def test_a_tie_on_the_edge_ends_the_search():
    with warnings.catch_warnings(action="error"):
        fit = ms.EMILClassifier(lam="auto").fit(*random_bags(n_bags=40, shift=8))
    assert len(fit.cv_results_["params"]) == 10


def test_two_jobs_choose_alike():
    with parallel_config(backend="threading"):
        one, two = (ms.EMILClassifier(lam="auto", cv=2, n_jobs=n).fit(BAGS, Y) for n in (1, 2))
    np.testing.assert_array_equal(*(fit.cv_results_["mean_test_loss"] for fit in (one, two)))


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({"cv": 1}, None, "cv must be"),
        ({"cv": GroupKFold(3)}, None, "cv cannot split.*groups"),
        ({}, np.zeros(60), "one group only"),
        ({}, np.arange(5), "one label for each of the 60 bags"),
        ({}, Y, "No split of cv trains on every class"),
        ({"scoring": "neg_log_loss"}, None, "needs probabilities"),
        ({"probability": "no"}, None, "True or False"),
        ({"scoring": "acuracy"}, None, "scoring is 'acuracy'"),
    ],
)
def test_a_search_that_cannot_run_says_why(settings, groups, message):
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(lam="auto", **settings).fit(BAGS, Y, groups=groups)


@pytest.mark.parametrize("pos_label", [1, 0])
def test_probabilities_are_those_of_scikit_learns_calibration(pos_label):
    cv, plain = StratifiedKFold(4), ms.EMILClassifier(pooling="mean", pos_label=pos_label)
    ours = clone(plain).set_params(probability=True, cv=cv).fit(BAGS, Y > 0)
    theirs = CalibratedClassifierCV(plain, cv=cv, ensemble=False).fit(BAGS, Y > 0)
    np.testing.assert_allclose(ours.predict_proba(BAGS), theirs.predict_proba(BAGS), atol=1e-3)


@pytest.mark.parametrize(
    "estimator",
    [ms.EMILClassifier(), ms.EMILClassifier(lam="auto"), ms.EMILClassifierCV(kernel="linear")],
    ids=["fixed", "auto", "search"],
)
def test_probabilities_of_three_classes_beat_the_prior_and_agree_with_the_labels(estimator):
    y, bags = np.arange(120) % 3, np.random.default_rng(0).normal(size=(120, 4, 3))
    bags[np.arange(120), 0, y] += 4
    estimator.set_params(probability=True, cv=3).fit(bags[:60], y[:60])
    chances = estimator.predict_proba(bags[60:])
    assert log_loss(y[60:], chances) < 0.6 * np.log(3)
    np.testing.assert_array_equal(chances.argmax(axis=1), estimator.predict(bags[60:]))


def test_probabilities_beat_the_prior_on_musk1(data_dir):
    bags, y = real_bags(data_dir, "musk1", standardise=True)
    estimator = ms.EMILClassifier(kernel="rbf", lam=0.03, max_basis=100, probability=True, cv=3)
    outer = StratifiedKFold(3, shuffle=True, random_state=0)
    losses = -cross_validate(estimator, list(bags), y, cv=outer, scoring="neg_log_loss")[
        "test_score"
    ]
    assert losses.mean() < 0.85 * log_loss(y, np.full(len(y), np.mean(y > 0)))


def test_scores_that_say_nothing_give_the_prior_and_a_warning():
    X, y = np.tile([[-1.0], [1.0]], (20, 1)), np.resize([0, 0, 1, 1, 0, 0, 0, 0], 40)
    with pytest.warns(FitWarning) as caught:
        fit = ms.EMILClassifier(probability=True, loss="logistic", cv=KFold(8)).fit(X, y)
    assert any("do not rise with the class" in str(one.message) for one in caught)
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], 0.25)


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("seed", range(3))
def test_scores_that_differ_by_the_solvers_tolerance_give_the_classs_share(seed):
    X, y = np.random.default_rng(seed).normal(size=(300, 5, 3)), np.arange(300) < 30
    X[y, 0, 0] += 2
    fit = ms.EMILClassifier(probability=True).fit(X, y)
    assert np.abs(fit.coef_).max() < 1e-5
    np.testing.assert_allclose(fit.predict_proba(X)[:, 1], 0.1, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_the_sigmoid_is_platts_on_heavy_tails_and_rare_classes(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(400) < [200, 40, 6][seed % 3]
    scores = rng.standard_t(2, 400) + rng.choice([3, 30]) * y * rng.exponential(size=400)
    folds = Folds(encode_targets(y, 400, "bag"), [(np.arange(400), np.arange(400))])
    slope, offset = fit_sigmoids(folds, scores[:, None], np.ones(400))[:, 0]
    wanted = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
    twice = np.tile(scores, 2)[:, None], np.arange(800) < 400, np.r_[wanted, 1 - wanted]
    theirs = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(*twice)
    assert (slope, offset) == pytest.approx((theirs.coef_[0, 0], theirs.intercept_[0]), rel=1e-3)


def test_probabilities_must_be_asked_for_before_the_fit():
    fit = ms.EMILClassifier().fit(BAGS, Y)
    assert not hasattr(fit, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        fit.set_params(probability=True).predict_proba(BAGS)


def test_a_class_too_small_to_calibrate_is_named():
    y = np.where(np.arange(60) < 3, 7, Y)
    with pytest.raises(InputError, match=r"class 7 is too small to calibrate: .* hold out 3"):
        ms.EMILClassifier(probability=True).fit(BAGS, y)
    with pytest.raises(InputError, match="folds that train on it hold out 0"):
        ms.EMILClassifier(probability=True, cv=3).fit(BAGS, y, groups=np.arange(60) // 3)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_of_probabilities():
    wanted = ("check_classifiers_train", "check_decision_proba_consistency")
    estimator = ms.EMILClassifier(probability=True, cv=2)
    checks = {c.func.__name__: c for _, c in estimator_checks_generator(estimator)}
    for name in wanted:
        checks[name](estimator)


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_the_chosen_bandwidths_can_be_passed_back():
    X, y = make_circles(60, noise=0.1, factor=0.5, random_state=0)
    model = ms.MKLClassifier(kernels=["linear", "rbf"], views={"a": [0], "b": [1]}, gamma="auto")
    again = clone(model).set_params(gamma=model.fit(X, y).gamma_).fit(X, y)
    assert again.decision_function(X) == pytest.approx(model.decision_function(X))
    with pytest.raises(InputError, match="one for each of 4 kernels"):
        again.set_params(gamma=[1, 2]).fit(X, y)


def censored_bags():
    rng = np.random.default_rng(0)
    bags = rng.normal(size=(120, 3, 4))
    times = rng.exponential(np.exp(-2 * bags[..., 0].mean(axis=1)))
    return bags, as_survival(np.arange(120) % 3 > 0, 1000 * times)


def test_coxs_loss_is_tuned_by_the_partial_likelihood_in_folds_that_share_out_the_events():
    bags, y = censored_bags()
    fit = EMILRegressor(loss="cox", pooling="mean", lam="auto", cv=4).fit(bags, y)
    results, splits = fit.cv_results_, draw_splits(4, y["event"])
    assert fit.lam_ == results["param_lam"][results["mean_test_loss"].argmin()]
    assert fit.coef_[0, 0] == pytest.approx(2, abs=0.6)
    losses, scores = [], []
    for train, test in splits:
        part = EMILRegressor(loss="cox", pooling="mean", lam=fit.lam_).fit(bags[train], y[train])
        risks, times = part.predict(bags[test]), y["time"][test]
        for at in np.flatnonzero(y["event"][test]):
            losses.append(np.log(np.exp(risks[times >= times[at]]).sum()) - risks[at])
        scores.append(part.score(bags[test], y[test]))
    assert results["mean_test_loss"].min() == pytest.approx(sum(losses) / 120, rel=1e-3)
    assert fit.best_score_ == pytest.approx(np.mean(scores), abs=2e-3)


def test_a_scorer_of_survival_sees_the_events_and_the_times():
    def scorer(estimator, X, y):
        return concordance(y["event"], y["time"], estimator.predict(X))

    fit = EMILRegressor(loss="cox", pooling="mean", lam="auto", cv=StratifiedKFold(2))
    own, usual = (
        clone(fit).set_params(scoring=one).fit(*censored_bags()) for one in (scorer, None)
    )
    np.testing.assert_allclose(*(one.cv_results_["mean_test_score"][:10] for one in (own, usual)))
