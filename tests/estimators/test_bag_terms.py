"""Bounds, the 1-norm, covariates and paths on the estimators of bags. All data are simulated."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

import mil_socp as ms
from mil_socp.exceptions import InputError

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4, 5)), np.arange(60) % 2
X[Y == 1, 0, :2] += [4, -3]
AGE = 60 + 10 * RNG.normal(size=60) + 8 * Y
X[:, :, 4] = AGE[:, None]
PLAIN = X[:, :, :4]
FRAMES = [pd.DataFrame(bag, columns=[*"abcd", "age"]) for bag in X]
AMOUNTS = X[:, :, 0].mean(axis=1) + 0.1 * AGE + 0.1 * RNG.normal(size=60)
LINEAR = [
    ms.EMILClassifier,
    ms.EMILRegressor,
    ms.RobustSVMClassifier,
    ms.GPMILClassifier,
    ms.MISVMClassifier,
    ms.miSVMClassifier,
    ms.InstanceSVMClassifier,
    ms.AWSVMClassifier,
    ms.MICAClassifier,
]
pytestmark = pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")


@pytest.mark.parametrize("kind", LINEAR)
def test_bounds_and_the_one_norm_are_the_terms_that_cvxpy_would_be_given(kind, tmp_path):
    fit = kind(bounds=(0, [1, 1, 0.5, np.inf]), l1=0.5).fit(PLAIN, Y)
    own = kind(
        constraints=lambda w, b: [w >= 0, w[:3] <= np.array([1, 1, 0.5])],
        penalty=lambda w, b: 0.5 * cp.norm1(w),
    ).fit(PLAIN, Y)
    assert fit.objective_[0] <= own.objective_[0] * 1.01
    plane = fit.result_[0].solution
    if kind is not ms.RobustSVMClassifier:
        stated = own.make_models(PLAIN, Y)[0].objective(plane.w, plane.b)
        assert fit.objective_[0] == pytest.approx(stated)
    assert fit.coef_.min() == 0
    fit.save(tmp_path / "m.model")
    refit = clone(ms.load(tmp_path / "m.model")).fit(PLAIN, Y)
    np.testing.assert_array_equal(refit.coef_, fit.coef_)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_zeros_are_exact(store):
    bags = [store(bag) for bag in PLAIN]
    assert ms.EMILClassifier(bounds=(0, None)).fit(bags, Y).coef_[0, 1] == 0
    assert ms.EMILClassifier(l1=6).fit(bags, Y).coef_[0].nonzero()[0].tolist() == [0, 1]


def test_the_one_norm_is_searched_for_each_target():
    y = np.column_stack([PLAIN[:, :, 0].mean(axis=1), AGE])
    fit = ms.EMILRegressor(l1="auto", cv=3).fit(PLAIN, y)
    assert fit.l1_[0] < fit.l1_[1]
    assert [model.penalty.l1 for model in fit.make_models(PLAIN, y)] == fit.l1_.tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"l1": -1}, "l1 must be a finite number of zero or more"),
        ({"l1": "lasso"}, "l1 must be"),
        ({"bounds": (1, 0)}, "bounds"),
        ({"bounds": ([0, 0], None)}, "bounds"),
        ({"bounds": (0, None), "kernel": "rbf"}, "bounds needs kernel='linear'"),
        ({"l1": 1, "kernel": "rbf"}, "l1 needs kernel='linear'"),
        ({"covariates": ["Age"]}, "such as .'age'"),
        ({"covariates": [7]}, "positions from 0 to 4"),
        ({"covariates": ["a"]}, "'a' varies within"),
        ({"method": "lbfgs", "step": "nonsense"}, "step has no effect with method='lbfgs'"),
        ({"method": ms.CCCP(), "tol": 0.1}, "tol has no effect.*carries its own"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(**settings).fit(FRAMES, Y)


@pytest.mark.parametrize(
    ("column", "message"), [(np.ones(60), "constant"), (2 * AGE + 1, "collinear"), (Y, "separat")]
)
def test_a_covariate_without_one_best_coefficient_is_refused(column, message):
    frames = [bag.assign(other=value) for bag, value in zip(FRAMES, column, strict=True)]
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(covariates=["age", "other"]).fit(frames, Y)


@pytest.mark.parametrize("solver", ["auto", "native", "clarabel"])
@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared", "epsilon"])
def test_a_covariate_s_coefficient_is_that_of_the_problem_in_cvxpy(loss, solver):
    w = cp.Variable(5)
    f, signs = X.mean(axis=1) @ w + cp.Variable(), 2 * Y - 1
    costs = {
        "hinge": cp.pos(1 - cp.multiply(signs, f)),
        "logistic": cp.logistic(-cp.multiply(signs, f)),
        "squared": cp.square(AMOUNTS - f) / 2,
        "epsilon": cp.pos(cp.abs(AMOUNTS - f) - 0.1),
    }
    cp.Problem(cp.Minimize(cp.sum(costs[loss]) + 5 * cp.sum_squares(w[:4]))).solve("CLARABEL")
    labels = loss in ("hinge", "logistic")
    kind, y = (ms.EMILClassifier, Y) if labels else (ms.EMILRegressor, AMOUNTS)
    fit = kind(loss=loss, pooling="mean", lam=10, covariates="age", solver=solver).fit(FRAMES, y)
    assert fit.covariate_weights()["age"].item() == pytest.approx(w.value[4], rel=1e-3)
    np.testing.assert_allclose(fit.coef_[0], w.value, atol=1e-3)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_kernel_does_not_read_the_covariates(store, tmp_path):
    bags, settings = [store(bag) for bag in X], {"kernel": "rbf", "max_basis": 30}
    fit = ms.EMILRegressor(covariates=[-1], pooling="max", **settings).fit(bags, AMOUNTS)
    assert fit.gamma_ == pytest.approx(ms.EMILRegressor(**settings).fit(PLAIN, AMOUNTS).gamma_)
    assert fit.covariate_weights()["x4"].item() == pytest.approx(0.1, abs=0.02)
    plane, model = fit.result_[0].solution, fit.make_models(bags, AMOUNTS)[0]
    fit.save(tmp_path / "m.model")
    predicted = ms.load(tmp_path / "m.model").predict(bags)
    np.testing.assert_allclose(predicted, model.scores(plane.w, plane.b), atol=1e-8)


def test_new_bags_are_held_to_constant_covariates():
    fit = ms.EMILClassifier(covariates="age").fit(FRAMES, Y)
    turned = [bag.iloc[:, ::-1] for bag in FRAMES]
    np.testing.assert_allclose(fit.decision_function(turned), fit.decision_function(FRAMES))
    with pytest.raises(InputError, match="'age' varies within a bag"):
        fit.predict([FRAMES[0].assign(age=[50, 50, 50, 51])])


def test_a_covariate_that_one_fold_lacks_does_not_stop_a_search():
    frames = [bag.assign(rare=float(at == 7)) for at, bag in enumerate(FRAMES)]
    fit = ms.EMILRegressor(lam="auto", covariates=["age", "rare"]).fit(frames, AMOUNTS)
    assert fit.n_splits_ == 4
    assert fit.covariate_weights()["age"].item() == pytest.approx(0.1, abs=0.01)


def test_a_run_on_a_model_becomes_a_classifier_with_its_terms(tmp_path):
    terms = {"l1": 0.5, "bounds": (0, None), "covariates": [4]}
    model = ms.EMIL(ms.Ellipsoids.from_bags(X), 2 * Y - 1, **terms)
    made = ms.as_classifier(model, ms.LBFGS().run(model), kappa=1, classes=(0, 1))
    made.save(tmp_path / "m.model")
    refit = clone(ms.load(tmp_path / "m.model")).fit(X, Y)
    np.testing.assert_allclose(made.covariate_weights(), refit.covariate_weights(), rtol=1e-3)
    np.testing.assert_allclose(made.objective_, refit.objective_, rtol=1e-4)


def test_bounds_in_a_series_must_follow_the_columns():
    low = pd.Series([0, 0, -1, -1, -1], FRAMES[0].columns)
    assert ms.EMILClassifier(bounds=(low, None)).fit(FRAMES, Y).coef_[0, 1] == 0
    with pytest.raises(InputError, match="must list X's columns"):
        ms.EMILClassifier(bounds=(low[::-1], None)).fit(FRAMES, Y)


@pytest.mark.parametrize("name", ["lam", "l1"])
def test_a_path_holds_the_separate_fits_in_the_order_given(name):
    values, estimator = [1.0, 30.0, 0.1], ms.EMILRegressor()
    path = ms.regularisation_path(estimator, FRAMES, AMOUNTS, **{f"{name}s": values})
    assert (path.setting, path.values.tolist(), path.feature_names[-1]) == (name, values, "age")
    for value, fit, coef in zip(values, path.estimators, path.coef, strict=True):
        alone = clone(estimator).set_params(**{name: value}).fit(FRAMES, AMOUNTS)
        np.testing.assert_allclose(coef, alone.coef_, atol=1e-3)
        np.testing.assert_allclose(fit.predict(FRAMES), alone.predict(FRAMES), atol=1e-2)
    assert not hasattr(estimator, "coef_")


@pytest.mark.parametrize(
    "kind", [ms.EMILClassifier, ms.GPMILClassifier, ms.CompositeEMILClassifier]
)
def test_a_path_has_default_values_and_finds_the_positive_class(kind):
    labels = np.array(["normal", "cancer"])[Y]
    path = ms.regularisation_path(kind(cv=2), PLAIN, labels)
    assert {fit.pos_label_ for fit in path.estimators} == {"cancer"}
    assert path.estimators[path.values.argmin()].score(PLAIN, labels) > 0.9
    assert np.all(np.diff(path.objective[np.argsort(path.values), 0]) > -1e-6)
    with pytest.raises(InputError, match="runs along one of"):
        ms.regularisation_path(kind(), PLAIN, labels, [1.0])


def test_parts_as_functions_in_model_files(tmp_path):
    fit = ms.EMILRegressor(loss=lambda r: cp.maximum(0.9 * r, -0.1 * r)).fit(PLAIN, AMOUNTS)
    fit.save(tmp_path / "m.model")
    assert ms.load(tmp_path / "m.model").score(PLAIN, AMOUNTS) == fit.score(PLAIN, AMOUNTS)
    blend = ms.EMILClassifier(pooling=lambda z: (cp.max(z) + cp.mean(z)) / 2).fit(PLAIN, Y)
    with pytest.raises(InputError, match=r"pooling is the function.*Prediction needs"):
        blend.save(tmp_path / "m.model")


@pytest.mark.parametrize("settings", [{"kappa": 0}, {"kernel": "rbf"}, {"pooling": "mean"}])
def test_a_covariate_that_varies_is_refused_where_the_model_would_see_only_its_mean(settings):
    bags = np.random.default_rng(0).normal(size=(20, 3, 2))
    with pytest.raises(InputError, match="'x1' varies within a bag"):
        ms.EMILClassifier(covariates=[1], **settings).fit(bags, np.arange(20) % 2)


def test_scipy_s_form_of_bounds_is_not_misread_on_two_columns():
    bags = np.random.default_rng(0).normal(size=(20, 3, 2))
    with pytest.raises(InputError, match=r"a pair \(low, high\)"):
        ms.EMILClassifier(bounds=[(0, 1), (0, 1)]).fit(bags, np.arange(20) % 2)
